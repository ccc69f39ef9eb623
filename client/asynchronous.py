"""The client for trio and asyncio."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Mapping
from inspect import iscoroutinefunction
from types import TracebackType
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack

from contrada.client import arguments, surveys
from contrada.client.arguments import Ack, FilterLike, Since, Urls, Wait, as_filter
from contrada.client.connecting import Options, open_driver
from contrada.client.cursor import Gap
from contrada.client.driver import Driver, now
from contrada.client.inbox import Inbox
from contrada.client.requests import Request
from contrada.covering.advertisement import Offer
from contrada.errors import ClosedError, FilterError, InputError
from contrada.protocol.event import Event


class SubscribeOptions(TypedDict, total=False):
    durable: str | None
    """A name under which its cursor is kept in the client's state file."""
    ack: Ack
    """With "manual", an event of a durable subscription is done only at `event.ack()`."""
    since: Since
    """Replay first: from this long ago, or from this moment by the origins' clocks."""
    wait: Wait
    """With "local", do not wait for far brokers. They are caught up with when they answer."""
    on_gap: Callable[[Gap], object] | None


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + arguments.seconds("timeout", timeout)


class _Handle:
    """Something that stands at the broker until it is closed."""

    _driver: Driver

    def _undo(self, cleanly: bool) -> Request | None:
        raise NotImplementedError

    async def _confirm(self, request: Request) -> Self:
        try:
            await self._driver.answer(request)
        except BaseException:
            # The caller never gets the handle, so nobody else could close it.
            self._undo(cleanly=False)
            raise
        return self

    async def close(self) -> None:
        """Closing twice, or after the client, does nothing."""
        if request := self._undo(cleanly=True):
            with contextlib.suppress(ClosedError):
                await self._driver.answer(request)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            await self.close()
        else:
            self._undo(cleanly=False)


class Subscription(_Handle):
    """Matching events, in order. Read them with `async for` or `get`."""

    def __init__(self, driver: Driver, inbox: Inbox) -> None:
        self._driver = driver
        self._inbox = inbox

    @property
    def gaps(self) -> list[Gap]:
        """What it may have missed, oldest first."""
        return list(self._inbox.gaps)

    @property
    def pending_origins(self) -> frozenset[str]:
        """The origins that it has yet to catch up with, as `cluster/broker`."""
        return self._driver.call(lambda: frozenset(self._inbox.pending_origins))

    async def get(self, timeout: float | None = None) -> Event:
        """The next event. Raises TimeoutError if none comes within `timeout` seconds."""
        return (await self._read(timeout, many=False))[0]

    async def get_many(self, timeout: float | None = None) -> list[Event]:
        """The next events that arrived together: at least one. Cheaper than a `get` for each."""
        return await self._read(timeout, many=True)

    async def update(self, filter: FilterLike) -> None:
        """Change the filter. No event that matches both is lost or repeated."""
        driver = self._driver
        await driver.answer(
            driver.call(driver.session.update, self._inbox, [str(as_filter(filter))])
        )

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            return (await self._read(None, many=False))[0]
        except ClosedError:
            raise StopAsyncIteration from None

    async def _read(self, timeout: float | None, many: bool) -> list[Event]:
        driver = self._driver
        deadline = deadline_after(timeout)
        # Nothing is awaited once an event is taken, so cancelling cannot lose one.
        if driver.turn_is_over:
            await driver.pass_turn()
        while not (events := driver.read(self._inbox, many)):
            await driver.readable(self._inbox, deadline)
        return events

    def _undo(self, cleanly: bool) -> Request | None:
        request = self._driver.call(
            self._driver.session.subscribing.unsubscribe, self._inbox, cleanly
        )
        self._driver.wake(self._inbox)
        return request


class Advertisement(_Handle):
    """A promise of what a client publishes. Closing it flushes first."""

    def __init__(self, driver: Driver, number: int) -> None:
        self._driver = driver
        self._number = number

    def _undo(self, cleanly: bool) -> Request | None:
        return self._driver.call(self._driver.session.publishing.unadvertise, self._number)


H = TypeVar("H", bound=_Handle)


class _Opening(Generic[H]):
    """Await it, or enter it with `async with` to have the result closed on leaving."""

    def __init__(self, open: Callable[[], Awaitable[H]]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, H]:
        return self._open().__await__()

    async def __aenter__(self) -> H:
        self._handle = await self._open()
        return self._handle

    async def __aexit__(self, *outcome: Any) -> None:
        await self._handle.__aexit__(*outcome)


