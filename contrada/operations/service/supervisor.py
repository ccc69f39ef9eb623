"""Brokers as child processes: started together, restarted when they die, and never orphaned.

- A child is sent the file's text on its standard input. So one that restarts runs what is in force,
  whatever has since become of the file on disk.
- It drains and ends when that input closes, which the kernel sees to however we die. Unlike a
  signal, that is never taken for a second order by one that systemd has already told to stop.
- It has a session of its own, so Ctrl-C reaches only us, and a stop is never taken for a crash.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator

import trio

from contrada.errors import StartupError
from contrada.operations.service.assignment import Assignment
from contrada.operations.service.logs import logger, read_entry, repeat
from contrada.operations.service.readiness import wait_until_linked
from contrada.operations.service.systemd import NOTIFY_VARIABLE
from contrada.protocol.address import Address
from contrada.protocol.hosts import own_way_to

_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 10.0
_STEADY_SECONDS = 30.0
# Beyond a broker's drain_timeout, for closing its connections and its log.
_STOP_MARGIN_SECONDS = 10.0


@contextlib.asynccontextmanager
async def supervise(assignment: Assignment) -> AsyncIterator["Supervisor"]:
    """Leaving kills the brokers that have not been drained."""
    async with trio.open_nursery() as nursery:
        yield Supervisor(assignment, nursery)
        nursery.cancel_scope.cancel()


class Supervisor:
    def __init__(self, assignment: Assignment, nursery: trio.Nursery) -> None:
        self.assignment = assignment
        self._nursery = nursery
        self._children: dict[str, _Child] = {}

    async def start(self) -> dict[str, Address]:
        """Start the brokers, and return their addresses once they are linked."""
        self._start_missing(at_startup=True)
        children = list(self._children.values())
        for child in children:
            await child.has_tried.wait()
            if child.failure:
                await self.drain()
                raise StartupError(child.failure)
        addresses = {child.name: child.address for child in children if child.address}
        await wait_until_linked(self.assignment.cluster, addresses)
        for child in children:
            child.is_quiet = False
        return addresses

    async def change_to(self, assignment: Assignment) -> None:
        # These need their links to hand over, so the rest keep the old file until then.
        await self._drain([name for name in self._children if name not in assignment.clusters])
        self.assignment = assignment
        for child in self._children.values():
            child.reload(assignment)
        self._start_missing(at_startup=False)

    async def drain(self) -> None:
        await self._drain(list(self._children))

    def _start_missing(self, *, at_startup: bool) -> None:
        for name in self.assignment.clusters:
            if name not in self._children:
                child = self._children[name] = _Child(name, self.assignment, at_startup)
                self._nursery.start_soon(child.keep_running)

    async def _drain(self, names: list[str]) -> None:
        for name in names:
            self._children[name].stop()
        for name in names:
            await self._children[name].has_ended.wait()
            del self._children[name]


class _Child:
    def __init__(self, name: str, assignment: Assignment, at_startup: bool) -> None:
        self.name = name
        self.address: Address | None = None
        self.has_tried = trio.Event()
        self.has_ended = trio.Event()
        self.failure: str | None = None
        """Why it did not start with the cluster. One that is added later is retried instead."""
        self.is_quiet = at_startup
        """While the cluster starts, failed dials are expected and not worth showing."""
        self._must_start = at_startup
        self._assignment = assignment
        self._changed = trio.Event()
        self._stopping = trio.Event()
        self._last_error = ""

    def reload(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._changed.set()

    def stop(self) -> None:
        self._stopping.set()

    async def keep_running(self) -> None:
        """Run the broker, and restart it after a growing pause whenever it dies."""
        backoff = _FIRST_BACKOFF_SECONDS
        while not self._stopping.is_set():
            started_at = trio.current_time()
            ending = await self._run_once()
            if self._stopping.is_set():
                break
            if self._must_start:
                reason = self._last_error or f"it {ending}"
                if not reason.startswith(f"{self.name} "):
                    reason = f"{self.name} cannot start: {reason}"
                self.failure = f"broker {reason}"
                break
            if trio.current_time() - started_at > _STEADY_SECONDS:
                backoff = _FIRST_BACKOFF_SECONDS
            logger.warning("broker %s %s; restarting it in %gs", self.name, ending, backoff)
            with trio.move_on_after(backoff):
                await self._stopping.wait()
            backoff = min(backoff * 2, _LONGEST_BACKOFF_SECONDS)
        self.has_tried.set()
        self.has_ended.set()

    async def _run_once(self) -> str:
        """Returns how it ended."""
        try:
            process = await self._spawn()
        except OSError as error:
            return f"could not be run ({error.strerror})"
        assert process.stdin is not None
        assert process.stderr is not None
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_versions, process.stdin)
                nursery.start_soon(self._stop_when_told, process)
                rest = b""
                async for data in process.stderr:
                    *lines, rest = (rest + data).split(b"\n")
                    for line in lines:
                        self._read_log_line(line.decode(errors="replace"))
                code = await process.wait()
                nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                process.kill()
                await process.wait()
                await process.stdin.aclose()
                await process.stderr.aclose()
        return _describe_ending(code)

    async def _spawn(self) -> trio.Process:
        path = os.path.abspath(self._assignment.path)
        # -P keeps a user's own yaml.py or trio.py, in the working directory, from being imported.
        command = [sys.executable, "-P", "-m", "contrada", "broker", path, "--name", self.name]
        return await trio.lowlevel.open_process(
            [*command, "--supervised", "--log-format", "json"],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            env={key: value for key, value in os.environ.items() if key != NOTIFY_VARIABLE},
        )

    async def _send_versions(self, pipe: trio.abc.SendStream) -> None:
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while True:
                self._changed = trio.Event()
                await pipe.send_all(json.dumps(self._assignment.text).encode() + b"\n")
                await self._changed.wait()

    async def _stop_when_told(self, process: trio.Process) -> None:
        assert process.stdin is not None
        await self._stopping.wait()
        await process.stdin.aclose()
        limits = self._assignment.clusters[self.name].brokers[self.name].limits
        await trio.sleep(timeout := limits.drain_timeout + _STOP_MARGIN_SECONDS)
        logger.error("broker %s has not stopped after %g s, and is killed", self.name, timeout)
        process.kill()

    def _read_log_line(self, line: str) -> None:
        if line == "ready":
            self._must_start = False
            self.has_tried.set()
            return
        entry = read_entry(line, self.name)
        if entry.get("retired"):
            self.stop()
        if "url" in entry:
            host, port = Address.parse(entry["url"])
            self.address = Address(own_way_to(host), port)
        if self._must_start and entry["level"] == "error":
            self._last_error = entry["message"]
        elif not self.is_quiet or entry["level"] != "info" or "dashboard" in entry:
            repeat(entry)


def _describe_ending(code: int) -> str:
    if code >= 0:
        return f"exited with {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"
