"""Opening a client, and closing it with nothing left behind unnoticed.

Its connection runs in a task of its own, outside the application's. So any task may close it, and
if none does, it closes itself when its event loop or its process ends.
"""

import asyncio
import logging
import os
import secrets
import sys
import threading
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from contrada.client.api.cluster_cursors import last_saves
from contrada.client.api.connect_options import Settings
from contrada.client.api.consumer import leave_queues
from contrada.client.core.session import Session
from contrada.client.driving import clock, process
from contrada.client.driving.connection import Connection
from contrada.client.driving.driver import Driver
from contrada.client.driving.waiting import is_asyncio
from contrada.errors import Error, InputError, TimedOutError

if TYPE_CHECKING:
    from contrada.client.driving.state_file import StateFile

logger = logging.getLogger("contrada.client")

# How much longer than its timeouts a client is given to close at exit, in case its loop is stuck.
_GRACE_SECONDS = 2.0


class Lifetime:
    """One client in one process. `loop` is for a caller outside the event loop."""

    def __init__(self, settings: Settings, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.settings = settings
        self._state: StateFile | None = None
        if settings.state_file:
            from contrada.client.driving import state_file  # Only this needs sqlite3.

            self._state = state_file.StateFile(settings.state_file)
        name, nonce = settings.name or f"process-{os.getpid()}", secrets.randbits(62)
        try:
            session = Session(
                name,
                nonce,
                self._state,
                settings.max_buffered,
                settings.when_full,
                settings.token,
                clock.REAL,
            )
        except BaseException:
            if self._state:
                self._state.close()
            raise
        self.driver = Driver(session, loop)
        self.driver.is_traced = settings.is_traced
        self._loop = loop or (asyncio.get_running_loop() if is_asyncio() else None)
        event = asyncio.Event if self._loop else anyio.Event
        self._leaving, self._left = event(), event()
        self._closed = threading.Event()
        self._is_clean = self._is_awaited = False
        self._outcome: BaseException | None = None
        self._task: object = None
        process.register(self)

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    async def open(self) -> None:
        self._token = anyio.lowlevel.current_token()
        self._connection = Connection(
            self.driver,
            self.settings.addresses,
            self.settings.dial,
            compression=self.settings.compression,
            learns=self.settings.learns,
        )
        try:
            if self.settings.wait:
                await self._connection.open()
            self._task = self._spawn()
            # An event loop that ends would never run the tasks that have yet to start.
            with anyio.CancelScope(shield=True):
                await self._connection.is_running.wait()
        except BaseException:
            await self.stop()
            raise

    async def first_dial(self) -> None:
        """Wait until a client that began offline has connected, or has tried each broker."""
        await self._connection.has_tried.wait()

    async def close(self, failure: BaseException | None) -> None:
        """Raises if an event is lost, unless `failure` is on its way out already."""
        if self.is_closed or self.driver.is_inherited:
            self.check_for_crash()
            return
        if anyio.lowlevel.current_token() != self._token:
            raise InputError(
                "close the client in the event loop that opened it, or use connect_sync, which "
                "threads may share"
            )
        self._is_clean, self._is_awaited = failure is None, True
        self._leaving.set()
        try:
            with anyio.CancelScope(shield=True):
                await self._left.wait()
        except BaseException:
            self._is_awaited = False
            if not self.driver.is_inherited:
                self._connection.stop()
            raise
        self.check_for_crash()
        if self._outcome and self._outcome is not failure:
            if failure is None:
                raise self._outcome
            logger.warning("%s", self._outcome)

    def check_for_crash(self) -> None:
        """A bug that has ended the connection's task must not pass for a close."""
        if self._outcome and not isinstance(self._outcome, Error):
            raise self._outcome

    async def stop(self) -> None:
        """End it with no flush, wherever an interruption has left it."""
        if self._task is None:
            self._release()
        elif not self.is_closed:
            self._leaving.set()
            self._connection.stop()
            with anyio.CancelScope(shield=True):
                await self._left.wait()

    # For a process that ends

    def abandon(self) -> None:
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._leaving.set)

    def wait_until_closed(self) -> None:
        loop = self._loop
        if loop and not (self.is_closed or loop.is_closed()):
            if not loop.is_running():
                loop.run_until_complete(self._left.wait())
            elif self.driver.has_own_thread or loop is not asyncio._get_running_loop():
                patience = 2 * self.settings.close_timeout + _GRACE_SECONDS
                self._closed.wait(min(patience, threading.TIMEOUT_MAX))
        if not self.is_closed:
            process.open_clients.discard(self)
            _report(self._left_behind("before their event loop stopped"))

    def _spawn(self) -> object:
        if self._loop is None:
            import trio

            return trio.lowlevel.spawn_system_task(self._serve, None, name="contrada")
        task = self._loop.create_task(self._serve(asyncio.current_task()), name="contrada")
        task.add_done_callback(lambda _: self._release())  # It may be cancelled before it starts.
        return task

    async def _serve(self, opener: "asyncio.Task[Any] | None") -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._connection.run)
                try:
                    await self._until_left(opener)
                    await self._finish()
                finally:
                    self._connection.stop()
        except Exception as error:
            self._outcome = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        finally:
            if not (self._is_awaited or self.driver.is_inherited):
                _report(self._outcome)
            self._release()

    async def _until_left(self, opener: "asyncio.Task[Any] | None") -> None:
        try:
            await self._leaving.wait()
        except anyio.get_cancelled_exc_class():
            # The event loop is ending. asyncio cancels all tasks at once, and the one that opened
            # the client may have some last words.
            if opener and not opener.done():
                opener.add_done_callback(lambda _: self._leaving.set())
                await self._leaving.wait()

    async def _finish(self) -> None:
        driver, timeout = self.driver, self.settings.close_timeout
        refusal = None
        try:
            driver.call(driver.session.subscribing.save, self._is_clean)
            driver.call(driver.session.subscribing.keeper.close_all)
            driver.transmit()
            await leave_queues(driver, timeout)
            with anyio.move_on_after(timeout, shield=True):
                if not (refusal := await self._flush()):
                    await last_saves(driver)
        finally:
            left_behind = self._left_behind(f"within {timeout:g} s of closing")
            if refusal and left_behind and not self._is_awaited:
                _report(left_behind)
            self._outcome = refusal or left_behind or self._outcome

    async def _flush(self) -> Error | None:
        """What stopped it, if events are lost by that."""
        outbox = self.driver.session.outbox
        while outbox.held:
            dropped = outbox.dropped
            try:
                await self.driver.flush()
                break
            except Error as error:
                if outbox.dropped == dropped:
                    return None if self._state else error
                # One event was too large, which is no reason to abandon the rest.
                self._outcome = error
        return None

    def _left_behind(self, when: str) -> Error | None:
        session = self.driver.session
        if self._state or not (left := session.outbox.held):
            return None
        why = session.lost or "the broker is busy"
        return TimedOutError(
            f"the last {left:,} events were not acknowledged {when}, and may not have been "
            f"published ({why}): flush() first, raise close_timeout, or use a state_file"
        )

    def _release(self) -> None:
        if self._state and not self.driver.is_inherited:
            self._state.close()
        process.open_clients.discard(self)
        self._closed.set()
        self._left.set()


def _report(error: BaseException | None) -> None:
    """There is no caller to raise it to, and the log may be shut, or lead into this client."""
    if error and sys.stderr:
        print(f"contrada: {error}", file=sys.stderr, flush=True)
