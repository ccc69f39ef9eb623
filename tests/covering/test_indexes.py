import cProfile
import random
from collections import Counter
from itertools import pairwise

import pytest

from contrada.covering.advertisement import ANYTHING, Advertisement
from contrada.covering.algebra.box_tree import Bucket
from contrada.covering.algebra.conjunction import Conjunction
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.matching.match_index import Budget, MatchIndex
from contrada.covering.matching.packing import SlabBucket
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.filter_index import FilterIndex
from tests.covering.samples import NUMBERS, OPERATORS, SHAPES, VALUES, literal, shaped_event


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param]


def tuned(kind, **sizes):
    return type("Tuned", (kind,), sizes)


# Small nodes give a few hundred filters the depth that a million would have.
SMALL = {"few": 3, "fanout": 4, "max_moved": 16, "max_moved_points": 20, "max_filed_points": 20}
SmallBucket = tuned(Bucket, capacity=3, **SMALL)


def random_advertisement(rng, shape):
    listed = rng.choice([None, None, frozenset(rng.sample("xyzpst", 4))])
    return Advertisement(Filter(shape(rng)), listed)


def churn(rng, index_add, index_remove, make, members, added, removed):
    for _ in range(added):
        member = make()
        if member not in members:
            members.append(member)
            index_add(member)
    for _ in range(min(removed, len(members))):
        index_remove(members.pop(rng.randrange(len(members))))


ROUNDS = [(6, 0), (200, 20), (60, 120), (60, 30), (0, 1000), (20, 0)]


# Each forces some of the match index's shortcuts on, or off, with few filters.
TUNINGS = {
    "deep": tuned(
        SlabBucket,
        capacity=4,
        slab_size=8,
        packing_cost=-(10**9),
        never_packed=0,
        least_prefiltered=1,
        **SMALL,
    ),
    "many slabs": tuned(SlabBucket, capacity=10_000, slab_size=7, max_cuts=4, **SMALL),
    "as shipped": SlabBucket,
    "never packed": tuned(SlabBucket, capacity=20, packing_cost=10**9, **SMALL),
}


def expected_rows(pairs, events):
    expected = {}
    for number, event in enumerate(events):
        for target in {target for parsed, target in pairs if parsed.matches(event)}:
            expected.setdefault(target, []).append(number)
    return expected


def assert_agrees(index, pairs, events):
    names = tuple(dict.fromkeys(name for event in events for name in event))
    rows = [[event.get(name) for name in names] for event in events]
    expected = expected_rows(pairs, events)
    assert len(index) == len(pairs)
    assert index.select(names, rows) == sorted({n for ns in expected.values() for n in ns})
    assert index.match(names, rows) == expected


def assert_agrees_under_churn(tuning, make_text, make_event):
    rng, index, pairs = random.Random(tuning), MatchIndex(TUNINGS[tuning]), []

    def make_pair():
        parsed = rng.choice(pairs)[0] if pairs and rng.random() < 0.1 else Filter(make_text(rng))
        return parsed, rng.randrange(150)

    for added, removed in ROUNDS:
        add, remove = (lambda pair: index.add(*pair)), (lambda pair: index.remove(*pair))
        churn(rng, add, remove, make_pair, pairs, added, removed)
        assert_agrees(index, pairs, [make_event(rng) for _ in range(30)])


@pytest.mark.parametrize("tuning", TUNINGS)
def test_the_match_index_agrees_with_evaluation_under_churn(shape, tuning):
    assert_agrees_under_churn(tuning, shape, shaped_event)


def arithmetic(rng):
    formula = rng.choice(["x + y", "x / y", "x * y - 1", "-x", "x % 2", "p.q + 1"])
    symbol, one, other = rng.choice(list(OPERATORS)), *map(literal, rng.sample(VALUES[:15], 2))
    test = rng.choice(
        [
            f"{formula} {symbol} {one}",
            f"{one} {symbol} {formula}",
            f"{formula} {symbol} z",
            f"{formula} BETWEEN {one} AND {other}",
            f"{formula} IN ({one}, {other})",
            f"{formula} IS NULL",
        ]
    )
    return rng.choice([test, f"NOT ({test})", f"{test} AND x > z"])


