"""Keeping few the connections that have yet to say who they are."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Strangers(Generic[T]):
    """The oldest makes way. Refusing the newest would let anyone lock the door."""

    def __init__(self) -> None:
        self._oldest_first: dict[T, None] = {}

    def __contains__(self, stranger: T) -> bool:
        return stranger in self._oldest_first

    def add(self, stranger: T, room: int) -> T | None:
        """Returns the one that must be dropped for it, if any."""
        self._oldest_first[stranger] = None
        if len(self._oldest_first) <= room:
            return None
        self.discard(oldest := next(iter(self._oldest_first)))
        return oldest

    def discard(self, stranger: T) -> None:
        self._oldest_first.pop(stranger, None)
