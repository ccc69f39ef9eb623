"""A client of the broker in whose process it runs."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Unpack

from contrada.client.driving.plug import Plug
from contrada.client.faces.asynchronous import Client
from contrada.client.faces.connect_options import ConnectOptions
from contrada.client.faces.connecting import open_driver
from contrada.protocol.address import Address
from contrada.router.server.broker import Server


def dialler(server: Server, *, insider: bool = False) -> Callable[[Address], Awaitable[Plug]]:
    async def dial(_: Address) -> Plug:
        return Plug(server.attach(insider))

    return dial


@contextlib.asynccontextmanager
async def connect_locally(
    server: Server, **options: Unpack[ConnectOptions]
) -> AsyncIterator[Client]:
    """As `contrada.connect`. It has the rights of `token`, and never those of CONTRADA_TOKEN."""
    options["token"] = options.get("token") or ""
    async with open_driver(server.address.url, dialler(server), **options) as driver:
        yield Client(driver)
