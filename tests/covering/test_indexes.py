import random
from collections import Counter

import pytest

from contrada.covering import box_tree, range_tree
from contrada.covering.advertisement import ANYTHING, Offer
from contrada.covering.conjunction import Conjunction
from contrada.covering.covering_set import CoveringSet
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.filter_index import FilterIndex
from contrada.covering.match_index import MatchIndex
from tests.covering.samples import SHAPES, shaped_event


@pytest.fixture(params=SHAPES)
def shape(request, monkeypatch):
    # Small nodes give a few hundred filters the depth that a million would have.
    monkeypatch.setattr(box_tree, "BUCKET_SIZE", 3)
    monkeypatch.setattr(range_tree, "_FANOUT", 4)
    return SHAPES[request.param]


def random_offer(rng, shape):
    listed = rng.choice([None, None, frozenset(rng.sample("xyzpst", 4))])
    return Offer(Filter(shape(rng)), listed)


def churn(rng, index_add, index_remove, make, members, added, removed):
    for _ in range(added):
        member = make()
        if member not in members:
            members.append(member)
            index_add(member)
    for _ in range(min(removed, len(members))):
        index_remove(members.pop(rng.randrange(len(members))))


ROUNDS = [(6, 0), (200, 20), (60, 120), (60, 30), (0, 1000), (20, 0)]


def test_the_match_index_agrees_with_evaluation_under_churn(shape):
    rng = random.Random(9)
    index, pairs = MatchIndex(), []
    for added, removed in ROUNDS:
        churn(
            rng,
            lambda pair: index.add(*pair),
            lambda pair: index.remove(*pair),
            lambda: (Filter(shape(rng)), rng.randrange(150)),
            pairs,
            added,
            removed,
        )
        events = [shaped_event(rng) for _ in range(40)]
        names = tuple(dict.fromkeys(name for event in events for name in event))
        rows = [[event.get(name) for name in names] for event in events]
        expected = {}
        for number, event in enumerate(events):
            for target in {target for parsed, target in pairs if parsed.matches(event)}:
                expected.setdefault(target, []).append(number)
        assert len(index) == len(pairs)
        assert index.match(names, rows) == expected
        assert index.select(names, rows) == sorted({n for ns in expected.values() for n in ns})


def test_a_target_that_wants_everything_gets_each_row_once():
    index = MatchIndex()
    for text in ("TRUE", "1 = 1", "x = 1"):
        index.add(Filter(text), "t")
    index.remove(EVERYTHING, "t")
    assert index.match(("x",), [[1], [2]]) == {"t": [0, 1]}
    assert index.match(("x",), []) == {}
    index.remove(Filter("1 = 1"), "t")
    assert index.select(("x",), [[1], [2]]) == [0]


@pytest.mark.parametrize("offers", [False, True])
def test_the_filter_index_agrees_with_a_scan(shape, offers):
    rng = random.Random(10)
    index, members = FilterIndex(), []

    def make(shape=shape):
        return random_offer(rng, shape) if offers else Filter(shape(rng))

    for added, removed in ROUNDS:
        churn(rng, index.add, index.remove, make, members, added, removed)
        assert list(index) == members
        everything = ANYTHING if offers else EVERYTHING
        for query in [everything, *members[:3], *(make() for _ in range(5)), make(SHAPES["mixed"])]:
            assert Counter(index.covering(query)) == Counter(m for m in members if m.covers(query))
            assert Counter(index.covered_by(query)) == Counter(filter(query.covers, members))
            if offers:
                other, expected = query.filter, (m for m in members if m.overlaps(query.filter))
            else:
                other = random_offer(rng, shape)
                expected = filter(other.overlaps, members)
            assert Counter(index.overlapping(other)) == Counter(expected)


@pytest.mark.parametrize("offers", [False, True])
def test_the_covering_set_reports_the_maximal_members(shape, offers):
    rng = random.Random(11)
    pool = [random_offer(rng, shape) if offers else Filter(shape(rng)) for _ in range(90)]
    pool.append(ANYTHING if offers else EVERYTHING)
    covering, held, reported = CoveringSet(), [], set()
    for step in range(1, 801):
        if held and (step > 550 or rng.random() < 0.4):
            covering.remove(held.pop(rng.randrange(len(held))))
        elif step <= 550:
            held.append(rng.choice(pool))
            covering.add(held[-1])
        covering.settle(rng.randrange(3))
        if step % 40 == 0:
            gained, lost = covering.changes()
            assert reported.isdisjoint(gained)
            assert reported.issuperset(lost)
            reported = reported.difference(lost).union(gained)
            assert reported == set(covering.maximal()) <= set(held)
            assert not any(a.covers(b) for a in reported for b in reported if a != b)
            assert all(any(root.covers(member) for root in reported) for member in held)
    assert not reported


def test_a_wide_filter_comes_and_goes_in_small_steps():
    covering = CoveringSet()
    narrow = [Filter(f"x = {number}") for number in range(1000)]
    for member in narrow:
        covering.add(member)
    assert covering.changes() == (narrow, [])
    for change in (covering.add, covering.remove):
        change(Filter("x >= 0"))
        assert 9 <= sum(1 for _ in iter(lambda: covering.settle(100), True)) <= 11
    assert covering.changes() == ([], [])


@pytest.fixture
def comparisons(monkeypatch):
    calls = Counter()
    covers = Conjunction.covers

    def counted(self, other):
        calls["covers"] += 1
        return covers(self, other)

    monkeypatch.setattr(Conjunction, "covers", counted)
    return calls


@pytest.mark.parametrize(
    "template",
    [
        "hot = 1 AND id = {n}",
        "x BETWEEN {n} AND {n} + 500",
        "x > {n} AND y > -{n}",
        "s LIKE '{n}-%'",
        "t MATCHES 'a/+/{n}'",
        "a{n} = 1",
        "a + b > {n}",
        "t MATCHES 'a/{n}/+' OR t MATCHES 'b/+/{n}'",
    ],
)
def test_unrelated_filters_are_not_compared_pair_by_pair(template, comparisons):
    covering = CoveringSet()
    for number in range(1500):
        covering.add(Filter(template.format(n=number)))
    assert len(covering.changes()[0]) == 1500
    assert comparisons["covers"] < 1500 * 40


@pytest.mark.parametrize("order", ["widest first", "narrowest first", "shuffled"])
@pytest.mark.parametrize("removal", [1, -1])
def test_tearing_down_a_chain_is_not_quadratic(order, removal, comparisons):
    chain = [Filter(f"x > {number}") for number in range(700)]
    members = chain + [Filter(f"x = {1000 + number}") for number in range(700)]
    if order == "shuffled":
        random.Random(12).shuffle(members)
    covering = CoveringSet()
    for member in members[:: -1 if order == "narrowest first" else 1]:
        covering.add(member)
        covering.changes()
    for member in chain[::removal]:
        covering.remove(member)
        covering.changes()
    assert len(list(covering.maximal())) == 700
    assert comparisons["covers"] < 1400 * 60
