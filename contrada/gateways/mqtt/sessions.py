"""All of a broker's MQTT sessions: who holds each, when it ends, and its will.

A session has one holder at a time. The next waits until the last has had its messages and its will
logged, so a device's "offline" never follows its next "online".
"""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import trio

from contrada.client.driving.clock import now
from contrada.errors import Error, FileError
from contrada.gateways.mqtt import messages, records
from contrada.gateways.mqtt.following import durable_tracker
from contrada.gateways.mqtt.link import Link, Links
from contrada.gateways.mqtt.memory import WILL, Key, Memory
from contrada.gateways.mqtt.packets import FOREVER, Connect
from contrada.gateways.mqtt.reasons import MqttError, Reason
from contrada.gateways.mqtt.saving import Saving
from contrada.gateways.mqtt.store import Store
from contrada.protocol.limits import Limits
from contrada.protocol.priorities import NORMAL
from contrada.router.core.features.unread_payloads import UnreadPayloads

_SWEEP_SECONDS = 0.5
_CLOCK_STEP_SECONDS = 1.0


class _Holder(NamedTuple):
    evict: Callable[[], None]
    gone: trio.Event


class Sessions:
    def __init__(self, links: Links, store: Store | None) -> None:
        self._links = links
        self._server = links.server
        self._store = store
        self._holders: dict[Key, _Holder] = {}
        self._lasting: dict[Key, Memory] = {}
        self._ended: set[Key] = set()
        """Those that may still be in the store."""
        self._saving = trio.Lock()
        self._awaited: list[Saving] = []
        self._is_awaited = trio.Event()
        self._wall_offset = (started := now()).wall - started.steady
        for key, record in store.load().items() if store else ():
            if record:
                self._lasting[key] = records.decode(record, started)
                self._settle(self._lasting[key])
            else:
                text = f"the stored MQTT session of {key[1]!r} is damaged, and was dropped"
                links.warn("sessions", text)
                self._ended.add(key)

    @property
    def limits(self) -> Limits:
        return self._server.cluster.brokers[self._server.name].limits

    @property
    def longest_expiry_seconds(self) -> int:
        return max(1, int(min(self.limits.forget_after, FOREVER)))

    def signature(self, key: Key) -> bytes:
        return messages.signature(self._server.cluster.name, self._server.name, *key)

    @contextlib.asynccontextmanager
    async def hold(
        self, key: Key, connect: Connect, evict: Callable[[], None]
    ) -> AsyncIterator[tuple[Memory, bool]]:
        """The session, and whether it is an earlier one. `evict` is called if another wants it."""
        while holder := self._holders.get(key):
            holder.evict()
            await holder.gone.wait()
        self._holders[key] = _Holder(evict, trio.Event())
        try:
            await self._tidy(key, must_end=connect.clean_start)
            earlier = self._lasting.get(key)
            self._settle(memory := earlier or Memory())
            if connect.expiry_seconds and not earlier:
                self._check_room()
                self._lasting[key] = memory
            memory.expiry_seconds = min(connect.expiry_seconds, self.longest_expiry_seconds)
            memory.left_at = memory.will = None
            try:
                await self._save_now(key)
                yield memory, earlier is not None
            finally:
                memory.left_at, memory.is_unsaved = now().steady, True
            await self._tidy(key, memory)
        finally:
            self._holders.pop(key).gone.set()

    def save_soon(self, key: Key, on_done: Callable[[], None]) -> Saving | None:
        """Put the session, or its end, on disk. None if it has no place there."""
        if not (self._store and (key in self._lasting or key in self._ended)):
            return None
        if memory := self._lasting.get(key):
            memory.is_unsaved = True
        self._awaited.append(saving := Saving(on_done))
        self._is_awaited.set()
        return saving

    async def _save_now(self, key: Key) -> None:
        saved = trio.Event()
        if saving := self.save_soon(key, saved.set):
            await saved.wait()
            saving.check()

    def _settle(self, memory: Memory) -> None:
        if memory.unconfirmed:
            memory.settle(self._server.next_number(memory.publisher, NORMAL))

    async def keep_sweeping(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_saving)
            while True:
                steady = now().steady
                for key, memory in self._lasting.items():
                    if self._is_over(key, memory, steady) or memory.is_will_due(steady):
                        self._tidy_soon(key, nursery)
                await trio.sleep(_SWEEP_SECONDS)

    async def _keep_saving(self) -> None:
        while True:
            with trio.move_on_after(_SWEEP_SECONDS):
                await self._is_awaited.wait()
            self._is_awaited = trio.Event()
            await self.save()

    async def close(self) -> None:
        """With nowhere to keep them, the sessions end here, and so their wills are due."""
        async with trio.open_nursery() as nursery:
            for key, memory in self._lasting.items():
                if memory.will and not self._store:
                    self._tidy_soon(key, nursery, must_end=True)
        for holder in list(self._holders.values()):
            await holder.gone.wait()

    async def save(self) -> None:
        if not self._store:
            self._ended.clear()
            return
        async with self._saving:
            changes: dict[Key, bytes | None] = dict.fromkeys(self._ended)
            awaited, failure, instant = self._awaited, None, now()
            self._ended, self._awaited = set(), []
            # The stored times are by the wall clock, and a step of it makes them all wrong.
            offset = instant.wall - instant.steady
            if has_stepped := abs(offset - self._wall_offset) > _CLOCK_STEP_SECONDS:
                self._wall_offset = offset
            for key, memory in self._lasting.items():
                if memory.is_unsaved or key in changes or has_stepped:
                    changes[key], memory.is_unsaved = records.encode(memory, instant), False
            try:
                if changes:
                    with trio.CancelScope(shield=True):
                        await trio.to_thread.run_sync(self._store.save, changes)
            except FileError as error:
                self._links.warn("sessions", f"MQTT sessions cannot be saved: {error}")
                self._ended.update(changes)
                failure = error
            for saving in awaited:
                saving.finish(failure)

    def _check_room(self) -> None:
        if len(self._lasting) >= (limit := self.limits.max_connections):
            text = f"the broker keeps {limit:,} persistent sessions: raise limits.max_connections"
            raise MqttError(Reason.QUOTA_EXCEEDED, text)

    def _is_over(self, key: Key, memory: Memory, steady: float) -> bool:
        return memory.has_expired(steady) or self._token_of(key[0]) is None

    def _token_of(self, name: str) -> str | None:
        """None if there is no such user any more."""
        users = self._server.cluster.users
        if name in users:
            return users[name].token
        return None if users or name else ""

    def _tidy_soon(self, key: Key, nursery: trio.Nursery, *, must_end: bool = False) -> None:
        async def tidy() -> None:
            try:
                await self._tidy(key, must_end=must_end)
            finally:
                self._holders.pop(key).gone.set()

        if key not in self._holders:
            self._holders[key] = _Holder(lambda: None, trio.Event())
            nursery.start_soon(tidy)

    async def _tidy(self, key: Key, memory: Memory | None = None, must_end: bool = False) -> None:
        """End the session if it is over, and publish its will if that is due."""
        if (memory := memory or self._lasting.get(key)) is None:
            return
        steady = now().steady
        is_over = must_end or self._is_over(key, memory, steady)
        if memory.will and (is_over or memory.is_will_due(steady)):
            await self._publish_will(key, memory)
            memory.unconfirmed.pop(WILL, None)
            memory.will, memory.is_unsaved = None, True
        if is_over and key in self._lasting:
            del self._lasting[key]
            self._ended.add(key)
        if is_over and memory.cursor and self._server.cluster.peers:
            await self._release(key, memory)

    async def _release(self, key: Key, memory: Memory) -> None:
        """Let peers stop sending for a session that has ended."""
        if (token := self._token_of(key[0])) is None:
            return
        with contextlib.closing(Link(self._links, key[1], token, "a session's end")) as link:
            session = link.session
            await link.until(lambda: session.welcome or session.lost)
            with contextlib.suppress(Error), trio.move_on_after(self.limits.drain_timeout):
                request = session.subscribing.release(durable_tracker(memory, now()).identity)
                await link.until(lambda: request.answered or session.lost)

    async def _publish_will(self, key: Key, memory: Memory) -> None:
        """With the rights that its user has by now."""
        if memory.will is None or (token := self._token_of(key[0])) is None:
            return
        with contextlib.closing(Link(self._links, key[1], token, "a will")) as link:
            session = link.session
            await link.until(lambda: session.welcome or session.lost)
            try:
                fault = messages.publish(session, memory.will, self.signature(key), now().wall)
            except Error as error:
                self._links.warn("wills", f"the will of {key[1]!r} was not published: {error}")
                return
            if fault:
                self._server.feature(UnreadPayloads).add(key[1], memory.will.topic, fault)
            if memory.will.qos == 2:
                self._settle(memory)
                lane, link.is_held = session.outbox.send_queues[NORMAL], True
                memory.publisher, memory.unconfirmed[WILL] = lane.publisher, lane.published
                with contextlib.suppress(MqttError):  # To risk a repeat is better than to lose it.
                    await self._save_now(key)
                link.is_held = False
            await link.flush(self.limits.drain_timeout)
            if session.outbox.held:
                cause = session.lost or "the broker did not acknowledge it"
                self._links.warn("wills", f"the will of {key[1]!r} may be lost: {cause}")
