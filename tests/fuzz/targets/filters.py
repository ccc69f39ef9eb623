"""Filter text: an error points into it, and what parses prints back and matches as it should."""

import random
import re

from contrada import Filter, FilterError
from contrada.covering.language.evaluation import compile_condition
from contrada.covering.language.limits import count_tokens
from contrada.covering.language.parser import parse
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.warnings import first_warning
from tests.covering.oracles import as_batch, by_filter, by_parser, events_around, outcome

SEEDS = [
    b"symbol = 'IBM' AND price < 100",
    b"a BETWEEN -1.5 AND 2e3 OR NOT (b.c IN ('it''s', 0x1F, TRUE, -7))",
    b'"device-id" = :text and n not in :list and x<>:number',
    b"s NOT LIKE 'a!%_%b' ESCAPE '!' OR t MATCHES 'a/+/#' OR s LIKE :text",
    b"-(a + 1) * b % 2 >= c / 3 AND\n(d IS NOT NULL) = e",
    b'a = ("b c") AND 9223372036854775807 > a AND urgent',
]
WORDS = [
    *(f" {word} ".encode() for word in ("AND", "OR", "NOT", "IN", "IS", "NULL", "TRUE", "LIKE")),
    *(f" {word} ".encode() for word in ("ESCAPE", "MATCHES", "BETWEEN", "WHERE", ":text", ":list")),
    *(each.encode() for each in "()<=>,.%_+#*/\u2018\u200b\xa0\u2212\u017f\u0661\U0010ffff"),
    *(b"1e999", b"9007199254740993", b"-0.0", b"''", b'""', b"\xed\xa0\x80"),
]
ROUNDS = 600
PARAMS = {"text": "a'%", "number": -2.5, "list": [1, "b"]}


def check(data):
    text = data.decode(errors="surrogateescape")
    expected = outcome(by_parser, text, PARAMS)
    for _ in range(2):  # A shape gets its template when it recurs.
        assert outcome(by_filter, text, PARAMS) == expected
    try:
        parsed = Filter(text, params=PARAMS)
    except FilterError as error:
        _check_error(text, error)
        return
    canonical, tree = str(parsed), parse(text, PARAMS)
    assert repr(parse(canonical)) == repr(tree)
    assert str(Filter(canonical)) == canonical
    assert count_tokens(canonical) <= len(canonical)
    assert first_warning(canonical) != ""
    events = events_around([tree], random.Random(0), 8)
    evaluate, index = compile_condition(tree), MatchIndex()
    index.add(parsed, None)
    assert index.select(*as_batch(events)) == [n for n, e in enumerate(events) if evaluate(e)]


def _check_error(text, error):
    heading, shown, caret, hint = str(error).split("\n")
    assert (heading + shown + hint).isprintable()
    assert hint == f"hint: {error.hint}"
    assert caret.strip() == "^"
    if "nest deeper" in heading:
        return  # It may point into the canonical text, which can have more parentheses.
    number, column = re.match(r"bad filter at (?:line (\d+), )?column (\d+): ", heading).groups()
    line = text.split("\n")[int(number or 1) - 1]
    assert 1 <= error.column == int(column) <= len(line) + 1
    culprit = line[error.column - 1 : error.column]
    assert shown[len(caret) - 1 : len(caret)] == (culprit if culprit.isprintable() else " ")
