"""One HTTP connection, in any version, and the time that it may take.

- A request must make progress within every `PATIENCE_SECONDS`, or else its connection ends.
  Progress is to send a message, or `PIECE_SIZE` bytes of a long one. With HTTP/2, the progress of
  other requests does not count.
- A connection with no request under way ends after `IDLE_SECONDS`.
- A task that is already cancelled sends nothing. But a write is never cancelled half way, which
  would garble all that follows. It ends only with the connection.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import cast
from urllib.parse import unquote
from wsgiref.handlers import format_date_time

import trio
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from contrada.router.server.accepting import far_end
from contrada.router.server.descriptors import Inbound

MAX_ANONYMOUS_CONNECTIONS = 256
"""Those with no user's request under way. One more pushes the oldest out."""
MAX_HEAD_SIZE = 16 * 1024
PATIENCE_SECONDS = 15.0
"""For a request to arrive and be answered, and for each further piece of a stream."""
PIECE_SIZE = 64 * 1024
ANSWER_SECONDS = 10.0
"""For the cluster to answer, which leaves time to say that it has not."""
IDLE_SECONDS = 5.0

_MOMENT = 0.005
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)


class Connection:
    def __init__(self, inbound: Inbound, stream: trio.abc.Stream, app: ASGIApp) -> None:
        self.life = trio.CancelScope(relative_deadline=IDLE_SECONDS)
        """All work for it runs in this scope."""
        self.address = far_end(inbound.socket)
        self._inbound = inbound
        self._stream = stream
        self._app = app
        self._deadlines: dict[int, float] = {}
        """By the request's stream id. HTTP/1.1 has one request at a time, whose id is 0."""
        self._admitted = 0
        self._writing = trio.StrictFIFOLock()

    @staticmethod
    def of(scope: Scope) -> "Connection":
        return cast(Connection, scope["connection"])

    async def read(self) -> bytes:
        """Empty once the client has gone."""
        with suppress(*_BROKEN):
            return bytes(await self._stream.receive_some())
        return b""

    async def write(self, data: bytes) -> None:
        try:
            with trio.CancelScope(shield=True):
                if self._writing.locked():
                    await self._writing.acquire()
                else:
                    self._writing.acquire_nowait()  # This spares a turn of the scheduler.
                try:
                    for start in range(0, len(data), PIECE_SIZE):
                        if start:
                            self.note_progress()
                        await self._stream.send_all(data[start : start + PIECE_SIZE])
                finally:
                    self._writing.release()
        except _BROKEN:
            self.life.cancel()
        await trio.lowlevel.checkpoint_if_cancelled()

    async def answer(
        self,
        kind: str,
        method: bytes,
        target: bytes,
        headers: Sequence[tuple[bytes, bytes]],
        receive: Receive,
        send: Send,
        stream_id: int = 0,
    ) -> None:
        """Have the application answer one request. `kind` is the type of its ASGI scope."""
        path, _, query = target.partition(b"?")

        async def send_timed(message: Message) -> None:
            await trio.lowlevel.checkpoint_if_cancelled()
            if "status" in message:
                message["headers"] = [*message["headers"], (b"date", _date(int(time.time())))]
            if method == b"HEAD":
                message["body"] = b""
            await send(message)
            self.note_progress(stream_id)

        # h11 bounds only a head that comes in pieces, and h2 would end every stream for it.
        is_too_long = _head_size(method, target, headers) > MAX_HEAD_SIZE
        with self.timed(stream_id):
            scope = {
                "type": kind,
                "method": method.decode("latin-1"),
                "path": unquote(path),
                "query_string": query,
                "headers": list(headers),
                "connection": self,
                "note_progress": partial(self.note_progress, stream_id),
            }
            await (_refuse_head if is_too_long else self._app)(scope, receive, send_timed)

    def note_progress(self, stream_id: int = 0) -> None:
        if stream_id in self._deadlines:
            self._deadlines[stream_id] = trio.current_time() + PATIENCE_SECONDS
            # Moving a deadline is costly, and a quick request makes progress many times.
            if abs((deadline := min(self._deadlines.values())) - self.life.deadline) > _MOMENT:
                self.life.deadline = deadline

    @contextmanager
    def timed(self, stream_id: int = 0) -> Iterator[None]:
        """Meanwhile, a request is under way and must make progress."""
        self._deadlines[stream_id] = 0
        self.note_progress(stream_id)
        try:
            yield
        finally:
            del self._deadlines[stream_id]
            idle = trio.current_time() + IDLE_SECONDS
            self.life.deadline = min(self._deadlines.values(), default=idle)

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Meanwhile, anonymous connections cannot push it out, unless the broker is full."""
        self._admitted += 1
        self._inbound.admit()
        try:
            yield
        finally:
            self._admitted -= 1
            if not (self._admitted or self.life.cancel_called):
                self._inbound.become_pending()


@lru_cache(maxsize=1)
def _date(seconds: int) -> bytes:
    return format_date_time(seconds).encode()


def _head_size(method: bytes, target: bytes, headers: Sequence[tuple[bytes, bytes]]) -> int:
    """As HTTP/1.1 would write it."""
    lines = [b"%b %b HTTP/1.1" % (method, target), *map(b": ".join, headers), b""]
    return sum(len(line) + 2 for line in lines)


async def _refuse_head(scope: Scope, receive: Receive, send: Send) -> None:
    error = f"a request's URL and headers hold at most {MAX_HEAD_SIZE:,} bytes: send less"
    await JSONResponse({"error": error}, 431, {"connection": "close"})(scope, receive, send)
