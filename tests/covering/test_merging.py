import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from contrada.covering.filter import Filter
from contrada.covering.tables import merging
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.merging import exact_outline, loose_outline, widen
from contrada.covering.tables.merging_set import MergingSet
from tests.covering.samples import SHAPES, condition, predicate, random_event, shaped_event


class Link:
    """A merging set, and what its far end would hold."""

    def __init__(self, budget=None, texts=()):
        self.merging = MergingSet(budget)
        self.standing = {}
        for text in texts:
            self.merging.add(Filter(text))

    def flush(self):
        gained, lost = self.merging.changes()
        for value in gained:
            assert value not in self.standing
            check_as_if_parsed(value)
            self.standing[value] = None
        for value in lost:
            assert value not in gained
            del self.standing[value]
        return gained, lost

    def texts(self):
        self.flush()
        return sorted(map(str, self.standing))


def check_as_if_parsed(value):
    parsed = Filter(str(value))
    assert value == parsed
    assert value.covers(parsed)
    assert parsed.covers(value)
    assert value._is_disjunction == parsed._is_disjunction


def matched(filters, events):
    return {n for n, event in enumerate(events) if any(f.matches(event) for f in filters)}


def grid(rng):
    low = rng.randrange(8)
    x = rng.choice([f"x = {low}", f"x BETWEEN {low} AND {low + 1}", f"x IN ({low}, {low + 2})"])
    y = rng.choice(["y = {}", "y = {}", "y < {}"]).format(rng.randrange(5))
    return f"{x} AND {y} AND z = {rng.randrange(3)}"


def grid_event(rng):
    return {"x": rng.randrange(20) / 2, "y": rng.randrange(5), "z": rng.randrange(3)}


def one_axis(rng):
    rest = rng.choice(["y > 0", "y LIKE '%b'", "(y = 1 OR z = 1)", "p.q IS NULL", "y > z"])
    return f"{rng.choice(['', '', 'NOT '])}({predicate(rng, 'x')[0]}) AND {rest}"


FAMILIES = {"grid": (grid, grid_event), "one axis": (one_axis, random_event)} | {
    name: (SHAPES[name], shaped_event) for name in ("mixed", "equality and range", "topics")
}


def test_outlines_print_back_to_what_they_mean():
    rng = random.Random(1)
    events = [random_event(rng) for _ in range(60)]
    for _ in range(500):
        (text, truth), (other, other_truth) = condition(rng), condition(rng, 1)
        wanted = {n for n, event in enumerate(events) if truth(event)}
        if outline := exact_outline(Filter(text)):
            check_as_if_parsed(printed := outline.to_filter())
            assert matched([printed], events) == wanted, text
        wanted |= {n for n, event in enumerate(events) if other_truth(event)}
        wide = widen([loose_outline(Filter(text)), loose_outline(Filter(other))])
        assert matched([wide.to_filter()], events) >= wanted, (text, other)


@pytest.mark.parametrize(
    ("texts", "merged"),
    [
        (["s = 'A' AND p < 5", "p < 5 AND s = 'B'"], ["p < 5 AND s IN ('A', 'B')"]),
        (["x BETWEEN 1 AND 5", "x > 5 AND x <= 9"], ["x BETWEEN 1 AND 9"]),
        (["x IN (1, 2)", "x IN (2.0, 3)"], ["x IN (1, 2, 3)"]),
        (["x < 1 OR x > 8", "x < 3 OR x > 9"], ["x < 3 OR x > 8"]),
        (["t LIKE 'a%'", "t LIKE 'x%'"], ["t LIKE 'a%' OR t LIKE 'x%'"]),
        (["a > b AND x = 1", "a > b AND x = 2"], ["x IN (1, 2) AND a > b"]),
        (["x IS NULL AND y", "x IS NOT NULL AND y"], ["y = TRUE"]),
        (["x = 1 AND y = 1", "x = 2 AND y = 2"], ["x = 1 AND y = 1", "x = 2 AND y = 2"]),
        (["x = 1", "y = 1"], ["x = 1", "y = 1"]),
        (["x < 5", "x >= 5 AND x < 9", "x IN (4, 6) AND y"], ["x < 9"]),
        (
            [f"x = {x} AND y = {y}" for x in (1, 2) for y in (3, 4)],
            ["x IN (1, 2) AND y IN (3, 4)"],
        ),
        (
            ["r = 1 AND t > 8", "r = 2 AND t > 8", "r = 1 AND t < 2", "r = 2 AND t < 3"],
            ["r = 1 AND (t < 2 OR t > 8)", "r = 2 AND (t < 3 OR t > 8)"],
        ),
    ],
)
def test_exact_joins(texts, merged):
    assert Link(texts=texts).texts() == merged


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("budget", [None, 1, 6])
def test_what_is_forwarded_under_churn(family, budget):
    check_under_churn(random.Random(f"{family} {budget}"), *FAMILIES[family], budget, 0)


