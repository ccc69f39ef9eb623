"""An admin peeks at a queue, purges it, retries its dead letters, and deletes its data."""

import json

import pytest
import trio

import contrada
import contrada.testing
from contrada.client.api.queue_reports import merge_answer
from contrada.client.api.retirement import at_stake
from contrada.operations.access import Access
from contrada.operations.retire import describe_losses
from contrada.protocol.commands import MeasureLag, PeekQueue, PurgeQueue, RetryDeadLetters
from contrada.router.server.broker import Server
from tests.features.test_queues import PATIENCE, facts, publish, queue, wait_for_facts
from tests.forking import run
from tests.http.site import Site
from tests.processes import wait_until

USERS = {
    "ops": {"token": "ops", "admin": True},
    "narrow": {"token": "narrow", "admin": True, "subscribe": "n = 1"},
    "worker": {"token": "worker"},
}


@pytest.fixture(scope="module")
def brokers():
    queues = (
        queue("peeked")
        | queue("purged", max_size="1MiB")
        | queue("failing", max_tries=1)
        | {"twin": {"broker": "a", "filter": "queue = 'failing'"}}
    )
    with contrada.testing.cluster("a", "b", users=USERS, queues=queues) as running:
        yield running


@pytest.fixture
def client(brokers):
    with contrada.connect_sync(brokers.url("a"), token="ops") as connected:
        yield connected


def command(brokers, *arguments, token="ops"):
    return run("queue", *arguments, "--url", brokers.url("a"), "--token", token)


def give(client, asked):
    return merge_answer(asked, client._give(asked))


def fail(client, name, count):
    with client.consume(name, prefetch=1000) as jobs:
        for _ in range(count):
            jobs.get(PATIENCE).release()


def take(client, name, count):
    with client.consume(name, prefetch=1000) as jobs:
        taken = [jobs.get(PATIENCE) for _ in range(count)]
        for job in taken:
            job.ack()
    return taken


def test_peek_shows_what_is_next_and_neither_takes_it_nor_counts_a_try(brokers, client):
    publish(client, "peeked", [1, 2, 3])
    publish(client, "peeked", [0], priority="high", payload=b"\xff")
    wait_for_facts(client, "peeked", waiting=4)
    lines = command(brokers, "peek", "peeked", "--count", "3").stdout.splitlines()
    peeked = list(map(json.loads, lines))
    assert [(each["attributes"]["n"], each["tries"]) for each in peeked] == [(0, 0), (1, 0), (2, 0)]
    assert (peeked[0]["payload"], peeked[0]["origin"]) == ("/w==", "test/a")
    jobs = take(client, "peeked", 4)
    assert [(job.id, job.tries) for job in jobs[:3]] == [(each["id"], 1) for each in peeked]


def test_only_admins_may_and_only_one_who_sees_every_event_may_peek(brokers, client):
    for token, asked in [("worker", PurgeQueue("peeked")), ("narrow", PeekQueue("peeked", 1))]:
        with (
            contrada.connect_sync(brokers.url("a"), token=token) as other,
            pytest.raises(contrada.RefusedError, match="for admins"),
        ):
            other._give(asked)
    with pytest.raises(contrada.InputError, match="there is no queue 'peek'"):
        give(client, PurgeQueue("peek"))
    assert "is in use at broker b" in command(brokers, "delete", "peeked", "--yes").stderr


def test_purge_drops_what_waits_in_the_logs_too_and_says_how_many(brokers, client, caplog):
    caplog.set_level("INFO", "contrada.broker")
    with (
        client.subscribe("queue = 'purged' AND n = 7") as other,
        client.consume("purged", prefetch=1) as jobs,
    ):
        client.publish({"queue": "purged", "n": -1})
        held = jobs.get(PATIENCE)
        # More than the queue, its client and its send queue have room for.
        for n in range(500):
            client.publish({"queue": "purged", "n": n}, bytes(100_000))
        client.flush()
        report = json.loads(command(brokers, "purge", "purged", "--json").stdout)
        assert (report["purged"] + report["leased"], report["is_complete"]) == (501, True)
        assert report["leased"] in (1, 2)
        assert "queue 'purged': purged by user 'ops'" in caplog.text
        assert other.get(PATIENCE)["n"] == 7
        held.ack()
        publish(client, "purged", [500])
        while (job := jobs.get(PATIENCE))["n"] == 0:  # It had been fetched ahead.
            job.ack()
        assert job["n"] == 500