def two_attributes(rng):
    one, other = map(literal, rng.choices([*NUMBERS, 3, 2**62 + 1], k=2))
    left = rng.choice([f"x * {one} * x", f"-x % {one}", f"x / {one}", "x"])
    return f"{rng.choice(['', 'NOT'])} {left} {rng.choice(['<', '=', '>='])} y - {other}"


def substrings(rng):
    pattern = "".join(rng.choices("aabbcc_%", k=rng.choice([1, 2, 3, 4, 5, 16])))
    return f"{rng.choice('sstx')} {rng.choice(['', '', 'NOT'])} LIKE '%{pattern}%' ESCAPE 'c'"


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("make_text", [arithmetic, two_attributes, substrings])
def test_the_match_index_agrees_on_what_no_value_set_expresses(make_text, tuning):
    def make_event(rng):
        odd = {name: rng.choice(NUMBERS) for name in "xy" if rng.random() < 0.4}
        return shaped_event(rng) | odd | {"t": "".join(rng.choices("ab%", k=rng.choice([3, 300])))}

    assert_agrees_under_churn(tuning, make_text, make_event)


def test_the_match_index_tells_apart_integers_that_floats_cannot():
    numbers = [sign * 2**53 + step for sign in (1, -1) for step in range(-3, 4)]
    index = MatchIndex()
    pairs = [(Filter(f"x >= {number}"), number) for number in numbers]
    for pair in pairs:
        index.add(*pair)
    assert_agrees(index, pairs, [{"x": kind(n)} for n in numbers for kind in (int, float)])


@pytest.mark.parametrize("fanout", [4, 64])
def test_rows_that_one_range_of_every_filter_rules_out_stop_at_the_top(fanout):
    rng, index = random.Random(13), MatchIndex(tuned(SlabBucket, fanout=fanout))
    pairs = [
        (Filter(f"x BETWEEN {(low := rng.randrange(100))} AND {low + 50} AND y > {100 + n % 7}"), n)
        for n in range(1500)
    ]
    for pair in pairs:
        index.add(*pair)
    rows = [[rng.randrange(150), rng.randrange(100)] for _ in range(1000)]
    for _ in range(3):
        budget = Budget(10_000)
        list(index.match_within(budget, ("x", "y"), rows))
    assert budget.left >= 10_000 - 3 * len(rows)
    index.add(*(added := (Filter("x BETWEEN 20 AND 70 AND y > 5"), -1)))
    assert_agrees(index, [*pairs, added], [{"x": x, "y": y} for x in (9, 60) for y in (0, 9, 103)])


def test_the_first_rows_after_many_additions_pay_for_packing_in_slices():
    index, budget, pauses = MatchIndex(), Budget(1000), 0
    for number in range(1000):
        index.add(Filter(f"x BETWEEN {number} AND {number + 0.5}"), number)
    for _ in index.match_within(budget, ("x",), [[n % 40 * 25 + 0.75] for n in range(200)]):
        budget.left, pauses = 1000, pauses + 1
    assert pauses >= 4


def test_a_removed_filter_selects_nothing_and_hides_no_other():
    index = MatchIndex()
    pairs = [(Filter(f"x = {n // 2} AND y <> z + {n}"), n) for n in range(40)]
    for pair in pairs:
        index.add(*pair)
    while pairs:
        assert_agrees(index, pairs, [{"x": n, "y": -1, "z": 0} for n in range(20)])
        index.remove(*pairs.pop())


def test_the_targets_of_one_filter_share_one_list():
    index = MatchIndex()
    for target in range(5):
        index.add(Filter("x > 1"), target)
    index.add(Filter("x = 0"), 4)
    found = index.match(("x",), [[2], [0], [3]])
    assert found == {0: [0, 2], 1: [0, 2], 2: [0, 2], 3: [0, 2], 4: [0, 1, 2]}
    assert found[0] is found[3]


