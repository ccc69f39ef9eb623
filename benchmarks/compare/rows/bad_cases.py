"""Each bad case at two sizes, ten times apart. Quadratic work would cost 100 times as much."""

import statistics

from benchmarks.compare.bench import Bench, Side, compare
from benchmarks.compare.results import Line, at_most
from benchmarks.compare.rows.filters import seconds_until_in_force
from benchmarks.compare.workers import bystander
from benchmarks.compare.workload import Workload

FLAT = at_most(3)
LINEAR = at_most(15)
TRIAL_SECONDS = 0.5


def _microseconds(trial) -> float:
    return 1e6 / trial.events_per_second


def _race(bench: Bench, field: str, size: int, noun: str, **fixed) -> list[Side]:
    sides = [
        bench.contrada(Workload(**{field: each}, **fixed), f"{each:,} {noun}")
        for each in (size, size // 10)
    ]
    bench.race(*sides, seconds=TRIAL_SECONDS)
    return sides


def _event_line(work: str, large: Side, small: Side, target) -> Line:
    return compare(work.format(large.name), "µs/event", _microseconds, large, small, target)


def _family(bench: Bench, family: str, size: int, work: str, target):
    large, small = _race(bench, "filters", size, "filters", family=family)
    yield _event_line(work, large, small, target)
    line = Line(f"{work.format(large.name)}, until in force", "s", [], small.name, [], LINEAR)
    for _ in range(bench.runs):
        line.ours.append(seconds_until_in_force(size, brokers=2, family=family))
        line.theirs.append(seconds_until_in_force(size // 10, brokers=2, family=family))
    yield line


def shapes(bench: Bench):
    many, fewer = (bench.contrada(Workload(shapes=n), f"{n:,} shapes") for n in (10_000, 1000))
    one = bench.contrada(name="one shape")
    bench.race(many, fewer, one, seconds=TRIAL_SECONDS)
    yield _event_line("Events of {}", many, fewer, FLAT)
    yield _event_line("Events of {}", many, one, FLAT)


def payloads(bench: Bench):
    yield _event_line("Payloads of {}", *_race(bench, "payload_bytes", 10**6, "bytes"), LINEAR)


def lone(bench: Bench):
    sides = _race(bench, "filters", bench.size(10_000, 1000), "filters", pace="lone")
    yield _event_line("A lone event per batch, at {}", *sides, FLAT)


def hot_value(bench: Bench):
    return _family(bench, "hot", bench.size(10_000, 2000), "{} that share one equality", FLAT)


def no_index(bench: Bench):
    return _family(bench, "opaque", bench.size(2000, 500), "{} that no index serves", LINEAR)


def churn(bench: Bench):
    size, streams, changes_ms = bench.size(10_000, 2000), [], ([], [])
    for count in (size, size // 10):
        workload = Workload(filters=count, advertised=True, pace="paced")
        stream = bench.contrada(workload, server=bench.chain(2)).stream
        streams.append((stream, bench.row.enter_context(bystander(stream.server, "churn"))))
    for _ in range(bench.runs):
        for (stream, churner), figures in zip(streams, changes_ms, strict=True):
            churner.ask(start=True)
            stream.trial(int(TRIAL_SECONDS * workload.paced_per_second))
            figures.append(statistics.mean(churner.ask()["seconds"]) * 1e3)
    work = f"Churn: subscribe and close, among {size:,} filters"
    yield Line(work, "ms", changes_ms[0], f"{size // 10:,} filters", changes_ms[1], FLAT)
