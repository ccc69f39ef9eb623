"""A subscription, for trio and asyncio."""

from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from contrada.client.api import cluster_cursors
from contrada.client.api.arguments import Params, Seconds
from contrada.client.api.handles import Handle
from contrada.client.api.reading import Reader
from contrada.client.api.selecting import FilterLike, as_query, bound, class_of
from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.requests import Request
from contrada.client.driving.driver import Driver
from contrada.covering.query import Query
from contrada.errors import ClosedError, InputError
from contrada.protocol.event import Event

if TYPE_CHECKING:
    import typing_extensions

    Item = typing_extensions.TypeVar("Item", default=Event)
else:
    Item = TypeVar("Item")


class Subscription(Handle, Reader[Item]):
    """Matching events, in order. Read them with `async for` or `get`."""

    _is_plain = True
    """Whether its items are its inbox's events, as they are."""

    def __init__(self, driver: Driver, inbox: Inbox) -> None:
        self._driver = driver
        self._inbox = inbox
        self._unfit = 0

    @property
    def gaps(self) -> list[Gap]:
        """What it may have missed, oldest first."""
        return list(self._inbox.gaps)

    @property
    def pending_origins(self) -> frozenset[str]:
        """The origins that it has yet to catch up with, as `cluster/broker`."""
        return self._driver.call(lambda: self._inbox.pending_origins)

    @property
    def events_expired(self) -> int:
        """How many of its events outlived their `ttl` while they waited to be read."""
        return self._inbox.expired

    @property
    def events_unfit(self) -> int:
        """How many could not be built into their class, or made `accept` raise."""
        return self._unfit

    async def get(self, timeout: Seconds | None = None) -> Item:
        """The next event. Raises TimeoutError if none comes within `timeout` seconds."""
        return (await self._read(timeout, many=False))[0]

    async def get_many(self, timeout: Seconds | None = None) -> list[Item]:
        """The next events that arrived together: at least one. Cheaper than a `get` for each."""
        return await self._read(timeout, many=True)

    async def __anext__(self) -> Item:
        inbox, driver = self._inbox, self._driver
        # This takes no lock, as only the event loop's own thread changes a plain inbox.
        if inbox.is_plain and self._is_plain:
            if not (inbox.unpacked or inbox.ready or inbox.paused or driver.is_inherited):
                inbox.is_awaited = True
                try:
                    await driver.change_of(inbox)
                finally:
                    inbox.is_awaited = False
                driver.note_pause()
            if inbox.unpacked and inbox.is_plain and monotonic() < driver.yield_at:
                return inbox.unpacked.pop()  # type: ignore[return-value]
        try:
            return (await self._read(None, False))[0]
        except ClosedError:
            raise StopAsyncIteration from None

    async def update(self, filter: FilterLike | Query, *, params: Params = None) -> None:
        """Change the filter. No event that matches both is lost or repeated."""
        driver = self._driver
        await driver.answer(
            driver.call(driver.session.update, self._inbox, self._texts_for(bound(filter, params)))
        )

    async def close(self) -> None:
        """Withdraw it from the brokers. Closing twice, or after the client, does nothing."""
        await super().close()
        if self._inbox.spec.store and not self._driver.is_inherited:
            await cluster_cursors.last_saves(self._driver)

    def _texts_for(self, filter: FilterLike | Query) -> list[str]:
        if kind := class_of(filter):
            raise InputError(f"update cannot change what is built: subscribe to {kind.__name__}")
        return [str(as_query(filter))]

    def _take(self, many: bool) -> list[Item] | None:
        # Items other than events come from subclasses.
        return self._driver.read(self._inbox, many)  # type: ignore[return-value]

    async def _wait(self, deadline: float | None, broke_off: bool) -> None:
        await self._driver.readable(self._inbox, deadline)

    def _undo(self, cleanly: bool) -> Request | None:
        request = self._driver.call(
            self._driver.session.subscribing.unsubscribe, self._inbox, cleanly
        )
        self._driver.wake(self._inbox)
        return request
