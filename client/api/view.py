"""A live view, for trio and asyncio."""

import math
from collections.abc import ItemsView, Iterator, Mapping, ValuesView

from contrada.client.api.arguments import Params, Seconds, deadline_after
from contrada.client.api.handles import Handle, Opening
from contrada.client.api.reading import Reader
from contrada.client.api.selecting import Condition, as_filter, bound, class_of
from contrada.client.core.receiving.view import ViewState
from contrada.client.core.requests import Request
from contrada.client.driving.clock import now
from contrada.client.driving.driver import Driver
from contrada.client.driving.waiting import move_on_at
from contrada.covering.query import Query
from contrada.errors import InputError, TimedOutError
from contrada.protocol.event import Event

_CHANGES_AT_ONCE = 1000


class Rows(Mapping[str, Event]):
    """What a view and its blocking twin share. Any thread may read it."""

    def __init__(self, driver: Driver, state: ViewState) -> None:
        self._driver = driver
        self._state = state

    @property
    def complete(self) -> bool:
        """Whether it is connected, and has caught up with every origin."""
        return self._driver.session.welcome is not None and self._state.has_caught_up

    @property
    def pending_origins(self) -> frozenset[str]:
        """The origins that it has yet to catch up with, as `cluster/broker`."""
        return self._driver.call(lambda: self._state.inbox.pending_origins)

    def copy(self) -> dict[str, Event]:
        """The rows at this moment."""
        return self._driver.call(self._state.rows.copy)

    def items(self) -> ItemsView[str, Event]:
        """The keys and values at this moment."""
        return self.copy().items()

    def values(self) -> ValuesView[Event]:
        """The values at this moment."""
        return self.copy().values()

    def __getitem__(self, key: str) -> Event:
        return self._state.rows[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self._state.rows)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.copy()!r})"


class Changes(Reader[Event]):
    """A view's rows, and then each value or removal. A slow reader gets only each key's latest."""

    def __init__(self, driver: Driver, state: ViewState) -> None:
        self._driver = driver
        self._state = state
        self._queue = driver.call(state.follow)

    async def get(self, timeout: Seconds | None = None) -> Event:
        """The next change. Raises TimeoutError if none comes within `timeout` seconds."""
        return (await self._read(timeout, many=False))[0]

    async def get_many(self, timeout: Seconds | None = None) -> list[Event]:
        """The next changes: at least one. Cheaper than a `get` for each."""
        return await self._read(timeout, many=True)

    def _take(self, many: bool) -> list[Event]:
        return self._driver.call(self._state.take, self._queue, _CHANGES_AT_ONCE if many else 1)

    @property
    def _is_ready(self) -> bool:
        return bool(self._queue.unread or self._state.inbox.end)

    async def _wait(self, deadline: float | None, broke_off: bool) -> None:
        with move_on_at(deadline):
            await self._driver.until(self._state, lambda: self._is_ready)
            return
        if not self._is_ready:
            raise TimedOutError("no change came in time")


class View(Handle, Rows):
    """A read-only map from each retained key to its value, for the values that match a filter."""

    def changes(self) -> Changes:
        """Iterate over the rows as they are now, and then over what changes."""
        return Changes(self._driver, self._state)

    async def wait_until_complete(self, timeout: Seconds | None = None) -> None:
        """Raises TimeoutError if it is not `complete` within `timeout` seconds."""
        state = self._state
        with move_on_at(None if timeout is None else deadline_after(timeout)):
            await self._driver.until(state, lambda: self.complete or state.inbox.end)
        if end := self._driver.call(lambda: state.inbox.end):
            raise end.with_traceback(None)
        if not self.complete:
            waiting = ", ".join(sorted(self.pending_origins)) or "a broker"
            raise TimedOutError(f"the view is not complete: it is waiting for {waiting}")

    async def update(self, filter: Condition | Query, *, params: Params = None) -> None:
        """Change the filter. Rows that do not match go at once, and the new ones follow."""
        request = self._driver.call(self._state.update, _checked(bound(filter, params)), now())
        self._driver.wake(self._state)
        await self._driver.answer(request)

    def _undo(self, cleanly: bool) -> Request | None:
        request = self._driver.call(self._driver.session.close_view, self._state)
        self._driver.wake(self._state)
        return request


def open_view(
    driver: Driver, filter: Condition | Query, max_size: float = math.inf
) -> Opening[View]:
    checked = _checked(filter)

    async def open() -> View:
        state = driver.call(driver.session.view, checked, now(), max_size)
        return await View(driver, state)._confirm(state.request)

    return Opening(open)


def _checked(filter: Condition | Query) -> Query:
    if kind := class_of(filter):
        raise InputError(f"a view holds events, and cannot build {kind.__name__}: give it a filter")
    if not isinstance(query := filter, Query):
        query = Query(query if isinstance(query, str) else str(as_filter(query)))
    if query._totals:
        raise InputError("a view holds retained values, and cannot hold totals: subscribe to those")
    return query
