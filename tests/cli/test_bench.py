"""bench, with real processes. Its figures vary, so only their sense is checked."""

import json
import random
import signal
from collections import Counter

import psutil
import pytest

import contrada
from contrada.operations.access import Access
from contrada.operations.bench.arrivals import Arrivals
from contrada.operations.bench.plan import Plan
from contrada.operations.bench.run import run_bench
from contrada.operations.ports import free_ports
from tests.forking import forked, run
from tests.processes import PATIENCE_SECONDS, Brokers, has_ended, wait_until


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    with Brokers(tmp_path_factory.mktemp("cluster"), [("a", "b")], launch=forked) as cluster:
        cluster.start()
        yield cluster.urls


@pytest.fixture
def lone(tmp_path):
    """A broker that has the cluster's name, but no link to it."""
    with Brokers(tmp_path, [], {"lone": {}}, launch=forked) as cluster:
        cluster.start()
        yield cluster


def workers_of(bench):
    bench.wait_for("measuring throughput")
    workers = psutil.Process(bench.process.pid).children()
    assert len(workers) == 2
    return workers


def test_two_runs_at_once_report_what_a_witness_saw(urls):
    common = ("bench", "--url", urls["a"], "--events", 500, "--rate", 20)
    far = ("--subscriber-url", urls["b"], "--subscribers", 2, "--filters", 7, "--payload", "1kB")
    with contrada.connect_sync(urls["b"]) as client, client.subscribe() as everything:
        with forked(*common) as first, forked(*common, *far, "--json") as second:
            assert (first.finish(), second.finish()) == (0, 0)
            text, report = first.process.stdout.read(), json.load(second.process.stdout)
        seen = [everything.get(PATIENCE_SECONDS) for _ in range(2 * 560)]
    assert all(name.startswith("bench_") for event in seen for name in event)
    runs = Counter((event["bench_run"] == report["run"], len(event.payload)) for event in seen)
    assert runs == {(True, 1000): 560, (False, 100): 560}
    assert text.startswith("test/a -> test/a: 1 subscriber with 1 filter")
    assert "(500 events in " in text
    assert (report["publisher_broker"], report["subscriber_brokers"]) == ("test/a", ["test/b"])
    throughput, latency = report["throughput"], report["latency"]
    assert (throughput["events"], latency["events"]) == (500, 60)
    assert throughput["megabytes_per_second"] * throughput["seconds"] == pytest.approx(0.5)
    assert 0 < latency["p50_ms"] <= latency["p99_ms"] <= latency["max_ms"]


def test_events_that_never_arrive_are_named(urls, lone):
    plan = Plan(20, None, payload_bytes=0, filters=1, subscribers=1, rate=1, timeout_seconds=0.1)
    with pytest.raises(contrada.Error, match="1: 20 of 20 events never arrived: 0 to 19"):
        run_bench(plan, Access([urls["a"]]), Access([lone.urls["lone"]]), print)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_it(urls, number):
    with forked("bench", "--url", urls["a"], "--duration", "10m") as bench:
        workers = workers_of(bench)
        bench.process.send_signal(number)
        code = bench.finish()
        wait_until(lambda: all(map(has_ended, workers)))
    if number != signal.SIGKILL:
        assert (code, bench.messages[-1]) == (130, "interrupted: nothing was measured")


@pytest.mark.parametrize(
    ("victim", "message"),
    [("broker", "lost the connection to broker test/lone"), ("worker", "ended unexpectedly")],
)
def test_a_death_ends_the_run(lone, victim, message):
    with forked("bench", "--url", lone.urls["lone"], "--duration", "10m") as bench:
        workers = workers_of(bench)
        (lone.running["lone"].process if victim == "broker" else workers[1]).kill()
        assert bench.finish() == 1
        assert message in bench.messages[-1]
        assert all(map(has_ended, workers))


def test_an_absent_broker_is_named(urls):
    absent = f"127.0.0.1:{free_ports(1)[0]}"
    result = run("bench", "--url", urls["a"], "--subscriber-url", absent)
    assert result.returncode == 1
    assert f"subscriber 1: cannot connect to a broker at {absent}" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--payload 9MiB", "over the broker's limit"),
        ("--payload 1TB", "over any broker's limit"),
        ("--events 0", "--events must be from 1"),
        ("--events 5 --duration 5", "not both"),
        ("--duration 0", "--duration must be above 0"),
        ("--subscribers 5000", "--subscribers"),
    ],
)
def test_bad_options_are_explained(urls, options, message):
    result = run("bench", "--url", urls["a"], *options.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("payload_bytes", [0, 100, 5000, 1_000_000, 8_000_000])
@pytest.mark.parametrize("rate", [None, 100_000])
def test_the_default_volume_is_bounded(payload_bytes, rate):
    plan = Plan(None, None, payload_bytes, filters=1, subscribers=1, rate=rate)
    assert plan.latency_events > 0
    assert (plan.throughput_limits[0] + plan.latency_events) * (payload_bytes + 50) < 51e6


def faults_of(numbers, published):
    arrivals = Arrivals()
    for number in numbers:
        arrivals.add(number)
    return arrivals.faults(published)


def test_each_kind_of_fault_is_named():
    assert faults_of([0, 2, 1, 2, 6], 8) == [
        "4 of 8 events never arrived: 3 to 5, 7",
        "events arrived more than once: 2",
        "events arrived out of order: 1",
    ]
    assert faults_of(range(0, 100, 2), 100)[0].endswith(": 1, 3, 5, 7, 9 and more")


def test_only_the_exact_sequence_passes():
    chance = random.Random(1)
    for _ in range(2000):
        numbers = chance.choices(range(3), k=chance.randrange(5))
        assert (not faults_of(numbers, 3)) == (numbers == [0, 1, 2])
