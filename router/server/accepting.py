"""Listening, and taking connections for as long as there are descriptors for them."""

import errno
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing

import trio

from contrada.errors import StartupError
from contrada.protocol.address import Address
from contrada.protocol.reasons import os_reason
from contrada.router.server.descriptors import Descriptors, Inbound, Port

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_RETRY_SECONDS = 0.1


async def listen(name: str, address: Address) -> list[trio.SocketListener]:
    """Bind an address, or raise StartupError. `name` says who wanted to."""
    try:
        return await trio.open_tcp_listeners(address.port, host=address.host)
    except OSError as error:
        raise StartupError(f"{name} cannot listen on {address}: {os_reason(error)}") from None


async def accept_forever(
    descriptors: Descriptors,
    listeners: list[trio.SocketListener],
    converse: Callable[[Inbound], Awaitable[None]],
    max_pending: int | None = None,
) -> None:
    """Serve each connection in a task of its own.

    trio's own loop would log a traceback ten times a second while descriptors are short.
    """
    descriptors.ports.append(port := Port(max_pending))

    async def serve(inbound: Inbound) -> None:
        with closing(inbound), inbound.scope:
            await converse(inbound)

    async def accept(listener: trio.SocketListener) -> None:
        async with listener:
            while True:
                try:
                    stream = await listener.accept()
                except OSError as error:
                    if error.errno not in _SHORTAGES:
                        raise
                    descriptors.warn(f"new connections must wait ({os_reason(error)})")
                    await trio.sleep(_RETRY_SECONDS)
                else:
                    (inbound := Inbound(unwrap(stream), descriptors, port)).become_pending()
                    nursery.start_soon(serve, inbound)
                    await descriptors.make_room()

    async with trio.open_nursery() as nursery:
        for listener in listeners:
            nursery.start_soon(accept, listener)


def unwrap(stream: trio.SocketStream) -> socket.socket:
    """The plain socket, for those who read and write without trio's help."""
    return socket.socket(fileno=stream.socket.detach())


def far_end(sock: socket.socket) -> str:
    """The other side's address."""
    try:
        return str(Address(*sock.getpeername()[:2]))
    except OSError:
        return "an unknown address"
