"""An admin's connection to a broker, over which a copy asks for what it lacks."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import anyio

from contrada.client.api.connect_options import settings_of
from contrada.client.core.session import Session
from contrada.client.driving.connection import Connection
from contrada.client.driving.driver import Driver
from contrada.errors import DisconnectedError, RefusedError, TimedOutError
from contrada.operations.access import Access
from contrada.protocol.client_list import OPERATOR
from contrada.protocol.frames import Extent, Frame, Goodbye, Pull, Pulled
from contrada.protocol.instant import Instant

PATIENCE_SECONDS = 30.0


class _PullingSession(Session):
    """It ends with its connection, as the next might be to another broker."""

    def __init__(self, token: str) -> None:
        super().__init__(OPERATOR, 0, token=token)
        self.pieces: list[Pulled] = []

    def pull(self, pull: Pull) -> None:
        self.pieces = []
        self._urgent.append(pull)

    def lose(self, reason: str) -> list[object]:
        if self.welcome:
            self.finish(DisconnectedError(f"the backup was cut short: {reason}"))
        return [self, *super().lose(reason)]

    def _handle(self, frame: Frame, now: Instant) -> Iterable[object]:
        if isinstance(frame, Pulled):
            self.pieces[frame.index :] = [frame]
            return [self]
        if isinstance(frame, Goodbye) and self.welcome:
            self.finish(RefusedError(f"the broker ended the backup: {frame.reason}"))
        return super()._handle(frame, now)


class Source:
    def __init__(self, driver: Driver, session: _PullingSession) -> None:
        assert session.welcome
        self.broker = session.welcome.broker
        self._driver, self._session = driver, session
        self._request = 0

    async def changes(self, extent: Extent) -> bytes:
        """Some or all of what a copy of that extent lacks."""
        session = self._session
        self._request += 1
        self._driver.call(session.pull, Pull(self._request, self.broker, extent))
        while not session.pieces or len(session.pieces) < session.pieces[-1].count:
            await self._next_piece()
        return b"".join(each.data for each in session.pieces)

    async def _next_piece(self) -> None:
        session, had = self._session, len(self._session.pieces)
        with anyio.move_on_after(PATIENCE_SECONDS):
            await self._driver.until(session, lambda: len(session.pieces) != had or session.end)
        if len(session.pieces) == had:
            raise session.end or TimedOutError(
                f"broker {self.broker} sent nothing of its log for {PATIENCE_SECONDS:g} s. "
                "It may be waiting for a mirror: see contrada status"
            )


@asynccontextmanager
async def connect(access: Access) -> AsyncIterator[Source]:
    settings = settings_of(access.urls, None, access.options)
    driver = Driver(session := _PullingSession(settings.token))
    connection = Connection(driver, settings.addresses, settings.dial)
    await connection.open()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(connection.run)
        try:
            yield Source(driver, session)
        finally:
            connection.stop()
