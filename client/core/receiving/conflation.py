"""Leaving out the events that a newer one with the same key has replaced.

The broker conflates what waits there. This does the same for what has arrived and is not yet read.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from contrada.protocol.event import Event
from contrada.protocol.keys import Key
from contrada.protocol.limits import MIB
from contrada.protocol.versions import Version

MAX_REMEMBERED_KEYS = 1_000_000
MAX_LATEST_SIZE = 32 * MIB

# What an unpacked event occupies besides its encoding.
_EVENT_OVERHEAD = 300


class _Known(NamedTuple):
    newest: tuple[Version, bool]
    """By the brokers' order, with whether it is a removal."""
    given: Version | None
    """The last value that the reader was given, or was told is gone."""
    is_held: bool
    """Whether the reader still has that."""
    is_assumed: bool = False
    """Only copies have come, of values that an earlier process gave it."""


class NewestVersions:
    """Origins are caught up with one by one, and a key's older value must not follow its newer.

    A removal names the value that is gone, and so counts against that one and all that are older.

    A publisher that fails over may send a key's last values again, and their copies are newer. A
    view takes them all. Any other reader is spared that replay, up to the value that it was last
    given. It gets that one again only if it has been told that the first copy is gone.
    """

    def __init__(self, knows_all: bool, is_view: bool, has_removals: bool) -> None:
        self._known: OrderedDict[str, _Known] = OrderedDict()
        self._knows_all = knows_all
        """Whether its reader can have no value but those that have passed here."""
        self._is_view, self._has_removals = is_view, has_removals

    def admits(self, event: Event, is_seen: bool) -> bool:
        """`is_seen` says that another origin's copy has come, though the reader may not have it."""
        if (key := event.retain_key) is None:
            return not is_seen
        version, removed = event._version, event.removed
        known = self._known.get(key)
        if is_seen and (known.is_assumed if known else not self._knows_all):
            newest = max((version, False), known.newest) if known else (version, False)
            self._note(key, _Known(newest, version, is_held=True, is_assumed=True))
            return False
        if known is None:
            is_given = not (removed and self._knows_all)
            self._note(key, _Known((version, removed), version if is_given else None, not removed))
            return is_given
        newest, given = max(known.newest, (version, removed)), known.given
        is_newest = newest != known.newest
        if self._is_view or given is None or given.publisher != version.publisher:
            is_needed = known.is_held if removed else self._has_removals or not is_seen
            is_given = is_newest and is_needed
        elif removed:
            # The first copy's removal stands, unless a copy of that very value has taken its place.
            is_last = version.number == given.number and newest[0][2:] != given[2:]
            is_given = known.is_held and (is_last or (is_newest and version.number >= given.number))
        else:
            is_given = is_newest and version.number >= given.number + known.is_held
        if is_seen and not is_given and not self._has_removals:
            return False  # A repeat that the reader is spared must not cost it another's value.
        self._note(
            key,
            _Known(newest, version, not removed)
            if is_given
            else _Known(newest, given, known.is_held),
        )
        return is_given

    def _note(self, key: str, known: _Known) -> None:
        self._known[key] = known
        self._known.move_to_end(key)
        if len(self._known) > MAX_REMEMBERED_KEYS:
            self._known.popitem(last=False)
            self._knows_all = False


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

    def __iter__(self) -> Iterator[Event]:
        return (event for event, _ in self._unread.values())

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
