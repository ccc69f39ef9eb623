"""How a command reaches a broker."""

from dataclasses import dataclass, field

from contrada.client.api.connect_options import ConnectOptions, authority


@dataclass(frozen=True, slots=True)
class Access:
    """All that it takes to connect: `contrada.connect(access.urls, **access.options)`."""

    urls: list[str]
    ca: str | None = None
    token: str | None = field(default=None, repr=False)

    @property
    def options(self) -> ConnectOptions:
        return {"tls": authority(self.ca), "token": self.token}
