"""A subscription's cursor as text, so that its reader keeps it and any broker can take it up.

The text is `1.RECORD.STEP`. The record is the cursor just after the first event of a delivery, with
that event's stream and span last. The step moves those two on to a later event of the delivery. So
the record is encoded once for each delivery, and not for each event.

A log is not read from inside a transaction. So there the position stays at its start, and only a
closed span moves, which makes duplicates of the events that have been sent.

Rows of totals have no spans, so there the step moves only the position. An incomplete row has the
bookmark of the last complete one.

It is not signed. It says only where to read, and the reader's permission says what.
"""

import base64
import re
import secrets
import zlib
from collections.abc import Callable
from typing import Any

import cbor2

from contrada.client.core.receiving.cursor import Cursor, Gap, Start
from contrada.client.core.receiving.tracker import AckTracker
from contrada.errors import InputError, ProtocolError
from contrada.gateways.cursors import CursorsInMemory
from contrada.protocol import cbor
from contrada.protocol.bounds import Name
from contrada.protocol.event import Event
from contrada.protocol.frames import REMOVED, ROWS, Position
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.layouts import reader
from contrada.protocol.limits import MAX_BATCH_EVENTS
from contrada.protocol.priorities import NAMES, origin_of, priority_of
from contrada.protocol.spans import CLOSED, Spans

MAX_LENGTH = 6000
"""It comes back in a header, of which proxies commonly take 8 KiB."""
MAX_PUBLISHERS = 32

_MAX_SPANS_EACH = 4
_CHECKSUM_SIZE = 4
_SKEW_SECONDS = 5
_FORM = re.compile(r"1\.([A-Za-z0-9_-]+)\.([0-9]{1,4})")
_count, _name = reader(int), reader(Name)
_HEXADECIMAL = re.compile(r"(?:[0-9a-f]{2})+")


