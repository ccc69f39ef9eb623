"""One client with hundreds of subscriptions, each read by a task of its own."""

import random

import anyio
import pytest

import contrada
import contrada.testing
from contrada.protocol import frames
from tests.client.helpers import Relay, until
from tests.network import chain

COUNT = 300


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_each_reader_gets_its_own_events_once_and_in_order_across_a_reconnection(backend):
    keys = random.Random(1).choices(range(COUNT), k=1500)
    got = {key: [] for key in range(COUNT)}

    async def read(key, subscription):
        async for event in subscription:
            got[key].append(event["n"])

    async def main(brokers, relay):
        async with (
            contrada.connect([relay.url, brokers.url("b")]) as reader,
            contrada.connect(brokers.url("a")) as publisher,
            anyio.create_task_group() as tasks,
        ):
            for key in got:
                tasks.start_soon(read, key, await reader.subscribe(f"key IN ({key}, {key + 1})"))
            for start in range(0, len(keys), 100):
                for n in range(start, start + 100):
                    await publisher.publish({"n": n, "key": keys[n]})
                await publisher.flush()
                if start == 700:
                    relay.cut()
            await until(lambda: sum(map(len, got.values())) >= sum(map(len, due.values())))
            tasks.cancel_scope.cancel()

    due = {key: [n for n, each in enumerate(keys) if each - key in (0, 1)] for key in got}
    with contrada.testing.cluster("a", "b") as brokers, Relay(brokers.url("a")) as relay:
        anyio.run(main, brokers, relay, backend=backend)
    assert got == due


def test_a_waiting_reader_is_not_handed_what_a_publisher_sends_again_after_failing_over():
    network = chain("a", "b")
    reader, publisher = network.client("b", "reader"), network.client("a", "publisher")
    inboxes = [network.subscribe(reader, "n >= 0")[0] for _ in range(2)]
    publisher.publish({"n": -1}, None)
    network.advance(1)
    for inbox in inboxes:
        inbox.is_awaited = True
    network.wire("a", "publisher").paused = True
    publisher.publish({"n": 0}, None)
    network.settle()
    assert all(inbox.unpacked for inbox in inboxes)
    network.roam(publisher, "b")
    publisher.publish({"n": 1}, None)
    network.advance(1)
    sent = network.crossed("b", "reader", frames.Deliver)
    assert [n for each in sent for n in each.batch.column("n")] == [0, 0, 1]
    for inbox in inboxes:
        assert [event["n"] for event in network.read(reader, inbox)] == [0, 1]


@pytest.mark.parametrize(("text", "frame_count"), [("n = {}", 5), ("n >= 0 AND m <> {}", 1)])
def test_only_subscriptions_with_an_event_or_so_each_are_spread_over_frames(text, frame_count):
    network = chain("a")
    reader, publisher = network.client("a", "reader"), network.client("a", "publisher")
    inboxes = [network.subscribe(reader, text.format(n))[0] for n in range(200)]
    network.settle()
    for n in range(200):
        publisher.publish({"n": n, "m": -1}, None)
    network.settle()
    assert len(network.crossed("a", "reader", frames.Deliver)) == frame_count
    for n, inbox in enumerate(inboxes):
        due = [n] if frame_count > 1 else list(range(200))
        assert [event["n"] for event in network.read(reader, inbox)] == due
