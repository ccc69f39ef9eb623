"""Listening, and taking connections for as long as there are descriptors for them."""

import errno
import logging
import math
import resource
import socket
from collections.abc import Awaitable, Callable

import trio

from contrada.errors import StartupError
from contrada.protocol.address import Address
from contrada.protocol.reasons import os_reason

logger = logging.getLogger("contrada.broker")

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_RETRY_SECONDS = 0.1
_INCIDENT_SECONDS = 60.0


async def listen(name: str, address: Address) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(address.port, host=address.host)
    except OSError as error:
        raise StartupError(f"{name} cannot listen on {address}: {os_reason(error)}") from None


async def accept_forever(
    name: str,
    listeners: list[trio.SocketListener],
    converse: Callable[[trio.SocketStream], Awaitable[None]],
) -> None:
    """trio's own loop logs a traceback ten times a second while descriptors are short."""

    async def serve(stream: trio.SocketStream) -> None:
        async with stream:
            await converse(stream)

    async def accept(listener: trio.SocketListener) -> None:
        quiet_until = -math.inf
        async with listener:
            while True:
                try:
                    nursery.start_soon(serve, await listener.accept())
                except OSError as error:
                    if error.errno not in _SHORTAGES:
                        raise
                    if trio.current_time() >= quiet_until:
                        quiet_until = trio.current_time() + _INCIDENT_SECONDS
                        logger.error(
                            "%s: new connections must wait: %s: raise ulimit -n, or lower "
                            "limits.max_connections",
                            name,
                            os_reason(error),
                        )
                    await trio.sleep(_RETRY_SECONDS)

    async with trio.open_nursery() as nursery:
        for listener in listeners:
            nursery.start_soon(accept, listener)


def within_file_limit(connections: int, share: float) -> int:
    """So many, or else this share of the descriptors, leaving some for users, links and the log."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return connections if files == resource.RLIM_INFINITY else min(connections, int(files * share))


def unwrap(stream: trio.SocketStream) -> socket.socket:
    return socket.socket(fileno=stream.socket.detach())


def far_end(stream: trio.SocketStream) -> str:
    try:
        return str(Address(*stream.socket.getpeername()[:2]))
    except OSError:
        return "an unknown address"
