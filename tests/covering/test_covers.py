import random
from itertools import product

import pytest

from contrada.covering.advertisement import ANYTHING, Advertisement
from contrada.covering.filter import Filter
from contrada.covering.relation import compare
from tests.covering.samples import VALUES, condition, predicate, random_event


def matched(truth, events):
    return {number for number, event in enumerate(events) if truth(event) is True}


def test_covers_and_overlaps_never_err_on_the_unsafe_side():
    rng = random.Random(5)
    events = [random_event(rng) for _ in range(500)] + [{"x": value} for value in VALUES]
    samples = [condition(rng) for _ in range(150)] + [predicate(rng, "x") for _ in range(150)]
    filters = [(Filter(text), matched(truth, events)) for text, truth in samples]
    proofs = 0
    for (f, f_events), (g, g_events) in product(filters, repeat=2):
        if f.covers(g):
            assert f_events >= g_events, (f, g)
            proofs += bool(g_events) and f != g
        assert f.overlaps(g) or not f_events & g_events, (f, g)
    assert proofs > 1000


def test_offers_never_err_on_the_unsafe_side():
    rng = random.Random(6)
    events = [
        {name: value for name, value in random_event(rng).items() if rng.random() < 0.5}
        for _ in range(600)
    ]
    advertisements = []
    for _ in range(120):
        text, truth = condition(rng, depth=1)
        listed = rng.choice([None, frozenset(rng.sample("xyzp", rng.randint(0, 3)))])
        advertisement = Advertisement(Filter(text), listed)
        admitted = {
            number
            for number in matched(truth, events)
            if listed is None
            or all(k in listed or v is None or v != v for k, v in events[number].items())
        }
        assert matched(advertisement.admits, events) == admitted
        advertisements.append((advertisement, admitted, matched(truth, events)))
    for (one, admitted, _), (other, other_admitted, other_matched) in product(
        advertisements, repeat=2
    ):
        assert not one.covers(other) or admitted >= other_admitted, (one, other)
        assert one.overlaps(other.filter) or not admitted & other_matched, (one, other)


def test_both_are_exact_for_simple_conjunctions():
    rng = random.Random(7)
    tests = [
        f"{symbol} {value}" for symbol in ("=", "<>", "<", ">=", ">") for value in (1, 2, "'a'")
    ]
    tests += ["IN (1, 2)", "IN (1, 'ab')", "NOT IN (1, 'a')", "= TRUE", "BETWEEN 1 AND 2"]
    tests += ["NOT IN (1, 2)", "NOT IN ('a', TRUE)"]
    tests += ["LIKE 'a%'", "LIKE 'ab%'", "NOT LIKE 'a%'", "IS NULL", "IS NOT NULL"] * 2
    # A value from each stretch that these tests can tell apart.
    values = [0, 1, 1.5, 2, 3, "", "a", "aa", "ab", "aba", "ac", "b", True, False, None, []]
    events = [{"x": x, "p": p} for x in values for p in [*values, *({"q": q} for q in values)]]
    filters = []
    for _ in range(170):
        names = rng.choices(["x", "x", "p", "p.q"], k=rng.randint(1, 3))
        parsed = Filter(" AND ".join(f"{name} {rng.choice(tests)}" for name in names))
        filters.append((parsed, matched(parsed.matches, events)))
    for (f, f_events), (g, g_events) in product(filters, repeat=2):
        assert f.covers(g) == (f_events >= g_events), (f, g)
        assert f.overlaps(g) == bool(f_events & g_events), (f, g)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("x > 50", "x >= 51"),
        ("NOT (x > 1)", "x <= 1"),
        ("NOT (x IN ('a'))", "x NOT IN ('a')"),
        ("x <> 'a'", "x NOT IN ('a', 'b')"),
        ("x LIKE '%'", "x NOT LIKE '%a%'"),
        ("x > 9007199254740992", "x > 9007199254740993"),
        ("x < 5 OR x >= 5", "x BETWEEN 0 AND 9"),
        ("t MATCHES 'a/#'", "t MATCHES 'a/+/c'"),
        ("t MATCHES '+/b/#'", "t MATCHES 'a/b/+'"),
        ("t MATCHES '+/b/#'", "t LIKE 'a/b/%'"),
        ("t MATCHES 'a/+/c'", "t IN ('a/b/c', 'a/d/c')"),
        ("s LIKE '%.com'", "s LIKE '%.example.com'"),
        ("s LIKE 'a%'", "s LIKE 'a_c%d'"),
        ("a + b > 1", "a + b > 1 AND c = 2"),
        ("p IS NOT NULL", "p.q = 1"),
    ],
)
def test_strict_covering(wide, narrow):
    assert Filter(wide).covers(Filter(narrow))
    assert not Filter(narrow).covers(Filter(wide))


def test_listed_attributes_make_all_others_absent():
    advertisement = Advertisement(Filter("kind = 'quote'"), frozenset({"kind", "price"}))
    for text in ("wind > 3", "pos.lat > 3", "wind + price > 3", "t MATCHES '+/a'"):
        assert not advertisement.overlaps(Filter(text))
        assert ANYTHING.overlaps(Filter(text))
    assert advertisement.overlaps(Filter("wind IS NULL AND price.bid > 3"))
    assert Advertisement(Filter("wind IS NULL")).covers(advertisement)
    assert not advertisement.covers(Advertisement(advertisement.filter))


@pytest.mark.parametrize(
    ("first", "second", "kind", "examples"),
    [
        ("x IN (1, 2)", "x = 2 OR x = 1.0", "equal", "b"),
        ("x = 1 AND y = 1 OR x = 2 AND y = 1", "x IN (1, 2) AND y = 1", "equal", "b"),
        ("x < 100", "x < 50", "covers", "fb"),
        ("t MATCHES 'a/+/c'", "t MATCHES 'a/#'", "covered", "sb"),
        ("x > 1", "x < 2", "overlap", "fsb"),
        ("x + y > 10", "x > 3", "overlap", "fsb"),
        ("s LIKE '%a%'", "s LIKE 'b%c'", "overlap", "fsb"),
        ("p.q = 1", "p.q = 2", "disjoint", "fs"),
        ("x * 1 > 1", "x > 1", "unknown", "b"),
    ],
)
def test_compare(first, second, kind, examples):
    relation = compare(Filter(first), Filter(second))
    found = {"f": relation.only_first, "s": relation.only_second, "b": relation.both}
    assert relation.kind == kind
    assert "".join(key for key, event in found.items() if event is not None) == examples


def test_compare_claims_only_what_is_so():
    rng = random.Random(8)
    events = [random_event(rng) for _ in range(200)]
    kinds = set()
    for _ in range(150):
        (f, f_truth), (g, g_truth) = condition(rng, 1), condition(rng, 1)
        relation = compare(Filter(f), Filter(g))
        kinds.add(relation.kind)
        examples = (relation.only_first, relation.only_second, relation.both)
        for event, wanted in zip(examples, [(1, 0), (0, 1), (1, 1)], strict=True):
            assert event is None or (f_truth(event) is True, g_truth(event) is True) == wanted
        first, second = matched(f_truth, events), matched(g_truth, events)
        assert {
            "equal": first == second,
            "covers": first >= second,
            "covered": first <= second,
            "disjoint": not first & second,
            "overlap": None not in examples,
            "unknown": None in examples,
        }[relation.kind], (f, g)
    assert kinds >= {"covers", "covered", "disjoint", "overlap"}
