"""Announcing the filters of this broker's durable subscriptions to the gateways.

A closed durable subscription has no filters in the routing tables, but peers must go on sending for
it. So its filters are published as a retained value that expires unless it is renewed.
"""

from itertools import islice

import cbor2
import trio

from contrada.client.core.session import Session
from contrada.client.driving.clock import REAL, unstepped
from contrada.covering.advertisement import Advertisement
from contrada.covering.reserved import EXPIRES, KEY, TO
from contrada.errors import Error
from contrada.gateways.federation.interest import MAX_DURABLES, MAX_KEYS
from contrada.gateways.federation.sessions import connected_locally
from contrada.protocol.advertisements import REPLIES
from contrada.protocol.federation import CONTINUES, DURABLES, RENEWALS_PER_EXPIRY, TO_DURABLES
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import NORMAL
from contrada.router.core.effects import DurableFilters
from contrada.router.server.broker import Server

_RETRY_SECONDS = 1.0
_ADVERTISEMENT = Advertisement(REPLIES.filter & TO_DURABLES, frozenset({CONTINUES}))


class Announcer:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._unsent: dict[str, DurableFilters] = {}
        self._has_work = trio.Event()

    async def collect(self) -> None:
        """Keep the latest of what the router says of each durable subscription."""
        async for announcement in self._server.durable_filters:
            if (earlier := self._unsent.get(announcement.key)) and earlier.filters:
                announcement.continues &= earlier.continues
            # With more than this, the gateways ask for everything anyway.
            if len(self._unsent) <= MAX_KEYS or earlier:
                self._unsent[announcement.key] = announcement
                self._has_work.set()

    async def run(self, nonce: int) -> None:
        """It connects only once there is work, since a broker with a publisher has a stream."""
        await self._has_work.wait()
        while True:
            try:
                await self._serve(
                    Session("durable subscriptions' announcements", nonce, clock=REAL)
                )
            except* Error:
                nonce += 1
            await trio.sleep(_RETRY_SECONDS)

    async def _serve(self, session: Session) -> None:
        server = self._server
        async with connected_locally(server, session) as driver:
            await driver.answer(driver.call(session.advertise, _ADVERTISEMENT)[1])
            while True:
                self._has_work = trio.Event()
                announcements = dict(islice(self._unsent.items(), MAX_DURABLES))
                limits = server.cluster.brokers[server.name].limits
                # Its subscription may stay open until just before the next renewal.
                seconds = limits.forget_after * (1 + 1 / RENEWALS_PER_EXPIRY)
                for key, announcement in announcements.items():
                    expiry = microseconds(unstepped().steady + seconds)
                    reserved: dict[str, object] = {
                        KEY: DURABLES + key,
                        EXPIRES: expiry,
                        TO: DURABLES,
                    }
                    payload = cbor2.dumps(announcement.filters)
                    if len(payload) > limits.max_event_size // 2:
                        payload = cbor2.dumps(["TRUE"])
                    while not driver.publish(
                        {CONTINUES: announcement.continues}, payload, NORMAL, reserved
                    ):
                        await driver.room(NORMAL)
                await driver.flush()
                for key, announcement in announcements.items():
                    if self._unsent[key] is announcement:
                        del self._unsent[key]
                if not self._unsent:
                    await self._has_work.wait()
