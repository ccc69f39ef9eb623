"""A subscription to a pattern: its events go through a detector, as far as the watermark allows."""

import logging
import math
import threading
from collections import deque
from datetime import UTC, datetime, timedelta

import anyio

from contrada.client.api.patterns import Match, Plan
from contrada.client.api.processing import ProcessedSubscription, is_news
from contrada.client.api.selecting import FilterLike
from contrada.client.api.subscribe_options import SubscribeOptions
from contrada.client.core import typed
from contrada.client.core.receiving.detector import Candidate, Detection, Detector, Moment
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.watermark import LONGEST_PAUSE_SECONDS, Watermark
from contrada.client.core.requests import Request
from contrada.client.driving import clock
from contrada.client.driving.driver import Driver
from contrada.client.driving.warnings import report_keyless
from contrada.covering.query import Query
from contrada.covering.reserved import TYPE
from contrada.errors import InputError
from contrada.protocol.event import Event
from contrada.protocol.keys import Key

logger = logging.getLogger("contrada.client")


class CompositeSubscription(ProcessedSubscription[Match]):
    """The matches of a pattern, in the order in which they were completed."""

    def __init__(
        self, driver: Driver, inbox: Inbox, pattern: Plan, options: SubscribeOptions
    ) -> None:
        super().__init__(driver, inbox, (), options)
        self._pattern = pattern
        self._key = Key(pattern.same)
        window = round(pattern.within_seconds * 1e6)
        self._detector = Detector(pattern.shape, len(pattern.filters), window, pattern.max_held)
        self._watermark = Watermark(driver.session.requests, inbox, pattern.patience_seconds)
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
                return []
            count = len(self._matches) if many else min(1, len(self._matches))
            matches = [self._matches.popleft() for _ in range(count)]
        return [match for event, match in matches if self._accepts(event, match)] or None

    def _accepts(self, event: Event, match: Match) -> bool:
        try:
            return self._accept is None or bool(self._accept(match))
        except Exception as error:
            self._report_unfit(event, error)
            return False

    def _detect(self) -> bool:
        """False if it has to wait."""
        driver, detector, watermark = self._driver, self._detector, self._watermark
        late, evicted = detector.late, detector.evicted
        events = driver.read(self._inbox, True)
        for event in events:
            stamp = event._source.stamp
            watermark.observe(moment := Moment(stamp.microseconds, stamp.stream, event._offset))
            if candidate := self._candidate(event, moment):
                detector.add(candidate)
        reached = driver.call(watermark.locate, not events, clock.steady())
        self._matches.extend(map(self._match, detector.advance(reached)))
        driver.call(watermark.plan, detector.due_microseconds, clock.steady())
        if is_news(late, detector.late):
            logger.warning("events came too late for a pattern: %d so far", detector.late)
        if is_news(evicted, detector.evicted):
            logger.warning("a pattern is past max_held: %d events dropped", detector.evicted)
        return bool(events or self._matches)

    def _candidate(self, event: Event, moment: Moment) -> Candidate | None:
        pattern, attributes = self._pattern, {**event, TYPE: event._reserved(TYPE)}
        if (key := self._key.of(event)) is None:
            if not self._inbox.has_warned:
                self._inbox.has_warned = True
                report_keyless("same", self._key.missing_from(event), event, "take no part")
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
        return Candidate(moment, key, parts) if parts else None

    def _match(self, found: Detection) -> tuple[Event, Match]:
        events, values = zip(*found.values, strict=True)
        at = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=found.end_microseconds)
        is_uncertain = found.start_microseconds <= self._watermark.uncertain_microseconds
        return events[-1], Match(values, at, is_uncertain and self._pattern.shape == "absence")

    async def _wait_until(self, deadline: float | None) -> None:
        now, request = clock.steady(), self._watermark.request
        # Neither a gap nor the end of catching up wakes a reader, so it looks now and then.
        ends = min(self._watermark.ask_at, now + LONGEST_PAUSE_SECONDS, deadline or math.inf)
        async with anyio.create_task_group() as tasks:

            async def await_answer() -> None:
                await self._driver.until(request, lambda: request and request.answered)
                tasks.cancel_scope.cancel()

            if request:
                tasks.start_soon(await_answer)
            await super()._wait_until(ends)
            tasks.cancel_scope.cancel()

    def _texts_for(self, filter: FilterLike | Query) -> list[str]:
        raise InputError("a subscription to a pattern cannot be updated: open another")

    def _undo(self, cleanly: bool) -> Request | None:
        self._is_closed = True
        return super()._undo(cleanly)
