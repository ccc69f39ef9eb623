"""A real cluster inside your test's process, on free loopback ports.

    with contrada.testing.cluster("a", "b", "c") as brokers:
        with contrada.connect_sync(brokers.url("c")) as client:
            ...

The brokers run in a thread of their own, so the test may block, or use trio or asyncio.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import trio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from contrada.client.asynchronous import connect
from contrada.errors import InputError, StartupError
from contrada.protocol.address import Address
from contrada.protocol.limits import Limits
from contrada.router.server.broker import listen, serve_on
from contrada.topology.model import Broker, Cluster, Link

__all__ = ["LocalCluster", "cluster"]

_LINKING_TIMEOUT_SECONDS = 30.0


class LocalCluster:
    """The brokers that `cluster` has started."""

    def __init__(self, portal: BlockingPortal, brokers: "_Brokers") -> None:
        self._portal = portal
        self._brokers = brokers

    def url(self, broker: str | None = None) -> str:
        """Where to connect to this broker, or to the first."""
        return self._brokers.address(broker or next(iter(self._brokers.cluster.brokers))).url

    def stop(self, broker: str) -> None:
        """End a broker abruptly, as a crash would."""
        self._portal.call(self._brokers.stop, broker)

    def start(self, broker: str) -> None:
        """Start a stopped broker on its old port, and wait until its links are up."""
        self._portal.call(self._brokers.restart, broker)


@contextlib.contextmanager
def cluster(
    *brokers: str,
    links: Iterable[tuple[str, str]] | None = None,
    limits: Mapping[str, Any] | None = None,
) -> Iterator[LocalCluster]:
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
    running = _run(names, tuple(Link(*pair) for pair in pairs), chosen)
    with start_blocking_portal("trio") as portal, contextlib.ExitStack() as stack:
        manager = portal.wrap_async_context_manager(running)
        started = manager.__enter__()
        # The test's own exception stays out of the nursery, which would wrap it in a group.
        stack.callback(manager.__exit__, None, None, None)
        portal.call(started.linked)
        yield LocalCluster(portal, started)


class _Brokers:
    def __init__(self, cluster: Cluster, nursery: trio.Nursery) -> None:
        self.cluster = cluster
        self._nursery = nursery
        self._running: dict[str, tuple[trio.CancelScope, trio.Event]] = {}

    def address(self, name: str) -> Address:
        broker = self.cluster.brokers.get(name)
        if broker is None or broker.address is None:
            raise InputError(f"there is no broker {name!r} among {list(self.cluster.brokers)}")
        return broker.address

    def start(self, name: str, listeners: list[trio.SocketListener]) -> None:
        scope, ended = self._running[name] = trio.CancelScope(), trio.Event()

        async def run() -> None:
            with scope:
                await serve_on(listeners, self.cluster, name)
            ended.set()

        self._nursery.start_soon(run)

    async def stop(self, name: str) -> None:
        self.address(name)
        if name in self._running:
            scope, ended = self._running.pop(name)
            scope.cancel()
            await ended.wait()

    async def restart(self, name: str) -> None:
        if name not in self._running:
            self.start(name, await listen(name, self.address(name)))
            await self.linked()

    async def linked(self) -> None:
        with trio.move_on_after(_LINKING_TIMEOUT_SECONDS):
            for name in list(self._running):
                async with connect(self.address(name).url) as client:
                    while not self._has_links((await client.status())["brokers"][name]):
                        await trio.sleep(0.01)
            return
        raise StartupError(f"the brokers did not link within {_LINKING_TIMEOUT_SECONDS:g} s")

    def _has_links(self, status: dict[str, Any]) -> bool:
        links = status["links"]
        return all(links[peer]["state"] != "down" for peer in links if peer in self._running)


@contextlib.asynccontextmanager
async def _run(
    names: list[str], links: tuple[Link, ...], limits: Limits
) -> AsyncIterator[_Brokers]:
    # Every port is bound before any broker starts, as each must know where the others are.
    listeners = {name: await listen(name, Address("127.0.0.1", 0)) for name in names}
    members = {
        name: Broker(name, Address(*bound[0].socket.getsockname()), limits=limits)
        for name, bound in listeners.items()
    }
    async with trio.open_nursery() as nursery:
        brokers = _Brokers(Cluster("test", members, links), nursery)
        for name in names:
            brokers.start(name, listeners[name])
        yield brokers
        nursery.cancel_scope.cancel()
