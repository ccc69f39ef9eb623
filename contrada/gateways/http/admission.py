"""Whose request it is, and how many each user may have under way."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple, Unpack

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from contrada.client.api.asynchronous import Client
from contrada.client.api.connect_options import ConnectOptions
from contrada.covering.query import Query
from contrada.errors import DisconnectedError
from contrada.gateways.http.server.connection import Connection
from contrada.gateways.http.shutdown import Shutdown
from contrada.gateways.local import connect_locally
from contrada.protocol.event import Event
from contrada.router.core.transport.access import Access, DeniedError
from contrada.router.server.broker import Server
from contrada.router.server.lines import Caller
from contrada.topology.model import User

PermissionCheck = Callable[[Query, Event], bool]
"""Whether a user may still see an event that has waited for its query, perhaps through a reload."""


class Quota(NamedTuple):
    """How many of one kind each user may have at once."""

    kind: str
    most: int


REQUESTS = Quota("requests", 64)


class Admission:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.denied = 0
        self.shutdown = Shutdown()
        self._cluster, self._access = server.cluster, Access(server.cluster, server.name)
        self._under_way = Counter[tuple[str, Quota]]()

    @contextmanager
    def user(
        self, request: HTTPConnection, quota: Quota = REQUESTS, shown: str | None = None
    ) -> Iterator[User]:
        """The bearer of the request's token. Raises HTTPException if there is no such user.

        `shown` is a token that came otherwise than in the header.
        """
        user = self.identify(request, shown)
        key = (user.name, quota)
        if self._under_way[key] >= quota.most:
            raise HTTPException(
                429, f"a user may have {quota.most} {quota.kind} at once: end one, and try again"
            )
        self._under_way[key] += 1
        try:
            with Connection.of(request.scope).admitted():
                yield user
        finally:
            self._under_way[key] -= 1
            if not self._under_way[key]:
                del self._under_way[key]

    @asynccontextmanager
    async def client(
        self,
        request: HTTPConnection,
        name: str,
        quota: Quota = REQUESTS,
        shown: str | None = None,
        /,
        protocol: str = "http",
        **options: Unpack[ConnectOptions],
    ) -> AsyncIterator[Client]:
        """A client with the request's token, so that the broker alone decides what it sees."""
        with self.user(request, quota, shown):
            options |= {"token": shown or token_of(request), "name": name}
            caller = Caller(protocol, Connection.of(request.scope).address)
            async with connect_locally(self.server, caller, **options) as client:
                yield client

    def permission_check(
        self, request: HTTPConnection, shown: str | None = None
    ) -> PermissionCheck:
        before, first = self.identify(request, shown), self.server.cluster

        def may_still_see(query: Query, event: Event) -> bool:
            if (cluster := self.server.cluster) is first or not cluster.users:
                return True
            if (user := cluster.users.get(before.name)) is None:
                return False
            if event.removed:
                return True  # It shows only the key of a value that the user could see.
            if not (query._asked or before.visible or user.visible):
                return user.subscribe.matches(event._with_reserved())
            if (user.subscribe, user.visible) == (before.subscribe, before.visible):
                return True
            # What a SELECT has left out cannot be tested. The reader resumes, and the broker tests.
            raise DisconnectedError("this user's rights have changed: connect again")

        return may_still_see

    def identify(self, request: HTTPConnection, shown: str | None = None) -> User:
        token = shown or token_of(request)
        if (cluster := self.server.cluster) is not self._cluster:
            self._cluster, self._access = cluster, Access(cluster, self.server.name)
        try:
            return self._access.user_for(token, None)
        except DeniedError as error:
            self.denied += bool(token)
            reason = str(error) if token else "send a token, as Authorization: Bearer TOKEN"
            raise HTTPException(401, reason, {"www-authenticate": "Bearer"}) from None


def token_of(request: HTTPConnection) -> str:
    # Starlette reads headers as Latin-1, and a token may hold any character.
    header = request.headers.get("authorization", "").encode("latin-1").decode(errors="replace")
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
