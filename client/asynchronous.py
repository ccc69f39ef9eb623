"""The client for trio and asyncio."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Mapping
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

from contrada.client.connecting import CLOSE_TIMEOUT_SECONDS, Urls, open_driver
from contrada.client.driver import Driver
from contrada.client.inbox import Inbox
from contrada.client.session import Request
from contrada.covering.advertisement import Offer
from contrada.covering.filter import Filter
from contrada.errors import ClosedError, DisconnectedError, InputError
from contrada.protocol import values
from contrada.protocol.event import Event
from contrada.protocol.limits import MAX_ATTRIBUTES_TEXT

FilterLike = Filter | str | None


class _Handle:
    """Something that stands at the broker until it is closed."""

    _driver: Driver

    def _undo(self) -> Request | None:
        raise NotImplementedError

    async def _confirm(self, request: Request) -> Self:
        try:
            await self._driver.answer(request)
        except BaseException:
            # The caller never gets the handle, so nobody else could close it.
            self._undo()
            raise
        return self

    async def close(self) -> None:
        """Closing twice, or after the client, does nothing."""
        if request := self._undo():
            with contextlib.suppress(ClosedError, DisconnectedError):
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
            self._undo()


class Subscription(_Handle):
    """Matching events, in order. Read them with `async for` or `get`."""

    def __init__(self, driver: Driver, inbox: Inbox) -> None:
        self._driver = driver
        self._inbox = inbox

    async def get(self, timeout: float | None = None) -> Event:
        """The next event. Raises TimeoutError if none comes within `timeout` seconds."""
        return (await self._read(timeout, many=False))[0]

    async def get_many(self, timeout: float | None = None) -> list[Event]:
        """The next events that arrived together: at least one. Cheaper than a `get` for each."""
        return await self._read(timeout, many=True)

    async def update(self, filter: FilterLike) -> None:
        """Change the filter. No event that matches both is lost or repeated."""
        driver = self._driver
        await driver.answer(driver.call(driver.session.update, self._inbox, [_as_filter(filter)]))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            return (await self._read(None, many=False))[0]
        except ClosedError:
            raise StopAsyncIteration from None

    async def _read(self, timeout: float | None, many: bool) -> list[Event]:
        driver = self._driver
        deadline = None if timeout is None else time.monotonic() + timeout
        # Nothing is awaited once an event is taken, so cancelling cannot lose one.
        if driver.turn_is_over:
            await driver.pass_turn()
        while not (events := driver.read(self._inbox, many)):
            await driver.readable(self._inbox, deadline)
        return events

    def _undo(self) -> Request | None:
        request = self._driver.call(self._driver.session.unsubscribe, self._inbox)
        self._driver.wake(self._inbox)
        return request


class Advertisement(_Handle):
    """A promise of what a client publishes. Closing it flushes first."""

    def __init__(self, driver: Driver, request: Request) -> None:
        self._driver = driver
        self._request = request

    def _undo(self) -> Request | None:
        return self._driver.call(self._driver.session.unadvertise, self._request)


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
    """A connection to one broker, and through it to the cluster. `connect` makes one."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def subscribe(self, filter: FilterLike = None) -> _Opening[Subscription]:
        """Subscribe, and wait until that is in force on every reachable broker."""
        return self.subscribe_many([filter])

    def subscribe_many(self, filters: Iterable[FilterLike]) -> _Opening[Subscription]:
        """One subscription to all that match any of the filters, each event once."""
        if isinstance(filters, str | Filter):
            raise InputError("subscribe_many takes a list of filters: for one, use subscribe")
        driver = self._driver

        async def open() -> Subscription:
            # Only the text is kept, as a million parsed filters would fill the memory.
            texts = []
            for filter in filters:
                texts.append(str(_as_filter(filter)))
                if driver.turn_is_over:
                    await driver.pass_turn()
            inbox, request = driver.call(driver.session.subscribe, texts)
            return await Subscription(driver, inbox)._confirm(request)

        return _Opening(open)

    def advertise(
        self, filter: FilterLike = None, *, attributes: Iterable[str] | None = None
    ) -> _Opening[Advertisement]:
        """Promise that events will match `filter`, and carry no attributes beyond those listed."""
        offer = Offer(_as_filter(filter), None if attributes is None else _names(attributes))
        driver = self._driver

        async def open() -> Advertisement:
            request = driver.call(driver.session.advertise, offer)
            return await Advertisement(driver, request)._confirm(request)

        return _Opening(open)

    async def publish(self, event: Mapping[str, Any], payload: bytes | None = None) -> None:
        """Queue an event, waiting only for room. If this is cancelled, it was not queued."""
        driver = self._driver
        if driver.turn_is_over:
            await driver.pass_turn()
        while not driver.publish(event, payload):
            await driver.room()

    async def flush(self) -> None:
        """Wait until the broker has acknowledged all that was published so far."""
        await self._driver.flush()

    async def status(self) -> dict[str, Any]:
        """The counters and links of every reachable broker."""
        return await self._survey("status", 0)

    async def routes(self, limit: int = 100) -> dict[str, Any]:
        """The filters and advertisements that stand on each link, up to `limit` of each."""
        if not isinstance(limit, int) or limit < 0:
            raise InputError(f"limit must be a whole number from 0 up, not {limit!r}")
        return await self._survey("routes", min(limit, 2**32))

    async def _survey(self, topic: str, limit: int) -> dict[str, Any]:
        session = self._driver.session
        request = self._driver.call(session.survey, topic, limit)
        await self._driver.answer(request)
        assert session.welcome
        brokers = dict(sorted(request.reports.items()))
        named = {peer for facts in brokers.values() for peer in facts.get("links", ())}
        unreachable = sorted(named - brokers.keys())
        return {"cluster": session.welcome.cluster, "unreachable": unreachable, "brokers": brokers}


@contextlib.asynccontextmanager
async def connect(
    urls: Urls = None, *, name: str | None = None, close_timeout: float = CLOSE_TIMEOUT_SECONDS
) -> AsyncIterator[Client]:
    """Connect to the first of `urls` that answers. Use it with `async with`.

    With no URL, it uses `CONTRADA_URL`, or else 127.0.0.1:7470. `name` appears in the broker's log.
    Leaving flushes for up to `close_timeout` seconds, and raises if any event is unacknowledged.
    """
    async with open_driver(urls, name, close_timeout) as driver:
        yield Client(driver)


def _as_filter(filter: FilterLike) -> Filter:
    return filter if isinstance(filter, Filter) else Filter(filter)


def _names(attributes: Iterable[str]) -> frozenset[str]:
    if isinstance(attributes, str):
        raise InputError(f"attributes is a list of names: write attributes=[{attributes!r}]")
    names = list(attributes)
    for name in names:
        values.check_name(name)
    if sum(map(len, names)) + len(names) > MAX_ATTRIBUTES_TEXT:
        raise InputError(
            f"the attributes' names are over {MAX_ATTRIBUTES_TEXT:,} characters in all"
        )
    return frozenset(names)
