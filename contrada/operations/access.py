"""How a command reaches a broker."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from contrada.client.api.blocking import SyncClient, connect_sync
from contrada.client.api.connect_options import ConnectOptions, authority
from contrada.protocol.client_list import OPERATOR


@dataclass(frozen=True, slots=True)
class Access:
    """All that it takes to connect: `contrada.connect(access.urls, **access.options)`."""

    urls: list[str]
    ca: str | None = None
    token: str | None = field(default=None, repr=False)

    @property
    def options(self) -> ConnectOptions:
        return {"tls": authority(self.ca), "token": self.token}

    def as_operator(self) -> AbstractContextManager[SyncClient]:
        """Under the name that lets an admin past bans, and into a broker that is retiring."""
        return connect_sync(self.urls, **self.options | {"name": OPERATOR})
