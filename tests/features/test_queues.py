"""Each event of a queue goes to one consumer at a time, until it is acknowledged or set aside."""

import contextlib
import dataclasses
import json
import signal
import sys

import pytest
import trio

import contrada
import contrada.testing
from tests.forking import forked, run
from tests.processes import Brokers, Running, wait_until

PATIENCE = 60


def queue(name, **keys):
    return {name: {"broker": "b", "filter": f"queue = '{name}'", **keys}}


@pytest.fixture(scope="module")
def brokers():
    queues = (
        queue("shared")
        | queue("hasty", ack_timeout=0.3, max_tries=2)
        | queue("closing", ack_timeout="1h")
        | queue("urgent")
        | queue("large")
        | queue("asked", max_tries=1)
    )
    with contrada.testing.cluster("a", "b", "c", "d", queues=queues) as running:
        yield running


def publish(client, name, numbers, **options):
    for n in numbers:
        client.publish({"queue": name, "n": n}, **options)
    client.flush()


def facts(client, name, broker="b"):
    return client.status()["brokers"][broker]["queues"].get(name, {})


def wait_for_facts(client, name, **expected):
    wait_until(lambda: facts(client, name).items() >= expected.items())


def finish(consumer, count):
    events = []
    for _ in range(count):
        events.append(consumer.get(timeout=PATIENCE))
        events[-1].ack()
    return events


def numbers(events):
    return [event["n"] for event in events]


async def test_consumers_at_every_broker_share_the_work_and_each_event_goes_once(brokers):
    got = {name: [] for name in "abcd"}

    async def work(name):
        async with contrada.connect(brokers.url(name)) as client, client.consume("shared") as jobs:
            async for job in jobs:
                got[name].append(job)
                job.ack()
                # None can do it all, as each waits for the others to have had some.
                while not all(got.values()):
                    await trio.sleep(0.01)
                if sum(map(len, got.values())) == 500:
                    nursery.cancel_scope.cancel()

    async with contrada.connect(brokers.url("a")) as client, client.subscribe() as events:
        for n in range(500):
            await client.publish({"queue": "shared", "n": n}, b"%d" % n)
        async with trio.open_nursery() as nursery:
            for name in got:
                nursery.start_soon(work, name)
        seen = [await events.get(timeout=PATIENCE) for _ in range(500)]
    jobs = sorted((job for each in got.values() for job in each), key=lambda job: job["n"])
    assert [(j, j.id, j.origin, j.payload, j.published_at, j.tries) for j in jobs] == [
        (e, e.id, e.origin, e.payload, e.published_at, 1) for e in seen
    ]
    with contrada.connect_sync(brokers.url()) as client:
        wait_for_facts(client, "shared", acknowledged=500, waiting=0, consumers=0, gaps=0)


def test_an_unacknowledged_event_comes_again_and_is_then_set_aside(brokers):
    with (
        contrada.connect_sync(brokers.url("d")) as client,
        client.subscribe("queue = 'hasty'") as plain,
        client.consume("hasty") as jobs,
    ):
        publish(client, "hasty", [1], payload=b"poison")
        tried = []

        def is_set_aside():
            with contextlib.suppress(TimeoutError):
                tried.append(jobs.get(timeout=0.05))
            return facts(client, "hasty")["set_aside"]

        # A try does not count if the dispatcher hears of it too late, as it may on a busy machine.
        wait_until(is_set_aside)
        first = tried[0]
        assert {(job.id, job.tries) for job in tried} == {(first.id, 1), (first.id, 2)}
        with client.subscribe(set_aside="hasty") as failures:
            failure = failures.get(timeout=PATIENCE)
        assert (failure, failure.payload) == (first, b"poison")
        client.forget(failure.retain_key)
        wait_until(lambda: client.status()["brokers"]["b"]["retained"]["keys"] == 0)
        publish(client, "hasty", [2])
        assert numbers(finish(jobs, 1)) == [2]
        assert numbers(plain.get(timeout=PATIENCE) for _ in range(2)) == [1, 2]


