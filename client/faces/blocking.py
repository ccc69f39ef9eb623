"""The client for threads: the async one, running in a thread of its own.

A trip to that thread takes far longer than an event does. So publishing and reading go straight to
the driver, and make the trip only to wait.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from anyio.from_thread import BlockingPortal, start_blocking_portal

from contrada.client.core.consuming import QueuedEvent
from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.sending.transaction import Group
from contrada.client.core.typed import Publishable, unwrap
from contrada.client.driving.driver import Driver
from contrada.client.faces import arguments, calling
from contrada.client.faces.advertisement import Advertisement
from contrada.client.faces.arguments import FilterLike, Seconds, SubscribeOptions, Urls
from contrada.client.faces.asynchronous import Client
from contrada.client.faces.connecting import Options, open_driver
from contrada.client.faces.consumer import PREFETCH, Consumer
from contrada.client.faces.gauges import Gauges
from contrada.client.faces.handles import Handle
from contrada.client.faces.offered import Advertisements, Offered
from contrada.client.faces.patterns import Match, Pattern
from contrada.client.faces.refined import CompositeSubscription, RefinedSubscription
from contrada.client.faces.selecting import Condition, Instances, narrowed
from contrada.client.faces.subscription import Item, Subscription, deadline_after
from contrada.errors import ClosedError
from contrada.protocol.event import Event
from contrada.protocol.priorities import NORMAL, Priority

T = TypeVar("T")


class _Bridge:
    def __init__(self, portal: BlockingPortal, driver: Driver) -> None:
        self.driver = driver
        self._portal = portal

    def run(self, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
        async def call() -> T:
            return await function(*arguments)

        try:
            future = self._portal.start_task_soon(call)
        except RuntimeError:
            raise ClosedError("the client is closed") from None
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise


class _SyncHandle:
    def __init__(self, bridge: _Bridge, handle: Handle) -> None:
        self._bridge = bridge
        self._handle = handle

    def close(self) -> None:
        """Closing twice, or after the client, does nothing."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: Any) -> None:
        with contextlib.suppress(ClosedError):
            self._bridge.run(self._handle.__aexit__, *outcome)


class SyncAdvertisement(_SyncHandle):
    """As `Advertisement`."""

    _handle: Advertisement

    def wanted(self, event: Publishable) -> bool:
        driver, number = self._bridge.driver, self._handle._number
        request = driver.call(driver.session.publishing.watch, number)
        if request and not request.answered:
            self._bridge.run(driver.answer, request)
        return self._handle.wanted(event)

    def wait_until_wanted(self, timeout: float | None = None) -> None:
        self._bridge.run(self._handle.wait_until_wanted, timeout)


class SyncAdvertisements:
    """As `Advertisements`."""

    def __init__(self, bridge: _Bridge, lists: Advertisements) -> None:
        self._bridge = bridge
        self._lists = lists

    def get(self, timeout: float | None = None) -> list[Offered]:
        return self._bridge.run(self._lists.get, timeout)

    def __iter__(self) -> Iterator[list[Offered]]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.get()


class SyncSubscription(_SyncHandle, Generic[Item]):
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

    def get(self, timeout: float | None = None) -> Item:
        return self._read(timeout, many=False)[0]

    def get_many(self, timeout: float | None = None) -> list[Item]:
        return self._read(timeout, many=True)

    def update(self, filter: FilterLike) -> None:
        self._bridge.run(self._handle.update, filter)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        try:
            return self._read(None, many=False)[0]
        except ClosedError:
            raise StopIteration from None

    def _read(self, timeout: float | None, many: bool) -> list[Item]:
        driver, inbox = self._bridge.driver, self._handle._inbox
        deadline = deadline_after(timeout)
        while not (events := driver.read(inbox, many)):
            self._bridge.run(driver.readable, inbox, deadline)
        return events  # type: ignore[return-value]


class _SyncRefinedSubscription(SyncSubscription[Item]):
    _handle: RefinedSubscription[Item]

    def _read(self, timeout: float | None, many: bool) -> list[Item]:
        steps = self._handle._steps(deadline := deadline_after(timeout), many)
        while not (results := next(steps)):
            if results is None:
                self._bridge.run(self._handle._wait, deadline)
        return results


class SyncCompositeSubscription(_SyncRefinedSubscription[Match]):
    """As `CompositeSubscription`."""

    _handle: CompositeSubscription

    @property
    def events_late(self) -> int:
        return self._handle.events_late

    @property
    def events_evicted(self) -> int:
        return self._handle.events_evicted


def _blocking(bridge: _Bridge, handle: Subscription[Any]) -> SyncSubscription[Any]:
    if isinstance(handle, CompositeSubscription):
        return SyncCompositeSubscription(bridge, handle)
    if isinstance(handle, RefinedSubscription):
        return _SyncRefinedSubscription(bridge, handle)
    return SyncSubscription(bridge, handle)


class SyncConsumer(_SyncHandle):
    """As `Consumer`. If several threads read it, each event goes to one of them."""

    _handle: Consumer

    def get(self, timeout: float | None = None) -> QueuedEvent:
        deadline = deadline_after(timeout)
        while (event := self._handle._take()) is None:
            self._bridge.run(self._bridge.driver.readable, self._handle._share, deadline)
        return event

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> QueuedEvent:
        try:
            return self.get()
        except ClosedError:
            raise StopIteration from None


