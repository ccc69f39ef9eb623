"""A queue's dispatcher: a client session that reads the queue's events, and leases them out.

It is pure, like any session. Its driver calls `take_frames` every `TICK_SECONDS`. As often, and
whenever `is_awaited`, it saves what `take_changes` gives, one save at a time.

Only what is saved is confirmed to a consumer, published, or shown in the status. Events to publish
are saved with their publisher's id and numbers, so a repeat after a restart is dropped as any is.
Handing an event out need not wait, since one that was not saved is read again.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import cbor2

from contrada.client.core.receiving.cursor import Gap, describe_gap
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.core.session import Session
from contrada.client.core.state import CLOCKS, State
from contrada.covering.filter import Filter
from contrada.covering.reserved import CARRIED, KEY, TO
from contrada.errors import Error, EventError, FileError, ProtocolError
from contrada.gateways.queues.backlog import Item
from contrada.gateways.queues.consumers import MAX_PER_USER
from contrada.gateways.queues.leases import Leases
from contrada.gateways.queues.outputs import read_outputs
from contrada.gateways.queues.purge import Purge
from contrada.gateways.queues.store import QueueStore
from contrada.protocol import cbor
from contrada.protocol.event import Event
from contrada.protocol.frames import FROM_THE_OLDEST, Ask, Frame, Held, Keep, Left, Outcome, Welcome
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import NAMES, NORMAL, PRIORITIES, Counts, origin_of, priority_of
from contrada.protocol.queues import dead_letter_mailbox, dispatcher_name
from contrada.topology.model import Queue, User

TICK_SECONDS = 0.1
RECALL_SECONDS = 5.0
"""After a restart, consumers have this long to say what they are working on."""

_MAX_UNSAVED_SIZE = 16 * MIB
_SLOW_SAVE_SECONDS = 5.0
_CURSOR = "cursor"
# From the oldest event in the logs, as a dispatcher with no cursor cannot know what is done.
_SPEC = SubscriptionSpec(
    _CURSOR, manual_ack=True, since_microseconds=FROM_THE_OLDEST, local=True, one_by_one=True
)
_PROGRESS = "progress"


class _Save(NamedTuple):
    """How things stood when a save began."""

    began_at: float
    published: Counts
    size: int
    facts: dict[str, Any] | None


class Dispatcher(Session):
    def __init__(
        self,
        queue: Queue,
        users: Mapping[str, User],
        store: QueueStore,
        nonce: int,
        now: Instant,
        warn: Callable[[str], None],
        has_lost_log: Callable[[str, float, bool], bool],
        declared_seconds_ago: float = 0.0,
    ) -> None:
        super().__init__(dispatcher_name(queue.name), nonce, store)
        self._store, self._warn, self._started = store, warn, now
        self._has_lost_log = has_lost_log
        self._unchecked_streams: dict[str, float] = {}
        """Streams that have a gap if we hear, by then, that their origin has lost a log.

        A witness may come back later. Then only a loss from before we met the origin counts.
        """
        self._set_aside, self._gaps, tries = _load(store, queue)
        self._leases = Leases(queue, users, tries)
        spec = _SPEC
        if queue.is_webhook:
            # Another system would act on each old event, and that cannot be undone.
            spec = replace(
                spec, since_microseconds=None, replay_seconds=declared_seconds_ago, asks_clocks=True
            )
        self._inbox, _ = self.subscribe([str(queue.filter)], spec, now)
        assert self._inbox.tracker
        self._tracker = self._inbox.tracker
        self.subscribing.places.held_by = self._held
        self._streams = set(self._tracker.cursor.positions)
        self._dead_lettering: deque[tuple[Counts, Item]] = deque()
        """Published as dead letters, but not yet acknowledged."""
        self._quiet_until = self._sweep_at = self._count_at = -math.inf
        self._dropped = self._unsaved_size = 0
        self.is_awaited = False
        """Whether a consumer waits for the next save."""
        self._save: _Save | None = None
        self._saves_begun = self._last_saved = 0
        self._purge: Purge | None = None
        self._failure: str | None = None
        self._saved_facts: dict[str, Any] | None = None
        self._saved_progress = (self._set_aside, self._gaps, len(tries))
        self._crowded_users: set[str] = set()
        self._reported: tuple[Welcome, dict[str, Any]] | None = None
        self._release(self.outbox.published)
        for item in store.load_events(self._leases.backlog, now):
            self._leases.restore(item)
            self._quiet_until = now.steady + RECALL_SECONDS

    @property
    def is_collecting(self) -> bool:
        return self._reported is not None and self._inbox.was_served

    def configure(self, queue: Queue, users: Mapping[str, User]) -> None:
        if queue.filter != self._leases.queue.filter and not self._inbox.end:
            self.update(self._inbox, [str(queue.filter)])
        if queue.is_webhook and not self._leases.queue.is_webhook:
            for consumer in self._leases.consumers:
                consumer.room = 0  # Its broker passes on no more of what these ask.
        self._leases.queue, self._leases.users = queue, users

    def take_changes(self, now: Instant) -> dict[str, bytes | None]:
        """The rows to save, all or none. Then call `on_saved` or `on_save_failed`."""
        leases, facts = self._leases, None
        self._tracker.save()
        progress = self._set_aside, self._gaps, len(leases.earlier)
        if progress != self._saved_progress:
            self._saved_progress = progress
            self._store.save_cursor(_PROGRESS, cbor2.dumps([*progress[:2], leases.earlier]))
        if now.steady >= self._count_at and self.welcome:
            self._count_at, facts = now.steady + TICK_SECONDS / 2, self._facts(now.steady)
        self._save = _Save(now.steady, self.outbox.published, self._unsaved_size, facts)
        self.is_awaited, self._saves_begun = False, self._saves_begun + 1
        leases.begin_save()
        changed, leases.backlog.changed = leases.backlog.changed, {}
        return self._store.take_changes(changed, now)

    def on_saved(self) -> None:
        save, self._save, self._failure = self._save, None, None
        assert save
        self._last_saved = self._saves_begun
        self._store.on_saved()
        self._leases.on_saved()
        self._release(save.published)
        self._unsaved_size -= save.size
        self._saved_facts = save.facts or self._saved_facts

    def on_save_failed(self, reason: str) -> None:
        """The next save has these changes too."""
        self._save, self._failure = None, reason

    # For admins

    def waiting(self) -> Iterator[Item]:
        return chain(self._leases.backlog.in_order(), self._leases.delays.items)

    @property
    def leased(self) -> int:
        return self._leases.leased

    @contextmanager
    def purging(self, clocks: Mapping[str, int]) -> Iterator[Purge]:
        """Drop those that wait, and meanwhile all that comes from before these times."""
        for item in (items := list(self.waiting())):
            self._leases.finish(item)
        self._purge = Purge(clocks, len(items))
        try:
            yield self._purge
        finally:
            self._purge = None

    @property
    def has_purged(self) -> bool:
        return bool(self._purge and self._inbox.is_served and self._purge.is_done(self._inbox))

    def revive(self, dead_letter: Event, steady: float) -> bool:
        """Take it back, unless the queue is full. The same save has the word to forget it."""
        leases, source, key = self._leases, dead_letter._source, dead_letter.retain_key
        if not key or leases.backlog.sizes[NORMAL] >= leases.queue.max_size or not self.forget(key):
            return False
        kept = {name: at for name, at in source.reserved.items() if name in CARRIED}
        columns, row = dead_letter._columns, dead_letter._row
        event = Event(
            columns, row, dead_letter.payload, replace(source, reserved=kept), dead_letter._offset
        )
        leases.add(event, steady)
        return True

    def ask_for_save(self) -> Callable[[], bool]:
        """Returns a test of whether all changes so far are stored."""
        self.is_awaited, number = True, self._saves_begun + 1
        return lambda: self._last_saved >= number

    # As a session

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
        # A webhook's consumer does not outlive its broker, and so has nothing to recall.
        if now.steady >= self._quiet_until or leases.queue.is_webhook:
            leases.hand_out(now.steady)
        report = self._report(self.welcome, now.steady) if is_tick else []
        return [*super().take_frames(now), *report, *leases.take_grants(self.welcome.durable)]

    def _handle(self, frame: Frame, now: Instant) -> Iterable[object]:
        if isinstance(frame, Ask):
            lead = microseconds(now.wall) - frame.sent_microseconds if frame.outcomes else 0
            self._leases.on_ask(frame, now.steady, partial(self._publish_outputs, lead))
            if frame.outcomes or frame.leaving:
                self.is_awaited = True
                return [self]
        elif isinstance(frame, Left):
            self._leases.on_left(frame, now.steady)
        else:
            for news in (changed := list(super()._handle(frame, now))):
                if isinstance(news, NewGap) and news.inbox is self._inbox:
                    self._note(news.gap)
            # An admin's command may be waiting for these.
            return [each for each in changed if not isinstance(each, NewGap)]
        return ()

    def _held(self, inbox: Inbox) -> list[Held]:
        return [*inbox.held(), *(self._leases.backlog.held() if inbox is self._inbox else ())]

    def _publish_outputs(self, clock_lead: int, outcome: Outcome, permission: Filter) -> bool:
        try:
            return self.commit(read_outputs(outcome, permission, clock_lead))
        except Error as error:
            self._warn(f"a worker's transaction is refused: {str(error)[:300]!r}")
            raise

    def _release(self, published: Counts) -> None:
        for queue, count in zip(self.outbox.send_queues, published, strict=True):
            queue.released = count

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
            if self._has_lost_log(origin.partition("/")[2], since, steady > until):
                self._note(Gap(origin, 0, None, "restarted", NAMES[priority_of(stream)]))
                del self._unchecked_streams[stream]

    def _note(self, gap: Gap) -> None:
        self._gaps += 1
        self._warn(describe_gap(gap))

    def _read(self, steady: float) -> None:
        inbox, leases, started = self._inbox, self._leases, microseconds(self._started.wall)
        while inbox.ready and not inbox.end and self._unsaved_size < _MAX_UNSAVED_SIZE:
            priority = inbox.next_priority
            if priority is not None and leases.backlog.sizes[priority] >= leases.queue.max_size:
                return
            size = leases.backlog.sizes.total()
            for event in self.subscribing.read(inbox, True, steady):
                if event._source.stamp.microseconds < started:
                    self._quiet_until = self._started.steady + RECALL_SECONDS
                if not (self._purge and self._purge.takes(event._source.stamp)):
                    leases.add(event, steady)
                event._skip()
            self._unsaved_size += leases.backlog.sizes.total() - size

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
            event = item.decode()
            reserved: dict[str, object] = {TO: mailbox, KEY: f"{mailbox}/{item.id}"}
            reserved |= {name: kept for name in CARRIED if (kept := event._reserved(name))}
            try:
                if not self.publish(event, event.payload, reserved=reserved):
                    return
                self._dead_lettering.append((self.outbox.published, item))
            except (EventError, FileError) as error:
                self._warn(f"event {item.id} cannot be set aside, and so stays in: {error}")
                leases.backlog.set_tries(item, 0)
                leases.backlog.put(item)
            del leases.exhausted[item]

    def _facts(self, steady: float) -> dict[str, Any]:
        inbox, leases = self._inbox, self._leases
        return {
            **leases.facts(steady),
            "more_in_logs": bool(inbox.next_priority is not None or inbox.pending_streams),
            "expired": leases.expired + inbox.expired,
            "set_aside": self._set_aside,
            "gaps": self._gaps,
            "trouble": str(inbox.end) if inbox.end else None,
        }

    def _report(self, welcome: Welcome, steady: float) -> list[Frame]:
        facts, trouble = self._saved_facts, self._failure
        if self._save and steady > self._save.began_at + _SLOW_SAVE_SECONDS:
            trouble = trouble or "it waits for its broker's disk or mirrors"
        if trouble:
            facts = self._facts(steady) | {"trouble": trouble}
        last = self._reported
        if not facts or (last and last[0] is welcome and last[1] == facts):
            return []
        self._reported = welcome, facts
        return [Keep(self._leases.queue.name, facts)]


def migrate(old: State, store: QueueStore, queue: Queue) -> None:
    """Take up a file of release 0.1. The events past its cursor are still in the logs."""
    _load(old, queue)
    for name in (_CURSOR, _PROGRESS, CLOCKS):
        if (data := old.load_cursor(name)) is not None:
            store.save_cursor(name, data)
    for priority in PRIORITIES:
        store.add_events(priority, list(old.events(priority)))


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
