"""The events of a conflated page: of those with one key, only the last in the log.

They stay in the log's order. So a reader that stops inside the page still has, ahead of it, the
event that replaced any which it skipped.

An event that has been relogged replaces nothing, as the reader may drop it as a duplicate.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from contrada.covering.reserved import KEY, REMOVED, TO
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Events, Part, Stamp
from contrada.protocol.keys import Key
from contrada.protocol.spans import MAX_SPANS
from contrada.router.core.storage import ENTRY_OVERHEAD


class Unkeyed(NamedTuple):
    """Stands in for the key of a removal, or of an event that nothing can replace."""

    name: str | None
    sequence: int = 0


class _Row(NamedTuple):
    stamp: Stamp
    offset: int
    batch: Batch
    """Of this row alone."""
    size: int
    share: int
    """Its part of the size of the batch that it came in."""
    is_first: bool
    """It has replaced none."""


class Latest:
    def __init__(self, attributes: list[str]) -> None:
        self.size = 0
        """About what it takes in memory, which is more than in a page."""
        self.spared_bytes = 0
        """The size of the events that were replaced."""
        self._key = Key(attributes)
        self._rows: dict[Hashable, _Row] = {}
        self._highest: dict[str, int] = {}
        """The number of each recent publisher's furthest event."""

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._rows)

    def add(self, events: Events) -> list[Hashable]:
        """Take the next that the reader wants. Returns the keys that were not here before."""
        keys = self._keys_of(events) if events.stamp.publisher else self._keys_of_removals(events)
        last = {key: at for at, key in enumerate(keys)}
        counts = Counter(keys)
        share, new = len(events.batch.body) // len(keys), []
        self.spared_bytes += share * (len(keys) - len(last))
        for key, at in sorted(last.items(), key=lambda each: each[1]):
            if replaced := self._rows.pop(key, None):
                self.size -= replaced.size
                self.spared_bytes += replaced.share
            else:
                new.append(key)
            one, offset = events.batch.part([at]), events.offsets[at] if events.offsets else at
            size, is_first = len(one.body) + ENTRY_OVERHEAD, not replaced and counts[key] == 1
            self._rows[key] = _Row(events.stamp, offset, one, size, share, is_first)
            self.size += size
        return new

    def parts(self) -> list[Part]:
        return _parts(self._rows.values())

    def take_ahead(self, keys: list[Hashable]) -> list[Part]:
        """Take these out, to go ahead of the rest. Empty if any of them may not.

        One that has replaced another may not, as a new fetch could bring that one after it. Nor
        may one with no key, as it may be word of a gap, which has its place among the events.
        """
        if any(type(key) is Unkeyed and key.name is None for key in keys):
            return []
        if not all(self._rows[key].is_first for key in keys):
            return []
        rows = list(map(self._rows.pop, keys))
        self.size -= sum(row.size for row in rows)
        return _parts(rows)

    def _keys_of(self, events: Events) -> list[Hashable]:
        stamp, offsets = events.stamp, events.offsets or range(len(events.batch.contents.rows))
        highest = self._highest.pop(stamp.publisher, -1)
        self._highest[stamp.publisher] = max(highest, stamp.number + offsets[-1])
        if len(self._highest) > MAX_SPANS:
            del self._highest[next(iter(self._highest))]
        # One for a mailbox matches, but is not given to this reader.
        keys = zip(self._key.of_rows(events.batch), events.batch.column(TO), offsets, strict=True)
        return [
            _alone(events, at)
            if key is None or mailbox is not None or stamp.number + offset <= highest
            else key
            for at, (key, mailbox, offset) in enumerate(keys)
        ]

    def _keys_of_removals(self, events: Events) -> list[Hashable]:
        """A removal counts against its retained key's older values, and so replaces theirs."""
        keys: list[Hashable] = []
        newest = {}
        pairs = zip(events.batch.column(KEY), events.batch.column(REMOVED), strict=True)
        for at, (name, version) in enumerate(pairs):
            if (key := Unkeyed(name)) not in newest:
                kept = self._rows.get(key)
                newest[key] = kept.batch.column(REMOVED)[0] if kept else version
            keys.append(key if version >= newest[key] else _alone(events, at))
            newest[key] = max(version, newest[key])
        return keys


def _parts(in_order: Iterable[_Row]) -> list[Part]:
    parts = []
    for stamp, together in groupby(in_order, lambda row: row.stamp):
        rows = list(together)
        body = Batch.joined([row.batch for row in rows]).body
        parts.append(Part(stamp, [row.offset for row in rows], len(rows), body))
    return parts


def _alone(events: Events, at: int) -> Unkeyed:
    return Unkeyed(None, events.stamp.sequence + (events.offsets[at] if events.offsets else at))
