"""Time the match index alone, beside py-a-tree where that is installed (it needs Python 3.13).

python -m benchmarks.indexes [--json] [--filters 100000] [--runs 3] [--case NAME ...]

Values scale with the number of filters, so that an event matches about as many of 100 as of
100,000. Events have 10 attributes. Figures are microseconds of CPU per event, after a warm-up.
The usual cases are timed at several sizes up to `--filters`, and the bad ones at a tenth of it.
Contrada is given 100 events at a call. py-a-tree takes only one, and its time includes building it.
"""

import argparse
import gc
import importlib
import importlib.util
import json
import math
import platform
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from contrada.covering.filter import Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.native import IS_IN_USE

Event = dict[str, Any]
Batch = tuple[tuple[str, ...], list[list[Any]]]
# A filter in our language, and in py-a-tree's if it is compared. The order of terms there is
# the one that it searches fastest, and has OR for a list, as its `in` misses some strings.
Texts = tuple[str, str | None]

EVENTS = 5000
SIZES = (100, 1000, 10_000, 20_000)
# Loading py-a-tree is quadratic: a tree of 100,000 takes most of a minute.
PEER_MOST_FILTERS = 20_000
PEER_SECONDS = 0.1
CHECKED_EVENTS = 10
CHECKED_FILTERS = 500
WARM_UP_SECONDS = 3
WARM_UP_ROUNDS = 12
WIDTH = 10
AXES = ("t", "xy", "uvw")


def extent(count: int, dimensions: int) -> int:
    """The side of a space in which a third of the filters cover each point about once."""
    return int(WIDTH * max(1.0, count / 3) ** (1 / dimensions))


def symbol(rng: random.Random, count: int) -> str:
    return f"S{rng.randrange(max(1, count // 20))}"


def random_event(rng: random.Random, count: int) -> Event:
    user = rng.randrange(count)
    return {
        "symbol": symbol(rng, count),
        "price": rng.randrange(1000),
        "user": user,
        "path": f"/home/{user}/notes",
    } | {name: rng.randrange(extent(count, len(axes))) for axes in AXES for name in axes}


def span(name: str, low: int, width: int) -> tuple[str, str]:
    high = low + width - 1
    return f"{name} BETWEEN {low} AND {high}", f"({name} >= {low} and {name} <= {high})"


def equality_and_ranges(rng: random.Random, count: int) -> Texts:
    wanted, (ours, theirs) = symbol(rng, count), span("price", rng.randrange(950), 50)
    return f"symbol = '{wanted}' AND {ours}", f'{theirs} and symbol = "{wanted}"'


