"""`explain` and `status` say what does happen."""

import json
import random
import sqlite3
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib.metadata import version

import pytest

import contrada
import contrada.testing
from contrada.client.api.surveys import encode_subject
from contrada.covering.mismatches import miss_of
from contrada.protocol.limits import Retention
from tests.forking import run
from tests.network import Publisher, Subscriber, chain

USERS = {
    "ops": {"token": "one", "admin": True},
    "eu": {"token": "two", "subscribe": "region = 'eu'"},
}


def test_explain_names_the_condition_that_fails():
    with contrada.testing.cluster("a", "b", "c", users=USERS) as brokers, ExitStack() as stack:
        for broker, name, token, filter in [
            ("b", "audit", "one", "symbol = 'IBM'"),
            ("c", "bargains", "one", "symbol = 'IBM' AND price < 100"),
            ("c", "paris", "two", "symbol = 'IBM'"),
        ]:
            client = contrada.connect_sync(brokers.url(broker), name=name, token=token)
            stack.enter_context(client).subscribe(filter)
        command = ["explain", "symbol=IBM", 'price:="99"', "--url", brokers.url("a")]
        assert run(*command, "--token", "one").stdout.splitlines()[:11] == [
            "Published at a, it would reach 1 subscription.",
            "",
            "a",
            "  a -> b: crosses, for 1 subscription",
            "    reaches client 'audit' (user ops): symbol = 'IBM'",
            "    b -> c: does not cross, as nobody there wants it",
            "      misses client 'bargains' (user ops): symbol = 'IBM' AND price < 100",
            "        fails price < 100: price is the text '99'",
            "      misses client 'paris' (user eu): symbol = 'IBM' AND region = 'eu'",
            "        user eu may not see this event",
            "        fails region = 'eu': region is absent",
        ]
        refused = run(*command, "--token", "two")
        assert (refused.returncode, refused.stdout) == (1, "")
        brokers.stop("b")
        report = json.loads(run(*command, "--token", "one", "--json").stdout)
        assert (report["hops"], report["unreachable"]) == ([], ["b", "c"])
        for origin, why in [("c", "cannot be reached"), ("d", "is not in this cluster")]:
            assert (
                f"broker {origin} {why}" in run(*command, "--token=one", "--origin", origin).stderr
            )


def test_explain_gives_the_distance_and_says_what_is_a_list():
    with contrada.testing.cluster() as brokers, contrada.connect_sync(brokers.url()) as client:
        client.subscribe("DISTANCE(lat, lon, 0, 0) < 500 AND tags = 'a'")
        result = run("explain", "lat=0", "lon=1", 'tags:=["a"]', "--url", brokers.url())
    assert [line.strip() for line in result.stdout.splitlines() if "fails" in line] == [
        "fails DISTANCE(lat, lon, 0, 0) < 500: "
        "DISTANCE(lat, lon, 0, 0) is 111195.08, lat is 0, lon is 1",
        "fails tags = 'a': tags is a list of 1 ('a'); "
        "to test its elements, write ANY(tags) or ALL(tags)",
    ]


def test_explain_foretells_the_links_that_an_event_crosses():
    rng = random.Random(1)
    links = [("a", "b"), ("b", "c"), ("b", "d"), ("d", "e"), ("e", "a")]
    with contrada.testing.cluster(*"abcde", links=links) as brokers, ExitStack() as stack:
        clients = {n: stack.enter_context(contrada.connect_sync(brokers.url(n))) for n in "abcde"}
        wanted = {name: rng.sample(range(8), 2) for name in clients}
        subscriptions = {n: clients[n].subscribe(f"x IN {tuple(wanted[n])}") for n in clients}
        foretold = {}
        for x in range(8):
            origin = clients[at := rng.choice("abcde")]
            report = clients["abcde"[x % 5]].explain({"x": x}, origin=at)
            assert report["origin"] == at
            for name, facts in report["brokers"].items():
                assert (facts["matching"], len(facts["misses"])) == (
                    (1, 0) if x in wanted[name] else (0, 1)
                )
            for hop in report["hops"]:
                ends = hop["from"], hop["to"]
                foretold[ends] = foretold.get(ends, 0) + hop["crosses"]
            origin.publish({"x": x})
            for name in (name for name in clients if x in wanted[name]):
                assert subscriptions[name].get(timeout=30) == {"x": x}
        status = clients["a"].status()["brokers"]
        assert foretold == {(a, b): status[a]["links"][b]["events_sent"] for a, b in foretold}


