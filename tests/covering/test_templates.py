"""The shortcuts from text to normal form give what the parser and the plain algebra give."""

import enum
import math
import random
import re
from datetime import UTC, datetime

import pytest

from contrada.covering import templates
from contrada.covering.algebra import value_set
from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.errors import FilterError
from tests.covering.oracles import by_filter, by_parser, outcome


class Size(enum.IntEnum):
    LARGE = 3


USUAL = ["0", "1", "1.0", "2", "-7", "1.50", "199.5", "'a'", "'b'", "'a%'", "'a/+'", ":p", ":q"]
ODD = [
    *("-0", "-0.0", "0.0", "01234", "-01", "00.5", "1.", ".5", "-.5", "1.2.3", "-", "- 1", "--1"),
    *("+1", "1e3", "1e-05", "1e999", "0x1F", "1L", "1.5f", "1st", "1_0", "\u0661", "1\u0661", ""),
    *map(str, (2**53, 2**53 + 1, float(2**53), 2**64 - 1, 2**64, -(2**64), -(2**64) - 1)),
    *("9" * 40, "9" * 400 + ".0", "0.000001", "10000000000000000.0", "TRUE", "false", "NULL"),
    *("''", "''''", "'it''s'", "'", "'a' 'b'", "'0'", "'%s'", "'%'", "'a_%'", "'%b'", "'a%%'"),
    *("'\"'", "' 1 '", "':p'", "'#/a'", "'\ud800'", "'\xe9'", "'a\0'", "'\U0010ffff%'", "'('"),
    *(":missing", ":0", ":", "(1)", "y", "1 + 1"),
]
BOUND = [
    *(
        1,
        1.0,
        True,
        -0.0,
        2**53 + 1,
        2**63,
        2**64,
        1e22,
        math.inf,
        math.nan,
        None,
        b"a",
        Size.LARGE,
    ),
    *("a", "it's", "a%", "", "\ud800", "x" * 5000, [1, "a"], [], datetime(2020, 1, 1, tzinfo=UTC)),
]
NAMES = ["x", "x", "x", "y", "y", "a1", "$1", "p.q", "p", '"a 1"', '"a-1%"', '"it\'s"', '":p"']
NAMES += ["\"'0'\"", "where", "\xe91"]
TERMS = [
    *("N = ?", "N=?", "N <> ?", "N!=?", "N < ?", "N<=?", "N > ?", "N >= ?", "? < N", "?=N"),
    *("N BETWEEN ? AND ?", "N between ? and ?", "N BETWEEN?AND?", "N NOT BETWEEN ? AND ?"),
    *("N IN (?)", "N in (?,?, ?)", "N IN (?, TRUE, ?)", "N NOT IN (?, ?)", "N IN ?", "N LIKE ?"),
    *("N LIKE ? ESCAPE ?", "N MATCHES ?", "N IS NULL", "N IS NOT NULL", "N", "N = TRUE", "N < y"),
    *("NOT N = ?", "NOT NOT N", "(N = ? OR y > ?)", "N -? > ?", "? = ?", "N BETWEEN 1e1 AND ?"),
]


@pytest.mark.parametrize("seed", range(4))
def test_a_template_gives_what_the_parser_does(seed):
    rng = random.Random(seed)
    recognized = 0
    for _ in range(250):
        terms = [rng.choice(TERMS) for _ in range(rng.randint(1, 3))]
        terms = [re.sub(r"\bN\b", lambda _: rng.choice(NAMES), term) for term in terms]
        first, *pieces = rng.choice([" AND ", " AND ", " and ", " OR "]).join(terms).split("?")
        for _ in range(16):
            constants = [rng.choice(USUAL if rng.random() < 0.8 else ODD) for _ in pieces]
            text = first + "".join(map(str.__add__, constants, pieces))
            params = {"p": rng.choice(BOUND), "q": rng.choice([5, 2.5, "b"])}
            assert outcome(by_filter, text, params) == outcome(by_parser, text, params), text
            recognized += templates.recognize(text, params) is not None
    assert recognized > 600


