"""A real cluster inside your test's process, on free loopback ports.

    with contrada.testing.cluster("a", "b", "c") as brokers:
        with contrada.connect_sync(brokers.url("c")) as client:
            ...

The brokers run in a thread of their own, so the test may block, or use trio or asyncio.
"""

import contextlib
import dataclasses
import math
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from itertools import pairwise
from typing import Any, TypeVar

import trio

from contrada.client.faces import arguments
from contrada.client.faces.asynchronous import connect
from contrada.errors import Error, InputError, StartupError
from contrada.files.units import format_size, parse_duration, parse_size
from contrada.gateways.queues.serving import serve_queues
from contrada.protocol.address import Address
from contrada.protocol.limits import (
    DISK_RETENTION,
    EVENT_SIZE_CEILING,
    MEMORY_RETENTION,
    Limits,
    Retention,
)
from contrada.protocol.queues import ACK_TIMEOUT_SECONDS, MAX_TRIES
from contrada.router.server.accepting import listen
from contrada.router.server.broker import serve
from contrada.topology.cluster_schema import parse_name
from contrada.topology.model import Broker, Cluster, Link, Queue, User
from contrada.topology.permissions import guarded
from contrada.topology.shape import islands

__all__ = ["LocalCluster", "cluster"]

_Path = str | os.PathLike[str]
_Settings = TypeVar("_Settings", Limits, Retention)

_LINKING_TIMEOUT_SECONDS = 30.0


@contextlib.contextmanager
def cluster(
    *brokers: str,
    links: Iterable[tuple[str, str]] | None = None,
    limits: Mapping[str, Any] | None = None,
    data_dir: _Path | Mapping[str, _Path] | None = None,
    retention: Mapping[str, Any] | None = None,
    users: Mapping[str, Mapping[str, Any]] | None = None,
    queues: Mapping[str, Mapping[str, Any]] | None = None,
) -> Iterator["LocalCluster"]:
    """Start the named brokers, or else one, and wait until they are linked.

    Without `links`, they form a chain. `limits` and `retention` take the cluster file's keys, as
    it spells them or as plain numbers. Each broker logs to a folder of its name under `data_dir`;
    or else that maps some of the names to their folders.
    """
    names = _names(brokers)
    joined = _links(links, names)
    folders = _folders(data_dir, names)
    known = _users(users)
    kept = _queues(queues, names)
    chosen = _settings("limits", limits, Limits())
    if chosen.max_event_size > EVENT_SIZE_CEILING:
        raise InputError(f"limits.max_event_size is at most {format_size(EVENT_SIZE_CEILING)}")
    members = [
        Broker(
            name,
            limits=chosen,
            data_dir=arguments.path("data_dir", folders[name]) if name in folders else None,
            retention=_settings(
                "retention", retention, DISK_RETENTION if name in folders else MEMORY_RETENTION
            ),
        )
        for name in names
    ]
    with contextlib.closing(_Loop()) as loop:
        running = LocalCluster(loop)
        loop.run(lambda: running._start_all(members, joined, known, kept))
        yield running
    running._raise_failure()


class LocalCluster:
    """The brokers that `cluster` has started. If one fails by itself, leaving the block raises."""

    _cluster: Cluster

    def __init__(self, loop: "_Loop") -> None:
        self._loop = loop
        self._running: dict[str, tuple[trio.CancelScope, trio.Event]] = {}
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
            self._cluster = Cluster("test", members, links, users=users, queues=queues)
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
                    server = await nursery.start(serve, self._cluster, name, listeners)
                    await nursery.start(serve_queues, server)
                    self._running[name], started = (scope, ended), True
                    task_status.started()
        except Exception as error:
            if not started:
                raise _first(error) from None
            # Raised here, it would end the other brokers too, in a thread where no test sees it.
            self._failures.append(_first(error))
        finally:
            self._running.pop(name, None)
            ended.set()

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
                    async with connect(self.url(name), tls=False, token=token) as client:
                        while not self._agree((await client.status())["brokers"]):
                            self._raise_failure()
                            await trio.sleep(0.01)
                except Error:
                    self._raise_failure()
                    raise
            return
        raise StartupError(f"the brokers did not link within {_LINKING_TIMEOUT_SECONDS:g} s")

    def _agree(self, reports: dict[str, Any]) -> bool:
        """Whether these brokers have one tree, and all their links to running ones are up."""
        trees = {report["tree"] for report in reports.values()}
        return (
            len(trees) == 1
            and None not in trees
            and all(
                link["state"] != "down" and peer in reports
                for report in reports.values()
                for peer, link in report["links"].items()
                if peer in self._running
            )
        )

    def _raise_failure(self) -> None:
        if self._failures:
            raise self._failures.pop(0)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _names(brokers: tuple[object, ...]) -> list[str]:
    names: list[str] = []
    for name in brokers:
        if not isinstance(name, str):
            raise InputError(f"name each broker by itself, as in cluster('a', 'b'), not {name!r}")
        if name in names:
            raise InputError(f"the broker {name!r} is named twice")
        try:
            names.append(parse_name(name))
        except ValueError as error:
            raise InputError(str(error)) from None
    return names or ["local"]


