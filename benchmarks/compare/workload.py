"""The events and filters of a trial. Every process derives the same ones from a `Workload`."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

BANDS = 10
SYMBOLS_WITHOUT_FILTERS = 500
DECOY_EVERY = 100
EVERY_QUOTE = "price >= 0"
ALERT_WIDTH = 10
ALERT_EVERY = 100
KEEN_EVERY = 100

SYMBOL_TERMS = (
    "symbol = 'S{s}.N'",
    "symbol IN ('S{s}.N', 'S{s}.L')",
    "symbol LIKE 'S{s}.%'",
    "(symbol = 'S{s}.N' OR issuer = {s})",
)
PRICE_TERMS = (
    "price BETWEEN {low} AND {high}",
    "price > {low} AND price < {high}",
    "NOT (price < {low} OR price > {high})",
)
OTHER_TERMS = (
    "",
    "NOT halted",
    "currency <> 'EUR'",
    "volume < 1{n}00000",
    "exchange IN ('NYSE', 'LSE')",
    "exchange LIKE 'NY%'",
    "change IS NOT NULL",
    "spread + change < 1{n}0",
)

Planned = tuple[dict, int | None]
"""An event, and the number of the subscription that must get it, if any."""


@dataclass(frozen=True)
class Workload:
    flights: bool = False
    shapes: int = 1
    """How many different sets of attribute names the quotes have."""
    payload_bytes: int = 0
    pace: str = "burst"
    """Or "paced", at a fixed rate, or "lone": each is flushed before the next."""
    paced_per_second: int = 1000
    flushed: bool = False
    """The clock also waits for the last acknowledgement."""
    filters: int = 0
    family: str = "bands"
    """Or "hot", where all share one equality; "opaque", which no index can serve; "varied", which
    say what bands do in many ways; or "alerts", two ranges that overlap and rarely match."""
    separate: bool = False
    """A subscription for each filter, not one for all."""
    advertised: bool = False
    covered: bool = False
    """The subscriber first subscribes to a filter that covers the others."""
    connections: int = 1
    """Of each subscribing process."""

    def filter_texts(self) -> list[str]:
        """But for alerts no two overlap, so that an event has one match however many there are."""
        return [self._filter_text(number) for number in range(self.filters)]

    def _filter_text(self, number: int) -> str:
        if self.family == "alerts":
            low, volume = _alert(number)
            return f"price BETWEEN {low} AND {low + ALERT_WIDTH:.2f} AND volume > {volume}"
        symbol, band = self._place(number)
        if self.family == "varied":
            return _varied(number, symbol, band)
        between = f"BETWEEN {band * 100.0} AND {band * 100 + 99.5}"
        return {
            "bands": f"symbol = 'S{symbol}' AND price {between}",
            "hot": f"kind = 'quote' AND price {between}",
            "opaque": f"NOT (price - {band * 100} < spread) AND price - {band * 100} <= 99.5",
        }[self.family]

    def _place(self, number: int) -> tuple[int, int]:
        return divmod(number, BANDS) if self.family in ("bands", "varied") else (0, number)

    def payload(self) -> bytes | None:
        return random.Random(1).randbytes(self.payload_bytes) or None

    def plan(self) -> Iterator[Planned]:
        if self.flights:
            return _flights()
        return self._trades() if self.family == "alerts" else self._quotes()

    def _trades(self) -> Iterator[Planned]:
        """Quotes below every alert at their price, but for a few that just pass a keen one."""
        rng = random.Random(2)
        for event, _ in Workload().plan():
            if is_match := event["n"] % ALERT_EVERY == 1:
                low, volume = _alert(rng.randrange(0, self.filters, KEEN_EVERY))
                event |= {"price": low + 1, "volume": volume + 1}
            else:
                event["volume"] = rng.randrange(_usual_volume(event["price"] - ALERT_WIDTH))
            yield event, 0 if is_match else None

    def _quotes(self) -> Iterator[Planned]:
        draw = random.Random(1).random
        for n in itertools.count():
            number = int(draw() * (self.filters or SYMBOLS_WITHOUT_FILTERS * BANDS))
            symbol, band = self._place(number)
            # A decoy falls between two bands, so a broker that filters nothing is caught.
            is_decoy = self.filters and n % DECOY_EVERY == 1
            shape = int(draw() * self.shapes)
            event = {
                "n": n,
                "kind": "quote",
                "symbol": f"S{symbol}.N" if self.family == "varied" else f"S{symbol}",
                "price": band * 100 + (99.75 if is_decoy else int(draw() * 99) + 0.25),
                "spread": int(draw() * 20) / 100,
                "change": int(draw() * 1000) / 100,
                f"volume{shape or ''}": int(draw() * 100_000),
                "exchange": "NYSE",
                "currency": "USD",
                "halted": False,
            }
            yield event, None if is_decoy else number if self.separate else 0


def _fraction(number: int, root: int) -> float:
    """Evenly scattered over 0 to 1, and unrelated for different roots."""
    return number * root**0.5 % 1


def _usual_volume(price: float) -> int:
    return int(50_000 + 50 * price)


def _alert(number: int) -> tuple[float, int]:
    """Where its prices start, and the volume that it waits for."""
    low = round(_fraction(number, 2) * (100 * BANDS - ALERT_WIDTH), 2)
    margin = _fraction(number, 3) if number % KEEN_EVERY else 0
    return low, int(_usual_volume(low) * (1 + margin))


def _varied(number: int, symbol: int, band: int) -> str:
    """Its bounds are its own, and lie just outside the prices of its band's quotes."""
    low = round(band * 100 + 0.2 * _fraction(number, 2), 5)
    high = round(band * 100 + 99 + 0.7 * _fraction(number, 3), 5)
    terms = (
        choices[int(_fraction(number, root) * len(choices))]
        for root, choices in ((5, SYMBOL_TERMS), (7, PRICE_TERMS), (11, OTHER_TERMS))
    )
    return " AND ".join(filter(None, terms)).format(s=symbol, low=low, high=high, n=number)


def _flights() -> Iterator[Planned]:
    # Imported here, so that a peer's processes load nothing of Contrada for the other rows.
    from benchmarks.flights import TEXT_COLUMNS, find_data, read_rows

    rows = read_rows(find_data())
    names = next(rows)
    for n, row in enumerate(itertools.cycle(rows)):
        cells = ((name, cell) for name, cell in zip(names, row, strict=True) if cell != "NA")
        yield {"n": n, **{name: c if name in TEXT_COLUMNS else int(c) for name, c in cells}}, 0


class Plan:
    """The start of a workload's endless plan. Each trial replays it, so it is made only once."""

    def __init__(self, workload: Workload) -> None:
        self._source = workload.plan()
        self._made: list[Planned] = []

    def first(self, count: int) -> list[Planned]:
        self._made += itertools.islice(self._source, max(0, count - len(self._made)))
        return self._made[:count]
