"""Leaving out the events that a newer one has made pointless."""

from collections import OrderedDict
from collections.abc import Hashable

from contrada.protocol.event import Event
from contrada.protocol.values import identity

MAX_REMEMBERED_KEYS = 1_000_000


def skip(event: Event) -> None:
    """The application will never see it, so a durable cursor must not wait for it."""
    if event._acknowledge:
        event._acknowledge(False)


def _version(event: Event) -> tuple[int, str, int]:
    stamp = event._source.stamp
    return stamp.microseconds, stamp.origin, event._offset


class Versions:
    """Origins are caught up with one by one, and a key's older value must not follow its newer."""

    def __init__(self) -> None:
        self._newest: OrderedDict[str, tuple[int, str, int]] = OrderedDict()

    def is_stale(self, event: Event) -> bool:
        if (key := event.retain_key) is None:
            return False
        version, newest = _version(event), self._newest
        if version <= newest.get(key, ()):
            return True
        newest[key] = version
        newest.move_to_end(key)
        if len(newest) > MAX_REMEMBERED_KEYS:
            newest.popitem(last=False)
        return False


class Latest(OrderedDict[Hashable, Event]):
    """The newest unread event for each key. A key keeps its place in the line, so none starves."""

    def __init__(self, attributes: list[str]) -> None:
        super().__init__()
        self._attributes = attributes

    def add(self, event: Event) -> None:
        key = identity(map(event.get, self._attributes))
        if (held := self.setdefault(key, event)) is not event:
            older, self[key] = sorted((held, event), key=_version)
            skip(older)
