"""The socket of a gateway's caller, with or without TLS. It is read only while that is wanted."""

import contextlib
import socket
from collections.abc import Callable

import trio

from contrada.errors import TlsError
from contrada.protocol.tls import Tls
from contrada.router.server.outlet import Outlet

_READ_SIZE = 64 * 1024
_ROOM = 128 * 1024


class _Outlet(Outlet):
    def __init__(
        self,
        sock: socket.socket,
        tls: Tls | None,
        nursery: trio.Nursery,
        on_room: Callable[[], None],
    ) -> None:
        super().__init__(sock, tls, nursery)
        self._on_room = on_room
        self._was_full = False

    def flush(self) -> None:
        super().flush()
        was_full, self._was_full = self._was_full, bool(self.unsent_bytes)
        if was_full and not self._was_full:
            self._on_room()


class CallerSocket:
    def __init__(
        self,
        sock: socket.socket,
        tls: Tls | None,
        on_bytes: Callable[[bytes], None],
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called when there is room to send again, and at the end."""
        self.has_ended = False
        self.failure: Exception | None = None
        self.heard_at = trio.current_time()
        self._socket = sock
        self._tls = tls
        self._on_bytes = on_bytes
        self._on_change = on_change
        self._is_wanted = True
        self._is_closing = False
        self._paused = trio.lowlevel.ParkingLot()

    @property
    def room(self) -> int:
        """How many more bytes should be sent for now."""
        return _ROOM - self._outlet.unsent_bytes

    @property
    def is_paused(self) -> bool:
        return not self._is_wanted

    def want_bytes(self, is_wanted: bool) -> None:
        if is_wanted and self._paused:
            self._paused.unpark_all()
            self.heard_at = trio.current_time()
        self._is_wanted = is_wanted

    def send(self, data: bytes) -> None:
        if self.has_ended or self._is_closing:
            return
        self._outlet.write(data)
        self._outlet.flush()

    def close_soon(self) -> None:
        if not (self.has_ended or self._is_closing):
            self._is_closing = True
            self._outlet.close_soon()
            self._outlet.flush()
            self.want_bytes(True)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Until it ends. It is closed then."""
        try:
            async with trio.open_nursery() as nursery:
                self._outlet = _Outlet(self._socket, self._tls, nursery, self._on_change)
                task_status.started()
                with contextlib.suppress(OSError):
                    await self._read()
                nursery.cancel_scope.cancel()
        finally:
            self.has_ended = True
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
            self._on_change()

    async def _read(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            while not (self._is_wanted or self._is_closing):
                await self._paused.park()
            try:
                if not (data := self._socket.recv(_READ_SIZE)):
                    return
            except BlockingIOError:
                continue
            self.heard_at = trio.current_time()
            if not self._is_closing and (data := self._decrypt(data)):
                self._on_bytes(data)

    def _decrypt(self, data: bytes) -> bytes:
        if not self._tls:
            return data
        try:
            return self._tls.decrypt(data)
        except TlsError as error:
            self.failure = error
            raise
        finally:
            if self._tls.has_output:
                self._outlet.flush()
