"""A broker: the router, driven by trio's sockets and clock."""

import errno
import logging
import math
import os
import socket
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from importlib.metadata import version
from typing import Any

import trio

from contrada.errors import FileError, StartupError
from contrada.files.database import file_error, make_folder
from contrada.protocol import wire
from contrada.protocol.address import Address
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.reasons import os_reason
from contrada.protocol.tls import Tls
from contrada.router.core import effects
from contrada.router.core.effects import Effect, Load, Store
from contrada.router.core.logs.log import no_history
from contrada.router.core.router import Router
from contrada.router.core.surveys import reports
from contrada.router.disk_log import DiskLog
from contrada.router.server.accepting import accept_forever, far_end, listen, unwrap
from contrada.router.server.descriptors import Descriptors, Guest
from contrada.router.server.lines import Lines
from contrada.router.server.sockets import Sockets
from contrada.topology.changes import check_reloadable
from contrada.topology.credentials import Credentials, credentials_of
from contrada.topology.model import Broker, Cluster

logger = logging.getLogger("contrada.broker")

_DIAL_TIMEOUT_SECONDS = 5.0
# A replay then takes about a third of the time.
_STEP_SECONDS = 0.006
_LONGEST_LOG_LINE = 500
_WENT_BACK = "was restored, copied or cut short: subscriptions from before now will get a gap"


async def serve(
    cluster: Cluster,
    name: str,
    listeners: list[trio.SocketListener] | None = None,
    *,
    task_status: "trio.TaskStatus[Server]" = trio.TASK_STATUS_IGNORED,
) -> None:
    """Run one broker of the cluster until cancelled. It has started once it listens.

    It binds its own address, unless it is given `listeners`. Either way it closes them.
    """
    broker = cluster.brokers[name]
    address = broker.listen or broker.address
    if address is None:
        raise StartupError(f"broker {name} has neither an address nor listen")
    async with AsyncExitStack() as stack:
        listeners = listeners or await listen(name, address)
        for listener in listeners:
            stack.callback(listener.socket.close)
        credentials = credentials_of(cluster, name)
        disk = _open_log(broker)
        started = microseconds(time.time())
        history = no_history(started)
        if disk:
            history = stack.enter_context(closing(disk)).begin_epoch(cluster.name, name, started)
            if disk.went_back:
                logger.warning("%s: the log in %s %s", name, broker.data_dir, _WENT_BACK)
            if disk.trouble:
                logger.error("%s: publishers will be refused for now: %s", name, disk.trouble)
        nursery = await stack.enter_async_context(trio.open_nursery())
        address = Address(address.host, listeners[0].socket.getsockname()[1])
        router = Router(cluster, name, history, _now())
        server = Server(router, address, credentials, disk, nursery)
        task_status.started(server)
        await accept_forever(server.descriptors, listeners, server._accept)


def _open_log(broker: Broker) -> DiskLog | None:
    if (folder := broker.data_dir) is None:
        return None
    try:
        # Events are for those whom the cluster file lets see them.
        make_folder(folder, mode=0o700)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        message = (
            f"{broker.name} cannot keep its data in {folder}: {os_reason(error)}. Set data_dir "
            "(--data-dir without a file) to a folder that it can write, or to none for memory"
        )
        raise file_error(message, error) from None
    return DiskLog.open(folder, broker.retention)


def _now() -> Instant:
    # In this order, a pause between the two cannot put the log's clock ahead.
    return Instant(wall=time.time(), steady=trio.current_time())


