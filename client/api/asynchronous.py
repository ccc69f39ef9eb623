"""The client for trio and asyncio."""

import contextlib
from collections.abc import AsyncIterator, Generator, Iterable
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from contrada.client.api import arguments, cluster_cursors, request_reply, surveys, tracing
from contrada.client.api.advertisements import Advertisement, Advertisements
from contrada.client.api.arguments import Params, Seconds, Trace
from contrada.client.api.bulk import Bulk
from contrada.client.api.composite import CompositeSubscription
from contrada.client.api.connect_options import ConnectOptions, Urls, settings_of
from contrada.client.api.consumer import PREFETCH, Consumer, open_consumer
from contrada.client.api.counters import Counters
from contrada.client.api.handles import Opening, Unentered
from contrada.client.api.lifetime import Lifetime
from contrada.client.api.open_subscription import open_plain, open_subscription
from contrada.client.api.patterns import Pattern
from contrada.client.api.selecting import (
    Condition,
    FilterLike,
    Instances,
    as_advertised,
    as_query,
    bound,
    class_of,
    narrowed,
)
from contrada.client.api.subscribe_options import SubscribeOptions
from contrada.client.api.subscription import Subscription
from contrada.client.api.view import View, open_view
from contrada.client.core import acknowledging
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.client.core.typed import Publishable, unwrap
from contrada.client.driving.connection import Dial
from contrada.covering import advertisement as covering
from contrada.covering.query import Query
from contrada.protocol.commands import Command
from contrada.protocol.event import Event
from contrada.protocol.frames import EXPLAIN, ROUTES, STATUS
from contrada.protocol.priorities import NORMAL, Priority

T = TypeVar("T")


class Transaction:
    """Events that are published together when its block ends, unless an exception ends it."""

    def __init__(self, buffer: TransactionBuffer) -> None:
        self._buffer = buffer

    async def publish(
        self,
        event: Publishable,
        payload: bytes | None = None,
        *,
        retain_key: str | None = None,
        trace: Trace = None,
    ) -> None:
        """Add an event. It is checked and copied at once."""
        self._buffer.add(event, payload, arguments.reserved(None, retain_key, trace=trace))

    async def ack(self, event: Event) -> None:
        """Acknowledge an event of a durable subscription or a queue, as part of the transaction."""
        acknowledging.add(self._buffer, event)


