"""The client for threads: the async one, running in a thread of its own.

A trip to that thread takes far longer than an event does. So publishing and reading go straight to
the driver, and make the trip only to wait.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from contrada.client.api import arguments, request_reply, tracing
from contrada.client.api.arguments import Params, Seconds, Trace
from contrada.client.api.asynchronous import Client, Transaction
from contrada.client.api.blocking_handles import (
    SyncAdvertisement,
    SyncAdvertisements,
    SyncCompositeSubscription,
    SyncConsumer,
    SyncSubscription,
    SyncView,
)
from contrada.client.api.bridge import Bridge, documented_as
from contrada.client.api.bulk import Bulk
from contrada.client.api.connect_options import ConnectOptions, Urls, settings_of
from contrada.client.api.consumer import PREFETCH
from contrada.client.api.counters import Counters
from contrada.client.api.handles import Unentered
from contrada.client.api.patterns import Pattern
from contrada.client.api.selecting import Condition, FilterLike, Instances, narrowed
from contrada.client.api.subscribe_options import SubscribeOptions
from contrada.client.core import acknowledging
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.client.core.typed import Publishable, unwrap
from contrada.client.driving.driver import Driver
from contrada.covering.query import Query
from contrada.protocol.commands import Command
from contrada.protocol.event import Event
from contrada.protocol.priorities import NORMAL, Priority

T = TypeVar("T")


@documented_as(Transaction)
class SyncTransaction:
    """As `Transaction`."""

    def __init__(self, buffer: TransactionBuffer) -> None:
        self._buffer = buffer

    def publish(
        self,
        event: Publishable,
        payload: bytes | None = None,
        *,
        retain_key: str | None = None,
        trace: Trace = None,
    ) -> None:
        self._buffer.add(event, payload, arguments.reserved(None, retain_key, trace=trace))

    def ack(self, event: Event) -> None:
        acknowledging.add(self._buffer, event)


@documented_as(Client)
class SyncClient(Counters):
    """As `Client`, but blocking, and safe to share among threads. `connect_sync` makes one."""

    def __init__(self, bridge: Bridge) -> None:
        self._latest = bridge

    @property
    def _bridge(self) -> Bridge:
        self._latest = self._latest.here()
        return self._latest

    @property
    def _driver(self) -> Driver:  # type: ignore[override]
        return self._bridge.driver

    @property
    def _client(self) -> Client:
        return Client(self._driver)

    def close(self) -> None:
        self._latest.close(None)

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
        params: Params = None,
        **options: Unpack[SubscribeOptions],
    ) -> SyncSubscription[T]: ...
    @overload
    def subscribe(
        self,
        filter: Condition | Query = None,
        *,
        params: Params = None,
        **options: Unpack[SubscribeOptions],
    ) -> SyncSubscription[Event]: ...
    def subscribe(
        self,
        filter: FilterLike | Query | Pattern = None,
        *,
        where: Condition = None,
        params: Params = None,
        **options: Unpack[SubscribeOptions],
    ) -> SyncSubscription[Any]:
        target: Any = narrowed(filter, where, params)
        opening = self._client.subscribe(target, **options)
        kind = SyncCompositeSubscription if isinstance(target, Pattern) else SyncSubscription
        return kind(self._bridge, self._bridge.run(lambda: opening))

    @overload
    def subscribe_many(
        self, filters: Iterable[Condition | Query], **options: Unpack[SubscribeOptions]
    ) -> SyncSubscription[Event]: ...
    @overload
    def subscribe_many(
        self, filters: Iterable[type[T] | Instances[T]], **options: Unpack[SubscribeOptions]
    ) -> SyncSubscription[T]: ...
    def subscribe_many(
        self, filters: Iterable[FilterLike | Query], **options: Unpack[SubscribeOptions]
    ) -> SyncSubscription[Any]:
        targets: Any = filters
        opening = self._client.subscribe_many(targets, **options)
        return SyncSubscription(self._bridge, self._bridge.run(lambda: opening))

    def view(self, filter: Condition | Query = None, *, params: Params = None) -> SyncView:
        opening = self._client.view(filter, params=params)
        return SyncView(self._bridge, self._bridge.run(lambda: opening))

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
        params: Params = None,
        attributes: Iterable[str] | None = None,
        quench: bool = False,
    ) -> SyncAdvertisement:
        opening = self._client.advertise(
            filter, where=where, params=params, attributes=attributes, quench=quench
        )
        return SyncAdvertisement(self._bridge, self._bridge.run(lambda: opening))

    def advertisements(self) -> SyncAdvertisements:
        return SyncAdvertisements(self._bridge, self._client.advertisements())

    def request(
        self,
        event: Publishable,
        payload: bytes | None = None,
        *,
        timeout: Seconds = request_reply.TIMEOUT_SECONDS,
        priority: Priority = "normal",
        trace: Trace = None,
    ) -> Event:
        driver, rank = self._driver, arguments.priority(priority)
        # The current span is this thread's, and not the event loop's.
        with tracing.sending(trace) if driver.is_traced else tracing.UNTRACED as span:
            trace = span.trace if span else trace
            return self._bridge.run(
                request_reply.request, driver, event, payload, timeout, rank, trace
            )

    def publish(
        self,
        event: Publishable,
        payload: bytes | None = None,
        *,
        priority: Priority = "normal",
        ttl: Seconds | None = None,
        retain_key: str | None = None,
        id: str | None = None,
        trace: Trace = None,
        event_type: str | None = None,
    ) -> str:
        if (driver := self._latest.driver).is_inherited:
            driver = self._driver
        is_plain = ttl is None and retain_key is id is event_type is None
        is_plain = is_plain and not (trace or driver.is_traced)
        if (
            is_plain
            and payload is None
            and priority == "normal"
            and (own := driver.publish_usual(event))
        ):
            return own
        rank = NORMAL if priority == "normal" else arguments.priority(priority)
        with tracing.sending(trace) if driver.is_traced else tracing.UNTRACED as span:
            trace = span.trace if span else trace
            reserved = (
                None if is_plain else arguments.reserved(ttl, retain_key, id, trace, event_type)
            )
            if type(event) is not dict:
                event, reserved = unwrap(event, reserved)
            while not (own := driver.publish(event, payload, rank, reserved)):
                if not self._latest.wait_for_room(rank):
                    own = driver.publish_at_once(event, payload, rank, reserved)
                    break
            return span.of(own) if span else own

    def publish_many(
        self,
        events: Iterable[Any],
        *,
        priority: Priority = "normal",
        ttl: Seconds | None = None,
    ) -> int:
        arguments.reserved(ttl, None)
        with Bulk(self._driver, events, arguments.priority(priority), ttl is None) as bulk:
            for other in filter(None, bulk):
                self.publish(*other, priority=priority, ttl=ttl)
        return bulk.count

    def forget(self, retain_key: str, *, priority: Priority = "normal") -> None:
        key, rank = arguments.key(retain_key), arguments.priority(priority)
        self._add(rank, partial(self._driver.session.forget, key, rank))

    @contextlib.contextmanager
    def transaction(
        self, *, priority: Priority = "normal", ttl: Seconds | None = None
    ) -> Iterator[SyncTransaction]:
        with arguments.transaction(priority, ttl) as buffer:
            yield SyncTransaction(buffer)
        if buffer.payloads or buffer.inputs:
            self._add(buffer.priority, partial(self._driver.session.commit, buffer))

    def _add(self, priority: int, add: Callable[[], bool]) -> None:
        driver = self._driver
        while driver.is_reentered or not driver.call(add):
            if not self._latest.wait_for_room(priority):
                driver.add_at_once(priority, add)
                return

    def flush(self, *, durable: bool = False) -> None:
        self._bridge.run(lambda: self._client.flush(durable=durable))

    def status(self) -> dict[str, Any]:
        return self._bridge.run(self._client.status)

    def _give(self, command: Command) -> dict[str, Any]:
        return self._bridge.run(lambda: self._client._give(command))

    def routes(self, *, limit: int = 100) -> dict[str, Any]:
        return self._bridge.run(lambda: self._client.routes(limit=limit))

    def explain(
        self,
        event: Publishable,
        *,
        client: str | None = None,
        limit: int = 20,
        origin: str | None = None,
    ) -> dict[str, Any]:
        return self._bridge.run(
            lambda: self._client.explain(event, client=client, limit=limit, origin=origin)
        )


class _Connecting(Unentered):
    _advice = "write `with contrada.connect_sync(...) as client`, or use connect"
    __await__ = __aenter__ = __aexit__ = Unentered._refuse

    def __init__(self, urls: Urls, options: ConnectOptions) -> None:
        self._urls, self._options = urls, options

    def __enter__(self) -> SyncClient:
        self._client = SyncClient(Bridge(settings_of(self._urls, None, self._options)))
        return self._client

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        self._client._latest.close(failure)


def connect_sync(
    urls: Urls = None, **options: Unpack[ConnectOptions]
) -> AbstractContextManager[SyncClient]:
    """As `connect`, for code with no event loop. Use it with `with`."""
    return _Connecting(urls, options)
