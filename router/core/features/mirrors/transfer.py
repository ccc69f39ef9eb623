"""The two ends of copying a log over a connection. `router/log_copying.py` does the disk's part."""

from collections.abc import Callable
from itertools import count
from typing import Any

from contrada.protocol.frames import WHOLE, Extent, Pull, Pulled
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import MIB
from contrada.router.core.context import Context
from contrada.router.core.effects import ApplyChanges, Copy, CopyTask, ReadChanges
from contrada.router.core.inputs import Copied
from contrada.router.core.storage import Changes
from contrada.router.core.transport.connection import Connection

_PIECE_SIZE = 1 * MIB
RETRY_SECONDS = 1.0


class DiskTasks:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: dict[int, tuple[Callable[[Any], None], Callable[[], None]]] = {}
        self._requests = count()
        self.pulls = count(1)
        """Shared, so that a new `Puller` cannot take an answer that was meant for its last."""

    def run(
        self, origin: str, task: CopyTask, then: Callable[[Any], None], retry: Callable[[], None]
    ) -> None:
        """`then` is given its result. If it fails, `retry` is called a little later."""
        self._waiting[request := next(self._requests)] = then, retry
        own = origin == self._context.name
        self._context.effects.append(Copy(request, "" if own else origin, task))

    def forget(self, request: int) -> None:
        """That task will have no result."""
        del self._waiting[request]

    def on_copied(self, copied: Copied) -> None:
        then, retry = self._waiting.pop(copied.request)
        if copied.error is None:
            then(copied.result)
        else:
            self._context.warn_once(copied.error, f"a log cannot be copied: {copied.error}")
            self._context.scheduler.after(RETRY_SECONDS, retry)


class Supply:
    """The answer to one `Pull`."""

    def __init__(self, disk: DiskTasks, connection: Connection, pull: Pull) -> None:
        self.connection, self.pull = connection, pull
        self.changes: Changes | None = None
        self.is_begun = self.is_sent = self.is_replaced = False
        self.read_at = 0.0
        self._disk = disk

    def is_confirmed_by(self, extent: Extent) -> bool:
        """Whether that copy has stored this answer, and so all that there was at `read_at`."""
        changes = self.changes
        return bool(changes and changes.is_whole and changes.revision == extent.revision)

    def read(self, size: int, then: Callable[[], None]) -> None:
        """Have the disk work out `changes`."""

        def on_read(changes: Changes) -> None:
            self.changes = changes
            if not self.is_replaced:
                then()

        if not (self.is_replaced or self.connection.closed):
            self.is_begun, task = True, ReadChanges(self.pull.extent, size)
            self._disk.run(self.pull.owner, task, on_read, lambda: self.read(size, then))

    def send(self, priority: int, elapsed_microseconds: int) -> None:
        """It may be sent again, if the connection's queues have been cleared."""
        assert self.changes
        self.is_sent, data, (request, origin) = True, self.changes.data, self._asked
        starts = range(0, len(data), _PIECE_SIZE)
        for index, start in enumerate(starts):
            piece = data[start : start + _PIECE_SIZE]
            frame = Pulled(request, origin, index, len(starts), piece, elapsed_microseconds)
            self.connection.queue(priority).enqueue(frame, len(piece))

    @property
    def _asked(self) -> tuple[int, str]:
        return self.pull.request, self.pull.owner


class Puller:
    """Keeps asking for what one log here lacks, and storing the answers."""

    def __init__(
        self, context: Context, disk: DiskTasks, origin: str, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called as it begins to store an answer, and when it has."""
        self.extent: Extent | None = None
        """None until it is known, and while the disk is at work."""
        self.source: Connection | None = None
        self.has_heard = False
        """Whether the present source has answered."""
        self.elapsed_less_steady: int | None = None
        """The origin's time, less ours, in microseconds."""
        self._context, self._disk = context, disk
        self._origin, self._on_change = origin, on_change
        self._request = 0
        self._pieces: list[bytes] = []

    @property
    def is_whole(self) -> bool:
        return bool(self.has_heard and self.extent and self.extent.wholeness == WHOLE)

    def follow(self, source: Connection | None) -> None:
        """Nothing more is taken from the last source, so an origin's new run fences its old one."""
        if source is not self.source:
            self.source, self.has_heard, self._request = source, False, 0
            self._pull()

    def go_on_from(self, extent: Extent) -> None:
        """The disk has this much."""
        self.extent = extent
        self._on_change()
        self._pull()

    def on_pulled(self, source: Connection, piece: Pulled) -> None:
        if source is not self.source or piece.request != self._request or not self.extent:
            return
        self._pieces[piece.index :] = [piece.data]
        if len(self._pieces) < piece.count:
            return
        data, before, now = b"".join(self._pieces), self.extent, self._context.now
        self.extent, self.has_heard, self._pieces = None, True, []
        self.elapsed_less_steady = piece.elapsed_microseconds - microseconds(now.steady)
        task = ApplyChanges(data, piece.elapsed_microseconds - microseconds(now.wall))
        self._disk.run(self._origin, task, self.go_on_from, lambda: self.go_on_from(before))
        self._on_change()

    def _pull(self) -> None:
        if self.source and self.extent:
            self._request, self._pieces = next(self._disk.pulls), []
            self.source.send(Pull(self._request, self._origin, self.extent))


def holds_all(best: Extent, extents: dict[str, Extent], awaited: set[str]) -> bool:
    """Whether the greatest of these copies is known to have all that its origin acknowledged."""
    # Once a keeper is no longer waited for, the origin may have gone on without any of them.
    has_every_keeper = bool(best.keepers) and set(best.keepers) <= awaited <= extents.keys()
    return (
        best.wholeness == WHOLE
        and has_every_keeper
        and all(extents[name].wholeness for name in best.keepers)
    )
