"""How a command reaches a broker."""

from dataclasses import dataclass, field

from contrada.client.faces.connecting import Options


@dataclass(frozen=True, slots=True)
class Access:
    """All that it takes to connect: `contrada.connect(access.urls, **access.options)`."""

    urls: list[str]
    ca: str | None = None
    token: str | None = field(default=None, repr=False)

    @property
    def options(self) -> Options:
        return {"tls": self.ca, "token": self.token}
