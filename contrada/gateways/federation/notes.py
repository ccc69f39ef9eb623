"""Publishing the filters of this broker's durable subscriptions, for the gateways to read."""

from itertools import islice

import cbor2
import trio

from contrada.client.core.session import Session
from contrada.client.driving.clock import REAL, unstepped
from contrada.covering.advertisement import Advertisement
from contrada.covering.reserved import EXPIRES, KEY, TO
from contrada.errors import Error
from contrada.gateways.federation.interest import MAX_KEYS, MAX_NOTES
from contrada.gateways.federation.sessions import connected_home
from contrada.protocol.advertisements import REPLIES
from contrada.protocol.federation import CONTINUES, DURABLES, RENEWALS_PER_EXPIRY, TO_DURABLES
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import NORMAL
from contrada.router.core.effects import DurableFilters
from contrada.router.server.broker import Server

_RETRY_SECONDS = 1.0
_OFFER = Advertisement(REPLIES.filter & TO_DURABLES, frozenset({CONTINUES}))


class Notary:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._unsent: dict[str, DurableFilters] = {}
        self._has_work = trio.Event()

    async def collect(self) -> None:
        """Keep the latest of what the router says of each durable subscription."""
        async for note in self._server.durable_filters:
            if (earlier := self._unsent.get(note.key)) and earlier.filters:
                note.continues &= earlier.continues
            # With more than this, the gateways ask for everything anyway.
            if len(self._unsent) <= MAX_KEYS or earlier:
                self._unsent[note.key] = note
                self._has_work.set()

    async def run(self, nonce: int) -> None:
        """It connects only once there is a note, since a broker with a publisher has a stream."""
        await self._has_work.wait()
        while True:
            try:
                await self._serve(Session("durable subscriptions' notes", nonce, clock=REAL))
            except* Error:
                nonce += 1
            await trio.sleep(_RETRY_SECONDS)

    async def _serve(self, session: Session) -> None:
        server = self._server
        async with connected_home(server, session) as driver:
            await driver.answer(driver.call(session.advertise, _OFFER)[1])
            while True:
                self._has_work = trio.Event()
                notes = dict(islice(self._unsent.items(), MAX_NOTES))
                limits = server.cluster.brokers[server.name].limits
                # Its subscription may stay open until just before the next renewal.
                seconds = limits.forget_after * (1 + 1 / RENEWALS_PER_EXPIRY)
                for key, note in notes.items():
                    expiry = microseconds(unstepped().steady + seconds)
                    reserved: dict[str, object] = {
                        KEY: DURABLES + key,
                        EXPIRES: expiry,
                        TO: DURABLES,
                    }
                    payload = cbor2.dumps(note.filters)
                    if len(payload) > limits.max_event_size // 2:
                        payload = cbor2.dumps(["TRUE"])
                    while not driver.publish(
                        {CONTINUES: note.continues}, payload, NORMAL, reserved
                    ):
                        await driver.room(NORMAL)
                await driver.flush()
                for key, note in notes.items():
                    if self._unsent[key] is note:
                        del self._unsent[key]
                if not self._unsent:
                    await self._has_work.wait()
