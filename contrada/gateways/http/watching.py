"""A sample of the events that match a filter, for a person to look at.

Every event is read at once and counted, whatever the page's pace, since a subscriber that lagged
would hold publishers back. Only the latest few are sent, and abridged.
"""

import heapq
import json
from collections import deque
from collections.abc import Mapping
from typing import Any

import trio

from contrada.client.api.asynchronous import Client
from contrada.client.api.subscription import Subscription
from contrada.client.api.view import open_view
from contrada.covering.query import Query
from contrada.covering.warnings import first_query_warning
from contrada.errors import ClosedError, Error, RefusedError
from contrada.gateways.http.admission import PermissionCheck
from contrada.gateways.http.bodies import Write, json_line
from contrada.gateways.http.remote_view import MAX_VIEW_SIZE
from contrada.protocol.event import Event
from contrada.protocol.priorities import origin_of

MAX_RATE = 20_000
"""Events a second. A watch that falls `_BURST_SECONDS` behind this ends, to spare the broker."""
EVENTS_PER_UPDATE = 10
ROWS_SHOWN = 100

_BURST_SECONDS = 5.0
_UPDATE_SECONDS = 0.25
_HEARTBEAT_SECONDS = 2.0
_MAX_SHOWN_TEXT = 1000


class _Sample:
    def __init__(self, query: Query) -> None:
        self.query = query
        # A window's rows all come at once.
        self.latest = deque[Event](maxlen=ROWS_SHOWN if query._totals else EVENTS_PER_UPDATE)
        self.count = 0
        self.end: Error | None = None

    async def fill(self, subscription: Subscription) -> None:
        paid_until = trio.current_time()
        try:
            while paid_until < trio.current_time() + _BURST_SECONDS:
                events = await subscription.get_many()
                self.latest.extend(events)
                self.count += len(events)
                paid_until = max(paid_until, trio.current_time()) + len(events) / MAX_RATE
            self.end = RefusedError(f"over {MAX_RATE:,} events a second match: narrow the filter")
        except Error as error:
            self.end = error
        await subscription.close()

    def take(self, may_see: PermissionCheck) -> dict[str, Any]:
        query = self.query
        try:
            events = [_abridged(query, each) for each in self.latest if may_see(query, each)]
        except Error as error:
            events, self.end = [], error
        skipped = self.count - len(events)
        self.latest.clear()
        self.count = 0
        return {
            "events": events,
            "skipped": skipped,
            "totals": bool(query._totals),
            **_end(self.end),
        }


async def watch(client: Client, filter: str, may_see: PermissionCheck, write: Write) -> None:
    """Write a line of JSON for each update. The last one's `end` says why there are no more."""
    query = Query(filter)
    subscription, sample = await client.subscribe(query, wait="local"), _Sample(query)
    note = first_query_warning(filter, in_shell=False)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sample.fill, subscription)
        heartbeat_due = trio.current_time()
        while True:
            if sample.count or sample.end or trio.current_time() >= heartbeat_due:
                update = sample.take(may_see)
                await write(json_line({**update, "gaps": len(subscription.gaps), "note": note}))
                if update["end"]:
                    nursery.cancel_scope.cancel()
                    return
                heartbeat_due = trio.current_time() + _HEARTBEAT_SECONDS
            await trio.sleep(_UPDATE_SECONDS)


async def watch_view(client: Client, filter: str, may_see: PermissionCheck, write: Write) -> None:
    """The same for a live view. Each update has its first rows, in the order of their keys."""
    view = await open_view(client._driver, query := Query(filter), MAX_VIEW_SIZE)
    note = first_query_warning(filter, in_shell=False)
    changes, heartbeat_due, was_complete = view.changes(), trio.current_time(), False
    while True:
        has_changed, was_complete = view.complete != was_complete, view.complete
        try:
            while changes._take(many=True):
                has_changed = True
        except Error as error:
            await write(json_line({"rows": [], "count": 0, "complete": False, **_end(error)}))
            return
        if has_changed or trio.current_time() >= heartbeat_due:
            first = heapq.nsmallest(ROWS_SHOWN, view)
            rows = [
                {"key": key, **_abridged(query, view[key])}
                for key in first
                if may_see(query, view[key])
            ]
            update = {"rows": rows, "count": len(view), "complete": was_complete, "end": None}
            await write(json_line({**update, "note": note}))
            heartbeat_due = trio.current_time() + _HEARTBEAT_SECONDS
        await trio.sleep(_UPDATE_SECONDS)


def _end(error: Error | None) -> dict[str, Any]:
    """With `again`, the page should ask anew."""
    return {"end": error and str(error), "again": isinstance(error, ConnectionError | ClosedError)}


def _abridged(query: Query, event: Event) -> dict[str, Any]:
    writer = Abridger()
    attributes = writer.pairs(event)
    return {
        "origin": event.origin,
        # Where its route through this cluster starts. For an imported event, that is the border.
        "broker": origin_of(event._source.stamp.stream).partition("/")[2],
        "at": event.published_at.isoformat(),
        "attributes": attributes,
        # What a SELECT gives was never published, and so cannot be explained.
        "whole": writer.whole and not query._asked and not event.removed,
        "payload_size": None if event.payload is None else len(event.payload),
    }


class Abridger:
    """Writes values as JSON text. The work is bounded too, as an event may take megabytes."""

    def __init__(self) -> None:
        self.whole = True
        """Whether the text gives the values back exactly."""
        self._room = _MAX_SHOWN_TEXT

    def pairs(self, values: Mapping[str, Any]) -> list[tuple[str, str]]:
        pairs = []
        for name, value in values.items():
            if self._room <= 0:
                pairs.append((self._omit(), ""))
                break
            pairs.append((self._cut(name), self._text(value)))
        return pairs

    def _text(self, value: object) -> str:
        self._room -= 4
        match value:
            case str():
                return json.dumps(self._cut(value), ensure_ascii=False)
            case bytes():
                self.whole = False
                return f"({len(value):,} bytes)"
            case Mapping():
                pairs = self.pairs(value)
                inside = (f"{json.dumps(name, ensure_ascii=False)}: {text}" for name, text in pairs)
                return f"{{{', '.join(inside)}}}"
            case list():
                items = []
                for item in value:
                    if self._room <= 0:
                        items.append(self._omit())
                        break
                    items.append(self._text(item))
                return f"[{', '.join(items)}]"
        return json.dumps(value, default=lambda _: self._omit())

    def _cut(self, text: str) -> str:
        room, self._room = max(self._room, 0), self._room - len(text)
        return text if len(text) <= room else text[:room] + self._omit()

    def _omit(self) -> str:
        self.whole = False
        return "…"
