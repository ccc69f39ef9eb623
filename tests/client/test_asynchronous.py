"""The async client, on both event loops, against real brokers."""

import asyncio
import enum
import functools
import socket
from datetime import UTC, datetime, timedelta, timezone

import anyio
import pytest

import contrada
import contrada.testing
from tests.client.helpers import Relay, until


def on_both_loops(test):
    @pytest.mark.parametrize("loop", ["trio", "asyncio"])
    def run(brokers, loop):
        anyio.run(functools.partial(test, brokers), backend=loop)

    return run


async def take(subscription, count):
    return [await subscription.get(timeout=30) for _ in range(count)]


@on_both_loops
async def test_events_cross_the_cluster_in_order_and_only_if_they_match(brokers):
    async with (
        contrada.connect(brokers.url("a")) as publisher,
        contrada.connect(brokers.url("c")) as subscriber,
        subscriber.subscribe("n % 3 = 0") as thirds,
    ):
        for n in range(30_001):
            await publisher.publish({"n": n})
        events = await take(thirds, 10_001)
    assert [event["n"] for event in events] == list(range(0, 30_001, 3))
    assert len({event.id for event in events}) == len(events)


@on_both_loops
async def test_an_event_keeps_its_values_and_says_where_it_came_from(brokers):
    class Side(enum.StrEnum):
        BUY = "buy"

    kept = {"s": "é\0", "i": 2**53 + 1, "f": 0.1, "b": True, "y": b"\xff", "l": [1, {"k": [None]}]}
    noon = datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    async with (
        contrada.connect(brokers.url("a")) as publisher,
        contrada.connect(brokers.url("b")) as subscriber,
        subscriber.subscribe() as everything,
        subscriber.subscribe("b") as flagged,
    ):
        before = datetime.now(UTC)
        await publisher.publish({"none": None, "nan": float("nan"), "at": noon, "side": Side.BUY})
        await publisher.publish(kept, payload=b"body")
        changed, event = await take(everything, 2)
        assert (await flagged.get(30)).id == event.id
    assert (changed, changed.payload) == (
        {"at": "2026-01-01T10:00:00.000000Z", "side": "buy"},
        None,
    )
    assert (event, event.payload, event.origin) == (kept, b"body", "test/a")
    assert event["b"] is True
    assert before <= event.published_at <= datetime.now(UTC)
    event.to_dict()["l"].append(2)
    assert event == kept


@on_both_loops
async def test_subscribe_many_delivers_each_event_once(brokers):
    filters = [f"id = {n}" for n in range(2500)] + ["id < 5", "id < 5"]
    async with contrada.connect(brokers.url()) as client, client.subscribe_many(filters) as many:
        for n in (3, 9999, 2499, 0):
            await client.publish({"id": n})
        assert [event["id"] for event in await take(many, 3)] == [3, 2499, 0]


@on_both_loops
async def test_update_in_mid_stream_loses_and_repeats_nothing(brokers):
    async def publish():
        for n in range(6000):
            await publisher.publish({"n": n, "lane": 1})
            if n % 200 == 0:
                await publisher.flush()

    async with (
        contrada.connect(brokers.url("a")) as publisher,
        contrada.connect(brokers.url("c")) as subscriber,
        subscriber.subscribe("lane <= 1") as subscription,
    ):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(publish)
            for text in ["lane >= 1", "lane <= 1"] * 10:
                await subscription.update(text)
        assert [event["n"] for event in await take(subscription, 6000)] == list(range(6000))


@on_both_loops
async def test_an_advertisement_binds_its_publisher(brokers):
    async with contrada.connect(brokers.url()) as client, client.subscribe() as everything:
        async with client.advertise("kind = 'quote'", attributes=["kind", "price"]):
            for outside in ({"kind": "trade"}, {"kind": "quote", "volume": 1}):
                with pytest.raises(contrada.EventError, match="outside what this client adv"):
                    await client.publish(outside)
            await client.publish({"kind": "quote", "volume": None})
        await client.publish({"kind": "trade"})
        assert await take(everything, 2) == [{"kind": "quote"}, {"kind": "trade"}]


