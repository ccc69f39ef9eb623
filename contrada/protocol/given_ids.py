"""Ids that publishers give, by which a repeat of an event is dropped.

The origin adds a *token* to such an event: a hash of its user and its id. So no user's ids can
suppress another's. The origin drops a token that it has lately logged, and a subscription drops one
that it has lately had, which covers a repeat through another broker or after a restart.
"""

from collections import OrderedDict
from hashlib import blake2b
from typing import Generic, TypeVar

T = TypeVar("T")

WINDOW_MICROSECONDS = 3600 * 10**6


def token_for(user: str, id: str) -> bytes:
    return blake2b(f"{user}\n{id}".encode(), digest_size=12).digest()


class RecentTokens(Generic[T]):
    """Those of the last hour, up to a number, each with the event that came first."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._first: OrderedDict[bytes, tuple[int, T]] = OrderedDict()

    def is_repeat(self, token: bytes, microseconds: int, event: T) -> bool:
        """Whether another event has had this token. If not, this one now has."""
        if (first := self._first.get(token)) and abs(microseconds - first[0]) < WINDOW_MICROSECONDS:
            return first[1] != event
        self._first[token] = microseconds, event
        self._first.move_to_end(token)
        if len(self._first) > self._most:
            self._first.popitem(last=False)
        return False

    def forget(self, token: bytes) -> None:
        self._first.pop(token, None)
