"""The writing side of one socket. A single task writes, so frames never interleave."""

import contextlib
import math

import trio

from contrada.protocol.limits import MAX_FRAME_SIZE
from contrada.protocol.wire import Compressor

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
        self._compressor: Compressor | None = None
        self._plain_count = 0

    def compress(self) -> None:
        """All that is written from now on."""
        self._compressor, self._plain_count = Compressor(), len(self._unsent)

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
                count = self._plain_count or len(self._unsent)
                compressor = None if self._plain_count else self._compressor
                data = b"".join(self._unsent[:count])
                del self._unsent[:count]
                self._plain_count = 0
                await self.stream.send_all(compressor.wrap(data) if compressor else data)
                self.unsent_bytes -= len(data)
            await self.stream.send_eof()
