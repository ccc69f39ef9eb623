"""Keeping a session connected to one of its brokers, on anyio's sockets and clock."""

import contextlib
import logging
import random
import time

import anyio
from anyio.abc import SocketStream

from contrada.client.driver import Driver, now
from contrada.client.redial import Redial
from contrada.errors import ClosedError, ConnectError
from contrada.protocol import wire
from contrada.protocol.address import Address
from contrada.protocol.frames import Goodbye
from contrada.protocol.reasons import os_reason

logger = logging.getLogger("contrada.client")

_CONNECT_TIMEOUT_SECONDS = 8.0
_READ_SIZE = 256 * 1024
_SOCKET_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, OSError)


class Connection:
    def __init__(self, driver: Driver, addresses: list[Address]) -> None:
        self._driver = driver
        self._session = driver.session
        self._addresses = addresses
        self._redial = Redial(len(addresses))
        self._stream: SocketStream | None = None
        self._reader = wire.FrameReader()
        self._between_frames = True
        self._scope = anyio.CancelScope()

    async def open(self) -> None:
        """Try each broker once, in order."""
        failures = []
        for position, address in enumerate(self._addresses):
            self._redial.broker = position
            if (failure := await self._dial()) is None:
                return
            failures.append(f"{address}: {failure}")
        raise ConnectError(f"cannot connect to a broker at {'; nor at '.join(failures)}")

    async def run(self) -> None:
        """Serve the session, through any number of connections, until it ends."""
        while not self._session.end:
            # asyncio's shutdown cancels every task, shielded or not. This one outlasts that too,
            # so that a cancelled application can still flush on its way out.
            with (
                contextlib.suppress(anyio.get_cancelled_exc_class()),
                anyio.CancelScope(shield=True) as self._scope,
            ):
                await self._serve_once()
            await self._hang_up("the event loop is closing")
        # A client may be closed before this task has had its first turn.
        await self._hang_up("")
        self._driver.wake_all()

    def stop(self) -> None:
        self._driver.call(self._session.finish, ClosedError("the client is closed"))
        self._scope.cancel()
        self._driver.wake_all()

    async def _serve_once(self) -> None:
        address, lasted = self._addresses[self._redial.broker], 0.0
        if self._stream is None and (failure := await self._dial()):
            logger.debug("cannot connect to %s: %s", address, failure)
        else:
            began = time.monotonic()
            await self._converse()
            lasted = time.monotonic() - began
            if self._session.end:
                return
            logger.warning("lost the connection to %s: %s", address, self._session.lost)
            await self._hang_up("")
        await anyio.sleep(self._redial.after_failure(lasted, random.random()))

    async def _dial(self) -> str | None:
        """Connect and shake hands, or else say why not."""
        address, session = self._addresses[self._redial.broker], self._session
        reason = f"no answer in {_CONNECT_TIMEOUT_SECONDS:g} s"
        try:
            with anyio.move_on_after(_CONNECT_TIMEOUT_SECONDS):
                self._stream, self._reader = await anyio.connect_tcp(*address), wire.FrameReader()
                self._driver.call(session.connected)
                await self._send_ready(self._stream)
                while not (session.welcome or session.lost or session.end):
                    await self._receive_some(self._stream)
                reason = session.lost or reason
        except OSError as error:
            reason = os_reason(error)
        finally:
            if not session.welcome:
                await self._hang_up(reason)
        if not session.welcome:
            return reason
        logger.info("connected to broker %s at %s", session.welcome.broker, address)
        return None

    async def _converse(self) -> None:
        stream, welcome = self._stream, self._session.welcome
        assert stream
        assert welcome

        async def write() -> None:
            while True:
                if not await self._send_ready(stream):
                    await self._driver.writer_is_needed()

        async def beat() -> None:
            while self._session.welcome:
                await anyio.sleep(welcome.heartbeat_seconds)
                if self._session.welcome:
                    self._driver.tell(self._session.beat)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(write)
            tasks.start_soon(beat)
            while not (self._session.lost or self._session.end):
                await self._receive_some(stream)
            tasks.cancel_scope.cancel()

    async def _hang_up(self, reason: str) -> None:
        stream, self._stream = self._stream, None
        if stream is None:
            return
        says_goodbye = self._session.end and self._session.welcome and self._between_frames
        self._driver.tell(self._session.lose, reason or "it was closed")
        with anyio.move_on_after(1, shield=True), contextlib.suppress(*_SOCKET_ERRORS):
            if says_goodbye:
                await stream.send(wire.encode(Goodbye("")))
        with anyio.CancelScope(shield=True):
            await anyio.aclose_forcefully(stream)

    async def _receive_some(self, stream: SocketStream) -> None:
        try:
            data = await stream.receive(_READ_SIZE)
        except _SOCKET_ERRORS as error:
            self._driver.tell(self._session.lose, os_reason(error))
        else:
            self._driver.tell(self._session.receive, self._reader.feed(data), now())

    async def _send_ready(self, stream: SocketStream) -> bool:
        if frames := self._driver.frames_to_send():
            self._between_frames = False
            # If this fails, the reader fails too, after any Goodbye that says why.
            with contextlib.suppress(*_SOCKET_ERRORS):
                await stream.send(b"".join(map(wire.encode, frames)))
            self._between_frames = True
        return bool(frames)