def test_long_lists_are_filed_a_few_at_a_time():
    index, filed = MatchIndex(tuned(SlabBucket, max_moved_points=100)), [0]
    for number in range(200):
        index.add(Filter("x IN :v", params={"v": range(20 * number, 20 * number + 20)}), number)
        filed.append(len(index) - len(index._tree.entries))
    assert max(after - before for before, after in pairwise(filed)) <= 7
    assert filed[-1] == 200


def test_slabs_do_not_pile_up_under_churn():
    index, filters = MatchIndex(), [Filter(f"NOT x = {number}") for number in range(600)]
    for step in range(6000):
        index.add(filters[step % 600], 0)
        if step >= 500:
            index.remove(filters[(step - 500) % 600], 0)
    assert sum(len(slab.owners) for slab in index._tree.slabs) <= 1000


def test_a_target_that_wants_everything_gets_each_row_once():
    index = MatchIndex()
    for text in ("TRUE", "1 = 1", "x = 1"):
        index.add(Filter(text), "t")
    index.remove(EVERYTHING, "t")
    assert index.match(("x",), [[1], [2]]) == {"t": [0, 1]}
    assert index.match(("x",), []) == {}
    index.remove(Filter("1 = 1"), "t")
    assert index.select(("x",), [[1], [2]]) == [0]


@pytest.mark.parametrize("advertisements", [False, True])
def test_the_filter_index_agrees_with_a_scan(shape, advertisements):
    rng = random.Random(10)
    index, members = FilterIndex(SmallBucket), []

    def make(shape=shape):
        return random_advertisement(rng, shape) if advertisements else Filter(shape(rng))

    for added, removed in ROUNDS:
        churn(rng, index.add, index.remove, make, members, added, removed)
        assert list(index) == members
        everything = ANYTHING if advertisements else EVERYTHING
        for query in [everything, *members[:3], *(make() for _ in range(5)), make(SHAPES["mixed"])]:
            assert Counter(index.covering(query)) == Counter(m for m in members if m.covers(query))
            assert Counter(index.covered_by(query)) == Counter(filter(query.covers, members))
            if advertisements:
                other, expected = query.filter, (m for m in members if m.overlaps(query.filter))
            else:
                other = random_advertisement(rng, shape)
                expected = filter(other.overlaps, members)
            assert Counter(index.overlapping(other)) == Counter(expected)


@pytest.mark.parametrize("advertisements", [False, True])
def test_the_covering_set_reports_the_maximal_members(shape, advertisements):
    rng = random.Random(11)
    pool = [
        random_advertisement(rng, shape) if advertisements else Filter(shape(rng))
        for _ in range(90)
    ]
    pool.append(ANYTHING if advertisements else EVERYTHING)
    covering, held, reported = CoveringSet(FilterIndex(SmallBucket)), [], set()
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


def test_what_is_taken_as_maximal_is_compared_only_once_something_else_comes(comparisons):
    covering, narrow = CoveringSet(), [Filter(f"x = {number}") for number in range(1000)]
    for member in narrow:
        covering.add_maximal(member)
    assert covering.changes() == (narrow, [])
    assert comparisons() == 0
    covering.add(wider := Filter("x < 10"))
    assert sum(1 for _ in iter(lambda: covering.settle(100), True)) == 9
    gained, lost = covering.changes()
    assert (gained, set(lost)) == ([wider], set(narrow[:10]))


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
def comparisons():
    """Returns how often one conjunction has been asked whether it covers another."""
    with cProfile.Profile(subcalls=False, builtins=False) as profile:
        code = Conjunction.covers.__code__
        yield lambda: sum(each.callcount for each in profile.getstats() if each.code is code)


