"""The events and the filters. Each filter is written twice: as text, and as plain Python.

A *source* is a numbered series of events, which one client after another may publish.
"""

import functools
import hashlib
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Attributes = Mapping[str, Any]

REGIONS = ("north", "south", "east", "west")
PRIORITIES = ("low", "normal", "normal", "normal", "high")


class Published(NamedTuple):
    attributes: Attributes
    payload: bytes
    priority: str


@functools.lru_cache(maxsize=8192)
def event_of(source: int, number: int) -> Published:
    noise = hashlib.blake2b(f"{source}/{number}".encode()).digest()
    attributes = {
        "source": source,
        "number": number,
        "symbol": f"S{noise[0] % 100:02}",
        "region": REGIONS[noise[1] % len(REGIONS)],
        "price": int.from_bytes(noise[2:4]) / 64,
        "volume": noise[4],
    }
    if noise[5] < 64:
        attributes["urgent"] = True
    return Published(attributes, noise * (1 + noise[6] % 3), PRIORITIES[noise[7] % len(PRIORITIES)])


@dataclass(frozen=True)
class Selection:
    text: str
    holds: Callable[[Attributes], bool]

    def __and__(self, other: "Selection") -> "Selection":
        return Selection(
            f"({self.text}) AND ({other.text})", lambda e: self.holds(e) and other.holds(e)
        )

    def __or__(self, other: "Selection") -> "Selection":
        return Selection(
            f"({self.text}) OR ({other.text})", lambda e: self.holds(e) or other.holds(e)
        )


EVERYTHING = Selection("TRUE", lambda _: True)


def new_selection(chance: random.Random) -> Selection:
    """One that has almost surely not been seen before, so that caches keyed by it must fill."""
    low = chance.uniform(0, 800)
    high = low + chance.uniform(50, 400)
    band = Selection(f"price BETWEEN {low} AND {high}", lambda e: low <= e["price"] <= high)
    first, second = _condition(chance), _condition(chance)
    return chance.choice([band, band & first, band & (first | second), band | (first & second)])


def _condition(chance: random.Random) -> Selection:
    region, digit, volume = chance.choice(REGIONS), chance.randrange(10), chance.randrange(1, 128)
    symbols = tuple(f"S{number:02}" for number in chance.sample(range(100), 12))
    absent = f"a{chance.getrandbits(32)}"
    choices = [
        Selection(f"region = '{region}'", lambda e: e["region"] == region),
        Selection(f"symbol LIKE 'S{digit}%'", lambda e: e["symbol"][1] == str(digit)),
        Selection(f"symbol IN {symbols}", lambda e: e["symbol"] in symbols),
        Selection(f"volume < {volume}", lambda e: e["volume"] < volume),
        Selection(f"number % 10 = {digit}", lambda e: e["number"] % 10 == digit),
        Selection(f"source = {digit}", lambda e: e["source"] == digit),
        Selection(f"urgent AND {absent} IS NULL", lambda e: "urgent" in e),
    ]
    return chance.choice(choices)
