"""Ids, trace context, parameters, an awaited client, and the tools for users' tests."""

import asyncio
import subprocess
import sys
import uuid
from datetime import timedelta

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import contrada
import contrada.testing
from contrada.protocol.given_ids import RecentTokens
from tests.processes import PATIENCE_SECONDS, wait_until

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
USERS = {name: {"token": name, "admin": True} for name in ("ann", "bob")}


def take(subscription, count):
    return [subscription.get(timeout=PATIENCE_SECONDS) for _ in range(count)]


def test_publish_returns_the_id_that_subscribers_see(brokers):
    with contrada.connect_sync(brokers.url("a")) as client, client.subscribe("own = 1") as events:
        ids = [client.publish({"own": 1, "n": n}) for n in range(300)]
        ids.append(client.publish({"own": 1, "n": 300}, b"payload", priority="low"))
        ids.append(client.publish({"own": 1, "n": 301}, id=(given := uuid.uuid4())))
        assert {event["n"]: event.id for event in take(events, 302)} == dict(enumerate(ids))
        assert (len(set(ids)), ids[-1]) == (302, str(given))


def test_an_id_is_an_idempotency_key_for_its_own_user_at_any_broker(tmp_path):
    def send(user, broker, *ids):
        with contrada.connect_sync(brokers.url(broker), token=user) as client:
            return [client.publish({"by": f"{user} at {broker}"}, id=id) for id in ids]

    with (
        contrada.testing.cluster(
            "a", "b", "c", users=USERS, data_dir=tmp_path, queues={"q": {"filter": "TRUE"}}
        ) as brokers,
        contrada.connect_sync(brokers.url("a"), token="ann") as reader,
        reader.subscribe("by IS NOT NULL") as events,
    ):

        def expect(by, *ids):
            assert [(event["by"], event.id) for event in take(events, len(ids))] == [
                (by, id) for id in ids
            ]

        send("ann", "c", "1", "2")
        expect("ann at c", "1", "2")
        ids = send("ann", "c", "1", "3", "2", None, "3", "4")
        expect("ann at c", "3", ids[3], "4")
        report = reader.status()["brokers"]["c"]
        assert (report["events_published"], report["counters"]["repeats_dropped"]) == (5, 3)
        send("bob", "c", "1")
        expect("bob at c", "1")
        send("ann", "b", "1", "5")
        expect("ann at b", "5")
        brokers.stop("c")
        brokers.start("c")
        send("ann", "c", "2", "6")
        expect("ann at c", "6")
        expected = sorted(["1", "1", "2", "3", "4", "5", "6", ids[3]])
        with reader.subscribe(since=timedelta(hours=1)) as replay, reader.consume("q") as jobs:
            assert sorted(event.id for event in take(replay, 8)) == expected
            assert sorted(event.id for event in take(jobs, 8)) == expected


def test_an_id_is_forgotten_after_an_hour_or_when_others_crowd_it_out():
    recent, hour = RecentTokens(2), 3600 * 10**6
    answers = [
        recent.is_repeat(*each)
        for each in [(b"a", 0, 1), (b"a", hour - 1, 2), (b"a", hour - 1, 1), (b"a", hour, 3)]
    ]
    assert answers == [False, True, False, False]
    assert [recent.is_repeat(token, hour, 4) for token in (b"b", b"c", b"a")] == [False] * 3


def test_a_trace_passes_unseen_through_select_advertisements_and_replies(brokers):
    context = {"traceparent": PARENT, "tracestate": "vendor=a b,other=1"}
    with (
        contrada.connect_sync(brokers.url("a")) as client,
        contrada.connect_sync(brokers.url("c")) as far,
        far.subscribe("SELECT traced WHERE traced = 1") as events,
        client.advertise(attributes=["traced", "more"]),
    ):
        client.publish({"traced": 1, "more": 2}, trace={**context, "cookie": "secret"})
        client.publish({"traced": 1}, trace={"traceparent": PARENT, "tracestate": "a\r\nb: c"})
        client.publish({"traced": 1}, trace={"traceparent": "00-" + "0" * 32 + PARENT[35:]})
        got = take(events, 3)
        assert got == [{"traced": 1}] * 3
        assert [event.trace for event in got] == [context, {"traceparent": PARENT}, {}]


