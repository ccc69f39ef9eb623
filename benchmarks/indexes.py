"""Time the match index and the covering set, alone, on filters of several shapes.

python benchmarks/indexes.py [--filters 100000] [--shape NAME ...]

Each shape scales its values with the number of filters, so that an event matches about as many of
100 as of 100,000. All figures are microseconds of CPU.
"""

import argparse
import gc
import random
import time
from collections.abc import Callable, Iterable
from typing import Any

from contrada.covering.covering_set import CoveringSet
from contrada.covering.filter import Filter
from contrada.covering.match_index import MatchIndex

ROWS = 5000
PADDING = {f"other{number}": number for number in range(7)}
Sample = tuple[str, dict[str, object]]


def equality_and_range(rng: random.Random, count: int) -> Sample:
    symbol, low = f"S{rng.randrange(max(1, count // 20))}", rng.uniform(0, 1000)
    text = f"symbol = '{symbol}' AND price BETWEEN {low} AND {low + 10}"
    return text, {"symbol": symbol, "price": rng.uniform(0, 1000)}


def hot_equality(rng: random.Random, count: int) -> Sample:
    user = rng.randrange(count * 2)
    return f"kind = 'order' AND user = {user}", {"kind": "order", "user": user}


def lists(rng: random.Random, count: int) -> Sample:
    users = tuple(rng.sample(range(count * 10), 5))
    return f"user IN {users}", {"user": users[0]}


def ranges(rng: random.Random, count: int) -> Sample:
    low = rng.uniform(0, count)
    return f"x BETWEEN {low} AND {low + 1}", {"x": low}


def boxes(rng: random.Random, count: int) -> Sample:
    corner = {name: rng.uniform(0, count ** (1 / 3)) for name in "xyz"}
    text = " AND ".join(f"{name} BETWEEN {low} AND {low + 1}" for name, low in corner.items())
    return text, dict(corner)


def prefixes(rng: random.Random, count: int) -> Sample:
    folder = f"/home/{rng.randrange(count * 2)}/"
    return f"path LIKE '{folder}%'", {"path": folder + "notes"}


def topics(rng: random.Random, count: int) -> Sample:
    device = rng.randrange(count * 2)
    return f"topic MATCHES 'site/+/{device}/#'", {"topic": f"site/north/{device}/load"}


SHAPES = {
    shape.__name__: shape
    for shape in (equality_and_range, hot_equality, lists, ranges, boxes, prefixes, topics)
}


def each(action: Callable[[Any], object], items: Iterable[Any], count: int) -> float:
    # Earlier steps' objects are set aside, so that collecting them is not charged to this one.
    gc.freeze()
    start = time.process_time()
    for item in items:
        action(item)
    return (time.process_time() - start) / count * 1e6


def measure(shape: Callable[[random.Random, int], Sample], count: int) -> dict[str, float]:
    rng = random.Random(1)
    texts = list(dict.fromkeys(shape(rng, count)[0] for _ in range(count)))
    events = [shape(rng, count)[1] | PADDING for _ in range(ROWS)]
    names, rows = tuple(events[0]), [list(event.values()) for event in events]
    filters: list[Filter] = []
    index: MatchIndex[int] = MatchIndex()
    covering: CoveringSet[Filter] = CoveringSet()

    def cover(member: Filter) -> None:
        covering.add(member)
        covering.settle(100)

    size = len(texts)
    return {
        "parse": each(lambda text: filters.append(Filter(text)), texts, size),
        "normalize": each(lambda member: member._normal_form(), filters, size),
        "index": each(lambda member: index.add(member, 0), filters, size),
        "row": min(each(lambda batch: index.match(names, batch), [rows], ROWS) for _ in range(3)),
        "lone row": each(lambda row: index.match(names, [row]), rows, ROWS),
        "unindex": each(lambda member: index.remove(member, 0), filters, size),
        "cover": each(cover, filters, size),
        "uncover": each(covering.remove, filters, size),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filters", type=int, default=100_000)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    arguments = parser.parse_args()
    runs = [(name, n) for name in arguments.shape or SHAPES for n in (100, arguments.filters)]
    for number, (name, count) in enumerate(runs):
        figures = measure(SHAPES[name], count)
        if not number:
            print(f"{'shape':20}{'filters':>10}", *(f"{heading:>10}" for heading in figures))
        print(
            f"{name:20}{count:10,}", *(f"{value:10.1f}" for value in figures.values()), flush=True
        )


if __name__ == "__main__":
    main()