class Client:
    """A way into the cluster, through one of its brokers at a time. `connect` makes one."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @property
    def connected(self) -> bool:
        return self._driver.session.welcome is not None and not self._driver.session.end

    @property
    def broker(self) -> str | None:
        """The one it is connected to, as `cluster/broker`."""
        welcome = self._driver.session.welcome
        return f"{welcome.cluster}/{welcome.broker}" if welcome and self.connected else None

    @property
    def events_unacknowledged(self) -> int:
        return self._driver.session.outbox.held

    @property
    def events_dropped(self) -> int:
        """How many of its events this client has given up on, as `when_full` allows."""
        return self._driver.session.outbox.dropped

    def subscribe(
        self, filter: FilterLike = None, **options: Unpack[SubscribeOptions]
    ) -> _Opening[Subscription]:
        """Subscribe, and wait until that is in force on every reachable broker."""
        return self.subscribe_many([as_filter(filter)], **options)

    def subscribe_many(
        self, filters: Iterable[FilterLike], **options: Unpack[SubscribeOptions]
    ) -> _Opening[Subscription]:
        """One subscription to all that match any of the filters, each event once."""
        arguments.check_options("subscribe", options, SubscribeOptions)
        filters, driver = arguments.several_filters(filters), self._driver
        terms = arguments.terms(
            options.get("durable"),
            options.get("ack", "auto"),
            options.get("since"),
            options.get("wait", "cluster"),
        )
        if not callable(on_gap := options.get("on_gap") or bool) or iscoroutinefunction(on_gap):
            raise InputError("on_gap must be a plain function that takes a Gap")

        def subscribe(texts: list[str]) -> tuple[Inbox, Request]:
            inbox, request = driver.session.subscribe(texts, terms, now())
            inbox.on_gap, inbox.guard = options.get("on_gap"), driver.call
            return inbox, request

        async def open() -> Subscription:
            # Only the text is kept, as a million parsed filters would fill the memory.
            texts: list[str] = []
            for filter in filters:
                try:
                    texts.append(str(as_filter(filter)))
                except FilterError as error:
                    error.add_note(f"This is filter {len(texts)} of the list, counting from 0.")
                    raise
                if driver.turn_is_over:
                    await driver.pass_turn()
            inbox, request = driver.call(subscribe, texts)
            return await Subscription(driver, inbox)._confirm(request)

        return _Opening(open)

    async def delete_durable(self, name: str) -> bool:
        """Forget a durable subscription that is not open. False if there was none."""
        delete = self._driver.session.delete_durable
        return self._driver.call(delete, arguments.name("a durable name", name))

    def advertise(
        self, filter: FilterLike = None, *, attributes: Iterable[str] | None = None
    ) -> _Opening[Advertisement]:
        """Promise that events will match `filter`, and carry no attributes beyond those listed."""
        offer = Offer(
            as_filter(filter), None if attributes is None else arguments.attribute_names(attributes)
        )
        driver = self._driver

        async def open() -> Advertisement:
            number, request = driver.call(driver.session.advertise, offer)
            return await Advertisement(driver, number)._confirm(request)

        return _Opening(open)

    async def publish(self, event: Mapping[str, Any], payload: bytes | None = None) -> None:
        """Queue an event, waiting only for room. If this is cancelled, it was not queued."""
        driver = self._driver
        if driver.turn_is_over:
            await driver.pass_turn()
        while not driver.publish(event, payload):
            await driver.room()

    async def flush(self, *, durable: bool = False) -> None:
        """Wait until all so far is acknowledged. With `durable`, fail unless it is on disk."""
        await self._driver.flush(durable)

    async def status(self) -> dict[str, Any]:
        """The counters and links of every reachable broker."""
        return (await self._survey("status", 0))[1]

    async def routes(self, limit: int = 100) -> dict[str, Any]:
        """The filters and advertisements that stand on each link, up to `limit` of each."""
        return (await self._survey("routes", limit))[1]

    async def explain(
        self, event: Mapping[str, Any], *, client: str | None = None, limit: int = 20
    ) -> dict[str, Any]:
        """Where this event would go from here, and why other subscriptions would miss it.

        Each broker lists up to `limit` of either kind, and with `client` only that client's.
        """
        name = "" if client is None else arguments.name("a client's name", client)
        subject = surveys.encode_subject(event)
        return surveys.trace(*await self._survey("explain", limit, subject, name))

    async def _survey(self, topic: str, limit: int, *subject: object) -> tuple[str, dict[str, Any]]:
        """The broker that was asked, and the answer."""
        session, limit = self._driver.session, min(arguments.count("limit", limit, least=0), 2**32)
        welcome = session.welcome
        request = self._driver.call(session.survey, topic, limit, *subject)
        await self._driver.answer(request)
        assert welcome
        return welcome.broker, surveys.gather(welcome.cluster, request.reports)


@contextlib.asynccontextmanager
async def connect(urls: Urls = None, **options: Unpack[Options]) -> AsyncIterator[Client]:
    """Connect to the first of `urls` that answers. Use it with `async with`.

    With no URL, it uses `CONTRADA_URL`, or else 127.0.0.1:7470. If the connection is lost, it moves
    among the brokers until one answers, and carries on where it was. Leaving flushes, and raises if
    an event is then neither acknowledged nor in the state file.
    """
    async with open_driver(urls, **options) as driver:
        yield Client(driver)