def test_dead_letters_go_back_to_their_own_queue_only(brokers, client):
    with client.subscribe("queue = 'failing'") as other:
        publish(client, "failing", range(5), payload=b"work")
        fail(client, "failing", 5)
        wait_for_facts(client, "failing", set_aside=5)
        peeked = give(client, PeekQueue("failing", 10, dead_letters=True))["events"]
        assert sorted(each["attributes"]["n"] for each in peeked) == list(range(5))
        assert command(brokers, "retry", "failing").stdout == "put 5 dead letters back in failing\n"
        assert give(client, RetryDeadLetters("failing"))["retried"] == 0
        fail(client, "failing", 2)
        wait_for_facts(client, "failing", set_aside=7)
        assert give(client, RetryDeadLetters("failing"))["retried"] == 2
        jobs = take(client, "failing", 5)
        assert sorted(job["n"] for job in jobs) == list(range(5))
        assert {(job.payload, job.tries, job.retain_key) for job in jobs} == {(b"work", 1, None)}
        publish(client, "failing", [5])
        assert [other.get(PATIENCE)["n"] for _ in range(6)] == list(range(6))
        wait_until(lambda: facts(client, "twin", "a")["waiting"] == 6)


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_crash_amid_a_retry_neither_loses_nor_doubles(tmp_path, monkeypatch, is_stored):
    save, frozen = Server.save, []

    async def freeze_at_the_retry(server, user, rows):
        if is_retry := any(key.startswith("events/") and row for key, row in rows.items()):
            frozen.append(await save(server, user, rows) if is_stored else None)
        await (trio.sleep_forever() if is_retry else save(server, user, rows))

    queues = queue("jobs", max_tries=1)
    with (
        contrada.testing.cluster("a", "b", queues=queues, data_dir=tmp_path) as brokers,
        contrada.connect_sync(brokers.url("a")) as client,
    ):
        publish(client, "jobs", range(20))
        fail(client, "jobs", 20)
        wait_for_facts(client, "jobs", set_aside=20, events_behind=0)
        with monkeypatch.context() as patch:
            patch.setattr(Server, "save", freeze_at_the_retry)
            driver = client._driver
            driver.call(driver.session.requests.command, RetryDeadLetters("jobs"))
            wait_until(lambda: frozen)
            brokers.stop("b")
        brokers.start("b")
        assert give(client, RetryDeadLetters("jobs"))["retried"] == (0 if is_stored else 20)
        wait_for_facts(client, "jobs", waiting=20)
        assert give(client, PeekQueue("jobs", 100, dead_letters=True))["events"] == []
        waiting = give(client, PeekQueue("jobs", 100))["events"]
        assert sorted(each["attributes"]["n"] for each in waiting) == list(range(20))


def test_a_removed_queues_data_is_named_and_then_deleted(tmp_path):
    queues = queue("old", broker="a", max_tries=1)
    site = Site(tmp_path, queues=queues, own={"data_dir": "a"})
    delete = ("queue", "delete", "old", "--url", site.urls["a"])
    with site.broker() as broker, site.client() as client:
        publish(client, "old", range(5))
        fail(client, "old", 2)
        wait_until(
            lambda: facts(client, "old", "a").items() >= {"set_aside": 2, "waiting": 3}.items()
        )
        site.reload(broker, queues={})
        wait_until(lambda: not facts(client, "old", "a"))
        stake = at_stake("a", client._give(MeasureLag()), client.status())
        assert list(describe_losses(stake)) == [
            "it holds 2 dead letters, of queues that it no longer keeps"
        ]
        (old_file := tmp_path / "a" / "queue-old.sqlite").touch()
        (other_file := tmp_path / "a" / "queue-older.sqlite").touch()
        asked = run(*delete)
        assert asked.stdout == "would delete old at a, with 3 events and 2 dead letters\n"
        assert (asked.returncode, old_file.exists()) == (2, True)
        done = json.loads(run(*delete, "--yes", "--json").stdout)
        assert done["brokers"] == {"a": {"events": 3, "dead_letters": 2}}
        assert (old_file.exists(), other_file.exists()) == (False, True)
        retained = client.status()["brokers"]["a"]["retained"]
        assert retained["keys"] == retained["dead_letters"] == 0
        assert "no broker has data of a queue 'old'" in run(*delete, "--yes").stderr
        assert any("queue 'old': deleted by client" in line for line in broker.messages)


def test_the_status_counts_apart_the_clients_that_are_listed(tmp_path):
    site = Site(tmp_path, queues=queue("jobs", broker="a"))
    with site.broker(), site.client(), Access([site.urls["a"]]).as_operator() as asking:
        own = asking.status()["brokers"]["a"]
        listed = json.loads(run("clients", "--json", "--url", site.urls["a"]).stdout)["clients"]
        # The queue's dispatcher, and the command that asks.
        assert (own["clients"] - 2, own["clients_listed"], len(listed)) == (1, 1, 1)
