"""Rows about the default, which syncs each event before it is acknowledged, beside JetStream."""

import psutil

from benchmarks.compare.bench import Bench, Side, compare, cpu, p50, p99, rate
from benchmarks.compare.results import at_least
from benchmarks.compare.workload import Workload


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
    for peer in peers:
        yield compare(work, "events/s", rate, ours, peer)
    yield compare(work, "events/s", rate, ours, in_memory, at_least(0.5))
    yield compare("Broker CPU", "µs/event", cpu, ours, peers[0])


def disk_latency(bench: Bench):
    """Slow enough that a server which syncs each event alone builds up no queue."""
    ours, *peers = _sides(bench, Workload(pace="paced", paced_per_second=200, flushed=True))
    bench.race(ours, *peers, seconds=2.5)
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
