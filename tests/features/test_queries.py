"""SELECT: what a subscriber gets, what crosses a link, and what a user may see."""

import json
import random
import sqlite3
from dataclasses import replace

import pytest

import contrada
import contrada.testing
from contrada import Filter, FilterError, Query
from contrada.protocol import wire
from contrada.protocol.batch import Batch
from contrada.protocol.compression import spans
from contrada.protocol.frames import Events, Page
from contrada.router.core.inputs import Reload
from contrada.topology.model import PeerCluster
from tests.chaos.queries import QueryTrial
from tests.chaos.running import attempt, run_trial
from tests.forking import run
from tests.network import Network, Publisher, Subscriber, chain
from tests.processes import PATIENCE_SECONDS, wait_until

REPORT = {"id": 7, "celsius": 95, "pos": {"lat": 1, "lon": 2, "alt": 3}, "driver": "ann"}


def carried(network, sender, receiver):
    """The attributes and the payload of each event that has crossed a link."""
    batches = [each.batch for each in network.crossed(sender, receiver, Events)]
    pages = network.crossed(sender, receiver, Page)
    batches += [Batch(part.body) for page in pages for part in page.parts]
    return [
        ({n: v for n, v in zip(names, row, strict=True) if v is not None and n[0] != "$"}, payload)
        for names, rows, payloads in (batch.contents for batch in batches)
        for row, payload in zip(rows, payloads or [None] * len(rows), strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("select b,a , pos.lat,a where x>:x", "SELECT a, b, pos.lat WHERE x > 1"),
        ('SELECT pos, pos.lat, payload(), "a b", payload', 'SELECT PAYLOAD(), "a b", payload, pos'),
        ("SELECT * WHERE x > 1", "x > 1"),
        ("SELECT *", "TRUE"),
        ("SELECT where, select WHERE where", "SELECT select, where WHERE where"),
        ("SELECT matches", "SELECT matches"),
        ("select = 1", "select = 1"),
        ("select", "select"),
        ("select * n > 1", "select * n > 1"),
        ("select MATCHES 'a/+' OR select.x", "select MATCHES 'a/+' OR select.x"),
    ],
)
def test_a_query_has_one_text(text, canonical):
    assert str(Query(text, params={"x": 1})) == canonical == str(Query(canonical))


@pytest.mark.parametrize(
    ("kind", "text", "column", "words"),
    [
        (Query, "SELECT a FROM events", 10, "expected `WHERE`"),
        (Query, "SELECT a, WHERE x > 1", 11, "the name of an attribute"),
        (Query, "SELECT WHERE x > 1", 8, "the name of an attribute"),
        (Query, "SELECT MEAN(a)", 8, "an attribute or a total"),
        (Query, "SELECT a WHERE x >", 19, "a value"),
        (Query, "SELECT " + ", ".join(f"a{n}" for n in range(999)), 8, "limit of 4,096"),
        (Filter, "SELECT a WHERE x > 1", 1, "only a filter fits here"),
    ],
)
def test_a_bad_query_is_explained(kind, text, column, words):
    with pytest.raises(FilterError, match=words) as caught:
        kind(text)
    assert caught.value.column == column


def test_each_link_carries_only_what_is_selected_or_still_to_be_tested():
    network = Network([("a", "b"), ("b", "c"), ("b", "d")])
    hot = Subscriber(network, "c", "SELECT n, pos.lat WHERE celsius > 90")
    files = Subscriber(network, "d", "SELECT n, PAYLOAD() WHERE n = 2")
    Publisher(network, "a").publish(1, 2, size=3, **REPORT)
    first, second = ({"n": n, "celsius": 95, "pos": {"lat": 1}} for n in (1, 2))
    assert carried(network, "a", "b") == [(first, None), (second, bytes(3))]
    assert carried(network, "b", "c") == [(first, None), (second, None)]
    assert carried(network, "b", "d") == [({"n": 2}, bytes(3))]
    got = [(e.to_dict(), e.payload) for s in (hot, files) for e in network.read(s.session, s.inbox)]
    assert got == [*(({"n": n, "pos": {"lat": 1}}, None) for n in (1, 2)), ({"n": 2}, bytes(3))]


@pytest.mark.parametrize("peers", [{}, {"far": PeerCluster("far", "a")}])
def test_catching_up_is_trimmed(peers):
    network = chain("a", "b")
    network.give("b", Reload(replace(network.cluster, peers=peers)))
    network.settle()
    Publisher(network, "a").publish(1, size=3, **REPORT)
    late = Subscriber(network, "b", "SELECT n WHERE id = 7", replay_seconds=60)
    assert late.received == [1]
    assert carried(network, "a", "b") == [({"n": 1, "id": 7}, None)]


