"""The events and filters of a trial. Every process derives the same ones from a `Workload`."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

BANDS = 10
SYMBOLS_WITHOUT_FILTERS = 500
DECOY_EVERY = 100
EVERY_QUOTE = "price >= 0"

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
    """Or "hot", where all share one equality, or "opaque", which no index can serve."""
    separate: bool = False
    """A subscription for each filter, not one for all."""
    advertised: bool = False
    covered: bool = False
    """The subscriber first subscribes to a filter that covers the others."""
    connections: int = 1
    """Of each subscribing process."""

    def filter_texts(self) -> list[str]:
        """No two overlap, so that an event has one match however many there are."""
        return [self._filter_text(number) for number in range(self.filters)]

    def _filter_text(self, number: int) -> str:
        symbol, band = self._place(number)
        between = f"BETWEEN {band * 100.0} AND {band * 100 + 99.5}"
        return {
            "bands": f"symbol = 'S{symbol}' AND price {between}",
            "hot": f"kind = 'quote' AND price {between}",
            "opaque": f"NOT (price - {band * 100} < spread) AND price - {band * 100} <= 99.5",
        }[self.family]

    def _place(self, number: int) -> tuple[int, int]:
        return divmod(number, BANDS) if self.family == "bands" else (0, number)

    def payload(self) -> bytes | None:
        return random.Random(1).randbytes(self.payload_bytes) or None

    def plan(self) -> Iterator[Planned]:
        return _flights() if self.flights else self._quotes()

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
                "symbol": f"S{symbol}",
                "price": band * 100 + (99.75 if is_decoy else int(draw() * 99) + 0.25),
                "spread": int(draw() * 20) / 100,
                "change": int(draw() * 1000) / 100,
                f"volume{shape or ''}": int(draw() * 100_000),
                "exchange": "NYSE",
                "currency": "USD",
                "halted": False,
            }
            yield event, None if is_decoy else number if self.separate else 0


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