def test_closing_gives_back_the_rest_and_what_was_only_prefetched_was_not_tried(brokers):
    with contrada.connect_sync(brokers.url("d")) as client:
        publish(client, "closing", range(6))
        with contrada.connect_sync(brokers.url("a")) as leaver:
            jobs = leaver.consume("closing")
            finish(jobs, 1)
            jobs.get(timeout=PATIENCE)
        assert list(jobs) == []
        with client.consume("closing") as jobs:
            rest = [(job["n"], job.tries) for job in finish(jobs, 5)]
    assert sorted(rest) == [(1, 2), (2, 1), (3, 1), (4, 1), (5, 1)]


def test_urgent_events_overtake_a_backlog_and_expired_ones_are_not_handed_out(brokers):
    with contrada.connect_sync(brokers.url("a")) as client:
        publish(client, "urgent", [-1], ttl=0.2)
        with client.transaction(ttl=0.2) as transaction:
            transaction.publish({"queue": "urgent", "n": -2})
        for first in range(0, 11_000, 500):
            publish(client, "urgent", range(first, first + 500), priority="low")
        wait_until(lambda: facts(client, "urgent")["waiting"] >= 11_000)
        publish(client, "urgent", [-3], ttl=0.2, priority="high")

        def expired():
            reports = client.status()["brokers"]
            on_the_way = sum(each["counters"]["events_expired"] for each in reports.values())
            return client.events_expired + on_the_way + reports["b"]["queues"]["urgent"]["expired"]

        wait_until(lambda: expired() >= 3)
        wait_for_facts(client, "urgent", waiting=11_000, more_in_logs=False)
        publish(client, "urgent", [-4], priority="high")
        wait_for_facts(client, "urgent", waiting=11_001)
        with client.consume("urgent", prefetch=500) as jobs:
            order = numbers(finish(jobs, 11_001))
    assert (order[0], sorted(order[1:])) == (-4, list(range(11_000)))


def test_large_events_cross_the_tree(brokers):
    with contrada.connect_sync(brokers.url("d")) as client, client.consume("large") as jobs:
        publish(client, "large", range(4), payload=bytes(7_000_000))
        assert {len(job.payload) for job in finish(jobs, 4)} == {7_000_000}


@dataclasses.dataclass
class Chore:
    queue: str


async def test_a_consumer_may_reply_and_an_event_is_set_aside_with_its_type(brokers):
    async def answer():
        job = await jobs.get(timeout=PATIENCE)
        await job.reply(Chore(job["queue"] * 2))
        await job.ack()

    async with (
        contrada.connect(brokers.url("a")) as client,
        contrada.connect(brokers.url("d")) as worker,
        worker.consume("asked") as jobs,
        client.subscribe(Chore, set_aside="asked") as failures,
    ):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(answer)
            reply = await client.request({"queue": "asked"}, timeout=PATIENCE)
        assert contrada.instance_of(Chore, reply) == Chore("askedasked")
        await client.publish(Chore("asked"))
        job = await jobs.get(timeout=PATIENCE)
        assert contrada.instance_of(Chore, job) == Chore("asked")
        await job.release()
        assert await failures.get(timeout=PATIENCE) == Chore("asked")


def test_watching_what_is_set_aside_is_no_interest_in_other_events(brokers):
    with (
        contrada.connect_sync(brokers.url("a")) as client,
        contrada.connect_sync(brokers.url("d")) as watcher,
        watcher.subscribe(set_aside="asked"),
        client.advertise(quench=True) as ad,
    ):
        wait_until(lambda: not ad.wanted({"queue": "none"}))
        assert ad.wanted({"queue": "asked"})
        with pytest.raises(contrada.NoListenersError):
            client.request({"queue": "none"}, timeout=PATIENCE)
        explained = client.explain({"queue": "none"})["brokers"]
        assert [explained[name][key] for name in "ad" for key in ("matching", "missing")] == [0] * 4


