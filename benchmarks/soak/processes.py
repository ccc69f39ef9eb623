"""The brokers and the client processes: starting, signalling, measuring and ending them."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import Counter

import psutil

from benchmarks.soak import cast
from benchmarks.soak.plan import (
    BROKERS,
    FORKS,
    LINKS,
    MAX_AGE_SECONDS,
    MAX_SIZE_PER_RATE,
    PATIENCE_SECONDS,
    SIZE_BOUND_BROKERS,
    Board,
    Plan,
)

# Below those that the system hands out, one of which might be taken while its broker is dead.
PORTS = range(20_000, 30_000)
LOG_AGE_SECONDS = 10


class RunError(Exception):
    """The run cannot go on."""


class Processes:
    """Leaving the block ends them all."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._cluster_file = plan.folder / "cluster.yaml"
        self.board = Board(dict(zip(BROKERS, _free_addresses(len(BROKERS)), strict=True)))
        self._brokers: dict[str, subprocess.Popen] = {}
        self._clients = {}
        self._starts: Counter[str] = Counter()
        self._starting: set[str] = set()

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_) -> None:
        for client in self._clients.values():
            if client.exitcode != 0:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(client.pid, signal.SIGKILL)
                client.kill()
            client.join()
        for name in list(self._brokers):
            self.kill(name)

    def start_all(self) -> None:
        self._cluster_file.write_text(json.dumps(self._cluster(), indent=1))
        for name in BROKERS:
            self.start(name)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.is_any_starting():
            self.check()
            if time.monotonic() > deadline:
                raise RunError(f"the brokers were not ready after {PATIENCE_SECONDS} s")
            time.sleep(0.05)
        # A subscription that seems older than a log gets a gap, and delays make it seem older.
        time.sleep(min(LOG_AGE_SECONDS, self._plan.seconds / 4))
        for name in cast.ROLES:
            client = FORKS.Process(target=cast.run_role, args=(name, self._plan, self.board))
            client.start()
            self._clients[name] = client

    def start(self, name: str) -> None:
        command = [sys.executable, "-m", "contrada", "broker", self._cluster_file, "--name", name]
        with (self._plan.folder / f"{name}.log").open("a") as log:
            self._brokers[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        self._starts[name] += 1
        self._starting.add(name)

    def is_any_starting(self) -> bool:
        self._starting = {
            name
            for name in self._starting
            if self._log_of(name).splitlines().count("ready") < self._starts[name]
        }
        return bool(self._starting)

    def kill(self, name: str) -> None:
        broker = self._brokers.pop(name)
        broker.kill()
        broker.wait()

    def freeze(self, name: str) -> None:
        os.kill(self._process_ids()[name], signal.SIGSTOP)

    def thaw(self, name: str) -> None:
        os.kill(self._process_ids()[name], signal.SIGCONT)

    def check(self) -> None:
        codes = {name: broker.poll() for name, broker in self._brokers.items()}
        codes |= {name: client.exitcode or None for name, client in self._clients.items()}
        for name, code in codes.items():
            if code is not None:
                raise RunError(f"{name} ended by itself, with {code}: see {name}.log")

    def have_ended(self, roles) -> bool:
        self.check()
        return all(self._clients[name].exitcode == 0 for name in roles)

    def with_tracebacks(self) -> list[str]:
        return [name for name in (*self._clients, *BROKERS) if "Traceback" in self._log_of(name)]

    def measure(self) -> dict[str, dict[str, int]]:
        """Of those that are alive."""
        measures = {}
        for name, process_id in self._process_ids().items():
            with contextlib.suppress(psutil.Error, FileNotFoundError):
                process, folder = psutil.Process(process_id), self._plan.folder / "data" / name
                measures[name] = {
                    "memory_bytes": process.memory_info().rss,
                    "descriptors": process.num_fds(),
                    "disk_bytes": sum(file.stat().st_size for file in folder.iterdir()),
                }
                if name in self.board.objects:
                    measures[name]["objects"] = self.board.objects[name].value
        return measures

    def _process_ids(self) -> dict[str, int]:
        return {name: each.pid for name, each in (self._brokers | self._clients).items()}

    def _log_of(self, name: str) -> str:
        path = self._plan.folder / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def _cluster(self) -> dict[str, object]:
        urls = self.board.urls
        brokers = {name: {"address": urls[name], "data_dir": f"data/{name}"} for name in BROKERS}
        max_size = int(MAX_SIZE_PER_RATE * max(self._plan.events_per_second, 1000))
        for name in SIZE_BOUND_BROKERS:
            brokers[name]["retention"] = {"max_size": max_size}
        return {
            "cluster": "soak",
            "retention": {"max_age": MAX_AGE_SECONDS},
            "brokers": brokers,
            "links": [{"between": ends, "cost": cost} for *ends, cost in LINKS],
        }


def _free_addresses(count: int) -> list[str]:
    addresses = []
    for port in random.sample(PORTS, len(PORTS)):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            addresses.append(f"127.0.0.1:{port}")
        if len(addresses) == count:
            return addresses
    raise RunError(f"fewer than {count} ports from {PORTS.start} to {PORTS.stop} are free")
