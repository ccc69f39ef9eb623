"""A WebSocket's subscription, which can be a mailbox, change its filter, and resume exactly.

A bookmark must fit in a header and comes with every event, so it leaves out most spans (see
`protocol/spans.py`). A reader that gives `seen` keeps those itself. Each update tells it the spans
that have grown, and it hands them all back when it resumes. It also takes an update whole or not at
all, so that only the last event needs a bookmark, and values that were sent together do not repeat.
"""

import dataclasses
import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from contrada.client.api.asynchronous import Client
from contrada.client.driving import clock
from contrada.covering.query import Query
from contrada.covering.reserved import REPLY_TO, REQUEST, TO
from contrada.errors import InputError
from contrada.gateways.http.admission import PermissionCheck
from contrada.gateways.http.options import Options
from contrada.gateways.http.remote_subscription import RemoteSubscription, Update
from contrada.protocol.bounds import MAX_COUNT
from contrada.protocol.event import Event
from contrada.protocol.frames import Run
from contrada.protocol.spans import MAX_SPANS, Spans
from contrada.router.server.broker import Server

MAILBOX = re.compile(r"[0-9a-f]{32}")

_MAX_BOOKMARK_LENGTH = 512 * 1024
_SPAN = re.compile(r"(.{1,64}) ([0-9]{1,19}) ([0-9]{1,19})", re.DOTALL)


class SocketSubscription(RemoteSubscription):
    def __init__(self, server: Server, options: Options, seen: object) -> None:
        self._runs = None if seen is None else _runs_of(seen)
        self._grown: dict[str, int] = {}
        length = None if seen is None else _MAX_BOOKMARK_LENGTH
        super().__init__(server, options, options.text("last_event_id"), length)
        if (mailbox := options.text("mailbox")) is not None:
            if not MAILBOX.fullmatch(mailbox):
                raise InputError("mailbox is 32 random hexadecimal digits, in lower case")
            self._spec = dataclasses.replace(self._spec, mailbox=mailbox)
        # Rows of totals do not say whose events they count, so their spans stay in the bookmark.
        self._bookmark.has_spans = seen is None or bool(self.filter._totals)

    @asynccontextmanager
    async def subscribed(self, client: Client) -> AsyncIterator[None]:
        async with super().subscribed(client):
            if self._runs and not self._bookmark.has_spans:
                self._subscription._inbox.cursor.spans = Spans.of(self._runs)
                self._runs = []
            yield

    async def update(self, query: Query) -> None:
        if query._totals or self.filter._totals:
            raise InputError("totals cannot be updated: subscribe anew")
        await self._subscription.update(query)
        self.filter = query

    async def next_update(self, may_see: PermissionCheck) -> Update:
        update = await super().next_update(may_see)
        grown, self._grown = self._grown, {}
        return update._replace(seen=grown)

    def _bookmarks(self, events: list[Event]) -> list[str]:
        if self._runs is None:
            return super()._bookmarks(events)
        for event in events:
            event.ack()
        if not self._bookmark.has_spans:
            # Unless they are conflated, they are of one delivery, and so of one span.
            for event in events if self._spec.conflation else events[-1:]:
                self._note_span(event)
        self.last_bookmark = self._bookmark.here()
        return [*[""] * (len(events) - 1), self.last_bookmark]

    def _note_span(self, event: Event) -> None:
        if event.retained or event.removed:
            return
        stamp, spans = event._source.stamp, self._subscription._inbox.cursor.spans
        number = stamp.number + event._offset
        own = reversed(spans.by_publisher.get(stamp.publisher, ()))
        # One that has overtaken others is in no span, and stands only for itself.
        attempt, first, last = next((x for x in own if x[1] <= number <= x[2]), (0, number, number))
        self._grown[f"{stamp.publisher} {max(0, attempt)} {first}"] = last

    def _wrap(self, event: Event) -> dict[str, Any]:
        envelope = super()._wrap(event)
        if event._source.reserved:
            number = event._reserved(REQUEST)
            if event.is_request:
                envelope["reply_to"] = f"{event._reserved(REPLY_TO)}/{number}"
            elif self._spec.mailbox:
                envelope["in_reply_to"] = f"{event._reserved(TO)}/{number}"
            if (deadline := event._expires_at) < math.inf:
                envelope["ttl"] = round(deadline - clock.steady(), 3)
        return envelope


def _runs_of(seen: object) -> list[Run]:
    fault = InputError(f"seen is an object of up to {MAX_SPANS:,} entries, as a broker sent them")
    if not isinstance(seen, dict) or len(seen) > MAX_SPANS:
        raise fault
    runs = []
    for key, last in seen.items():
        if not ((form := _SPAN.fullmatch(key)) and type(last) is int and 0 <= last <= MAX_COUNT):
            raise fault
        runs.append(Run(form[1], int(form[2]), int(form[3]), last))
    return runs
