"""Rows about the gateways: MQTT, single POSTs and a work queue."""

import http.client
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psutil

import contrada
from benchmarks.compare import servers
from benchmarks.compare.bench import Bench, compare, cpu, rate
from benchmarks.compare.results import Line, Target, at_least
from benchmarks.queues import INPUTS, publish_inputs, turn
from contrada.operations.ports import free_ports
from tests.processes import IN_MEMORY, PATIENCE_SECONDS, Brokers

# No peer stands beside these two, so their targets depend on the machine.
POSTS_TARGET = at_least(1_080, is_ratio=False)
JOBS_TARGET = at_least(16_800, is_ratio=False)
PREFETCH = 500


def mqtt(bench: Bench):
    """The same paho clients on both sides."""
    for qos, client in enumerate(["paho", "paho-qos1"]):
        work = f"MQTT, QoS {qos}"
        try:
            server = bench.row.enter_context(servers.contrada_for_mqtt())
        except servers.NotInstalledError as error:
            yield Line(work, "events/s", [], target=at_least(1), why_not_run=str(error))
            continue
        ours, mosquitto = bench.contrada(server=server, client=client), bench.peer(client)
        bench.race(ours, mosquitto)
        yield compare(work, "events/s", rate, ours, mosquitto, at_least(1))
        yield compare(f"{work}, broker's CPU", "µs/event", cpu, ours, mosquitto)


def posts(bench: Bench):
    (port,) = free_ports(1)
    brokers = _start(bench, {"http": f"127.0.0.1:{port}", **IN_MEMORY})
    connection = bench.row.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port)))
    posted, began = [], datetime.now(UTC)

    def post(count: int) -> None:
        for n in range(len(posted), len(posted) + count):
            posted.append(event := {"kind": "quote", "n": n, "price": 1.5})
            connection.request("POST", "/events", json.dumps(event).encode())
            if json.load(answer := connection.getresponse()) != {"published": 1}:
                sys.exit(f"FAILED: a POST was answered with {answer.status}")

    work = "`POST`s of one event, on one connection"
    yield from _timed(bench, brokers, work, "request", post, bench.size(1000, 100), POSTS_TARGET)
    with contrada.connect_sync(brokers.urls["hub"]) as client:
        logged = client.subscribe(since=began)
        _check((logged.get(PATIENCE_SECONDS).to_dict() for _ in posted), posted)


def queue(bench: Bench):
    """From the first publish until the queue has confirmed the last acknowledgement."""
    brokers = _start(bench, {}, queues={"jobs": {"broker": "hub", "filter": INPUTS}})
    client = bench.row.enter_context(contrada.connect_sync(brokers.urls["hub"]))

    def doing(finish: Callable) -> Callable[[int], None]:
        def do(count: int) -> None:
            publish_inputs(client, range(count))
            done = []
            with client.consume("jobs", prefetch=PREFETCH) as jobs:
                for _ in range(count):
                    finish(job := jobs.get(PATIENCE_SECONDS))
                    done.append(job["n"])
            _check(done, range(count))

        return do

    work, count = "A queue's jobs, on disk", bench.size(20_000, 1000)
    yield from _timed(bench, brokers, work, "job", doing(lambda job: job.ack()), count, JOBS_TARGET)
    work += ", each with an output"
    yield from _timed(bench, brokers, work, "job", doing(partial(turn, client)), count // 5)


def _start(bench: Bench, settings: dict, **cluster) -> Brokers:
    folder = Path(bench.row.enter_context(tempfile.TemporaryDirectory(dir=bench.disk)))
    brokers = bench.row.enter_context(Brokers(folder, [], {"hub": settings}))
    brokers.path.write_text(json.dumps(json.loads(brokers.path.read_text()) | cluster))
    brokers.start()
    return brokers


def _timed(
    bench: Bench,
    brokers: Brokers,
    work: str,
    unit: str,
    do: Callable[[int], None],
    count: int,
    target: Target | None = None,
) -> Iterator[Line]:
    server = servers.Server([], [psutil.Process(brokers.running["hub"].process.pid)])
    rates, costs = [], []
    do(count // 10)
    for _ in range(bench.runs):
        began, cpu_before = time.monotonic(), server.cpu_seconds()
        do(count)
        rates.append(count / (time.monotonic() - began))
        costs.append((server.cpu_seconds() - cpu_before) / count * 1e6)
    yield Line(work, f"{unit}s/s", rates, target=target)
    yield Line(f"{work}, broker's CPU", f"µs/{unit}", costs)


def _check(got: Iterable, expected: Iterable) -> None:
    if list(got) != list(expected):
        sys.exit("FAILED: an event was lost, repeated, altered or out of order")
