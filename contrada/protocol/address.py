"""Where a broker is."""

import re
from typing import NamedTuple, Self

from contrada.errors import InputError

DEFAULT_PORT = 7470
DEFAULT_URL = f"contrada://127.0.0.1:{DEFAULT_PORT}"

_MAX_HOST_LENGTH = 254
_ADDRESS = re.compile(
    r"(?:contrada://)?(?:\[(?P<ipv6>[0-9a-f:.]+(?:%\w+)?)\]|(?P<host>[\w.-]+))"
    r"(?::(?P<port>[0-9]{1,9}))?/?",
    re.IGNORECASE,
)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `HOST:PORT` or `contrada://HOST:PORT`. The port defaults to 7470."""
        if "@" in text or "?" in text:
            # Other systems put a password there, so it is not quoted.
            raise InputError(
                "an address holds no user, token or options: write HOST:PORT, and give a token as "
                "token=, --token or CONTRADA_TOKEN"
            )
        found = _ADDRESS.fullmatch(text.strip())
        if found is None or (found["host"] and not _is_host(found["host"])):
            raise InputError(
                f"{text!r:.300} is not an address: write HOST:PORT, such as "
                f"127.0.0.1:{DEFAULT_PORT} or [::1]:{DEFAULT_PORT}"
            )
        port = int(found["port"] or DEFAULT_PORT)
        if port > 65535:
            raise InputError(f"{text!r} is not an address: port {port} is above 65535")
        return cls(found["ipv6"] or found["host"], port)

    @property
    def url(self) -> str:
        return f"contrada://{self}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _is_host(name: str) -> bool:
    """A socket raises UnicodeError, and no OSError, for a part that is empty or too long."""
    if len(name) > _MAX_HOST_LENGTH or name.isdigit():
        return False
    try:
        return bool(name.encode("idna").strip(b"."))
    except UnicodeError:
        return False
