"""Ids that publishers give, by which a repeat of an event is dropped.

The origin adds a *token* to such an event: a hash of its user and its id. So no user's ids can
suppress another's. The origin drops a token that it has lately logged, and a subscription drops one
that it has lately had, which covers a repeat through another broker or after a restart.
"""

from collections import OrderedDict
from hashlib import blake2b
from typing import Generic, TypeVar

from contrada.protocol.limits import MAX_NAME_LENGTH

T = TypeVar("T")

WINDOW_MICROSECONDS = 3600 * 10**6


def token_for(user: str, id: str) -> bytes:
    return blake2b(f"{user}\n{id}".encode(), digest_size=12).digest()


def id_from(*parts: str) -> str:
    """The parts with spaces between them. A hash stands in if that is no id, or is ambiguous."""
    text = " ".join(parts)
    if text.isprintable() and len(text) <= MAX_NAME_LENGTH and " " not in "".join(parts[:-1]):
        return text
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def numbered_id(key: str, number: int) -> str:
    """For one of several events that were given one key. They count from 1."""
    return id_from(key if number == 1 else f"{key}#{number}")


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
