"""The ways in which a source is published. Each ends with all its events acknowledged."""

import os
import signal
import time
from collections.abc import Callable

import anyio

from benchmarks.soak.actor import Actor
from benchmarks.soak.plan import SOURCES
from benchmarks.soak.workload import event_of, new_selection

TICK_SECONDS = 0.1
# A source that was held up makes up for this much time, and no more.
BACKLOG_SECONDS = 2


class Publisher(Actor):
    def __init__(self, source: int, *shared) -> None:
        super().__init__(f"source-{source}", *shared)
        self.source = source
        self._due_at = time.monotonic()

    async def stay(self, brokers: tuple[str, ...]) -> None:
        """One client throughout. With several brokers, it moves when its own fails."""
        async with self.connect(brokers) as client:
            await self._publish(client, lambda: self.is_ending)
            await client.flush()

    async def advertise_anew(self, brokers: tuple[str, ...]) -> None:
        """Each stretch of events has an advertisement of its own, which routes must follow."""
        async with self.connect(brokers) as client:
            while not self.is_ending:
                promise = f"source = {self.source} AND number >= {self.board.begun[self.source]}"
                async with client.advertise(promise):
                    self.tally["advertisements"] += 1
                    await self._publish(client, self.after(4))

    async def change_identity(self) -> None:
        """Short-lived clients, to fill whatever remembers publishers."""
        while not self.is_ending:
            async with self.connect() as client:
                await self._publish(client, self.after(0.2))
                await client.flush()

    async def move_with_state_file(self) -> None:
        """Leaves without waiting for acknowledgements, and comes back at any broker."""
        while not self.is_ending:
            state_file = self.state_file("publishers")
            async with self.connect(state_file=state_file, close_timeout=0) as client:
                await self._publish(client, self.after(10))
        await self._flush_state_file("publishers")

    def crash_with_state_file(self) -> None:
        """One process after another, each killed with its connection open. Call it in no loop."""
        while not self.is_ending:
            self.chance.seed(self.chance.random())
            if (child := os.fork()) == 0:
                anyio.run(self._publish_and_crash, backend="trio")
            if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
                raise RuntimeError("a client failed before it could be killed")
            self._due_at = time.monotonic()
            self.tally["clients_killed"] += 1
        anyio.run(self._flush_state_file, "crashers", backend="trio")

    async def _publish_and_crash(self) -> None:
        async with self.connect(state_file=self.state_file("crashers")) as client:
            await client.advertise(f"source = {self.source}")
            await client.advertise(new_selection(self.chance).text)
            await client.subscribe(new_selection(self.chance).text)
            await self._publish(client, self.after(4))
            os.kill(os.getpid(), signal.SIGKILL)

    async def _flush_state_file(self, process: str) -> None:
        async with self.connect(state_file=self.state_file(process)) as client:
            await client.flush()

    async def _publish(self, client, is_over: Callable[[], bool]) -> None:
        """Returns straight after a burst, while that is still unacknowledged."""
        begun, pause_seconds = self.board.begun, SOURCES / self.plan.events_per_second
        while True:
            await anyio.sleep(TICK_SECONDS)
            now = time.monotonic()
            backlog_seconds = 0 if self.board.is_anyone_far_behind() else BACKLOG_SECONDS
            self._due_at = max(self._due_at, now - backlog_seconds)
            while self._due_at < now:
                self._due_at += pause_seconds
                attributes, payload, priority = event_of(self.source, begun[self.source])
                begun[self.source] += 1
                await client.publish(attributes, payload, priority=priority)
            if is_over():
                return
