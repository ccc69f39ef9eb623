"""A broker: the router, driven by trio's sockets and clock."""

import logging
import math
import socket
import time
from contextlib import AsyncExitStack, closing
from itertools import count

import trio

from contrada.errors import FileError, StartupError
from contrada.protocol import wire
from contrada.protocol.address import Address
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import MAX_FRAME_SIZE
from contrada.protocol.reasons import os_reason
from contrada.router.core.effects import Close, Compress, Dial, Effect, Load, Log, Send, Stop, Store
from contrada.router.core.log import History
from contrada.router.core.router import Router
from contrada.router.disk_log import DiskLog
from contrada.router.server.outlet import MAX_UNSENT_TO_CLIENT, Outlet
from contrada.topology.model import Cluster

logger = logging.getLogger("contrada.broker")

_DIAL_TIMEOUT_SECONDS = 5.0
_READ_SIZE = 256 * 1024
# So few writes cost less than a turn of the scheduler, which might gather more for each.
_FLUSHED_AT_ONCE = 3
_LONGEST_LOG_LINE = 500


async def serve(
    cluster: Cluster,
    name: str,
    listeners: list[trio.SocketListener] | None = None,
    *,
    task_status: trio.TaskStatus[Address] = trio.TASK_STATUS_IGNORED,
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
        disk, history = None, History.empty(microseconds(time.time()))
        if broker.data_dir:
            disk = stack.enter_context(closing(DiskLog.open(broker.data_dir, broker.retention)))
            history = disk.begin_epoch(cluster.name, name, microseconds(time.time()))
        nursery = await stack.enter_async_context(trio.open_nursery())
        server = _Server(cluster, name, history, nursery)
        nursery.start_soon(server.keep_time)
        nursery.start_soon(server.keep_flushing)
        if disk:
            nursery.start_soon(server.work_disk, disk)
        task_status.started(Address(address.host, listeners[0].socket.getsockname()[1]))
        await trio.serve_listeners(server.converse, listeners, handler_nursery=nursery)


async def listen(name: str, address: Address) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(address.port, host=address.host)
    except OSError as error:
        raise StartupError(f"{name} cannot listen on {address}: {os_reason(error)}") from None


def _now() -> Instant:
    return Instant(trio.current_time(), time.time())


class _Server:
    def __init__(
        self, cluster: Cluster, name: str, history: History, nursery: trio.Nursery
    ) -> None:
        self._cluster = cluster
        self._name = name
        self._nursery = nursery
        self._router = Router(cluster, name, history, _now())
        self._outlets: dict[int, Outlet] = {}
        self._unflushed: dict[Outlet, None] = {}
        self._flusher = trio.lowlevel.ParkingLot()
        # One serves every socket, as what is read is dealt with before the next read.
        self._read_buffer = memoryview(bytearray(_READ_SIZE))
        self._numbers = count()
        self._alarm = trio.CancelScope()
        # One commit is under way at a time, and each reader has only a few loads.
        self._disk_jobs, self._next_disk_job = trio.open_memory_channel[Store | Load](math.inf)

    async def keep_time(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._router.deadline) as self._alarm:
                await trio.sleep_forever()
            self._carry_out(self._router.tick(_now()))

    async def keep_flushing(self) -> None:
        """Runs after every socket that was ready has been read, so each gets one write for all."""
        while True:
            self._flush()
            await self._flusher.park()

    def _flush(self) -> None:
        outlets, self._unflushed = self._unflushed, {}
        for outlet in outlets:
            outlet.flush()

    async def work_disk(self, disk: DiskLog) -> None:
        """A failure to write refuses the publishers. A failure to read ends the broker."""
        async for job in self._next_disk_job:
            if isinstance(job, Load):
                floor, entries = await trio.to_thread.run_sync(
                    disk.load, job.sequence, job.microseconds
                )
                self._carry_out(self._router.loaded(job.request, floor, entries, _now()))
                continue
            try:
                floor = await trio.to_thread.run_sync(disk.store, job.entries, job.microseconds)
            except FileError as error:
                self._carry_out(self._router.store_failed(str(error), _now()))
            else:
                self._carry_out(self._router.stored(floor, _now()))

    async def converse(self, stream: trio.SocketStream, dialled: str | None = None) -> None:
        number, address = next(self._numbers), _far_end(stream)
        # trio's own calls would each cost a trip through its scheduler, and a buffer.
        with socket.socket(fileno=stream.socket.detach()) as plug:
            plug.setblocking(False)
            try:
                async with trio.open_nursery() as nursery:
                    outlet = self._outlets[number] = Outlet(plug, nursery)
                    self._carry_out(self._router.connected(number, address, _now(), dialled))
                    reason = await self._read(number, plug)
                    self._carry_out(self._router.disconnected(number, reason, _now()))
                    outlet.flush()
                    nursery.cancel_scope.cancel()
            finally:
                trio.lowlevel.notify_closing(plug)

    async def _read(self, number: int, plug: socket.socket) -> str:
        """Feed the router until the socket ends, and return why it did."""
        reader, buffer = wire.FrameReader(), self._read_buffer
        while True:
            await trio.lowlevel.wait_readable(plug)
            try:
                size = plug.recv_into(buffer)
            except BlockingIOError:
                continue
            except OSError as error:
                return os_reason(error)
            if not size:
                return "the connection was closed"
            if outlet := self._outlets.get(number):
                reader.max_size = self._router.max_frame_size(number)
                if outlet.unsent_bytes > MAX_UNSENT_TO_CLIENT and reader.max_size < MAX_FRAME_SIZE:
                    logger.warning("%s: cut off a client that reads no answers", self._name)
                    return "it reads no answers"
                self._carry_out(self._router.received(number, reader.feed(buffer[:size]), _now()))

    async def _dial(self, peer: str) -> None:
        via = self._router.parts.peers.by_name[peer].settings.via
        address = via or self._cluster.brokers[peer].address
        assert address is not None, "the cluster file lets nobody dial a broker with no address"
        try:
            with trio.fail_after(_DIAL_TIMEOUT_SECONDS):
                stream = await trio.open_tcp_stream(*address)
        except (OSError, trio.TooSlowError) as error:
            cause = os_reason(error) if isinstance(error, OSError) else "no answer"
            reason = f"cannot reach {address}: {cause}"
            self._carry_out(self._router.dial_failed(peer, reason, _now()))
        else:
            await self.converse(stream, peer)

    def _carry_out(self, effects: list[Effect]) -> None:
        # A frame that goes to many is encoded once. `effects` keeps each alive, so ids are unique.
        encoded: dict[int, bytes] = {}
        for effect in effects:
            match effect:
                case Send():
                    if (data := encoded.get(key := id(effect.frame))) is None:
                        data = encoded[key] = wire.encode(effect.frame)
                    (outlet := self._outlets[effect.connection]).write(data)
                    self._unflushed[outlet] = None
                case Close():
                    (outlet := self._outlets.pop(effect.connection)).close_soon()
                    self._unflushed[outlet] = None
                case Dial():
                    self._nursery.start_soon(self._dial, effect.peer)
                case Compress():
                    self._outlets[effect.connection].compress()
                case Store() | Load():
                    self._disk_jobs.send_nowait(effect)
                case Stop():
                    raise StartupError(_one_line(effect.reason))
                case Log():
                    level = logging.getLevelNamesMapping()[effect.level.upper()]
                    logger.log(level, "%s: %s", self._name, _one_line(effect.message))
        if len(self._unflushed) > _FLUSHED_AT_ONCE:
            self._flusher.unpark_all()
        elif self._unflushed:
            self._flush()
        if (deadline := self._router.deadline) < self._alarm.deadline:
            self._alarm.deadline = deadline


def _far_end(stream: trio.SocketStream) -> str:
    try:
        return str(Address(*stream.socket.getpeername()[:2]))
    except OSError:
        return "an unknown address"


def _one_line(message: str) -> str:
    """Messages quote what others sent, which must not forge log lines or drive a terminal."""
    return "".join(c if c.isprintable() else " " for c in message[:_LONGEST_LOG_LINE])
