"""A broker: the router, driven by trio's sockets and clock."""

import logging
import secrets
import time
from itertools import count

import trio

from contrada.errors import StartupError
from contrada.protocol import wire
from contrada.protocol.address import Address
from contrada.protocol.limits import MAX_FRAME_SIZE
from contrada.protocol.reasons import os_reason
from contrada.router.core.effects import Close, Dial, Effect, Instant, Log, Send
from contrada.router.core.router import Router
from contrada.router.server.outlet import MAX_UNSENT_TO_CLIENT, Outlet
from contrada.topology.model import Cluster

logger = logging.getLogger("contrada.broker")

_DIAL_TIMEOUT_SECONDS = 5.0
_READ_SIZE = 256 * 1024
_LONGEST_LOG_LINE = 500


async def serve(
    cluster: Cluster, name: str, *, task_status: trio.TaskStatus[Address] = trio.TASK_STATUS_IGNORED
) -> None:
    """Run one broker of the cluster until cancelled. It has started once it listens."""
    broker = cluster.brokers[name]
    address = broker.listen or broker.address
    if address is None:
        raise StartupError(f"broker {name} has neither an address nor listen")
    listeners = await listen(name, address)
    task_status.started(Address(address.host, listeners[0].socket.getsockname()[1]))
    await serve_on(listeners, cluster, name)


async def listen(name: str, address: Address) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(address.port, host=address.host)
    except OSError as error:
        raise StartupError(f"{name} cannot listen on {address}: {os_reason(error)}") from None


async def serve_on(listeners: list[trio.SocketListener], cluster: Cluster, name: str) -> None:
    """As `serve`, on sockets that are already bound. It closes them."""
    async with trio.open_nursery() as nursery:
        server = _Server(cluster, name, nursery)
        nursery.start_soon(server.keep_time)
        await trio.serve_listeners(server.converse, listeners, handler_nursery=nursery)


def _now() -> Instant:
    return Instant(trio.current_time(), time.time())


class _Server:
    def __init__(self, cluster: Cluster, name: str, nursery: trio.Nursery) -> None:
        self._cluster = cluster
        self._name = name
        self._nursery = nursery
        self._router = Router(cluster, name, secrets.randbits(63), _now())
        self._outlets: dict[int, Outlet] = {}
        self._numbers = count()
        self._alarm = trio.CancelScope()

    async def keep_time(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._router.deadline) as self._alarm:
                await trio.sleep_forever()
            self._carry_out(self._router.tick(_now()))

    async def converse(self, stream: trio.SocketStream, dialled: str | None = None) -> None:
        number = next(self._numbers)
        outlet = self._outlets[number] = Outlet(stream)
        self._carry_out(self._router.connected(number, _far_end(stream), _now(), dialled))
        async with stream:
            with outlet.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(outlet.write_forever)
                    reason = await self._read(number, stream)
                    self._carry_out(self._router.disconnected(number, reason, _now()))

    async def _read(self, number: int, stream: trio.SocketStream) -> str:
        """Feed the router until the socket ends, and return why it did."""
        reader = wire.FrameReader()
        try:
            while data := await stream.receive_some(_READ_SIZE):
                if outlet := self._outlets.get(number):
                    reader.max_size = self._router.max_frame_size(number)
                    if outlet.unsent_bytes > MAX_UNSENT_TO_CLIENT and (
                        reader.max_size < MAX_FRAME_SIZE
                    ):
                        logger.warning("%s: cut off a client that reads no answers", self._name)
                        return "it reads no answers"
                    self._carry_out(self._router.received(number, reader.feed(data), _now()))
        except trio.BrokenResourceError as error:
            return os_reason(error)
        return "the connection was closed"

    async def _dial(self, peer: str) -> None:
        address = self._cluster.brokers[peer].address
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
        for effect in effects:
            match effect:
                case Send():
                    self._outlets[effect.connection].write(wire.encode(effect.frame))
                case Close():
                    self._outlets.pop(effect.connection).close_soon()
                case Dial():
                    self._nursery.start_soon(self._dial, effect.peer)
                case Log():
                    level = logging.getLevelNamesMapping()[effect.level.upper()]
                    logger.log(level, "%s: %s", self._name, _one_line(effect.message))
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
