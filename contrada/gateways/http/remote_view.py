"""A live view whose reader is at the far end of an event stream or a WebSocket.

The view is kept here, and the reader is sent its changes. There is nothing to resume: a reader who
comes back is told to empty its table, and is sent all the rows again.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from contrada.client.api.asynchronous import Client
from contrada.client.api.view import View, open_view
from contrada.covering.query import Query
from contrada.errors import InputError, TimedOutError
from contrada.files.json_lines import to_json, wrap
from contrada.gateways.http.admission import PermissionCheck
from contrada.gateways.http.options import Options
from contrada.gateways.http.remote_subscription import (
    HEARTBEAT_SECONDS,
    RemoteSubscription,
    Update,
    pieces_of,
)
from contrada.gateways.http.server.connection import ANSWER_SECONDS
from contrada.protocol.limits import MIB
from contrada.router.server.broker import Server

MAX_VIEW_SIZE = 32 * MIB
"""For each view that a broker keeps on a reader's behalf."""


class RemoteView:
    first_bookmark = last_bookmark = "view"
    _view: View

    def __init__(self, options: Options) -> None:
        if any(options.for_subscribe().values()):
            raise InputError("a view takes only a filter: leave out since, current and latest_by")
        self.filter = options.filter()
        self._told_complete: bool | None = None

    @asynccontextmanager
    async def subscribed(self, client: Client) -> AsyncIterator[None]:
        with trio.move_on_after(ANSWER_SECONDS) as patience:
            self._view = await open_view(client._driver, self.filter, MAX_VIEW_SIZE)
        if patience.cancelled_caught:
            raise TimedOutError("the cluster did not take the view in time: try again")
        self._changes = self._view.changes()
        try:
            yield
        finally:
            self._view._undo(cleanly=False)

    async def update(self, query: Query) -> None:
        await self._view.update(query)
        self.filter = query

    def tell_complete_again(self) -> None:
        """The reader is about to be told that it is not."""
        self._told_complete = False if self._told_complete else self._told_complete
        self._view._driver.wake(self._view._state)

    async def next_update(self, may_see: PermissionCheck) -> Update:
        """What comes next, or nothing after `HEARTBEAT_SECONDS`."""
        view, changes = self._view, self._changes
        if self._told_complete is None:
            self._told_complete = False
            return Update([], iter(()), None, ("reset", {}))
        await trio.lowlevel.checkpoint()
        with trio.move_on_after(HEARTBEAT_SECONDS):
            await view._driver.until(
                view._state, lambda: changes._is_ready or view.complete != self._told_complete
            )
        # A user who has been removed does not get what was waiting.
        if end := view._state.inbox.end:
            raise end.with_traceback(None)
        if events := changes._take(many=True):
            texts = (
                (to_json(wrap(each)), self.first_bookmark)
                for each in events
                if may_see(self.filter, each)
            )
            return Update([], pieces_of(texts), None)
        told, self._told_complete = self._told_complete, view.complete
        news = ("complete", {"complete": view.complete}) if told != view.complete else None
        return Update([], iter(()), None, news)


Remote = RemoteSubscription | RemoteView


def remote_for(server: Server, options: Options, last_event_id: str | None) -> Remote:
    """A view or a subscription, as the options say."""
    if options.flag("view"):
        return RemoteView(options)
    return RemoteSubscription(server, options, last_event_id)
