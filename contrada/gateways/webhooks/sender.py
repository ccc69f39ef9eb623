"""A webhook's consumer. It holds an event only while it posts it, so the rest can be managed."""

import logging
import math
import random
import time

import httpcore
import trio

from contrada.client.api.asynchronous import Connecting
from contrada.client.api.connect_options import ConnectOptions
from contrada.client.api.consumer import Consumer
from contrada.client.core.consuming import QueuedEvent
from contrada.errors import Error
from contrada.gateways.local import dialler
from contrada.gateways.warning_log import WarningLog
from contrada.gateways.webhooks.endpoint import connection_pool, post
from contrada.gateways.webhooks.messages import signed_message
from contrada.gateways.webhooks.pacing import Pacing, Verdict
from contrada.protocol.queues import UNTRIED
from contrada.router.core.features.queues import Queues
from contrada.router.server.broker import Server
from contrada.topology.model import Webhook

logger = logging.getLogger("contrada.broker")

_RETRY_SECONDS = 1.0
_POLL_SECONDS = 0.05


class Sender:
    def __init__(self, server: Server, webhook: Webhook) -> None:
        self.life = trio.CancelScope()
        self._server, self._webhook = server, webhook
        self._warnings = WarningLog(logger, server.name, "webhook")
        self._pacing, self._in_flight = Pacing(), 0
        self._changed, self._has_ended = trio.Event(), trio.Event()
        self._taking = trio.CancelScope()

    def configure(self, webhook: Webhook) -> None:
        """A change may be the cure, and so is tried at once."""
        if webhook != self._webhook:
            self._webhook, self._pacing = webhook, Pacing()
            self._note_change()

    async def drain(self) -> None:
        """Finish the requests that are under way, so that a restart repeats none."""
        self._taking.cancel()
        await self._has_ended.wait()

    async def run(self) -> None:
        """Until it is drained, or its `life` is cancelled."""
        with self.life:
            async with connection_pool() as pool:
                while not self._taking.cancel_called:
                    self._taking = trio.CancelScope()
                    self._note_change()
                    try:
                        await self._consume(pool)
                    except* Error:
                        await trio.sleep(_RETRY_SECONDS)  # The broker is stopping, or reloading.
        self._has_ended.set()

    async def _consume(self, pool: httpcore.AsyncConnectionPool) -> None:
        server, name = self._server, self._webhook.queue.name
        # A consumer that came before its queue would ask again only at its next heartbeat.
        while not (server.feature(Queues).has_dispatcher(name) or self._taking.cancel_called):
            await trio.sleep(_POLL_SECONDS)
        options: ConnectOptions = {"token": "", "name": f"webhook {name}", "close_timeout": 0}
        async with (
            Connecting(server.address.url, options, dialler(server, insider=True)) as client,
            client.consume(name, prefetch=1) as events,
            trio.open_nursery() as nursery,
        ):
            with self._taking:
                while True:
                    event = await self._next(events)
                    self._in_flight += 1
                    nursery.start_soon(self._send, event, pool)

    async def _next(self, events: Consumer) -> QueuedEvent:
        while True:
            while seconds := self._seconds_to_wait():
                with trio.move_on_after(seconds):
                    await self._changed.wait()
            event = await events.get()
            if not self._seconds_to_wait():
                return event
            event._settle(UNTRIED)  # Another has failed meanwhile.

    def _seconds_to_wait(self) -> float:
        if self._in_flight >= (1 if self._pacing.setbacks else self._webhook.concurrency):
            return math.inf
        return max(0.0, self._pacing.resumes_at - trio.current_time())

    async def _send(self, event: QueuedEvent, pool: httpcore.AsyncConnectionPool) -> None:
        webhook, pacing, queue = self._webhook, self._pacing, self._webhook.queue
        setbacks = pacing.setbacks
        try:
            answer = await post(pool, webhook, *signed_message(webhook, event, int(time.time())))
        finally:
            self._in_flight -= 1
        # With jitter, so that the webhooks of one endpoint do not all come back together.
        delay = queue.retry_delay * random.uniform(0.8, 1.0)
        pacing.note(answer, event.tries, setbacks, trio.current_time(), delay)
        self._note_change()
        if answer.verdict is Verdict.ACCEPTED:
            event.ack()
            return
        if answer.verdict is Verdict.UNAVAILABLE:
            event._settle(UNTRIED)
            fate = "its events wait"
        else:
            event.release()
            is_last = event.tries >= queue.max_tries
            fate = "an event is dead-lettered" if is_last else "an event will be tried again"
        self._warnings.warn(
            "failures", f"webhook {queue.name}: its endpoint {answer.reason}: {fate}"
        )

    def _note_change(self) -> None:
        troubles = self._server.feature(Queues).endpoint_troubles
        troubles[self._webhook.queue.name] = self._pacing.trouble
        self._changed.set()
        self._changed = trio.Event()
