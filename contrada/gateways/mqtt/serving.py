"""A broker's MQTT side: listening and stopping in good order."""

import trio

from contrada.gateways.mqtt import store
from contrada.gateways.mqtt.broker_client import Scheduler, logger
from contrada.gateways.mqtt.connection import Connection
from contrada.gateways.mqtt.reasons import MqttError, Reason
from contrada.gateways.mqtt.sessions import Sessions
from contrada.gateways.mqtt.shares import Groups
from contrada.protocol.address import Address
from contrada.router.core.transport.connections import STOPPING
from contrada.router.server.accepting import accept_forever, far_end, listen
from contrada.router.server.broker import Server
from contrada.router.server.descriptors import Inbound

_SETTLING_SECONDS = 1.0
# The broker's own drain follows, and supervisors wait only a little longer than that may take.
_LONGEST_DRAIN_SECONDS = 8.0


class Gateway:
    def __init__(self, address: Address, scheduler: Scheduler, sessions: Sessions) -> None:
        self.address = address
        self.sweeping = trio.CancelScope()
        self._scheduler = scheduler
        self._sessions = sessions
        self._open: dict[Connection, trio.Event] = {}
        self._is_stopping = False

    async def drain(self) -> None:
        """Call this before the broker drains, while it still takes messages and wills."""
        self._is_stopping = True
        reason = MqttError(Reason.SHUTTING_DOWN, STOPPING)
        limit = min(self._sessions.limits.drain_timeout, _LONGEST_DRAIN_SECONDS)
        with trio.move_on_after(limit) as patience:
            with trio.move_on_after(min(_SETTLING_SECONDS, limit / 2)):
                await self._close_all(reason, when_settled=True)
            await self._close_all(reason, when_settled=False)
            await self._sessions.close()
            await self._sessions.groups.drain()
        if patience.cancelled_caught:
            text = f"stopping after {limit:g} s, though some MQTT wills may not be published"
            logger.warning("%s: %s", self._scheduler.server.name, text)
        self.sweeping.cancel()
        await self._sessions.save()

    async def converse(self, inbound: Inbound) -> None:
        if self._is_stopping:
            return
        connection = Connection(
            inbound.socket, far_end(inbound.socket), self._scheduler, self._sessions
        )

        def admit() -> None:
            if refusal := inbound.admit():
                raise MqttError(Reason.UNAVAILABLE, refusal)

        self._open[connection] = trio.Event()
        try:
            await connection.run(admit)
        finally:
            if inbound.eviction:
                self._scheduler.warn("connections", f"cut off an MQTT device: {inbound.eviction}")
            self._open.pop(connection).set()

    async def _close_all(self, reason: MqttError, *, when_settled: bool) -> None:
        for connection in self._open:
            connection.close_with(reason, when_settled=when_settled)
        for closed in list(self._open.values()):
            await closed.wait()


async def serve_mqtt(
    server: Server,
    groups: Groups,
    *,
    task_status: "trio.TaskStatus[Gateway]" = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve the broker's `mqtt` address until cancelled. It has started once it listens."""
    broker = server.cluster.brokers[server.name]
    assert broker.mqtt is not None, "only a broker with an mqtt address serves one"
    sessions = Sessions(scheduler := Scheduler(server), groups, await store.load(server))
    await sessions.save()
    listeners = await listen(f"{server.name}'s MQTT server", broker.mqtt)
    address = Address(broker.mqtt.host, listeners[0].socket.getsockname()[1])
    gateway = Gateway(address, scheduler, sessions)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(scheduler.keep_running)
        nursery.start_soon(groups.keep_saving)
        nursery.start_soon(accept_forever, server.descriptors, listeners, gateway.converse)
        task_status.started(gateway)
        with gateway.sweeping:
            await sessions.keep_sweeping()
