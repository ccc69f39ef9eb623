"""All of a broker's MQTT sessions: who holds each, when it ends, and its will.

A session has one holder at a time. The next waits until the last has had its messages and its will
logged, so a device's "offline" never follows its next "online".

While the broker lacks a mirror, wills wait, and a device that needs the log is turned away.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from typing import NamedTuple

import trio

from contrada.client.driving.clock import now
from contrada.errors import Error, FileError
from contrada.gateways.mqtt import messages, records, store
from contrada.gateways.mqtt.absent import absentees
from contrada.gateways.mqtt.broker_client import BrokerClient, Scheduler
from contrada.gateways.mqtt.packets import FOREVER, Connect
from contrada.gateways.mqtt.reasons import MqttError, Reason
from contrada.gateways.mqtt.session_state import WILL, Key, PendingSave, SessionState
from contrada.gateways.mqtt.shares import Groups, Place, groups_of
from contrada.gateways.mqtt.subscriber import durable_tracker
from contrada.gateways.mqtt.totals import totals_tracker
from contrada.protocol.client_list import FOR_A_WILL, FOR_AN_END
from contrada.protocol.limits import Limits
from contrada.protocol.priorities import NORMAL
from contrada.protocol.queues import Group
from contrada.router.core.features import Cursors
from contrada.router.core.features.unread_payloads import UnreadPayloads
from contrada.router.server.lines import own

_SWEEP_SECONDS = 0.5
_CLOCK_STEP_SECONDS = 1.0
_CANNOT_SAVE = "the session cannot be saved: see the broker's log"


class _Holder(NamedTuple):
    evict: Callable[[], None]
    gone: trio.Event


class Sessions:
    def __init__(self, scheduler: Scheduler, groups: Groups, stored: dict[Key, bytes]) -> None:
        self.groups = groups
        self._scheduler = scheduler
        self._server = scheduler.server
        self._has_disk = self._server.cluster.brokers[self._server.name].data_dir is not None
        self._holders: dict[Key, _Holder] = {}
        self._persistent: dict[Key, SessionState] = {}
        self._ended: set[Key] = set()
        """Those that may still be in the store."""
        self._saving = trio.Lock()
        self._awaited: list[PendingSave] = []
        self._is_awaited = trio.Event()
        self._wall_offset = (started := now()).wall - started.steady
        for key, record in stored.items():
            if record:
                self._persistent[key] = records.decode(record, started)
                self._settle(self._persistent[key])
                self._enrol_absent(key, self._persistent[key])
            else:
                text = f"the stored MQTT session of {key[1]!r} is damaged, and was dropped"
                scheduler.warn("sessions", text)
                self._ended.add(key)
        self._server.feature(Cursors).gateways.append(
            lambda name: absentees(self._persistent, self._server.cluster, name)
        )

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
    ) -> AsyncIterator[tuple[SessionState, bool]]:
        """The session, and whether it is an earlier one. `evict` is called if another wants it."""
        if connect.expiry_seconds or connect.will or key in self._persistent:
            self._check_mirror()
        while holder := self._holders.get(key):
            holder.evict()
            with trio.move_on_after(_SWEEP_SECONDS) as patience:
                await holder.gone.wait()
            if patience.cancelled_caught:
                self._check_mirror()
        self._holders[key] = _Holder(evict, trio.Event())
        try:
            await self._clean_up(key, must_end=connect.clean_start)
            earlier = self._persistent.get(key)
            state = earlier or SessionState()
            while self._is_logging(state):
                self._check_mirror()
                await trio.sleep(store.POLL_SECONDS)
            self._settle(state)
            if connect.expiry_seconds and not earlier:
                self._check_room()
                self._persistent[key] = state
            state.expiry_seconds = min(connect.expiry_seconds, self.longest_expiry_seconds)
            state.left_at = state.will = None
            try:
                await self._save_now(key)
                yield state, earlier is not None
            finally:
                state.left_at, state.is_unsaved = now().steady, True
                self._enrol_absent(key, state)
            await self._clean_up(key, state)
        finally:
            self._holders.pop(key).gone.set()

    def enrol(
        self, key: Key, on_change: Callable[[], None], groups: Collection[Group]
    ) -> Mapping[Group, Place]:
        self.groups.check_room(key[0], groups)
        return self.groups.enrol(key, groups, key in self._persistent, on_change)

    def _enrol_absent(self, key: Key, state: SessionState) -> None:
        """It stays in its groups for as long as it lasts."""
        groups = groups_of(state.subscriptions, key[0]) if state.expiry_seconds else ()
        self.groups.enrol(key, groups, True, None)

    def save_soon(self, key: Key, on_done: Callable[[], None]) -> PendingSave | None:
        """Put the session, or its end, on disk. None if it has no place there."""
        if not (self._has_disk and (key in self._persistent or key in self._ended)):
            return None
        if state := self._persistent.get(key):
            state.is_unsaved = True
        self._awaited.append(saving := PendingSave(on_done))
        self._is_awaited.set()
        return saving

    async def _save_now(self, key: Key) -> None:
        saved = trio.Event()
        if saving := self.save_soon(key, saved.set):
            await saved.wait()
            saving.check()

    def _check_mirror(self) -> None:
        if reason := self._server.lack_of_mirror:
            raise MqttError(Reason.UNAVAILABLE, reason)

    def _is_logging(self, state: SessionState) -> bool:
        """Whether it cannot be settled yet, as a commit that has its messages may still count."""
        return bool(state.unconfirmed) and self._server.is_logging(state.publisher)

    def _settle(self, state: SessionState) -> None:
        if state.unconfirmed:
            state.settle(self._server.next_number(state.publisher, NORMAL))

    async def keep_sweeping(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_saving)
            while True:
                steady = now().steady
                for key, state in self._persistent.items():
                    if self._is_over(key, state, steady) or state.is_will_due(steady):
                        self._clean_up_soon(key, nursery)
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
            for key, state in self._persistent.items():
                if state.will and not self._has_disk:
                    self._clean_up_soon(key, nursery, must_end=True)
        for holder in list(self._holders.values()):
            await holder.gone.wait()

    async def save(self) -> None:
        if not self._has_disk:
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
            for key, state in self._persistent.items():
                if state.is_unsaved or key in changes or has_stepped:
                    changes[key], state.is_unsaved = records.encode(state, instant), False
            try:
                if changes:
                    with trio.CancelScope(shield=True):
                        await store.save(self._server, changes)
            except FileError as error:
                self._scheduler.warn("sessions", f"MQTT sessions cannot be saved: {error}")
                self._ended.update(changes)
                failure = self._server.lack_of_mirror or _CANNOT_SAVE
            for saving in awaited:
                saving.finish(failure)

    def _check_room(self) -> None:
        if len(self._persistent) >= (limit := self.limits.max_connections):
            text = f"the broker keeps {limit:,} persistent sessions: raise limits.max_connections"
            raise MqttError(Reason.QUOTA_EXCEEDED, text)

    def _is_over(self, key: Key, state: SessionState, steady: float) -> bool:
        return state.has_expired(steady) or self._token_of(key[0]) is None

    def _token_of(self, name: str) -> str | None:
        """None if there is no such user any more."""
        users = self._server.cluster.users
        if name in users:
            return users[name].stand_in
        return None if users or name else ""

    def _clean_up_soon(self, key: Key, nursery: trio.Nursery, *, must_end: bool = False) -> None:
        async def clean_up() -> None:
            try:
                await self._clean_up(key, must_end=must_end)
            finally:
                self._holders.pop(key).gone.set()

        if key not in self._holders:
            self._holders[key] = _Holder(lambda: None, trio.Event())
            nursery.start_soon(clean_up)

    async def _clean_up(
        self, key: Key, state: SessionState | None = None, must_end: bool = False
    ) -> None:
        """End the session if it is over, and publish its will if that is due."""
        if (state := state or self._persistent.get(key)) is None:
            return
        steady = now().steady
        is_over = must_end or self._is_over(key, state, steady)
        if state.will and (is_over or state.is_will_due(steady)):
            await self._publish_will(key, state)
            state.unconfirmed.pop(WILL, None)
            state.will, state.is_unsaved = None, True
        if is_over and key in self._persistent:
            del self._persistent[key]
            self._ended.add(key)
            self.groups.enrol(key, (), False, None)
        if is_over and (state.cursor or state.totals_cursors) and self._server.cluster.peers:
            await self._release(key, state)

    async def _release(self, key: Key, state: SessionState) -> None:
        """Let peers stop sending for a session that has ended."""
        if (token := self._token_of(key[0])) is None:
            return
        with contextlib.closing(
            BrokerClient(self._scheduler, key[1], token, own(FOR_AN_END))
        ) as client:
            session = client.session
            await client.until(lambda: session.welcome or session.lost)
            with contextlib.suppress(Error), trio.move_on_after(self.limits.drain_timeout):
                trackers = [totals_tracker(state, name, now()) for name in state.totals_cursors]
                for tracker in trackers:
                    session.subscribing.release(tracker.identity)
                request = session.subscribing.release(durable_tracker(state, now()).identity)
                await client.until(lambda: request.answered or session.lost)

    async def _publish_will(self, key: Key, state: SessionState) -> None:
        """With the rights that its user has by now."""
        while self._server.lack_of_mirror or self._is_logging(state):
            await trio.sleep(_SWEEP_SECONDS)
        if state.will is None or (token := self._token_of(key[0])) is None:
            return
        with contextlib.closing(
            BrokerClient(self._scheduler, key[1], token, own(FOR_A_WILL))
        ) as client:
            session = client.session
            await client.until(lambda: session.welcome or session.lost)
            try:
                fault = messages.publish(session, state.will, self.signature(key), now().wall)
            except Error as error:
                self._scheduler.warn("wills", f"the will of {key[1]!r} was not published: {error}")
                return
            if fault:
                self._server.feature(UnreadPayloads).add(key[1], state.will.topic, fault)
            if state.will.qos == 2:
                self._settle(state)
                queue, client.is_held = session.outbox.send_queues[NORMAL], True
                state.publisher, state.unconfirmed[WILL] = queue.publisher, queue.published
                with contextlib.suppress(MqttError):  # To risk a repeat is better than to lose it.
                    await self._save_now(key)
                client.is_held = False
            await client.flush(self.limits.drain_timeout)
            while (
                session.outbox.obstacle
                and session.outbox.held
                and not (session.lost or session.end)
            ):
                await client.flush(self.limits.drain_timeout)
            if session.outbox.held:
                cause = session.lost or "the broker did not acknowledge it"
                self._scheduler.warn("wills", f"the will of {key[1]!r} may be lost: {cause}")
