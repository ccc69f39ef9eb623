"""A client of the broker in whose process it runs."""

from collections.abc import Awaitable, Callable
from typing import Unpack

from contrada.client.api.asynchronous import Connecting
from contrada.client.api.connect_options import ConnectOptions
from contrada.client.driving.client_socket import ClientSocket
from contrada.protocol.address import Address
from contrada.router.server.broker import Server


def dialler(
    server: Server, *, insider: bool = False
) -> Callable[[Address], Awaitable[ClientSocket]]:
    async def dial(_: Address) -> ClientSocket:
        return ClientSocket(server.attach(insider))

    return dial


def connect_locally(server: Server, **options: Unpack[ConnectOptions]) -> Connecting:
    """As `contrada.connect`. It has the rights of `token`, and never those of CONTRADA_TOKEN."""
    options["token"] = options.get("token") or ""
    return Connecting(server.address.url, options, dialler(server))
