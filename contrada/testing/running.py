"""Starting, stopping and waiting for the brokers of a test."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import trio

from contrada.client.api.asynchronous import connect
from contrada.errors import Error, InputError, StartupError
from contrada.gateways.queues.serving import serve_queues
from contrada.protocol.address import Address
from contrada.protocol.reasons import first_error
from contrada.router.server.accepting import listen
from contrada.router.server.broker import Server, serve
from contrada.testing import settings
from contrada.testing.loop import Loop
from contrada.testing.settings import Folder
from contrada.topology.model import Broker, Cluster, Link, Queue, User

_LINKING_TIMEOUT_SECONDS = 30.0
# Nothing can listen on port 0.
_NOWHERE = Address("127.0.0.1", 0)


@contextlib.contextmanager
def cluster(
    *brokers: str,
    links: Iterable[tuple[str, str]] | None = None,
    limits: Mapping[str, Any] | None = None,
    data_dir: Folder | Mapping[str, Folder] | None = None,
    retention: Mapping[str, Any] | None = None,
    users: Mapping[str, Mapping[str, Any]] | None = None,
    queues: Mapping[str, Mapping[str, Any]] | None = None,
    mirrors: Mapping[str, Any] | None = None,
) -> Iterator["LocalCluster"]:
    """Start the named brokers, or else one, and wait until they are linked.

    Without `links`, they form a chain. `limits` and `retention` take the cluster file's keys, as
    it spells them or as plain numbers. Each broker logs to a folder of its name under `data_dir`;
    or else that maps some of the names to their folders. `users` and `queues` are as in the file.
    `mirrors` maps a broker's name to its mirrors, as in the file, and needs `data_dir`.
    """
    names = settings.names(brokers)
    joined = settings.links(links, names)
    members = settings.brokers(names, limits, data_dir, retention)
    members = settings.with_mirrors(members, joined, mirrors)
    known, kept = settings.users(users), settings.queues(queues, names)
    with contextlib.closing(Loop()) as loop:
        running = LocalCluster(loop)
        loop.run(lambda: running._start_all(members, joined, known, kept))
        yield running
    running._raise_failure()


class LocalCluster:
    """The brokers that `cluster` has started. If one fails by itself, leaving the block raises."""

    _cluster: Cluster

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._running: dict[str, tuple[trio.CancelScope, trio.Event]] = {}
        self._serving: set[str] = set()
        """Those that have their logs, and serve their queues."""
        self._servers: dict[str, Server] = {}
        self._cut: set[Link] = set()
        self._failures: list[BaseException] = []

    def url(self, broker: str | None = None) -> str:
        """Where to connect to this broker, or to the first."""
        return self._address(next(iter(self._cluster.brokers)) if broker is None else broker).url

    def stop(self, broker: str) -> None:
        """End a broker abruptly, as a crash would."""
        self._address(broker)
        self._loop.run(lambda: self._stop(broker))

    def start(self, broker: str) -> None:
        """Start a stopped broker on its old port, and wait until the brokers agree on a tree."""
        self._address(broker)
        self._loop.run(lambda: self._restart(broker))

    def cut(self, one: str, other: str) -> None:
        """Take the link between two brokers down, and wait until both have noticed."""
        link = self._link(one, other)
        self._loop.run(lambda: self._rewire(self._cut | {link}))

    def heal(self, one: str, other: str) -> None:
        """Bring a link back, and wait until the brokers agree on a tree."""
        link = self._link(one, other)
        self._loop.run(lambda: self._rewire(self._cut - {link}))

    def _link(self, one: str, other: str) -> Link:
        for link in self._cluster.links:
            if (one, other) in ((link.dialler, link.listener), (link.listener, link.dialler)):
                return link
        raise InputError(f"there is no link between {one!r} and {other!r}")

    async def _rewire(self, cut: set[Link]) -> None:
        self._cut = cut
        for name in self._running:
            self._servers[name].reload(self._as_wired())
        await self._linked()

    def _as_wired(self) -> Cluster:
        """A link that is cut stays in the file, so that brokers wait for it, but leads nowhere."""
        links = (
            dataclasses.replace(each, via=_NOWHERE) if each in self._cut else each
            for each in self._cluster.links
        )
        return dataclasses.replace(self._cluster, links=tuple(links))

    def _address(self, name: str) -> Address:
        broker = self._cluster.brokers.get(name) if isinstance(name, str) else None
        if broker is None or broker.address is None:
            raise InputError(f"there is no broker {name!r} among {list(self._cluster.brokers)}")
        return broker.address

    async def _start_all(
        self,
        brokers: list[Broker],
        links: tuple[Link, ...],
        users: dict[str, User],
        queues: dict[str, Queue],
    ) -> None:
        # Every port is bound before any broker starts, as each must know where the others are.
        unused: dict[str, list[trio.SocketListener]] = {}
        try:
            members = {}
            for broker in brokers:
                bound = unused[broker.name] = await listen(broker.name, Address("127.0.0.1", 0))
                address = Address(*bound[0].socket.getsockname())
                members[broker.name] = dataclasses.replace(broker, address=address)
            self._cluster = Cluster(
                "test", members, links, users=users, queues=queues, limits=brokers[0].limits
            )
            for name in members:
                await self._loop.nursery.start(self._serve, name, unused.pop(name))
        finally:
            for [listener] in unused.values():
                listener.socket.close()
        await self._linked()

    async def _serve(
        self,
        name: str,
        listeners: list[trio.SocketListener] | None,
        task_status: trio.TaskStatus[None],
    ) -> None:
        scope, ended, started = trio.CancelScope(), trio.Event(), False
        try:
            with scope:
                async with trio.open_nursery() as nursery:
                    server = await nursery.start(serve, self._as_wired(), name, listeners)
                    self._servers[name] = server
                    # Its log may wait for mirrors that are started after it.
                    if self._cluster.brokers[name].mirrors:
                        nursery.start_soon(self._serve_queues, server, nursery)
                    else:
                        await self._serve_queues(server, nursery)
                    self._running[name], started = (scope, ended), True
                    task_status.started()
        except Exception as error:
            if not started:
                raise first_error(error) from None
            # Raised here, it would end the other brokers too, in a thread where no test sees it.
            self._failures.append(first_error(error))
        finally:
            self._running.pop(name, None)
            self._serving.discard(name)
            ended.set()

    async def _serve_queues(self, server: Server, nursery: trio.Nursery) -> None:
        await server.has_log.wait()
        await nursery.start(serve_queues, server)
        self._serving.add(server.name)

    async def _stop(self, name: str) -> None:
        if name in self._running:
            scope, ended = self._running[name]
            scope.cancel()
            await ended.wait()

    async def _restart(self, name: str) -> None:
        if name not in self._running:
            await self._loop.nursery.start(self._serve, name, None)
            await self._linked()

    async def _linked(self) -> None:
        token = self._cluster.insider_token
        with trio.move_on_after(_LINKING_TIMEOUT_SECONDS):
            for name in list(self._running):
                try:
                    async with connect(
                        self.url(name), tls=False, token=token, learn_brokers=False
                    ) as client:
                        while not self._agree((await client.status())["brokers"]):
                            self._raise_failure()
                            await trio.sleep(0.01)
                except Error:
                    self._raise_failure()
                    raise
            return
        raise StartupError(f"the brokers did not link within {_LINKING_TIMEOUT_SECONDS:g} s")

    def _agree(self, reports: dict[str, Any]) -> bool:
        """Whether these brokers have one tree, and their links to running ones are up or cut."""
        trees = {report["tree"] for report in reports.values()}
        cut = [{link.dialler, link.listener} for link in self._cut]
        return (
            len(trees) == 1
            and None not in trees
            and all(
                link["state"] == "down"
                if {name, peer} in cut
                else link["state"] != "down" and peer in reports
                for name, report in reports.items()
                for peer, link in report["links"].items()
                if peer in self._running
            )
            and all(self._is_mirrored(name, each["mirrors"]) for name, each in reports.items())
        )

    def _is_mirrored(self, name: str, mirrors: dict[str, Any]) -> bool:
        """One with a mirror that is stopped may be unable to go on, so it is not waited for."""
        in_sync = all(each["state"] == "in sync" for each in mirrors.values())
        is_cut_off = any(name in (link.dialler, link.listener) for link in self._cut)
        lacks_one = is_cut_off or not mirrors.keys() <= self._running.keys()
        return (in_sync and name in self._serving) or lacks_one

    def _raise_failure(self) -> None:
        if self._failures:
            raise self._failures.pop(0)
