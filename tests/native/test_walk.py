"""The match index gives the same rows, at the same cost, with the leaf and without it."""

import gc
import math
import random
import sys
import weakref

import pytest

from contrada import native
from contrada.covering.filter import Filter
from contrada.covering.matching import match_index, packing, walk
from contrada.covering.matching.match_index import Budget, MatchIndex
from contrada.covering.matching.slabs import Slab
from tests.covering.oracles import as_batch
from tests.covering.samples import SHAPES, shaped_event
from tests.covering.test_indexes import TUNINGS, arithmetic, substrings

pytestmark = pytest.mark.skipif(not native.IS_IN_USE, reason="the native leaf is not in use")


def in_slices(search, names, rows):
    """What it returns, and what was left of the budget at each pause and at the end."""
    budget, left = Budget(40), []
    job = search(budget, names, rows)
    try:
        while True:
            next(job)
            left.append(budget.left)
            budget.left = 40
    except StopIteration as end:
        return end.value, left, budget.left


def history(tuning):
    rng, index, held, seen = random.Random(tuning), MatchIndex(TUNINGS[tuning]), {}, []
    shapes = [*SHAPES.values(), arithmetic, substrings]
    for shape in shapes:
        for _ in range(25):
            pair = Filter(shape(rng)), rng.randrange(50)
            index.add(*pair)
            held[pair] = None
        for pair in rng.sample(list(held), 10):
            index.remove(*pair)
            del held[pair]
        batch = as_batch([shaped_event(rng) for _ in range(10)])
        seen += in_slices(index.match_within, *batch), in_slices(index.select_within, *batch)
    return seen


@pytest.mark.parametrize("tuning", TUNINGS)
def test_the_twins_agree(tuning, monkeypatch):
    with_leaf = history(tuning)
    monkeypatch.setattr(match_index, "walk", native.PLAIN["walk"])
    for module in (packing, walk):
        monkeypatch.setattr(module, "Slab", native.PLAIN["Slab"])
    assert history(tuning) == with_leaf


@pytest.mark.parametrize("bounds", [[-math.inf, -3, 0.5, 2**53 - 1], [-(2**53), 2**53, 1e300]])
def test_integers_that_no_double_holds_fall_on_the_right_side_of_each_bound(bounds):
    index = MatchIndex(TUNINGS["deep"])
    for bound in bounds:
        index.add(Filter("x >= :bound", params={"bound": bound}), bound)
    sizes = [2**53 - 1, 2**53, 2**53 + 1, 2**63, 10**400, math.inf]
    values = [sign * size for size in sizes for sign in (1, -1)]
    assert index.match(("x",), [[value] for value in values]) == {
        bound: [row for row, value in enumerate(values) if value >= bound] for bound in bounds
    }


@pytest.mark.parametrize(
    "line",
    [
        None,
        ("x", (1,), (0,), (), (0,), (0, 0, 0, 0), 0),
        ("x", (), (0,), (), (0,), (0,), 0),
        ("x", [], (0,), (), (0,), (0, 0, 0, 0), 0),
        ("x", (), (256,), (), (0,), (0, 0, 0, 0), 0),
        ("x", (), ("0",), (), (0,), (0, 0, 0, 0), 0),
    ],
)
def test_a_slab_refuses_a_malformed_line(line):
    with pytest.raises((TypeError, ValueError, OverflowError)):
        Slab((line,), (), ("owner",), 0, None)


def test_a_short_row_is_an_error():
    index = MatchIndex()
    index.add(Filter("y = 1"), 0)
    with pytest.raises(IndexError):
        index.match(("x", "y"), [[1]])


def test_a_target_may_empty_the_batch_or_raise_while_it_is_hashed():
    class Target:
        def __hash__(self):
            return act() or 0

    index, rows = MatchIndex(), [[1], [1]]
    index.add(Filter("x = 1"), Target())
    for act, error in [(rows.clear, IndexError), (lambda: 1 / 0, ZeroDivisionError)]:  # noqa: B007
        rows[:] = [[1], [1]]
        with pytest.raises(error):
            index.match(("x",), rows)


def test_searching_keeps_no_references_and_a_cycle_through_a_slab_is_collected():
    class Target:
        pass

    target, value = Target(), "".join(["a", "b"])
    target.index = index = MatchIndex(TUNINGS["deep"])
    for number in range(40):
        index.add(Filter(f"x > {number} AND s >= 'a' AND x + y <> z"), target)
    batch = ("x", "s", "y", "z"), [[20, value, 1, 2]] * 200
    index.match(*batch)
    before = sys.getrefcount(value), sys.getrefcount(target)
    assert len(index.match(*batch)[target]) == len(index.select(*batch)) == 200
    assert (sys.getrefcount(value), sys.getrefcount(target)) == before
    alive = weakref.ref(target)
    del target, index
    gc.collect()
    assert alive() is None
