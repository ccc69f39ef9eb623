"""Logging that a retained value is gone, for the subscriptions that had it.

A *removal* is a row of a notice in the origin's log. It has the old value's attributes, by which it
is routed, and its version. So it reaches readers as events do: live, or from the log.

- If the origin replaces or forgets the value itself, the removal is in the same commit. Its payload
  then has the attributes that the new value has changed, so that a filter that matches both can be
  spared it. If none has changed, there is no removal.
- If the value expires, is evicted, or is outdated by one of another stream, a removal follows in
  its own stream.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import cbor2
from sortedcontainers import SortedDict

from contrada.covering.reserved import EXPIRES, GROUP, KEY, REMOVED, TO
from contrada.protocol.batch import SCALARS, Batch, Contents
from contrada.protocol.frames import Stamp
from contrada.protocol.limits import HEARTBEAT_SECONDS, MAX_BATCH_EVENTS, MIB
from contrada.protocol.versions import Version
from contrada.router.core.context import Context
from contrada.router.core.storage import Value
from contrada.router.core.streams.writer import Writer

_NOTICE_SIZE = MIB // 4
# A timer cannot be cancelled, so none is set for a distant time.
_LONGEST_TIMER_SECONDS = 60.0
_EXPIRED_AT_ONCE = 1000
_MAX_GROWTH, _SMALL_ROW = 4, 256

Attributes = dict[str, Any]


class Removal(NamedTuple):
    attributes: Attributes
    version: Version
    size: int
    """About that of the attributes, encoded."""
    changes: bytes | None = None
    """A batch of one row, with what the key's next value has changed, if that is known."""


class Removals:
    def __init__(self, context: Context, writers: list[Writer]) -> None:
        self._context = context
        self._writers = {each.log.stream: each for each in writers}
        self._dropped: list[Value] = []
        self._expiring: SortedDict[tuple[float, Version], Value] = SortedDict()
        self._deadlines: dict[Version, float] = {}
        self._timer_at = math.inf

    def on_published(
        self, writer: Writer, stamp: Stamp, batch: Batch, replaced: list[tuple[Value, Value]]
    ) -> None:
        """Log the removals for a batch that is not yet committed. Each pair is an old and a new."""
        names, rows, _ = batch.contents
        keys = batch.column(KEY)
        offsets: dict[str, list[int]] = defaultdict(list)
        for offset, key in enumerate(keys):
            if type(key) is str:
                offsets[key].append(offset)
        # Those that were replaced within the batch are delivered too.
        pairs = []
        for each in (each for each in offsets.values() if len(each) > 1):
            last_size = len(cbor2.dumps(rows[each[-1]]))
            for offset, following in pairwise(each):
                size = len(cbor2.dumps(rows[offset]))
                # A large last value would be logged again for each small one before it.
                successor = each[-1] if last_size <= _MAX_GROWTH * size + _SMALL_ROW else following
                pairs.append(
                    (_attributes(names, rows[offset]), stamp.version(offset), size, successor)
                )
        pairs += [
            (_attributes_of(old), _version(old), len(old.body), new.offset) for old, new in replaced
        ]
        removals = []
        for attributes, version, size, offset in pairs:
            new = _attributes(names, rows[offset])
            if batch.forgets or TO in new:
                removals.append(Removal(attributes, version, size))
            elif changes := _changes(attributes, new):
                removals.append(Removal(attributes, version, size, _encoded(changes)))
        _append(writer, removals)

    def on_outdated(self, value: Value, stream: str) -> None:
        """A value in that stream has replaced it. A reader may be at other times in the two."""
        if stream != value.stamp.stream:
            self.on_dropped(value)

    def on_dropped(self, value: Value) -> None:
        """It is gone, and no batch of its own stream has replaced it."""
        if value.body:
            if not self._dropped:
                self._context.scheduler.after_signals(self._log_dropped)
            self._dropped.append(value)

    def _log_dropped(self) -> None:
        dropped, self._dropped = self._dropped, []
        for stream, writer in self._writers.items():
            if values := [each for each in dropped if each.stamp.stream == stream]:
                _append(
                    writer,
                    (
                        Removal(_attributes_of(each), _version(each), len(each.body))
                        for each in values
                    ),
                )
                writer.save([], [], partial(self._on_commit, values))

    def _on_commit(self, values: list[Value], has_worked: bool) -> None:
        def try_again() -> None:
            for value in values:
                self.on_dropped(value)

        if not has_worked:
            self._context.scheduler.after(HEARTBEAT_SECONDS, try_again)

    # Expiry

    def watch(self, value: Value) -> None:
        """Log its removal when it expires. After a restart, that may be for the second time."""
        if not (value.body and (stamp := value.stamp).sent_microseconds and self._writers):
            return
        if type(deadline := Batch(value.body).column(EXPIRES)[0]) is int:
            left = deadline - stamp.sent_microseconds - self._context.age_of(stamp.microseconds)
            due = self._deadlines[_version(value)] = self._context.now.steady + left / 1e6
            self._expiring[due, _version(value)] = value
            self._set_timer()

    def unwatch(self, value: Value) -> None:
        if self._deadlines and (due := self._deadlines.pop(_version(value), None)) is not None:
            del self._expiring[due, _version(value)]

    def _set_timer(self) -> None:
        now, ((due, _), _) = self._context.now.steady, self._expiring.peekitem(0)
        if (due := min(max(due, now), now + _LONGEST_TIMER_SECONDS)) < self._timer_at:
            self._timer_at = due
            self._context.scheduler.after(due - now, partial(self._expire, due))

    def _expire(self, set_for: float) -> None:
        if set_for != self._timer_at:
            return
        self._timer_at, now = math.inf, max(set_for, self._context.now.steady)
        for (due, _), value in self._expiring.items()[:_EXPIRED_AT_ONCE]:
            if due > now:
                break
            self.unwatch(value)
            self.on_dropped(value)
        if self._expiring:
            self._set_timer()


