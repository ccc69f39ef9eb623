"""Importing one peer's events.

- There is one durable subscription at the peer. While nobody here wants anything it has no filters,
  and only keeps a cursor, for those who subscribe while this broker is down.
- Its cursor is stored only once all that it has passed, gaps too, is acknowledged here.
- Any failure of our own ends the run. The next starts from the stored cursor.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cbor2
import trio

from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.requests import Request
from contrada.client.core.state import State
from contrada.client.driving import clock
from contrada.client.driving.client_socket import ClientSocket
from contrada.client.driving.clock import now
from contrada.client.driving.connection import Connection
from contrada.client.driving.driver import Driver
from contrada.errors import ClosedError, RefusedError
from contrada.gateways.federation.checkpointer import CURSOR, Checkpointer, secret_in
from contrada.gateways.federation.interest import ALL, Interest, Summary, filters_in
from contrada.gateways.federation.merger import (
    ENVELOPE_SIZE,
    ENVELOPES_ADVERTISEMENT,
    merging_broker,
    wrapped,
)
from contrada.gateways.federation.policy import ImportPolicy, Oversized, Translator
from contrada.gateways.federation.sessions import (
    GAPS_ADVERTISEMENT,
    LocalSession,
    PeerSession,
    connected_locally,
)
from contrada.protocol.address import Address
from contrada.protocol.event import Event
from contrada.protocol.federation import (
    CONTINUES,
    DURABLES,
    FILTERS,
    ONWARD_SECONDS,
    OWNERS,
    PEER,
    TO_DURABLES,
)
from contrada.protocol.priorities import NAMES, stream_name
from contrada.protocol.tls import peer_server_name
from contrada.router.core.tuning import DEFAULT_TUNING
from contrada.router.server.broker import Server

IDLE_AT = "idle"
"""What release 0.1 stored in place of a cursor: when it last knew that nothing was wanted."""

_TICK_SECONDS = 0.25
_SETTLE_SECONDS = 0.25
# With `ONWARD_SECONDS` it stays within the lease, for which a `subscribe()` waits at most.
_ANSWER_SECONDS = 2.0
_START_SECONDS = DEFAULT_TUNING.return_seconds + 5
_GAP_REPEAT_SECONDS = 60.0
_MAX_RECENT_GAPS = 1000
_BYTES_PER_OWNER = 64

# If it waited for far brokers, two gateways could each wait for the other's round.
_SPEC = SubscriptionSpec(durable=CURSOR, local=True, one_by_one=True, asks_clocks=True)


class Importer:
    def __init__(
        self,
        server: Server,
        policy: ImportPolicy,
        store: State,
        interest: Interest,
        facts: dict[str, Any],
        on_error: Callable[[str], None],
    ) -> None:
        self.policy = policy
        self._server = server
        self._store = store
        self._interest = interest
        self._facts = facts
        self._on_error = on_error
        self._translator = Translator(policy, secret_in(store), server.next_number)
        self._summary = Summary(policy)
        self._woken = trio.Event()
        self._session = LocalSession(f"gateway from {policy.peer.name}", self._on_wanted)
        self._checkpointer = Checkpointer(store, self._session)
        cluster = server.cluster
        token = "" if cluster.tls else PEER + cluster.name
        self._peer_session = PeerSession(
            f"{cluster.name}/{server.name}", policy.peer.name, self._checkpointer.read, token
        )
        self._peer = Driver(self._peer_session)
        self._inbox: Inbox | None = None
        self._asked: frozenset[str] = frozenset()
        self._told_at: float | None = None
        """Since when a `subscribe()` may have been waiting for this gateway."""
        self._announcements: tuple[Inbox, Request] | None = None
        self._recent_gaps: dict[Gap, float] = {}

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Until it is cancelled, or raises."""
        session, address = self._session, self.policy.peer.address
        assert address
        # It dials again even after a refusal, since the other side's file may change.
        connection = Connection(self._peer, [address], self._dial, self._on_failure)
        async with (
            connected_locally(self._server, session) as local,
            trio.open_nursery() as nursery,
        ):
            self._local, self._nursery = local, nursery
            try:
                nursery.start_soon(self._tick)
                for advertisement in (GAPS_ADVERTISEMENT, ENVELOPES_ADVERTISEMENT):
                    await local.answer(local.call(session.advertise, advertisement)[1])
                number, advertising = local.call(session.advertise, self.policy.advertisement)
                await local.answer(advertising)
                await local.answer(local.call(session.watch, number))
                await self._follow_interest(connection, on_ready)
            finally:
                self._checkpointer.store()
                connection.stop()

    def leave(self) -> None:
        """Tell the peer, if it is there, that we will not be back."""
        self._peer.call(self._peer_session.subscribing.release, CURSOR)
        self._peer.transmit()

    async def _dial(self, address: Address) -> ClientSocket:
        credentials, name = self._server.credentials, self.policy.peer.name
        if credentials is None:
            return await ClientSocket.connect(address, None)
        if name not in credentials.dialling_peers:
            raise ConnectionError("it has been removed from the file")
        server_name = peer_server_name(self._server.cluster.name)
        return await ClientSocket.connect(address, credentials.dialling_peers[name], server_name)

    def _on_failure(self, failure: str) -> None:
        """TLS knows nothing of the two files, in which the fix lies."""
        if "does not trust the certificate authority" in failure:
            ours = self._server.cluster.name
            failure += f": its file needs {ours} under peers, with that broker and our ca.pem"
        elif "is not from the certificate authority" in failure:
            failure += f": the ca of {self.policy.peer.name} must be a copy of its ca.pem"
        self._on_error(failure)

    async def _tick(self) -> None:
        """Keeps the lease, however long the peer takes to answer."""
        session, was_connected = self._session, False
        while not session.end:
            self._local.call(session.confirm, 0, now())
            self._checkpointer.store()
            self._wake()
            if was_connected and self._peer_session.lost:
                self._on_error(f"lost the connection: {self._peer_session.lost}")
            was_connected = bool(self._peer_session.welcome)
            await trio.sleep(_TICK_SECONDS)
        raise session.end

    # What is asked for

    def _on_wanted(self) -> None:
        self._told_at = self._told_at or trio.current_time()
        self._wake()

    def _wake(self) -> None:
        self._woken.set()

    async def _follow_interest(self, connection: Connection, on_ready: Callable[[], None]) -> None:
        session, server = self._session, self._server
        # At a start the broker does not yet know who wants what, and the cursor can wait for that.
        dial_at: float | None = clock.steady() + _START_SECONDS
        known_since: float | None = None
        while True:
            self._woken = trio.Event()
            round, moment = session.round_told, now()
            known_since = (known_since or moment.steady) if server.knows_demand else None
            # The broker's word lags its knowledge by a moment.
            is_settled = known_since is not None and moment.steady - known_since >= _SETTLE_SECONDS
            is_known = session.wanted != ALL or is_settled
            texts = self._interest.texts(session.wanted, is_known, moment)
            is_late = dial_at is not None and moment.steady > dial_at
            if dial_at and (is_known or is_late) and (self._follow_announcements() or is_late):
                dial_at = None
                self._nursery.start_soon(connection.run)
            await self._ask(ALL if dial_at else texts)
            self._local.call(session.confirm, round, now())
            welcome = self._peer_session.welcome
            self._facts["state"] = "connected" if welcome else "starting" if dial_at else "down"
            on_ready()
            await self._woken.wait()

    async def _ask(self, texts: frozenset[str]) -> None:
        peer, peer_session, inbox = self._peer, self._peer_session, self._inbox
        filters, added, self._asked = self._summary.of(texts), texts - self._asked, texts
        deadline, self._told_at = (self._told_at or trio.current_time()) + _ANSWER_SECONDS, None
        if filters and self._interest.was_refused:
            filters = [str(self.policy.everything)]
        self._facts["filters_sent"] = len(filters)
        if inbox and filters and not inbox.filters:
            # Nobody is owed anything from before now, however far the cursor lags.
            peer.call(peer_session.subscribing.unsubscribe, inbox, True)
            peer.wake(inbox)
            peer.call(peer_session.delete_durable, CURSOR)
            inbox = None
        if inbox is None:
            spec = replace(_SPEC, replay_seconds=self._unwatched_seconds(), on_gap=self._on_gap)
            self._inbox, request = peer.subscribe(filters, spec)
            self._nursery.start_soon(self._pump, self._inbox)
            self._checkpointer.store()
            self._store.delete_cursor(IDLE_AT)
            await self._until_in_force(request, deadline)
        elif filters != inbox.filters:
            is_wider = not set(filters).issubset(inbox.filters)
            request = peer.call(peer_session.update, inbox, filters)
            if is_wider and not await self._until_in_force(request, deadline) and added:
                self._nursery.start_soon(self._report_if_missed, inbox, request, added)

    def _unwatched_seconds(self) -> float:
        stored = self._store.load_cursor(IDLE_AT)
        return max(0.0, time.time() - float(cbor2.loads(stored))) if stored else 0.0

    async def _until_in_force(self, request: Request, deadline: float) -> bool:
        """False if the peer is too slow."""
        peer = self._peer
        with trio.move_on_at(deadline):
            try:
                await peer.answer(request)
            except RefusedError:
                self._interest.was_refused = True
                raise
            # The peer's logs keep the rest, but its quenching publishers and gateways must hear.
            with trio.move_on_after(ONWARD_SECONDS):
                await peer.answer(peer.call(self._peer_session.subscribing.release, "", False))
        return request.answered

    async def _report_if_missed(self, inbox: Inbox, late: Request, texts: frozenset[str]) -> None:
        """`subscribe()` has returned, and the peer may still be passing over what it wants."""
        before = dict(inbox.cursor.positions)
        await self._peer.answer(late)
        if late.done or inbox.cursor.positions != before:
            fits = sum(len(text.encode()) + 8 for text in texts) < self._max_size // 2
            self._report_lapse({FILTERS: sorted(texts)} if fits else {})

    def _follow_announcements(self) -> bool:
        """Start, if need be. Says whether all that are there so far have been read."""
        if self._announcements is None:
            spec = SubscriptionSpec(current=True, local=True, mailbox=DURABLES)
            self._announcements = self._local.subscribe([str(TO_DURABLES)], spec)
            self._nursery.start_soon(self._read_announcements, self._announcements[0])
        inbox, request = self._announcements
        return request.answered and not (inbox.pending_streams or inbox.ready)

    async def _read_announcements(self, inbox: Inbox) -> None:
        local = self._local
        while True:
            await local.readable(inbox, None)
            await self._take_announcements(local.read(inbox, many=True))
            self._wake()
            await local.yield_now()

    async def _take_announcements(self, events: list[Event]) -> None:
        session, interest = self._session, self._interest
        announcements, lapsed = [], []
        for event in events:
            key, left = event.retain_key, event._expires_at - clock.steady()
            filters = filters_in(event.payload or b"")
            if not key or left == math.inf or filters is None:
                continue
            if event.retained and interest.has_lapsed(key) and not event.get(CONTINUES):
                continue  # Its origin restarted with its clock set back, and so still has it.
            announcements.append((key, filters, left, now(), event.retained))
            is_kept = interest.holds(key) or (event.retained and interest.is_new)
            if event.get(CONTINUES) and not is_kept and any(map(self.policy.narrow, filters)):
                lapsed.append(key.removeprefix(DURABLES))
        if lapsed:
            most = self._max_size // _BYTES_PER_OWNER
            for start in range(0, len(lapsed), most):
                self._report_lapse({OWNERS: lapsed[start : start + most]})
            # Until the gap is logged, a restart must find the announcements missing again.
            await self._local.until(
                session.outbox, partial(session.is_acknowledged, list(session.sent_bytes))
            )
        for each in announcements:
            interest.announce(*each)

    # What comes

    async def _pump(self, inbox: Inbox) -> None:
        local, peer, session = self._local, self._peer, self._session
        while True:
            await peer.readable(inbox, None)
            await local.until(session.outbox, lambda: session.has_room)
            try:
                events = peer.read(inbox, many=True)
            except ClosedError:
                return
            except RefusedError:
                self._interest.was_refused = True
                raise
            # Nothing is awaited until all are handed over, as the next save counts them as done.
            if events:
                self._publish(events)
                peer.call(inbox.save, True)
            if peer.should_yield:
                await peer.yield_now()

    def _publish(self, events: list[Event]) -> None:
        cluster, translator, max_size = self._server.cluster, self._translator, self._max_size
        merger = merging_broker(cluster) if self.policy.has_relayed(events) else None
        if merger:
            max_size = min(max_size - ENVELOPE_SIZE, cluster.brokers[merger].limits.max_event_size)
        for numbered in translator.translate(events, max_size):
            if isinstance(numbered, Oversized):
                self._report_gap(*numbered, "oversized")
            else:
                self._local.call(
                    self._session.send, wrapped(numbered, merger) if merger else numbered
                )
                self._facts["events_imported"] += len(numbered.batch.contents.rows)
        self._facts["events_dropped"] += translator.dropped
        translator.dropped = 0

    def _on_gap(self, gap: Gap) -> None:
        if not (self._inbox and self._inbox.filters and self.policy.admits_gap(gap)):
            return
        has_transit = any(peer.transit for peer in self._server.cluster.peers.values())
        if has_transit and not gap.origin.startswith(f"{self.policy.peer.name}/"):
            # It has no record of its path, and could go round a cycle.
            moment = clock.steady()
            recent = [each for each in self._recent_gaps.items() if each[1] > moment]
            self._recent_gaps = dict(recent[-_MAX_RECENT_GAPS:])
            if gap in self._recent_gaps:
                return
            self._recent_gaps[gap] = moment + _GAP_REPEAT_SECONDS
        stream = stream_name(gap.origin, NAMES.index(gap.priority))
        self._report_gap(stream, gap.start, gap.end, gap.reason)

    def _report_lapse(self, only_for: dict[str, list[str]]) -> None:
        self._report_gap(f"{self.policy.peer.name}/*", 0, None, "lapsed", only_for)

    def _report_gap(self, *gap: Any) -> None:
        self._local.call(self._session.report_gap, *gap)
        self._facts["gaps"] += 1

    @property
    def _max_size(self) -> int:
        return self._server.cluster.brokers[self._server.name].limits.max_event_size
