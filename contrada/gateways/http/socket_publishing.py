"""What a WebSocket publishes: checking a message whole, queueing its events, and acknowledging."""

import binascii
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import trio

from contrada.client.api import arguments
from contrada.client.api.asynchronous import Client
from contrada.client.api.request_reply import nobody_listens
from contrada.covering.reserved import REPLY_TO, REQUEST, TO
from contrada.errors import DisconnectedError, Error, InputError, RefusedError
from contrada.gateways.http.options import LABELLING, PUBLISHING, Options
from contrada.gateways.http.posted import Attributes, check_values
from contrada.gateways.http.remote_publisher import RemotePublisher
from contrada.gateways.http.server.connection import ANSWER_SECONDS
from contrada.gateways.http.socket_subscription import MAILBOX
from contrada.protocol.values import Reserved
from contrada.router.server.broker import Server

Id = str | int

_NUMBERING = ("number", "attempt")
_FOR_ONE_EVENT = ("event_id", "payload", "reply_to")
_PUBLISH = ("events", *PUBLISHING, *LABELLING, "payload", "reply_to", "in_reply_to", *_NUMBERING)
_FORGET = ("retain_key", "priority", *_NUMBERING)
_MAX_UNANSWERED = 1024
_ADDRESS = re.compile(rf"({MAILBOX.pattern})/([0-9]{{1,18}})")


class BadEventError(Exception):
    def __init__(self, error: Error, place: int) -> None:
        self.error, self.place = error, place


class BrokenOffError(Exception):
    """Some events may have been published, so the connection must end without an answer."""


class _Checked(NamedTuple):
    events: list[Attributes]
    payload: bytes | None
    reserved: Reserved


class Publishing:
    def __init__(self, server: Server, client: Client, publisher: RemotePublisher | None) -> None:
        self._server = server
        self._client = client
        self._driver = client._driver
        self._publisher = publisher
        self._queued, self._unanswered = trio.open_memory_channel[tuple[Id, int]](_MAX_UNANSWERED)

    async def take(self, id: Id, kind: str, message: dict[str, Any]) -> bool:
        """Queue a `publish` or a `forget`. False if its attempt has been refused."""
        attempt, publisher = message.get("attempt", 0), self._publisher
        if publisher and attempt == publisher.refused_attempt:
            return False
        try:
            count = await (self._publish if kind == "publish" else self._forget)(message)
        except (Error, BadEventError):
            if publisher:
                publisher.refused_attempt = attempt
            raise
        await self._queued.send((id, count))
        return True

    async def acknowledge(self, say: Callable[[Id, int], Awaitable[None]]) -> None:
        """Tell of each message in turn, with its count of events, once those are acknowledged."""
        async for first in self._unanswered:
            waiting = self._unanswered.statistics().current_buffer_used
            answered = [first, *(self._unanswered.receive_nowait() for _ in range(waiting))]
            try:
                await self._flush()
            except Error as error:
                raise BrokenOffError(str(error)) from None
            if self._client.events_dropped:
                raise BrokenOffError("a reload has changed what may be published")
            for id, count in answered:
                await say(id, count)

    async def nobody_listens(self, message: dict[str, Any]) -> bool:
        """True only if it is certain that no subscription matches the message's event."""
        labels = Options(message, ("event", "event_type")).labels()
        if not isinstance(event := message.get("event"), dict):
            raise InputError('event is an object, such as {"service": "square"}')
        check_values(event)
        reserved = arguments.reserved(None, None, **labels)
        subject = self._driver.call(self._driver.session.prepare_request, event, reserved)
        return await nobody_listens(self._driver, subject)

    async def _publish(self, message: dict[str, Any]) -> int:
        driver, options = self._driver, Options(message, _PUBLISH)
        priority, number = self._place(message, options)
        events, payload, reserved = checked = _read(message, options)
        await self._check(checked, priority)
        try:
            for offset, event in enumerate(events):
                await self._make_way(priority, number + offset)
                if TO in reserved:
                    driver.call(driver.session.reply, event, payload, priority, reserved)
                else:
                    driver.publish(event, payload, priority, reserved)
        except Error as error:
            raise BrokenOffError(str(error)) from None
        return len(events)

    async def _forget(self, message: dict[str, Any]) -> int:
        options = Options(message, _FORGET)
        priority, number = self._place(message, options)
        key = arguments.key(options.text("retain_key"))
        await self._make_way(priority, number)
        self._driver.call(self._driver.session.forget, key, priority)
        return 1

    def _place(self, message: dict[str, Any], options: Options) -> tuple[int, int]:
        """The priority and the number of its first event, if the broker can take events."""
        priority = arguments.priority(message.get("priority", "normal"))
        number, attempt = options.count("number"), options.count("attempt")
        if self._driver.session.welcome is None:
            raise DisconnectedError("the broker is stopping or reloading: try again")
        if reason := self._server.lack_of_mirror:
            raise DisconnectedError(reason)
        if self._publisher:
            return priority, self._publisher.check_number(priority, number)
        if not (number is attempt is None):
            raise InputError("number and attempt need a publisher in the hello")
        return priority, 0

    async def _check(self, checked: _Checked, priority: int) -> None:
        driver, (events, payload, reserved) = self._driver, checked
        for place, event in enumerate(events, 1):
            if driver.should_yield:
                await driver.yield_now()
            try:
                check_values(event)
                driver.session.outbox.checked_row(event, payload, None, priority, reserved)
            except (InputError, RefusedError) as error:
                raise BadEventError(error, place) from None

    async def _make_way(self, priority: int, number: int) -> None:
        driver = self._driver
        if driver.should_yield:
            await driver.yield_now()
        while driver.session.outbox.is_full(priority):
            await driver.room(priority)
        if self._publisher:
            self._publisher.number_next(priority, number)

    async def _flush(self) -> None:
        while True:
            with trio.move_on_after(ANSWER_SECONDS):
                return await self._client.flush()
            if reason := self._server.lack_of_mirror:
                raise DisconnectedError(reason)


def _read(message: dict[str, Any], options: Options) -> _Checked:
    events, ttl = message.get("events"), options.seconds("ttl")
    if not (isinstance(events, list) and all(isinstance(each, dict) for each in events)):
        raise InputError('events is a list of objects, such as [{"price": 5}]')
    for key in _FOR_ONE_EVENT if len(events) > 1 else ():
        if options.text(key) is not None:
            raise InputError(f"{key} is for one event: send each in a message of its own")
    reserved = arguments.reserved(ttl, options.text("retain_key"), **options.labels())
    for key, name in (("reply_to", REPLY_TO), ("in_reply_to", TO)):
        if (address := options.text(key)) is not None:
            if REQUEST in reserved or not (form := _ADDRESS.fullmatch(address)):
                raise InputError("give reply_to or else in_reply_to, as MAILBOX/NUMBER")
            reserved |= {name: form[1], REQUEST: int(form[2])}
    if REPLY_TO in reserved and ttl is None:
        raise InputError("a request needs a ttl, which is how long you wait for its reply")
    return _Checked(events, _payload(options.text("payload")), reserved)


def _payload(text: str | None) -> bytes | None:
    try:
        return None if text is None else binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        raise InputError("payload is bytes, written in base64") from None