@pytest.mark.parametrize(
    "text",
    [
        "symbol = 'S12' AND price BETWEEN 100 AND 199.5",
        "symbol='it''s' and price>=-1 and price<:limit",
        "\"device-id\" IN (1, 2) OR NOT (a.b LIKE 'c%')",
    ],
)
def test_ordinary_filters_take_the_shortcut_when_they_recur(text):
    Filter(text, params={"limit": 5})
    assert templates.recognize(text, {"limit": 5})


def test_the_nesting_that_printing_adds_is_refused_every_time():
    text = "NOT (y AND " * 64 + "NOT x = 1" + ")" * 64
    for _ in range(3):
        with pytest.raises(FilterError, match="nest deeper"):
            Filter(text)


def test_shapes_are_bounded():
    for number in range(templates._MAX_SHAPES + 10):
        Filter(f"a{number} = 1")
    assert len(templates._shapes) <= templates._MAX_SHAPES


@pytest.mark.parametrize("negation", ["", "NOT "])
def test_nested_residuals_are_printed_as_they_would_be_alone(negation):
    wide = " OR ".join(f"a{number} = 1" for number in range(20))
    text = f"({wide}) AND (b = 1 OR {negation}(" * 6 + wide + "))" * 6
    parts = Filter(text)._normal_form().parts
    residuals = [residual for part in parts for residual in part.residuals.values()]
    assert residuals
    assert all(residual.text == syntax.render(residual.node) for residual in residuals)


NUMBERS = [-math.inf, -(2**53) - 1, *range(30), 5e-324, 2**53 - 1, 2**53, 2**53 + 1, math.inf]
STRINGS = ["", "\0", "a", "a\0", "a\0\0", *"bcdefghijklmnop"]
MEMBERS = [*NUMBERS, *STRINGS, True, False]
# One value from every stretch that the members cut the two lines into.
PROBES = [*MEMBERS, *(n + 0.5 for n in range(-1, 30)), -(2**60), 2**60, None, b""]
PROBES += [text + "z" for text in STRINGS]


def random_set(rng):
    if rng.random() < 0.5:
        line = rng.choice([NUMBERS, STRINGS])
        values = rng.choice(
            [
                value_set.compared(rng.choice(["=", "<>", "<", ">="]), rng.choice(line)),
                value_set.between(rng.choice(line), rng.choice(line)),
            ]
        )
    else:
        listed = rng.choices(MEMBERS, k=rng.choice([1, 3, 40]))
        values = value_set.one_of(listed)
        assert inside(values) == {repr(value) for value in listed}
    return values.complement() if rng.random() < 0.3 else values


def inside(values):
    return {repr(probe) for probe in PROBES if probe in values}


@pytest.mark.parametrize(("padding", "rounds"), [(0, 1500), (500, 200)])
def test_value_sets_combine_as_their_members_do(padding, rounds):
    # A set with a thousand cuts is kept in another way. The padding lies between two probes.
    far = value_set.one_of(range(1000, 1000 + 2 * padding, 2))
    rng = random.Random(1)
    for _ in range(rounds):
        sets = [value_set.union([random_set(rng), far]) for _ in range(rng.randint(2, 4))]
        members = list(map(inside, sets))
        assert sets[0].covers(sets[1]) == (members[0] >= members[1])
        assert sets[0].overlaps(sets[1]) == bool(members[0] & members[1] or padding)
        union, intersection = value_set.union(sets), value_set.intersection(sets)
        assert inside(union) == set.union(*members)
        assert inside(intersection) == set.intersection(*members)
        for values in (union, intersection):
            lines = values.numbers, values.strings
            assert all(list(cuts) == sorted(set(cuts)) for cuts in lines)
            ranges = [each for cuts in lines for each in value_set.ranges(cuts)]
            are_points = all(len(r) == 2 and value_set.after(r[0]) == r[1:] for r in ranges)
            assert (values.points is not None) == (are_points and values.flags < value_set.OTHER)
