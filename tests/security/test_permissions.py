"""No route shows a user an event outside its permission, or takes one from it."""

import dataclasses
import random
from datetime import timedelta

import pytest
import trio

import contrada
from contrada.protocol import frames, wire
from contrada.protocol.batch import Batch, Contents

REGIONS = ["eu", "us", "EU", 5, None, ["eu"]]
# Each would let more through, if it were joined to the permission as mere text.
WIDE = [None, "n >= 0 OR region = 'us'", "NOT (n < 0) OR TRUE"]


async def publish_mixed(client, numbers):
    """Returns the numbers of those in the region eu."""
    rng = random.Random(numbers.start)
    events = [{"n": n, "region": rng.choice(REGIONS)} for n in numbers[:-1]]
    events.append({"n": numbers[-1], "region": "eu"})
    for event in events:
        await client.publish(event)
    await client.flush()
    return [event["n"] for event in events if event["region"] == "eu"]


async def read_to(subscription, last):
    numbers = []
    while numbers[-1:] != [last]:
        numbers.append((await subscription.get(timeout=30))["n"])
    return numbers


@pytest.mark.parametrize("filter", WIDE)
@pytest.mark.parametrize("home", "ac")
async def test_live_replay_update_and_catch_up(secure, tmp_path, filter, home):
    eu = {**secure.options("eu"), "state_file": tmp_path / "state.db"}
    async with (
        secure.running(*"abc"),
        contrada.connect(secure.url("a"), **secure.options("ops")) as ops,
        contrada.connect(secure.url(home), **secure.options("ops")) as neighbour,
    ):
        # So that the forbidden events do reach the user's broker.
        await neighbour.subscribe()
        async with contrada.connect(secure.url(home), **eu) as client:
            live = await client.subscribe(filter, durable="d")
            first = await publish_mixed(ops, range(100))
            assert await read_to(live, 99) == first
            replay = await client.subscribe_many(
                [filter, "region = 'us'"], since=timedelta(hours=1)
            )
            assert await read_to(replay, 99) == first
            await replay.update("region <> 'x' OR region IS NULL")
            second = await publish_mixed(ops, range(100, 200))
            assert await read_to(replay, 199) == second
        third = await publish_mixed(ops, range(200, 300))
        async with contrada.connect(secure.url("b"), **eu) as client:
            assert await read_to(await client.subscribe(filter, durable="d"), 299) == second + third


class Raw:
    """A client that does only what the test says."""

    def __init__(self, stream):
        self.stream, self.reader, self.bytes = stream, wire.FrameReader(), b""

    @classmethod
    async def connect(cls, secure, *frames_after_hello):
        plain = await trio.open_tcp_stream(*secure.cluster.brokers["a"].address)
        raw = cls(trio.SSLStream(plain, secure.context(), https_compatible=True))
        opening = [frames.Hello(2, 2, [], "raw", None, "eu-secret"), *frames_after_hello]
        await raw.stream.send_all(b"".join(map(wire.encode, opening)))
        return raw

    async def next(self, kind):
        async for data in self.stream:
            self.bytes += data
            for frame in self.reader.feed(data):
                if isinstance(frame, kind):
                    return frame
        raise AssertionError(f"no {kind} came")


async def test_not_even_the_names_of_a_forbidden_event_are_sent(secure):
    async with (
        secure.running("a"),
        contrada.connect(secure.url("a"), **secure.options("ops")) as ops,
    ):
        raw = await Raw.connect(secure, frames.Subscribe(0, 0, [""]))
        await raw.next(frames.Done)
        await ops.publish({"region": "us", "takeover": "acme"}, b"confidential")
        await ops.publish({"region": "eu"})
        assert (await raw.next(frames.Deliver)).batch.contents.rows == [["eu"]]
        assert not [word for word in (b"takeover", b"acme", b"confidential") if word in raw.bytes]
        await raw.stream.aclose()


