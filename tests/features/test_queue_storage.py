"""A queue keeps what it collects, in its broker's log and so at that one's mirrors."""

import json
import random
import shutil

import contrada
from benchmarks.queues import INPUTS, publish_inputs, turn
from contrada.gateways.queues.backlog import Backlog
from contrada.gateways.queues.store import QueueStore
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.event import unpack
from contrada.protocol.frames import Stamp
from contrada.protocol.instant import Instant
from tests.forking import forked
from tests.processes import PATIENCE_SECONDS, Brokers, wait_until


def test_a_queue_outlives_the_disk_of_its_events_origin_and_then_its_own(tmp_path):
    settings = {name: {"data_dir": name} for name in ("site", "hub", "spare")}
    settings["hub"]["mirrors"] = ["spare"]
    with Brokers(tmp_path, [("site", "hub"), ("hub", "spare")], settings, forked) as brokers:
        queues = {"queues": {"jobs": {"broker": "hub", "filter": INPUTS}}}
        brokers.path.write_text(json.dumps(json.loads(brokers.path.read_text()) | queues))
        brokers.start()
        client = brokers.enter_context(contrada.connect_sync(brokers.urls["spare"]))

        def wait_for(**facts):
            def shown():
                return client.status()["brokers"].get("hub", {}).get("queues", {}).get("jobs", {})

            wait_until(lambda: facts.items() <= shown().items())

        def destroy(name):
            brokers.kill(name)
            shutil.rmtree(tmp_path / name)

        with contrada.connect_sync(brokers.urls["site"]) as publisher:
            publish_inputs(publisher, range(15_000))
        wait_for(waiting=15_000, more_in_logs=False)
        destroy("site")
        outputs = client.subscribe("kind = 'output'")
        with client.consume("jobs", prefetch=1) as jobs:
            tried, done, turned = (jobs.get(PATIENCE_SECONDS) for _ in range(3))
            done.ack()
            turn(client, turned)
        destroy("hub")
        brokers.start("hub")
        wait_for(waiting=14_998, leased=0)
        rest = []
        with client.consume("jobs", prefetch=1000) as jobs:
            for _ in range(14_997):
                rest.append(job := jobs.get(PATIENCE_SECONDS))
                job.ack()
            turn(client, last := jobs.get(PATIENCE_SECONDS))
        assert sorted(job["n"] for job in [done, turned, *rest, last]) == list(range(15_000))
        assert (rest[0].id, rest[0].origin, rest[0].tries) == (tried.id, "test/site", 2)
        assert [outputs.get(PATIENCE_SECONDS)["n"] for _ in range(2)] == [turned["n"], last["n"]]
        wait_for(waiting=0, leased=0)


def test_a_stored_event_goes_on_ageing_while_its_broker_is_down():
    store, backlog = QueueStore({}), Backlog()
    batch = Batch(contents=Contents(("n",), [[1]], None))
    [event] = unpack(Stamp("c/a", 1, 0, "p", 1, 0, 1), None, batch, None)
    backlog.add(event).expires_at = 65.0
    rows = store.take_changes(backlog.changed, Instant(steady=5.0, wall=1000.0))
    [item] = QueueStore(rows).load_events(Backlog(), Instant(steady=500.0, wall=1040.0))
    assert item.expires_at == 520.0


def test_the_rows_always_give_back_what_is_not_done_and_take_little_more_room():
    rng, rows, expected, count = random.Random(0), {}, {}, 0
    now = Instant(5.0, 1000.0)
    for _ in range(30):
        store, backlog = QueueStore(rows), Backlog()
        loaded = [(item.decode()["n"], item.tries) for item in store.load_events(backlog, now)]
        assert loaded == list(expected.items())
        for is_last in (False, False, True):
            new = [[count + n, "x" * 1000] for n in range(rng.choice([1, 20, 300]))]
            batch = Batch(contents=Contents(("n", "text"), new, None))
            for event in unpack(Stamp("c/a", 1, count, "p", 1, count, 1), None, batch, None):
                backlog.add(event)
                expected[event["n"]] = 0
            count += len(new)
            for item in rng.sample([*backlog.items.values()], len(expected) * 2 // 3):
                n = item.stamp.number + item.offset
                if rng.random() < 0.8:
                    backlog.finish(item)
                    del expected[n]
                else:
                    expected[n] += 1
                    backlog.set_tries(item, expected[n])
            changes, backlog.changed = store.take_changes(backlog.changed, now), {}
            if is_last or rng.random() < 0.5:
                rows = {key: row for key, row in (rows | changes).items() if row is not None}
                store.on_saved()
        assert sum(map(len, rows.values())) <= 2 * backlog.sizes.total()
