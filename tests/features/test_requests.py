"""A request gets its own first reply, or a clear error."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import trio

import contrada
import contrada.testing
from tests.forking import forked, run


async def test_many_requests_each_get_their_first_reply(brokers):
    async def respond():
        async for event in questions:
            event.reply({"double": event["n"] * 2}, event.payload)
            await event.reply({"double": "too late"})

    async def ask(n):
        reply = await client.request({"n": n}, b"%d" % n, timeout=60)
        replies[n] = reply.to_dict(), reply.payload

    replies = {}
    async with (
        contrada.connect(brokers.url("a")) as client,
        contrada.connect(brokers.url("c")) as responder,
        responder.advertise("kind = 'other'", attributes=["kind"], quench=True),
        responder.subscribe("n >= 0") as questions,
        client.subscribe("double IS NOT NULL") as bystander,
        trio.open_nursery() as responding,
    ):
        responding.start_soon(respond)
        async with trio.open_nursery() as asking:
            for n in range(1500):
                asking.start_soon(ask, n)
        responding.cancel_scope.cancel()
        with pytest.raises(TimeoutError):
            await bystander.get(timeout=0)
    assert replies == {n: ({"double": 2 * n}, b"%d" % n) for n in range(1500)}


def test_with_nobody_listening_it_fails_and_leaves_nothing_to_replay(brokers):
    with (
        contrada.connect_sync(brokers.url("a")) as client,
        contrada.connect_sync(brokers.url("c")) as responder,
    ):
        with pytest.raises(contrada.NoListenersError, match="no subscription matches"):
            client.request({"job": 1}, timeout=60)
        client.publish({"job": 2})
        with responder.subscribe("job > 0", since=timedelta(minutes=5)) as jobs:
            event = jobs.get(timeout=30)
            assert (event["job"], event.is_request) == (2, False)
            with pytest.raises(contrada.InputError, match="nobody waits for a reply"):
                event.reply({})
            with pytest.raises(TimeoutError, match=r"no reply came within 0\.2 s"):
                client.request({"job": 3}, timeout=0.2)
        with pytest.raises(contrada.InputError, match="timeout must be over 0 s"):
            client.request({"job": 1}, timeout=0)
        with client.advertise("job > 0"), pytest.raises(contrada.EventError, match="outside"):
            client.request({"job": 0})


def test_a_reply_finds_a_requester_that_has_moved_and_obeys_permissions():
    users = {
        "asker": {"token": "asker", "publish": "n < 10", "subscribe": "public = TRUE"},
        "responder": {"token": "responder", "publish": "n > 0", "subscribe": "TRUE"},
    }
    with (
        contrada.testing.cluster("a", "b", "c", users=users) as brokers,
        ThreadPoolExecutor() as pool,
        contrada.connect_sync([brokers.url("a"), brokers.url("b")], token="asker") as client,
        contrada.connect_sync(brokers.url("c"), token="responder") as responder,
        responder.subscribe() as questions,
    ):
        with pytest.raises(contrada.RefusedError, match="may publish only"):
            client.request({"n": 10})
        pending = pool.submit(client.request, {"n": 1}, timeout=60)
        question = questions.get(timeout=30)
        brokers.stop("a")
        with pytest.raises(contrada.RefusedError, match="may publish only"):
            question.reply({"n": 0, "public": True})
        question.reply({"n": 1, "public": False})
        question.reply({"n": 2, "public": True})
        assert pending.result()["n"] == 2


def test_closing_the_client_ends_a_request(brokers):
    with ThreadPoolExecutor() as pool, contrada.connect_sync(brokers.url()) as responder:
        questions = responder.subscribe("slow = TRUE")
        with contrada.connect_sync(brokers.url()) as client:
            pending = pool.submit(client.request, {"slow": True}, timeout=60)
            questions.get(timeout=30)
        assert isinstance(pending.exception(), contrada.ClosedError)


def test_pub_prints_the_reply(brokers):
    command = ["pub", "--url", brokers.url("a"), "ping=1"]
    command += ["--request", "--ttl", "60"]
    alone = run(*command)
    assert (alone.returncode, "no subscription matches" in alone.stderr) == (1, True)
    with (
        contrada.connect_sync(brokers.url("c")) as responder,
        responder.subscribe("ping = 1") as pings,
        forked(*command) as asking,
    ):
        pings.get(timeout=60).reply({"pong": 1})
        assert (json.loads(asking.process.stdout.read()), asking.finish()) == ({"pong": 1}, 0)
