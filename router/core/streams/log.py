"""An origin's log as the router knows it: its history, its bounds, and its newest entries.

Each start of a broker is a new epoch, and on disk the numbering runs on from the last one. The log
remembers where each epoch began. So a cursor from before a restart is known to be good, and one
that saw events which the log never had, as after restoring a backup, is known to be bad.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from contrada.protocol.frames import Loss, Position
from contrada.router.core.clock import Timekeeper
from contrada.router.core.storage import Entry, Floor, History


class Log:
    def __init__(
        self, stream: str, history: History, max_held_bytes: int, time: Timekeeper
    ) -> None:
        self.stream = stream
        self.history = history
        self.epoch, self.head = history.epochs[-1]
        if history.head is not None:
            self.head = history.head
        self.time = time
        self.floor = history.floor
        self.last_microseconds = history.last_microseconds
        self.held_floor = Floor(self.head, self.last_microseconds)
        """Where the entries in memory start."""
        self.held_bytes = 0
        self.appended_bytes = 0
        self.uncommitted_since: int | None = None
        """The time of the first entry that is on its way to the disk."""
        self.max_held_bytes = max_held_bytes
        self._entries: list[Entry] = []
        self._first = 0

    @property
    def oldest_microseconds(self) -> int | None:
        """The time of the first event that is kept, if any is."""
        if self.floor.sequence >= self.head:
            return None
        if self.history.durable:
            return self.floor.oldest_microseconds
        return self._entries[self._first].stamp.microseconds

    def append(self, entry: Entry) -> None:
        """Add a committed entry, and move the head past it."""
        self._entries.append(entry)
        self.held_bytes += entry.size
        self.appended_bytes += entry.size
        self.head, self.last_microseconds = entry.end, entry.stamp.microseconds
        if self.held_bytes > self.max_held_bytes:
            self.expire(0)

    def expire(self, too_old: int) -> None:
        """Drop what is dated before that time, or does not fit."""
        entries = self._entries
        while self._first < len(entries):
            entry = entries[self._first]
            if self.held_bytes <= self.max_held_bytes and entry.stamp.microseconds >= too_old:
                break
            self.held_bytes -= entry.size
            self.held_floor = Floor(entry.end, entry.stamp.microseconds)
            # Taking it off the front of the list each time would be quadratic.
            entries[self._first] = entry._replace(body=b"")
            self._first += 1
        if self._first > len(entries) // 2:
            del entries[: self._first]
            self._first = 0
        if not self.history.durable:
            self.floor = self.held_floor

    def follow(self, position: Position) -> tuple[int, list[Loss]]:
        """The sequence number at which a cursor goes on in this log, and what may be lost."""
        epochs = self.history.epochs
        later = bisect_right(epochs, position.epoch, key=_epoch)
        if later and epochs[later - 1].epoch == position.epoch:
            end = epochs[later].sequence if later < len(epochs) else self.head
            if position.sequence <= end:
                if position.epoch >= self.history.born_microseconds:
                    return position.sequence, []
                # The log was restored since, and may once have gone on from where it then ended.
                return position.sequence, [Loss(epochs[self._born()].sequence, None, "restarted")]
        else:
            # Its epoch is of a lost log. By a clock that was set back, it may seem the latest.
            end = epochs[self._born()].sequence
        return end, [Loss(position.sequence, None, "restarted")]

    def _born(self) -> int:
        """The first of the epochs since which it has been kept without a break."""
        epochs = self.history.epochs
        return bisect_left(epochs, self.history.born_microseconds, key=_epoch)

    @property
    def was_restored(self) -> bool:
        """Whether it is a copy or a backup, and so may lack events that it once had."""
        return self._born() > 0

    def holds(self, sequence: int, microseconds: int) -> bool:
        """Whether memory has all that the log does from this number and this time on."""
        held = self.held_floor
        return (
            max(sequence, self.floor.sequence) >= held.sequence or microseconds > held.microseconds
        )

    def entries_from(self, sequence: int, microseconds: int) -> Iterator[Entry]:
        """The entries in memory from this number and this time on."""
        entries = self._entries
        start = bisect_right(entries, max(sequence, self.floor.sequence), self._first, key=_end)
        start = bisect_left(entries, microseconds, start, key=_time)
        return (entries[index] for index in range(start, len(entries)))


def _epoch(began: Position) -> int:
    return began.epoch


def _end(entry: Entry) -> int:
    return entry.end


def _time(entry: Entry) -> int:
    return entry.stamp.microseconds
