"""A user's tokens, and what brokers derive from them.

A token is written as itself, or as `sha256:` and its hash. A hash is no secret, so nothing that
grants access is ever derived from a hash alone.
"""

import hashlib
import hmac
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

HASH_PREFIX = "sha256:"
MAX_TOKENS = 2
"""For one user: the old and the new."""

_HASH = re.compile(rf"{HASH_PREFIX}([0-9a-f]{{64}})", re.IGNORECASE)
_PROCESS_KEY = os.urandom(32)


class Token(NamedTuple):
    digest: bytes
    text: str
    """Empty if only its hash is known."""

    @classmethod
    def parse(cls, text: str) -> "Token":
        """Raises ValueError for a hash that is mistyped."""
        if not is_hash(text):
            return cls(digest_of(text), text)
        if not (found := _HASH.fullmatch(text)):
            raise ValueError(f"write {HASH_PREFIX} and 64 hexadecimal digits, as in contrada token")
        if (digest := bytes.fromhex(found[1])) in map(digest_of, ("", "\n")):
            raise ValueError("this is the hash of an empty text: hash the token itself")
        return cls(digest, "")

    @property
    def hashed(self) -> str:
        return HASH_PREFIX + self.digest.hex()

    @property
    def stand_in(self) -> str:
        """What a gateway shows to act for the token's user. Only this process accepts it."""
        return hmac.digest(_PROCESS_KEY, self.digest, "sha256").hex()


def is_hash(text: str) -> bool:
    return text.lower().startswith(HASH_PREFIX)


def digest_of(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def shared_secrets(owners: Iterable[tuple[Token, ...]]) -> list[str]:
    """One from every owner's first token, and one from every owner's last.

    So files from before, during and after a change of token each share one with the next.
    """
    known = [tokens for tokens in owners if tokens and all(token.text for token in tokens)]
    texts = (["insider", *sorted(tokens[end].text for tokens in known)] for end in (0, -1))
    return list({digest_of("\n".join(each)).hex(): None for each in texts if known})
