"""A live view: the retained values that match a filter, as a table that keeps itself right.

It is a subscription to current state that is read as soon as anything comes. An outage needs no
more, as values and removals are both in the logs. After a gap, or a change of its filter or of its
user's rights, it *reloads*: it subscribes anew, and once it has caught up, it removes each row that
did not come again.

A subscription's start is reckoned back from the client's clock, and errs early. A log may have
dropped that stretch, which is a gap, and would be one at each reload. So after a gap the view asks
the origins for their clocks, and starts from those: after all that they have logged.
"""

from collections import OrderedDict
from weakref import WeakSet

from contrada.client.core.backchannel import DIRECT
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import Subscribing
from contrada.client.core.requests import Request, Requests
from contrada.covering.filter import Filter
from contrada.covering.query import Query, query_text, tested_by
from contrada.covering.reserved import KEY
from contrada.errors import RefusedError
from contrada.protocol.event import Event
from contrada.protocol.frames import CLOCK
from contrada.protocol.instant import Instant

_ROW_OVERHEAD = 600
_SPEC = SubscriptionSpec(current=True, removals=True, is_view=True)
_RETAINED = Filter(f'"{KEY}" IS NOT NULL')
# Other gaps are of events that are never retained, or of values whose removals were logged.
_LOSSES = frozenset({"expired", "restarted", "gone"})
# A busy log may drop events faster than a view can load, and each reload costs all its rows.
_RELOAD_PAUSE_SECONDS = 0.5


class ChangeQueue:
    """What one reader has yet to be told: at most one event for each key."""

    def __init__(self, rows: dict[str, Event]) -> None:
        self.unread = OrderedDict(rows)
        self._told: set[str] = set()

    def add(self, key: str, event: Event) -> None:
        if event.removed and key not in self._told:
            self.unread.pop(key, None)
        else:
            self.unread[key] = event

    def take(self, most: int) -> list[Event]:
        taken = [self.unread.popitem(last=False) for _ in range(min(most, len(self.unread)))]
        for key, event in taken:
            (self._told.discard if event.removed else self._told.add)(key)
        return [event for _, event in taken]


class ViewState:
    def __init__(
        self,
        requests: Requests,
        subscribing: Subscribing,
        query: Query,
        rights: str | None,
        now: Instant,
        max_size: float,
    ) -> None:
        """`rights` are the broker's `read_rights`, or None while there is no broker."""
        self.rows: dict[str, Event] = {}
        self._query = self._accepted = query
        """The one that is asked for, and the last that a broker has served."""
        self._requests = requests
        self._subscribing = subscribing
        self._rights = rights
        self._max_size = max_size
        self._sizes: dict[str, int] = {}
        self._size = 0
        self._queues: WeakSet[ChangeQueue] = WeakSet()
        self._next_reload_at = float("-inf")
        self._clock_survey: Request | None = None
        self._unconfirmed: dict[str, None] = {}
        """The rows from before a reload that have not come again."""
        self._has_caught_up = False
        self._load(now)

    @property
    def has_caught_up(self) -> bool:
        """As of the last input from the broker."""
        return self._has_caught_up and not self.inbox.end

    def follow(self) -> ChangeQueue:
        """The rows as they are, and then their changes, for as long as the caller keeps it."""
        self._queues.add(queue := ChangeQueue(self.rows))
        return queue

    def take(self, queue: ChangeQueue, most: int) -> list[Event]:
        """Its next changes. Once it has had them all, this raises the reason for any end."""
        if not queue.unread and self.inbox.end:
            raise self.inbox.end.with_traceback(None)
        return queue.take(most)

    def update(self, query: Query, now: Instant) -> Request:
        """Take a new query. The rows that are known not to match it go at once."""
        if self.inbox.end:
            raise self.inbox.end.with_traceback(None)
        old, had, self._query = self.inbox, self._query._selection, query
        self._load(now)
        self._subscribing.unsubscribe(old, cleanly=True)
        can_test = had is None or had.covers(tested_by(query.where))
        for key, event in list(self.rows.items()) if can_test else ():
            if not query.where.matches(event._with_reserved()):
                self._apply(key, event._as_removed())
        return self.request

    def close(self) -> Request | None:
        return self._subscribing.unsubscribe(self.inbox, cleanly=True)

    def collect(self, rights: str, now: Instant) -> bool:
        """Take in what has come. True if anything that a reader can see has changed."""
        self._undo_if_refused(now)
        inbox, has_changed = self.inbox, bool(self.inbox.end)
        while not inbox.end and inbox.ready:
            unread = inbox.unread_bytes
            for event in (events := self._subscribing.read(inbox, True, now.steady)):
                if (key := event.retain_key) is not None:
                    size = (unread - inbox.unread_bytes) // len(events) + _ROW_OVERHEAD
                    has_changed |= self._apply(key, event, size)
            if self._size > self._max_size:
                self.close()
                inbox.end = RefusedError(
                    f"the view is over the limit of {self._max_size:,} bytes: narrow its filter"
                )
        has_lost = any(gap.reason in _LOSSES for gap in inbox.gaps)
        spec = self._spec_for_reload(now) if has_lost and not inbox.end else None
        if not inbox.end and (spec or self._rights not in (None, rights)):
            self._load(now, spec or _SPEC)
            self._subscribing.unsubscribe(inbox, cleanly=True)
            has_changed = True
        self._rights, had_caught_up = rights, self._has_caught_up
        is_waiting = has_lost and inbox is self.inbox
        self._has_caught_up = self.inbox.is_served and not (
            self.inbox.pending_streams or is_waiting
        )
        if self._has_caught_up:
            gone, self._unconfirmed = self._unconfirmed, {}
            for key in gone:
                has_changed |= self._apply(key, self.rows[key]._as_removed())
        return has_changed or had_caught_up != self._has_caught_up

    def _spec_for_reload(self, now: Instant) -> SubscriptionSpec | None:
        """None until the origins have told their clocks."""
        # A heartbeat brings us back here after the pause.
        if self._clock_survey is None and now.steady >= self._next_reload_at:
            self._next_reload_at = now.steady + _RELOAD_PAUSE_SECONDS
            self._clock_survey = self._requests.survey(CLOCK, 0)
        survey = self._clock_survey
        return _SPEC.with_clocks(survey.reports) if survey and survey.answered else None

    def _undo_if_refused(self, now: Instant) -> None:
        """As for a subscription, an `update` that is refused leaves the old query in force."""
        if (inbox := self.inbox).was_served:
            self._accepted = self._query
        elif isinstance(inbox.end, RefusedError) and self._query is not self._accepted:
            self._query = self._accepted
            self._subscribing.unsubscribe(inbox, cleanly=True)
            self._load(now)

    def _load(self, now: Instant, spec: SubscriptionSpec = _SPEC) -> None:
        self._clock_survey = None
        texts = [query_text(self._query._selection, self._query.where & _RETAINED)]
        self.inbox, self.request = self._subscribing.subscribe(texts, spec, now, DIRECT)
        self._unconfirmed, self._has_caught_up = dict.fromkeys(self.rows), False

    def _apply(self, key: str, event: Event, size: int = 0) -> bool:
        self._unconfirmed.pop(key, None)
        self._size -= self._sizes.pop(key, 0)
        old = self.rows.get(key)
        if event.removed:
            if self.rows.pop(key, None) is None:
                return False
        else:
            self.rows[key], self._sizes[key] = event, size
            self._size += size
            if old is not None and (old._unique_id, old, old.payload) == (
                event._unique_id,
                event,
                event.payload,
            ):
                return False
        for queue in self._queues:
            queue.add(key, event)
        return True
