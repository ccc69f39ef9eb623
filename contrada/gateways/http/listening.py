"""HTTP connections, bounded in number and time.

hypercorn speaks the protocol on each one. Its own accept loop is not used, since that cannot count
connections, change certificates, or give up on a peer that does not read.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from starlette.types import ASGIApp, Scope

from contrada.gateways.http import http2
from contrada.router.server.accepting import accept_forever
from contrada.router.server.broker import Server
from contrada.router.server.descriptors import Guest

logger = logging.getLogger("contrada.http")

MAX_ANONYMOUS_CONNECTIONS = 256
"""Those with no user's request under way. One more pushes the oldest out."""
PATIENCE_SECONDS = 15.0
"""For a request to arrive and be answered, and for each further piece of a stream."""
ANSWER_SECONDS = 10.0
"""For the cluster to answer, which leaves time to say that it has not."""

_PARTING_SECONDS = 2.0
_IDLE_SECONDS = 5.0
_MAX_HEAD_SIZE = 16 * 1024
_MAX_HTTP2_STREAMS = 100


class Connection:
    def __init__(self, guest: Guest, anonymous: dict["Connection", None]) -> None:
        self.stream = trio.SocketStream(trio.socket.from_stdlib_socket(guest.plug))
        self._guest = guest
        self._deadlines: dict[object, float] = {}
        self._anonymous = anonymous
        self._admitted = 0
        self._is_over = False
        self._alarm = trio.CancelScope()
        self._become_anonymous()
        self._set_alarm()
        guest.push_out = self._end

    @staticmethod
    def of(scope: Scope) -> "Connection":
        return cast(Connection, scope["state"]["connection"])

    @contextmanager
    def timed(self) -> Iterator[Callable[[], None]]:
        """For a request to note its progress. With HTTP/2, that of others does not count."""

        def note_progress() -> None:
            self._deadlines[request] = trio.current_time() + PATIENCE_SECONDS
            self._set_alarm()

        request = object()
        note_progress()
        try:
            yield note_progress
        finally:
            del self._deadlines[request]
            self._set_alarm()

    def _set_alarm(self) -> None:
        if not self._is_over:
            idle = trio.current_time() + PATIENCE_SECONDS
            self._alarm.deadline = min(self._deadlines.values(), default=idle)

    def end_soon(self) -> None:
        """Its peer has a moment to read the last words."""
        self._is_over = True
        self._alarm.deadline = trio.current_time() + _PARTING_SECONDS

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Meanwhile, strangers cannot push it out, unless the broker is full."""
        self._admitted += 1
        self._guest.admit()
        self._anonymous.pop(self, None)
        try:
            yield
        finally:
            self._admitted -= 1
            if not (self._admitted or self._is_over):
                self._become_anonymous()

    async def end_when_overdue(self, work: trio.CancelScope) -> None:
        try:
            with self._alarm:
                await trio.sleep_forever()
        finally:
            self._end()
            work.cancel()

    def _become_anonymous(self) -> None:
        self._guest.become_stranger()
        self._anonymous[self] = None
        if len(self._anonymous) > MAX_ANONYMOUS_CONNECTIONS:
            next(iter(self._anonymous))._end()

    def _end(self) -> None:
        self._is_over = True
        self._anonymous.pop(self, None)
        self._alarm.cancel()
        # hypercorn shields its writes from cancellation, but they fail on a closed socket.
        self.stream.socket.close()


async def serve_connections(
    server: Server, app: ASGIApp, listeners: list[trio.SocketListener]
) -> None:
    wrapped, config, context = ASGIWrapper(cast(Any, app)), _config(), WorkerContext(None)
    anonymous: dict[Connection, None] = {}
    http2.install()

    async def converse(guest: Guest) -> None:
        try:
            connection = Connection(guest, anonymous)
        except OSError:
            return  # It is gone already.
        stream: Any = connection.stream
        if credentials := server.credentials:
            stream = trio.SSLStream(
                stream, credentials.serving_http, server_side=True, https_compatible=True
            )
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(connection.end_when_overdue, nursery.cancel_scope)
                await TCPServer(wrapped, config, context, {"connection": connection}, stream).run()
                nursery.cancel_scope.cancel()
        except Exception as error:
            # hypercorn raises all sorts on malformed input, which is the sender's affair.
            logger.debug("%s: dropped an HTTP connection: %r", server.name, error)

    await accept_forever(server.descriptors, listeners, converse)


def _config() -> Config:
    config = Config()
    config.accesslog = config.errorlog = None
    config.include_server_header = False
    config.keep_alive_timeout = _IDLE_SECONDS
    config.h11_max_incomplete_size = config.h2_max_header_list_size = _MAX_HEAD_SIZE
    config.h2_max_concurrent_streams = _MAX_HTTP2_STREAMS
    # Past this, hypercorn ends an HTTP/2 connection with all its streams.
    config.keep_alive_max_requests = sys.maxsize
    return config
