"""Filters as people type and paste them."""

import pytest

from contrada import Filter, FilterError
from contrada.covering.warnings import first_warning
from tests.forking import run

MISTAKES = [
    ('symbol = "IBM"', 10, "single quotes: 'IBM'"),
    ('city <> "New York"', 9, "single quotes: 'New York'"),
    ('"device-id" == "it\'s"', 16, "single quotes: 'it''s'"),
    ('a = ""', 5, "single quotes: ''"),
    ('"IBM" = symbol', 1, "drop the quotes"),
    ('a = 1 AND NOT (day >= "2026-01-01")', 23, "single quotes: '2026-01-01'"),
    ('price * 2 < "100"', 13, "parentheses"),
    ('a BETWEEN "b" AND "c"', 11, "single quotes: 'b'"),
    ("a NOT BETWEEN 'b' AND \"c\"", 23, "single quotes: 'c'"),
    ('a IN ("b","c")', 7, "single quotes: 'b'"),
    ('a LIKE "x%"', 8, "single quotes: 'x%'"),
    ('a MATCHES "b/#"', 11, "single quotes: 'b/#'"),
    ("a LIKE 'b' ESCAPE \"!\"", 19, "single quotes: '!'"),
    ('"price < 100"', 1, "drop the quotes"),
    ("a AND \"s in ('b')\"", 7, "drop the quotes"),
    ("'price < 100'", 1, "drop the quotes"),
    ("s = \u2018IBM\u2019", 5, "curly"),
    ("s = \u201cIBM\u201d", 5, "curly"),
    ("s = \u201eIBM\u201c", 5, "curly"),
    ("s = 'IBM\u2019", 5, "curly"),
    ("s = \u2018IBM'", 5, "curly"),
    ("s IN ('a', \u2018b\u2019)", 12, "curly"),
    ("s LIKE \xabb%\xbb", 8, "curly"),
    ("\ufeffa = 1", 1, "invisible character U+FEFF"),
    ("pri\u200bce < 1", 4, "ZERO WIDTH SPACE"),
    ("a < 1\u200e", 6, "invisible"),
    ("a\xad < 1", 2, "SOFT HYPHEN"),
    ("a < \u22121", 5, "MINUS SIGN: write -"),
    ("a IN (\u20131)", 7, "write -"),
    ("a \u2264 1", 3, "write <="),
    ("1 \u2265 a", 3, "write >="),
    ("(a \u2260 1)", 4, "write <>"),
    ("a \uff1d 1", 3, "write ="),
    ("a = \uff11", 5, "write 1"),
    ("`a` = 1", 1, "double quotes"),
    ("a = `b`", 5, "single quotes"),
    ("a = 1 && b = 2", 7, "write AND"),
    ("a = 1 || b = 2", 7, "write OR"),
    ("!a", 1, "write NOT"),
    ("a => 1", 4, "write >="),
    ("a =< 1", 4, "write <="),
    ("a === 1", 5, "write ="),
    ("a = NULL", 5, "IS NULL"),
    ("a != null", 6, "IS NOT NULL"),
    ("WHERE a = 1", 1, "drop WHERE"),
    ("a = 1;", 6, "no semicolon"),
    ("a < 9,5", 6, "decimal point"),
    ("(a < 1,000)", 7, "no commas"),
    ("at > 12:30", 8, "'12:30'"),
    ("name = 'O'Brien'", 11, "written twice"),
    ("city = New York", 12, "in a shell"),
    ("unit price > 3", 6, "double quotes"),
    ("a AND unit price > 3", 12, "double quotes"),
    ("a IN (b, c)", 7, "in a shell"),
    ("a LIKE b%", 8, "in a shell"),
]


@pytest.mark.parametrize(("text", "column", "words"), MISTAKES)
def test_a_mistake_gets_its_own_hint_however_often_it_is_made(text, column, words):
    for _ in range(3):  # A shape that recurs may get a template.
        with pytest.raises(FilterError) as caught:
            Filter(text)
        assert caught.value.column == column
        assert words in caught.value.hint


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("a\xa0=\u202f1\u3000AND\r\n\tb", "a = 1 AND b"),
        ("a = '\u2018\u200b\xa0\u2212\"'", "a = '\u2018\u200b\xa0\u2212\"'"),
        ('"a" = 5 AND 5 < "b-c"', 'a = 5 AND 5 < "b-c"'),
        ('"a-b" > c', '"a-b" > c'),
        ('a = ("b")', "a = b"),
        ('a = (("b-c"))', 'a = ("b-c")'),
        ('a BETWEEN ("in") AND "b-c" + 1', 'a BETWEEN ("in") AND "b-c" + 1'),
        ('a = "b-c".d', 'a = "b-c".d'),
        ('"in stock" AND "a<b" = TRUE', '"in stock" AND "a<b" = TRUE'),
    ],
)
def test_what_is_not_in_doubt_is_accepted(text, canonical):
    assert str(Filter(text)) == str(Filter(canonical)) == canonical


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("symbol=IBM", "write 'IBM'"),
        ("a = 1 AND host <> example.com", "write 'example.com'"),
        ("id = ab-12", "write 'ab-12'"),
        ("day >= 2026-10-12", "write '2026-10-12'"),
        ("day BETWEEN 2026-10-12 AND 2026-11-12", "write '2026-10-12'"),
        ("price", "price = TRUE"),
        ("device-id = 5", 'write "device-id"'),
        ("a = 1 AND 'x' = content-type", 'write "content-type"'),
        ("pos.x-y.z IN (1, 2)", 'write pos."x-y".z'),
        ("sensor-1 BETWEEN 1 AND 2", 'write "sensor-1"'),
        ("x-trace-id IS NOT NULL", 'write "x-trace-id"'),
        ("a.b-c.d-e > 1", 'write a."b-c"."d-e"'),
        ("'unit price' > 3", "two constants"),
        ("s LIKE 'a*'", "% stands"),
        ("t MATCHES 'a/*'", "+ stands"),
    ],
)
def test_a_valid_filter_that_was_hardly_meant_raises_a_doubt(text, words):
    assert words in first_warning(text)


@pytest.mark.parametrize(
    "text", ["", "s = 'IBM'", "bid < ask", "a = b - 1", "ask - bid > 1", "open AND a > 7/2"]
)
def test_an_ordinary_filter_raises_none(text):
    assert first_warning(text) is None


@pytest.mark.parametrize("command", [["sub"], ["covers", "a = 1"]])
def test_the_commands_refuse_with_the_hint(command):
    result = run(*command, 'symbol = "IBM"')
    assert (result.returncode, result.stdout) == (2, "")
    assert "hint: strings go in single quotes: 'IBM'" in result.stderr


def test_a_command_voices_its_doubt_and_goes_on():
    result = run("covers", "symbol = IBM", "symbol = 'IBM'")
    assert result.returncode == 0
    assert result.stderr.startswith("note: `IBM` is read as an attribute's name")


def test_parameters_come_by_name():
    with pytest.raises(FilterError, match="params cannot be a str"):
        Filter("a = :b", params="b")
