"""Rows about many filters: matching them, spreading them and removing them."""

import json
import subprocess
import sys

from benchmarks.compare import servers
from benchmarks.compare.bench import Bench, Side, compare, cpu, memory, rate
from benchmarks.compare.results import Line, at_least, at_most
from benchmarks.compare.workers import ROOT, Stream, bystander
from benchmarks.compare.workload import OTHER_TERMS, PRICE_TERMS, SYMBOL_TERMS, Workload

CHECKED_EVENTS = 500
SETTLING_EVENTS = 150_000
SCALED_FAMILIES = {
    "bands": ("an equality and one range", 1.5),
    "alerts": ("two ranges, one open-ended, that rarely match", 2),
    "varied": (f"of {len(SYMBOL_TERMS) * len(PRICE_TERMS) * len(OTHER_TERMS)} shapes", 3),
}


def broker_cpu(bench: Bench):
    together = bench.contrada(Workload(filters=100))
    separate = bench.contrada(Workload(filters=100, separate=True))
    activemq = bench.activemq()
    activemq.name += ", no selector"
    bench.race(together, activemq, separate)
    for form, ours in [("one subscription", together), ("separate subscriptions", separate)]:
        work = f"Broker CPU at 100 filters, as {form}"
        yield compare(work, "µs/event", cpu, ours, activemq, at_most(1 / 3))


def selectors(bench: Bench):
    count = bench.size(10_000, 1000)
    workload = Workload(filters=count, separate=True)
    together, separate = bench.contrada(Workload(filters=count)), bench.contrada(workload)
    activemq = bench.activemq(workload)
    bench.race(together, activemq, separate)
    for form, ours, times in [
        ("one subscription", together, 200),
        ("separate subscriptions", separate, 150),
    ]:
        work = f"{count:,} selectors, as {form}"
        yield compare(work, "events/s", rate, ours, activemq, at_least(times))


def _settle(bench: Bench, side: Side, rounds: int) -> None:
    """An index packs each part once events have come by. The usual warm-up is too short."""
    for _ in range(rounds):
        side.stream.trial(bench.size(SETTLING_EVENTS, SETTLING_EVENTS // 10))


def scale(bench: Bench):
    count = bench.size(100_000, 5000)
    for family, (shape, most) in SCALED_FAMILIES.items():
        many = bench.contrada(Workload(filters=count, family=family))
        few = bench.contrada(Workload(filters=100, family=family), "100 filters")
        _settle(bench, many, rounds=2)
        bench.race(many, few)
        work = f"Broker CPU at {count:,} filters: {shape}"
        yield compare(work, "µs/event", cpu, many, few, at_most(most))


def million(bench: Bench):
    count = bench.size(1_000_000, 10_000)
    # A full log would take more memory the faster the broker is.
    server = bench.row.enter_context(servers.contrada(retention={"max_size": "16MiB"}))
    ours = bench.contrada(Workload(filters=count), server=server)
    _settle(bench, ours, rounds=8)
    bench.race(ours)
    work = f"{count:,} filters on one broker"
    yield Line(work, "events/s", ours.figures(rate), target=at_least(20_000, is_ratio=False))
    peak = [max(ours.figures(memory))]
    yield Line(f"{work}: its memory", "MB", peak, target=at_most(700, is_ratio=False))


def index(bench: Bench):
    command = [bench.index_python, "-m", "benchmarks.indexes", "--json", "--runs", str(bench.runs)]
    command += ["--filters", str(bench.size(100_000, 2000))]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    for case in json.loads(output):
        work = f"Index on {case['python']}, {case['filters']:,} filters, {case['case']}"
        line = Line(f"{work}: {case['note']}", "µs/event", case["contrada_us"])
        if case["is_compared"]:
            line.other, line.theirs, line.target = "py-a-tree", case["peer_us"], at_most(1)
            line.why_not_run = "`pip install py-a-tree` on Python 3.13, and `--index-python`"
        yield line


def seconds_until_in_force(count: int, brokers: int = 3, **form) -> float:
    workload = Workload(filters=count, advertised=True, **form)
    with servers.contrada(brokers) as server, Stream(server, "contrada", workload) as stream:
        stream.trial(CHECKED_EVENTS)
        return stream.subscribing_seconds


def spread(bench: Bench):
    count, together, separate = bench.size(100_000, 2000), [], []
    for _ in range(bench.long_runs):
        together.append(seconds_until_in_force(count))
        separate.append(seconds_until_in_force(count, separate=True))
    for form, seconds in [("one subscription", together), ("separate subscriptions", separate)]:
        work = f"{count:,} filters in force on three brokers, as {form}"
        yield Line(work, "s", seconds, target=at_most(15, is_ratio=False))
    if bench.has_tenfold:
        work = f"{10 * count:,} filters in force on three brokers, as one subscription"
        tenfold = [seconds_until_in_force(10 * count)]
        yield Line(work, "s", tenfold, f"{count:,} filters", together, at_most(15))


def uncover(bench: Bench):
    count, pauses_ms = bench.size(100_000, 2000), []
    workload = Workload(filters=count, advertised=True, covered=True)
    for _ in range(bench.long_runs):
        with (
            servers.contrada(3) as server,
            Stream(server, "contrada", workload) as stream,
            bystander(server, "ping") as pinger,
        ):
            pinger.ask(start=True)
            stream.subscribers[0].ask(uncover=True)
            stream.trial(CHECKED_EVENTS)
            pauses_ms.append(max(pinger.ask()["seconds"]) * 1e3)
            if lost := [line for log in server.logs for line in log if "is down" in line]:
                sys.exit(f"FAILED: removing the covering filter cost a link: {lost[0]}")
    work = f"Longest pause while a filter that covers {count:,} is removed"
    yield Line(work, "ms", pauses_ms, target=at_most(250, is_ratio=False))
