"""A client of the broker in whose process it runs."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Unpack

from contrada.client.api.asynchronous import Client, Connecting
from contrada.client.api.connect_options import ConnectOptions
from contrada.client.driving.client_socket import ClientSocket
from contrada.protocol.address import Address
from contrada.router.core.transport.access import ANYBODY
from contrada.router.server.broker import Server
from contrada.router.server.lines import Caller, own
from contrada.topology.model import Cluster, User
from contrada.topology.tokens import digest_of

_GATEWAY = own("a gateway")


def named_user(cluster: Cluster, name: str, token: str) -> User | None:
    """The broker judges only the token. A protocol that also gives a name must have it right."""
    if not cluster.users:
        return ANYBODY
    user = cluster.users.get(name)
    return user if user and digest_of(token) in [each.digest for each in user.tokens] else None


def dialler(
    server: Server, caller: Caller = _GATEWAY, *, insider: bool = False
) -> Callable[[Address], Awaitable[ClientSocket]]:
    async def dial(_: Address) -> ClientSocket:
        return ClientSocket(server.attach(caller, insider))

    return dial


@asynccontextmanager
async def connect_locally(
    server: Server, caller: Caller = _GATEWAY, **options: Unpack[ConnectOptions]
) -> AsyncIterator[Client]:
    """As `contrada.connect`. It has the rights of `token`, and never those of CONTRADA_TOKEN.

    If it is kicked it ends, since it is for the caller to come back.
    """
    options["token"] = options.get("token") or ""
    async with Connecting(server.address.url, options, dialler(server, caller)) as client:
        client._driver.session.ends_if_kicked = True
        yield client
