"""A client's subscriptions: opening them, resuming them at any broker, and pacing what comes.

Unread events are bounded by not answering the broker's checkpoints. That stops all of the client's
subscriptions alike, so one that hoards the room is paused: its events wait in the origins' logs.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from contrada.client.core.backchannel import Backchannel
from contrada.client.core.receiving.cursor import Gap, Start
from contrada.client.core.receiving.inbox import Arrival, Inbox
from contrada.client.core.receiving.keeper import Keeper
from contrada.client.core.receiving.places import Places, on_wire
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.tracker import AckTracker
from contrada.client.core.requests import Request, Requests
from contrada.client.core.state import ClusterCursor, State
from contrada.errors import ClosedError, Error, FileError, InputError, ProtocolError, RefusedError
from contrada.protocol import frames
from contrada.protocol.event import Event, unpack
from contrada.protocol.frames import Frame, Position
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import MIB, SILENT_BEATS
from contrada.protocol.priorities import HIGHEST_FIRST, Counts
from contrada.protocol.wire import chunks

MAX_UNREAD = 32 * MIB
# Paused subscriptions keep what they hold, up to this many times as much in all.
_PAUSED_ALLOWANCE = 4
# By priority, so that more urgent events still come when the others must wait.
_SHARES_OF_ROOM = (0.75, 1, 1.25)

# What a waiting delivery occupies besides its events, and then for each of its subscriptions.
_DELIVERY_OVERHEAD = 850
_ARRIVAL_OVERHEAD = 256
_BYTES_PER_POSITION = 8

_Target = tuple[int, list[int] | None]


class NewGap(NamedTuple):
    inbox: Inbox
    gap: Gap


class Subscribing:
    def __init__(
        self, requests: Requests, state: State | None, published: Callable[[], Counts] = tuple
    ) -> None:
        self.heard_at = 0.0
        """When frames last came, by the steady clock."""
        self.keeper = Keeper(requests, published)
        self.has_state = state is not None
        self._requests = requests
        self._state = state
        self._numbers = count()
        self._inboxes: dict[int, Inbox] = {}
        self.places = Places(self._inboxes)
        self._durables: dict[str, Inbox] = {}
        self._paused: dict[Inbox, None] = {}
        self._ended: list[Inbox] = []
        self._unread_bytes = 0
        self._served_at: deque[Instant] = deque(maxlen=SILENT_BEATS + 1)
        """Recent heartbeats. Only the oldest counts: a process that wakes finds stale ones."""
        self._has_beaten = False
        self._away_seconds = 0.0
        self._known_running: list[tuple[str, int]] = []
        """Epochs that precede any subscription that starts from now on, even offline."""
        # The present connection
        self._prefix = ""
        self._welcomed_at = 0.0
        self._running: list[tuple[str, int]] = []
        self._owed: dict[int, int] = {}
        """By priority, the checkpoint that waits for room."""
        self._unsent: list[Frame] = []

    # For the application

    def subscribe(
        self, filters: list[str], spec: SubscriptionSpec, now: Instant, backchannel: Backchannel
    ) -> tuple[Inbox, Request]:
        """Open a subscription. It is in force once the request is answered."""
        began = now.steady - (spec.replay_seconds or 0)
        start = Start(began, spec.since_microseconds, spec.clocks)
        tracker = spec.tracker
        if tracker is None and spec.durable is not None:
            tracker = AckTracker(
                spec.durable, self._store_for(spec.durable, spec.store), start, now
            )
        elif tracker and tracker.is_new and spec.clocks:
            tracker.note_start(replace(tracker.start, clocks=spec.clocks))
        inbox = Inbox(next(self._numbers), filters, start, tracker, spec, backchannel)
        if not (inbox.was_served or spec.replay_seconds):
            inbox.running = _merged(self._known_running, spec.running or self._known_running)
            if tracker and spec.running:
                tracker.note_running(inbox.running)
        self._inboxes[inbox.number] = inbox
        if tracker:
            self._durables[tracker.name] = inbox
        return inbox, self._open(inbox, spec.looks_back or inbox.was_served, spec.local, now)

    def update(self, inbox: Inbox, filters: list[str], published: Counts) -> Request:
        """It waits for the client's own earlier events, which were meant for the old filters."""
        if inbox.end:
            raise inbox.end.with_traceback(None)
        old, inbox.filters, inbox.updated_after = inbox.filters, filters, published

        def undo_if_refused(request: Request) -> None:
            if isinstance(request.error, RefusedError) and inbox.filters is filters:
                inbox.filters = old

        return self._requests.make(
            lambda number: _subscribe(number, inbox, inbox.spec.local, None),
            undo_if_refused,
            after_events=published,
        )

    def unsubscribe(self, inbox: Inbox, cleanly: bool) -> Request | None:
        """Drop what is unread. There is no request if nothing is left to undo."""
        if self._inboxes.pop(inbox.number, None) is None:
            return None
        self._paused.pop(inbox, None)
        if inbox.tracker:
            del self._durables[inbox.tracker.name]
            if inbox.spec.is_listed:
                inbox.save(cleanly)
                self.keeper.close(inbox)
        self._unread_bytes -= inbox.unread_bytes
        request = self._requests.make(
            lambda number: [frames.Unsubscribe(number, inbox.number, inbox.spec.local)],
            after_events=inbox.updated_after,
        )
        inbox.close(ClosedError("the subscription is closed"), cleanly)
        return request

    def is_open(self, inbox: Inbox) -> bool:
        return self._inboxes.get(inbox.number) is inbox

    def is_new(self, durable: str) -> bool:
        return self._store_for(durable).load_cursor(durable) is None

    def load_cursor(self, name: str, deletes: bool) -> Request:
        """Ask for one that the cluster keeps."""
        self._check_closed(name)
        return self._requests.make(
            lambda number: [frames.LoadCursor(number, name, deletes)], needs_broker=True
        )

    def delete_durable(self, name: str, store: ClusterCursor | None = None) -> bool:
        if (state := self._store_for(name, store)).load_cursor(name) is not None:
            with contextlib.suppress(FileError):  # A damaged one can still be deleted.
                self.release(AckTracker(name, state, Start(0), Instant(0, 0)).identity)
        return state.delete_cursor(name)

    def release(self, identity: str, local: bool = True) -> Request:
        """Let peers stop sending for a durable subscription. Without `local`, it takes a round."""
        unused = next(self._numbers)
        return self._requests.make(lambda n: [frames.Unsubscribe(n, unused, local, identity)])

    def read(self, inbox: Inbox, many: bool, steady: float) -> list[Event]:
        self._unread_bytes -= inbox.unread_bytes
        try:
            return inbox.read(many, steady)
        finally:
            self._unread_bytes += inbox.unread_bytes
            if inbox.paused and not inbox.unread_bytes:
                self.pause(inbox, False)

    def save(self, cleanly: bool = False) -> None:
        for inbox in self._durables.values():
            inbox.save(cleanly)

    # The connection

    def restore(self, cluster: str, now: Instant) -> None:
        """Resume every subscription on a new connection, each from its cursor."""
        self._prefix, self._welcomed_at = f"{cluster}/", now.steady
        self.places.prefix = self._prefix
        self.keeper.restore(self._prefix, now.steady)
        if not self._served_at:
            self._served_at.append(now)
        self._away_seconds = now.steady - self._served_at[0].steady
        for inbox in self._inboxes.values():
            if not inbox.end:
                self._open(inbox, resumes=True, local=True, now=now)
                if inbox.paused:
                    self.pause(inbox, False)

    def lose(self) -> None:
        self._running = []
        self._owed.clear()
        self._unsent.clear()
        self.places.lose()
        for inbox in self._inboxes.values():
            inbox.pending_streams.update(inbox.cursor.positions)

    def finish(self, reason: Error) -> None:
        for inbox in self._inboxes.values():
            inbox.end = inbox.end or reason
        # The state file is about to close. What is read from here on comes again next time.
        self.save()
        for inbox in self._durables.values():
            inbox.tracker = None
        self._durables.clear()

    def take_ended(self) -> list[Inbox]:
        """Those that a broker has refused to resume."""
        ended, self._ended = self._ended, []
        return ended

    def on_heartbeat(self, now: Instant) -> None:
        if self._has_beaten:
            self._has_beaten = False
            self._served_at.append(now)
            for inbox in self._durables.values():
                if inbox.tracker and inbox.is_served:
                    inbox.tracker.note_served(self._served_at[0].wall)

    def beat(self) -> None:
        """Store the durable cursors, and pause the subscriptions that hoard the room."""
        self._has_beaten = self.places.is_due = True
        self.save()
        self.keeper.beat()
        unpaused_bytes = self._unpaused_bytes()
        if unpaused_bytes > MAX_UNREAD * 2 // 3 and len(self._inboxes) > 1:
            for inbox in sorted(self._inboxes.values(), key=lambda each: -each.unread_bytes):
                if not inbox.paused and unpaused_bytes > MAX_UNREAD // 4:
                    unpaused_bytes -= inbox.unread_bytes
                    self.pause(inbox, True)

    @property
    def has_frames(self) -> bool:
        return bool(self._unsent) or (bool(self._owed) and any(map(self._has_room, self._owed)))

    def take_frames(self) -> list[Frame]:
        """Pauses, places, and the acknowledgements for which there is now room."""
        ready, self._unsent = self._unsent, []
        if self.places.is_due:
            ready += self.places.take_frames()
        for priority in HIGHEST_FIRST if self._owed else ():
            if priority in self._owed and self._has_room(priority):
                ready.append(frames.Ack(self._owed.pop(priority), priority))
        return ready

    def on_checkpoint(self, checkpoint: frames.Checkpoint) -> None:
        self._owed[checkpoint.priority] = checkpoint.position

    def on_delivery(self, delivery: frames.Deliver, now: Instant) -> Iterator[Inbox]:
        """Hand a delivery to its subscriptions, and yield those."""
        stamp = frames.Stamp(self._prefix + delivery.stamp.stream, *delivery.stamp[1:])
        targets: Iterable[_Target] = delivery.targets
        consumer = (len(delivery.batch.body) + _DELIVERY_OVERHEAD) // max(1, len(delivery.targets))
        if len(delivery.targets) > 1 and _is_live(delivery):
            targets = yield from self._hand_over(stamp, delivery)
        for number, positions in targets:
            # One that we have just closed may still be sent events.
            if inbox := self._inboxes.get(number):
                size = consumer + _ARRIVAL_OVERHEAD + _BYTES_PER_POSITION * len(positions or ())
                inbox.put(Arrival(stamp, delivery, positions, size, now.steady))
                self._unread_bytes += size
                yield inbox

    def _hand_over(
        self, stamp: frames.Stamp, delivery: frames.Deliver
    ) -> Generator[Inbox, None, list[_Target]]:
        """Unpack it once for all whose readers wait, and return the other targets.

        Among thousands of subscriptions each gets an event or two, and queueing would cost most.
        """
        end, events, others = Position(stamp.epoch, delivery.end), list[Event](), list[_Target]()
        for place, (number, positions) in enumerate(delivery.targets):
            if (inbox := self._inboxes.get(number)) and inbox.is_awaited:
                try:
                    events = events or unpack(stamp, delivery.offsets, delivery.batch, None)
                    own = events if positions is None else [events[at] for at in positions]
                except (IndexError, ProtocolError):
                    return others + delivery.targets[place:]  # Reading it will say what is wrong.
                if inbox.hand_over(stamp, end, own):
                    yield inbox
                    continue
            others.append((number, positions))
        return others

    def on_progress(
        self, frame: frames.Progress | frames.Pending | frames.Missed
    ) -> Iterator[object]:
        """Yield each new gap, and the durable subscriptions whose cursors may have moved."""
        # A gap at a peer comes with the name of its cluster.
        stream = frame.stream if "/" in frame.stream else self._prefix + frame.stream
        for inbox in filter(None, map(self._inboxes.get, frame.subscriptions)):
            if isinstance(frame, frames.Progress):
                inbox.move(stream, Position(frame.epoch, frame.sequence))
            elif isinstance(frame, frames.Missed):
                if gap := inbox.miss(stream, frame.loss):
                    yield NewGap(inbox, gap)
            elif frame.pending:
                inbox.pending_streams.add(stream)
            else:
                inbox.pending_streams.discard(stream)
            if inbox.tracker:
                yield inbox

    def on_state_as_of(self, frame: frames.StateAsOf) -> None:
        if inbox := self._inboxes.get(frame.subscription):
            self._add_clocks(inbox, [(frame.name, frame.microseconds)])

    def _add_clocks(self, inbox: Inbox, clocks: list[tuple[str, int]]) -> None:
        inbox.start = replace(
            inbox.start, clocks=[*dict([*(inbox.start.clocks or ()), *clocks]).items()]
        )
        if inbox.tracker:
            inbox.tracker.note_start(inbox.start)

    def on_totals(self, frame: frames.Totalled | frames.Ended) -> list[Inbox]:
        """Returns its subscription, unless that has been closed."""
        if not (inbox := self._inboxes.get(frame.subscription)):
            return []
        if isinstance(frame, frames.Ended) and frame.at_once:
            self.keeper.forget(inbox)
            self.unsubscribe(inbox, cleanly=False)
            inbox.end = RefusedError(frame.reason)
        elif isinstance(frame, frames.Ended):
            inbox.end = inbox.end or RefusedError(frame.reason)
        else:
            positions = {self._prefix + s: Position(*at) for s, *at in frame.positions}
            inbox.close_windows(positions, frame.runs)
        return [inbox]

    def _open(self, inbox: Inbox, resumes: bool, local: bool, now: Instant) -> Request:
        inbox.is_served = False

        def build(number: int) -> list[Frame]:
            return _subscribe(number, inbox, local, self._resume(inbox, now) if resumes else None)

        return self._requests.make(build, partial(self._on_opened, inbox))

    def _on_opened(self, inbox: Inbox, request: Request) -> None:
        if request.done:
            if request.done.running is not None:
                self._known_running = self._running = request.done.running
            if not inbox.was_served:
                inbox.running = _merged(inbox.running, self._running)
                # Each clock must stay with the epoch in which it was read.
                inbox.running = _merged(inbox.running, inbox.spec.running or inbox.running)
                if inbox.tracker:
                    inbox.tracker.note_running(inbox.running)
            inbox.was_served = inbox.is_served = True
            self.places.on_opened(inbox)
            self.keeper.on_opened(inbox)
            if inbox.spec.asks_clocks and inbox.start.clocks is None:
                self._ask_clocks(inbox)
            inbox.pending_streams = {self._prefix + o for o in request.done.pending_streams}
        elif request.error and not inbox.end:
            inbox.end = request.error
            self._ended.append(inbox)

    def _ask_clocks(self, inbox: Inbox) -> None:
        """From then on, its start no longer depends on this machine's wall clock."""
        asked_at = self.heard_at
        age = microseconds(asked_at - inbox.start.steady)

        def record_clocks(request: Request) -> None:
            if request.done and inbox.tracker:
                took = microseconds(self.heard_at - asked_at) + 1
                clocks = [
                    (name, max(0, facts["earlier"] - took))
                    for name, facts in request.reports.items()
                ]
                self._add_clocks(inbox, clocks)

        self._requests.make(
            lambda n: [frames.Survey(n, frames.CLOCK, age)], record_clocks, needs_broker=True
        )

    def _resume(self, inbox: Inbox, now: Instant) -> frames.Resume:
        cursor = on_wire(inbox.cursor.positions, self._prefix)
        age = float(self._welcomed_at - inbox.start.steady)
        since, spec = inbox.start.since_microseconds, inbox.spec
        clocks = inbox.start.clocks
        away = min(age, self._away_seconds)
        if inbox.tracker:
            away = max(0.0, now.wall - inbox.tracker.served_wall)
        return frames.Resume(
            cursor,
            age,
            since,
            inbox.was_served,
            inbox.running,
            spec.current,
            clocks,
            away,
            spec.removals,
            inbox.cursor.spans.runs()
            if self._prefix + frames.ROWS in inbox.cursor.positions
            else [],
        )

    def pause(self, inbox: Inbox, paused: bool) -> None:
        """Have the broker leave its events in the logs, or go on. Reading them all unpauses it."""
        inbox.paused = paused
        if paused:
            self._paused[inbox] = None
        else:
            del self._paused[inbox]
        if not self._requests.offline:
            self._unsent.append(frames.Pause(inbox.number, paused))

    def _unpaused_bytes(self) -> int:
        return self._unread_bytes - sum(inbox.unread_bytes for inbox in self._paused)

    def _has_room(self, priority: int) -> bool:
        if self._unread_bytes < (room := MAX_UNREAD * _SHARES_OF_ROOM[priority]):
            return True
        within_allowance = self._unread_bytes < _PAUSED_ALLOWANCE * room
        return within_allowance and self._unpaused_bytes() < room

    def _store_for(self, name: str, given: ClusterCursor | None = None) -> State | ClusterCursor:
        self._check_closed(name)
        if (store := given or self._state) is None:
            raise InputError("this session has nowhere to keep a durable subscription's cursor")
        return store

    def _check_closed(self, name: str) -> None:
        if name in self._durables:
            raise InputError(f"the durable subscription {name!r} is open: close it first")


def _is_live(delivery: frames.Deliver) -> bool:
    """Whether it holds new events that never expire, rather than state, removals or totals."""
    stamp = delivery.stamp
    is_special = delivery.retained or stamp.sent_microseconds or stamp.stream == frames.ROWS
    return bool(stamp.publisher) and not is_special


def _merged(older: list[tuple[str, int]], newer: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Most subscriptions can share one list."""
    if not older or older == newer:
        return newer
    merged = dict(newer + older) | {name: epoch for name, epoch in newer if epoch}
    return newer if merged == dict(newer) else list(merged.items())


def _subscribe(
    request: int, inbox: Inbox, local: bool, resume: frames.Resume | None
) -> list[Frame]:
    *more, last = list(chunks(inbox.filters, len)) or [[]]
    mailbox, conflation = inbox.spec.mailbox, inbox.spec.conflation
    subscribe = frames.Subscribe(request, inbox.number, last, local, resume, mailbox, conflation)
    subscribe.may_return = inbox.spec.may_return
    if inbox.tracker and inbox.spec.durable is not None:
        subscribe.durable = inbox.tracker.identity
    return [*map(frames.MoreFilters, more), subscribe]
