import enum
import json
import math
import pickle
import random
import re
import sqlite3
from datetime import UTC, datetime, timedelta, timezone
from functools import reduce
from pathlib import Path

import pytest

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.covering.matching.match_index import MatchIndex
from contrada.errors import FilterError
from tests.covering.samples import condition, random_event

SELECTORS = Path(__file__).parents[3] / "shared" / "data" / "selectors.jsonl"


def matches_every_way(text, event):
    parsed = Filter(text)
    index = MatchIndex()
    index.add(parsed, "target")
    result = parsed.matches(event)
    assert Filter(str(parsed)).matches(event) == result, text
    assert bool(index.select(tuple(event), [list(event.values())])) == result, text
    return result


@pytest.mark.skipif(not SELECTORS.exists(), reason="../shared/data/selectors.jsonl is missing")
def test_the_selectors_of_other_brokers():
    for case in map(json.loads, SELECTORS.read_text(encoding="utf-8").splitlines()):
        try:
            result = matches_every_way(case["selector"], case["event"])
        except FilterError:
            result = "error"
        # Java's integers end at 2**63, and ours at 2**64.
        is_wider = any(2**63 <= int(n) < 2**64 for n in re.findall("[0-9]+", case["selector"]))
        assert result == (True if is_wider else case["expect"]), case


def test_random_filters_mean_what_the_oracle_says_and_print_back():
    rng = random.Random(1)
    for _ in range(700):
        text, truth = condition(rng, depth=3)
        parsed = Filter(text)
        again = Filter(str(parsed))
        assert again == parsed
        index = MatchIndex()
        index.add(again, 0)
        for event in (random_event(rng) for _ in range(15)):
            expected = truth(event) is True
            assert parsed.matches(event) == again.matches(event) == expected, (text, event)
            assert bool(index.select(tuple(event), [[*event.values()]])) == expected, (text, event)


def test_sqlite_agrees_on_well_typed_filters():
    rng = random.Random(2)

    def number(depth=2):
        if not depth or rng.random() < 0.4:
            return rng.choice(["a", "b", "-a", "2", "-3", "0"])
        text = f"{number(depth - 1)} {rng.choice('+-*%')} {number(depth - 1)}"
        return rng.choice([text, f"({text})", f"-({text})"])

    def test(depth):
        if depth and rng.random() < 0.7:
            text = f"{test(depth - 1)} {rng.choice(['AND', 'OR'])} {test(depth - 1)}"
            return rng.choice([text, f"({text})", f"NOT {text}", f"NOT ({text})"])
        negation = rng.choice(["", "NOT"])
        return rng.choice(
            [
                f"{number()} {rng.choice(['=', '==', '!=', '<', '>='])} {number()}",
                f"{number()} {negation} BETWEEN {number()} AND {number()}",
                f"{number()} {negation} IN (1, -2, 3)",
                f"{number()} IS {negation} NULL",
                f"s {negation} LIKE '{''.join(rng.choices(['a', 'b', '%', '_', '!%'], k=3))}' "
                "ESCAPE '!'",
                f"s {rng.choice('<>=')} 'ab'",
            ]
        )

    numbers, strings = [None, -2, 0, 1, 3], [None, "", "ab", "aab", "b%a", "bab%", "é"]
    rows = [(rng.choice(numbers), rng.choice(numbers), rng.choice(strings)) for _ in range(40)]
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (a, b, s)")
    database.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
    for text in (test(2) for _ in range(400)):
        expected = [n for (n,) in database.execute(f"SELECT rowid - 1 FROM t WHERE {text}")]
        parsed = Filter(str(Filter(text)))
        events = [dict(zip("abs", row, strict=True)) for row in rows]
        assert [n for n, event in enumerate(events) if parsed.matches(event)] == expected, text
        index = MatchIndex()
        index.add(parsed, 0)
        assert index.select(("a", "b", "s"), rows) == expected, text
    database.close()