@pytest.mark.parametrize(
    "template",
    [
        "hot = 1 AND id = {n}",
        "x BETWEEN {n} AND {n} + 500",
        "x > {n} AND y > -{n}",
        "s LIKE '{n}-%'",
        "t MATCHES 'a/+/{n}'",
        "a{n} = 1",
        "a + b = {n}",
        "a * {n} > 5",
        "a > b + {n}",
        "'t{n}' IN tags",
        "'all' IN tags AND 't{n}' IN tags",
        "ANY(xs) BETWEEN {n} AND {n} + 500",
        "DISTANCE(lat, lon, 0.{n}1, 1) < 5",
        "DISTANCE(lat, lon, 0.{n}1, 1) > 5",
        "WITHIN(lat, lon, 'POLYGON((0 0.{n}1, 1 0.{n}1, 1 0.{n}11, 0 0.{n}1))')",
        "t = '2026-03-01T12:00:00.{n}1Z'",
        "IN_NETWORK(ip, '1:{n}::/32')",
        "s ILIKE '{n}-%'",
        "s REGEXP 'a{n}b'",
        "x <> {n}",
        "NOT (a.b = 'k{n}')",
        "hot = 1 AND x NOT BETWEEN {n} AND {n} + 5",
        "s NOT LIKE '{n}-%'",
        "x = {n} OR x IS NULL",
        "a{n} IS NULL",
        "a{n} IS NOT NULL",
        "hot = 1 OR id = {n}",
        "id IN (-1, {n}, 9999)",
        "id NOT IN (-1, {n}, 9999)",
        "room = 1 AND sender NOT IN ('system', 'u{n}')",
        "room IN (1, 2) AND m.sender <> 'z' AND m.sender <> 'u{n}'",
        "t MATCHES 'a/{n}/+' OR t MATCHES 'b/+/{n}'",
    ],
)
def test_unrelated_filters_are_not_compared_pair_by_pair(template, comparisons):
    covering = CoveringSet()
    for number in range(640):
        covering.add(Filter(template.format(n=number)))
    assert len(covering.changes()[0]) == 640
    assert comparisons() < 640 * 17  # Pair by pair, it would be 640 * 640.


@pytest.mark.parametrize("template", ["a + b BETWEEN {n} AND {n} + 500", "ALL(xs).s LIKE '{n}-%'"])
def test_the_residuals_of_one_family_are_not_compared_pair_by_pair(template, comparisons):
    covering = CoveringSet()
    for number in range(640):
        covering.add(Filter(template.format(n=number)))
    assert len(covering.changes()[0]) == 640
    assert comparisons() < 3 * 640 * 17  # To compare two filters is to compare their regions too.


@pytest.mark.parametrize("word", ["IN", "NOT IN"])
def test_long_lists_that_share_most_values_are_compared_a_few_times_each(word, comparisons):
    covering = CoveringSet()
    for number in range(30):
        covering.add(Filter(f"x {word} :v", params={"v": [*range(1100), 2000 + number]}))
    assert len(covering.changes()[0]) == 30
    assert comparisons() < 30 * 17
    # Among them, the index still finds all that a wider one covers.
    wider = Filter(f"x {word} :v", params={"v": range(3000 if word == "IN" else 1100)})
    covering.add(wider)
    covering.changes()
    assert covering.maximal() == [wider]


def test_long_lists_that_no_index_tells_apart_cost_each_a_bounded_search(comparisons):
    covering = CoveringSet(FilterIndex(least_effort=0))
    for number in range(150):
        covering.add(Filter("x NOT IN :v", params={"v": set(range(150)) - {number}}))
    assert len(covering.changes()[0]) == 150
    assert comparisons() < 150 * 40  # Pair by pair, it would be 150 * 150.


@pytest.mark.parametrize(
    "text",
    [
        f"x < -5 OR x IN ({', '.join(map(str, range(40_000)))})",
        " OR ".join(f"y = {n} AND x IN {tuple(range(n, 40_000, 20))}" for n in range(20)),
    ],
    ids=["a list and a range", "many lists"],
)
def test_one_filter_takes_a_bounded_number_of_places_in_an_index(text):
    class Counting(SlabBucket):
        def put(self, box, owner):
            places.append(self)
            return super().put(box, owner)

    index, places = MatchIndex(Counting), []
    for number in range(300):
        index.add(Filter(f"x = {-1 - number}"), "others")
    places.clear()
    index.add(Filter(text), "large")
    assert 0 < len(places) < 17_000
    rows = [[0, 0], [39_999, 19], [0.5, 0], [40_000, 0]]
    assert index.match(("x", "y"), rows) == {"large": [0, 1]}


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
    assert 0 < comparisons() < 1400 * 60
