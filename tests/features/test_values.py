"""One conversion of Python's values, in publish, matches, parameters and templates."""

import enum
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy
import pytest

import contrada
from contrada import EventError, Filter, FilterError

ID = "12345678-1234-5678-1234-56781234abcd"


class Coin(enum.Enum):
    DIME = Decimal("0.10")


@pytest.fixture(scope="module")
def client(brokers):
    with contrada.connect_sync(brokers.url("a")) as client:
        yield client


def check_converted(client, value, expected, test):
    with client.subscribe({"v": value, "m": {"v": value}}) as like_it:
        client.publish({"v": "other", "m": {"v": "other"}})
        client.publish({"v": value, "m": {"v": value}, "list": [value]})
        event = like_it.get(timeout=10)
    assert repr([event.get("v"), event["m"]["v"], *event["list"]]) == repr([expected] * 3)
    assert Filter(f"v {test} AND m.v {test}").matches({"v": value, "m": {"v": value}})
    # The third time, the filter comes from a template.
    for _ in range(3):
        if expected is None:
            with pytest.raises(FilterError, match="IS NULL"):
                Filter("v = :v", params={"v": value})
        else:
            assert Filter("v = :v", params={"v": value}) == Filter(f"v {test}")


def check_refused(client, value, words):
    event = {"m": {"v": value}}
    for attempt in (client.publish, Filter("m.v > 1").matches):
        with pytest.raises(EventError, match=f"^m.v .*{words}"):
            attempt(event)
    with pytest.raises(FilterError, match=f"m.v .*{words}"):
        client.subscribe(event)
    with pytest.raises(FilterError, match=f"(?s)`:v` .*{words}"):
        Filter("v = :v", params={"v": value})


@pytest.mark.parametrize(
    ("value", "expected", "test"),
    [
        (2**63, 2**63, "= 9223372036854775808"),
        (-(2**64), -(2**64), "= -18446744073709551616"),
        (numpy.uint64(2**64 - 1), 2**64 - 1, "= 18446744073709551615"),
        (numpy.int64(5), 5, "= 5"),
        (numpy.float64(0.1), 0.1, "= 0.1"),
        (numpy.float32(0.1), 0.10000000149011612, "= 0.10000000149011612"),
        (numpy.bool_(True), True, "= TRUE"),
        (numpy.str_("a"), "a", "= 'a'"),
        (numpy.datetime64("2026-01-31"), "2026-01-31", "= '2026-01-31'"),
        (numpy.float32("nan"), None, "IS NULL"),
        (numpy.datetime64("NaT", "ns"), None, "IS NULL"),
        (numpy.timedelta64("NaT", "ns"), None, "IS NULL"),
        (Decimal("19.990"), 19.99, "= 19.99"),
        (Decimal("9007199254740993.00"), 2**53 + 1, "= 9007199254740993"),
        (Decimal("1e30"), 1e30, "= 1e30"),
        (Decimal("sNaN"), None, "IS NULL"),
        (Fraction(1, 4), 0.25, "= 0.25"),
        (UUID(ID.upper()), ID, f"= '{ID}'"),
        (date(999, 1, 31), "0999-01-31", "= '0999-01-31'"),
        (Coin.DIME, 0.1, "= 0.1"),
    ],
    ids=repr,
)
def test_a_value_is_the_same_everywhere(client, value, expected, test):
    check_converted(client, value, expected, test)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (Decimal(1) / 3, "Decimal that would lose precision"),
        (Decimal(2**64 + 1), "Decimal that would lose precision"),
        (Decimal("1e999999999"), "Decimal that would lose precision"),
        (Decimal("1e-999999999"), "Decimal that would lose precision"),
        (Fraction(1, 3), "Fraction that would lose precision"),
        (Fraction(10**400), "Fraction that would lose precision"),
        (datetime(2026, 1, 1), "no time zone"),
        (numpy.datetime64("2026-01-31T12:00", "ns"), "no time zone"),
        (numpy.timedelta64(5, "ns"), "timedelta64"),
        (timedelta(5), "timedelta"),
        (numpy.array([1, 2]), "tolist"),
        (1j, "complex"),
    ],
    ids=repr,
)
def test_what_would_be_changed_is_refused_by_name(client, value, words):
    check_refused(client, value, words)


def test_the_scalars_of_pandas(client):
    pandas = pytest.importorskip("pandas")
    check_converted(client, pandas.NaT, None, "IS NULL")
    check_converted(client, pandas.NA, None, "IS NULL")
    text = "2026-01-31T11:00:00.000000Z"
    moment = pandas.Timestamp("2026-01-31T12:00+01:00")
    check_converted(client, moment, text, f"= '{text}'")
    check_refused(client, moment + pandas.Timedelta(1, "ns"), "nanoseconds")


@dataclass
class Payment:
    id: UUID
    day: date
    amount: Decimal
    coin: Coin
    tags: frozenset[str]
    reference: UUID | datetime | str


def test_a_set_is_a_sorted_list_and_fields_come_back_as_they_were(client):
    tags = frozenset("gfedcba")
    with client.subscribe("tags IS NOT NULL") as events, client.subscribe(Payment) as payments:
        client.publish({"tags": {"b", 10, "a", Decimal("2.5"), (1, 2)}})
        assert events.get(timeout=10)["tags"] == [2.5, 10, "a", "b", [1, 2]]
        for reference in (UUID(ID), ID.upper(), datetime.now(UTC)):
            sent = Payment(UUID(ID), date(2026, 1, 2), Decimal("1.10"), Coin.DIME, tags, reference)
            client.publish(sent)
            assert payments.get(timeout=10) == sent
            assert events.get(timeout=10)["tags"] == list("abcdefg")


def test_a_length_of_time_or_a_count_may_be_a_numpy_number(client):
    with client.subscribe("lasts = TRUE") as events:
        client.publish({"lasts": True}, ttl=numpy.int64(600))
        assert events.get(timeout=numpy.float32(10)) == {"lasts": True}
    assert client.routes(limit=numpy.int64(1))
    for unfit in (numpy.timedelta64(5, "ns"), numpy.True_, numpy.float32("nan")):
        with pytest.raises(contrada.InputError, match="ttl is a number of seconds"):
            client.publish({"lasts": True}, ttl=unfit)


def test_converting_imports_neither_numpy_nor_pandas():
    program = (
        "import sys, contrada, fractions\n"
        "assert contrada.Filter('v < 1').matches({'v': fractions.Fraction(1, 2)})\n"
        "assert not {'numpy', 'pandas'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