class Client(Counters):
    """A way into the cluster, through one of its brokers at a time. `connect` makes one."""

    _lifetime: Lifetime

    async def close(self) -> None:
        """Flush and disconnect, as leaving `async with` does. Closing twice does nothing."""
        await self._lifetime.close(None)

    @overload
    def subscribe(
        self, filter: Pattern, **options: Unpack[SubscribeOptions]
    ) -> Opening[CompositeSubscription]: ...
    @overload
    def subscribe(
        self,
        filter: type[T] | Instances[T],
        *,
        where: Condition = None,
        params: Params = None,
        **options: Unpack[SubscribeOptions],
    ) -> Opening[Subscription[T]]: ...
    @overload
    def subscribe(
        self,
        filter: Condition | Query = None,
        *,
        params: Params = None,
        **options: Unpack[SubscribeOptions],
    ) -> Opening[Subscription[Event]]: ...
    def subscribe(
        self,
        filter: FilterLike | Query | Pattern = None,
        *,
        where: Condition = None,
        params: Params = None,
        **options: Unpack[SubscribeOptions],
    ) -> Opening[Any]:
        """Subscribe, and wait until that is in force on every reachable broker."""
        filter = narrowed(filter, where, params)
        if isinstance(filter, Pattern):
            return open_subscription(self._driver, filter._plan.filters, filter._plan, options)
        if class_of(filter):
            return open_subscription(self._driver, [filter], None, options)
        if options:
            return open_subscription(self._driver, [as_query(filter)], None, options)
        return open_plain(self._driver, as_query(filter))

    @overload
    def subscribe_many(
        self, filters: Iterable[Condition | Query], **options: Unpack[SubscribeOptions]
    ) -> Opening[Subscription[Event]]: ...
    @overload
    def subscribe_many(
        self, filters: Iterable[type[T] | Instances[T]], **options: Unpack[SubscribeOptions]
    ) -> Opening[Subscription[T]]: ...
    def subscribe_many(
        self, filters: Iterable[FilterLike | Query], **options: Unpack[SubscribeOptions]
    ) -> Opening[Subscription[Any]]:
        """One subscription to all that match any of the filters, each event once."""
        return open_subscription(self._driver, arguments.several_filters(filters), None, options)

    def view(self, filter: Condition | Query = None, *, params: Params = None) -> Opening[View]:
        """A table of the retained values that match, which keeps itself right.

        It returns once the view is in force. The values may still be on their way.
        """
        return open_view(self._driver, bound(filter, params))

    def consume(self, queue: str, *, prefetch: int = PREFETCH) -> Opening[Consumer]:
        """Take a share of a work queue, with up to `prefetch` events fetched ahead."""
        return open_consumer(self._driver, queue, prefetch)

    async def delete_durable(self, name: str) -> bool:
        """Forget a durable subscription that is not open. False if there was none."""
        driver, name = self._driver, arguments.name("a durable name", name)
        if driver.session.subscribing.has_state:
            existed = driver.call(driver.session.delete_durable, name)
        else:
            existed = await cluster_cursors.delete(driver, name)
        self._driver.transmit()
        return existed

    def advertise(
        self,
        filter: FilterLike = None,
        *,
        where: Condition = None,
        params: Params = None,
        attributes: Iterable[str] | None = None,
        quench: bool = False,
    ) -> Opening[Advertisement]:
        """Promise that events will match `filter`, and carry no attributes beyond those listed.

        With `quench`, those that nobody wants are not sent.
        """
        promised = as_advertised(narrowed(filter, where, params))
        names = None if attributes is None else arguments.attribute_names("attributes", attributes)
        driver, advertisement = self._driver, covering.Advertisement(promised, names)
        arguments.flag("quench", quench)

        async def open() -> Advertisement:
            number, request = driver.call(driver.session.advertise, advertisement, quench)
            watching = driver.call(driver.session.interest.try_out, number)
            handle = await Advertisement(driver, number)._confirm(request)
            return await handle._confirm(watching or request)

        return Opening(open)

    def advertisements(self) -> Advertisements:
        """What is advertised in the cluster, as it changes."""
        return Advertisements(self._driver)

    async def request(
        self,
        event: Publishable,
        payload: bytes | None = None,
        *,
        timeout: Seconds = request_reply.TIMEOUT_SECONDS,
        priority: Priority = "normal",
        trace: Trace = None,
    ) -> Event:
        """Publish an event, and return the first reply. Raises NoListenersError or TimeoutError."""
        rank = arguments.priority(priority)
        with tracing.sending(trace) if self._driver.is_traced else tracing.UNTRACED as span:
            trace = span.trace if span else trace
            return await request_reply.request(self._driver, event, payload, timeout, rank, trace)

    async def publish(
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
        """Queue an event, waiting only for room, and return its id.

        If this is cancelled, it was not queued. One whose `id` repeats a recent one is dropped.
        """
        driver = self._driver
        if monotonic() > driver.yield_at and not driver.skips_yield():
            await driver.yield_now()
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
                await driver.room(rank)
            return span.of(own) if span else own

    async def publish_many(
        self,
        events: Iterable[Any],
        *,
        priority: Priority = "normal",
        ttl: Seconds | None = None,
    ) -> int:
        """Publish each event in turn, or each row of a pandas or Arrow table. Returns how many.

        If it raises or is cancelled, the events before some point were queued, and no others.
        """
        arguments.reserved(ttl, None)
        with Bulk(self._driver, events, arguments.priority(priority), ttl is None) as bulk:
            for other in bulk:
                if other:
                    await self.publish(*other, priority=priority, ttl=ttl)
                elif self._driver.should_yield:
                    await self._driver.yield_now()
        return bulk.count

    async def forget(self, retain_key: str, *, priority: Priority = "normal") -> None:
        """Leave this key with no value. It takes its turn among the events of that priority."""
        driver, key, rank = self._driver, arguments.key(retain_key), arguments.priority(priority)
        while not driver.call(driver.session.forget, key, rank):
            await driver.room(rank)

    @contextlib.asynccontextmanager
    async def transaction(
        self, *, priority: Priority = "normal", ttl: Seconds | None = None
    ) -> AsyncIterator[Transaction]:
        """Its events are logged, and their matching part delivered, together or not at all."""
        with arguments.transaction(priority, ttl) as buffer:
            yield Transaction(buffer)
        await self._commit(buffer)

    async def _commit(self, buffer: TransactionBuffer) -> None:
        driver = self._driver
        while (buffer.payloads or buffer.inputs) and not driver.call(driver.session.commit, buffer):
            await driver.room(buffer.priority)

    async def flush(self, *, durable: bool = False) -> None:
        """Wait until all so far is acknowledged. With `durable`, fail unless it is on disk."""
        await self._driver.flush(arguments.flag("durable", durable))

    async def status(self) -> dict[str, Any]:
        """The counters and links of every reachable broker."""
        return surveys.gather(*await surveys.ask(self._driver, STATUS))

    async def _give(self, command: Command) -> dict[str, Any]:
        return await surveys.give(self._driver, command)

    async def routes(self, *, limit: int = 100) -> dict[str, Any]:
        """The filters and advertisements that stand on each link, up to `limit` of each."""
        return surveys.gather(*await surveys.ask(self._driver, ROUTES, limit))

    async def explain(
        self,
        event: Publishable,
        *,
        client: str | None = None,
        limit: int = 20,
        origin: str | None = None,
    ) -> dict[str, Any]:
        """Where this event would go from here, or from the broker `origin`, and why others miss it.

        Each broker lists up to `limit` of either kind, and with `client` only that client's.
        """
        name = "" if client is None else arguments.name("a client's name", client)
        origin = None if origin is None else arguments.name("a broker's name", origin)
        subject = surveys.encode_subject(event)
        answers = await surveys.ask(self._driver, EXPLAIN, limit, subject, name)
        return surveys.trace(*answers, origin)


class Connecting(Unentered):
    """What `connect` returns. Enter it with `async with`, or await it and close the client."""

    # It is no generator, which an ending event loop would close apart from the task that holds it.
    _advice = "write `async with contrada.connect(...) as client`, await it, or use connect_sync"
    if not TYPE_CHECKING:
        __enter__ = __exit__ = Unentered._refuse

    def __init__(self, urls: Urls, options: ConnectOptions, dial: Dial | None = None) -> None:
        self._urls, self._options, self._dial = urls, options, dial

    async def __aenter__(self) -> Client:
        self._lifetime = Lifetime(settings_of(self._urls, self._dial, self._options))
        await self._lifetime.open()
        (client := Client(self._lifetime.driver))._lifetime = self._lifetime
        return client

    def __await__(self) -> Generator[Any, None, Client]:
        return self.__aenter__().__await__()

    async def __aexit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        await self._lifetime.close(failure)


def connect(urls: Urls = None, **options: Unpack[ConnectOptions]) -> Connecting:
    """Connect to the first of `urls` that answers. Use it with `async with`, or await it.

    With no URL, it uses `CONTRADA_URL`, or else 127.0.0.1:7470. If the connection is lost, it moves
    among the brokers until one answers, and carries on where it was. Leaving flushes, and raises if
    an event is then neither acknowledged nor in the state file.
    """
    return Connecting(urls, options)