def test_an_event_too_large_to_set_aside_stays_in_the_queue(caplog):
    queues, limits = queue("q", max_tries=1), {"max_event_size": 2000}
    with (
        contrada.testing.cluster("b", queues=queues, limits=limits) as brokers,
        contrada.connect_sync(brokers.url()) as client,
        client.consume("q") as jobs,
    ):
        publish(client, "q", [1], payload=bytes(1920))
        jobs.get(timeout=PATIENCE).release()
        assert numbers(finish(jobs, 1)) == [1]
    assert "cannot be set aside, and so stays in" in caplog.text


def test_a_restart_with_no_disk_reads_the_logs_again_and_reports_its_own_as_lost(caplog):
    with (
        contrada.testing.cluster("a", "b", queues=queue("q")) as brokers,
        contrada.connect_sync(brokers.url("a")) as client,
    ):
        with contrada.connect_sync(brokers.url("b")) as near:
            publish(near, "q", [0])
        publish(client, "q", [1])
        wait_for_facts(client, "q", waiting=2, gaps=0)
        brokers.stop("b")
        publish(client, "q", [2])
        brokers.start("b")
        wait_for_facts(client, "q", waiting=2, gaps=1)
    assert "queue q: events from 0 on of test/b may have been missed (restarted)" in caplog.text


@pytest.mark.parametrize("has_disk", [True, False])
def test_a_restart_of_an_origin_unknown_to_the_queue_is_a_gap_only_without_a_disk(
    has_disk, tmp_path
):
    folders = {name: tmp_path / name for name in ("ab" if has_disk else "b")}
    with contrada.testing.cluster("a", "b", queues=queue("q"), data_dir=folders) as brokers:
        for name in "ba":
            brokers.stop(name)
            brokers.start(name)
        with contrada.connect_sync(brokers.url("a")) as client:
            publish(client, "q", [1])
            wait_for_facts(client, "q", waiting=1)
            publish(client, "q", [2])
            wait_for_facts(client, "q", waiting=2)
            wait_until(lambda: bool(facts(client, "q")["gaps"]) != has_disk)


def test_mistakes_are_named(brokers):
    with contrada.connect_sync(brokers.url()) as client:
        with pytest.raises(contrada.RefusedError, match="there is no queue 'shard'"):
            client.subscribe(set_aside="shard")
        with pytest.raises(contrada.RefusedError, match="there is no queue 'shard'"):
            client.consume("shard")
        for prefetch in (0, 1001, "4"):
            with pytest.raises(contrada.InputError, match="prefetch"):
                client.consume("shared", prefetch=prefetch)
    for queues in ({"q": {}}, queue("q"), {"q": {"filter": "a = 1", "max_tries": 0}}):
        with pytest.raises(contrada.InputError), contrada.testing.cluster(queues=queues):
            pass


def test_a_consumer_is_given_only_what_its_user_may_subscribe_to():
    users = {"boss": {"token": "boss"}, "odd": {"token": "odd", "subscribe": "n % 2 = 1"}}
    with (
        contrada.testing.cluster("a", "b", users=users, queues=queue("q", max_tries=1)) as brokers,
        contrada.connect_sync(brokers.url("a"), token="boss") as boss,
        contrada.connect_sync(brokers.url("a"), token="odd") as odd,
    ):
        publish(boss, "q", range(10))
        with odd.consume("q", prefetch=1) as jobs:
            assert numbers(finish(jobs, 4)) == [1, 3, 5, 7]
            jobs.get(timeout=PATIENCE).release()
        with boss.consume("q", prefetch=1) as jobs:
            jobs.get(timeout=PATIENCE).release()
            assert numbers(finish(jobs, 4)) == [2, 4, 6, 8]
        with boss.subscribe(set_aside="q") as failures:
            assert numbers(failures.get(timeout=PATIENCE) for _ in range(2)) == [9, 0]
        with odd.subscribe(set_aside="q") as failures:
            assert failures.get(timeout=PATIENCE)["n"] == 9
            wait_until(lambda: not failures.pending_origins)
            with pytest.raises(TimeoutError):
                failures.get(timeout=0)