@pytest.mark.parametrize(
    ("text", "event", "expected"),
    [
        ("x = 1", {"x": True}, False),
        ("x IN (TRUE)", {"x": 1}, False),
        ("x <> 1", {"x": "a"}, False),
        ("NOT (x > 1)", {"x": "a"}, True),
        ("x NOT IN ('a')", {"x": 0}, False),
        ("x NOT IN ('a', 1)", {"x": 0}, True),
        ("x NOT IN ('a', 1)", {"x": []}, False),
        ("x NOT IN (TRUE)", {"x": False}, True),
        ("x + 1 NOT IN ('a')", {"x": 0}, False),
        ("x NOT LIKE 'a%' OR x NOT LIKE '%a%' OR x NOT MATCHES '+/a'", {"x": 0}, False),
        ("NOT (x IN ('a')) AND NOT (x LIKE 'a%')", {"x": 0}, True),
        ("x IS NULL", {"x": math.nan}, True),
        ("x = 9007199254740993", {"x": 2.0**53}, False),
        ("x > 9007199254740992.0", {"x": 2**53 + 1}, True),
        ("7 / 2 = 3.5 AND -7 % 2 = -1", {}, True),
        ("x / 0 = 1 OR NOT (x % 0 = 1)", {"x": 1}, False),
        ("x - x = 0 OR NOT (x - x = 0)", {"x": math.inf}, False),
        pytest.param(" * ".join(["x"] * 5000) + " > 1", {"x": 2**62}, True, id="long product"),
        ("pos.lat > 43", {"pos": {"lat": 44}}, True),
        ("pos.lat > 43", {"pos.lat": 44}, False),
        ('"pos.lat" > 43', {"pos.lat": 44}, True),
        ('a."b-c"."in" = 1', {"a": {"b-c": {"in": 1}}}, True),
        ('name = ("IBM")', {"name": "a", "IBM": "a"}, True),
        ("matches MATCHES 'a/#'", {"matches": "a"}, True),
        ("t MATCHES '#'", {"t": "$SYS/load"}, False),
        ("t MATCHES 'a/+'", {"t": "a/"}, True),
        ("t MATCHES 'a/+'", {"t": "a"}, False),
        ("(x > 1) = (y > 1)", {"x": 0, "y": 0}, True),
        ("s LIKE '" + "%a" * 30 + "%b%'", {"s": "a" * 300}, False),
    ],
)
def test_corners(text, event, expected):
    assert matches_every_way(text, event) == expected


def test_parameters_stay_values():
    sly = "x' OR 'a' = 'a"
    parsed = Filter("sender = :name", params={"name": sly})
    assert Filter(str(parsed)).matches({"sender": sly})
    assert not Filter(str(parsed)).matches({"sender": "x"})


@pytest.mark.parametrize("text", ["x IN :names", "x IN (:names)"])
def test_list_parameters(text):
    for names in (["a", "b"], ("a", "b"), {"b", "a"}):
        assert str(Filter(text, params={"names": names})) == "x IN ('a', 'b')"
    assert str(Filter(text, params={"names": []})) == "FALSE"


def test_aware_datetimes_are_utc_text():
    moment = datetime(2026, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    since = Filter("at >= :t", params={"t": moment})
    assert str(since) == "at >= '2026-01-01T00:00:00.000000Z'"
    assert since.matches({"at": datetime(2026, 1, 1, tzinfo=UTC)})
    assert not since.matches({"at": datetime(999, 1, 1, tzinfo=UTC)})


def test_enumerations_count_as_their_values():
    side, level = enum.StrEnum("Side", ["buy"]), enum.IntEnum("Level", ["low"])
    parsed = Filter("s = :s AND n = :n", params={"s": side.buy, "n": level.low})
    assert str(parsed) == "s = 'buy' AND n = 1"
    assert parsed.matches({"s": side.buy, "n": level.low})


def test_operators_give_canonical_text():
    rng = random.Random(3)
    for _ in range(200):
        one, other = condition(rng)[0], condition(rng)[0]
        assert Filter(one) & Filter(other) == Filter(f"({one}) AND ({other})")
        assert Filter(one) | Filter(other) == Filter(f"({one}) OR ({other})")
    assert reduce(Filter.__or__, (Filter(f"x = {n}") for n in range(1000))).matches({"x": 999})
    assert EVERYTHING & Filter("x") == Filter("x")
    assert Filter("x") | EVERYTHING == EVERYTHING


def test_identity():
    assert Filter() == Filter(" \n") == Filter("true") == EVERYTHING
    assert str(EVERYTHING) == "TRUE"
    assert len({Filter("x!=1 and(y==2)"), Filter("x <> 1 AND y = 2")}) == 1
    assert parse_shared("x = 1") is parse_shared("x = 1")
    advertisement = Advertisement(Filter("x = 1"), frozenset("x"))
    assert advertisement.admits({"x": 1})
    assert pickle.loads(pickle.dumps(advertisement)) == advertisement
