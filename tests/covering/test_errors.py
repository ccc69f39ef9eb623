import pickle
import random
import uuid
from datetime import datetime

import pytest

from contrada.covering.filter import Filter
from contrada.covering.language.limits import MAX_NESTING
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.relation import compare
from contrada.errors import FilterError


def refusal(text, **params):
    with pytest.raises(FilterError) as caught:
        Filter(text, params=params)
    return caught.value


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("zip = 01234", 7, "octal"),
        ("a = :missing", 5, "params"),
        ("a = 'open", 5, "never closed"),
        ("a <", 4, "the end of the filter"),
        ("(a = 1", 7, "parenthesis"),
        ("1 < a < 3", 7, "BETWEEN"),
        ("a + 1", 1, "not a condition"),
        ("a + 'b' = 1", 5, "not a number"),
        ("a IN [1]", 6, "round brackets"),
        ("WHERE a=1", 1, "drop WHERE"),
        (" where (a = 1)", 2, "drop WHERE"),
        ("Where NOT a", 1, "drop WHERE"),
        ("where = NULL", 9, "IS NULL"),
        ("where NOT IN [1]", 14, "round brackets"),
        ("trim(a) = 'b'", 5, "the functions are LOWER"),
        ("t > NOW()", 8, "no clock"),
        ("t > TIMESTAMP '2026-03-01 12:00'", 15, "with a zone"),
        ("LOWER() = 'a'", 7, "LOWER(name)"),
        ("LOWER(a, b) = 'a'", 8, "LOWER(name)"),
        ("LOWER(5) = 'a'", 7, "not a string"),
        ("LENGTH(a)", 1, "not a condition"),
        ("DISTANCE(lat, lon, 143.3, 11.3) < 5", 10, "latitude comes first"),
        ("WITHIN(lat, lon, area)", 18, "constant"),
        ("WITHIN(a, b, 'POINT(1 2)')", 14, "not a POLYGON"),
        ("WITHIN(a, b, 'POLYGON((0 0, 1 0, 1 1, 0 1))')", 14, "not closed"),
        ("WITHIN(a, b, 'POLYGON((0 0, 1 0, 1 91, 0 0))')", 14, "longitude comes first"),
        ("WITHIN(a, b, 'POLYGON((0 0, 1 0, 1 nan, 0 0))')", 14, "not on the Earth"),
        ("IN_NETWORK(ip, '10.1.2.3/8')", 16, "write '10.0.0.0/8'"),
        ("IN_NETWORK(ip, 'localhost')", 16, "not an IP network"),
        ("s REGEXP '(a'", 10, "no regular expression"),
        (r"s REGEXP '(a)\1'", 10, "no back-references"),
        ("s REGEXP '\\pL{1000}'", 10, "too large"),
        ("ANY(a) > ALL(b)", 10, "two tests"),
        ("'a' IN ANY(items).tags", 8, "the name of a list"),
        ("x = ANY(1, 2)", 9, "x IN (1, 2)"),
        ("t MATCHES 'a/#/b'", 11, "last level"),
        ("t LIKE 'a!' ESCAPE '!'", 8, "twice"),
        ("a = 18446744073709551616", 5, "too large"),
        ("a = '\ud800'", 6, "Unicode"),
    ],
)
def test_an_error_has_a_column_and_a_hint(text, column, words):
    error = refusal(text)
    assert error.column == column
    assert words in str(error)
    assert str(error).splitlines()[2] == " " * (column + 1) + "^"
    assert str(error).endswith(error.hint)


def test_a_long_filter_is_shown_in_part():
    error = refusal("a = 1 AND\n" + "b = 2 OR " * 500 + "? OR " + "c = 3 OR " * 500)
    heading, line, caret, _ = str(error).splitlines()
    assert "line 2, column 4501" in heading
    assert len(line) < 100
    assert line[caret.index("^")] == "?"


def test_errors_can_be_pickled():
    error = refusal("a = NULL")
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.column, copy.hint) == (str(error), error.column, error.hint)


@pytest.mark.parametrize("value", [None, float("nan"), b"a", [1], 2**64, datetime(2026, 1, 1)])
def test_unusable_parameters(value):
    assert refusal("a = :v", v=value).column == 5


def test_where_is_still_a_name():
    assert Filter("where = 'here'").matches({"where": "here"})


def test_combining_stops_at_the_nesting_limit():
    combined = Filter("a")
    for _ in range(MAX_NESTING):
        combined = (combined | Filter("b")) & Filter("c")
    assert Filter(str(combined)) == combined
    with pytest.raises(FilterError, match="limit"):
        (combined | Filter("b")) & Filter("c")


def nested(template, innermost):
    for _ in range(MAX_NESTING - 1):
        innermost = template.format(innermost)
    return innermost


IDS = [str(uuid.UUID(int=number * 2**100)) for number in range(10_000)]
LARGE = {
    "list": (f"id IN {tuple(IDS)}", {"id": IDS[-1]}),
    "or": (" OR ".join(f"a = {n} AND b > {n}" for n in range(2000)), {"a": 7, "b": 8}),
    "and": (" AND ".join(f"a <> {n}" for n in range(3000)), {"a": -1}),
    "product": (
        " AND ".join(f"(a{n} = 1 OR b{n} = 1)" for n in range(300)),
        {f"b{n}": 1 for n in range(300)},
    ),
    "list in each alternative": (
        f"id IN {tuple(IDS[:2000])} AND ({' OR '.join(f'a{n} = 1' for n in range(2000))})",
        {"id": IDS[0], "a9": 1},
    ),
    "negations": ("NOT " * 10_000 + "a = " + "-" * 10_000 + "1", {"a": 1}),
    "deep logic": (nested("a = 1 OR b = 1 AND NOT ({})", "c = 1"), {"b": 1, "a": 0, "c": 0}),
    "deep comparison": (nested("a OR b AND ({}) = TRUE", "c"), {"a": False, "b": True, "c": True}),
    "deep arithmetic": (nested("1 + 1 * -({})", "a") + " = 0", {"a": 1}),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_filters_within_the_limits_work(name):
    text, event = LARGE[name]
    parsed = Filter(text)
    again = Filter(str(parsed))
    assert parsed.matches(event)
    assert parsed.covers(again)
    assert parsed.overlaps(again)
    assert compare(parsed, Filter("other = 1")).kind in ("overlap", "unknown")
    index = MatchIndex()
    index.add(parsed, "t")
    assert index.match(tuple(event), [[None] * len(event), [*event.values()]]) == {"t": [1]}


def test_any_soup_of_tokens_is_refused_or_prints_back():
    rng = random.Random(4)
    words = (
        "a b.c \"d\" 1 -2.5 's' ( ) ( ) , = < + - * NOT AND OR IN IS NULL TRUE LIKE BETWEEN . ' :p"
    )
    accepted = 0
    for _ in range(20_000):
        text = " ".join(rng.choices(words.split(), k=rng.randint(1, 6)))
        try:
            parsed = Filter(text, params={"p": -1})
        except FilterError:
            continue
        accepted += 1
        assert Filter(str(parsed)) == parsed, text
        assert parsed.covers(parsed), text
    assert accepted > 300