def _links(links: Iterable[tuple[str, str]] | None, names: list[str]) -> tuple[Link, ...]:
    if isinstance(links, str) or not isinstance(links, Iterable | None):
        raise InputError(f"links is a list of pairs, as in [('a', 'b')], not {links!r}")
    joined: dict[frozenset[str], Link] = {}
    for pair in pairwise(names) if links is None else links:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not (is_pair and pair[0] != pair[1] and all(name in names for name in pair)):
            raise InputError(f"the link {pair!r} must be a pair of two of the brokers {names}")
        if frozenset(pair) in joined:
            raise InputError(f"the link {pair!r} is given twice")
        joined[frozenset(pair)] = Link(*pair)
    joint, *apart = islands(names, joined.values())
    if apart:
        raise InputError(f"no link joins {apart[0]} to {joint}: add one")
    return tuple(joined.values())


def _folders(data_dir: _Path | Mapping[str, _Path] | None, names: list[str]) -> Mapping[str, _Path]:
    if data_dir is None:
        return {}
    if not isinstance(data_dir, Mapping):
        return {name: arguments.path("data_dir", data_dir) / name for name in names}
    for name in data_dir:
        if name not in names:
            raise InputError(f"data_dir names {name!r}, which is not among the brokers {names}")
    return data_dir


def _users(given: Mapping[str, Mapping[str, Any]] | None) -> dict[str, User]:
    keys = {"token", "publish", "subscribe", "admin"}
    if not isinstance(given, Mapping | None):
        raise InputError("users maps each name to its keys, as in {'ops': {'token': 'secret'}}")
    users = {}
    for name, each in (given or {}).items():
        if not (isinstance(each, Mapping) and each.get("token") and keys.issuperset(each)):
            raise InputError(f"users.{name} takes a token, and perhaps publish, subscribe or admin")
        users[name] = User(
            name,
            arguments.token(each["token"]),
            guarded(arguments.as_filter(each.get("publish"))),
            guarded(arguments.as_filter(each.get("subscribe"))),
            arguments.flag("admin", each.get("admin", False)),
        )
    return users


def _queues(given: Mapping[str, Mapping[str, Any]] | None, names: list[str]) -> dict[str, Queue]:
    keys = {"broker", "filter", "ack_timeout", "max_tries"}
    if not isinstance(given, Mapping | None):
        raise InputError("queues maps each name to its keys, as in {'jobs': {'filter': 'n > 0'}}")
    queues = {}
    for name, each in (given or {}).items():
        _names((name,))
        if not (isinstance(each, Mapping) and "filter" in each and keys.issuperset(each)):
            raise InputError(
                f"queues.{name} takes a filter, and perhaps broker, ack_timeout or max_tries"
            )
        if (home := each.get("broker", names[0])) not in names:
            raise InputError(f"queues.{name} names {home!r}, which is not among {names}")
        timeout = each.get("ack_timeout", ACK_TIMEOUT_SECONDS)
        seconds = parse_duration(timeout) if isinstance(timeout, str) else timeout
        queues[name] = Queue(
            name,
            home,
            arguments.as_filter(each["filter"]),
            arguments.period("ack_timeout", seconds),
            arguments.count("max_tries", each.get("max_tries", MAX_TRIES), least=1),
        )
    return queues


def _settings(what: str, given: Mapping[str, Any] | None, defaults: _Settings) -> _Settings:
    keys = [field.name for field in dataclasses.fields(defaults)]
    if not isinstance(given, Mapping | None) or any(key not in keys for key in given or ()):
        raise InputError(f"{what} is a mapping that takes {', '.join(keys)}, not {given!r}")
    changes: dict[str, Any] = {}
    for key, value in (given or {}).items():
        name = f"{what}.{key}"
        if isinstance(getattr(defaults, key), float):
            seconds = parse_duration(value) if isinstance(value, str) else value
            changes[key] = float(arguments.seconds(name, seconds))
            if not 0 < changes[key] < math.inf:
                raise InputError(f"{name} must be finite and longer than 0 s, not {value!r}")
        else:
            is_text_size = isinstance(value, str) and key.endswith("_size")
            changes[key] = arguments.count(name, parse_size(value) if is_text_size else value, 1)
    return dataclasses.replace(defaults, **changes)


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
