"""Where a subscription's messages come from: a topic, a queue or a temporary queue."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from contrada.client.api.asynchronous import Client
from contrada.client.api.consumer import Consumer
from contrada.client.api.subscription import Subscription
from contrada.client.core.consuming import ConsumerState, QueuedEvent
from contrada.client.driving import clock
from contrada.covering.filter import EVERYTHING, Filter
from contrada.gateways.stomp.frames import StompError
from contrada.gateways.stomp.temporary import TemporaryQueues
from contrada.protocol.event import Event
from contrada.protocol.queues import MAX_PREFETCH


class Claim(NamedTuple):
    """What is kept of a message until it is acknowledged."""

    ack: Callable[[], object]
    nack: Callable[[], object]
    job: QueuedEvent | None = None


class Feed:
    usual_window = MAX_PREFETCH
    """How many messages may be unacknowledged, unless SUBSCRIBE says. These are ActiveMQ's."""

    async def ready(self) -> None:
        """Wait until `take` is worth a try."""
        raise NotImplementedError

    def take(self) -> tuple[Event, Claim] | None:
        """Raises Error if the feed has ended."""
        raise NotImplementedError

    def make_room(self, count: int) -> None:
        """So many more can be sent."""

    async def close(self) -> None:
        """Give back what is not acknowledged."""
        raise NotImplementedError


def _nothing() -> None:
    pass


class TopicFeed(Feed):
    usual_window = 32766

    def __init__(self, events: Subscription[Event], skips_own: bool) -> None:
        self._events = events
        queues = events._driver.session.outbox.send_queues
        self._skipped = tuple(queue.id_prefix for queue in queues if skips_own)

    async def ready(self) -> None:
        await self._events._wait(None, False)

    def take(self) -> tuple[Event, Claim] | None:
        for event in self._events._take(many=False) or ():
            # It must not hold on to the event, or the window would be no bound on memory.
            receipt = event._source.acknowledge
            done = partial(receipt, event._offset, True) if receipt else _nothing
            if not (self._skipped and event._unique_id.startswith(self._skipped)):
                return event, Claim(done, done)
            done()
        return None

    async def close(self) -> None:
        await self._events.close()


class QueueFeed(Feed):
    """It fetches only what it can send at once, so that the rest is there for other consumers."""

    def __init__(self, client: Client, state: ConsumerState) -> None:
        self._driver, self._state = client._driver, state
        self._consumer = Consumer(self._driver, state)

    @classmethod
    async def open(cls, client: Client, queue: str, selector: Filter) -> "QueueFeed":
        driver = client._driver
        state, request = driver.call(driver.session.consume, queue, 0, driver.backchannel)
        state.selector, state.holds = "" if selector == EVERYTHING else str(selector), True
        await (feed := cls(client, state))._consumer._confirm(request)
        return feed

    async def ready(self) -> None:
        await self._driver.readable(self._state, None)

    def take(self) -> tuple[Event, Claim] | None:
        if (job := self._driver.call(self._state.read, clock.steady())) is None:
            return None
        return job, Claim(job.ack, job.release, job)

    def make_room(self, count: int) -> None:
        self._driver.call(setattr, self._state, "prefetch", min(count, MAX_PREFETCH))

    async def close(self) -> None:
        await self._consumer.close()
        if not self._state.is_settled:
            queue = self._state.queue
            raise StompError(f"the queue {queue} did not answer: its last messages may come again")


class TemporaryFeed(Feed):
    def __init__(self, queues: TemporaryQueues, filter: Filter) -> None:
        self._queues, self._filter = queues, filter
        self._searched_to = -1

    async def ready(self) -> None:
        await self._queues.arrival_after(self._searched_to)

    def take(self) -> tuple[Event, Claim] | None:
        self._searched_to, event = self._queues.take(self, self._filter, self._searched_to)
        if event is None:
            return None
        done = partial(self._queues.finish, self._searched_to)
        return event, Claim(done, done)

    async def close(self) -> None:
        self._queues.give_back(self)