def test_the_failing_conditions_are_those_that_sqlite_finds_not_true():
    rng, database = random.Random(2), sqlite3.connect(":memory:")
    conditions = ["a > 1", "b <= 1", "a + b = 3", "c IS NULL", "b NOT IN (0, 2)", "NOT (a = c)"]
    for _ in range(200):
        event = {name: rng.choice([0, 1, 2, None]) for name in "abc"}
        chosen = rng.sample(conditions, 3)
        query = f"SELECT {', '.join(chosen)} FROM (SELECT :a a, :b b, :c c)"
        verdicts = database.execute(query, event).fetchone()
        failing = [text for text, verdict in zip(chosen, verdicts, strict=True) if not verdict]
        found = miss_of(contrada.Filter(" AND ".join(chosen)), event).mismatches
        assert [miss.condition for miss in found] == failing
        assert all(miss.found.items() <= event.items() for miss in found)
        assert bool(miss_of(contrada.Filter(" OR ".join(chosen)), event).mismatches) == (
            len(failing) == 3
        )
    database.close()


def test_a_client_with_many_filters_hides_no_other(brokers):
    with (
        contrada.connect_sync(brokers.url("a"), name="many") as many,
        many.subscribe_many(f"x = {n}" for n in range(5000)),
        contrada.connect_sync(brokers.url("a"), name="one") as one,
        one.subscribe("y = 1"),
    ):
        for name, expected in [(None, ["many", "one"]), ("one", ["one"])]:
            listed = one.explain({"x": -1}, client=name)["brokers"]["a"]["misses"]
            assert [each["client"] for each in listed] == expected


@pytest.mark.parametrize(
    ("clients", "filters", "more"),
    [
        (30, 1, "total > 100"),
        (30, 1, "total > 100 AND paid"),
        (1, 1500, "total > 100"),
        (70, 20, "total > 100"),
    ],
)
def test_the_nearest_miss_comes_first_however_many_there_are(clients, filters, more):
    network, last = chain("a"), clients * filters - 1
    texts = [f"kind = 'order' AND shop = {n}" for n in range(last + 1)]
    texts[last] += f" AND {more}"
    for n in range(clients):
        session = network.client("a", f"till-{n}")
        session.update(network.subscribe(session, "FALSE")[0], texts[n::clients])
    network.settle()
    event = encode_subject({"kind": "order", "shop": last, "total": 50})
    request = session.survey("explain", 20, event)
    network.settle()
    first = request.reports["a"]["misses"][0]
    assert (first["client"], first["filter"]) == (f"till-{clients - 1}", texts[last])
    assert (first["met"], first["unmet"]) == (2, 1 + more.count("AND"))


def test_status_gives_the_version(brokers):
    assert version("contrada") in run("status", "--url", brokers.url()).stdout


@pytest.mark.parametrize("on_disk", [False, True])
def test_status_names_who_had_a_gap(tmp_path, on_disk):
    disks = {"a": tmp_path} if on_disk else {}
    network = chain("a", disks=disks, retention=Retention(10.0, 10**9), max_queue_size=1)
    publisher, slow = Publisher(network, "a"), Subscriber(network, "a")
    assert network.status("a")["log"]["oldest_at"] is None
    network.wire("a", slow.name).paused = True
    publisher.publish(*range(20), size=100_000)
    network.advance(3)
    publisher.publish(20)
    assert network.status("a")["queued_bytes"] > 0
    network.disconnect(slow.session)
    network.advance(8)
    last = datetime.fromtimestamp(network.now.wall, UTC).replace(microsecond=0)
    publisher.publish(21)
    network.advance(6)
    network.roam(slow.session, "a")
    network.settle()
    status = network.status("a")
    assert datetime.fromisoformat(status["log"]["oldest_at"]) == last
    [gap] = status["recent_gaps"]
    assert (gap["client"], gap["origin"], gap["reason"]) == (slow.name, "a", "expired")


def test_infinity_is_shown_as_a_number(brokers):
    with contrada.connect_sync(brokers.url("a")) as client, client.subscribe("x < 1"):
        command = ["explain", "x:=1e999", "--url", brokers.url("a")]
        assert "fails x < 1: x is 1e999" in run(*command).stdout
        [miss] = json.loads(run(*command, "--json").stdout)["brokers"]["a"]["misses"]
        assert miss["fails"][0]["found"] == {"x": float("inf")}