async def test_the_broker_checks_each_event_whatever_the_client_does(secure):
    batch = Batch(contents=Contents(("region",), [["eu"], ["us"]], None))
    async with secure.running("a") as [a]:
        opening = [frames.Advertise(0, 0, "TRUE", None), frames.Publish("p", 0, 0, batch)]
        raw = await Raw.connect(secure, *opening)
        assert "user 'eu' may not publish" in (await raw.next(frames.Goodbye)).reason
        assert a.status()["events_published"] == 0
        await raw.stream.aclose()


async def test_a_forbidden_event_costs_only_itself(secure):
    async with (
        secure.running("a"),
        contrada.connect(secure.url("a"), **secure.options("ops")) as ops,
        ops.subscribe() as everything,
        contrada.connect(secure.url("a"), wait=False, **secure.options("eu")) as client,
    ):
        assert not client.connected
        for n in range(50):
            client._driver.publish({"n": n, "region": "us" if n % 7 == 3 else "eu"}, None)
        with pytest.raises(contrada.RefusedError, match="dropped: this user may publish only"):
            await client.flush()
        with pytest.raises(contrada.RefusedError, match="only events that match region = 'eu'"):
            await client.publish({"n": 50})
        await client.publish({"n": 51, "region": "eu"})
        assert await read_to(everything, 51) == [n for n in range(50) if n % 7 != 3] + [51]
        assert client.events_dropped == 7


async def test_only_admins_may_look(secure):
    async with secure.running("a"), contrada.connect(secure.url("a"), **secure.options("eu")) as eu:
        for ask in (eu.status, eu.routes, lambda: eu.explain({})):
            with pytest.raises(contrada.RefusedError, match="for admins, and user eu is not one"):
                await ask()


async def test_a_reload_narrows_a_user_and_then_revokes_it(secure):
    users = secure.cluster.users
    narrower = dataclasses.replace(
        users["eu"], subscribe=contrada.Filter("region = 'eu' AND n > 49")
    )
    async with (
        secure.running("a") as [a],
        contrada.connect(secure.url("a"), **secure.options("ops")) as ops,
        contrada.connect(secure.url("a"), **secure.options("eu")) as client,
    ):
        subscription = await client.subscribe()
        a.reload(secure.changed(users={**users, "eu": narrower}))
        published = await publish_mixed(ops, range(100))
        assert await read_to(subscription, 99) == [n for n in published if n > 49]
        a.reload(secure.changed(users={"ops": users["ops"]}))
        await publish_mixed(ops, range(100, 110))
        with pytest.raises(contrada.ConnectError, match="the token is not that of any user"):
            await subscription.get(timeout=30)


async def test_large_events_cross_tls_whole(secure):
    payloads = [random.Random(n).randbytes(3_000_000) for n in range(5)]
    async with (
        secure.running(*"abc"),
        contrada.connect(secure.url("a"), **secure.options("ops")) as publisher,
        contrada.connect(secure.url("c"), **secure.options("ops")) as client,
        client.subscribe() as subscription,
    ):
        for payload in payloads:
            await publisher.publish({}, payload)
        assert [(await subscription.get(timeout=30)).payload for _ in payloads] == payloads


async def test_a_user_cannot_silence_a_publisher_by_taking_its_id(secure):
    async with (
        secure.running("a") as [a],
        contrada.connect(secure.url("a"), **secure.options("ops")) as ops,
    ):
        seen = await ops.subscribe("n >= 0")
        reader = await Raw.connect(secure, frames.Subscribe(0, 0, [""]))
        await reader.next(frames.Done)
        await ops.publish({"n": 0, "region": "eu"})
        stamp = (await reader.next(frames.Deliver)).stamp
        batch = Batch(contents=Contents(("region",), [["eu"]], None))
        forged = [
            frames.Publish(id, 0, 1000, batch) for id in (stamp.publisher, f"{stamp.attempt:x}")
        ]
        forger = await Raw.connect(secure, frames.Advertise(0, 0, "TRUE", None), *forged)
        await reader.next(frames.Deliver)
        await ops.publish({"n": 1})
        await ops.flush()
        assert a.status()["counters"]["resends_dropped"] == 0
        assert await read_to(seen, 1) == [0, 1]
        await reader.stream.aclose()
        await forger.stream.aclose()