class Server:
    """A running broker, for the rest of its process. Use it only from trio's thread."""

    def __init__(
        self,
        router: Router,
        address: Address,
        credentials: Credentials | None,
        disk: DiskLog | None,
        nursery: trio.Nursery,
    ) -> None:
        self.cluster = router.parts.context.cluster
        self.name = router.parts.context.name
        self.address = address
        self.reloaded = trio.Event()
        """Each reload sets it, and puts a new one here."""
        self.on_note: Callable[[effects.Note], None] = lambda note: None
        self.imports = router.parts.border.imports
        """Where each peer's gateway keeps its part of the status."""
        self.unread_payloads = router.parts.unread_payloads
        self._disk = disk
        self._nursery = nursery
        self._router = router
        self._router.parts.context.facts["version"] = version("contrada")
        self._router.parts.context.step_seconds = _STEP_SECONDS
        self._use(credentials)
        self.descriptors = Descriptors(self.cluster, self.name)
        self._sockets = Sockets(self._router, self.descriptors, _now, self._carry_out)
        self.lines = Lines(self._router, _now, self._carry_out)
        self._alarm = trio.CancelScope()
        self._drained = trio.Event()
        # One commit is under way at a time, and each reader has only a few loads.
        self._disk_jobs, self._next_disk_job = trio.open_memory_channel[Store | Load](math.inf)
        nursery.start_soon(self._keep_time)
        nursery.start_soon(self._sockets.keep_flushing)
        if disk:
            nursery.start_soon(self._work_disk, disk)

    @property
    def trouble(self) -> str | None:
        return reports.trouble(self._router.parts)

    def status(self) -> dict[str, Any]:
        """This broker's own part of the cluster's status."""
        return self._router.status()

    @property
    def knows_demand(self) -> bool:
        """False while its publishers are told that everything is wanted, for want of knowing."""
        return self._router.parts.certainty.is_sure

    def hybrid_seconds(self) -> float:
        """The time on which the brokers agree. Setting a clock back does not slow it."""
        return self._router.parts.context.hybrid_clock.read(_now()) / 1e6

    def is_logging(self, publisher: str) -> bool:
        return any(origin.is_logging(publisher) for origin in self._router.parts.origins)

    def next_number(self, publisher: str, priority: int) -> int:
        return self._router.parts.origins[priority].next_number(publisher)

    def has_lost_log(self, broker: str, since: float) -> bool:
        """As far as the cluster remembers. `since` is by trio's clock."""
        return self._router.parts.membership.has_lost_log(broker, since)

    def knows(self, broker: str) -> bool:
        """Whether it is in this broker's file, or has been heard of from others."""
        return broker in self.cluster.brokers or broker in self._router.parts.membership.records

    def attach(self, insider: bool = False) -> socket.socket:
        """A connection from within the process. It needs no TLS, but a token unless `insider`."""
        if not insider and (refusal := self.descriptors.refusal()):
            raise ConnectionError(refusal)
        ours, theirs = socket.socketpair()
        (guest := Guest(ours, self.descriptors, None)).hold(0 if insider else 2)

        async def converse() -> None:
            with closing(guest):
                certified = self.name if insider else None
                await self._sockets.converse(ours, "a gateway", None, certified=certified)

        self._nursery.start_soon(converse)
        return theirs

    def reload(self, cluster: Cluster, credentials: Credentials | None = None) -> None:
        """Take these up, or raise and change nothing. Without `credentials`, it reads them anew."""
        check_reloadable(self.cluster, cluster, self.name)
        self._use(credentials or credentials_of(cluster, self.name))
        self.cluster = cluster
        self.descriptors.follow_file(cluster)
        if self._disk:
            self._disk.retention = cluster.brokers[self.name].retention
        self._carry_out(self._router.reconfigure(cluster, _now()))
        self.reloaded.set()
        self.reloaded = trio.Event()

    async def drain(self) -> None:
        """Hand over what is on its way, and send everyone away. It can then be cancelled."""
        self._carry_out(self._router.drain(_now()))
        await self._drained.wait()
        await self._sockets.until_closed()

    def _use(self, credentials: Credentials | None) -> None:
        self.credentials = credentials
        expiry = reports.timestamp(credentials.expires_at) if credentials else None
        self._router.parts.context.facts["certificate_expires_at"] = expiry

    async def _keep_time(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._router.deadline) as self._alarm:
                await trio.sleep_forever()
            self._carry_out(self._router.tick(_now()))

    async def _work_disk(self, disk: DiskLog) -> None:
        """A failure to write refuses the publishers. A failure to read ends the broker."""
        async for job in self._next_disk_job:
            if isinstance(job, Load):
                floor, entries = await trio.to_thread.run_sync(disk.load, job)
                self._carry_out(self._router.loaded(job.request, floor, entries, _now()))
                continue
            try:
                floor = await trio.to_thread.run_sync(disk.store, job)
            except FileError as error:
                self._carry_out(self._router.store_failed(str(error), _now()))
            else:
                self._carry_out(self._router.stored(floor, _now()))

    async def _accept(self, guest: Guest) -> None:
        tls = Tls(self.credentials.accepting) if self.credentials else None
        await self._sockets.converse(guest.plug, far_end(guest.plug), tls, guest=guest)

    async def _dial(self, peer: str, address: Address) -> None:
        try:
            with trio.fail_after(_DIAL_TIMEOUT_SECONDS):
                stream = await trio.open_tcp_stream(*address)
        except (OSError, trio.TooSlowError) as error:
            cause = os_reason(error) if isinstance(error, OSError) else "no answer"
            reason = f"cannot reach {address}: {cause}"
            self._carry_out(self._router.dial_failed(peer, reason, _now()))
        else:
            tls = Tls(self.credentials.dialling, dials=address.host) if self.credentials else None
            await self._sockets.converse(unwrap(stream), str(address), tls, peer)

    def _carry_out(self, due: list[Effect]) -> None:
        # A frame that goes to many is encoded once. The list keeps each alive, so ids are unique.
        encoded: dict[int, bytes] = {}
        for effect in due:
            match effect:
                case effects.Send():
                    if effect.connection < 0:
                        self.lines.takers[effect.connection](effect.frame)
                        continue
                    if (data := encoded.get(key := id(effect.frame))) is None:
                        data = encoded[key] = wire.encode(effect.frame)
                    self._sockets.write(effect.connection, data)
                case effects.Close() if effect.connection < 0:
                    del self.lines.takers[effect.connection]
                case effects.Close():
                    self._sockets.close(effect.connection)
                case effects.Dial():
                    self._nursery.start_soon(self._dial, effect.peer, self._way_to(effect.peer))
                case effects.Compress():
                    self._sockets.compress(effect.connection)
                case Store() | Load():
                    self._disk_jobs.send_nowait(effect)
                case effects.Note():
                    self.on_note(effect)
                case effects.Drained():
                    self._drained.set()
                case effects.Stop():
                    raise StartupError(_one_line(effect.reason))
                case effects.Log():
                    level = logging.getLevelNamesMapping()[effect.level.upper()]
                    logger.log(level, "%s: %s", self.name, _one_line(effect.message))
        self._sockets.flush_soon()
        if (deadline := self._router.deadline) < self._alarm.deadline:
            self._alarm.deadline = deadline

    def _way_to(self, peer: str) -> Address:
        via = self._router.parts.peers.by_name[peer].settings.via
        address = via or self._router.parts.context.cluster.brokers[peer].address
        assert address is not None, "the cluster file lets nobody dial a broker with no address"
        return address


def _one_line(message: str) -> str:
    """Messages quote what others sent, which must not forge log lines or drive a terminal."""
    return "".join(c if c.isprintable() else " " for c in message[:_LONGEST_LOG_LINE])
