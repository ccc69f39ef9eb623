"""A subscription whose reader is at the far end of an event stream or a WebSocket.

The reader keeps the cursor, as the text of a `Bookmark`, and so can resume at any broker.
"""

import dataclasses
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import trio

from contrada.client.api.asynchronous import Client
from contrada.client.api.open_subscription import with_clocks
from contrada.client.api.subscribe_options import spec_of
from contrada.client.api.subscription import Subscription
from contrada.client.core.receiving.cursor import Gap, Start
from contrada.client.driving.clock import now
from contrada.errors import TimedOutError
from contrada.files.json_lines import to_json, wrap
from contrada.gateways.http.admission import PermissionCheck
from contrada.gateways.http.bookmarks import Bookmark
from contrada.gateways.http.options import Options
from contrada.gateways.http.server.connection import ANSWER_SECONDS
from contrada.protocol.event import Event
from contrada.protocol.limits import MIB
from contrada.router.server.broker import Server

HEARTBEAT_SECONDS = 5.0
MAX_UNREAD = 2 * MIB
"""Past this, further events wait in the origins' logs, and hold up no publisher."""

_PIECE_LENGTH = 64 * 1024


class Entry(NamedTuple):
    json: str
    bookmark: str


class Update(NamedTuple):
    """Send the gaps first: the bookmarks may lie past them."""

    gaps: list[Gap]
    pieces: Iterator[list[Entry]]
    """The events, in pieces of a size to send."""
    progress: str | None
    """With no events: the bookmark, if it has moved."""
    news: tuple[str, dict[str, bool]] | None = None
    """With no events: the type and the fields of a message about a view."""
    seen: dict[str, int] | None = None
    """For a reader that keeps the spans itself: those that the events have changed."""


def pieces_of(entries: Iterable[tuple[str, str]]) -> Iterator[list[Entry]]:
    """Events' texts with their bookmarks, in pieces of a size to send."""
    piece: list[Entry] = []
    length = 0
    for text, bookmark in entries:
        piece.append(Entry(text, bookmark))
        if (length := length + len(text) + len(bookmark)) >= _PIECE_LENGTH:
            yield piece
            piece, length = [], 0
    if piece:
        yield piece


class RemoteSubscription:
    _subscription: Subscription

    def __init__(
        self,
        server: Server,
        options: Options,
        last_event_id: str | None,
        max_length: int | None = None,
    ) -> None:
        """`max_length` is for bookmarks that need not fit in a header."""
        self.filter = options.filter()
        self._envelope = options.flag("envelope")
        spec, moment = spec_of(options.for_subscribe()), now()
        start = Start(moment.steady - (spec.replay_seconds or 0), spec.since_microseconds)
        cluster = server.cluster
        date = server.hybrid_seconds if cluster.peers else None
        self._bookmark = bookmark = Bookmark(cluster.name, start, moment, date, max_length)
        self._gaps: list[Gap] = []
        if last_event_id:
            self._gaps = bookmark.restore(last_event_id, moment, server.knows)
            # It looks back to the bookmark's start, even if no broker has served it yet.
            spec = dataclasses.replace(spec, replay_seconds=0.0, local=True)
        self._spec = dataclasses.replace(
            spec,
            tracker=bookmark,
            may_return=True,
            on_gap=self._note_gap,
            # Only an envelope has a key, and so can say that one is gone.
            removals=spec.removals and self._envelope,
        )
        self._resumes = bool(last_event_id)
        self.first_bookmark = self.last_bookmark = last_event_id or bookmark.here()

    @asynccontextmanager
    async def subscribed(self, client: Client) -> AsyncIterator[None]:
        driver = client._driver
        with trio.move_on_after(ANSWER_SECONDS) as patience:
            spec = await with_clocks(driver, self._spec)
            inbox, request = driver.subscribe([str(self.filter)], spec)
            self._subscription = await Subscription(driver, inbox)._confirm(request)
        if patience.cancelled_caught:
            raise TimedOutError("the cluster did not take the subscription in time: try again")
        self._bookmark.is_new = False
        if not self._resumes:
            self.first_bookmark = self.last_bookmark = self._bookmark.here()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._pause_when_behind)
                yield
                nursery.cancel_scope.cancel()
        finally:
            self._subscription._undo(cleanly=False)

    async def next_update(self, may_see: PermissionCheck) -> Update:
        """What comes next, or nothing after `HEARTBEAT_SECONDS`. The last must have been sent."""
        driver, inbox = self._subscription._driver, self._subscription._inbox
        if not (self._gaps or inbox.ready):
            with trio.move_on_after(HEARTBEAT_SECONDS):
                await driver.readable(inbox, None)
        elif driver.should_yield:
            await driver.yield_now()
        # A user who has been removed does not get what was waiting. Rows precede a limit's error.
        if inbox.end and (driver.session.end or not self.filter._totals):
            raise inbox.end.with_traceback(None)
        events = driver.read(inbox, many=True)
        gaps, self._gaps = self._gaps, []
        if events:
            return Update(gaps, self._pieces(events, self._bookmarks(events), may_see), None)
        told, self.last_bookmark = self.last_bookmark, self._bookmark.here()
        return Update(gaps, iter(()), None if self.last_bookmark == told else self.last_bookmark)

    def _bookmarks(self, events: list[Event]) -> list[str]:
        if not (events[0].retained or events[0].removed or self._spec.conflation):
            bookmarks = self._bookmark.after_each(events)
            self.last_bookmark = bookmarks[-1]
            return bookmarks
        # These are picked from all over the streams, so there is no place between them.
        before = self._bookmark.here()
        for event in events:
            event.ack()
        self.last_bookmark = self._bookmark.here()
        return [*[before] * (len(events) - 1), self.last_bookmark]

    def _pieces(
        self, events: list[Event], bookmarks: list[str], may_see: PermissionCheck
    ) -> Iterator[list[Entry]]:
        return pieces_of(
            (to_json(self._wrap(event) if self._envelope else event.to_dict()), bookmark)
            for event, bookmark in zip(events, bookmarks, strict=True)
            if may_see(self.filter, event)
        )

    def _wrap(self, event: Event) -> dict[str, Any]:
        return wrap(event)

    def _note_gap(self, gap: Gap) -> None:
        self._gaps.append(gap)

    async def _pause_when_behind(self) -> None:
        """The client takes it up again once all has been read."""
        driver, inbox = self._subscription._driver, self._subscription._inbox
        while True:
            await driver.until(inbox, lambda: inbox.unread_bytes > MAX_UNREAD and not inbox.paused)
            driver.call(driver.session.subscribing.pause, inbox, True)
