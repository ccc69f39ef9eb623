"""A client that is closed late, from elsewhere, or never."""

import contextlib

import anyio
import pytest

import contrada
from tests.client.helpers import Relay
from tests.client.programs import heard, listening, run, values

BLOCKING = """
    client = contrada.connect_sync({}).__enter__()
    for n in range(100):
        client.publish(dict(n=n))
"""
ASYNC = """
    async def main():
        client = await contrada.connect({}).__aenter__()
        for n in range(100):
            await client.publish(dict(n=n))
"""
UNCLOSED = {
    "blocking": BLOCKING,
    "asyncio": ASYNC + "    asyncio.run(main())",
    "a loop left open": ASYNC + "    asyncio.new_event_loop().run_until_complete(main())",
    "trio": ASYNC + "    import trio; trio.run(main)",
}


@pytest.mark.parametrize("kind", UNCLOSED)
def test_a_program_that_never_closes_delivers_all(brokers, tmp_path, kind):
    assert values(heard(tmp_path, brokers.url(), UNCLOSED[kind].format(""))) == list(range(100))


@pytest.mark.parametrize("kind", UNCLOSED)
def test_or_says_what_it_could_not(brokers, tmp_path, kind):
    with Relay(brokers.url(), is_open=False) as relay:
        _, errors = run(
            tmp_path, relay.url, UNCLOSED[kind].format("wait=False, close_timeout=0.05")
        )
    [line] = errors.splitlines()
    assert line.startswith("contrada: the last 100 events were not acknowledged within 0.05 s")


def test_exit_handlers_connect_by_name_and_publish(brokers, tmp_path):
    program = """
        URL = URL.replace("127.0.0.1", "localhost")

        def blocking():
            with contrada.connect_sync(URL) as own:
                own.publish({"n": 1})

        async def asynchronous():
            async with contrada.connect(URL) as own:
                await own.publish({"n": 2})

        atexit.register(lambda: contrada.connect_sync(URL).__enter__().publish({"n": 3}))
        atexit.register(lambda: client.publish({"n": 4}))
        atexit.register(lambda: asyncio.run(asynchronous()))
        atexit.register(blocking)
        client = contrada.connect_sync().__enter__()
    """
    assert sorted(values(heard(tmp_path, brokers.url(), program))) == [1, 2, 3, 4]


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_any_task_may_close_an_async_client(brokers, loop):
    async def main():
        async def open():
            clients.append(await stack.enter_async_context(contrada.connect(brokers.url())))

        stack, clients = contextlib.AsyncExitStack(), []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(open)
        await clients[0].publish({"n": 1})
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stack.aclose)
        with pytest.raises(contrada.ClosedError):
            await clients[0].publish({"n": 2})

    with listening(brokers.url()) as events:
        anyio.run(main, backend=loop)
    assert values(events) == [1]


def test_a_bug_in_the_connection_comes_out_of_the_block(brokers, monkeypatch):
    def read_all():
        with contrada.connect_sync(brokers.url()) as client, client.subscribe() as events:
            monkeypatch.setattr(client._driver.session, "receive", lambda *_: 1 / 0)
            client.publish({"n": 1})
            list(events)

    with pytest.raises((ZeroDivisionError, ExceptionGroup)) as caught:
        read_all()
    assert "ZeroDivisionError" in repr(caught.value)
