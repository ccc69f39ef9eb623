"""Rows about an origin with mirrors, beside one without and a replicated JetStream stream."""

from benchmarks.compare.bench import Bench, Side, compare, cpu, p50, p99, rate
from benchmarks.compare.results import at_least
from benchmarks.compare.workload import Workload


def _others(bench: Bench, workload: Workload) -> list[Side]:
    alone = bench.contrada(workload, "No mirror", server=bench.chain(1, bench.disk))
    return [alone, bench.replicated_jetstream(workload)]


def throughput(bench: Bench):
    flushed = Workload(flushed=True)
    one, two = bench.mirrored(flushed, 1), bench.mirrored(flushed, 2)
    alone, jetstream = _others(bench, flushed)
    bench.race(one, two, alone, jetstream, seconds=1.5)
    for work, ours in [("One to one, one mirror", one), ("One to one, two mirrors", two)]:
        yield compare(work, "events/s", rate, ours, alone, at_least(0.5))
        yield compare(work, "events/s", rate, ours, jetstream, at_least(3))
    for other in (alone, jetstream):
        yield compare("CPU of all brokers, one mirror", "µs/event", cpu, one, other)


def latency(bench: Bench):
    paced = Workload(pace="paced", paced_per_second=100, flushed=True)
    ours, others = bench.mirrored(paced, 1), _others(bench, paced)
    bench.race(ours, *others, seconds=2.5)
    for name, figure in [("p50", p50), ("p99", p99)]:
        for other in others:
            yield compare(f"Latency at 100 events/s, one mirror, {name}", "ms", figure, ours, other)


def lone(bench: Bench):
    workload = Workload(pace="lone", flushed=True)
    ours, others = bench.mirrored(workload, 1), _others(bench, workload)
    bench.race(ours, *others)
    work = "Publish, wait for the acknowledgement, publish, one mirror"
    for other in others:
        yield compare(work, "events/s", rate, ours, other)
