"""Real brokers and clients go on from the files that an earlier release left.

A copied log counts as a restored backup, so its readers are also told of a `restarted` gap.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import pytest

import contrada
from tests.compatibility.scene import AUDITED, ORDERS, SETTLED, Scene, describe, take
from tests.http.streams import stream
from tests.processes import wait_until

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
PRIORITIES = ("low", "normal", "high")
SERIALS = count()


@pytest.fixture(scope="module")
def scene(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compatibility")
    with Scene(shutil.copytree(release, folder / "copy"), folder) as scene:
        scene.start()
        yield scene


@pytest.fixture(scope="module")
def client(scene):
    with scene.connect() as client:
        yield client


@pytest.fixture(scope="module")
def seen(release):
    return json.loads((release / "seen.json").read_text(encoding="utf-8"))


def all_of(subscription, client, kind):
    """Its events up to now. One with `n = 0` marks the end of each priority's."""
    mark = {"kind": kind, "n": 0, "serial": next(SERIALS)}
    for priority in PRIORITIES:
        client.publish(mark, priority=priority)
    events, ends = [], 0
    while ends < len(PRIORITIES):
        [event] = take(subscription, 1)
        ends += event == mark
        events += [event] if event.get("n") != 0 else []
    return events


def test_the_log_has_every_event_as_it_was(client, seen):
    recorded = {each["id"] for each in seen["logged"]}
    with client.subscribe(f"({SETTLED}) AND (n IS NULL OR n < 10)", since=LONG_AGO) as replay:
        events = all_of(replay, client, "end of the log")
    # Another test may have let the publisher's state file add its readings.
    events = [e for e in events if e.get("kind") != "reading" or repr(e.id) in recorded]
    assert sorted(map(describe, events), key=lambda each: each["id"]) == seen["logged"]
    assert {event.priority for event in events} == set(PRIORITIES)


def test_the_newest_value_of_each_key_is_retained(client):
    with client.subscribe("kind = 'room'", current=True) as rooms:
        events = all_of(rooms, client, "room")
    assert [(e.retain_key, e["celsius"], e.retained) for e in events] == [("attic", 19, True)]


def test_the_queue_knows_what_is_done_tried_and_set_aside(scene, client):
    client.publish({"kind": "job", "n": 10})
    with client.consume("jobs") as jobs:
        taken = take(jobs, 2)
        assert sorted((job["n"], job.tries) for job in taken) == [(3, 2), (10, 1)]
        with client.subscribe(set_aside="jobs") as failures:
            assert take(failures, 1) == [{"kind": "job", "n": 2}]
    assert not list(scene._folder.glob("shop/queue-*"))


def test_an_mqtt_session_has_its_subscription_and_its_message(scene, client):
    with scene.device("meter", clean=False, SessionExpiryInterval=60) as meter:
        assert meter.is_resumed
        message = meter.get()
        assert (message.topic, message.payload, message.qos) == ("plant/boiler", b"hot", 1)
        assert message.properties.ContentType == "text/plain"
        client.publish({"topic": "plant/pump", "kind": "mqtt", "n": 0})
        assert meter.get().topic == "plant/pump"


def test_a_durable_subscription_and_an_import_go_on_where_they_stopped(scene, client):
    with (
        scene.connect(state_file="subscriber.sqlite") as auditor,
        auditor.subscribe(AUDITED, durable="audit") as audit,
        scene.connect("depot") as depot,
    ):
        depot.publish({"kind": "stock", "n": 10})
        events = []
        while ("stock", 10) not in (found := [(e["kind"], e["n"]) for e in events]):
            events += take(audit, 1)
        events = all_of(audit, client, "order")
        found += [(event["kind"], event["n"]) for event in events]
        assert {gap.reason for gap in audit.gaps} <= {"restarted"}
    orders = [("order", n) for n in (2, 3, 4, 5)]
    assert sorted(each for each in found if each[1]) == [*orders, ("stock", 2), ("stock", 10)]


def test_an_http_stream_goes_on_from_its_event_id(scene, client, seen):
    with stream(scene.site, seen["event_id"], filter=ORDERS) as page:
        sent = (data for kind, data in iter(page.message, None) if kind == "message")
        events = all_of(SimpleNamespace(get=lambda timeout: next(sent)), client, "order")
    assert sorted(event["n"] for event in events) == [2, 3, 4, 5]


def test_a_state_file_sends_what_the_log_does_not_have(scene, client):
    with client.subscribe("kind = 'reading'") as readings:
        with scene.connect(state_file="publisher.sqlite") as sensor:
            sensor.flush()
        events = sorted(all_of(readings, client, "reading"), key=lambda event: event["n"])
    assert [(e["n"], e.get("text"), e.payload, e.priority, e.retain_key) for e in events] == [
        (2, "Zoë", b"\0", "normal", None),
        (3, None, None, "normal", None),
        (4, None, None, "normal", None),
        (5, None, None, "high", "sensor"),
    ]
    assert [bool(event.transaction) for event in events] == [False, True, True, False]
    assert events[1].transaction == events[2].transaction


def from_the_future(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")
    return path.read_bytes()


@pytest.mark.parametrize("name", ["log", "mqtt", "queue-jobs", "peer-depot"])
def test_a_broker_refuses_a_later_format_and_leaves_it(release, tmp_path, name):
    path = shutil.copytree(release, tmp_path / "copy") / "shop" / f"{name}.sqlite"
    if name in ("mqtt", "queue-jobs"):
        shutil.copy(release.with_name("release-0.1") / "shop" / path.name, path)
    before = from_the_future(path)
    with Scene(tmp_path / "copy", tmp_path) as scene:
        broker = scene.broker("shop")
        wait_until(lambda: any(f"{path} has format 999" in line for line in broker.messages))
    assert "upgrade Contrada" in "".join(broker.messages)
    assert path.read_bytes() == before


def test_a_client_refuses_a_later_format_and_leaves_it(release, scene, tmp_path):
    before = from_the_future(path := shutil.copy(release / "publisher.sqlite", tmp_path / "later"))
    with pytest.raises(contrada.FileError, match=r"later has format 999.*upgrade Contrada"):
        scene.connect(state_file=path).__enter__()
    assert path.read_bytes() == before
