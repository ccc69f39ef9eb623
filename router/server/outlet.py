"""The writing side of one socket.

What the kernel takes at once needs no task. Only the rest gets one, and while that runs nothing
else is sent, so frames never interleave.
"""

import contextlib
import socket

import trio

from contrada.protocol.limits import MAX_FRAME_SIZE
from contrada.protocol.tls import Tls

# Events are paced by their window and routes by the size of the table. So only a client that
# keeps asking, and never reads the answers, gets here.
MAX_UNSENT_TO_CLIENT = 4 * MAX_FRAME_SIZE

_GRACE_SECONDS = 2.0


class Outlet:
    def __init__(self, sock: socket.socket, tls: Tls | None, nursery: trio.Nursery) -> None:
        """`nursery` is the connection's own. A failure to write is the reader's to report."""
        self.unsent_bytes = 0
        self.tls = tls
        self._socket = sock
        self._nursery = nursery
        self._frames: list[bytes] = []
        self._draining = False
        self._closing = False

    def write(self, frame: bytes) -> None:
        """Buffer an encoded frame until the next `flush`."""
        self._frames.append(frame)
        self.unsent_bytes += len(frame)

    def close_soon(self) -> None:
        """Leave the other side time to read our last words: a reset could destroy them."""
        self._closing = True
        self._nursery.cancel_scope.deadline = trio.current_time() + _GRACE_SECONDS

    def flush(self) -> None:
        """Send what is buffered, unless a task is already sending."""
        if self._draining:
            return
        data = self.tls.encrypt(self._take()) if self.tls else self._take()
        if rest := self._send(data):
            self._draining = True
            if not self._nursery.cancel_scope.cancel_called:
                self._nursery.start_soon(self._drain, rest)
        elif self._closing:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    async def _drain(self, rest: bytes | memoryview) -> None:
        while rest:
            await trio.lowlevel.wait_writable(self._socket)
            rest = self._send(rest)
        self._draining = False
        self.flush()

    def _take(self) -> bytes:
        data = b"".join(self._frames)
        self._frames.clear()
        self.unsent_bytes = 0
        return data

    def _send(self, data: bytes | memoryview) -> bytes | memoryview:
        """Returns what the kernel had no room for."""
        try:
            sent = self._socket.send(data) if data else 0
        except BlockingIOError:
            return data
        except OSError:
            return b""
        return memoryview(data)[sent:] if sent < len(data) else b""
