"""Clients that are kept from one POST to the next.

A new one has to advertise to the whole cluster first, and takes a place in every bookmark.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf

import trio

from contrada.client.api.asynchronous import Client, Connecting
from contrada.client.api.connect_options import ConnectOptions
from contrada.errors import Error
from contrada.gateways.http.line_socket import LineSocket
from contrada.protocol.address import Address
from contrada.router.core.features.client_list import ClientList
from contrada.router.core.features.quotas import Quotas
from contrada.router.server.broker import Server

_IDLE_SECONDS = 30.0
_MAX_IDLE = 64

_Kept = tuple[Client, trio.CancelScope]


class ClientPool:
    def __init__(self, server: Server, nursery: trio.Nursery) -> None:
        self._server = server
        self._nursery = nursery
        self._idle: dict[_Kept, str] = {}
        """Each with its token."""

    @asynccontextmanager
    async def lend(self, token: str, name: str, address: str) -> AsyncIterator[Client]:
        """A client for the caller alone. What it leaves unacknowledged is not sent again."""
        client, life = kept = self._take(token) or await self._nursery.start(self._keep, token)
        life.deadline = inf
        try:
            with self._server.feature(ClientList).visit(_line(client), name, "http", address):
                yield client
        finally:
            if client.events_unacknowledged or len(self._idle) >= _MAX_IDLE:
                life.cancel()
            else:
                life.deadline = trio.current_time() + _IDLE_SECONDS
                self._idle[kept] = token

    def was_slowed(self, client: Client, seconds: float) -> bool:
        """Whether its events have waited for their user's quota in so long."""
        return self._server.feature(Quotas).was_slowed(_line(client), seconds)

    def _take(self, token: str) -> _Kept | None:
        for client, life in [kept for kept, own in reversed(self._idle.items()) if own == token]:
            del self._idle[client, life]
            if client.connected and not life.cancel_called:
                return client, life
            life.cancel()
        return None

    async def _dial(self, _: Address) -> LineSocket:
        return LineSocket(self._server.lines)

    async def _keep(self, token: str, task_status: "trio.TaskStatus[_Kept]") -> None:
        is_lent = False
        try:
            options: ConnectOptions = {"token": token, "name": "http", "close_timeout": 0}
            async with Connecting(self._server.address.url, options, self._dial) as client:
                client._driver.session.ends_if_kicked = True
                with trio.move_on_after(_IDLE_SECONDS) as life:
                    is_lent = True
                    task_status.started((client, life))
                    await trio.sleep_forever()
                self._idle.pop((client, life), None)
        except Error:
            # The borrower has told of whatever was left unacknowledged.
            if not is_lent:
                raise


def _line(client: Client) -> int | None:
    return sock.line if isinstance(sock := client._driver.sock, LineSocket) else None


async def flush(client: Client) -> None:
    """As `client.flush`, for one that was lent. It does not wait if the broker has answered."""
    if isinstance(sock := client._driver.sock, LineSocket):
        sock.deliver()
    if client.events_unacknowledged:
        await client.flush()
