"""What a broker is started with: as the user gives it, and once it is resolved."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path

import trio

from contrada.errors import InputError
from contrada.operations.joining.discovery import Found
from contrada.protocol.address import Address
from contrada.topology.cluster_schema import parse_name
from contrada.topology.model import Cluster

_WITH_A_FILE = ("file", "name", "discover", "data_dir")


@dataclass(frozen=True, slots=True)
class Options:
    file: str | None = None
    name: str | None = None
    data_dir: str | None = None
    join: list[Address] = field(default_factory=list)
    discover: bool = False
    cluster: str | None = None
    listen: Address | None = None
    address: Address | None = None
    http: Address | None = None
    mqtt: Address | None = None
    stomp: Address | None = None
    certs: Path | None = None
    token: str | None = field(default=None, repr=False)
    transit: bool = True
    insecure: bool = False

    @property
    def is_member(self) -> bool:
        """Whether it takes its settings from a cluster, and not from a file."""
        return self.file is None and bool(self.join or self.discover or self._beyond_a_file())

    def check(self) -> None:
        if self.file is not None and (given := self._beyond_a_file()):
            raise InputError(f"{given[0]} is for a broker with no file: leave it or the file out")
        if not self.is_member:
            return
        if self.name is None:
            raise InputError("a broker with no file needs a name of its own: give --name")
        try:
            parse_name(self.name)
            parse_name(self.cluster or "contrada")
        except ValueError as error:
            raise InputError(str(error)) from None

    def _beyond_a_file(self) -> list[str]:
        names = (each.name for each in fields(self) if each.name not in _WITH_A_FILE)
        return [name for name in names if getattr(self, name) != getattr(Options(), name)]


@dataclass(frozen=True, slots=True)
class Start:
    cluster: Cluster
    name: str
    listeners: list[trio.SocketListener] | None = None
    # Only a member has these.
    seeds: list[Address] = field(default_factory=list)
    token: str = field(default="", repr=False)
    found: Callable[[], list[Found]] = list