def test_a_consumer_keeps_its_event_when_its_broker_fails():
    links = [("a", "b"), ("b", "c"), ("c", "a")]
    with (
        contrada.testing.cluster("a", "b", "c", links=links, queues=queue("q")) as brokers,
        contrada.connect_sync(brokers.url("b")) as client,
        contrada.connect_sync([brokers.url("a"), brokers.url("c")]) as worker,
        worker.consume("q") as jobs,
    ):
        publish(client, "q", range(20))
        held = jobs.get(timeout=PATIENCE)
        brokers.stop("a")
        held.ack()
        assert sorted(numbers([held, *finish(jobs, 19)])) == list(range(20))
        wait_for_facts(client, "q", acknowledged=20, waiting=0, leased=0)


def write_queues(brokers, queues):
    brokers.path.write_text(json.dumps(json.loads(brokers.path.read_text()) | {"queues": queues}))


HOARDER = """
import contrada, sys
with contrada.connect_sync(sys.argv[1]) as client:
    print("holding", client.consume("q").get()["n"], file=sys.stderr, flush=True)
    input()
"""


def test_killing_a_consumer_and_then_the_queues_broker_loses_nothing(tmp_path):
    settings = {"b": {"data_dir": "data"}}
    with Brokers(tmp_path, [("a", "b"), ("b", "c")], settings, forked) as brokers:
        write_queues(brokers, queue("q", ack_timeout="1h"))
        brokers.start()
        client = brokers.enter_context(contrada.connect_sync(brokers.urls["a"]))
        publish(client, "q", range(3))
        with Running(brokers.urls["c"], command=(sys.executable, "-c", HOARDER)) as hoarder:
            hoarder.wait_for("holding 0")
            hoarder.process.kill()
        with client.consume("q") as jobs:
            three = sorted((jobs.get(timeout=PATIENCE) for _ in range(3)), key=lambda j: j["n"])
            assert [job.tries for job in three] == [2, 1, 1]
            three[1].ack()
            wait_for_facts(client, "q", acknowledged=1)
            brokers.kill("b")
            three[0].ack()
            three[2].ack()
            publish(client, "q", [3, 4])
            brokers.start("b")
            assert numbers(finish(jobs, 2)) == [3, 4]
        wait_for_facts(client, "q", waiting=0, leased=0, gaps=0)


def test_the_commands_and_a_reload(tmp_path):
    with Brokers(tmp_path, [("a", "b")], launch=forked) as brokers:
        brokers.start()
        client = brokers.enter_context(contrada.connect_sync(url := brokers.urls["a"]))

        def reload(queues):
            write_queues(brokers, queues)
            for name, running in brokers.running.items():
                skip = len(running.messages)
                brokers.signal(name, signal.SIGHUP)
                running.wait_for(f"[{name}] reloaded", skip)

        reload(queue("q", max_tries=7))
        assert (
            "q      b       30s                  7  128MiB    queue = 'q'"
            in run("check", brokers.path).stdout
        )
        publish(client, "q", range(3))
        printed = run("sub", "--queue", "q", "--count", 2, "--url", url).stdout
        assert numbers(map(json.loads, printed.splitlines())) == [0, 1]
        wait_for_facts(client, "q", waiting=1, acknowledged=2, consumers=0)
        rows = [line.split() for line in run("status", "--url", url).stdout.splitlines()]
        assert ["q", "b", "1", "1", "0", "0", "2", "0", "0", "0"] in rows
        reload(queue("q", filter="other = TRUE"))
        wait_until(lambda: client.explain({"other": True})["brokers"]["b"]["matching"])
        client.publish({"other": True, "n": 9})
        with client.consume("q") as jobs:
            assert [(job["n"], job.tries) for job in finish(jobs, 2)] == [(2, 1), (9, 1)]
        reload({})
        wait_until(lambda: not facts(client, "q"))
        write_queues(
            brokers,
            {"q": {"broker": "bb", "filter": "a ="}, "r": queue("r")["r"] | {"broker": "z"}},
        )
        refusal = run("check", brokers.path)
        assert (refusal.returncode, refusal.stderr.count("cluster.yaml:")) == (2, 2)
