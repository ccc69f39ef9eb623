"""Holding a conflated page open at the head of the log, until its reader wants it.

- It takes in the live events that match, each in place of the last with its key.
- A key that its reader has not had lately must not wait. It goes *ahead*, in a page of its own. If
  it cannot, the whole page goes at once.
- Otherwise the page is sent when its time is up and its keys are due, when it has grown too large,
  when its reader asks again, or when this broker is stopping.
- It is always sent by a timer. All that the log has by then has been matched, so it is a fence.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial

from contrada.covering.filter import Filter
from contrada.covering.language.selection import Selection
from contrada.covering.matching.match_index import MatchIndex
from contrada.protocol.frames import Events, Fetch, Part
from contrada.protocol.keys import key_hash
from contrada.protocol.limits import MAX_SENT_AHEAD
from contrada.protocol.trimming import trimmed_for
from contrada.router.core.context import Context
from contrada.router.core.scheduler import Matching
from contrada.router.core.streams.feeds import Arrived
from contrada.router.core.streams.latest import Latest, Unkeyed
from contrada.router.core.streams.removals import owed

LONGEST_HOLD_SECONDS = 3600.0
# Past either of these, pages are sent at once. Their events then soon go live instead.
_MAX_HELD = 4096
_PAGES_HELD_IN_ALL = 16


@dataclass(eq=False, slots=True)
class OpenPage:
    fetch: Fetch
    filters: list[Filter]
    needs: Selection | None
    latest: Latest
    end: int
    """Where reading the log ended."""
    send: Callable[[], None]
    send_ahead: Callable[[list[Part]], None]


@dataclass(eq=False, slots=True)
class _Hold:
    reader: Hashable
    interval: float
    until: float
    """Minus infinity once it is to go at once."""
    latest_until: float
    due_at: dict[int, float]
    """By the hash of each key that the reader has had lately."""
    sent_ahead: int = 0


class Holding:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._held: dict[OpenPage, _Hold] = {}
        self._by_reader: dict[Hashable, OpenPage] = {}
        self._indexes: dict[str, MatchIndex[OpenPage]] = {}
        """By stream."""
        self._size = 0
        self._timer_at = math.inf

    def hold(self, page: OpenPage) -> None:
        """Call this from the matching job that has read up to the head."""
        fetch, now = page.fetch, self._context.now.steady
        assert fetch.hold
        assert fetch.conflation
        names, interval = fetch.conflation
        reader = fetch.stream, *fetch.path[:1], *names, interval, fetch.removals, *page.filters
        if earlier := self._by_reader.get(reader):
            self._release(earlier)
        seconds = min(fetch.hold.seconds, LONGEST_HOLD_SECONDS)
        due_at = {hashed: now + wait / 1000 for hashed, wait in fetch.hold.recent}
        latest_until = now + min(2 * interval, LONGEST_HOLD_SECONDS)
        self._held[page] = _Hold(reader, interval, now + seconds, latest_until, due_at)
        self._by_reader[reader] = page
        for filter in page.filters:
            self._indexes.setdefault(fetch.stream, MatchIndex()).add(filter, page)
        if seconds > 0 and len(self._held) <= _MAX_HELD and not self._context.draining:
            self._set_timer(now + seconds)
            self._send_what_is_urgent(page, page.latest)
        else:
            self._release(page)
        self._size += page.latest.size

    def cancel(self, fetch: Fetch) -> None:
        """Drop the page that is held for the same request, if any."""
        asker = fetch.request, fetch.path[:1]
        for page in [p for p in self._held if (p.fetch.request, p.fetch.path[:1]) == asker]:
            self._remove(page)

    def release_all(self) -> None:
        for page in self._held:
            self._release(page)

    def on_arrived(self, arrived: Arrived) -> None:
        """Add live events to the pages that want them."""
        if index := self._indexes.get(arrived.feed.stream):
            self._context.scheduler.match(self._add(index, arrived.events))

    def _add(self, index: MatchIndex[OpenPage], events: Events) -> Matching:
        (names, rows, _), budget = events.batch.contents, self._context.scheduler.budget
        if events.stamp.publisher:
            found = yield from index.match_within(budget, names, rows)
        else:
            found = yield from owed(budget, index, events.batch)
        for page, positions in found.items():
            is_wanted = events.stamp.publisher or page.fetch.removals
            if positions and is_wanted and events.stamp.sequence >= page.end:
                part = events.part(positions)
                if events.stamp.publisher:
                    part = Events(part.stamp, part.offsets, trimmed_for(part.batch, page.needs))
                self._size -= page.latest.size
                self._send_what_is_urgent(page, page.latest.add(part))
                self._size += page.latest.size
                budget.left -= len(positions)
            if budget.left < 0:
                yield

    def _send_what_is_urgent(self, page: OpenPage, new_keys: Iterable[Hashable]) -> None:
        now, hold = self._context.now.steady, self._held[page]
        if hold.until == -math.inf:
            return
        most = self._context.tuning.conflated_page_size
        if page.latest.size >= most or self._size >= _PAGES_HELD_IN_ALL * most:
            self._release(page)
            return
        urgent = []
        for key in new_keys:
            if type(key) is Unkeyed or (due := hold.due_at.get(key_hash(key), now)) <= now:
                urgent.append(key)
            else:
                # As in the reader's conflater, ever new keys cannot put it off for ever.
                hold.until = max(hold.until, min(due, hold.latest_until))
        if not urgent:
            return
        hold.sent_ahead += len(urgent)
        # A reader that has had nothing lately may as well go live.
        may_overtake = hold.due_at and hold.sent_ahead <= MAX_SENT_AHEAD
        if may_overtake and (parts := page.latest.take_ahead(urgent)):
            hold.due_at.update(dict.fromkeys(map(key_hash, urgent), now + hold.interval))
            page.send_ahead(parts)
        else:
            self._release(page)

    def _release(self, page: OpenPage) -> None:
        self._held[page].until = -math.inf
        self._set_timer(self._context.now.steady)

    def _set_timer(self, time: float) -> None:
        if time < self._timer_at:
            self._timer_at, wait = time, time - self._context.now.steady
            self._context.scheduler.after(wait, partial(self._on_timer, time))

    def _on_timer(self, set_for: float) -> None:
        if set_for == self._timer_at:
            self._timer_at = math.inf
            for page in [page for page, hold in self._held.items() if hold.until <= set_for]:
                self._remove(page)
                page.send()
            self._set_timer(min((hold.until for hold in self._held.values()), default=math.inf))

    def _remove(self, page: OpenPage) -> None:
        if self._by_reader.get(reader := self._held.pop(page).reader) is page:
            del self._by_reader[reader]
        for filter in page.filters:
            self._indexes[page.fetch.stream].remove(filter, page)
        self._size -= page.latest.size
