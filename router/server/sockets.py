"""A broker's open sockets: reading them into the router, and writing what it sends."""

import socket
from collections.abc import Callable
from functools import partial
from itertools import count

import trio

from contrada.errors import TlsError
from contrada.protocol import wire
from contrada.protocol.instant import Instant
from contrada.protocol.limits import MAX_FRAME_SIZE
from contrada.protocol.reasons import os_reason
from contrada.protocol.tls import FIRST_BYTE, Tls
from contrada.router.core.effects import Effect, Log
from contrada.router.core.router import Router
from contrada.router.core.transport.strangers import Strangers
from contrada.router.server.descriptors import Descriptors, Guest
from contrada.router.server.outlet import MAX_UNSENT_TO_CLIENT, Outlet

_READ_SIZE = 256 * 1024
# So few writes cost less than a turn of the scheduler, which might gather more for each.
_FLUSHED_AT_ONCE = 3
_BACKLOG_SECONDS = 0.02
_NEEDS_TLS = "this broker uses TLS: give its ca.pem as tls=, --ca or CONTRADA_CA"
_CROWDED = "too many connections are in their handshake, for the limit on open files (ulimit -n)"


class Sockets:
    def __init__(
        self,
        router: Router,
        descriptors: Descriptors,
        now: Callable[[], Instant],
        carry_out: Callable[[list[Effect]], None],
    ) -> None:
        self._descriptors = descriptors
        self._router = router
        self._now = now
        self._carry_out = carry_out
        self._outlets: dict[int, Outlet] = {}
        self._unflushed: dict[Outlet, None] = {}
        self._flusher = trio.lowlevel.ParkingLot()
        # One serves every socket, as what is read is dealt with before the next read.
        self._read_buffer = memoryview(bytearray(_READ_SIZE))
        self._numbers = count()
        self._open: dict[int, tuple[trio.CancelScope, trio.Event]] = {}
        # Those that are refused stay here for as long as they keep their sockets.
        self._strangers: Strangers[int] = Strangers()

    # Writing

    def write(self, connection: int, data: bytes) -> None:
        (outlet := self._outlets[connection]).write(data)
        self._unflushed[outlet] = None

    def compress(self, connection: int) -> None:
        self._outlets[connection].compress()

    def close(self, connection: int) -> None:
        (outlet := self._outlets.pop(connection)).close_soon()
        self._unflushed[outlet] = None

    def flush_soon(self) -> None:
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
        plug: socket.socket,
        address: str,
        tls: Tls | None,
        dialled: str | None = None,
        certified: str | None = None,
        guest: Guest | None = None,
    ) -> None:
        """Serve a socket until it ends, and close it."""
        number, router = next(self._numbers), self._router
        plug.setblocking(False)
        closed = trio.Event()
        try:
            async with trio.open_nursery() as nursery:
                self._open[number] = nursery.cancel_scope, closed
                outlet = self._outlets[number] = Outlet(plug, tls, nursery)
                self._carry_out(router.connected(number, address, self._now(), dialled))
                router.certified(number, certified)
                if guest:
                    self._note_stranger(number, guest)
                reason = await self._read(number, plug, guest)
                self._carry_out(router.disconnected(number, reason, self._now()))
                outlet.flush()
                nursery.cancel_scope.cancel()
        finally:
            self._strangers.discard(number)
            self._open.pop(number, None)
            closed.set()
            trio.lowlevel.notify_closing(plug)
            plug.close()

    def _note_stranger(self, number: int, guest: Guest) -> None:
        guest.push_out = partial(self._push_out, number)
        room = 2 * self._router.parts.context.limits.max_handshakes
        if (oldest := self._strangers.add(number, room)) is not None:
            self._push_out(oldest)

    def _push_out(self, number: int) -> None:
        self._strangers.discard(number)
        self._carry_out(self._router.not_secured(number, _CROWDED, self._now()))
        if number in self._open:
            self._open[number][0].cancel()

    async def until_closed(self) -> None:
        """Wait for the end of those that are open now."""
        for _, closed in list(self._open.values()):
            await closed.wait()

    async def _read(self, number: int, plug: socket.socket, guest: Guest | None) -> str:
        """Returns why the socket ended. trio's own reads would each take a buffer and a turn."""
        reader, buffer, is_first = wire.FrameReader(), self._read_buffer, guest is not None
        waiting_bytes = 0
        while True:
            while waiting_bytes >= _READ_SIZE and self._router.has_backlog(number):
                await trio.sleep(_BACKLOG_SECONDS)
            await trio.lowlevel.wait_readable(plug)
            try:
                data: bytes | memoryview = buffer[: plug.recv_into(buffer)]
            except BlockingIOError:
                continue
            except OSError as error:
                return os_reason(error)
            if not data:
                return "the connection was closed"
            if (outlet := self._outlets.get(number)) is None:
                continue
            reader.max_size = self._router.max_frame_size(number)
            if outlet.unsent_bytes > MAX_UNSENT_TO_CLIENT and reader.max_size < MAX_FRAME_SIZE:
                self._carry_out([Log("warning", "cut off a client that reads no answers")])
                return "it reads no answers"
            if is_stranger := number in self._strangers:
                self._router.lacks_room(number, self._descriptors.refusal())
            try:
                data = self._decrypt(number, outlet, data, is_first) if outlet.tls else data
            except TlsError as error:
                self._carry_out(self._router.not_secured(number, str(error), self._now()))
            else:
                self._carry_out(self._router.received(number, reader.feed(data), self._now()))
            is_first = False
            waiting_bytes = waiting_bytes + len(data) if self._router.has_backlog(number) else 0
            if guest and is_stranger and self._router.has_admitted(number):
                self._strangers.discard(number)
                guest.hold(0 if self._router.has_reserved_room(number) else 1)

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
            self._router.certified(number, tls.certified_name)
        if tls.has_output:
            self._unflushed[outlet] = None
        return plain
