"""A gateway's cursors, with a copy in the broker's log that outlives the disk.

The file comes first, as it is written at once. The copy follows by one commit, and is read only if
the file is new. An older cursor does no harm, since the log drops what is imported again.
"""

import trio

from contrada.client.core.state import State
from contrada.errors import StorageError
from contrada.gateways.cursors import CursorsInMemory
from contrada.gateways.federation.checkpointer import SECRET
from contrada.router.server.broker import Server

_RETRY_SECONDS = 1.0


class CopiedState(CursorsInMemory):
    def __init__(self, server: Server, user: str, file: State, copy: dict[str, bytes]) -> None:
        """`copy` is what the log has under `user`. Raises FileError."""
        super().__init__()
        self._server, self._user, self._file = server, user, file
        self._cursors = copy
        self._uncopied: dict[str, bytes | None] = {}
        self._changed = trio.Event()
        self._is_closed = False
        # The secret goes last, so that a file which has it has all the rest.
        if file.load_cursor(SECRET) is None:
            for name in sorted(copy, key=lambda name: name == SECRET):
                file.save_cursor(name, copy[name])

    def load_cursor(self, name: str) -> bytes | None:
        self._note(name, data := self._file.load_cursor(name))
        return data

    def save_cursor(self, name: str, data: bytes) -> None:
        self._file.save_cursor(name, data)
        self._note(name, data)

    def delete_cursor(self, name: str) -> bool:
        self._note(name, None)
        return self._file.delete_cursor(name)

    def close(self) -> None:
        """Have `keep_copying` return, after one more try."""
        self._is_closed = True
        self._changed.set()

    async def keep_copying(self) -> None:
        is_last = False
        while not is_last:
            await self._changed.wait()
            is_last, self._changed = self._is_closed, trio.Event()
            changes, self._uncopied = self._uncopied, {}
            try:
                if changes:
                    await self._server.save(self._user, changes)
            except StorageError:  # The broker has logged why.
                self._uncopied = changes | self._uncopied
                self._changed.set()
                await trio.sleep(_RETRY_SECONDS)

    def _note(self, name: str, data: bytes | None) -> None:
        if data != self._cursors.get(name):
            self._uncopied[name] = data
            self._changed.set()
            if data is None:
                del self._cursors[name]
            else:
                self._cursors[name] = data
