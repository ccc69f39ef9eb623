"""The client for threads: the async one, running in a thread of its own.

A trip to that thread takes far longer than an event does. So publishing and reading go straight to
the driver, and make the trip only to wait.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, Unpack, overload

from anyio.from_thread import start_blocking_portal

from contrada.client.core.sending.transaction import Group
from contrada.client.core.typed import Publishable, unwrap
from contrada.client.faces import arguments, calling
from contrada.client.faces.arguments import Seconds
from contrada.client.faces.asynchronous import Client, Transaction
from contrada.client.faces.blocking_handles import (
    SyncAdvertisement,
    SyncAdvertisements,
    SyncCompositeSubscription,
    SyncConsumer,
    SyncSubscription,
    blocking_subscription,
)
from contrada.client.faces.bridge import Bridge, documented_as
from contrada.client.faces.connect_options import ConnectOptions, Urls
from contrada.client.faces.connecting import open_driver
from contrada.client.faces.consumer import PREFETCH
from contrada.client.faces.entering import explains_misuse
from contrada.client.faces.gauges import Gauges
from contrada.client.faces.patterns import Pattern
from contrada.client.faces.selecting import Condition, FilterLike, Instances, narrowed
from contrada.client.faces.subscribe_options import SubscribeOptions
from contrada.protocol.event import Event
from contrada.protocol.priorities import NORMAL, Priority

T = TypeVar("T")


@documented_as(Transaction)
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


@documented_as(Client)
class SyncClient(Gauges):
    """As `Client`, but blocking, and safe to share among threads. `connect_sync` makes one."""

    def __init__(self, bridge: Bridge) -> None:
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
        return blocking_subscription(self._bridge, self._bridge.run(lambda: opening))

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
        targets: Any = filters
        opening = self._client.subscribe_many(targets, **options)
        return blocking_subscription(self._bridge, self._bridge.run(lambda: opening))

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
        self._bridge.run(lambda: self._client.flush(durable=durable))

    def status(self) -> dict[str, Any]:
        return self._bridge.run(self._client.status)

    def routes(self, *, limit: int = 100) -> dict[str, Any]:
        return self._bridge.run(lambda: self._client.routes(limit=limit))

    def explain(
        self, event: Publishable, *, client: str | None = None, limit: int = 20
    ) -> dict[str, Any]:
        return self._bridge.run(lambda: self._client.explain(event, client=client, limit=limit))


@explains_misuse
@contextlib.contextmanager
def connect_sync(urls: Urls = None, **options: Unpack[ConnectOptions]) -> Iterator[SyncClient]:
    """As `connect`, for code with no event loop. Use it with `with`."""
    with (
        start_blocking_portal("asyncio") as portal,
        portal.wrap_async_context_manager(open_driver(urls, **options)) as driver,
    ):
        driver.call_in_loop = portal.call(asyncio.get_running_loop).call_soon_threadsafe
        yield SyncClient(Bridge(portal, driver))
