"""A group's dispatcher: a session of the group's user, which leases out what it reads.

It stores no event. The backlog stays in the origins' logs, and all that another broker needs to
take over is a cursor, with the ids of the events past it that are done. An acknowledgement is
confirmed only once the other seats have that, so a member repeats it to the next dispatcher.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable

from contrada.client.core.receiving.cursor import Start
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.tracker import AckTracker
from contrada.client.core.session import Session
from contrada.covering.filter import EVERYTHING
from contrada.errors import Error
from contrada.gateways.cursors import CursorsInMemory
from contrada.gateways.queues.leases import Leases
from contrada.protocol.event import Event
from contrada.protocol.frames import Ask, Frame, Left
from contrada.protocol.instant import Instant
from contrada.protocol.limits import MIB
from contrada.protocol.queues import DONE, FAILED, Group
from contrada.protocol.spans import Spans
from contrada.topology.model import Queue, User

MAX_OVERTAKEN = 20_000
"""So many events may be read after one that is not done. Its member then loses what it holds."""

_MAX_WAITING, _MAX_WAITING_SIZE = 1000, 2 * MIB
_SWEEP_SECONDS = 0.1
_RECALL_SECONDS = 10.0
# It is renewed for as long as the member is heard from.
_LEASE_SECONDS = 5.0
_CURSOR = "group"


class GroupDispatcher(Session):
    def __init__(
        self, group: Group, cursor: bytes, token: str, nonce: int, now: Instant, quiet_until: float
    ) -> None:
        """Until `quiet_until`, members may say what an earlier dispatcher gave them."""
        super().__init__(group.dispatcher_name, nonce, token=token)
        self.finished = 0
        self.has_news = self.is_awaited = False
        """Whether members have settled events since `take_cursor`, and one waits to leave."""
        # Its broker has applied the user's permission, and lets only that user's members ask.
        queue = Queue(group.queue, "", EVERYTHING, _LEASE_SECONDS, max_tries=2**62)
        self._leases = Leases(queue, {group.user: User(group.user, "")}, {})
        self._events: OrderedDict[str, Event | None] = OrderedDict()
        """By id, from the oldest that is not done. None for one that is."""
        self._quiet_until = quiet_until
        self._sweep_at = self._recall_at = -math.inf
        store = CursorsInMemory()
        if cursor:
            store.save_cursor(_CURSOR, cursor)
        self._tracker = tracker = AckTracker(_CURSOR, store, Start(now.steady), now)
        spec = SubscriptionSpec(
            _CURSOR, manual_ack=True, asks_clocks=True, one_by_one=True, tracker=tracker
        )
        self._inbox, _ = self.subscribe([group.query], spec, now)

    @property
    def is_collecting(self) -> bool:
        return self._inbox.was_served and self._tracker.start.clocks is not None

    @property
    def failure(self) -> Error | str | None:
        return self.lost or self.end or self._inbox.end

    def take_cursor(self) -> bytes:
        """Call `on_spread` once the other seats have it."""
        self._note_finished()
        self._leases.begin_save()
        self.has_news = self.is_awaited = False
        # Spans grow with the publishers, and would prevent a repeat only if two brokers failed.
        self._tracker.cursor.spans = Spans()
        return self._tracker.record(id for id, event in self._events.items() if event is None)

    def on_spread(self) -> None:
        self._leases.on_saved()

    def release(self) -> None:
        """The group has ended, so no broker or peer need go on sending for it."""
        self.subscribing.unsubscribe(self._inbox, cleanly=False)
        self.subscribing.release(self._tracker.identity)

    def take_frames(self, now: Instant) -> list[Frame]:
        leases = self._leases
        if self.welcome and not self.failure:
            if now.steady >= self._sweep_at:
                self._sweep_at = now.steady + _SWEEP_SECONDS
                leases.sweep(now.steady)
            self._read(now.steady)
            if now.steady >= self._quiet_until:
                leases.hand_out(now.steady)
        return [*super().take_frames(now), *leases.take_grants()]

    def _handle(self, frame: Frame, now: Instant) -> Iterable[object]:
        if isinstance(frame, Ask):
            self._leases.on_ask(frame, now.steady, lambda *_: False)
            self.has_news |= any(state in (DONE, FAILED) for _, _, state in frame.holdings)
            self.is_awaited |= frame.leaving and self.has_news
        elif isinstance(frame, Left):
            self._leases.on_left(frame, now.steady)
        else:
            return super()._handle(frame, now)
        return ()

    def _read(self, steady: float) -> None:
        inbox, backlog, events = self._inbox, self._leases.backlog, self._events
        self._note_finished()
        while inbox.ready and len(events) < MAX_OVERTAKEN and not self._has_enough:
            for event in self.subscribing.read(inbox, True, steady):
                if (id := event._trusted_id) in events:
                    event._skip()
                else:
                    events[id] = event
                    self._leases.add(event, steady)
            self._note_finished()
        if inbox.unread_bytes > _MAX_WAITING_SIZE and not inbox.paused:
            self.subscribing.pause(inbox, True)
        if len(events) >= MAX_OVERTAKEN and not backlog.waiting and steady >= self._recall_at:
            self._recall_at = steady + _RECALL_SECONDS
            self._leases.recall(next(iter(events)))

    @property
    def _has_enough(self) -> bool:
        """What members hold does not count, or one that never answers could hold up the rest."""
        if (backlog := self._leases.backlog).waiting >= _MAX_WAITING:
            return True
        return backlog.waiting > 0 and backlog.sizes.total() >= _MAX_WAITING_SIZE

    def _note_finished(self) -> None:
        backlog, events = self._leases.backlog, self._events
        for item in backlog.changed:
            if item.is_done and (event := events[item.id]) is not None:
                event._skip()
                events[item.id], self.finished = None, self.finished + 1
        backlog.changed.clear()
        while events and next(iter(events.values())) is None:
            events.popitem(last=False)
        self._tracker.advance()
