"""Rows about the simulator. Each is one run of `benchmarks.simulator`, in a process of its own."""

import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from benchmarks.compare.bench import Bench
from benchmarks.compare.results import Line, at_most
from benchmarks.compare.workers import ROOT

KDL = ROOT.parent / "shared" / "data" / "topologies" / "Kdl.gml"
MAX_SECONDS = 900
MAX_MEMORY_MB = 10_000


class StoppedError(Exception):
    pass


def kdl(bench: Bench):
    subscriptions = events = bench.size(10_000, 200)
    work = f"Kdl's 754 brokers, {subscriptions:,} subscriptions, {events:,} events"
    time_line = Line(work, "s", [], target=at_most(30, is_ratio=False))
    memory_line = Line(f"{work}, peak memory", "MB", [])
    if KDL.exists():
        _measure(time_line, memory_line, KDL, subscriptions, events)
    else:
        time_line.why_not_run = memory_line.why_not_run = "`../shared/data/topologies/Kdl.gml`"
    yield from (time_line, memory_line)


def many_brokers(bench: Bench):
    brokers = subscriptions = bench.size(10_000, 200)
    events = bench.size(1000, 100)
    work = f"{brokers:,} brokers, {subscriptions:,} subscriptions, {events:,} events"
    time_line = Line(work, "s", [], target=at_most(600, is_ratio=False))
    memory_line = Line(f"{work}, peak memory", "MB", [], target=at_most(8000, is_ratio=False))
    _measure(time_line, memory_line, brokers, subscriptions, events)
    yield from (time_line, memory_line)


def _measure(
    time_line: Line, memory_line: Line, graph: object, subscriptions: int, events: int
) -> None:
    options = ["--json", f"--subscriptions={subscriptions}", f"--events={events}"]
    try:
        run = json.loads(_run_capped("benchmarks.simulator", str(graph), *options))
    except StoppedError as error:
        time_line.why_stopped = memory_line.why_stopped = str(error)
        return
    if run["Missed"] or run["Duplicated"] or not run["Delivered"]:
        raise SystemExit(f"the simulated deliveries were not exact: {run}")
    time_line.ours, memory_line.ours = [run["Seconds"]], [run["Peak MB"]]


def _run_capped(*arguments: str) -> bytes:
    """Run a module and return its output, or end it at a cap and raise StoppedError."""
    deadline = time.monotonic() + MAX_SECONDS
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            while process.returncode is None:
                if time.monotonic() > deadline:
                    raise StoppedError(f"{MAX_SECONDS:,} s")
                if psutil.Process(process.pid).memory_info().rss > MAX_MEMORY_MB * 1e6:
                    raise StoppedError(f"{MAX_MEMORY_MB:,} MB")
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=0.5)
        finally:
            process.kill()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return output
