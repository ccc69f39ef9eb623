"""A real cluster inside your test's process, on free loopback ports.

    with contrada.testing.cluster("a", "b", "c") as brokers:
        with contrada.connect_sync(brokers.url("c")) as client:
            ...

The brokers run in a thread of their own, so the test may block, or use trio or asyncio.
"""

import contextlib
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from itertools import pairwise
from typing import Any

import trio

from contrada.client.asynchronous import connect
from contrada.errors import InputError, StartupError
from contrada.protocol.address import Address
from contrada.protocol.limits import Limits
from contrada.router.server.broker import listen, serve
from contrada.topology.model import Broker, Cluster, Link

__all__ = ["LocalCluster", "cluster"]

_LINKING_TIMEOUT_SECONDS = 30.0


@contextlib.contextmanager
def cluster(
    *brokers: str,
    links: Iterable[tuple[str, str]] | None = None,
    limits: Mapping[str, Any] | None = None,
) -> Iterator["LocalCluster"]:
    """Start the named brokers, or else one, and wait until they are linked.

    Without `links`, they form a chain. `limits` takes the cluster file's keys, as plain numbers.
    """
    names = list(dict.fromkeys(brokers)) or ["local"]
    pairs = list(pairwise(names) if links is None else links)
    for pair in pairs:
        if len(set(pair) & set(names)) != 2:
            raise InputError(f"the link {pair} must join two of the brokers {names}")
    try:
        chosen = Limits(**(limits or {}))
    except TypeError:
        raise InputError(f"the limits are {', '.join(Limits.__slots__)}") from None
    with contextlib.closing(_Loop()) as loop:
        running = LocalCluster(loop)
        loop.run(lambda: running._start_all(names, tuple(Link(*pair) for pair in pairs), chosen))
        yield running


class LocalCluster:
    """The brokers that `cluster` has started."""

    _cluster: Cluster

    def __init__(self, loop: "_Loop") -> None:
        self._loop = loop
        self._running: dict[str, tuple[trio.CancelScope, trio.Event]] = {}

    def url(self, broker: str | None = None) -> str:
        """Where to connect to this broker, or to the first."""
        return self._address(broker or next(iter(self._cluster.brokers))).url

    def stop(self, broker: str) -> None:
        """End a broker abruptly, as a crash would."""
        self._address(broker)
        self._loop.run(lambda: self._stop(broker))

    def start(self, broker: str) -> None:
        """Start a stopped broker on its old port, and wait until its links are up."""
        self._loop.run(lambda: self._restart(broker))

    def _address(self, name: str) -> Address:
        broker = self._cluster.brokers.get(name)
        if broker is None or broker.address is None:
            raise InputError(f"there is no broker {name!r} among {list(self._cluster.brokers)}")
        return broker.address

    async def _start_all(self, names: list[str], links: tuple[Link, ...], limits: Limits) -> None:
        # Every port is bound before any broker starts, as each must know where the others are.
        listeners = {name: await listen(name, Address("127.0.0.1", 0)) for name in names}
        members = {
            name: Broker(name, Address(*bound[0].socket.getsockname()), limits=limits)
            for name, bound in listeners.items()
        }
        self._cluster = Cluster("test", members, links)
        for name in names:
            self._start(name, listeners[name])
        await self._linked()

    def _start(self, name: str, listeners: list[trio.SocketListener]) -> None:
        scope, ended = self._running[name] = trio.CancelScope(), trio.Event()

        async def run() -> None:
            with scope:
                await serve(self._cluster, name, listeners)
            ended.set()

        self._loop.nursery.start_soon(run)

    async def _stop(self, name: str) -> None:
        if name in self._running:
            scope, ended = self._running.pop(name)
            scope.cancel()
            await ended.wait()

    async def _restart(self, name: str) -> None:
        if name not in self._running:
            self._start(name, await listen(name, self._address(name)))
            await self._linked()

    async def _linked(self) -> None:
        with trio.move_on_after(_LINKING_TIMEOUT_SECONDS):
            for name in list(self._running):
                async with connect(self.url(name)) as client:
                    while not self._has_links((await client.status())["brokers"][name]):
                        await trio.sleep(0.01)
            return
        raise StartupError(f"the brokers did not link within {_LINKING_TIMEOUT_SECONDS:g} s")

    def _has_links(self, status: dict[str, Any]) -> bool:
        links = status["links"]
        return all(links[peer]["state"] != "down" for peer in links if peer in self._running)


class _Loop:
    """trio in a thread. trio's own `from_thread` would refuse a test that itself runs on trio."""

    def __init__(self) -> None:
        self._started = threading.Event()
        self._thread = threading.Thread(target=trio.run, args=(self._main,), daemon=True)
        self._thread.start()
        self._started.wait()

    def run(self, function: Callable[[], Awaitable[None]]) -> None:
        outcome: Future[None] = Future()

        async def call() -> None:
            try:
                await function()
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)
            finally:
                outcome.cancel()

        self._token.run_sync_soon(self.nursery.start_soon, call)
        outcome.result()

    def close(self) -> None:
        self._token.run_sync_soon(self.nursery.cancel_scope.cancel)
        self._thread.join()

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        async with trio.open_nursery() as self.nursery:
            self._started.set()
            await trio.sleep_forever()
