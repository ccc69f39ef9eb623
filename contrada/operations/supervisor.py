"""Brokers as child processes: started together, restarted when they die, and never orphaned.

Each child ends when its standard input closes, which the kernel sees to however we die. Each has a
session of its own, so that Ctrl-C reaches only us, and a stop is never mistaken for a crash.
"""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import trio

from contrada.errors import StartupError
from contrada.operations.readiness import wait_until_linked
from contrada.protocol.address import Address
from contrada.topology.hosts import is_wildcard
from contrada.topology.model import Cluster

_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 10.0
_STEADY_SECONDS = 30.0
_STOP_SECONDS = 5.0


@asynccontextmanager
async def supervise(
    path: str, cluster: Cluster, names: Iterable[str], say: Callable[[str], None]
) -> AsyncIterator[dict[str, Address]]:
    """Run these brokers of the file. Enters, with their addresses, once they are linked."""
    children = [_Child(path, name, say) for name in names]
    async with trio.open_nursery() as nursery:
        for child in children:
            nursery.start_soon(child.keep_running)
        for child in children:
            await child.has_started.wait()
        addresses = {child.name: child.address for child in children if child.address}
        await wait_until_linked(cluster, addresses, say)
        for child in children:
            child.is_quiet = False
        yield addresses
        nursery.cancel_scope.cancel()


class _Child:
    def __init__(self, path: str, name: str, say: Callable[[str], None]) -> None:
        self.name = name
        self.address: Address | None = None
        self.has_started = trio.Event()
        self.is_quiet = True
        """While the cluster starts, failed dials are expected and not worth showing."""
        self._say = say
        self._last_line = ""
        # -P keeps a user's own yaml.py or trio.py, in the working directory, from being imported.
        self._command = [sys.executable, "-P", "-m", "contrada", "broker", os.path.abspath(path)]
        self._command += ["--name", name, "--supervised"]

    async def keep_running(self) -> None:
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            started_at = trio.current_time()
            ending = _describe_ending(await self._run_once())
            if not self.has_started.is_set():
                reason = self._last_line.removeprefix("error: ") or f"it {ending}"
                if not reason.startswith(f"{self.name} "):
                    reason = f"{self.name} cannot start: {reason}"
                raise StartupError(f"broker {reason}")
            if trio.current_time() - started_at > _STEADY_SECONDS:
                backoff = _FIRST_BACKOFF_SECONDS
            self._say(f"broker {self.name} {ending}; restarting it in {backoff:g}s")
            await trio.sleep(backoff)
            backoff = min(backoff * 2, _LONGEST_BACKOFF_SECONDS)

    async def _run_once(self) -> int:
        process = await trio.lowlevel.open_process(
            self._command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
        )
        assert process.stdin is not None
        assert process.stderr is not None
        try:
            rest = b""
            async for data in process.stderr:
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    self._hear(line.decode(errors="replace"))
            return await process.wait()
        finally:
            with trio.CancelScope(shield=True):
                process.terminate()
                with trio.move_on_after(_STOP_SECONDS):
                    await process.wait()
                process.kill()
                await process.wait()
                await process.stdin.aclose()
                await process.stderr.aclose()

    def _hear(self, line: str) -> None:
        if line == "ready":
            self.has_started.set()
            return
        self._last_line = line
        if line.startswith(f"broker {self.name} listens on "):
            host, port = Address.parse(line.rpartition(" ")[2])
            if is_wildcard(host):
                host = "::1" if ":" in host else "127.0.0.1"
            self.address = Address(host, port)
        if not self.is_quiet or line.startswith("warning:"):
            self._say(f"[{self.name}] {line}")


def _describe_ending(code: int) -> str:
    if code >= 0:
        return f"exited with {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"
