"""The writing side of one socket. A single task writes, so frames never interleave."""

import contextlib
import math

import trio

from contrada.protocol.limits import MAX_FRAME_SIZE

# Events are paced by their window and routes by the size of the table. So only a client that
# keeps asking, and never reads the answers, gets here.
MAX_UNSENT_TO_CLIENT = 4 * MAX_FRAME_SIZE

_GRACE_SECONDS = 2.0


class Outlet:
    def __init__(self, stream: trio.SocketStream) -> None:
        self.stream = stream
        self.scope = trio.CancelScope()
        self.unsent_bytes = 0
        self._unsent: list[bytes] = []
        self._wake = trio.Event()

    def write(self, data: bytes) -> None:
        self._unsent.append(data)
        self.unsent_bytes += len(data)
        self._wake.set()

    def close_soon(self) -> None:
        """Leave the other side time to read our last words: a reset could destroy them."""
        self.scope.deadline = min(self.scope.deadline, trio.current_time() + _GRACE_SECONDS)
        self._wake.set()

    async def write_forever(self) -> None:
        """Send all that is ready at each waking. A failure is the reader's to report."""
        with contextlib.suppress(trio.BrokenResourceError):
            while self._unsent or self.scope.deadline == math.inf:
                if not self._unsent:
                    self._wake = trio.Event()
                    await self._wake.wait()
                    continue
                data = b"".join(self._unsent)
                self._unsent.clear()
                await self.stream.send_all(data)
                self.unsent_bytes -= len(data)
            await self.stream.send_eof()
