"""A queue's dispatcher: a client session that reads the queue's events, and leases them out.

Its durable subscription moves only over events that are done, so the backlog stays in the origins'
logs. Like any session it is pure. Its driver also calls `take_frames` every `TICK_SECONDS`.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import cbor2

from contrada.client.core.receiving.cursor import Gap, describe_gap
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.core.receiving.tracker import MAX_UNACKNOWLEDGED
from contrada.client.core.session import Session
from contrada.client.core.state import State
from contrada.covering.reserved import KEY, PARTIAL, TO, TYPE
from contrada.errors import EventError, FileError, ProtocolError
from contrada.gateways.queues.backlog import Item
from contrada.gateways.queues.consumers import MAX_PER_USER
from contrada.gateways.queues.leases import Leases
from contrada.protocol import cbor
from contrada.protocol.frames import FROM_THE_OLDEST, Ask, Frame, Keep, Left, Welcome
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import MAX_BATCH_EVENTS
from contrada.protocol.priorities import NAMES, Counts, origin_of, priority_of
from contrada.protocol.queues import dead_letter_mailbox
from contrada.topology.model import Queue, User

TICK_SECONDS = 0.1
RECALL_SECONDS = 5.0
"""After a restart, consumers have this long to say what they are working on."""

_MAX_STEPS = MAX_UNACKNOWLEDGED - 2 * MAX_BATCH_EVENTS
_IDS_SAVED_PER_SECOND = 20_000
# From the oldest event in the logs, as a dispatcher with no cursor cannot know what is done.
_SPEC = SubscriptionSpec(
    "cursor", manual_ack=True, since_microseconds=FROM_THE_OLDEST, local=True, one_by_one=True
)
_PROGRESS = "progress"


class Dispatcher(Session):
    def __init__(
        self,
        queue: Queue,
        users: Mapping[str, User],
        state: State,
        nonce: int,
        now: Instant,
        warn: Callable[[str], None],
        has_lost_log: Callable[[str, float], bool],
    ) -> None:
        super().__init__(f"queue {queue.name}", nonce, state)
        self._state, self._warn, self._started = state, warn, now
        self._has_lost_log = has_lost_log
        self._unchecked_streams: dict[str, float] = {}
        """Streams that have a gap if we hear, by then, that their origin has lost a log."""
        self._set_aside, self._gaps, tries = _load(state, queue)
        self._leases = Leases(queue, users, tries)
        self._inbox, _ = self.subscribe([str(queue.filter)], _SPEC, now)
        assert self._inbox.tracker
        self._tracker = self._inbox.tracker
        self._streams = set(self._tracker.cursor.positions)
        self._dead_lettering: deque[tuple[Counts, Item]] = deque()
        """Published as dead letters, but not yet acknowledged."""
        self._quiet_until = self._sweep_at = self._save_at = -math.inf
        self._saved_changes = self._dropped = 0
        self._crowded_users: set[str] = set()
        self._reported: tuple[Welcome, dict[str, Any]] | None = None
        # From here on, a failure to save only makes something happen twice.
        state.save_cursor(_PROGRESS, cbor2.dumps([self._set_aside, self._gaps, tries]))

    @property
    def is_collecting(self) -> bool:
        return self._reported is not None and self._inbox.was_served

    def configure(self, queue: Queue, users: Mapping[str, User]) -> None:
        if queue.filter != self._leases.queue.filter and not self._inbox.end:
            self.update(self._inbox, [str(queue.filter)])
        self._leases.queue, self._leases.users = queue, users

    def save(self) -> int:
        """Returns how many events it had to list."""
        self._tracker.save()
        if self._saved_changes == self._leases.changes:
            return 0
        self._saved_changes, tries = self._leases.changes, self._leases.progress()
        self._state.save_cursor(_PROGRESS, cbor2.dumps([self._set_aside, self._gaps, tries]))
        return len(tries)

    def take_frames(self, now: Instant) -> list[Frame]:
        if not self.welcome or self.end:
            return super().take_frames(now)
        leases, is_tick = self._leases, now.steady >= self._sweep_at
        if is_tick:
            self._sweep_at = now.steady + TICK_SECONDS / 2
            leases.sweep(now.steady)
            self._warn_of_crowds()
            self._look_for_lost_logs(self.welcome.broker, now.steady)
        self._dead_letter()
        self._read(now.steady)
        if now.steady >= self._quiet_until:
            leases.hand_out(now.steady)
        if is_tick and now.steady >= self._save_at:
            self._save_at = now.steady + self.save() / _IDS_SAVED_PER_SECOND
        report = self._report(self.welcome, now.steady) if is_tick else []
        return [*super().take_frames(now), *report, *leases.take_grants()]

    def _handle(self, frame: Frame, now: Instant) -> Iterable[object]:
        if isinstance(frame, Ask):
            self._leases.on_ask(frame, now.steady)
        elif isinstance(frame, Left):
            self._leases.on_left(frame, now.steady)
        else:
            for news in super()._handle(frame, now):
                if isinstance(news, NewGap):
                    self._note(news.gap)
        return ()

    def _warn_of_crowds(self) -> None:
        crowded = self._leases.consumers.crowded_users
        for user in sorted(crowded - self._crowded_users):
            whose = f"user {user!r}" if user else "it"
            self._warn(f"{whose} has over {MAX_PER_USER:,} consumers: the rest wait for one to end")
        self._crowded_users = set(crowded)

    def _look_for_lost_logs(self, broker: str, steady: float) -> None:
        """A stream that is new to us may have had an earlier log, if its origin has restarted."""
        for stream in sorted(self._inbox.cursor.positions.keys() - self._streams):
            self._streams.add(stream)
            # Our own broker learns of its earlier run only from others, whenever it reaches them.
            is_ours = origin_of(stream).partition("/")[2] == broker
            self._unchecked_streams[stream] = math.inf if is_ours else steady + RECALL_SECONDS
        since = self._started.steady if self._tracker.is_new else -math.inf
        for stream, until in list(self._unchecked_streams.items()):
            origin = origin_of(stream)
            if is_lost := self._has_lost_log(origin.partition("/")[2], since):
                self._note(Gap(origin, 0, None, "restarted", NAMES[priority_of(stream)]))
            if is_lost or steady > until:
                del self._unchecked_streams[stream]

    def _note(self, gap: Gap) -> None:
        self._gaps += 1
        self._leases.changes += 1
        self._warn(describe_gap(gap))

    def _read(self, steady: float) -> None:
        inbox, leases = self._inbox, self._leases
        self._tracker.advance()
        while inbox.ready and not inbox.end and len(self._tracker.steps) < _MAX_STEPS:
            priority = inbox.next_priority
            if priority is not None and not leases.backlog.has_room(priority):
                return
            for event in self.subscribing.read(inbox, True, steady):
                is_old = event._source.stamp.microseconds < microseconds(self._started.wall)
                if is_old:
                    self._quiet_until = self._started.steady + RECALL_SECONDS
                leases.add(event, steady)

    def _dead_letter(self) -> None:
        leases = self._leases
        if self._dropped != self.outbox.dropped:
            # The limit on size has fallen. To dead-letter one twice does no harm.
            self._dropped = self.outbox.dropped
            still_there = (
                item for _, item in self._dead_lettering if item.id in leases.backlog.items
            )
            leases.exhausted.update(dict.fromkeys(still_there))
            self._dead_lettering.clear()
        while self._dead_lettering and self.outbox.has_acknowledged(self._dead_lettering[0][0]):
            _, item = self._dead_lettering.popleft()
            self._set_aside += 1
            if item.id in leases.backlog.items:
                leases.finish(item)
        mailbox = dead_letter_mailbox(leases.queue.name)
        for item in list(leases.exhausted):
            reserved: dict[str, object] = {TO: mailbox, KEY: f"{mailbox}/{item.id}"}
            reserved |= {
                name: kept for name in (TYPE, PARTIAL) if (kept := item.event._reserved(name))
            }
            try:
                if not self.publish(item.event, item.event.payload, reserved=reserved):
                    return
                self._dead_lettering.append((self.outbox.published, item))
            except (EventError, FileError) as error:
                self._warn(f"event {item.id} cannot be set aside, and so stays in: {error}")
                item.tries = 0
                leases.backlog.put(item)
            del leases.exhausted[item]

    def _report(self, welcome: Welcome, steady: float) -> list[Frame]:
        inbox, leases = self._inbox, self._leases
        facts = {
            **leases.facts(steady),
            "more_in_logs": bool(inbox.next_priority is not None or inbox.pending_streams),
            "expired": leases.expired + inbox.expired,
            "set_aside": self._set_aside,
            "gaps": self._gaps,
            "trouble": str(inbox.end) if inbox.end else None,
        }
        if self._reported and self._reported[0] is welcome and self._reported[1] == facts:
            return []
        self._reported = welcome, facts
        return [Keep(leases.queue.name, facts)]


def _load(state: State, queue: Queue) -> tuple[int, int, dict[str, int | None]]:
    if (stored := state.load_cursor(_PROGRESS)) is None:
        return 0, 0, {}
    try:
        set_aside, gaps, tries = cbor.decode(stored)
        return int(set_aside), int(gaps), dict(tries)
    except (ProtocolError, ValueError, TypeError, OverflowError):
        raise FileError(
            f"queue-{queue.name}.sqlite in data_dir is damaged: move it away to start afresh"
        ) from None
