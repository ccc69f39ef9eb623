"""A broker's open sockets: reading them into the router, and writing what it sends."""

import logging
import socket
from collections.abc import Callable
from itertools import count

import trio

from contrada.errors import TlsError
from contrada.protocol import wire
from contrada.protocol.limits import MAX_FRAME_SIZE
from contrada.protocol.reasons import os_reason
from contrada.protocol.tls import FIRST_BYTE, Tls
from contrada.router.core import inputs
from contrada.router.core.router import Router
from contrada.router.server.descriptors import Descriptors, Inbound
from contrada.router.server.outlet import MAX_UNSENT_TO_CLIENT, Outlet

logger = logging.getLogger("contrada.broker")

_READ_SIZE = 256 * 1024
# So few writes cost less than a turn of the scheduler, which might gather more for each.
_FLUSHED_AT_ONCE = 3
_BACKLOG_SECONDS = 0.02
_NEEDS_TLS = "this broker uses TLS: give its ca.pem as tls=, --ca or CONTRADA_CA"


class Sockets:
    def __init__(
        self, router: Router, descriptors: Descriptors, step: Callable[[inputs.Input], None]
    ) -> None:
        self._descriptors = descriptors
        self.follow(router)
        self._step = step
        self._outlets: dict[int, Outlet] = {}
        self._unflushed: dict[Outlet, None] = {}
        self._flusher = trio.lowlevel.ParkingLot()
        # One serves every socket, as what is read is dealt with before the next read.
        self._read_buffer = memoryview(bytearray(_READ_SIZE))
        self._numbers = count()
        self._open: set[trio.Event] = set()

    def follow(self, router: Router) -> None:
        """Serve this router. Any earlier one has closed its connections."""
        self._context, self._connections = router.parts.context, router.parts.connections

    # Writing

    def write(self, connection: int, data: bytes) -> None:
        (outlet := self._outlets[connection]).write(data)
        self._unflushed[outlet] = None
        if (known := self._connections.by_number.get(connection)) and known.byte_totals:
            known.byte_totals.sent += len(data)

    def close(self, connection: int) -> None:
        (outlet := self._outlets.pop(connection)).close_soon()
        self._unflushed[outlet] = None

    def flush_soon(self) -> None:
        """Flush a few sockets now, or many once all that are ready have been read."""
        if len(self._unflushed) > _FLUSHED_AT_ONCE:
            self._flusher.unpark_all()
        elif self._unflushed:
            self._flush()

    async def keep_flushing(self) -> None:
        """Runs after every socket that was ready has been read, so each gets one write for all."""
        while True:
            self._flush()
            await self._flusher.park()

    def _flush(self) -> None:
        outlets, self._unflushed = self._unflushed, {}
        for outlet in outlets:
            outlet.flush()

    # Reading

    async def converse(
        self,
        sock: socket.socket,
        address: str,
        tls: Tls | None,
        dialled: str | None = None,
        certified: str | None = None,
        inbound: Inbound | None = None,
        protocol: str = "native",
    ) -> None:
        """Serve a socket until it ends, and close it."""
        number = next(self._numbers)
        sock.setblocking(False)
        self._open.add(closed := trio.Event())
        try:
            async with trio.open_nursery() as nursery:
                outlet = self._outlets[number] = Outlet(sock, tls, nursery)
                self._step(inputs.Connected(number, address, dialled, protocol))
                if certified:
                    self._step(inputs.Certified(number, certified))
                try:
                    self._step(inputs.Disconnected(number, await self._read(number, sock, inbound)))
                finally:
                    if inbound and inbound.eviction:
                        self._step(inputs.HandshakeFailed(number, inbound.eviction))
                    outlet.flush()
                    nursery.cancel_scope.cancel()
        finally:
            self._open.remove(closed)
            closed.set()
            trio.lowlevel.notify_closing(sock)
            sock.close()

    async def until_closed(self) -> None:
        """Wait for the end of those that are open now."""
        for closed in list(self._open):
            await closed.wait()

    async def _read(self, number: int, sock: socket.socket, inbound: Inbound | None) -> str:
        """Returns why the socket ended. trio's own reads would each take a buffer and a turn."""
        reader, buffer, is_first = wire.FrameReader(), self._read_buffer, inbound is not None
        waiting_bytes, connection = 0, self._connections.by_number.get(number)
        while True:
            while waiting_bytes >= _READ_SIZE and connection and connection.backlog:
                await trio.sleep(_BACKLOG_SECONDS)
            await trio.lowlevel.wait_readable(sock)
            try:
                data: bytes | memoryview = buffer[: sock.recv_into(buffer)]
            except BlockingIOError:
                continue
            except OSError as error:
                return os_reason(error)
            if not data:
                return "the connection was closed"
            if not (connection and (outlet := self._outlets.get(number))):
                continue
            reader.max_size = self._connections.max_frame_size(connection)
            if outlet.unsent_bytes > MAX_UNSENT_TO_CLIENT and reader.max_size < MAX_FRAME_SIZE:
                logger.warning("%s: cut off a client that reads no answers", self._context.name)
                return "it reads no answers"
            lack_of_room = self._descriptors.refusal() if inbound and inbound.is_pending else None
            try:
                data = self._decrypt(number, outlet, data, is_first) if outlet.tls else data
            except TlsError as error:
                self._step(inputs.HandshakeFailed(number, str(error)))
            else:
                self._step(inputs.Received(number, reader.feed(data), lack_of_room))
            is_first = False
            waiting_bytes = waiting_bytes + len(data) if connection.backlog else 0
            if inbound and inbound.is_pending and connection.role:
                inbound.hold(0 if connection.has_reserved_room else 1)
            elif inbound and inbound.is_pending and connection.closed:
                inbound.mark_refused()

    def _decrypt(
        self, number: int, outlet: Outlet, data: bytes | memoryview, is_first: bool
    ) -> bytes:
        tls = outlet.tls
        assert tls
        if is_first and data[0] != FIRST_BYTE:
            # So that it can read why it is refused.
            outlet.tls = None
            raise TlsError(_NEEDS_TLS)
        was_established = tls.established
        plain = tls.decrypt(data)
        if tls.established and not was_established:
            self._step(inputs.Certified(number, tls.certified_name))
        if tls.has_output:
            self._unflushed[outlet] = None
        return plain
