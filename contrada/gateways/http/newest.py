"""Finding the newest events that match a query, in logs that can only be read forward.

It replays from further and further back, until one replay has enough. A replay that brings far too
many is broken off. The events that are wanted then begin after the oldest that was kept, and before
the start of the last replay that had too few, so the search halves that stretch. All of this has
one time limit, which bounds the cost however large the logs are.
"""

import math
import time
from collections.abc import Callable
from typing import Generic, TypeVar

import trio

from contrada.client.api import surveys
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.driving.driver import Driver
from contrada.covering.query import Query
from contrada.errors import TimedOutError
from contrada.protocol.event import Event
from contrada.protocol.frames import CLOCK, FROM_THE_OLDEST
from contrada.protocol.instant import microseconds

T = TypeVar("T")

SEARCH_SECONDS = 3.0

_LOOK_BACK_SECONDS = (60, 3600, 86400)
_TOO_MANY = 2000
_NARROW_MICROSECONDS = 20_000
_POLL_SECONDS = 0.002


async def find_newest(
    driver: Driver, query: Query, limit: int, keep: Callable[[Event], T]
) -> tuple[list[T], bool]:
    """What `keep` makes of each, the newest first. And whether no log can hold a newer one."""
    search, is_complete = _Search(driver, query, limit, keep), False
    with trio.move_on_after(SEARCH_SECONDS):
        is_complete = await search.run()
    if not search.has_begun:
        raise TimedOutError("the cluster did not take the subscription in time: try again")
    return [kept for _, kept in search.newest.values()], is_complete


class _Search(Generic[T]):
    def __init__(
        self, driver: Driver, query: Query, limit: int, keep: Callable[[Event], T]
    ) -> None:
        self.newest: dict[str, tuple[tuple[int, str, int], T]] = {}
        """By id, the newest first, each after its time and its place in a stream."""
        self.has_begun = False
        self._driver, self._query, self._limit, self._keep = driver, query, limit, keep
        self._origins: set[str] = set()
        self._floor = FROM_THE_OLDEST
        """No event from before this time can be among the newest."""

    async def run(self) -> bool:
        """False if an origin is out of reach."""
        welcome, reports = await surveys.ask(self._driver, CLOCK)
        self._origins = {f"{welcome.cluster}/{name}" for name in reports}
        read_from = now = microseconds(time.time())
        starts = (now - microseconds(seconds) for seconds in _LOOK_BACK_SECONDS)
        while True:
            if len(self.newest) < self._limit:
                start, most = next(starts, FROM_THE_OLDEST), float(_TOO_MANY)
            elif read_from - self._floor > _NARROW_MICROSECONDS:
                start, most = (self._floor + read_from) // 2, _TOO_MANY
            else:
                start, most = self._floor, math.inf
            if (unreached := await self._replay(start, most)) is not None:
                if start <= self._floor:
                    return not unreached
                read_from = start

    async def _replay(self, start: int, most: float) -> frozenset[str] | None:
        """The origins that could not be read, or None if it was broken off."""
        driver, count = self._driver, 0
        spec = SubscriptionSpec(since_microseconds=start)
        inbox, request = driver.subscribe([str(self._query)], spec)
        try:
            await driver.answer(request)
            self.has_begun = True
            while count < most:
                count += len(events := driver.read(inbox, many=True))
                if events:
                    self._take(events)
                elif inbox.is_served and inbox.pending_origins.isdisjoint(self._origins):
                    return inbox.pending_origins
                await trio.sleep(0 if events else _POLL_SECONDS)
            return None
        finally:
            driver.call(driver.session.subscribing.unsubscribe, inbox, False)

    def _take(self, events: list[Event]) -> None:
        """They came together, and so are in order."""
        for event in events[-self._limit :]:
            stamp = event._source.stamp
            if stamp.microseconds >= self._floor and event._trusted_id not in self.newest:
                place = stamp.microseconds, stamp.stream, stamp.sequence + event._offset
                self.newest[event._trusted_id] = place, self._keep(event)
        ordered = sorted(self.newest.items(), key=lambda item: item[1][0], reverse=True)
        self.newest = dict(ordered[: self._limit])
        if len(ordered) >= self._limit:
            (self._floor, _, _), _ = ordered[self._limit - 1][1]