def crowded(rng):
    """Far more separate values and ranges than the 64 that one merger may hold."""
    low = rng.randrange(330)
    return rng.choice(
        [f"x = {2 * low} AND z = 0", *[f"x BETWEEN {low} AND {low + 1} AND z = 1"] * 3]
    )


@pytest.mark.parametrize("budget", [None, 1, 6])
def test_what_is_forwarded_when_mergers_are_full(budget):
    def make_event(rng):
        return {"x": rng.randrange(1320) / 2, "z": rng.randrange(2)}

    check_under_churn(random.Random(budget or 0), crowded, make_event, budget, 1200)


def test_adjacent_ranges_are_joined_a_few_hundred_at_a_time():
    link = Link(texts=[f"x >= {n} AND x < {n + 1}" for n in range(600)])
    assert 1 < len(link.texts()) <= 4
    events = [{"x": n / 2} for n in range(-2, 1202)]
    assert matched(link.standing, events) == set(range(2, 1202))


def check_under_churn(rng, shape, make_event, budget, first_members):
    events = [make_event(rng) for _ in range(100)]
    link, covering, members = Link(budget), CoveringSet(), []
    for step in range(-first_members, 300):
        if step >= 0 and members and rng.random() < (0.3 if step < 150 else 0.6):
            value, _ = members.pop(rng.randrange(len(members)))
            link.merging.remove(value)
            covering.remove(value)
        else:
            value = Filter(shape(rng))
            members.append((value, matched([value], events)))
            link.merging.add(value)
            covering.add(value)
        link.merging.settle(rng.choice([0, 1, 2, 50]))
        if step >= 0 and rng.random() < 0.15:
            link.flush()
            wanted = set().union(*(numbers for _, numbers in members))
            found = matched(link.standing, events)
            assert found >= wanted if budget else found == wanted
            assert len(link.standing) <= min(budget or sys.maxsize, len(covering.maximal()))
    for value, _ in members:
        link.merging.remove(value)
    assert link.texts() == []


def test_mergers_merge_again_and_stay_small():
    near = [Link(texts=[f"s = {n} AND p < 5" for n in range(at, 600, 30)]) for at in range(30)]
    far = Link(texts=[text for link in near for text in link.texts()])
    assert len(far.texts()) == 10
    far.merging.add(Filter("s = 600 AND p < 5"))
    gained, lost = far.flush()
    assert (len(gained), len(lost)) == (1, 1)
    assert str(gained[0]).count(",") < merging.MAX_RANGES


@pytest.mark.parametrize(
    ("texts", "most"),
    [
        (lambda n: [f"s = {2 * value}" for value in range(n)], 64),
        (lambda n: [" AND ".join(f"a{k} = {v * (k == 0)}" for k in range(n)) for v in (1, 3)], 12),
        (lambda n: [f"s = '{letter * n}'" for letter in "ab"], 99),
    ],
    ids=["values", "attributes", "characters"],
)
def test_how_much_one_merger_takes(texts, most):
    assert [len(Link(texts=texts(n)).texts()) for n in (most, most + 1)] == [1, 2]


def test_a_budget_widens_the_most_alike_and_narrows_again():
    quotes = ["s = 'A' AND p < 10", "s = 'B' AND p < 90", "s = 'C' AND p < 11"]
    link = Link(3, [*quotes, "t > 30"])
    assert link.texts() == ["p < 11 AND s IN ('A', 'C')", "s = 'B' AND p < 90", "t > 30"]
    link.merging.remove(Filter("t > 30"))
    assert link.texts() == sorted(quotes)


@pytest.mark.parametrize("budget", [None, 1])
def test_filters_at_the_limits(budget):
    deep = "a = 0 OR b = 0"
    for level in range(64):
        deep = f"a = {level} OR b = {level} AND ({deep})"
    texts = [
        *(f"s = '{letter * 600_000}'" for letter in "ab"),
        *(f"s LIKE '{letter}\ud7ff%'" for letter in "ab"),
        *(f"x > {number} AND x < 1e305" for number in (2**63 - 1, 1e300)),
        "x = 9223372036854775807 + 2",
        deep,
    ]
    link = Link(budget, texts)
    link.flush()
    events = [{"s": "a" * 600_000}, {"s": "b\ud7ffc"}, {"x": 2**63 + 1}, {"a": 63}]
    assert matched(link.standing, events) == {0, 1, 2, 3}


def test_misuse():
    with pytest.raises(ValueError, match="1 or more"):
        MergingSet(0)
    with pytest.raises(KeyError):
        MergingSet().remove(Filter("x"))


def test_the_hash_seed_does_not_matter():
    code = """
import random
from contrada.covering.filter import Filter
from contrada.covering.tables.merging_set import MergingSet
from tests.covering.samples import SHAPES
rng = random.Random(1)
for merging in MergingSet(), MergingSet(5):
    for shape in ["mixed", "equality and range"] * 60:
        merging.add(Filter(SHAPES[shape](rng)))
        print(ascii(merging.changes()))
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "12"
    }
    assert len(outputs) == 1
