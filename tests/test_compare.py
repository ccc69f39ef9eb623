"""The comparison with the peers must notice wrong events, and report a miss as a miss."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import contrada
from benchmarks.compare import report, results, servers
from benchmarks.compare.checker import Checker
from benchmarks.compare.results import Line, Result, at_least, at_most
from benchmarks.compare.rows import simulator
from benchmarks.compare.workers import ROOT, Stream
from benchmarks.compare.workload import Plan, Workload


def fault_after(numbers, subscription=0, payload=None):
    checker = Checker()
    checker.expect(({"n": n}, None if n == 9 else 0) for n in [0, 1, 9, 2])
    for n in numbers:
        checker.take(subscription, {"n": n}, payload)
    return checker.wait(silence_seconds=0)


def test_the_right_events_pass():
    assert fault_after([0, 1, 2]) is None


@pytest.mark.parametrize(
    ("numbers", "fault"),
    [
        ([0, 2], "got {'n': 2} when {'n': 1} was due"),
        ([0, 1], "1 events never came"),
        ([0, 1, 1, 2], "got {'n': 1} when {'n': 2} was due"),
        ([0, 1, 2, 2], "got {'n': 2} when nothing was due"),
        ([1, 0, 2], "got {'n': 1} when {'n': 0} was due"),
        ([0, 1, 9, 2], "got {'n': 9} when {'n': 2} was due"),
    ],
    ids=["missing", "last missing", "repeated", "last repeated", "reordered", "unwanted"],
)
def test_wrong_events_are_caught(numbers, fault):
    assert fault in fault_after(numbers)


def test_the_wrong_subscription_or_payload_is_caught():
    assert "subscription 1 got" in fault_after([0, 1, 2], subscription=1)
    assert "wrong payload" in fault_after([0, 1, 2], payload=b"x")


@pytest.mark.parametrize("family", ["bands", "hot", "opaque", "varied"])
def test_each_event_matches_just_the_filter_that_the_plan_names(family):
    workload = Workload(filters=30, family=family, separate=True)
    filters = list(map(contrada.Filter, workload.filter_texts()))
    for event, number in Plan(workload).first(300):
        assert len(event) == 10
        matching = [place for place, each in enumerate(filters) if each.matches(event)]
        assert matching == ([] if number is None else [number])


def test_alerts_match_just_the_events_that_the_plan_names():
    workload = Workload(filters=300, family="alerts")
    filters = list(map(contrada.Filter, workload.filter_texts()))
    for event, subscription in Plan(workload).first(300):
        assert any(each.matches(event) for each in filters) == (subscription == 0)


def test_a_stray_event_on_a_real_broker_ends_the_benchmark():
    with servers.contrada() as server, Stream(server, "contrada", Workload()) as stream:
        assert stream.trial(50).events_per_second > 0
        with contrada.connect_sync(f"127.0.0.1:{server.ports[0]}") as stranger:
            stranger.publish({"stray": True})
        with pytest.raises(SystemExit, match=r"FAILED.*stray"):
            stream.trial(50)


def test_the_broker_on_disk_keeps_its_log_on_the_disk_that_is_named(tmp_path):
    with servers.contrada(disk=tmp_path):
        assert len(list(tmp_path.rglob("log.sqlite"))) == 1


@pytest.mark.parametrize(
    ("ours", "theirs", "target", "ending"),
    [
        ([30], [10], at_least(3), "| 3x | ≥ 3x | met |"),
        ([20, 29, 90], [10], at_least(3), "| 2.9x | ≥ 3x | **missed** |"),
        ([11], [10], at_most(1), "| 1.1x | ≤ 1x | **missed** |"),
        ([16], [100], at_most(15, is_ratio=False), "| ≤ 15 s | **missed** |"),
        ([14], [], at_most(15, is_ratio=False), "| ≤ 15 s | met |"),
        ([30], [], at_least(3), "peer: not run; needs a package |  | ≥ 3x | not run |"),
    ],
)
def test_the_verdict_follows_from_the_medians(ours, theirs, target, ending):
    line = Line("work", "s", ours, "peer", theirs, target, "a package")
    assert report.table_line(line).endswith(ending)


@pytest.mark.parametrize(("cap", "text"), [("MAX_SECONDS", "0 s"), ("MAX_MEMORY_MB", "0 MB")])
def test_a_simulation_is_stopped_at_a_cap_and_reported_as_a_miss(cap, text, monkeypatch):
    monkeypatch.setattr(simulator, cap, 0)
    lines = list(map(report.table_line, simulator.many_brokers(SimpleNamespace(size=min))))
    assert len(lines) == 2
    assert all(f"| stopped at {text} |" in line and "**missed**" in line for line in lines)


def test_the_report_is_rendered_from_the_file_and_spares_the_prose(tmp_path):
    page = tmp_path / "benchmarks.md"
    page.write_text(f"before\n{report.START}\nstale\n{report.END}\nafter\n")
    line = Line("Latency, p50", "ms", [2, 3, 4], "peer", [1], at_most(1))
    results.save(tmp_path / "benchmarks.json", {"latency": Result("two cores", [line])})
    command = [sys.executable, "-m", "benchmarks.compare", "--output", tmp_path, "--only"]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    text = page.read_text()
    assert text.startswith("before\n")
    assert text.endswith("\nafter\n")
    assert "stale" not in text
    assert "| Latency, p50 (ms) | 3 (2 to 4) | peer: 1 | 3x | ≤ 1x | **missed** |" in text
    assert (tmp_path / "images" / "compare-latency.png").exists()