def test_a_query_is_covered_only_by_one_that_needs_all_that_it_does():
    network = chain("a", "b")
    Publisher(network, "a").publish(0)
    for query, forwarded in [
        ("SELECT id, pos WHERE x > 1", 1),
        ("SELECT pos.lat WHERE x > 2 AND id = 1", 1),
        ("SELECT id WHERE x > 2 AND y = 1", 2),
        ("x > 5", 3),
        ("x > 0", 1),
    ]:
        Subscriber(network, "b", query)
        assert network.link("b", "a")["filters_sent"] == forwarded


def test_no_event_is_lost_when_an_update_needs_more():
    network = chain("a", "b", "c")
    publisher, reader = Publisher(network, "a"), Subscriber(network, "c", "SELECT n")
    publisher.publish(0, x=1)
    network.wire("a", "b").paused = True
    publisher.publish(-1, x=1)
    reader.session.update(reader.inbox, ["SELECT n, x WHERE x = 1"])
    network.settle()
    network.wire("a", "b").paused = False
    numbers = publisher.publish_at_every_step(x=1)
    network.advance(1)
    assert len(numbers) > 3
    assert reader.received == [0, -1, *numbers]


def test_no_event_is_lost_when_a_wider_query_comes_to_cover_its_own():
    network = chain("a", "b", "c")
    publisher, reader = Publisher(network, "a"), Subscriber(network, "c", "SELECT n WHERE x = 1")
    publisher.publish(0, x=1, y=1)
    network.wire("a", "b").paused = True
    publisher.publish(1, x=1, y=1)
    Subscriber(network, "c", "SELECT n, y WHERE x > 0")
    network.release("a", "b")
    assert reader.received == [0, 1]


def test_every_query_gives_the_rows_that_sqlite_does():
    rng, database = random.Random(1), sqlite3.connect(":memory:")
    network = Network([("a", "b"), ("b", "c"), ("c", "d"), ("b", "e")])
    tests = ["{} > 1", "{} = 0", "{} IS NULL", "COALESCE({}, 0) < 2", "NOT {} = 2"]
    queries = []
    for _ in range(14):
        where = rng.choice([" AND ", " OR "]).join(
            rng.choice(tests).format(rng.choice("pqrs")) for _ in range(rng.randint(1, 2))
        )
        selected = rng.choice(["*", *["n, " + ", ".join(rng.sample("pqrs", 2))] * 5])
        text = f"SELECT {selected} WHERE {where}"
        queries.append((text, Subscriber(network, rng.choice("abcde"), text)))
    rows = [[n, *rng.choices([None, 0, 1, 2, 3], k=4)] for n in range(200)]
    database.execute("CREATE TABLE events (n, p, q, r, s)")
    database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", rows)
    publisher = Publisher(network, "a")
    for row in rows:
        publisher.session.publish(dict(zip("npqrs", row, strict=True)), None)
        if rng.random() < 0.1:
            network.settle()
    network.settle()
    database.row_factory = sqlite3.Row
    for text, reader in queries:
        found = database.execute(text.replace(" WHERE", " FROM events WHERE"))
        expected = [{k: v for k, v in dict(row).items() if v is not None} for row in found]
        assert [e.to_dict() for e in network.read(reader.session, reader.inbox)] == expected, text


def test_storms_lose_no_trimmed_event_and_misread_none(monkeypatch):
    assert sum(run_trial(seed, QueryTrial)["trimmed"] for seed in range(8)) > 100
    monkeypatch.setattr("contrada.protocol.trimming._covers", lambda has, needs: True)
    assert any(attempt(seed, QueryTrial)["failed"] for seed in range(40))


def test_subscriptions_of_every_kind_take_a_query(brokers):
    with (
        contrada.connect_sync(brokers.url("a")) as van,
        contrada.connect_sync(brokers.url("c")) as desk,
    ):
        van.publish(REPORT, b"x", retain_key="7")
        van.flush()
        query = Query("SELECT id WHERE celsius > :c", params={"c": 90})
        with desk.subscribe(query, current=True, latest_by="id") as hot:
            event = hot.get(timeout=PATIENCE_SECONDS)
            assert (event.to_dict(), event.payload, event.retain_key) == ({"id": 7}, None, "7")
            explained = run("explain", "celsius=91", "--url", brokers.url("a")).stdout
            assert "a -> b: crosses, for 1 subscription, with only celsius, id" in explained
            assert ": SELECT id WHERE celsius > 90" in explained
            hot.update("SELECT id, driver")
            with van.transaction() as transaction:
                transaction.publish(REPORT)
            assert hot.get(timeout=PATIENCE_SECONDS).to_dict() == {"id": 7, "driver": "ann"}
        printed = run("sub", "SELECT pos.lon", "--current", "--count", 1, "--url", brokers.url("c"))
        assert json.loads(printed.stdout) == {"pos": {"lon": 2}}
        for refused, words in [
            (lambda: desk.subscribe("SELECT id", latest_by="driver"), "latest_by names 'driver'"),
            (lambda: desk.subscribe_many(["SELECT id", "id = 1"]), "select the same"),
            (lambda: desk.subscribe("x IS NULL AND $NEEDS(id)"), "is for brokers"),
            (lambda: desk.advertise(query), "only a filter fits"),
        ]:
            with pytest.raises(contrada.Error, match=words):
                refused()


