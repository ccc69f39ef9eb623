"""Each limit of a filter: at it, just past it, and far past it."""

from functools import reduce
from operator import and_

import pytest

from contrada import Filter, FilterError
from contrada.covering.matching.match_index import MatchIndex
from tests.capped import capped


def _alternatives(term, count):
    return " OR ".join([term] * count)


def _padded(text, tokens):
    """Each NOT is one token."""
    return "NOT " * tokens + text


# For each: a filter of a given size, with its parameters; the limit; and the limit as it is named.
LIMITS = {
    "length": (lambda n: (f"a <> '{'b' * (n - 7)}'", {}), 1_000_000, "1,000,000"),
    "bound length": (lambda n: ("a <> :v", {"v": "b" * (n - 7)}), 1_000_000, "1,000,000"),
    "doubled quotes": (lambda n: ("a <> :v", {"v": "'" * n}), 499_996, "1,000,000"),
    "repeated parameter": (
        lambda n: (_alternatives("a <> :v", n), {"v": "b" * 99_000}),
        10,
        "1,000,000",
    ),
    "tokens": (lambda n: (_padded("a <> 'b'", n - 3), {}), 39_999, "40,000"),
    "tokens of a list": (
        lambda n: (_padded(f"a NOT IN ({'1, ' * 99}'b')", n), {}),
        39_962,
        "40,000",
    ),
    "tokens of a path": (lambda n: (_padded("b.c.d IS NULL", n), {}), 39_994, "40,000"),
    "tokens of patterns": (
        lambda n: (_alternatives("a NOT LIKE :v", n), {"v": "b%" * 995}),
        40,
        "40,000",
    ),
    "alternatives": (lambda n: (_alternatives("a = 'a'", n), {}), 10_000, "40,000"),
    "nesting": (lambda n: ("(" * n + "a = 'a'" + ")" * n, {}), 64, "64"),
    "LIKE": (lambda n: ("a LIKE :v", {"v": "%" * n}), 4096, "4,096"),
    "LIKE between two %": (lambda n: ("a NOT LIKE :v", {"v": f"%{'_' * n}%"}), 256, "256"),
    "MATCHES": (lambda n: ("a NOT MATCHES :v", {"v": "/" * n}), 4096, "4,096"),
    "path": (lambda n: (".".join("b" * n) + " IS NULL", {}), 32, "32"),
    "integer": (lambda n: (f"NOT a = {n}", {}), 2**64 - 1, "2**64"),
    "negative integer": (lambda n: (f"a NOT IN (-{n}, 'b')", {}), 2**64, "2**64"),
    "bound integer": (lambda n: ("NOT a = :v", {"v": n}), 2**64 - 1, "2**64"),
}


def _outcome(text, params):
    try:
        parsed = Filter(text, params=params)
    except FilterError as error:
        return str(error)
    index = MatchIndex()
    index.add(parsed, "target")
    return index.select(("a",), [["a"]]) == [0] and Filter(str(parsed)).matches({"a": "a"})


def _try_each_limit():
    # Two past, since a NOT more would turn the meaning round.
    return {
        name: [_outcome(*make(size)) for size in (limit, limit + 2, limit * 5)]
        for name, (make, limit, _) in LIMITS.items()
    }


def test_a_filter_works_at_each_limit_and_is_refused_past_it():
    for name, (at_limit, *refusals) in capped(_try_each_limit).items():
        assert at_limit is True, name
        for refusal in refusals:
            assert LIMITS[name][2] in str(refusal), name
            assert len(refusal) < 400, name


def _try_extremes():
    cases = [
        ("a = " + "9" * 900_000, {}),
        ("a = 0x" + "f" * 900_000, {}),
        ("a IN :v", {"v": range(10**18)}),
        ("(" * 900_000, {}),
        (_alternatives("a", 199_000), {}),
        (f"NOT a = 1e{'9' * 900_000}", {}),
        (f"NOT a = 0.{'0' * 900_000}1", {}),
        (_alternatives(f"a NOT IN ({'0x1, ' * 15}'b')", 400), {}),
    ]
    slow = Filter(f"a LIKE '{'%a' * 2000}%b%' OR a LIKE '%{'a_' * 127}b%'")
    return [_outcome(*case) for case in cases], slow.matches({"a": "a" * 50_000})


def test_nothing_runs_away():
    outcomes, has_matched = capped(_try_extremes)
    assert ["limit" in each or "too large" in each for each in outcomes[:5]] == [True] * 5
    assert outcomes[5:] == [True] * 3
    assert not has_matched


def test_joining_stops_where_the_parser_would():
    term = Filter("first_name = 1 OR last_name")  # Eight tokens, with its parentheses and AND.
    full = reduce(and_, [term] * 4999) & Filter("a = 1 + b + c")
    assert Filter(str(full)) == full
    with pytest.raises(FilterError, match="40,000 tokens"):
        full & Filter("a")


@pytest.mark.parametrize("count", [16_384, 16_385, 100_000])
def test_a_list_of_any_length_is_matched_exactly_among_others(count):
    index = MatchIndex()
    index.add(Filter("a IN :even", params={"even": range(0, 2 * count, 2)}), "list")
    for number in range(200):
        index.add(Filter(f"a = {-1 - number}"), "others")
    rows = [[0], [1], [2 * count - 3], [2 * count - 2], [2 * count]]
    assert index.match(("a",), rows) == {"list": [0, 3]}


@pytest.mark.parametrize(("factors", "is_proved"), [(8, True), (9, False), (200, False)])
def test_covering_is_proved_for_256_alternatives(factors, is_proved):
    product = Filter(" AND ".join(f"(a{n} = 1 OR b{n} = 1)" for n in range(factors)))
    narrow = Filter(" AND ".join(f"a{n} = 1" for n in range(factors)))
    assert product.covers(narrow) == is_proved


def test_multiplying_out_is_bounded_whatever_the_length():
    product = " AND ".join(f"({a} = {{0}} OR {b} = 1)" for a, b in ("ab", "cd", "ef", "gh", "ij"))
    parsed = Filter(" OR ".join(map(product.format, range(700))))
    assert len(parsed._normal_form().parts) < 8000  # In full, there are 22,400.
    assert parsed.matches(dict.fromkeys("acegi", 699))
