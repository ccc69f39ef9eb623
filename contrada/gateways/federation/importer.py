"""One peer's events on their way in.

- There is one durable subscription at the peer while anyone here wants something, and else none.
- Its cursor is stored only once all that it has passed, gaps too, is acknowledged here.
- Any failure of our own ends the run. The next starts from the stored cursor.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

import cbor2
import trio

from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.terms import Terms
from contrada.client.core.requests import Request
from contrada.client.core.state import State
from contrada.client.driving import clock
from contrada.client.driving.clock import now
from contrada.client.driving.driver import Driver
from contrada.client.driving.plug import Plug
from contrada.covering.advertisement import Offer
from contrada.covering.marks import EXPIRES, TO
from contrada.errors import ClosedError, RefusedError
from contrada.gateways.federation.crossing import Crossing, Oversized, Piece, Translator
from contrada.gateways.federation.interest import ALL, Interest, Summary
from contrada.gateways.federation.place import CURSOR, Place
from contrada.gateways.federation.sessions import Abroad, Home, Persistent, connected_home
from contrada.protocol.address import Address
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.federation import GAP, GAPS, NOTES, PEER, TO_GAPS, TO_NOTES, read_gap
from contrada.protocol.offers import REPLIES
from contrada.protocol.priorities import NAMES, priority_of, stream_name
from contrada.protocol.tls import calling_card
from contrada.router.core.edge.certainty import RETURN_SECONDS
from contrada.router.server.broker import Server

IDLE_AT = "idle"
"""When nothing was last known to be wanted. Who subscribed since may be owed events."""

_TICK_SECONDS = 0.25
_SETTLE_SECONDS = 0.25
# Together these stay within the lease, for which a `subscribe()` waits at most.
_ANSWER_SECONDS = 2.0
_ONWARD_SECONDS = 0.5
_START_SECONDS = RETURN_SECONDS + 5
_IDLE_MARK_SECONDS = 2.0
_ECHO_SECONDS = 60.0
_MAX_ECHOES = 1000

# If it waited for far brokers, two gateways could each wait for the other's round.
_TERMS = Terms(durable=CURSOR, local=True, one_by_one=True)
_GAPS_OFFER = Offer(REPLIES.filter & TO_GAPS, frozenset({GAP}))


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
        if (secret := store.load_cursor("secret")) is None:
            store.save_cursor("secret", secret := secrets.token_bytes(16))
        self._translator = Translator(crossing, secret, server.next_number)
        self._summary = Summary(crossing)
        self._stirred = trio.Event()
        self._home = Home(f"gateway from {crossing.peer.name}", self._stir)
        self._place = Place(store, self._home)
        cluster = server.cluster
        token = "" if cluster.tls else PEER + cluster.name
        self._abroad = Abroad(
            f"{cluster.name}/{server.name}", crossing.peer.name, self._place.read, token
        )
        self._far = Driver(self._abroad)
        self._inbox: Inbox | None = None
        self._notes: tuple[Inbox, Request] | None = None
        self._idle_marked_at: float | None = None
        self._gap_publisher, self._gap_numbers = secrets.token_hex(16), count()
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
                await near.answer(near.call(home.advertise, _GAPS_OFFER)[1])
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

    async def _dial(self, address: Address) -> Plug:
        credentials, name = self._server.credentials, self.crossing.peer.name
        if credentials is None:
            return await Plug.connect(address, None)
        if name not in credentials.dialling_peers:
            raise ConnectionError("it has been removed from the file")
        card = calling_card(self._server.cluster.name)
        return await Plug.connect(address, credentials.dialling_peers[name], card)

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

    def _stir(self) -> None:
        self._stirred.set()

    async def _steer(self, connection: Persistent, on_ready: Callable[[], None]) -> None:
        home, server = self._home, self._server
        # At a start the broker does not yet know who wants what, and the cursor can wait for that.
        dial_at: float | None = clock.steady() + _START_SECONDS
        known_since: float | None = None
        welcome = None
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
            await self._ask(self._summary.of(ALL if dial_at else texts))
            self._near.call(home.confirm, round, now())
            if welcome is not (welcome := self._abroad.welcome) and not self._inbox:
                self._far.call(self._abroad.subscribing.release, CURSOR)
            self._facts["state"] = "connected" if welcome else "starting" if dial_at else "down"
            on_ready()
            await self._stirred.wait()

    async def _ask(self, filters: list[str]) -> None:
        far, abroad, inbox = self._far, self._abroad, self._inbox
        if filters and self._interest.was_refused:
            filters = [str(self.crossing.everything)]
        self._facts["filters_sent"] = len(filters)
        if not filters:
            if inbox:
                far.call(abroad.subscribing.unsubscribe, inbox, True)
                far.wake(inbox)
                self._inbox = None
            far.call(abroad.delete_durable, CURSOR)
            self._mark_idle()
        elif inbox is None:
            terms = replace(_TERMS, replay_seconds=self._unwatched_seconds())
            self._inbox, request = far.call(abroad.subscribe, filters, terms, now())
            self._inbox.on_gap = self._on_gap
            self._nursery.start_soon(self._pump, self._inbox)
            self._place.store()
            await self._until_in_force(request)
        elif filters != inbox.filters:
            is_wider = not set(filters).issubset(inbox.filters)
            request = far.call(abroad.update, inbox, filters)
            if is_wider:
                await self._until_in_force(request)

    def _mark_idle(self) -> None:
        if abs((wall := time.time()) - (self._idle_marked_at or 0)) > _IDLE_MARK_SECONDS:
            self._store.save_cursor(IDLE_AT, cbor2.dumps(wall))
            self._idle_marked_at = wall

    def _unwatched_seconds(self) -> float:
        """For how long, before this run, subscribers may have come without our hearing of it."""
        if self._idle_marked_at is None and (stored := self._store.load_cursor(IDLE_AT)):
            return max(0.0, time.time() - float(cbor2.loads(stored)))
        return 0.0

    async def _until_in_force(self, request: Request) -> None:
        far = self._far
        with trio.move_on_after(_ANSWER_SECONDS):
            try:
                await far.answer(request)
            except RefusedError:
                self._interest.was_refused = True
                raise
            # The peer's logs keep the rest, but its quenching publishers and gateways must hear.
            with trio.move_on_after(_ONWARD_SECONDS):
                await far.answer(far.call(self._abroad.subscribing.release, "", False))

    def _follow_notes(self) -> bool:
        """Start, if need be. Says whether all that are there so far have been read."""
        if self._notes is None:
            terms = Terms(current=True, local=True, mailbox=NOTES)
            self._notes = self._near.call(self._home.subscribe, [str(TO_NOTES)], terms, now())
            self._nursery.start_soon(self._read_notes, self._notes[0])
        inbox, request = self._notes
        return request.answered and not (inbox.pending_streams or inbox.ready)

    async def _read_notes(self, inbox: Inbox) -> None:
        near = self._near
        while True:
            await near.readable(inbox, None)
            for note in near.read(inbox, many=True):
                if note.retain_key and note.payload and type(end := note._mark(EXPIRES)) is int:
                    left = (end - note._source.clock_offset) / 1e6 - clock.steady()
                    self._interest.note(note.retain_key, note.payload, time.time() + left)
            self._stir()
            await near.pass_turn()

    # What comes

    async def _pump(self, inbox: Inbox) -> None:
        near, far, home, translator = self._near, self._far, self._home, self._translator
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
            limit = self._server.cluster.brokers[self._server.name].limits.max_event_size
            # Nothing is awaited until all are handed over, as the next save counts them as done.
            for piece in translator.translate(events, limit) if events else ():
                if isinstance(piece, Oversized):
                    self._tell_of_gap(*piece, "oversized")
                else:
                    near.call(home.send, piece)
                    self._facts["events_imported"] += len(piece.batch.contents.rows)
            self._facts["events_dropped"] += translator.dropped
            translator.dropped = 0
            if events:
                far.call(inbox.save, True)
            if far.turn_is_over:
                await far.pass_turn()

    def _on_gap(self, gap: Gap) -> None:
        if not self.crossing.admits_gap(gap):
            return
        if not gap.origin.startswith(f"{self.crossing.peer.name}/"):
            # It has no record of its way, and could go round a cycle.
            moment = clock.steady()
            recent = [each for each in self._echoes.items() if each[1] > moment]
            self._echoes = dict(recent[-_MAX_ECHOES:])
            if gap in self._echoes:
                return
            self._echoes[gap] = moment + _ECHO_SECONDS
        stream = stream_name(gap.origin, NAMES.index(gap.priority))
        self._tell_of_gap(stream, gap.start, gap.end, gap.reason)

    def _tell_of_gap(self, stream: str, start: int, end: int | None, reason: str) -> None:
        notice = [stream, start, end, reason]
        if not read_gap(notice):
            notice = [stream, 0, None, "gone"]
        batch = Batch(contents=Contents((TO, GAP), [[GAPS, notice]], None))
        number, priority = next(self._gap_numbers), priority_of(stream)
        self._near.call(self._home.send, Piece(self._gap_publisher, number, batch, priority, 0))
        self._facts["gaps"] += 1