def test_a_permission_that_selects_hides_the_other_attributes():
    users = {
        "van": {"token": "van"},
        "guest": {"token": "guest", "subscribe": "SELECT id, pos.lat WHERE secret IS NULL"},
    }
    with (
        contrada.testing.cluster(
            "a", "b", users=users, queues={"q": {"filter": "n = 1"}}
        ) as brokers,
        contrada.connect_sync(brokers.url("a"), token="van") as van,
        contrada.connect_sync(brokers.url("b"), token="van") as desk,
        contrada.connect_sync(brokers.url("b"), token="guest") as guest,
        desk.subscribe("SELECT id, pos"),
        guest.subscribe() as everything,
        guest.subscribe("SELECT id WHERE pos.lat = 1") as some,
    ):
        van.publish(REPORT | {"id": 6, "secret": True})
        van.publish(REPORT, b"x")
        event = everything.get(timeout=PATIENCE_SECONDS)
        assert (event.to_dict(), event.payload) == ({"id": 7, "pos": {"lat": 1}}, None)
        assert some.get(timeout=PATIENCE_SECONDS).to_dict() == {"id": 7}
        hidden = "SELECT pos", "SELECT PAYLOAD()", "LENGTH(pos) = 3", "LENGTH($contrada_mqtt) > 9"
        for text in ("driver LIKE 'a%'", *hidden):
            with pytest.raises(contrada.RefusedError, match=r"may see only id, pos\.lat"):
                guest.subscribe(text)
        with pytest.raises(contrada.RefusedError, match="latest_by"):
            guest.subscribe(latest_by="driver")
        with pytest.raises(contrada.RefusedError, match="whole events"):
            guest.consume("q")


def test_a_publisher_is_told_the_filter_of_a_query(brokers):
    with (
        contrada.connect_sync(brokers.url("c")) as desk,
        desk.subscribe("SELECT id WHERE n > 5"),
        contrada.connect_sync(brokers.url("a")) as van,
        van.advertise("n >= 0", quench=True) as advertisement,
    ):
        wait_until(lambda: not advertisement.wanted({"n": 1}))
        assert advertisement.wanted({"n": 6})


def test_a_view_takes_a_query(brokers):
    with (
        contrada.connect_sync(brokers.url("a")) as van,
        contrada.connect_sync(brokers.url("c")) as desk,
    ):
        van.publish(REPORT | {"fleet": "x", "id": 1}, retain_key="x1")
        van.flush()
        with desk.view("SELECT id WHERE fleet = 'x' AND celsius > 90") as hot:
            wait_until(lambda: hot.copy() == {"x1": {"id": 1}})
            van.publish(REPORT | {"fleet": "x", "id": 2}, retain_key="x2")
            van.publish(REPORT | {"fleet": "x", "celsius": 5}, retain_key="x1")
            wait_until(lambda: hot.copy() == {"x2": {"id": 2}})
            hot.update("SELECT driver WHERE fleet = 'x' AND celsius > 90")
            assert "x2" in hot
            wait_until(lambda: hot.copy() == {"x2": {"driver": "ann"}})
        van.forget("x1")
        van.forget("x2")


@pytest.mark.parametrize("guess", ["guess", "pos.guess", "pos.lat.guess", "guess.lat"])
def test_what_a_subscriber_selects_is_not_compressed_with_a_publishers_events(guess):
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0, driver="secret", pos={"lat": 1})
    Subscriber(network, "b", f"SELECT driver, {guess}", replay_seconds=60)
    publisher.publish(1, driver="secret", pos={"lat": 1})
    frames = network.crossed("a", "b", Events | Page)
    assert {type(frame) for frame in frames} == {Events, Page}
    contexts = {b"guess": set(), b"secret": set()}
    for frame in frames:
        data, start = wire.encode(frame), 0
        for end, context in spans(frame, data):
            for word, found in contexts.items():
                found.update([context] * (word in data[start:end]))
            start = end
    assert all(contexts.values())
    assert contexts[b"guess"].isdisjoint(contexts[b"secret"])


def test_an_event_that_has_all_that_is_selected_is_compressed_in_one_piece():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    Subscriber(network, "b", "SELECT n, pos.lat")
    publisher.publish(0, pos={"lat": 1, "lon": 2})
    [frame] = network.crossed("a", "b", Events)
    assert [each.publisher for each in spans(frame, wire.encode(frame))] == [frame.stamp.publisher]
