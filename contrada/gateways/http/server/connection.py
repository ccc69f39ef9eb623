"""One HTTP connection, in any version, and the time that it may take.

- A request must make progress within every `PATIENCE_SECONDS`, or else its connection ends. With
  HTTP/2, the progress of other requests does not count.
- A connection with no request under way ends after `IDLE_SECONDS`.
- A write is never cancelled half way, which would garble all that follows. It ends only with the
  connection.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import cast
from urllib.parse import unquote
from wsgiref.handlers import format_date_time

import trio
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from contrada.router.server.descriptors import Inbound

MAX_ANONYMOUS_CONNECTIONS = 256
"""Those with no user's request under way. One more pushes the oldest out."""
MAX_HEAD_SIZE = 16 * 1024
PATIENCE_SECONDS = 15.0
"""For a request to arrive and be answered, and for each further piece of a stream."""
ANSWER_SECONDS = 10.0
"""For the cluster to answer, which leaves time to say that it has not."""
IDLE_SECONDS = 5.0

_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)


class Connection:
    def __init__(self, inbound: Inbound, stream: trio.abc.Stream, app: ASGIApp) -> None:
        self.life = trio.CancelScope(relative_deadline=IDLE_SECONDS)
        """All work for it runs in this scope."""
        self._inbound = inbound
        self._stream = stream
        self._app = app
        self._deadlines: dict[object, float] = {}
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
                async with self._writing:
                    await self._stream.send_all(data)
        except _BROKEN:
            self.life.cancel()
        await trio.lowlevel.checkpoint_if_cancelled()

    async def answer(
        self,
        kind: str,
        method: bytes,
        target: bytes,
        headers: Iterable[tuple[bytes, bytes]],
        receive: Receive,
        send: Send,
    ) -> None:
        """Have the application answer one request. `kind` is the type of its ASGI scope."""
        path, _, query = target.partition(b"?")

        async def send_timed(message: Message) -> None:
            if "status" in message:
                date = format_date_time(time.time()).encode()
                message["headers"] = [*message["headers"], (b"date", date)]
            if method == b"HEAD":
                message["body"] = b""
            await send(message)
            note_progress()

        with self.timed() as note_progress:
            scope = {
                "type": kind,
                "method": method.decode("latin-1"),
                "path": unquote(path),
                "query_string": query,
                "headers": list(headers),
                "connection": self,
                "note_progress": note_progress,
            }
            await self._app(scope, receive, send_timed)

    @contextmanager
    def timed(self) -> Iterator[Callable[[], None]]:
        """Gives a function with which a request notes its progress."""

        def note_progress() -> None:
            self._deadlines[request] = trio.current_time() + PATIENCE_SECONDS
            self.life.deadline = min(self._deadlines.values())

        request = object()
        note_progress()
        try:
            yield note_progress
        finally:
            del self._deadlines[request]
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
