"""What stamps show in place of a publisher's id and attempt.

Whoever knew the id could publish under it with a high number, and the real publisher's events
would then be dropped as resends. Every broker derives the same aliases, so a failover keeps them.
"""

from functools import lru_cache
from hashlib import blake2b

_REMEMBERED = 4096


@lru_cache(_REMEMBERED)
def publisher_alias(publisher: str) -> str:
    return _digest(publisher).hex()


@lru_cache(_REMEMBERED)
def attempt_alias(attempt: int) -> int:
    """A client may count its attempts on from its id."""
    return int.from_bytes(_digest(f"attempt {attempt}")) >> 2


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=8).digest()
