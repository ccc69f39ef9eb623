"""Accepting HTTP connections, choosing their version, and closing them."""

import logging

import trio
from starlette.types import ASGIApp

from contrada.gateways.http.server.connection import MAX_ANONYMOUS_CONNECTIONS, Connection
from contrada.gateways.http.server.http1 import serve_http1
from contrada.gateways.http.server.http2 import Http2
from contrada.router.server.accepting import accept_forever
from contrada.router.server.broker import Server
from contrada.router.server.descriptors import Inbound

logger = logging.getLogger("contrada.http")

_LINGER_SECONDS = 2.0


async def serve_connections(
    server: Server, app: ASGIApp, listeners: list[trio.SocketListener]
) -> None:
    async def converse(inbound: Inbound) -> None:
        tcp = trio.SocketStream(trio.socket.from_stdlib_socket(inbound.socket))
        context = server.credentials and server.credentials.serving_http
        tls = context and trio.SSLStream(tcp, context, server_side=True, https_compatible=True)
        connection = Connection(inbound, tls or tcp, app)

        async def close_at_the_end() -> None:
            """A write is shielded from cancellation, but fails on a closed socket."""
            try:
                await trio.sleep_forever()
            finally:
                tcp.socket.close()

        with connection.life:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(close_at_the_end)
                if tls:
                    with connection.timed():
                        await tls.do_handshake()
                if tls and tls.selected_alpn_protocol() == "h2":
                    await Http2(connection).serve()
                else:
                    await serve_http1(connection)
                # To close with bytes unread is a reset, which could destroy our last answer.
                connection.life.relative_deadline = _LINGER_SECONDS
                await tcp.send_eof()
                while await tcp.receive_some():
                    pass
                connection.life.cancel()

    async def converse_or_drop(inbound: Inbound) -> None:
        try:
            await converse(inbound)
        except* Exception as errors:  # They may come in one group with a cancellation.
            # A broken connection or malformed input is the sender's affair.
            logger.debug("%s: dropped an HTTP connection: %r", server.name, errors)

    await accept_forever(server.descriptors, listeners, converse_or_drop, MAX_ANONYMOUS_CONNECTIONS)
