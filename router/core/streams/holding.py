"""Holding a conflated page open at the head of the log, until its reader wants it.

- It takes in the live events that match, each in place of the last with its key.
- It is sent when the fetch's time is up, or at once if a key comes that its reader has not had
  lately. So is it if it grows too large, if its reader asks again, or if this broker is stopping.
- It is always sent by a timer. All that the log has by then has been matched, so it is a fence.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial

from contrada.covering.filter import Filter
from contrada.covering.language.selection import Selection
from contrada.covering.matching.match_index import MatchIndex
from contrada.protocol.frames import Events, Fetch
from contrada.protocol.keys import key_hash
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
# A timer outlives a page that is sent early, and keeps it in memory.
_LONGEST_TIMER_SECONDS = 60.0


@dataclass(eq=False, slots=True)
class OpenPage:
    fetch: Fetch
    filters: list[Filter]
    needs: Selection | None
    latest: Latest
    end: int
    """Where reading the log ended."""
    send: Callable[[], None]


@dataclass(eq=False, slots=True)
class _Hold:
    reader: Hashable
    until: float
    due_at: dict[int, float]
    """By the hash of each key that the reader has had lately."""


class Holding:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._held: dict[OpenPage, _Hold] = {}
        self._by_reader: dict[Hashable, OpenPage] = {}
        self._indexes: dict[str, MatchIndex[OpenPage]] = {}
        """By stream."""
        self._size = 0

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
        self._held[page], self._by_reader[reader] = _Hold(reader, now + seconds, due_at), page
        self._size += page.latest.size
        for filter in page.filters:
            self._indexes.setdefault(fetch.stream, MatchIndex()).add(filter, page)
        if seconds > 0 and len(self._held) <= _MAX_HELD and not self._context.draining:
            self._set_timer(page)
            self._release_if_urgent(page, page.latest)
        else:
            self._release(page)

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
                new = page.latest.add(part)
                self._size += page.latest.size
                self._release_if_urgent(page, new)
                budget.left -= len(positions)
            if budget.left < 0:
                yield

    def _release_if_urgent(self, page: OpenPage, new_keys: Iterable[Hashable]) -> None:
        now, due_at = self._context.now.steady, self._held[page].due_at
        most = self._context.tuning.conflated_page_size
        is_full = page.latest.size >= most or self._size >= _PAGES_HELD_IN_ALL * most
        if is_full or any(
            type(key) is Unkeyed or due_at.get(key_hash(key), now) <= now for key in new_keys
        ):
            self._release(page)

    def _release(self, page: OpenPage) -> None:
        if (hold := self._held[page]).until != -math.inf:
            hold.until = -math.inf
            self._context.scheduler.after(0, partial(self._on_timer, page))

    def _set_timer(self, page: OpenPage) -> None:
        wait = self._held[page].until - self._context.now.steady
        on_timer = partial(self._on_timer, page, wait <= _LONGEST_TIMER_SECONDS)
        self._context.scheduler.after(min(wait, _LONGEST_TIMER_SECONDS), on_timer)

    def _on_timer(self, page: OpenPage, is_last: bool = True) -> None:
        if page not in self._held:
            return
        if not is_last:
            self._set_timer(page)
            return
        if self._by_reader.get(reader := self._held.pop(page).reader) is page:
            del self._by_reader[reader]
        for filter in page.filters:
            self._indexes[page.fetch.stream].remove(filter, page)
        self._size -= page.latest.size
        page.send()