def test_spans_join_a_publisher_and_a_subscriber_in_one_trace(brokers, monkeypatch):
    (provider := TracerProvider()).add_span_processor(
        SimpleSpanProcessor(exporter := InMemorySpanExporter())
    )
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    with (
        contrada.connect_sync(brokers.url("a"), tracing=True) as client,
        contrada.connect_sync(brokers.url("c")) as far,
        far.subscribe("spanned = 1") as events,
    ):
        with provider.get_tracer("app").start_as_current_span("checkout"):
            id = client.publish({"spanned": 1}, trace={"host": "a request with no context"})
        with contrada.processing(*take(events, 1)):
            pass
    send, checkout, process = exporter.get_finished_spans()
    assert (send.kind.name, process.kind.name) == ("PRODUCER", "CONSUMER")
    assert (send.parent.span_id, process.parent.span_id) == (
        checkout.context.span_id,
        send.context.span_id,
    )
    assert process.context.trace_id == checkout.context.trace_id
    assert [each.attributes["messaging.message.id"] for each in (send, process)] == [id, id]


def test_params_go_beside_the_text(brokers):
    tricky = "x' OR 'a' = 'a"
    with (
        contrada.connect_sync(brokers.url("a")) as client,
        client.subscribe("SELECT n WHERE name = :name", params={"name": tricky}) as events,
        client.view("name = :name", params={"name": "kept"}) as view,
        client.advertise("n < :most", params={"most": 9}),
    ):
        client.publish({"n": 1, "name": "kept"}, retain_key="params")
        client.publish({"n": 2, "name": tricky})
        assert take(events, 1) == [{"n": 2}]
        events.update("n = :n", params={"n": 4})
        client.publish_many([{"n": 3}, {"n": 4}])
        assert take(events, 1) == [{"n": 4}]
        assert wait_until(lambda: view.get("params"))["n"] == 1
        with pytest.raises(contrada.InputError, match="params= fills in the text"):
            client.subscribe({"n": 1}, params={"n": 1})


def test_an_awaited_client_serves_other_tasks_until_it_is_closed(brokers):
    async def main():
        client = await asyncio.create_task(lifespan())
        events = await client.subscribe("awaited = 1")
        await asyncio.create_task(client.publish({"awaited": 1}))
        assert await events.get(PATIENCE_SECONDS) == {"awaited": 1}
        await client.publish({"awaited": 2})
        for _ in range(2):
            await client.close()
        assert (client.events_unacknowledged, client.connected) == (0, False)

    async def lifespan():
        return await contrada.connect(brokers.url("a"))

    asyncio.run(main())


@pytest.mark.contrada("edge", "hub")
def test_the_fixture_can_cut_and_heal_a_link(contrada_cluster):
    with (
        contrada.connect_sync() as edge,
        contrada.connect_sync(contrada_cluster.url("hub")) as hub,
        hub.subscribe() as events,
    ):
        contrada_cluster.cut("hub", "edge")
        edge.publish({"n": 1})
        edge.flush()
        hub.publish({"n": 2})
        assert (take(events, 1), hub.status()["unreachable"]) == ([{"n": 2}], ["edge"])
        contrada_cluster.heal("edge", "hub")
        assert (hub.status()["unreachable"], take(events, 1)) == ([], [{"n": 1}])
        assert events.gaps == []


LIKE_WINDOWS = """
import os, select, signal, sys, time
import anyio, trio, asyncio, click, ctypes, secrets, sqlite3, ssl, cbor2, pydantic.main, uuid, rich
for module, names in [
    (select, "poll"),
    (os, "fork register_at_fork fchmod pread getuid geteuid O_DIRECTORY"),
    (signal, "SIGALRM SIGHUP SIGPIPE SIGKILL setitimer pthread_sigmask"),
    (time, "clock_gettime"),
]:
    for name in names.split():
        delattr(module, name)
sys.modules.update(dict.fromkeys(["resource", "fcntl", "termios", "pwd", "grp"]))
import anyio._backends._asyncio, anyio._backends._trio
sys.platform = "win32"

import contrada.testing
from contrada.cli.main import _contrada as command
with contrada.testing.cluster(data_dir="data") as brokers, contrada.embedded():
    for words in ["pub n=1 --state-file s.db", "pub --file rows.csv", "sub --since 1h --count 2"]:
        command([*words.split(), "--url", brokers.url()], standalone_mode=False)
"""


def test_the_client_and_its_commands_need_nothing_that_windows_lacks(tmp_path):
    (tmp_path / "rows.csv").write_text("n,m\n2,3\n")
    result = subprocess.run(
        [sys.executable, "-c", LIKE_WINDOWS], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout.replace(" ", "") == '{"n":1}\n{"n":2,"m":3}\n', result.stderr
