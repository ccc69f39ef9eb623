"""How far a peer's events have come in. What is stored never runs ahead of our own broker's log."""

import secrets
from collections import deque

from contrada.client.core.state import State
from contrada.gateways.cursors import CursorsInMemory
from contrada.gateways.federation.sessions import LocalSession

CURSOR, SECRET = "cursor", "secret"


def secret_in(store: State) -> bytes:
    """With it, nobody else can publish under a gateway's ids, and so have its events dropped."""
    if (secret := store.load_cursor(SECRET)) is None:
        store.save_cursor(SECRET, secret := secrets.token_bytes(16))
    return secret


class Checkpointer:
    def __init__(self, store: State, local: LocalSession) -> None:
        self.read = CursorsInMemory()
        """Holds the cursor of what has been read, for the session at the peer."""
        self._store = store
        self._local = local
        self._newest = store.load_cursor(CURSOR)
        if self._newest:
            self.read.save_cursor(CURSOR, self._newest)
        self._unstored: deque[tuple[bytes | None, list[int]]] = deque()
        """At most two cursors, each with how much our broker must have taken first."""

    def store(self) -> None:
        """Store the newest cursor before which our broker has acknowledged everything."""
        unstored, cursor = self._unstored, self.read.load_cursor(CURSOR)
        if cursor != self._newest:
            if len(unstored) > 1:
                unstored.pop()
            unstored.append((cursor, list(self._local.sent_bytes)))
            self._newest = cursor
        while unstored and self._local.is_acknowledged(unstored[0][1]):
            if cursor := unstored.popleft()[0]:
                self._store.save_cursor(CURSOR, cursor)
            else:
                self._store.delete_cursor(CURSOR)
