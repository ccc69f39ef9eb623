"""Sending a WebSocket the messages of one subscription or view, as fast as its reader asks.

A browser reads its socket whether or not the page keeps up. So a reader may give *credit*, and is
sent a further update only while some is left. The events wait meanwhile, at last in the logs.
"""

import dataclasses
import json
import math
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from contrada.client.api.asynchronous import Client
from contrada.errors import InputError, TimedOutError
from contrada.gateways.http.admission import PermissionCheck
from contrada.gateways.http.options import SUBSCRIBING, Options
from contrada.gateways.http.remote_subscription import Entry
from contrada.gateways.http.remote_view import RemoteView
from contrada.gateways.http.server.connection import ANSWER_SECONDS
from contrada.gateways.http.socket_subscription import SocketSubscription
from contrada.router.server.broker import Server

_LONG_MESSAGE = 128 * 1024


class Reading:
    def __init__(
        self,
        server: Server,
        id: str | int,
        message: dict[str, Any],
        send: Callable[[str], Awaitable[None]],
    ) -> None:
        options = Options(message, (*SUBSCRIBING, "mailbox", "seen", "credit"))
        self.scope = trio.CancelScope()
        self._id, self._send = id, send
        self._remote = (
            RemoteView(options)
            if options.flag("view")
            else SocketSubscription(server, options, message.get("seen"))
        )
        self._credit = math.inf if (credit := options.count("credit")) is None else credit
        self._waiting = trio.lowlevel.ParkingLot()
        self._may_update = False

    async def run(self, client: Client, may_see: PermissionCheck) -> None:
        async with self._remote.subscribed(client):
            self._may_update = True
            await self._say("subscribed", last_event_id=self._remote.first_bookmark)
            while True:
                while self._credit <= 0:
                    await self._waiting.park()
                await self._relay(may_see)

    def add_credit(self, options: Options) -> None:
        self._credit += options.count("credit") or 0
        self._waiting.unpark()

    async def update(self, options: Options) -> None:
        if not self._may_update:
            raise InputError("wait for subscribed, or for the last update's answer")
        self._may_update = False
        try:
            with trio.move_on_after(ANSWER_SECONDS) as patience:
                await self._remote.update(options.filter())
        finally:
            self._may_update = True
        if patience.cancelled_caught:
            raise TimedOutError("the cluster did not take the filter in time: try again")
        if isinstance(self._remote, RemoteView) and not self.scope.cancel_called:
            self._remote.tell_complete_again()
            await self._say("complete", complete=False)

    async def _relay(self, may_see: PermissionCheck) -> None:
        update = await self._remote.next_update(may_see)
        for gap in update.gaps:
            await self._say("gap", **dataclasses.asdict(gap))
        progress, seen = update.progress, update.seen
        for piece in update.pieces:
            await self._send_events(piece, seen)
            # The one with the bookmark may be an event that the user may no longer see.
            progress, seen = None if piece[-1].bookmark else self._remote.last_bookmark, None
        if update.news:
            await self._say(update.news[0], **update.news[1])
        if progress:
            await self._say("progress", last_event_id=progress)

    async def _send_events(self, piece: list[Entry], seen: dict[str, int] | None) -> None:
        events = ", ".join([entry.json for entry in piece])
        fields: dict[str, object] = {"type": "events", "id": self._id}
        if bookmark := piece[-1].bookmark:
            fields["last_event_id"] = bookmark
        if seen:
            fields["seen"] = seen
        if self._credit < math.inf:
            self._credit -= len(events)
            fields["cost"] = len(events)
        if len(events) > _LONG_MESSAGE:
            # A browser sees nothing of a message until it is whole, and no heartbeat can pass it.
            await self._send(json.dumps({"type": "heartbeat", "next_length": len(events)}))
        await self._send(f'{json.dumps(fields)[:-1]}, "events": [{events}]}}')

    async def _say(self, kind: str, **fields: object) -> None:
        await self._send(json.dumps({"type": kind, "id": self._id, **fields}))
