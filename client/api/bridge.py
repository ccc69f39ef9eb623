"""The way from the blocking classes to their async twins, which live in another thread.

A signal handler may run between any two steps here, and call in again. So a caller waits on a
`SimpleQueue`, and never holds a lock that the event loop needs.
"""

import asyncio
import contextlib
import contextvars
import dataclasses
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from contrada.client.api.connect_options import Settings
from contrada.client.api.lifetime import Lifetime
from contrada.client.driving import process
from contrada.client.driving.log_thread import LogThread
from contrada.client.driving.loop_thread import LoopThread
from contrada.errors import ClosedError, InputError

T = TypeVar("T")


class Bridge:
    def __init__(self, settings: Settings) -> None:
        self._thread = LoopThread.start()
        try:
            self._lifetime = Lifetime(settings, self._thread.loop)
        except BaseException:
            self._thread.stop()
            raise
        self.driver = self._lifetime.driver
        self._log = LogThread(lambda: not self.driver.is_inherited and self._is_inside)
        self._callers: dict[queue.SimpleQueue[asyncio.Task[Any] | None], int] = {}
        """Where each call waits, and its thread."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._successors: dict[int, Bridge] = {}
        self._is_stopped = self._awaits_dial = False
        try:
            self._run(self._lifetime.open)
        except BaseException:
            self._stop()
            raise
        process.guard_against_terminate()

    def here(self) -> "Bridge":
        """This one, or in a forked child the one that takes its place."""
        if not self.driver.is_inherited:
            return self
        if (pid := os.getpid()) not in self._successors:
            settings = self._lifetime.settings
            if self._is_stopped:
                raise ClosedError("the client is closed")
            if settings.state_file:
                raise InputError(
                    f"the state file {settings.state_file} belongs to the parent process: connect "
                    "after the fork, with a state_file for each process"
                )
            # A publish need not wait for the connection, nor fail without it.
            new = Bridge(dataclasses.replace(settings, wait=False))
            new._awaits_dial = settings.wait
            if self._successors.setdefault(pid, new) is not new:
                new.close(None)
        return self._successors[pid]

    def run(self, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
        async def call() -> T:
            if self._awaits_dial:
                await self._lifetime.first_dial()
                self._awaits_dial = False
            return await function(*arguments)

        return self._run(call)

    def wait_for_room(self, priority: int) -> bool:
        """False if this caller must not wait, and so has to use the reserve."""
        if self._is_inside or self._log.is_current or self._interrupts_a_call:
            return False
        self._run(lambda: self.driver.room(priority))
        return True

    def close(self, failure: BaseException | None) -> None:
        if self.driver.is_inherited:
            self._is_stopped = True
            if successor := self._successors.get(os.getpid()):
                successor.close(failure)
        elif not (self._is_stopped or sys.is_finalizing()):
            self._check_caller()
            try:
                if not self._lifetime.is_closed:
                    self._run(lambda: self._lifetime.close(failure))
                self._lifetime.check_for_crash()
            finally:
                self._stop()

    @property
    def _is_inside(self) -> bool:
        return self._thread.is_current or self.driver.is_reentered

    @property
    def _interrupts_a_call(self) -> bool:
        return threading.get_ident() in list(self._callers.values())

    def _check_caller(self) -> None:
        self.driver.check_caller()
        if self._thread.is_current:
            raise InputError(
                "this runs in the client's own thread, as on_gap does, and would wait for itself: "
                "only publish here, and hand the rest to another thread"
            )

    def _run(self, function: Callable[[], Awaitable[T]]) -> T:
        self._check_caller()
        if self._lifetime.is_closed:
            raise ClosedError("the client is closed")
        return cast(T, self._wait_for(function))

    def _wait_for(self, function: Callable[[], Any]) -> Any:
        answer: queue.SimpleQueue[asyncio.Task[Any] | None] = queue.SimpleQueue()
        loop, started = self._thread.loop, []

        def start() -> None:
            # The caller's context may say that it is in trio.
            started.append(task := loop.create_task(function(), context=contextvars.Context()))
            self._tasks.add(task)
            task.add_done_callback(finish)

        def finish(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                task.exception()  # Or asyncio would log it, if the caller is gone.
            answer.put(None if task.cancelled() else task)

        try:
            self._callers[answer] = threading.get_ident()
            task = self._thread.receive(answer) if self._schedule(start) else None
        except BaseException:
            self._schedule(lambda: [each.cancel() for each in started])
            raise
        finally:
            self._callers.pop(answer, None)
        if task is None:
            raise ClosedError("the client is closed")
        return task.result()

    def _schedule(self, function: Callable[[], object]) -> bool:
        with contextlib.suppress(RuntimeError):  # The loop has just been closed.
            return not self._is_stopped and bool(self._thread.loop.call_soon_threadsafe(function))
        return False

    def _stop(self) -> None:
        async def end_calls() -> None:
            if others := self._tasks - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others)
            await self._lifetime.stop()

        with contextlib.suppress(ClosedError):
            self._wait_for(end_calls)
        self._is_stopped = True
        for answer in list(self._callers):
            answer.put(None)
        self._thread.stop()
        self._log.stop()
        process.guard_against_terminate()


def documented_as(twin: type) -> Callable[[type[T]], type[T]]:
    """Give a class's public methods and properties the docstrings of its twin's."""

    def document(kind: type[T]) -> type[T]:
        for name, member in vars(kind).items():
            if not name.startswith("_"):
                member.__doc__ = getattr(twin, name).__doc__
        return kind

    return document
