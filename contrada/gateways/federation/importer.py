"""One peer's events on their way in.

- There is one durable subscription at the peer. While nobody here wants anything it has no filters,
  and only keeps a place, for those who subscribe while this broker is down.
- Its cursor is stored only once all that it has passed, gaps too, is acknowledged here.
- Any failure of our own ends the run. The next starts from the stored cursor.
"""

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
from contrada.client.driving.driver import Driver
from contrada.covering.reserved import EXPIRES
from contrada.errors import ClosedError, RefusedError
from contrada.gateways.federation.crossing import Crossing, Oversized, Translator
from contrada.gateways.federation.interest import ALL, Interest, Summary, filters_in
from contrada.gateways.federation.merger import (
    PARCELS_OFFER,
    WRAPPING_SIZE,
    merging_broker,
    wrapped,
)
from contrada.gateways.federation.place import CURSOR, Place, secret_in
from contrada.gateways.federation.sessions import (
    GAPS_OFFER,
    Abroad,
    Home,
    Persistent,
    connected_home,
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
_ECHO_SECONDS = 60.0
_MAX_ECHOES = 1000
_BYTES_PER_OWNER = 64

# If it waited for far brokers, two gateways could each wait for the other's round.
_SPEC = SubscriptionSpec(durable=CURSOR, local=True, one_by_one=True, asks_clocks=True)


class Importer:
    def __init__(
        self,
        server: Server,
        crossing: Crossing,
        store: State,
        interest: Interest,
        facts: dict[str, Any],
        on_error: Callable[[str], None],
    ) -> None:
        self.crossing = crossing
        self._server = server
        self._store = store
        self._interest = interest
        self._facts = facts
        self._on_error = on_error
        self._translator = Translator(crossing, secret_in(store), server.next_number)
        self._summary = Summary(crossing)
        self._stirred = trio.Event()
        self._home = Home(f"gateway from {crossing.peer.name}", self._on_wanted)
        self._place = Place(store, self._home)
        cluster = server.cluster
        token = "" if cluster.tls else PEER + cluster.name
        self._abroad = Abroad(
            f"{cluster.name}/{server.name}", crossing.peer.name, self._place.read, token
        )
        self._far = Driver(self._abroad)
        self._inbox: Inbox | None = None
        self._asked: frozenset[str] = frozenset()
        self._told_at: float | None = None
        """Since when a `subscribe()` may have been waiting for its turn."""
        self._notes: tuple[Inbox, Request] | None = None
        self._echoes: dict[Gap, float] = {}

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Until it is cancelled, or raises."""
        home, address = self._home, self.crossing.peer.address
        assert address
        connection = Persistent(self._far, [address], self._dial)
        connection.on_failure = self._on_failure
        async with connected_home(self._server, home) as near, trio.open_nursery() as nursery:
            self._near, self._nursery = near, nursery
            try:
                nursery.start_soon(self._tick)
                for offer in (GAPS_OFFER, PARCELS_OFFER):
                    await near.answer(near.call(home.advertise, offer)[1])
                number, advertising = near.call(home.advertise, self.crossing.offer)
                await near.answer(advertising)
                await near.answer(near.call(home.watch, number))
                await self._steer(connection, on_ready)
            finally:
                self._place.store()
                connection.stop()

    def leave(self) -> None:
        """Tell the peer, if it is there, that we will not be back."""
        self._far.call(self._abroad.subscribing.release, CURSOR)
        self._far.transmit()

    async def _dial(self, address: Address) -> ClientSocket:
        credentials, name = self._server.credentials, self.crossing.peer.name
        if credentials is None:
            return await ClientSocket.connect(address, None)
        if name not in credentials.dialling_peers:
            raise ConnectionError("it has been removed from the file")
        card = peer_server_name(self._server.cluster.name)
        return await ClientSocket.connect(address, credentials.dialling_peers[name], card)

    def _on_failure(self, failure: str) -> None:
        """TLS knows nothing of the two files, in which the fix lies."""
        if "does not trust the certificate authority" in failure:
            ours = self._server.cluster.name
            failure += f": its file needs {ours} under peers, with that broker and our ca.pem"
        elif "is not from the certificate authority" in failure:
            failure += f": the ca of {self.crossing.peer.name} must be a copy of its ca.pem"
        self._on_error(failure)

    async def _tick(self) -> None:
        """Keeps the lease, however long the peer takes to answer."""
        home, was_connected = self._home, False
        while not home.end:
            self._near.call(home.confirm, 0, now())
            self._place.store()
            self._stir()
            if was_connected and self._abroad.lost:
                self._on_error(f"lost the connection: {self._abroad.lost}")
            was_connected = bool(self._abroad.welcome)
            await trio.sleep(_TICK_SECONDS)
        raise home.end

    # What is asked for

    def _on_wanted(self) -> None:
        self._told_at = self._told_at or trio.current_time()
        self._stir()

    def _stir(self) -> None:
        self._stirred.set()

    async def _steer(self, connection: Persistent, on_ready: Callable[[], None]) -> None:
        home, server = self._home, self._server
        # At a start the broker does not yet know who wants what, and the cursor can wait for that.
        dial_at: float | None = clock.steady() + _START_SECONDS
        known_since: float | None = None
        while True:
            self._stirred = trio.Event()
            round, moment = home.round_told, now()
            known_since = (known_since or moment.steady) if server.knows_demand else None
            # The broker's word lags its knowledge by a moment.
            is_settled = known_since is not None and moment.steady - known_since >= _SETTLE_SECONDS
            is_known = home.wanted != ALL or is_settled
            texts = self._interest.texts(home.wanted, is_known, moment)
            is_late = dial_at is not None and moment.steady > dial_at
            if dial_at and (is_known or is_late) and (self._follow_notes() or is_late):
                dial_at = None
                self._nursery.start_soon(connection.run)
            await self._ask(ALL if dial_at else texts)
            self._near.call(home.confirm, round, now())
            welcome = self._abroad.welcome
            self._facts["state"] = "connected" if welcome else "starting" if dial_at else "down"
            on_ready()
            await self._stirred.wait()

    async def _ask(self, texts: frozenset[str]) -> None:
        far, abroad, inbox = self._far, self._abroad, self._inbox
        filters, added, self._asked = self._summary.of(texts), texts - self._asked, texts
        deadline, self._told_at = (self._told_at or trio.current_time()) + _ANSWER_SECONDS, None
        if filters and self._interest.was_refused:
            filters = [str(self.crossing.everything)]
        self._facts["filters_sent"] = len(filters)
        if inbox and filters and not inbox.filters:
            # Nobody is owed anything from before now, however far the place lags.
            far.call(abroad.subscribing.unsubscribe, inbox, True)
            far.wake(inbox)
            far.call(abroad.delete_durable, CURSOR)
            inbox = None
        if inbox is None:
            spec = replace(_SPEC, replay_seconds=self._unwatched_seconds(), on_gap=self._on_gap)
            self._inbox, request = far.subscribe(filters, spec)
            self._nursery.start_soon(self._pump, self._inbox)
            self._place.store()
            self._store.delete_cursor(IDLE_AT)
            await self._until_in_force(request, deadline)
        elif filters != inbox.filters:
            is_wider = not set(filters).issubset(inbox.filters)
            request = far.call(abroad.update, inbox, filters)
            if is_wider and not await self._until_in_force(request, deadline) and added:
                self._nursery.start_soon(self._report_if_missed, inbox, request, added)

    def _unwatched_seconds(self) -> float:
        stored = self._store.load_cursor(IDLE_AT)
        return max(0.0, time.time() - float(cbor2.loads(stored))) if stored else 0.0

    async def _until_in_force(self, request: Request, deadline: float) -> bool:
        """False if the peer is too slow."""
        far = self._far
        with trio.move_on_at(deadline):
            try:
                await far.answer(request)
            except RefusedError:
                self._interest.was_refused = True
                raise
            # The peer's logs keep the rest, but its quenching publishers and gateways must hear.
            with trio.move_on_after(ONWARD_SECONDS):
                await far.answer(far.call(self._abroad.subscribing.release, "", False))
        return request.answered

    async def _report_if_missed(self, inbox: Inbox, late: Request, texts: frozenset[str]) -> None:
        """`subscribe()` has returned, and the peer may still be passing over what it wants."""
        before = dict(inbox.cursor.positions)
        await self._far.answer(late)
        if late.done or inbox.cursor.positions != before:
            fits = sum(len(text.encode()) + 8 for text in texts) < self._max_size // 2
            self._tell_of_lapse({FILTERS: sorted(texts)} if fits else {})

    def _follow_notes(self) -> bool:
        """Start, if need be. Says whether all that are there so far have been read."""
        if self._notes is None:
            spec = SubscriptionSpec(current=True, local=True, mailbox=DURABLES)
            self._notes = self._near.subscribe([str(TO_DURABLES)], spec)
            self._nursery.start_soon(self._read_notes, self._notes[0])
        inbox, request = self._notes
        return request.answered and not (inbox.pending_streams or inbox.ready)

    async def _read_notes(self, inbox: Inbox) -> None:
        near = self._near
        while True:
            await near.readable(inbox, None)
            await self._take_notes(near.read(inbox, many=True))
            self._stir()
            await near.pass_turn()

    async def _take_notes(self, events: list[Event]) -> None:
        home, interest = self._home, self._interest
        notes, lapsed = [], []
        for note in events:
            key, end = note.retain_key, note._reserved(EXPIRES)
            filters = filters_in(note.payload or b"")
            if not key or type(end) is not int or filters is None:
                continue
            if note.retained and interest.has_lapsed(key) and not note.get(CONTINUES):
                continue  # Its origin restarted with its clock set back, and so still has it.
            left = (end - note._source.clock_offset) / 1e6 - clock.steady()
            notes.append((key, filters, left, now(), note.retained))
            is_kept = interest.holds(key) or (note.retained and interest.is_new)
            if note.get(CONTINUES) and not is_kept and any(map(self.crossing.narrow, filters)):
                lapsed.append(key.removeprefix(DURABLES))
        if lapsed:
            most = self._max_size // _BYTES_PER_OWNER
            for start in range(0, len(lapsed), most):
                self._tell_of_lapse({OWNERS: lapsed[start : start + most]})
            # Until the gap is logged, a restart must find the notes missing again.
            await self._near.until(home.outbox, partial(home.has_taken, list(home.sent_bytes)))
        for each in notes:
            interest.note(*each)

    # What comes

    async def _pump(self, inbox: Inbox) -> None:
        near, far, home = self._near, self._far, self._home
        while True:
            await far.readable(inbox, None)
            await near.until(home.outbox, lambda: home.has_room)
            try:
                events = far.read(inbox, many=True)
            except ClosedError:
                return
            except RefusedError:
                self._interest.was_refused = True
                raise
            # Nothing is awaited until all are handed over, as the next save counts them as done.
            if events:
                self._hand_over(events)
                far.call(inbox.save, True)
            if far.turn_is_over:
                await far.pass_turn()

    def _hand_over(self, events: list[Event]) -> None:
        cluster, translator, max_size = self._server.cluster, self._translator, self._max_size
        merger = merging_broker(cluster) if self.crossing.has_relayed(events) else None
        if merger:
            max_size = min(max_size - WRAPPING_SIZE, cluster.brokers[merger].limits.max_event_size)
        for piece in translator.translate(events, max_size):
            if isinstance(piece, Oversized):
                self._tell_of_gap(*piece, "oversized")
            else:
                self._near.call(self._home.send, wrapped(piece, merger) if merger else piece)
                self._facts["events_imported"] += len(piece.batch.contents.rows)
        self._facts["events_dropped"] += translator.dropped
        translator.dropped = 0

    def _on_gap(self, gap: Gap) -> None:
        if not (self._inbox and self._inbox.filters and self.crossing.admits_gap(gap)):
            return
        has_transit = any(peer.transit for peer in self._server.cluster.peers.values())
        if has_transit and not gap.origin.startswith(f"{self.crossing.peer.name}/"):
            # It has no record of its way, and could go round a cycle.
            moment = clock.steady()
            recent = [each for each in self._echoes.items() if each[1] > moment]
            self._echoes = dict(recent[-_MAX_ECHOES:])
            if gap in self._echoes:
                return
            self._echoes[gap] = moment + _ECHO_SECONDS
        stream = stream_name(gap.origin, NAMES.index(gap.priority))
        self._tell_of_gap(stream, gap.start, gap.end, gap.reason)

    def _tell_of_lapse(self, only_for: dict[str, list[str]]) -> None:
        self._tell_of_gap(f"{self.crossing.peer.name}/*", 0, None, "lapsed", only_for)

    def _tell_of_gap(self, *gap: Any) -> None:
        self._near.call(self._home.tell_of_gap, *gap)
        self._facts["gaps"] += 1

    @property
    def _max_size(self) -> int:
        return self._server.cluster.brokers[self._server.name].limits.max_event_size
