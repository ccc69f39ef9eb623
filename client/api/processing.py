"""Subscriptions that process their events: they build instances of a class, or ask `accept`.

That work runs the application's code. So it is done by whoever calls `get`, outside the driver's
lock, in slices of time that never wait.
"""

import logging
import threading
from collections.abc import Callable, Collection
from typing import Any

from contrada.client.api.selecting import FilterLike, as_filter, class_of
from contrada.client.api.subscribe_options import SubscribeOptions
from contrada.client.api.subscription import Item, Subscription
from contrada.client.core import typed
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.driving import clock
from contrada.client.driving.driver import Driver
from contrada.client.driving.waiting import move_on_at
from contrada.covering.query import Query
from contrada.errors import Error, EventError, TimedOutError
from contrada.protocol.event import Event

logger = logging.getLogger("contrada.client")

# Even with no time to wait, a `get` looks for this long among the events that have come.
_LEAST_SEARCH_SECONDS = 0.02
_SLICE_SECONDS = 0.002


class ProcessedSubscription(Subscription[Item]):
    """One to classes, or with `accept`."""

    _is_plain = False

    def __init__(
        self, driver: Driver, inbox: Inbox, classes: Collection[type], options: SubscribeOptions
    ) -> None:
        super().__init__(driver, inbox)
        self._classes = classes
        self._accept: Callable[[Any], object] | None = options.get("accept")
        self._on_unfit = options.get("on_unfit")
        self._last_unfit: Event | None = None
        self._is_durable = inbox.spec.durable is not None
        self._processing = threading.RLock()

    def _take(self, many: bool) -> list[Item] | None:
        slice_ends = clock.steady() + _SLICE_SECONDS
        while (results := self._step(many)) is None and clock.steady() < slice_ends:
            pass
        return results

    async def _wait(self, deadline: float | None, broke_off: bool) -> None:
        spare_seconds = _LEAST_SEARCH_SECONDS if broke_off else 0
        if deadline is not None and clock.steady() >= deadline + spare_seconds:
            raise TimedOutError("no event came in time")
        await (self._driver.yield_now() if broke_off else self._wait_until(deadline))

    def _step(self, many: bool) -> list[Item] | None:
        """Empty if it has to wait. None if nothing came of this step, but more may be ready."""
        if not self._is_durable:
            return self._process(self._driver.read(self._inbox, many))
        # Another thread's read would count this one's events as done, before they are known to fit.
        with self._processing:
            return self._process(self._driver.read(self._inbox, many))

    def _process(self, events: list[Event]) -> list[Item] | None:
        results: list[Item] = []
        for position, event in enumerate(events):
            try:
                result: Any = typed.rebuild(event, self._classes) if self._classes else event
                if self._accept is None or event.removed or self._accept(result):
                    results.append(result)
                    continue
            except Exception as error:
                if not self._is_durable:
                    self._report_unfit(event, error)
                elif results or not self._report_unfit(event, error):
                    self._driver.call(self._inbox.put_back, events[position:])
                    if results:
                        break
                    raise EventError(
                        f"event {event.id} does not fit the durable subscription, which has "
                        f"stopped before it ({error}): mend the class or accept=, or give an "
                        "on_unfit= that takes such events"
                    ) from error
                # It is the application's to acknowledge, as any other that it is given.
                continue
            event._skip()
        return None if events and not results else results

    async def _wait_until(self, deadline: float | None) -> None:
        with move_on_at(deadline):
            await self._driver.readable(self._inbox, None)

    def _report_unfit(self, event: Event, error: Exception) -> bool:
        """Whether `on_unfit` has taken it."""
        before, self._unfit = self._unfit, self._unfit + (event is not self._last_unfit)
        self._last_unfit = event
        if is_news(before, self._unfit):
            trace = None if isinstance(error, Error) else error
            message = "event %s does not fit its subscription (%d so far): %s"
            logger.warning(message, event.id, self._unfit, error, exc_info=trace)
        if self._on_unfit:
            try:
                self._on_unfit(event, error)
                return True
            except Exception:
                logger.exception("on_unfit failed")
        return False

    def _texts_for(self, filter: FilterLike | Query) -> list[str]:
        kind = class_of(filter)
        if not self._classes or (kind and not issubclass(kind, tuple(self._classes))):
            return super()._texts_for(filter)
        condition = as_filter(filter)
        if kind:
            return [str(condition)]
        return [str(typed.class_filter(each) & condition) for each in self._classes]


def is_news(before: int, count: int) -> bool:
    """Whether a count has reached 1, 10, 100 and so on."""
    return count > before and (before == 0 or len(str(count)) > len(str(before)))