@on_both_loops
async def test_a_bad_event_costs_only_itself(brokers):
    cyclic = []
    cyclic.append(cyclic)
    bad = [
        ({"x": 2**64}, "x is an integer of more than 64 bits"),
        ({"x": {"y": [1j]}}, r"x.y\[0\] is a complex"),
        ({"x": {1: 2}}, "keys of a map must be strings"),
        ({"x": cyclic}, "nested more than 32 deep"),
        ({"x": "\ud800"}, "lone surrogate"),
        ({"x": datetime(2026, 1, 1)}, "no time zone"),
        ({"x": "x" * 9_000_000}, "over the broker's limit of 8,388,608"),
        ({"$contrada.x": 1}, "reserved"),
        ({7: 1}, "7 is not a string"),
        ("x=1", "not a str"),
    ]
    async with contrada.connect(brokers.url()) as client, client.subscribe() as everything:
        await client.publish({"x": "first"})
        for event, reason in bad:
            with pytest.raises(contrada.EventError, match=reason):
                await client.publish(event)
        with pytest.raises(contrada.EventError, match="a payload is bytes"):
            await client.publish({}, "text")
        await client.publish({})
        assert await take(everything, 2) == [{"x": "first"}, {}]


@on_both_loops
async def test_input_at_the_limits_goes_through(brokers):
    nested = functools.reduce(lambda inner, _: [inner], range(32), 1)
    wide = contrada.Filter("id IN :ids", params={"ids": [f"{n:036}" for n in range(10_000)]})
    async with (
        contrada.connect(brokers.url("a")) as publisher,
        contrada.connect(brokers.url("c")) as subscriber,
        subscriber.subscribe(wide) as subscription,
    ):
        await publisher.publish({"id": f"{9999:036}", "deep": nested}, bytes(8_388_000))
        event = await subscription.get(60)
    assert (event["deep"], len(event.payload)) == (nested, 8_388_000)


@on_both_loops
async def test_waiting_times_out_and_closing_ends_iteration(brokers):
    async def read_all():
        seen.extend([event async for event in subscription])

    seen = []
    async with contrada.connect(brokers.url()) as client:
        subscription = await client.subscribe("x = 1")
        with pytest.raises(TimeoutError):
            await subscription.get(timeout=0.01)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read_all)
            await anyio.wait_all_tasks_blocked()
            await subscription.close()
        await subscription.close()
    assert seen == []
    with pytest.raises(contrada.ClosedError):
        await client.publish({"x": 1})


@on_both_loops
async def test_the_callers_exception_comes_out_as_itself_after_a_flush(brokers):
    async def fail():
        async with contrada.connect(brokers.url()) as client:
            await client.publish({"x": "last words"})
            raise KeyError("mine")

    async with contrada.connect(brokers.url()) as reader, reader.subscribe() as everything:
        with pytest.raises(KeyError, match="mine"):
            await fail()
        assert await everything.get(30) == {"x": "last words"}


@on_both_loops
async def test_a_cancelled_client_flushes_and_a_cancelled_subscribe_is_undone(brokers):
    async with contrada.connect(brokers.url()) as reader, reader.subscribe() as everything:
        with anyio.CancelScope() as scope:
            async with contrada.connect(brokers.url()) as client:
                await client.publish({"x": 1})
                scope.cancel()
                await anyio.sleep_forever()
        assert scope.cancelled_caught
        assert await everything.get(30) == {"x": 1}

        with anyio.move_on_after(0):
            await reader.subscribe("y = 1")
        await (await reader.subscribe("z = 1")).close()
        assert (await reader.status())["brokers"]["a"]["subscriptions"] == 1


def test_a_cancelled_asyncio_task_flushes(brokers):
    async def publish(published):
        async with contrada.connect(brokers.url()) as client:
            await client.publish({"x": 2})
            published.set()
            await asyncio.Future()

    async def main():
        async with contrada.connect(brokers.url()) as reader, reader.subscribe() as everything:
            task = asyncio.create_task(publish(published := asyncio.Event()))
            await published.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await everything.get(30)

    assert asyncio.run(main()) == {"x": 2}


