"""Leaving out the events that a newer one with the same key has replaced.

The broker conflates what waits there. This does the same for what has arrived and is not yet read.
"""

from collections import OrderedDict
from collections.abc import Hashable

from contrada.protocol.event import Event
from contrada.protocol.keys import Key
from contrada.protocol.limits import MIB
from contrada.protocol.versions import Version

MAX_REMEMBERED_KEYS = 1_000_000
MAX_LATEST_SIZE = 32 * MIB

# What an unpacked event occupies besides its encoding.
_EVENT_OVERHEAD = 300


def _version(event: Event) -> Version:
    return event._source.stamp.version(event._offset)


class NewestVersions:
    """Origins are caught up with one by one, and a key's older value must not follow its newer."""

    def __init__(self) -> None:
        self._newest: OrderedDict[str, Version] = OrderedDict()

    def is_stale(self, event: Event) -> bool:
        if (key := event.retain_key) is None:
            return False
        version, newest = _version(event), self._newest
        if (known := newest.get(key)) and (version.is_passed_by(known) or known.outdates(version)):
            return True
        newest[key] = version
        newest.move_to_end(key)
        if len(newest) > MAX_REMEMBERED_KEYS:
            newest.popitem(last=False)
        return False


class Conflater:
    """The newest unread event for each key. A key keeps its place in the line, so none starves."""

    def __init__(self, attributes: list[str]) -> None:
        self._key = Key(attributes)
        self.lacking: tuple[str, Event] | None = None
        """The first event that had no key, and the attribute that it lacked."""
        self._unread: OrderedDict[Hashable, tuple[Event, int]] = OrderedDict()
        self._read: OrderedDict[Hashable, tuple[Version, int]] = OrderedDict()
        """After a failover, a publisher's earlier events may come late from its old broker."""
        self._unread_size = self._read_size = 0

    def __len__(self) -> int:
        return len(self._unread)

    @property
    def is_full(self) -> bool:
        return self._unread_size >= MAX_LATEST_SIZE

    def add(self, event: Event, size: int) -> None:
        key, version = self._key.of(event), _version(event)
        if key is None:
            key = event._trusted_id  # With no key, nothing can take its place.
            self.lacking = self.lacking or (self._key.missing_from(event), event)
        read, held = self._read.get(key), self._unread.get(key)
        if (read and version.is_passed_by(read[0])) or (
            held and _version(held[0]).conflates(version)
        ):
            event._skip()
            return
        if held:
            held[0]._skip()
            self._unread_size -= held[1]
        self._unread[key] = event, size + _EVENT_OVERHEAD
        self._unread_size += size + _EVENT_OVERHEAD

    def take(self) -> Event:
        key, (event, size) = self._unread.popitem(last=False)
        self._unread_size -= size
        self._read_size += size - self._read.pop(key, (None, 0))[1]
        self._read[key] = _version(event), size
        while self._read_size > MAX_LATEST_SIZE:
            self._read_size -= self._read.popitem(last=False)[1][1]
        return event
