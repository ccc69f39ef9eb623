"""A connection's subscriptions: opening each on the right feed, and closing it."""

from itertools import count

import trio

from contrada.client.api.asynchronous import Client
from contrada.client.core.receiving.cursor import Gap, describe_gap
from contrada.covering.filter import Filter
from contrada.gateways.stomp.destinations import TEMPORARY, Destination, any_of
from contrada.gateways.stomp.feeds import Feed, QueueFeed, TemporaryFeed, TopicFeed
from contrada.gateways.stomp.frames import Frame, StompError
from contrada.gateways.stomp.line import Line
from contrada.gateways.stomp.selector import filter_of
from contrada.gateways.stomp.subscription import Subscription
from contrada.gateways.stomp.temporary import TemporaryQueues
from contrada.gateways.warning_log import WarningLog
from contrada.topology.model import User

MAX_SUBSCRIPTIONS = 1000
MAX_UNACKNOWLEDGED = 100_000

_DURABLE = "activemq.subscriptionName"
_UNSUPPORTED = ("activemq.exclusive", "browser")


class Subscriptions:
    nursery: trio.Nursery
    """Where they send their messages from."""

    def __init__(
        self, line: Line, client: Client, user: User, client_id: str, owner: str, log: WarningLog
    ) -> None:
        self._log = log
        self._line, self._client, self._user = line, client, user
        self._client_id, self._owner = client_id, owner
        self._by_id: dict[str, Subscription] = {}
        self._by_number: dict[str, Subscription] = {}
        self._numbers = count()
        self._temporary: TemporaryQueues | None = None

    async def open(self, frame: Frame, destinations: list[Destination]) -> None:
        id = self._id_in(frame)
        if id in self._by_id:
            raise StompError(f"there is a subscription with the id {id[:80]!r} already")
        if len(self._by_id) >= MAX_SUBSCRIPTIONS:
            raise StompError(f"a connection has at most {MAX_SUBSCRIPTIONS:,} subscriptions")
        for name in filter(frame.flag, _UNSUPPORTED):
            raise StompError(f"{name} is not supported")
        subscription = Subscription(frame, id, next(self._numbers), self._line, self._owner)
        subscription.is_topic = all(each.attribute == "topic" for each in destinations)
        selector = filter_of(frame.headers.get("selector", ""))
        if subscription.is_topic:
            subscription.feed = await self._topic(frame, subscription, destinations, selector)
        elif len(destinations) > 1 or _DURABLE in frame.headers:
            raise StompError("only topics can be subscribed to together, or durably")
        else:
            subscription.feed = await self._queue(destinations[0], selector)
        self._by_id[id] = self._by_number[str(subscription.number)] = subscription
        self.nursery.start_soon(subscription.run, self._check_load)

    async def close(self, frame: Frame) -> bool:
        """False if there was none. As in ActiveMQ, naming a durable subscription deletes it."""
        durable = self._durable_name(frame)
        id = None if durable and "id" not in frame.headers else self._id_in(frame)
        named = [
            each
            for each in self._by_id.values()
            if (each.id if "id" in frame.headers else each.destination) == id
            or (durable and each.durable == durable)
        ]
        await self._close(named)
        return bool(durable and await self._client.delete_durable(durable)) or bool(named)

    async def close_all(self) -> None:
        await self._close(list(self._by_id.values()))

    def find(self, frame: Frame) -> tuple[Subscription, str] | None:
        """The message that an ACK or a NACK names, if it waits for one."""
        if self._line.version == "1.2":
            number, _, id = frame.need("id").partition("-")
            candidates = [self._by_number.get(number)]
        elif (id := frame.need("message-id")) and "subscription" in frame.headers:
            candidates = [self._by_id.get(frame.headers["subscription"])]
        else:
            candidates = [*self._by_id.values()]
        return next(((s, id) for s in candidates if s and id in s.unacknowledged), None)

    def owns(self, destination: Destination) -> bool:
        return destination.value.startswith(f"{TEMPORARY}{self._owner}/")

    async def temporary_queues(self) -> TemporaryQueues:
        if self._temporary is None:
            own = Filter("queue LIKE :own", params={"own": f"{TEMPORARY}{self._owner}/%"})
            events = await self._client.subscribe(self._allowed(own), on_gap=self._warn_of)
            self._temporary = TemporaryQueues()
            self.nursery.start_soon(self._temporary.keep_filling, events)
        return self._temporary

    async def _topic(
        self, frame: Frame, subscription: Subscription, topics: list[Destination], selector: Filter
    ) -> Feed:
        def on_gap(gap: Gap) -> None:
            subscription.gaps += 1
            self._warn_of(gap)

        durable = subscription.durable = self._durable_name(frame)
        events = await self._client.subscribe(
            self._allowed(any_of(topics)) & selector,
            durable=durable,
            ack="manual" if durable else "auto",
            on_gap=on_gap,
        )
        return TopicFeed(events, skips_own=frame.flag("activemq.noLocal"))

    async def _queue(self, queue: Destination, selector: Filter) -> Feed:
        if queue.keeper:
            self._allowed(queue.keeper.filter & queue.filter)
            return await QueueFeed.open(self._client, queue.keeper.name, queue.filter & selector)
        if not self.owns(queue):
            raise StompError("only the connection that made a temporary queue may subscribe to it")
        return TemporaryFeed(await self.temporary_queues(), queue.filter & selector)

    async def _close(self, subscriptions: list[Subscription]) -> None:
        for each in subscriptions:
            del self._by_id[each.id], self._by_number[str(each.number)]
            each.scope.cancel()
        async with trio.open_nursery() as nursery:
            for each in subscriptions:
                nursery.start_soon(each.feed.close)

    def _warn_of(self, gap: Gap) -> None:
        self._log.warn("gaps", f"the STOMP client {self._client_id!r}: {describe_gap(gap)}")

    def _check_load(self) -> None:
        if sum(len(each.unacknowledged) for each in self._by_id.values()) > MAX_UNACKNOWLEDGED:
            raise StompError(f"over {MAX_UNACKNOWLEDGED:,} messages wait for an ACK")

    def _allowed(self, filter: Filter) -> Filter:
        """The broker withholds what the user may not see. Here it is told, if that is all of it."""
        if not self._user.subscribe.overlaps(filter):
            raise StompError(f"this user may receive only what matches {self._user.subscribe}")
        return filter

    def _id_in(self, frame: Frame) -> str:
        is_optional = self._line.version == "1.0" and "id" not in frame.headers
        return frame.need("destination" if is_optional else "id")

    def _durable_name(self, frame: Frame) -> str | None:
        if (name := frame.headers.get(_DURABLE)) is None:
            return None
        if not self._client_id:
            raise StompError("a durable subscription needs the header client-id in CONNECT")
        client_id = self._client_id.replace("%", "%25").replace(":", "%3A")
        return f"stomp:{client_id}:{name}"
