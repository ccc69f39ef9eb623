"""Keeping a session connected to one of its brokers, on anyio's sockets and clock."""

import contextlib
import logging
import random
from collections.abc import Awaitable, Callable, Iterable

import anyio

from contrada.client.core.backoff import Backoff
from contrada.client.driving import clock
from contrada.client.driving.client_socket import ClientSocket
from contrada.client.driving.clock import now
from contrada.client.driving.driver import Driver
from contrada.client.driving.itinerary import Learning, learnt_from, spelt_once
from contrada.errors import ClosedError, ConnectError
from contrada.protocol import wire
from contrada.protocol.address import Address
from contrada.protocol.frames import Brokers, Frame, Goodbye
from contrada.protocol.instant import Instant
from contrada.protocol.reasons import os_reason

logger = logging.getLogger("contrada.client")

Dial = Callable[[Address], Awaitable[ClientSocket]]

_CONNECT_TIMEOUT_SECONDS = 8.0
# A loopback address that takes this long to answer may be a tunnel to somewhere far.
_TUNNEL_SECONDS = 0.1
_LASTING = ("TLS", "too old", "quota", "data_dir")
"""Words in a failure that will not pass by itself."""


class Connection:
    def __init__(
        self,
        driver: Driver,
        addresses: list[Address],
        dial: Dial,
        on_failure: Callable[[str], None] | None = None,
        compression: bool | None = None,
        learns: Learning | None = None,
    ) -> None:
        """With `on_failure`, it tells that of each failed dial, and never gives up."""
        self._learns = learns
        if learns:
            driver.session.learn_brokers()
        self._on_failure = on_failure
        self._compression = compression
        self._driver = driver
        self._session = driver.session
        self._addresses = addresses
        self._session.has_other_brokers = len(addresses) > 1
        self._open_socket = dial
        self._refusals: dict[Address, str] = {}
        self._denials = 0
        self._backoff = Backoff(len(addresses))
        self._reader = wire.FrameReader()
        self._scope = anyio.CancelScope()
        self._failures = 0
        self.is_running = anyio.Event()
        self.has_tried = anyio.Event()
        """Set once `run` has had a connection, has failed at each broker, or has ended."""

    async def open(self) -> None:
        """Try each broker once, in order."""
        failures: list[str] = []
        # One that turns it away may first have told it of others.
        while len(failures) < len(self._addresses):
            self._backoff.broker, address = len(failures), self._addresses[len(failures)]
            if (failure := await self._dial()) is None:
                return
            failures.append(f"{address}: {failure}")
        raise ConnectError(f"cannot connect to a broker at {'; nor at '.join(failures)}")

    async def run(self) -> None:
        """Serve the session, through any number of connections, until it ends."""
        if self._driver.sock is None:
            self.is_running.set()
        while not self._session.end:
            # asyncio's shutdown cancels every task, shielded or not. This one outlasts that too,
            # so that a cancelled application can still flush on its way out.
            with (
                contextlib.suppress(anyio.get_cancelled_exc_class()),
                anyio.CancelScope(shield=True) as self._scope,
            ):
                await self._serve_once()
            self._hang_up("the event loop is closing")
            self.is_running.set()
        # A client may be closed before this task has had its first turn.
        self._hang_up("")
        self.is_running.set()
        self.has_tried.set()
        self._driver.wake_all()

    def stop(self) -> None:
        self._driver.call(self._session.finish, ClosedError("the client is closed"))
        self._scope.cancel()
        self._driver.wake_all()

    async def _serve_once(self) -> None:
        address, lasted = self._addresses[self._backoff.broker], 0.0
        if self._driver.sock is None and (failure := await self._dial()):
            self._note_failure(address, failure)
            if self._session.end:
                return
        else:
            began, self._denials = clock.steady(), 0
            self._refusals.clear()
            self.has_tried.set()
            await self._converse()
            lasted = clock.steady() - began
            if self._session.end:
                return
            logger.warning("lost the connection to %s: %s", address, self._session.lost)
            self._hang_up("")
        await anyio.sleep(self._backoff.after_failure(lasted, random.random()))

    def _note_failure(self, address: Address, failure: str) -> None:
        if self._on_failure:
            self._on_failure(f"cannot connect to {address}: {failure}")
            return
        self._failures += 1
        if self._failures >= len(self._addresses):
            self.has_tried.set()
        # One broker's word is not enough, as a new token reaches them one by one.
        if self._backoff.broker < self._backoff.given:
            self._denials = self._denials + 1 if self._session.denied else 0
        if self._denials == self._backoff.given:
            error = ConnectError(f"the broker at {address} turns this client away: {failure}")
            self._driver.call(self._session.finish, error)
        elif self._refusals.get(address) != failure:
            self._refusals[address] = failure
            is_turned_away = self._session.denied or self._session.kicked
            needs_fixing = is_turned_away or any(word in failure for word in _LASTING)
            level = logging.WARNING if needs_fixing else logging.DEBUG
            logger.log(level, "cannot connect to %s: %s", address, failure)

    async def _dial(self) -> str | None:
        """Connect and shake hands, or else say why not."""
        address, session = self._addresses[self._backoff.broker], self._session
        session.denied = session.kicked = False
        session.is_at_learnt_broker = self._backoff.broker >= self._backoff.given
        reason = f"no answer in {_CONNECT_TIMEOUT_SECONDS:g} s"
        try:
            with anyio.move_on_after(_CONNECT_TIMEOUT_SECONDS):
                sock = self._driver.sock = await self._open_socket(address)
                await sock.secure()
                self._reader = wire.FrameReader()
                self._driver.call(session.connected)
                self._driver.transmit()
                await self._await_welcome(sock)
                reason = session.lost or reason
        except OSError as error:
            reason = os_reason(error)
        finally:
            if not session.welcome:
                self._hang_up(reason)
        if not session.welcome:
            return reason
        logger.info("connected to broker %s at %s", session.welcome.broker, address)
        return None

    async def _await_welcome(self, sock: ClientSocket) -> None:
        session, began = self._session, clock.steady()
        compress = sock.is_remote if self._compression is None else self._compression

        # In one call, so that no other thread can send an event between the two.
        def receive(arrived: Iterable[Frame], now: Instant) -> list[object]:
            changed, seconds = session.receive(arrived, now), now.steady - began
            is_far = sock.is_remote or (sock.is_tcp and seconds > _TUNNEL_SECONDS)
            if session.welcome and (compress or is_far):
                session.pace(seconds, compress)
            return changed

        await self._receive(sock, until=lambda: session.welcome, receive=receive)

    async def _converse(self) -> None:
        sock, welcome = self._driver.sock, self._session.welcome
        assert sock
        assert welcome

        async def beat() -> None:
            self.is_running.set()
            while self._session.welcome:
                await anyio.sleep(welcome.heartbeat_seconds)
                if self._session.welcome:
                    self._driver.tell(self._session.beat)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._driver.keep_writing, sock)
            tasks.start_soon(beat)
            await self._receive(sock, until=lambda: False)
            tasks.cancel_scope.cancel()

    def _learn(self, listing: Brokers) -> None:
        """Those that it was given stay first, and it keeps its place among them."""
        self._session.listing = None
        present, given = (
            self._addresses[self._backoff.broker],
            self._addresses[: self._backoff.given],
        )
        known = {*map(spelt_once, given), present}
        others = learnt_from(listing, present, self._learns == "anywhere")
        self._addresses = [*given, *(each for each in others if each not in known)]
        if self._backoff.broker >= self._backoff.given:
            # Last, so that those it was given are the next to be tried.
            self._addresses.append(present)
            self._backoff.broker = len(self._addresses) - 1
        self._backoff.brokers = len(self._addresses)
        self._session.has_other_brokers = len(self._addresses) > 1

    def _hang_up(self, reason: str) -> None:
        if (sock := self._driver.detach_socket()) is None:
            return
        if self._session.end and self._session.welcome and not sock.unsent:
            last = [*self._session.interest.last_frames(), Goodbye("")]
            sock.send(b"".join(map(wire.encode, last)))
        sock.close()
        self._driver.tell(self._session.lose, reason or "it was closed")

    async def _receive(
        self,
        sock: ClientSocket,
        until: Callable[[], object],
        receive: Callable[[Iterable[Frame], Instant], list[object]] | None = None,
    ) -> None:
        driver, session = self._driver, self._session

        def take(data: bytes | memoryview) -> bool:
            sock.pace_reads(driver.tell(receive or session.receive, self._reader.feed(data), now()))
            if session.listing and self._learns:
                self._learn(session.listing)
            return not (session.lost or session.end or until())

        try:
            if not (session.lost or session.end):
                await sock.read(take)
        except OSError as error:
            driver.tell(session.lose, os_reason(error))
