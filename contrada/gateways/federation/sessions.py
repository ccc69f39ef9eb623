"""The gateway's two clients: one of its own broker, and one of the peer's."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Callable
from itertools import count

import trio

from contrada.client.core.requests import Request
from contrada.client.core.session import Session
from contrada.client.core.state import State
from contrada.client.driving.connection import Connection
from contrada.client.driving.driver import Driver
from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import EVERYTHING
from contrada.covering.reserved import TO
from contrada.errors import DisconnectedError, ProtocolError, RefusedError
from contrada.gateways.federation.policy import NumberedBatch
from contrada.gateways.local import dialler
from contrada.protocol import frames
from contrada.protocol.advertisements import REPLIES
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.federation import FILTERS, GAP, GAPS, OWNERS, TO_GAPS, read_gap
from contrada.protocol.frames import Frame
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import WINDOW_SIZE
from contrada.protocol.priorities import PRIORITIES, priority_of
from contrada.router.server.broker import Server

GAPS_ADVERTISEMENT = Advertisement(REPLIES.filter & TO_GAPS, frozenset({GAP, OWNERS, FILTERS}))


class LocalSession(Session):
    """It numbers events as it is told, and says when it has heard what is wanted.

    It lasts for one connection, and keeps no events: the peer's logs have them.
    """

    def __init__(self, name: str, on_wanted: Callable[[], None]) -> None:
        super().__init__(name, secrets.randbits(62))
        self.wanted = {str(EVERYTHING)}
        self.round_told = self._round_heard = 0
        self.sent_bytes = [0 for _ in PRIORITIES]
        self._acknowledged_bytes = [0 for _ in PRIORITIES]
        self._attempt = secrets.randbits(62)
        self._gap_publisher, self._gap_numbers = secrets.token_hex(16), count()
        self._on_wanted = on_wanted
        self._unsent: list[Frame] = []

    @property
    def has_room(self) -> bool:
        return self.is_acknowledged([sent - WINDOW_SIZE // 2 for sent in self.sent_bytes])

    def is_acknowledged(self, sent_bytes: list[int]) -> bool:
        return all(
            taken >= sent for taken, sent in zip(self._acknowledged_bytes, sent_bytes, strict=True)
        )

    def send(self, numbered: NumberedBatch) -> None:
        publisher, number, batch, priority, clock = numbered
        self.sent_bytes[priority] += len(batch.body)
        self._unsent += (
            frames.Publish(publisher, self._attempt, number, batch, priority, clock),
            frames.Checkpoint(self.sent_bytes[priority], priority),
        )

    def report_gap(
        self,
        stream: str,
        start: int,
        end: int | None,
        reason: str,
        only_for: dict[str, list[str]] | None = None,
    ) -> None:
        notice = [stream, start, end, reason]
        if not read_gap(notice):
            notice = [stream, 0, None, "gone"]
        event = {TO: GAPS, GAP: notice, **(only_for or {})}
        batch = Batch(contents=Contents(tuple(event), [list(event.values())], None))
        number = next(self._gap_numbers)
        self.send(NumberedBatch(self._gap_publisher, number, batch, priority_of(stream), 0))

    def watch(self, advertisement: int) -> Request:
        return self.requests.make(lambda n: [frames.Watch(n, advertisement, 0, False)])

    def confirm(self, round: int, now: Instant) -> None:
        """Lets the `subscribe()` calls behind this round return, and renews the lease."""
        self._round_heard = max(self._round_heard, round)
        self._unsent.append(frames.Heard(self._round_heard, microseconds(now.steady)))

    def take_frames(self, now: Instant) -> list[Frame]:
        ready = super().take_frames(now)
        if self.welcome and not self.end:
            ready += self._unsent
            self._unsent = []
        return ready

    def lose(self, reason: str) -> list[object]:
        was_connected, changed = self.welcome, super().lose(reason)
        if was_connected:
            self.finish(DisconnectedError(f"its own broker sent the gateway away: {reason}"))
        return changed

    def _handle(self, frame: Frame, now: Instant) -> list[object]:
        match frame:
            case frames.Ack():
                self._acknowledged_bytes[frame.priority] = frame.position
                return [self.outbox]
            case frames.Wanted():
                self.wanted = self.wanted.difference(frame.removed).union(frame.added)
                self.round_told = frame.round
                self._on_wanted()
            case frames.Nack():
                self.finish(RefusedError(frame.reason))
            case frames.Lease():
                pass
            case _:
                return list(super()._handle(frame, now))
        return []


class PeerSession(Session):
    def __init__(self, name: str, peer: str, state: State, token: str) -> None:
        super().__init__(name, secrets.randbits(62), state, token=token)
        self._peer = peer

    def _on_welcome(self, welcome: Frame, now: Instant) -> None:
        if isinstance(welcome, frames.Welcome) and welcome.cluster != self._peer:
            raise ProtocolError(
                f"it is cluster {welcome.cluster[:80]!r}: call it so under peers, "
                "or correct the address"
            )
        super()._on_welcome(welcome, now)


@contextlib.asynccontextmanager
async def connected_locally(server: Server, session: Session) -> AsyncIterator[Driver]:
    driver = Driver(session)
    connection = Connection(driver, [server.address], dialler(server, insider=True), lambda _: None)
    await connection.open()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(connection.run)
        try:
            yield driver
        finally:
            connection.stop()
