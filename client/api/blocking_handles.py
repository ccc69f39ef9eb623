"""What the blocking client hands out. Each wraps its async twin."""

import contextlib
from typing import Any, Generic, Self, TypeVar

from contrada.client.api.advertisements import Advertisement, Advertisements, Offered
from contrada.client.api.arguments import Params, Seconds, deadline_after
from contrada.client.api.bridge import Bridge, documented_as
from contrada.client.api.composite import CompositeSubscription
from contrada.client.api.consumer import Consumer
from contrada.client.api.handles import Handle
from contrada.client.api.patterns import Match
from contrada.client.api.reading import Reader
from contrada.client.api.selecting import Condition, FilterLike
from contrada.client.api.subscription import Item, Subscription
from contrada.client.api.view import Changes, Rows, View
from contrada.client.core.consuming import QueuedEvent
from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.typed import Publishable
from contrada.client.driving import clock
from contrada.covering.query import Query
from contrada.errors import ClosedError
from contrada.protocol.event import Event

T = TypeVar("T")


class _SyncReader(Generic[T]):
    """As `Reader`. It goes to the event loop only to wait."""

    _bridge: Bridge
    _handle: Reader[T]

    def _read(self, timeout: Seconds | None, many: bool) -> list[T]:
        deadline = None if timeout is None else deadline_after(timeout)
        while not (items := self._handle._take(many)):
            # A thread need not break off its search for other tasks.
            if items is not None or (deadline is not None and clock.steady() >= deadline):
                self._bridge.run(self._handle._wait, deadline, items is None)
        return items

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return self._read(None, False)[0]
        except ClosedError:
            raise StopIteration from None


@documented_as(Handle)
class _SyncHandle:
    def __init__(self, bridge: Bridge, handle: Any) -> None:
        self._bridge = bridge
        self._handle = handle

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: Any) -> None:
        if self._bridge.driver.is_inherited:
            return
        with contextlib.suppress(ClosedError):
            self._bridge.run(self._handle.__aexit__, *outcome)


@documented_as(Advertisement)
class SyncAdvertisement(_SyncHandle):
    """As `Advertisement`."""

    _handle: Advertisement

    def wanted(self, event: Publishable) -> bool:
        driver, number = self._bridge.driver, self._handle._number
        request = driver.call(driver.session.publishing.watch, number)
        if request and not request.answered:
            self._bridge.run(driver.answer, request)
        return self._handle.wanted(event)

    def wait_until_wanted(self, timeout: Seconds | None = None) -> None:
        self._bridge.run(self._handle.wait_until_wanted, timeout)


@documented_as(Advertisements)
class SyncAdvertisements(_SyncReader[list[Offered]]):
    """As `Advertisements`."""

    def __init__(self, bridge: Bridge, handle: Advertisements) -> None:
        self._bridge = bridge
        self._handle = handle

    def get(self, timeout: Seconds | None = None) -> list[Offered]:
        return self._read(timeout, many=False)[0]

    def _read(self, timeout: Seconds | None, many: bool) -> list[list[Offered]]:
        return self._bridge.run(self._handle._read, timeout, many)


@documented_as(Subscription)
class SyncSubscription(_SyncHandle, _SyncReader[Item]):
    """As `Subscription`. If several threads read it, each event goes to one of them."""

    _handle: Subscription[Item]

    @property
    def gaps(self) -> list[Gap]:
        return self._handle.gaps

    @property
    def pending_origins(self) -> frozenset[str]:
        return self._handle.pending_origins

    @property
    def events_expired(self) -> int:
        return self._handle.events_expired

    @property
    def events_unfit(self) -> int:
        return self._handle.events_unfit

    def get(self, timeout: Seconds | None = None) -> Item:
        return self._read(timeout, many=False)[0]

    def get_many(self, timeout: Seconds | None = None) -> list[Item]:
        return self._read(timeout, many=True)

    def update(self, filter: FilterLike | Query, *, params: Params = None) -> None:
        self._bridge.run(lambda: self._handle.update(filter, params=params))


@documented_as(CompositeSubscription)
class SyncCompositeSubscription(SyncSubscription[Match]):
    """As `CompositeSubscription`."""

    _handle: CompositeSubscription

    @property
    def events_late(self) -> int:
        return self._handle.events_late

    @property
    def events_evicted(self) -> int:
        return self._handle.events_evicted


@documented_as(Changes)
class SyncChanges(_SyncReader[Event]):
    """As `Changes`."""

    def __init__(self, bridge: Bridge, handle: Changes) -> None:
        self._bridge = bridge
        self._handle = handle

    def get(self, timeout: Seconds | None = None) -> Event:
        return self._read(timeout, many=False)[0]

    def get_many(self, timeout: Seconds | None = None) -> list[Event]:
        return self._read(timeout, many=True)


@documented_as(View)
class SyncView(_SyncHandle, Rows):
    """As `View`. It changes in the client's own thread, so work on a `copy()` to see one moment."""

    _handle: View

    def __init__(self, bridge: Bridge, handle: View) -> None:
        _SyncHandle.__init__(self, bridge, handle)
        Rows.__init__(self, handle._driver, handle._state)

    def changes(self) -> SyncChanges:
        return SyncChanges(self._bridge, self._handle.changes())

    def wait_until_complete(self, timeout: Seconds | None = None) -> None:
        self._bridge.run(self._handle.wait_until_complete, timeout)

    def update(self, filter: Condition | Query, *, params: Params = None) -> None:
        self._bridge.run(lambda: self._handle.update(filter, params=params))


@documented_as(Consumer)
class SyncConsumer(_SyncHandle, _SyncReader[QueuedEvent]):
    """As `Consumer`. If several threads read it, each event goes to one of them."""

    _handle: Consumer

    def get(self, timeout: Seconds | None = None) -> QueuedEvent:
        return self._read(timeout, many=False)[0]
