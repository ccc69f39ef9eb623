"""Time the match index on places, lists, times and text, with 1,000 filters and with 100,000.

python -m benchmarks.real_filters [--filters 100000] [--runs 5] [--case NAME ...]

Each case's space grows with the number of filters, so that an event matches about as many at both
sizes. Figures are the median microseconds of CPU per event, after a warm-up, in batches of 100.
Geofences also run in shapely's STRtree, whose answers must be the same.
"""

import argparse
import gc
import math
import random
import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from typing import Any, NamedTuple

import shapely

from benchmarks.indexes import check
from contrada.covering.filter import Filter
from contrada.covering.matching.match_index import MatchIndex

FEW = 1000
EVENTS = 3000
WARM_UP_SECONDS = 8
START = datetime(2026, 3, 1, tzinfo=UTC)


class Case(NamedTuple):
    """Each is given the number of filters."""

    filter: Callable[[random.Random, int], str]
    event: Callable[[random.Random, int], dict[str, Any]]


def place(rng: random.Random, count: int) -> dict[str, Any]:
    side = math.sqrt(count) / 100
    return {"lat": 43 + rng.uniform(0, side), "lon": 11 + rng.uniform(0, side)}


def circle(rng: random.Random, count: int) -> str:
    return "DISTANCE(lat, lon, {lat:.5f}, {lon:.5f}) < ".format(**place(rng, count)) + str(
        rng.randrange(300, 1200)
    )


def polygon(rng: random.Random, count: int) -> str:
    """A rough star with 12 corners."""
    y, x = place(rng, count).values()
    reaches = [(rng.uniform(0.004, 0.012), math.tau * step / 12) for step in range(12)]
    points = [f"{x + r * math.cos(turn):.5f} {y + r * math.sin(turn):.5f}" for r, turn in reaches]
    return f"WITHIN(lat, lon, 'POLYGON(({', '.join([*points, points[0]])}))')"


def tags(rng: random.Random, count: int) -> str:
    """One to three, of which the first is rare. Any others are among eight common ones."""
    wanted = [f"t{rng.randrange(count)}", *rng.sample("abcdefgh", rng.randrange(3))]
    return " AND ".join(f"'{tag}' IN tags" for tag in wanted)


def tagged(rng: random.Random, count: int) -> dict[str, Any]:
    return {"tags": [*(f"t{rng.randrange(count)}" for _ in range(3)), *rng.sample("abcdefgh", 3)]}


def numbered(make_filter: Callable[[int], str], make_event: Callable[[int], Any]) -> Case:
    """For a filter and an attribute `x` that are each made from one random number."""
    return Case(
        lambda rng, count: make_filter(rng.randrange(count)),
        lambda rng, count: {"x": make_event(rng.randrange(count)), "y": 7},
    )


def minute(number: int) -> str:
    return (START + timedelta(minutes=number)).isoformat()


CASES = {
    "polygons": Case(polygon, place),
    "circles": Case(circle, place),
    "tags": Case(tags, tagged),
    "ANY": numbered(lambda n: f"ANY(x) BETWEEN {n} AND {n + 1}", lambda n: [n, -1, -2]),
    "ALL": numbered(lambda n: f"ALL(x) BETWEEN {n} AND {n + 2}", lambda n: [n, n + 1, n]),
    "times": numbered(lambda n: f"x BETWEEN '{minute(n)}' AND '{minute(n + 1)}'", minute),
    "networks": numbered(
        lambda n: f"IN_NETWORK(x, '{IPv4Address(n << 8)}/24')",
        lambda n: str(IPv4Address(n << 8 | 7)),
    ),
    "ILIKE": numbered(lambda n: f"x ILIKE 'user {n}:%'", lambda n: f"User {n}: signed in"),
    "substrings": numbered(lambda n: f"x LIKE '%/{n}/%'", lambda n: f"/home/{n}/notes"),
    "REGEXP": numbered(lambda n: f"x REGEXP 'err(or)? E{n}:'", lambda n: f"disk error E{n}: full"),
    "two attributes": numbered(lambda n: f"x > y + {n}.5", lambda n: 7 + n % 5),
}


def timed(work: Callable[[], object], runs: int) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return (time.process_time() - start) / EVENTS * 1e6

    deadline = time.process_time() + WARM_UP_SECONDS
    for _ in range(30):
        if time.process_time() < deadline:
            work()
    return statistics.median(once() for _ in range(runs))


def in_strtree(texts: list[str], batches: list[Any], found: list[Any], runs: int) -> float:
    """One vectorized query for each batch, which is the quickest way to use it."""
    tree = shapely.STRtree(shapely.from_wkt([text.split("'")[1] for text in texts]))

    def query(rows: list[list[float]]) -> Any:
        return tree.query(shapely.points([(x, y) for y, x in rows]), predicate="covered_by")

    for rows, ours in zip(batches, found, strict=True):
        pairs = {(row, number) for number, matched in ours.items() for row in matched}
        if pairs != set(zip(*query(rows).tolist(), strict=True)):
            raise SystemExit("shapely and Contrada disagree")
    return timed(lambda: [query(rows) for rows in batches], runs)


def measure(name: str, count: int, runs: int) -> tuple[float, float, float | None]:
    """Matches per event, our time, and shapely's."""
    case, rng = CASES[name], random.Random(1)
    gc.disable()  # It would spend longer on these millions of objects than all else takes.
    texts = [case.filter(rng, count) for _ in range(count)]
    filters, index = list(map(Filter, texts)), MatchIndex[int]()
    for number, member in enumerate(filters):
        index.add(member, number)
    events = [case.event(rng, count) for _ in range(EVENTS)]
    names, rows = tuple(events[0]), [list(event.values()) for event in events]
    batches = [rows[start : start + 100] for start in range(0, EVENTS, 100)]
    ours = timed(lambda: [index.match(names, batch) for batch in batches], runs)
    found = [index.match(names, batch) for batch in batches]
    check(
        "Contrada",
        filters,
        events[:10],
        [{n for n in found[0] if row in found[0][n]} for row in range(10)],
    )
    matches = sum(len(matched) for each in found for matched in each.values()) / EVENTS
    return matches, ours, in_strtree(texts, batches, found, runs) if name == "polygons" else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filters", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--case", choices=CASES, action="append")
    arguments = parser.parse_args()
    if min(arguments.filters, arguments.runs) < 1:
        parser.error("--filters and --runs must be at least 1")
    print(f"{'case':20}{'matches':>14}{FEW:10,}{arguments.filters:10,}{'ratio':>8}")
    for name in arguments.case or CASES:
        few, many = (measure(name, count, arguments.runs) for count in (FEW, arguments.filters))
        gc.collect()
        matches = f"{few[0]:.1f}, {many[0]:.1f}"
        for who, small, large in ((name, few[1], many[1]), ("  in STRtree", few[2], many[2])):
            if small and large:
                print(
                    f"{who:20}{matches:>14}{small:10.1f}{large:10.1f}{large / small:8.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
