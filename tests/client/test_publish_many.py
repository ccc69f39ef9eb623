"""`publish_many` delivers what a loop of `publish` would, and says how far it got."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

import pandas
import pyarrow
import pytest
import trio

import contrada
import contrada.testing

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
NOON_TEXT = "2024-05-01T12:00:00.000000Z"


@dataclass
class Reading:
    n: int


class OtherTable(list):
    """As polars has it: iterating gives the columns."""

    columns = ("n",)


@pytest.fixture
def client(brokers):
    with contrada.connect_sync(brokers.url(), max_buffered=700) as connected:
        yield connected


@pytest.fixture
def received(brokers, client):
    """Call it for all that has been published since."""

    def read():
        client.flush()
        other.publish({"is_last": True})
        return [each.to_dict() for each in iter(lambda: events.get(10), {"is_last": True})]

    with contrada.connect_sync(brokers.url()) as other, other.subscribe() as events:
        yield read


@pytest.mark.parametrize("kind", [list, tuple, iter])
def test_any_mix_of_events_arrives_in_order_through_a_small_buffer(client, received, kind):
    odd = {5: Reading(5), 600: {"n": 600, "at": NOON}, 601: {"n": 601, "text": "x" * 100_000}}
    events = [odd.get(n, {"n": n, f"shape{n % 200}": [n]}) for n in range(3000)]
    assert client.publish_many(kind(events)) == 3000
    events[5], events[600] = {"n": 5}, {"n": 600, "at": NOON_TEXT}
    assert received() == events


def test_a_generator_may_reuse_its_dict_and_no_event_waits_for_the_next(brokers, client):
    def replies():
        event = {}
        for event["n"] in range(3):
            yield event
            assert events.get(10) == event

    with client.subscribe() as events:
        assert client.publish_many(replies()) == 3


@pytest.mark.parametrize("bad", [{"n": 2**64}, {"$contrada_key": "k"}, {"n": -1}, None, {1: 2}])
def test_it_stops_at_a_bad_event_and_says_how_many_went(client, received, bad):
    client.advertise("n >= 0")
    good = [{"n": n} for n in range(600)]
    with pytest.raises(contrada.EventError) as raised:
        client.publish_many([*good, bad, {"n": 600}])
    assert raised.value.__notes__ == ["publish_many had queued 600 events, and queued no more"]
    assert received() == good


def test_options_apply_to_each_event(client):
    with client.subscribe() as events:
        client.publish_many([{"n": 0}, {"n": 1}, {"n": 2}], priority="high")
        client.publish_many([{"n": 3}, {"n": 4}], ttl=1e-6)
        client.publish_many([{"n": 5}], ttl=60)
        got = [events.get(10) for _ in range(4)]
    assert {e["n"]: e.priority for e in got} == {0: "high", 1: "high", 2: "high", 5: "normal"}


def test_a_tables_rows_are_events_and_its_empty_cells_are_absent(client, received):
    columns = {
        "n": [1, None, 2**60 + 1],
        "x": [math.nan, 1.5, 2.0],
        "text": ["a", "é", None],
        "at": [NOON, None, None],
        "tags": [[1, 2], None, []],
        "place": [None, {"lat": 1.5}, None],
    }
    rows = [
        {"n": 1, "text": "a", "at": NOON_TEXT, "tags": [1, 2]},
        {"x": 1.5, "text": "é", "place": {"lat": 1.5}},
        {"n": 2**60 + 1, "x": 2.0, "tags": []},
    ]
    table = pyarrow.table(columns)
    frame = table.to_pandas(types_mapper={pyarrow.int64(): pandas.Int64Dtype()}.get)
    for each in (table, table.to_batches()[0], frame, frame.astype({"text": "category"})):
        assert client.publish_many(each) == 3
        assert repr([sorted(each.items()) for each in received()]) == repr(
            [sorted(each.items()) for each in rows]
        )


def test_maps_and_nested_lists_keep_their_shape(client, received):
    row = {"order": {"items": [{"sizes": [1, 2]}]}, "grid": [[1.5], []]}
    table = pyarrow.Table.from_pylist([row])
    client.publish_many(table.to_pandas())
    assert received() == [row]
    labels = pyarrow.array([[("zone", "eu")]], pyarrow.map_(pyarrow.string(), pyarrow.string()))
    table = table.append_column("labels", labels)
    client.publish_many(table)
    client.publish_many(table.to_pandas(types_mapper=pandas.ArrowDtype))
    assert received() == [{**row, "labels": {"zone": "eu"}}] * 2


def test_a_long_table_keeps_its_order_and_its_named_index(client, received):
    frame = pandas.DataFrame({"n": range(17_000), "half": [n / 2 for n in range(17_000)]})
    client.publish_many(frame.set_index("n"))
    client.publish_many(pyarrow.Table.from_pandas(frame[:600]))
    client.publish_many(frame[frame.n == 7])
    assert received() == [{"n": n, "half": n / 2} for n in [*range(17_000), *range(600), 7]]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ({"n": 1}, "not a dict: use publish"),
        (Reading(1), "not a Reading: use publish"),
        (pandas.DataFrame([[1, 2]], columns=["n", "n"]), "two columns .* named 'n'"),
        (pyarrow.table([[1], [2]], names=["n", "n"]), "two columns named 'n'"),
        (pandas.DataFrame({"n": [1]}, index=[NOON]), "index has no name"),
        (OtherTable(), "not a .*OtherTable: convert it"),
        (pyarrow.table({"at": pyarrow.array([2**62], "timestamp[us]")}), "column 'at' cannot"),
        (pyarrow.table({"text": pyarrow.array([b"\xff"]).view("string")}), "column 'text' cannot"),
        (pandas.DataFrame([[1]]), "name 0 is not a string"),
        (pandas.DataFrame({"at": [NOON.replace(tzinfo=None)]}), "at is a datetime with no time"),
    ],
)
def test_what_would_lose_data_is_refused(client, received, events, cause):
    with pytest.raises(contrada.InputError, match=cause):
        client.publish_many(events)
    assert received() == []


async def test_a_cancelled_call_has_queued_only_a_prefix():
    with contrada.testing.cluster("a") as running:
        async with contrada.connect(running.url()) as client, client.subscribe() as events:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(client.publish_many, [{"n": n} for n in range(500_000)])
                numbers = [(await events.get(10))["n"]]
                nursery.cancel_scope.cancel()
            await client.publish({"n": -1})
            while numbers[-1] >= 0:
                numbers += [each["n"] for each in await events.get_many(10)]
    assert numbers[:-1] == list(range(len(numbers) - 1))
    assert len(numbers) < 500_000
