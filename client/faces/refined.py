"""Subscriptions that make something of their events: instances, a local choice, or matches.

That work runs the application's code. So it is done by whoever calls `get`, outside the driver's
lock, in steps that never wait. The async and the blocking client share the steps.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import anyio

from contrada.client.core import fields, typed
from contrada.client.core.receiving.detector import Detector, Found, Moment, Sighting
from contrada.client.core.receiving.horizon import LONGEST_PAUSE_SECONDS, Horizon
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.sifting import skip
from contrada.client.core.requests import Request
from contrada.client.driving.driver import Driver
from contrada.client.faces.arguments import SubscribeOptions
from contrada.client.faces.patterns import Match, Pattern
from contrada.client.faces.selecting import FilterLike, as_filter, class_of
from contrada.client.faces.subscription import Item, Subscription, deadline_after
from contrada.covering.marks import TYPE
from contrada.errors import ClosedError, Error, InputError, TimedOutError
from contrada.protocol.event import Event
from contrada.protocol.values import identity

logger = logging.getLogger("contrada.client")

# Even with no time to wait, a `get` looks for this long among the events that have come.
_LEAST_SEARCH_SECONDS = 0.02


class RefinedSubscription(Subscription[Item]):
    """One to classes, or with `accept`."""

    def __init__(
        self, driver: Driver, inbox: Inbox, classes: Collection[type], options: SubscribeOptions
    ) -> None:
        super().__init__(driver, inbox)
        self._classes = classes
        self._accept: Callable[[Any], object] | None = options.get("accept")
        self._on_unfit = options.get("on_unfit")

    async def get(self, timeout: float | None = None) -> Item:
        return (await self._search(timeout, many=False))[0]

    async def get_many(self, timeout: float | None = None) -> list[Item]:
        return await self._search(timeout, many=True)

    async def __anext__(self) -> Item:
        try:
            return await self.get()
        except ClosedError:
            raise StopAsyncIteration from None

    async def _search(self, timeout: float | None, many: bool) -> list[Item]:
        driver, deadline = self._driver, deadline_after(timeout)
        steps = self._steps(deadline, many)
        while True:
            # Nothing is awaited once a result is taken, so cancelling cannot lose one.
            if driver.turn_is_over:
                await driver.pass_turn()
            if results := next(steps):
                return results
            if results is None:
                await self._wait(deadline)

    def _steps(self, deadline: float | None, many: bool) -> Iterator[list[Item] | None]:
        search_ends = time.monotonic() + _LEAST_SEARCH_SECONDS
        while True:
            results = self._step(many)
            if not results and deadline is not None:
                ends = deadline if results is None else max(deadline, search_ends)
                if time.monotonic() >= ends:
                    raise TimedOutError("no event came in time")
            yield results

    def _step(self, many: bool) -> list[Item] | None:
        """None if it has to wait. Empty if nothing came of this step, but more may be ready."""
        if not (events := self._driver.read(self._inbox, many)):
            return None
        results = []
        for event in events:
            try:
                result: Any = typed.rebuild(event, self._classes) if self._classes else event
                if self._accept is None or self._accept(result):
                    results.append(result)
                    continue
            except Exception as error:
                self._report_unfit(event, error)
            skip(event)
        return results

    async def _wait(self, deadline: float | None) -> None:
        with anyio.move_on_after(None if deadline is None else deadline - time.monotonic()):
            await self._driver.readable(self._inbox, None)

    def _report_unfit(self, event: Event, error: Exception) -> None:
        self._unfit += 1
        if _is_news(self._unfit - 1, self._unfit):
            trace = None if isinstance(error, Error) else error
            message = "event %s does not fit its subscription (%d so far): %s"
            logger.warning(message, event.id, self._unfit, error, exc_info=trace)
        if self._on_unfit:
            try:
                self._on_unfit(event, error)
            except Exception:
                logger.exception("on_unfit failed")

    def _texts_for(self, filter: FilterLike) -> list[str]:
        kind = class_of(filter)
        if not self._classes or (kind and not issubclass(kind, tuple(self._classes))):
            return super()._texts_for(filter)
        condition = as_filter(filter)
        if kind:
            return [str(condition)]
        return [str(typed.class_filter(each) & condition) for each in self._classes]


class CompositeSubscription(RefinedSubscription[Match]):
    """The matches of a pattern, in the order in which they were completed."""

    def __init__(
        self, driver: Driver, inbox: Inbox, pattern: Pattern, options: SubscribeOptions
    ) -> None:
        super().__init__(driver, inbox, (), options)
        self._pattern = pattern
        window = round(pattern.within_seconds * 1e6)
        self._detector = Detector(pattern.shape, len(pattern.filters), window, pattern.max_held)
        self._horizon = Horizon(driver.session, inbox, pattern.patience_seconds)
        self._matches: deque[tuple[Event, Match]] = deque()
        """Each with its last event, to blame if `accept` fails."""
        self._detecting = threading.Lock()
        self._is_closed = False

    @property
    def events_late(self) -> int:
        """How many came after the pattern had moved past their time."""
        return self._detector.late

    @property
    def events_evicted(self) -> int:
        """How many were dropped from unfinished matches, for want of room."""
        return self._detector.evicted

    def _step(self, many: bool) -> list[Match] | None:
        with self._detecting:
            if self._is_closed:
                self._matches.clear()
            if not self._matches and not self._detect():
                return None
            count = len(self._matches) if many else min(1, len(self._matches))
            matches = [self._matches.popleft() for _ in range(count)]
        return [match for event, match in matches if self._accepts(event, match)]

    def _accepts(self, event: Event, match: Match) -> bool:
        try:
            return self._accept is None or bool(self._accept(match))
        except Exception as error:
            self._report_unfit(event, error)
            return False

    def _detect(self) -> bool:
        """False if it has to wait."""
        driver, detector, horizon = self._driver, self._detector, self._horizon
        late, evicted = detector.late, detector.evicted
        events = driver.read(self._inbox, True)
        for event in events:
            stamp = event._source.stamp
            horizon.note(moment := Moment(stamp.microseconds, stamp.origin, event._offset))
            if sighting := self._sight(event, moment):
                detector.add(sighting)
        reached = driver.call(horizon.locate, not events, time.monotonic())
        self._matches.extend(map(self._match, detector.advance(reached)))
        driver.call(horizon.plan, detector.due_microseconds, time.monotonic())
        if _is_news(late, detector.late):
            logger.warning("events came too late for a pattern: %d so far", detector.late)
        if _is_news(evicted, detector.evicted):
            logger.warning("a pattern is past max_held: %d events dropped", detector.evicted)
        return bool(events or self._matches)

    def _sight(self, event: Event, moment: Moment) -> Sighting | None:
        pattern, attributes = self._pattern, {**event, TYPE: event._mark(TYPE)}
        key = list(map(attributes.get, pattern.same))
        if None in key:
            return None
        parts, failure = {}, None
        for part, (filter, kind) in enumerate(zip(pattern.filters, pattern.classes, strict=True)):
            if filter.matches(attributes):
                # What an absence expects is never handed out, so it counts even if it does not fit.
                kind = None if (pattern.shape, part) == ("absence", 1) else kind
                try:
                    parts[part] = event, typed.rebuild(event, [kind]) if kind else event
                except Exception as error:
                    failure = error
        if failure:
            self._report_unfit(event, failure)
        return Sighting(moment, identity(key), parts) if parts else None

    def _match(self, found: Found) -> tuple[Event, Match]:
        events, values = zip(*found.values, strict=True)
        at = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=found.end_microseconds)
        is_in_doubt = found.start_microseconds <= self._horizon.doubt_microseconds
        return events[-1], Match(values, at, is_in_doubt and self._pattern.shape == "absence")

    async def _wait(self, deadline: float | None) -> None:
        now, request = time.monotonic(), self._horizon.request
        # Neither a gap nor the end of catching up wakes a reader, so it looks now and then.
        ends = min(self._horizon.ask_at, now + LONGEST_PAUSE_SECONDS, deadline or math.inf)
        async with anyio.create_task_group() as tasks:

            async def await_answer() -> None:
                await self._driver.until(request, lambda: request and request.answered)
                tasks.cancel_scope.cancel()

            if request:
                tasks.start_soon(await_answer)
            await super()._wait(ends)
            tasks.cancel_scope.cancel()

    def _texts_for(self, filter: FilterLike) -> list[str]:
        raise InputError("a subscription to a pattern cannot be updated: open another")

    def _undo(self, cleanly: bool) -> Request | None:
        self._is_closed = True
        return super()._undo(cleanly)


Opener = Callable[[Driver, Inbox], Subscription[Any]]


def opener(pattern: Pattern | None, kinds: set[type | None], options: SubscribeOptions) -> Opener:
    """What makes the subscription that these call for. None is the kind of a plain filter."""
    classes = [kind for kind in kinds if kind]
    if classes and None in kinds:
        raise InputError("subscribe_many takes classes, or else filters: subscribe to each apart")
    for kind in filter(None, pattern.classes if pattern else classes):
        fields.check(kind)
    if pattern:
        for name in ("durable", "current", "latest_by", "min_interval", "set_aside"):
            if options.get(name):
                why = (
                    "its partial matches live only in memory: resume with since="
                    if name == "durable"
                    else "it needs every event, in order"
                )
                raise InputError(f"a pattern cannot have {name}=, as {why}")
        return lambda driver, inbox: CompositeSubscription(driver, inbox, pattern, options)
    if classes or options.get("accept"):
        return lambda driver, inbox: RefinedSubscription(driver, inbox, classes, options)
    return Subscription


def _is_news(before: int, count: int) -> bool:
    """Whether a count has reached 1, 10, 100 and so on."""
    return count > before and (before == 0 or len(str(count)) > len(str(before)))
