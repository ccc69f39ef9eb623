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


class NewestVersions:
    """Origins are caught up with one by one, and a key's older value must not follow its newer.

    A removal names the value that is gone, and so counts against that one and all that are older.
    """

    def __init__(self, knows_all: bool, keeps_copies: bool) -> None:
        self._newest: OrderedDict[str, tuple[Version, bool]] = OrderedDict()
        """Each with whether it has been removed."""
        self._knows_all = knows_all
        """Whether its reader can have no value but those that have passed here."""
        self._keeps_copies = keeps_copies
        """Whether a value that its publisher sent again counts as newer, as it does for brokers."""

    def note_copy(self, event: Event, is_seen: bool) -> bool:
        """A publisher that fails over may send a value again, and the first copy is then removed.

        True if the reader has been told of that, and so needs this copy.
        """
        if (key := event.retain_key) is None:
            return False
        version, known = event._version, self._newest.get(key)
        is_copy = known and known[0][2:] == version[2:] and version.outdates(known[0])
        if known and is_copy and known[1]:
            del self._newest[key]
            return True
        if is_copy or (is_seen and not known and len(self._newest) < MAX_REMEMBERED_KEYS):
            self._newest[key] = version, False
        return False

    def is_stale(self, event: Event) -> bool:
        """Whether it should be dropped. So is the removal of a value that the reader never had."""
        if (key := event.retain_key) is None:
            return False
        version, removed, newest = event._version, event.removed, self._newest
        if known := newest.get(key):
            is_repeat = not (removed or self._keeps_copies) and version.is_passed_by(known[0])
            if is_repeat or (version, removed) <= known:
                return True
        has_value = not known[1] if known else not self._knows_all
        newest[key] = version, removed
        newest.move_to_end(key)
        if len(newest) > MAX_REMEMBERED_KEYS:
            newest.popitem(last=False)
            self._knows_all = False
        return removed and not has_value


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
        key, version = self._key.of(event), event._version
        removal = ("removed", event.retain_key)
        if event.removed:
            key = removal
        elif key is None:
            key = event._trusted_id  # With no key, nothing can take its place.
            self.lacking = self.lacking or (self._key.missing_from(event), event)
        read, held = self._read.get(key), self._unread.get(key)
        if not event.removed and (
            (read and version.is_passed_by(read[0]) and read[0].conflates(version))
            or (held and held[0]._version.conflates(version))
        ):
            event._skip()
            return
        if held:
            held[0]._skip()
            self._unread_size -= held[1]
        self._unread[key] = event, size + _EVENT_OVERHEAD
        self._unread_size += size + _EVENT_OVERHEAD
        if removal in self._unread:
            # A key's values and its removal must stay in order.
            self._unread.move_to_end(key)

    def take(self) -> Event:
        key, (event, size) = self._unread.popitem(last=False)
        self._unread_size -= size
        self._read_size += size - self._read.pop(key, (None, 0))[1]
        self._read[key] = event._version, size
        while self._read_size > MAX_LATEST_SIZE:
            self._read_size -= self._read.popitem(last=False)[1][1]
        return event
