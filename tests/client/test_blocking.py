import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import contrada
import contrada.testing
from tests.client.helpers import wait_until


def test_threads_share_a_client_and_each_keeps_its_order(brokers):
    def publish(thread):
        for n in range(5000):
            publisher.publish({"thread": thread, "n": n}, bytes(500))

    with (
        contrada.connect_sync(brokers.url("a")) as publisher,
        contrada.connect_sync(brokers.url("c")) as subscriber,
        subscriber.subscribe("thread < 3") as subscription,
        ThreadPoolExecutor() as pool,
    ):
        done = pool.map(publish, range(4))
        events = [subscription.get(timeout=30) for _ in range(15_000)]
        list(done)
    for thread in range(3):
        assert [e["n"] for e in events if e["thread"] == thread] == list(range(5000))


def test_timeout_update_and_advertise(brokers):
    with contrada.connect_sync(brokers.url()) as client, client.subscribe("x = 1") as subscription:
        with pytest.raises(TimeoutError):
            subscription.get(timeout=0.01)
        subscription.update("x = 2")
        with client.advertise("x > 0"):
            client.publish({"x": 1})
            client.publish({"x": 2})
        assert subscription.get_many(timeout=30) == [{"x": 2}]


def test_closing_the_client_ends_a_reader_in_another_thread(brokers):
    with ThreadPoolExecutor() as pool:
        with contrada.connect_sync(brokers.url()) as client:
            subscription = client.subscribe("x = 1")
            reading = pool.submit(list, subscription)
        assert reading.result(timeout=30) == []
    subscription.close()
    with pytest.raises(contrada.ClosedError):
        client.subscribe("x = 1")


def test_errors_come_out_as_themselves(brokers):
    with pytest.raises(contrada.FilterError), contrada.connect_sync(brokers.url()) as client:
        client.subscribe("x =")
    with pytest.raises(contrada.InputError, match="not an address"), contrada.connect_sync("a b"):
        pass


def test_what_came_before_a_lost_connection_can_still_be_read():
    with contrada.testing.cluster() as brokers, contrada.connect_sync(brokers.url()) as client:
        subscription = client.subscribe()
        client.publish({"x": 1})
        client.flush()
        brokers.stop("local")
        assert subscription.get(timeout=30) == {"x": 1}
        wait_until(lambda: not client.connected)
        with pytest.raises(TimeoutError):
            subscription.get(timeout=0.01)
        with pytest.raises(contrada.DisconnectedError, match="not connected to a broker"):
            client.status()


def test_threads_that_share_a_subscription_get_each_event_once(brokers):
    def read():
        for event in subscription:
            seen.append(event["n"])

    seen = []
    with ThreadPoolExecutor() as pool, contrada.connect_sync(brokers.url()) as client:
        with client.subscribe() as subscription:
            readers = [pool.submit(read) for _ in range(4)]
            for n in range(500):
                client.publish({"n": n})
                client.flush()
            wait_until(lambda: len(seen) >= 500 or any(reader.done() for reader in readers))
        for reader in readers:
            reader.result(timeout=30)
    assert sorted(seen) == list(range(500))


def test_importing_the_package_loads_nothing_heavy():
    heavy = "{'networkx', 'pydantic', 'yaml', 'trio'}"
    code = f"import sys, contrada; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_exception_that_ends_the_client_closes_it_for_other_threads_too(brokers):
    def fail_while_another_waits(pool):
        with contrada.connect_sync(brokers.url()) as client:
            (offers := client.advertisements()).get(30)
            asked_at = offers._handle._next_survey
            waiting.append(pool.submit(list, offers))
            wait_until(lambda: offers._handle._next_survey > asked_at)
            raise KeyError

    waiting = []
    with ThreadPoolExecutor() as pool, pytest.raises(KeyError):
        fail_while_another_waits(pool)
    assert waiting[0].exception(30) is None


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_it_may_be_used_within_an_event_loop(brokers, loop):
    async def main():
        with contrada.connect_sync(brokers.url()) as client, client.subscribe() as events:
            client.publish({"n": 1})
            return events.get(30)

    assert anyio.run(main, backend=loop) == {"n": 1}
