"""The gateway's clients of its broker, one for each device, and the scheduler that steps them.

They connect within the process, with no socket. So a device costs one descriptor, and a message can
go from one device to another without a pass through the event loop.
"""

import logging
import secrets
from collections.abc import Callable
from typing import Literal

import trio

from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.core.session import Session
from contrada.client.driving.clock import REAL, now, steady
from contrada.gateways.warning_log import WarningLog
from contrada.protocol.frames import Frame, Heartbeat
from contrada.protocol.instant import Instant
from contrada.protocol.limits import MAX_NAME_LENGTH
from contrada.router.core.features.quotas import Quotas
from contrada.router.server.broker import Server
from contrada.router.server.lines import Caller

logger = logging.getLogger("contrada.mqtt")

Kind = Literal["connections", "gaps", "sessions", "wills"]

_SLICE_SECONDS = 0.01
# These clients cannot be cut off unnoticed, so idle ones are woken as seldom as the broker allows.
_HEARTBEATS_PER_BEAT = 5


def client_name(client_id: str) -> str:
    return f"mqtt:{client_id}"[:MAX_NAME_LENGTH]


class Scheduler:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._due: dict[BrokerClient, None] = {}
        self._idle = trio.lowlevel.ParkingLot()
        self._is_running = False
        self.warn: Callable[[Kind, str], None] = WarningLog(logger, server.name, "MQTT").warn

    def wake(self, client: "BrokerClient") -> None:
        self._due[client] = None
        if not self._is_running:
            self._idle.unpark_all()

    def run(self, first: "BrokerClient | None" = None) -> None:
        """Step the clients that are due, for a slice of time. `keep_running` does the rest."""
        due, deadline = self._due, steady() + _SLICE_SECONDS
        self._is_running = True
        try:
            # Its answers go out before its messages do, so that it can send more meanwhile.
            if first:
                due.pop(first, None)
                first.step(now())
                if first in due:
                    del due[first]
                    first.step(now())
            while due and (instant := now()).steady < deadline:
                del due[client := next(iter(due))]
                client.step(instant)
        finally:
            self._is_running = False
        if due:
            self._idle.unpark_all()

    async def keep_running(self) -> None:
        while True:
            self.run()
            await (trio.lowlevel.checkpoint() if self._due else self._idle.park())


class BrokerClient:
    def __init__(
        self,
        scheduler: Scheduler,
        client_id: str,
        token: str,
        caller: Caller,
        work: Callable[[Instant], None] | None = None,
    ) -> None:
        """`work` runs in each step, between hearing from the broker and speaking to it."""
        self._name = client_name(client_id)
        self.session = Session(self._name, secrets.randbits(62), token=token, clock=REAL)
        self._work = work
        self._is_closed = False
        self.is_held = False
        """It says nothing to the broker meanwhile."""
        self._scheduler = scheduler
        self._arrived: list[Frame] = []
        self._heartbeats = 0
        self._awaited: tuple[Callable[[], object], trio.Event] | None = None
        self._line = scheduler.server.lines.open(caller, self._take)
        self.session.connected()

    def wake(self) -> None:
        self._scheduler.wake(self)

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something that only a step can change."""
        self._awaited = condition, (met := trio.Event())
        try:
            self._scheduler.run(self)
            await met.wait()
        finally:
            self._awaited = None

    async def flush(self, seconds: float) -> None:
        """The time that its user's quota takes does not count."""
        session, server = self.session, self._scheduler.server
        while True:
            with trio.move_on_after(seconds):
                return await self.until(
                    lambda: session.lost or session.end or not session.outbox.held
                )
            if not server.feature(Quotas).was_slowed(self._line, seconds):
                return None

    def close(self) -> None:
        self._is_closed, self._arrived = True, []
        self.session.lose("it was closed")
        self._scheduler.server.lines.close(self._line)

    def step(self, instant: Instant) -> None:
        session = self.session
        if self._arrived:
            arrived, self._arrived = self._arrived, []
            for news in session.receive(arrived, instant):
                if isinstance(news, NewGap):
                    what = f"messages from {news.gap.origin} ({news.gap.reason})"
                    self._scheduler.warn("gaps", f"{self._name!r} may have missed {what}")
        if self._is_beat_due and session.welcome:
            self._heartbeats = 0
            session.beat()
        if self._work and not self._is_closed:
            self._work(instant)
        held = session.outbox.held
        if not self.is_held and (frames := session.take_frames(instant)):
            self._scheduler.server.lines.send(self._line, frames)
        if session.outbox.held < held:  # They expired unsent, so no answer will come for them.
            self.wake()
        if self._awaited and self._awaited[0]():
            self._awaited[1].set()

    @property
    def _is_beat_due(self) -> bool:
        """A queue must hear from its consumers at every heartbeat."""
        return self._heartbeats >= (1 if self.session.consuming.consumers else _HEARTBEATS_PER_BEAT)

    def _take(self, frame: Frame) -> None:
        if type(frame) is Heartbeat:
            self._heartbeats += 1
            if not self._is_beat_due:
                return
        self._arrived.append(frame)
        self._scheduler.wake(self)
