"""What a session keeps beyond its process, if it is given somewhere to keep it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

CLOCKS = ""
"""The publisher's clocks are kept as a cursor of this name, which no subscription can have."""


class Outgoing(NamedTuple):
    """An event that is not yet acknowledged. `names` and `row` are encoded."""

    number: int
    publisher: str
    names: bytes
    row: bytes
    payload: bytes | None
    joined: bool = False
    """It is in one transaction with the event before it."""


class CursorStore(Protocol):
    def load_cursor(self, name: str) -> bytes | None: ...
    def save_cursor(self, name: str, data: bytes) -> None: ...


@dataclass(eq=False, slots=True)
class ClusterCursor:
    """Stores one cursor that the cluster keeps, until it is next sent there."""

    record: bytes | None
    generation: int = 0
    holder: int = 0

    def load_cursor(self, name: str) -> bytes | None:
        return self.record

    def save_cursor(self, name: str, data: bytes) -> None:
        self.record = data

    def delete_cursor(self, name: str) -> bool:
        existed, self.record = self.record is not None, None
        return existed


class State(CursorStore, Protocol):
    def delete_cursor(self, name: str) -> bool: ...
    def events(self, priority: int) -> Iterable[Outgoing]: ...
    def add_events(
        self, priority: int, events: list[Outgoing], cursors: Mapping[str, bytes] | None = None
    ) -> None: ...
    def remove_events(self, priority: int, first: int, last: int) -> None: ...