def _append(writer: Writer, removals: Iterable[Removal]) -> None:
    """One notice for each set of names, or more if they are large."""
    notices: dict[tuple[str, ...], tuple[list[list[Any]], list[bytes | None]]] = {}
    size = count = 0

    def flush() -> None:
        for names, (rows, payloads) in notices.items():
            writer.append_routed_notice(Batch(contents=Contents(names, rows, payloads)))
        notices.clear()

    for attributes, version, row_size, changes in removals:
        # No subscription to a mailbox is sent removals.
        if TO in attributes:
            continue
        rows, payloads = notices.setdefault((*attributes, REMOVED), ([], []))
        rows.append([*attributes.values(), list(version)])
        payloads.append(changes)
        size, count = size + row_size + len(changes or b""), count + 1
        if size >= _NOTICE_SIZE or count == MAX_BATCH_EVENTS:
            flush()
            size = count = 0
    flush()


def _attributes(names: tuple[str, ...], row: list[Any]) -> Attributes:
    """A removal does not expire, and is part of no transaction."""
    pairs = zip(names, row, strict=True)
    return {n: v for n, v in pairs if v is not None and n not in (EXPIRES, GROUP, REMOVED)}


def _attributes_of(value: Value) -> Attributes:
    names, rows, _ = Batch(value.body).contents
    return _attributes(names, rows[0])


def _changes(old: Attributes, new: Attributes) -> Attributes:
    changes = dict.fromkeys(name for name in old if name not in new)
    for name, value in new.items():
        was, kind = old.get(name), type(value)
        # To Python, True equals 1, in a list too.
        if (
            was != value
            or type(was) is not kind
            or (kind not in SCALARS and repr(was) != repr(value))
        ):
            changes[name] = value
    return changes


def _encoded(attributes: Attributes) -> bytes:
    return cbor2.dumps([list(attributes), [list(attributes.values())], None])


def _version(value: Value) -> Version:
    return value.stamp.version(value.offset)