class Bookmark(AckTracker):
    """A tracker that is stored nowhere."""

    def __init__(
        self,
        cluster: str,
        start: Start,
        now: Instant,
        date: Callable[[], float] | None = None,
        max_length: int | None = None,
    ) -> None:
        """With `date`, each text says when it was made, by seconds that are never set back."""
        super().__init__(secrets.token_hex(8), CursorsInMemory(), start, now)
        self._started_wall = max(0, self._started_wall)
        self.has_spans = True
        """False if its reader keeps those."""
        self._date = date
        self._max_length = max_length or MAX_LENGTH
        self._prefix = f"{cluster}/"

    def save(self) -> None:
        self.advance()

    def here(self) -> str:
        """The bookmark after all that is done."""
        self.advance()
        return f"{self._record()}.0"

    def after_each(self, events: list[Event]) -> list[str]:
        """The bookmark after each of the events just read, which are of one delivery from a log."""
        self.advance()
        stamp, first = events[0]._source.stamp, events[0]._offset
        positions, spans = self.cursor.positions, self.cursor.spans
        is_rows = stamp.stream == self._prefix + ROWS
        if is_rows and not events[0]["complete"]:
            return [self.here()] * len(events)
        positions.pop(stamp.stream, None)
        if is_rows:
            positions[stamp.stream] = Position(stamp.epoch, stamp.sequence + first + 1)
            record = self._record()
        elif events[0].transaction:
            positions[stamp.stream] = Position(stamp.epoch, stamp.sequence)
            sent = [CLOSED, stamp.number, stamp.number + first]
            others = [x for x in spans.by_publisher.pop(stamp.publisher, ()) if x[:2] != sent[:2]]
            spans.by_publisher[stamp.publisher] = [*others, sent]
            record = self._record()
            self.cursor.spans.by_publisher[stamp.publisher].pop()
        else:
            positions[stamp.stream] = Position(stamp.epoch, stamp.sequence + first + 1)
            spans.extend(stamp, stamp.number + first, stamp.number + first)
            spans.by_publisher[stamp.publisher].sort(key=lambda span: span[0] == stamp.attempt)
            record = self._record()
        return [f"{record}.{event._offset - first}" for event in events]

    def _record(self) -> str:
        self._trim_spans()
        skipped = len(self._prefix)
        positions = [
            (name[skipped:], *position) for name, position in self.cursor.positions.items()
        ]
        # What comes last is never left out.
        positions.sort(key=lambda each: each[0] == ROWS)
        spans = [_pack(*each) for each in self.cursor.spans.by_publisher.items()]
        start = [microseconds(self._started_wall), self.start.since_microseconds, self.is_new]
        start.append(int(self._date()) if self._date else 0)
        clocks = dict(self.start.clocks or ())
        running = [
            (name, epoch, clocks[name] - epoch) if name in clocks else (name, epoch)
            for name, epoch in self.running
        ]
        lists: list[list[Any]] = [running, positions, spans]
        while len(data := cbor2.dumps([*start, *lists])) > (self._max_length - 16) * 3 // 4:
            # What is left out may come again, or seem a gap. It is never lost.
            longest = max(range(len(lists)), key=lambda at: len(cbor2.dumps(lists[at])))
            lists[longest] = lists[longest][len(lists[longest]) // 8 + 1 :]
        text = base64.urlsafe_b64encode(self._checksum(data) + data).rstrip(b"=").decode()
        return f"1.{text}"

    def _trim_spans(self) -> None:
        """Of the older half, those publishers go first that were seen in only one attempt."""
        kept = self.cursor.spans.by_publisher if self.has_spans else {}
        if (excess := len(kept) - MAX_PUBLISHERS) > 0:
            older = list(kept)[: -MAX_PUBLISHERS // 2]
            older.sort(key=lambda name: len(kept[name]) > 1)
            for name in older[:excess]:
                del kept[name]
        self.cursor.spans = Spans({name: x[-_MAX_SPANS_EACH:] for name, x in kept.items() if x})

    def _checksum(self, data: bytes) -> bytes:
        return zlib.crc32(self._prefix.encode() + data).to_bytes(_CHECKSUM_SIZE)

    def restore(self, text: str, now: Instant, knows: Callable[[str], bool]) -> list[Gap]:
        """Go to this bookmark. Returns a gap for each origin that the broker does not know.

        Those are kept from the broker, which would wait for them on every subscriber's behalf.
        """
        try:
            started, since, is_new, made, running, positions, spans = self._read(text)
        except (ProtocolError, ValueError, TypeError, LookupError):
            raise InputError(
                "this is no event id of this cluster: send one unchanged, or none to start afresh"
            ) from None
        away = (self._date() if self._date else now.wall) - made if made else 0
        # A date from the future says that the brokers restarted with their clocks set back.
        self.served_wall = now.wall - away if away > -_SKEW_SECONDS else 0
        self._started_wall, self.is_new = min(started / 1e6, now.wall), is_new
        known = [each for each in running if knows(each[0])]
        clocks = [(name, clock) for name, _, *read in known for clock in read]
        self.start = Start(now.steady - (now.wall - self._started_wall), since, clocks or None)
        self.running = [(name, epoch) for name, epoch, *_ in known]
        self.cursor, gaps = Cursor({}, Spans(spans)), []
        for stream, position in positions.items():
            if (origin := origin_of(stream)) == ROWS or knows(origin):
                self.cursor.positions[self._prefix + stream] = position
            elif position.sequence < REMOVED:
                priority = NAMES[priority_of(stream)]
                gaps.append(Gap(self._prefix + origin, position.sequence, None, "gone", priority))
        return gaps

    def _read(self, text: str) -> tuple[Any, ...]:
        if len(text) > self._max_length or not (form := _FORM.fullmatch(text)):
            raise ValueError
        whole, step = base64.urlsafe_b64decode(form[1] + "=="), int(form[2])
        checksum, data = whole[:_CHECKSUM_SIZE], whole[_CHECKSUM_SIZE:]
        if checksum != self._checksum(data) or step >= MAX_BATCH_EVENTS:
            raise ValueError
        started, since, is_new, made, running, positions, spans = cbor.decode(data)
        if len(spans) > MAX_PUBLISHERS:
            raise ValueError
        if step and positions[-1][0] == ROWS:
            positions[-1][2] = _count(positions[-1][2]) + step
        elif step:
            positions[-1][2] = _count(positions[-1][2]) + step * (spans[-1][-1][0] != CLOSED)
            spans[-1][-1][2] = _count(spans[-1][-1][2]) + step
        return (
            _count(started),
            None if since is None else _count(since),
            is_new is True,
            _count(made),
            [
                (_name(name), _count(epoch), *(_count(epoch + each) for each in read[:1]))
                for name, epoch, *read in running
            ],
            {_name(name): Position(_count(epoch), _count(at)) for name, epoch, at in positions},
            dict(_unpack(*each) for each in spans),
        )


def _pack(publisher: str, spans: list[list[int]]) -> list[Any]:
    return [bytes.fromhex(publisher) if _HEXADECIMAL.fullmatch(publisher) else publisher, *spans]


def _unpack(publisher: object, *spans: Any) -> tuple[str, list[list[int]]]:
    if not 0 < len(spans) <= _MAX_SPANS_EACH:
        raise ValueError
    return _name(publisher.hex() if isinstance(publisher, bytes) else publisher), [
        [CLOSED if attempt == CLOSED else _count(attempt), _count(first), _count(last)]
        for attempt, first, last in spans
    ]
