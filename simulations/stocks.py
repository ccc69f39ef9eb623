"""Quotes, and the alerts and watch lists that traders keep on them."""

import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from contrada.files.bounds import check_count
from contrada.simulations.script import Publisher
from contrada.simulations.synthetic import Synthetic

_ATTRIBUTES = frozenset({"symbol", "sector", "price", "change", "volume"})
_SECTORS = ("energy", "finance", "food", "health", "media", "mining", "retail", "technology")
_USUAL_PRICES = (20, 40, 60, 100, 140, 200, 400)
_VOLATILITY_PERCENT = 5
_VOLUMES = (1000, 2000, 5000)
_MAX_SYMBOLS = 26**3
_SHAPES = {"all": 15, "below": 25, "above": 20, "band": 20, "large": 13, "list": 5, "screen": 2}


@dataclass(frozen=True, kw_only=True)
class Stocks(Synthetic):
    """Generated quotes. Each publisher owns a range of the symbols."""

    symbols: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("symbols", self.symbols, 1, _MAX_SYMBOLS)

    def _topic_count(self) -> int:
        return self.symbols

    def _publisher(self, broker: str, topics: range) -> Publisher:
        first, last = self._symbol(topics[0]), self._symbol(topics[-1])
        return Publisher(broker, f"symbol BETWEEN '{first}' AND '{last}'", _ATTRIBUTES)

    def _event(self, topic: int, rng: random.Random) -> dict[str, Any]:
        change = round(rng.gauss(0, _VOLATILITY_PERCENT), 2)
        return {
            "symbol": self._symbol(topic),
            "sector": _SECTORS[topic % len(_SECTORS)],
            "price": round(_usual_price(topic) * (1 + change / 100), 2),
            "change": change,
            "volume": 100 * (1 + int(rng.expovariate(1 / 15))),
        }

    def _filter(self, choose_topic: Callable[[], int], rng: random.Random) -> str:
        topic = choose_topic()
        symbol = f"symbol = '{self._symbol(topic)}'"
        # People pick round numbers, which is what makes filters equal, nested or adjacent.
        step = _usual_price(topic) * _VOLATILITY_PERCENT // 100
        price = _usual_price(topic) + step * rng.randint(-2, 2)
        match rng.choices(list(_SHAPES), list(_SHAPES.values()))[0]:
            case "below":
                return f"{symbol} AND price < {price}"
            case "above":
                return f"{symbol} AND price > {price}"
            case "band":
                return f"{symbol} AND price BETWEEN {price - step} AND {price + step}"
            case "large":
                return f"{symbol} AND volume >= {rng.choice(_VOLUMES)}"
            case "list":
                topics = sorted({topic, choose_topic(), choose_topic()})
                return f"symbol IN ({', '.join(repr(self._symbol(each)) for each in topics)})"
            case "screen":
                percent = rng.choice((8, 10, 12))
                move = rng.choice((f"change > {percent}", f"change < -{percent}"))
                return f"sector = '{_SECTORS[topic % len(_SECTORS)]}' AND {move}"
            case _:
                return symbol

    def _symbol(self, topic: int) -> str:
        """Three letters that sort as the topics do, so that a share of them is a range."""
        number = topic * _MAX_SYMBOLS // self.symbols
        return "".join(string.ascii_uppercase[number // unit % 26] for unit in (26**2, 26, 1))


def _usual_price(topic: int) -> int:
    return _USUAL_PRICES[topic % len(_USUAL_PRICES)]