def ranges_only(rng: random.Random, count: int) -> Texts:
    axes = rng.choice(AXES)
    side = extent(count, len(axes))
    spans = [span(name, rng.randrange(side) - WIDTH // 2, WIDTH) for name in axes]
    return " AND ".join(ours for ours, _ in spans), " and ".join(theirs for _, theirs in spans)


def mixed(rng: random.Random, count: int) -> Texts:
    one, other, user = symbol(rng, count), symbol(rng, count), rng.randrange(count)
    low = rng.randrange(900)
    ours, theirs = span("price", low, 100)
    return rng.choice(
        [
            (
                f"(symbol = '{one}' OR symbol = '{other}') AND {ours}",
                f'(symbol = "{one}" or symbol = "{other}") and {theirs}',
            ),
            (
                f"symbol = '{one}' AND NOT (price > {low // 4} OR user = {user})",
                f'symbol = "{one}" and not (price > {low // 4} or user = {user})',
            ),
            (
                f"user = {user} OR symbol = '{one}' AND {ours}",
                f'user = {user} or (symbol = "{one}" and {theirs})',
            ),
            # py-a-tree has no prefixes. In these events, the user says the same.
            (
                f"path LIKE '/home/{user}/%' AND NOT symbol = '{one}'",
                f'symbol <> "{one}" and user = {user}',
            ),
        ]
    )


def template(text: str) -> Callable[[random.Random, int], Texts]:
    """`n` is any user, `top` a number near the highest user, and `low` one near the lowest."""

    def make(rng: random.Random, count: int) -> Texts:
        n, low = rng.randrange(count), rng.uniform(0, 2)
        return text.format(n=n, low=low, top=count - low), None

    return make


@dataclass
class Case:
    make: Callable[[random.Random, int], Texts]
    note: str
    is_bad: bool = True
    events: int = EVENTS
    batch_rows: int = 100
    is_hot: bool = False
    reshapes: bool = False
    churns: bool = False
    targets_per_filter: int = 1


CASES = {
    "equality and ranges": Case(equality_and_ranges, "a symbol and a price range", is_bad=False),
    "ranges only": Case(ranges_only, "boxes in 1 to 3 dimensions", is_bad=False),
    "mixed": Case(mixed, "OR, NOT and prefixes; py-a-tree gets equality for a prefix", False),
    "hot equality": Case(template("symbol = 'S0' AND user = {n}"), "one symbol", is_hot=True),
    "arithmetic": Case(template("user + price / 1000 BETWEEN {n} AND {n}.999"), "one sum"),
    "negations": Case(template("NOT user BETWEEN {low} AND {top}"), "NOT BETWEEN", events=500),
    "many shapes": Case(
        equality_and_ranges, "no two batches have like columns", batch_rows=5, reshapes=True
    ),
    "one-row batches": Case(equality_and_ranges, "a call for each event", batch_rows=1),
    "churn": Case(
        equality_and_ranges, "with a removal and an addition per event", batch_rows=1, churns=True
    ),
    "1,000 targets": Case(template("price >= 0"), "one filter", targets_per_filter=1000),
}


def batches_of(case: Case, events: list[Event], rng: random.Random) -> list[Batch]:
    batches = []
    for start in range(0, len(events), case.batch_rows):
        names = tuple(rng.sample(list(events[0]), len(events[0])) if case.reshapes else events[0])
        some = events[start : start + case.batch_rows]
        batches.append((names, [[event[name] for name in names] for event in some]))
    return batches


def peer_search(texts: list[Texts], sample: Event) -> Callable[[Event], list[int]] | None:
    if importlib.util.find_spec("a_tree") is None:
        return None
    a_tree = importlib.import_module("a_tree")
    # It is told only of the attributes that its filters name.
    words = {word.lstrip("(") for _, text in texts[:1000] for word in (text or "").split()}
    strings = [name for name in sample if name in words and type(sample[name]) is str]
    integers = [name for name in sample if name in words and type(sample[name]) is int]
    define = a_tree.AttributeDefinition
    tree = a_tree.ATree([*map(define.string, strings), *map(define.integer, integers)])
    for number, (_, text) in enumerate(texts):
        tree.insert(number, text)

    def search(event: Event) -> list[int]:
        builder = tree.make_event()
        for name in strings:
            builder.with_string(name, event[name])
        for name in integers:
            builder.with_integer(name, event[name])
        return list(tree.search(builder.build()).matches)

    return search


def check(who: str, filters: list[Filter], events: list[Event], found: list[set[int]]) -> None:
    """Evaluate every filter that was found for any of the events, and a sample of the others."""
    numbers = set(range(0, len(filters), math.ceil(len(filters) / CHECKED_FILTERS))).union(*found)
    for event, reported in zip(events, found, strict=True):
        if reported != {number for number in numbers if filters[number].matches(event)}:
            raise SystemExit(f"{who} found the wrong filters for {event}")


class Trial:
    """One case, loaded into both indexes. A target is its filter's place in the list."""

    def __init__(self, case: Case, count: int) -> None:
        self.case, self.rng = case, random.Random(1)
        size = count if case.targets_per_filter == 1 else case.targets_per_filter
        texts = [case.make(self.rng, count) for _ in range(size)]
        self.filters = [Filter(text) for text, _ in texts]
        fixed = {"symbol": "S0"} if case.is_hot else {}
        self.events = [random_event(self.rng, count) | fixed for _ in range(case.events)]
        self.batches = batches_of(case, self.events, self.rng)
        self.index: MatchIndex[int] = MatchIndex()
        for number, member in enumerate(self.filters):
            self.index.add(member, number)
        self.is_compared = not case.is_bad and count <= PEER_MOST_FILTERS
        self.peer = peer_search(texts, self.events[0]) if self.is_compared else None

    def time_ours(self) -> float:
        index, filters, churns = self.index, self.filters, self.case.churns
        start = time.process_time()
        for names, rows in self.batches:
            if churns:
                number = self.rng.randrange(len(filters))
                index.remove(filters[number], number)
                index.add(filters[number], number)
            index.match(names, rows)
        return (time.process_time() - start) / len(self.events) * 1e6

    def time_peer(self) -> float:
        assert self.peer
        start, done = time.process_time(), 0
        while done < len(self.events) and time.process_time() < start + PEER_SECONDS:
            for event in self.events[done : done + 20]:
                self.peer(event)
                done += 1
        return (time.process_time() - start) / done * 1e6

    def verify(self) -> None:
        events = self.rng.sample(self.events, CHECKED_EVENTS)
        found = self.index.match(tuple(events[0]), [list(event.values()) for event in events])
        ours = [{n for n, rows in found.items() if row in rows} for row in range(len(events))]
        check("Contrada", self.filters, events, ours)
        if self.peer and [set(self.peer(event)) for event in events] != ours:
            raise SystemExit(f"py-a-tree and Contrada disagree on one of {events}")

    def matches_per_event(self) -> float:
        found = (self.index.match(*batch).values() for batch in self.batches)
        return sum(len(rows) for lists in found for rows in lists) / len(self.events)


def measure(name: str, filters: int, runs: int) -> dict[str, Any]:
    case = CASES[name]
    # The collector would spend longer on these millions of objects than all else takes.
    gc.disable()
    trial = Trial(case, filters)
    gc.freeze()
    gc.enable()
    deadline = time.process_time() + WARM_UP_SECONDS
    for _ in range(WARM_UP_ROUNDS):
        if time.process_time() < deadline:
            trial.time_ours()
    if trial.peer:
        trial.time_peer()
    ours, theirs = [], []
    for _ in range(runs):
        ours.append(round(trial.time_ours(), 2))
        if trial.peer:
            theirs.append(round(trial.time_peer(), 2))
        trial.verify()
    return {
        "case": name,
        "filters": len(trial.filters),
        "contrada_us": ours,
        "is_compared": trial.is_compared,
        "peer_us": theirs,
        "matches_per_event": round(trial.matches_per_event(), 2),
        "note": case.note,
        "python": f"Python {platform.python_version()}{'' if IS_IN_USE else ' with no leaf'}",
    }


def sizes_of(case: Case, most: int) -> list[int]:
    if case.is_bad:
        return [max(min(most, 100), most // 10)]
    return [*(size for size in SIZES if size < most), most]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print a list of results as JSON")
    parser.add_argument("--filters", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--case", choices=CASES, action="append")
    arguments = parser.parse_args()
    if min(arguments.filters, arguments.runs) < 1:
        parser.error("--filters and --runs must be at least 1")
    results = (
        measure(name, size, arguments.runs)
        for name in arguments.case or CASES
        for size in sizes_of(CASES[name], arguments.filters)
    )
    if arguments.json:
        print(json.dumps(list(results), indent=1))
        return
    print(f"{'case':20}{'filters':>10}{'matches':>10}{'Contrada':>10}{'py-a-tree':>10}")
    for result in results:
        peer = f"{statistics.median(result['peer_us']):.1f}" if result["peer_us"] else "-"
        print(
            f"{result['case']:20}{result['filters']:10,}{result['matches_per_event']:10.1f}"
            f"{statistics.median(result['contrada_us']):10.1f}{peer:>10}",
            flush=True,
        )


if __name__ == "__main__":
    main()
