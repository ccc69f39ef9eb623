"""The part of a durable subscription that outlives its process: the cursor of what is done.

Events may be acknowledged in any order, but the cursor moves only over an unbroken run of them.
What a transaction has acknowledged must never come again, so its id is stored until the cursor has
passed it.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import cbor2

from contrada.client.core.receiving.cursor import Cursor, Start
from contrada.client.core.state import CursorStore
from contrada.errors import FileError, ProtocolError
from contrada.protocol import cbor
from contrada.protocol.frames import Position, Run, Stamp
from contrada.protocol.instant import Instant
from contrada.protocol.limits import MAX_SENT_AHEAD
from contrada.protocol.spans import Spans

MAX_UNACKNOWLEDGED = 100_000
REMEMBERED_AHEAD = 2 * MAX_SENT_AHEAD

# An idle subscription is written no more often than this. Seeming to be away longer is safe.
_IDLE_SAVE_SECONDS = 60


Identity = tuple[str, int]
"""An event's publisher and number."""


@dataclass(slots=True)
class Step:
    """One move of the cursor: over an event, over events that did not match, or over a gap."""

    stream: str
    position: Position | None
    """None forgets the stream, or with `splits` leaves it as it is."""
    done: bool = True
    stamp: Stamp | None = None
    numbers: tuple[int, int] = (0, 0)
    """With a stamp: the first and last of its publisher's events that this stands for."""
    moves: bool = True
    """False for all but the last of the events that must come again together, or not at all."""
    splits: bool = False
    is_event: bool = False
    is_ahead: bool = False
    """Its event overtook others. So it lies past `position`, and stands for none before it."""
    runs: Sequence[Run] = ()
    """The events that a window of totals has counted, which this step closes."""
    committed_id: str | None = None
    """Its event's id, if a transaction has acknowledged that."""

    def merges_into(self, earlier: Iterable[object]) -> bool:
        """Whether one of these, newest first, can stand for it from now on, with no event between.

        Progress and gaps keep coming while nobody reads or acknowledges, and must not pile up.
        """
        for step in earlier:
            if not isinstance(step, Step) or step.stamp or step.is_event or self.runs:
                break
            if step.splits:
                return self.splits
            if step.stream == self.stream and not self.splits:
                step.position = self.position
                return True
        return False


class AckTracker:
    events_held = 0
    """Those among `steps`."""
    ahead: tuple[Identity, ...] = ()
    """What is done, though neither the cursor nor a span may say so."""

    def __init__(self, name: str, state: CursorStore, start: Start, now: Instant) -> None:
        """Takes up the stored subscription of this name, or else stores a new one."""
        self.name = name
        self.steps: deque[Step] = deque()
        self.running: list[tuple[str, int]] = []
        self.served_wall = now.wall
        """When a broker last served it, at the earliest."""
        self.committed: dict[str, None] = {}
        """The ids of events past the cursor that transactions have acknowledged, oldest first."""
        self._passing: list[str] = []
        """Those of them that the cursor passes with its next move."""
        self._state = state
        stored = state.load_cursor(name)
        self.is_new = self._unsaved = stored is None
        if stored is None:
            self.cursor, self.start = Cursor({}, Spans()), start
            self._started_wall = now.wall - (now.steady - start.steady)
            self.save()
            return
        try:
            record = cbor.decode(stored)
            self._started_wall, since, positions, spans, running, served = record[:6]
            clocks, ahead = record[6:8] or (None, ())
            self.committed = dict.fromkeys(map(str, record[8] if record[8:] else ()))
            clocks = clocks and [(name, clock) for name, clock in clocks]
            self.ahead = tuple((str(publisher), int(number)) for publisher, number in ahead)
            self.served_wall = float(served)
            self.running = [(name, epoch) for name, epoch in running]
            self.start = Start(now.steady - max(0, now.wall - self._started_wall), since, clocks)
            self.cursor = Cursor({k: Position(*v) for k, v in positions.items()}, Spans(spans))
        except (ProtocolError, ValueError, TypeError, AttributeError, KeyError):
            raise FileError(
                f"the state file's cursor for {name!r} is damaged: call delete_durable({name!r})"
            ) from None

    @property
    def identity(self) -> str:
        """Tells it from others' subscriptions of the same name."""
        return blake2b(repr((self.name, self._started_wall)).encode(), digest_size=16).hexdigest()

    def note_running(self, running: list[tuple[str, int]]) -> None:
        self.running, self._unsaved = running, True
        self.save()

    def note_start(self, start: Start) -> None:
        self.start, self._unsaved = start, True
        self.save()

    def note_served(self, wall: float) -> None:
        if wall > self.served_wall:
            self._unsaved |= wall // _IDLE_SAVE_SECONDS > self.served_wall // _IDLE_SAVE_SECONDS
            self.served_wall = wall

    def advance(self) -> None:
        """Move the cursor over the steps at the front that are done."""
        cursor, steps = self.cursor, self.steps
        while steps and steps[0].done:
            step = steps.popleft()
            self._unsaved = True
            self.events_held -= step.is_event
            if step.committed_id:
                self._passing.append(step.committed_id)
            while self._passing and step.moves:
                self.committed.pop(self._passing.pop(), None)
            if step.splits:
                cursor.spans.split()
            elif not step.moves:
                continue
            elif step.position is None:
                cursor.positions.pop(step.stream, None)
            else:
                cursor.positions[step.stream] = step.position
                for run in step.runs:
                    cursor.spans.extend(run, run.first, run.last)
                if not (step.stamp and step.stamp.publisher):
                    continue
                if step.is_ahead:
                    identity = step.stamp.publisher, step.numbers[0]
                    self.ahead = (*self.ahead[1 - REMEMBERED_AHEAD :], identity)
                else:
                    cursor.spans.extend(step.stamp, *step.numbers)

    def _is_spanned(self, publisher: str, number: int) -> bool:
        spans = self.cursor.spans.by_publisher.get(publisher, ())
        return any(first <= number <= last for _, first, last in spans)

    def save(self) -> None:
        """Advance, and store the cursor if it has changed."""
        self.advance()
        if self._unsaved:
            self._state.save_cursor(self.name, self.record())
            self._unsaved = False

    def record(self, committing: Iterable[str] = ()) -> bytes:
        """The cursor as it is stored, once a transaction has acknowledged these ids too."""
        self.ahead = tuple(each for each in self.ahead if not self._is_spanned(*each))
        record = [
            self._started_wall,
            self.start.since_microseconds,
            self.cursor.positions,
            self.cursor.spans.by_publisher,
            self.running,
            self.served_wall,
            self.start.clocks,
            self.ahead,
            [*self.committed, *committing],
        ]
        return cbor2.dumps(record)

    def note_committed(self, step: Step, id: str) -> None:
        step.done, step.committed_id = True, id
        self.committed[id] = None
        if len(self.committed) > 2 * MAX_UNACKNOWLEDGED:
            # An earlier process left it, and its event expired or stopped matching.
            del self.committed[next(iter(self.committed))]
