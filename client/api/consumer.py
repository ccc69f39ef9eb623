"""A consumer of a work queue, for trio and asyncio."""

import logging

import anyio

from contrada.client.api import arguments
from contrada.client.api.arguments import Seconds
from contrada.client.api.handles import Handle, Opening
from contrada.client.api.reading import Reader
from contrada.client.core.consuming import ConsumerState, QueuedEvent
from contrada.client.driving import clock
from contrada.client.driving.driver import Driver
from contrada.protocol.queues import MAX_PREFETCH

logger = logging.getLogger("contrada.client")

PREFETCH = 4
_LEAVING_SECONDS = 10.0


class Consumer(Handle, Reader[QueuedEvent]):
    """Its share of a queue's events. Read them with `async for` or `get`, and `ack` each."""

    def __init__(self, driver: Driver, consumer: ConsumerState) -> None:
        self._driver = driver
        self._consumer = consumer

    async def get(self, timeout: Seconds | None = None) -> QueuedEvent:
        """The next event. Raises TimeoutError if none comes within `timeout` seconds."""
        return (await self._read(timeout, many=False))[0]

    async def close(self) -> None:
        """Give back all that is not acknowledged, and wait until the queue has heard."""
        self._undo(cleanly=True)
        await _until_heard(self._driver, [self._consumer], _LEAVING_SECONDS)

    def _take(self, many: bool) -> list[QueuedEvent]:
        event = self._driver.call_quietly(self._consumer.read, clock.steady())
        # At once, or an event that crashes its consumer would never count as tried.
        self._driver.transmit()
        return [] if event is None else [event]

    async def _wait(self, deadline: float | None, broke_off: bool) -> None:
        await self._driver.readable(self._consumer, deadline)

    def _undo(self, cleanly: bool) -> None:
        self._driver.call(self._driver.session.consuming.leave, self._consumer)
        self._driver.transmit()
        self._driver.wake(self._consumer)


def open_consumer(driver: Driver, queue: str, prefetch: int) -> Opening[Consumer]:
    name = arguments.name("a queue's name", queue)
    ahead = arguments.count("prefetch", prefetch, least=1, most=MAX_PREFETCH)

    async def open() -> Consumer:
        # The next `get` will most likely carry an acknowledgement.
        backchannel = driver.backchannel._replace(call=driver.call_unhurried)
        consumer, request = driver.call(driver.session.consume, name, ahead, backchannel)
        return await Consumer(driver, consumer)._confirm(request)

    return Opening(open)


async def leave_queues(driver: Driver, timeout: float) -> None:
    if consumers := driver.call(driver.session.consuming.leave_all):
        driver.transmit()
        with anyio.CancelScope(shield=True):
            await _until_heard(driver, consumers, timeout)


async def _until_heard(driver: Driver, consumers: list[ConsumerState], timeout: float) -> None:
    async def wait(consumer: ConsumerState) -> None:
        await driver.until(consumer, lambda: consumer.is_settled or driver.session.end)

    with anyio.move_on_after(timeout) as scope:
        for consumer in consumers:
            await wait(consumer)
    for consumer in consumers if scope.cancelled_caught else ():
        if not consumer.is_settled:
            logger.warning(
                "queue %s did not answer: its last events may come again", consumer.queue
            )
        driver.call(driver.session.consuming.forget, consumer)
        driver.wake(driver.session.outbox)