class SyncTransaction:
    """As `Transaction`."""

    def __init__(self, group: Group) -> None:
        self._group = group

    def publish(
        self,
        event: Publishable,
        payload: bytes | None = None,
        *,
        retain_key: str | None = None,
    ) -> None:
        self._group.add(event, payload, arguments.marks(None, retain_key))


class SyncClient(Gauges):
    """As `Client`, but blocking, and safe to share among threads. `connect_sync` makes one."""

    def __init__(self, bridge: _Bridge) -> None:
        super().__init__(bridge.driver)
        self._bridge = bridge
        self._client = Client(bridge.driver)

    @overload
    def subscribe(
        self, filter: Pattern, **options: Unpack[SubscribeOptions]
    ) -> SyncCompositeSubscription: ...
    @overload
    def subscribe(
        self,
        filter: type[T] | Instances[T],
        *,
        where: Condition = None,
        **options: Unpack[SubscribeOptions],
    ) -> SyncSubscription[T]: ...
    @overload
    def subscribe(
        self, filter: Condition = None, **options: Unpack[SubscribeOptions]
    ) -> SyncSubscription[Event]: ...
    def subscribe(
        self,
        filter: FilterLike | Pattern = None,
        *,
        where: Condition = None,
        **options: Unpack[SubscribeOptions],
    ) -> SyncSubscription[Any]:
        target: Any = narrowed(filter, where)
        opening = self._client.subscribe(target, **options)
        return _blocking(self._bridge, self._bridge.run(lambda: opening))

    @overload
    def subscribe_many(
        self, filters: Iterable[Condition], **options: Unpack[SubscribeOptions]
    ) -> SyncSubscription[Event]: ...
    @overload
    def subscribe_many(
        self, filters: Iterable[type[T] | Instances[T]], **options: Unpack[SubscribeOptions]
    ) -> SyncSubscription[T]: ...
    def subscribe_many(
        self, filters: Iterable[FilterLike], **options: Unpack[SubscribeOptions]
    ) -> SyncSubscription[Any]:
        opening = self._client._subscribe(arguments.several_filters(filters), None, options)
        return _blocking(self._bridge, self._bridge.run(lambda: opening))

    def consume(self, queue: str, *, prefetch: int = PREFETCH) -> SyncConsumer:
        opening = self._client.consume(queue, prefetch=prefetch)
        return SyncConsumer(self._bridge, self._bridge.run(lambda: opening))

    def delete_durable(self, name: str) -> bool:
        return self._bridge.run(self._client.delete_durable, name)

    def advertise(
        self,
        filter: FilterLike = None,
        *,
        where: Condition = None,
        attributes: Iterable[str] | None = None,
        quench: bool = False,
    ) -> SyncAdvertisement:
        opening = self._client.advertise(filter, where=where, attributes=attributes, quench=quench)
        return SyncAdvertisement(self._bridge, self._bridge.run(lambda: opening))

    def advertisements(self) -> SyncAdvertisements:
        return SyncAdvertisements(self._bridge, self._client.advertisements())

    def request(
        self,
        event: Publishable,
        payload: bytes | None = None,
        *,
        timeout: Seconds = calling.TIMEOUT_SECONDS,
        priority: Priority = "normal",
    ) -> Event:
        return self._bridge.run(
            lambda: self._client.request(event, payload, timeout=timeout, priority=priority)
        )

    def publish(
        self,
        event: Publishable,
        payload: bytes | None = None,
        *,
        priority: Priority = "normal",
        ttl: Seconds | None = None,
        retain_key: str | None = None,
    ) -> None:
        driver = self._bridge.driver
        lane = NORMAL if priority == "normal" else arguments.priority(priority)
        marks = None if ttl is None and retain_key is None else arguments.marks(ttl, retain_key)
        if type(event) is not dict:
            event, marks = unwrap(event, marks)
        while not driver.publish(event, payload, lane, marks):
            self._bridge.run(driver.room, lane)

    def forget(self, retain_key: str, *, priority: Priority = "normal") -> None:
        self._bridge.run(lambda: self._client.forget(retain_key, priority=priority))

    @contextlib.contextmanager
    def transaction(
        self, *, priority: Priority = "normal", ttl: Seconds | None = None
    ) -> Iterator[SyncTransaction]:
        with arguments.group(priority, ttl) as group:
            yield SyncTransaction(group)
        self._bridge.run(self._client._commit, group)

    def flush(self, *, durable: bool = False) -> None:
        self._bridge.run(self._bridge.driver.flush, durable)

    def status(self) -> dict[str, Any]:
        return self._bridge.run(self._client.status)

    def routes(self, limit: int = 100) -> dict[str, Any]:
        return self._bridge.run(self._client.routes, limit)

    def explain(
        self, event: Publishable, *, client: str | None = None, limit: int = 20
    ) -> dict[str, Any]:
        return self._bridge.run(lambda: self._client.explain(event, client=client, limit=limit))


@contextlib.contextmanager
def connect_sync(urls: Urls = None, **options: Unpack[Options]) -> Iterator[SyncClient]:
    """As `connect`, for code with no event loop. Use it with `with`."""
    with (
        start_blocking_portal("asyncio") as portal,
        portal.wrap_async_context_manager(open_driver(urls, **options)) as driver,
    ):
        driver.call_in_loop = portal.call(asyncio.get_running_loop).call_soon_threadsafe
        yield SyncClient(_Bridge(portal, driver))
