"""Rows about the default, which syncs each event before it is acknowledged, beside JetStream."""

import os
import statistics
import tempfile
import time

import psutil

from benchmarks.compare.bench import Bench, Side, compare, cpu, p50, p99, rate
from benchmarks.compare.results import Line, at_least, at_most
from benchmarks.compare.workload import Workload

# Slow enough that a server which syncs each event alone builds up no queue.
PACED = Workload(pace="paced", paced_per_second=200, flushed=True)
BARE_SYNCS = 3
EVENT_BYTES = 200


def _sides(bench: Bench, workload: Workload) -> list[Side]:
    ours = bench.contrada(workload, server=bench.chain(1, bench.disk))
    return [ours, *(bench.jetstream(workload, is_synced) for is_synced in (False, True))]


def _file_system(bench: Bench) -> str:
    mounts = [m for m in psutil.disk_partitions(True) if bench.disk.is_relative_to(m.mountpoint)]
    return max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype


def data_dir(bench: Bench):
    flushed = Workload(flushed=True)
    ours, *peers = _sides(bench, flushed)
    in_memory = bench.contrada(flushed, "`data_dir: none`")
    bench.race(ours, *peers, in_memory, seconds=1.5)
    work = f"One to one on {_file_system(bench)}"
    yield compare(work, "events/s", rate, ours, peers[0], at_least(8))
    yield compare(work, "events/s", rate, ours, peers[1])
    yield compare(work, "events/s", rate, ours, in_memory, at_least(0.5))
    yield compare("Broker CPU", "µs/event", cpu, ours, peers[0])


def _bare_sync_ms(bench: Bench) -> float:
    """The median time to append an event's worth and sync it, at the pace of the events."""
    times = []
    with tempfile.NamedTemporaryFile("ab", buffering=0, dir=bench.disk) as file:
        for _ in range(int(bench.seconds(0.5) * PACED.paced_per_second)):
            time.sleep(1 / PACED.paced_per_second)
            began = time.monotonic()
            file.write(bytes(EVENT_BYTES))
            os.fdatasync(file.fileno())
            times.append(time.monotonic() - began)
    return statistics.median(times) * 1e3


def disk_latency(bench: Bench):
    ours, *peers = _sides(bench, PACED)
    in_memory = bench.contrada(PACED)
    syncs = []
    bench.race(
        ours, in_memory, *peers, seconds=2, each_run=lambda: syncs.append(_bare_sync_ms(bench))
    )
    yield Line("A bare append and `fdatasync`, p50", "ms", syncs)
    allowed = [
        latency + BARE_SYNCS * sync
        for latency, sync in zip(in_memory.figures(p50), syncs, strict=True)
    ]
    work, other = "Latency at 200 events/s, p50", f"`data_dir: none`, plus {BARE_SYNCS} bare syncs"
    yield Line(work, "ms", ours.figures(p50), other, allowed, at_most(1))
    for name, figure in [("p50", p50), ("p99", p99)]:
        for peer in peers:
            yield compare(f"Latency at 200 events/s, {name}", "ms", figure, ours, peer)


def disk_lone(bench: Bench):
    ours, *peers = _sides(bench, Workload(pace="lone", flushed=True))
    bench.race(ours, *peers)
    for peer in peers:
        yield compare(
            "Publish, wait for the acknowledgement, publish", "events/s", rate, ours, peer
        )
