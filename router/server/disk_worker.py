"""A thread that does one log's jobs, in order, so that the broker never waits for a disk.

`trio.to_thread` would take several turns of the scheduler for each job, which is longer than a
sync on a good disk. Here the thread gets a job at once, and its answer is handled in one turn.
"""

import queue
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import trio

T = TypeVar("T")


class DiskWorker:
    def __init__(self, nursery: trio.Nursery) -> None:
        """Once the nursery is cancelled, it finishes the job in hand and drops the others."""
        self._jobs = queue.SimpleQueue[tuple[Callable[[], Any], Callable[[Any], object]] | None]()
        self._token = trio.lowlevel.current_trio_token()
        self._has_ended = False
        self._failure, failures = trio.open_memory_channel[BaseException](1)
        nursery.start_soon(self._watch, failures)
        limiter = trio.CapacityLimiter(1)
        nursery.start_soon(partial(trio.to_thread.run_sync, self._work, limiter=limiter))

    def submit(self, job: Callable[[], T], then: Callable[[T], object]) -> None:
        """`then` is called in trio's thread. What either of them raises ends the nursery."""
        self._jobs.put((job, then))

    async def run(self, job: Callable[[], T]) -> T:
        """Wait for a job. What it raises is raised here."""
        answer, answers = trio.open_memory_channel[T | Exception](1)
        self.submit(partial(_result_or_error, job), answer.send_nowait)
        if isinstance(result := await answers.receive(), Exception):
            raise result
        return result

    def _work(self) -> None:
        while (taken := self._jobs.get()) and not self._has_ended:
            job, then = taken
            self._token.run_sync_soon(self._hand_back, then, job())

    def _hand_back(self, then: Callable[[T], object], result: T) -> None:
        if self._has_ended:
            return
        try:
            then(result)
        except BaseException as error:  # trio would take it for a fault of its own.
            self._has_ended = True
            self._failure.send_nowait(error)

    async def _watch(self, failures: trio.MemoryReceiveChannel[BaseException]) -> None:
        try:
            raise await failures.receive()
        finally:
            self._has_ended = True
            self._jobs.put(None)


def _result_or_error(job: Callable[[], T]) -> T | Exception:
    try:
        return job()
    except Exception as error:
        return error