@on_both_loops
async def test_a_missing_broker_is_one_line_and_the_next_is_tried(brokers):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        missing = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(contrada.ConnectError) as caught:
            await contrada.connect(missing).__aenter__()
        assert str(caught.value) == f"cannot connect to a broker at {missing}: connection refused"
        async with contrada.connect([missing, brokers.url("b")]) as client:
            assert list((await client.status())["brokers"]) == ["a", "b", "c"]


async def test_routes_return_when_a_broker_does():
    with contrada.testing.cluster("a", "b", "c") as brokers:
        async with (
            contrada.connect(brokers.url("a")) as publisher,
            contrada.connect(brokers.url("c")) as subscriber,
            subscriber.subscribe("x = 1") as subscription,
            publisher.advertise("x > 0"),
        ):
            brokers.stop("b")
            assert (await publisher.status())["unreachable"] == ["b", "c"]
            brokers.start("b")
            await publisher.publish({"x": 1})
            assert await subscription.get(30) == {"x": 1}


def test_a_client_left_in_the_background_flushes_as_asyncio_shuts_down(brokers):
    async def publish(published):
        async with contrada.connect(brokers.url()) as client:
            for n in range(3000):
                await client.publish({"n": n}, bytes(1000))
            published.set()
            await asyncio.Future()

    async def main():
        task = asyncio.create_task(publish(published := asyncio.Event()))
        await published.wait()
        return task

    with contrada.connect_sync(brokers.url()) as reader, reader.subscribe() as everything:
        assert asyncio.run(main()).cancelled()
        assert [everything.get(30)["n"] for _ in range(3000)] == list(range(3000))


@on_both_loops
async def test_a_first_event_is_not_overtaken_by_a_later_update(brokers):
    async with contrada.connect(brokers.url()) as client, client.subscribe("x = 1") as subscription:
        await client.publish({"x": 1})
        await subscription.update("x = 2")
        await client.publish({"x": 2})
        assert await take(subscription, 2) == [{"x": 1}, {"x": 2}]


@on_both_loops
async def test_a_client_that_is_left_at_once_hangs_up(brokers):
    async with contrada.connect(brokers.url()) as watcher:
        async with contrada.connect(brokers.url()) as client:
            pass
        assert not client.connected
        with anyio.fail_after(30):
            while (await watcher.status())["brokers"]["a"]["clients"] > 1:
                await anyio.sleep(0.01)


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_a_failover_in_mid_stream_loses_and_repeats_nothing(loop, tmp_path):
    async def main():
        async with (
            contrada.connect([brokers.url("a"), brokers.url("b")]) as publisher,
            contrada.connect([brokers.url("a"), brokers.url("c")]) as subscriber,
            subscriber.subscribe() as everything,
        ):
            for n in range(4000):
                await publisher.publish({"n": n})
                if n == 1000:
                    await publisher.flush()
                if n == 2000:
                    brokers.stop("a")
            await publisher.flush()
            # What only the dead broker had logged comes when it is back.
            brokers.start("a")
            events = await take(everything, 4000)
            await until(lambda: not everything.pending_origins)
            await publisher.publish({"n": "last"})
            assert await everything.get(30) == {"n": "last"}
            assert everything.gaps == []
        assert sorted(event["n"] for event in events) == list(range(4000))
        assert {event.origin for event in events} == {"test/a", "test/b"}

    with contrada.testing.cluster("a", "b", "c", data_dir=tmp_path) as brokers:
        anyio.run(main, backend=loop)


@on_both_loops
async def test_a_publish_that_is_cancelled_while_it_waits_for_room_queues_nothing(brokers):
    with contrada.testing.cluster() as fresh, Relay(fresh.url(), is_open=False) as relay:
        async with (
            contrada.connect(relay.url, wait=False, max_buffered=1) as client,
            client.subscribe() as everything,
        ):
            await client.publish({"n": 0})
            with anyio.move_on_after(0.02) as scope:
                await client.publish({"n": 1})
            assert scope.cancelled_caught
            relay.open()
            await client.publish({"n": 2})
            assert await take(everything, 2) == [{"n": 0}, {"n": 2}]
