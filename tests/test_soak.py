"""The soak run must notice each kind of fault, and leave nothing behind."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import contrada
from benchmarks.soak.audit import Audit
from benchmarks.soak.levels import MIB, Sample, judge
from benchmarks.soak.oracle import FAULTS, Ledger
from benchmarks.soak.run import failures_in
from benchmarks.soak.workload import EVERYTHING, Selection, event_of, new_selection

EVEN = Selection("number % 2 = 0", lambda e: e["number"] % 2 == 0)
THIRD = Selection("number % 3 = 0", lambda e: e["number"] % 3 == 0)


class Arrival(dict):
    def __init__(self, number, origin="a", **changes):
        attributes, self.payload, self.priority = event_of(0, number)
        super().__init__(attributes, **changes)
        self.origin = origin


def faults(tally):
    return {kind: tally[kind] for kind in FAULTS if tally[kind]}


def faults_after(arrivals):
    """Of a subscription to even numbers, which is owed those from 4 to 10."""
    ledger = Ledger("test", EVEN, [4], tally := Counter())
    for arrival in arrivals:
        ledger.take(Arrival(arrival) if isinstance(arrival, int) else arrival)
        ledger.has_all([11])
    ledger.give_up([11])
    return faults(tally)


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        ([4, 6, 8, 10], {}),
        ([2, 4, 6, 8, 10, 12], {}),
        ([4, 8, 10], {"lost": 1}),
        ([4, 6], {"lost": 2}),
        ([4, 6, 8, 4, 10], {"repeated": 1}),
        ([4, 8, 8, 10], {"repeated": 1, "lost": 1}),
        ([2, 2, 4, 6, 8, 10], {"repeated": 1}),
        ([4, 5, 6, 8, 10], {"unwanted": 1}),
        ([4, Arrival(6, price=-1), 8, 10], {"altered": 1}),
    ],
)
def test_each_kind_of_fault_is_counted(arrivals, expected):
    assert faults_after(arrivals) == expected


@pytest.mark.parametrize(
    ("priority", "origin", "expected"),
    [("normal", "a", {"out_of_order": 1}), ("normal", "b", {}), ("high", "a", {})],
)
def test_order_holds_within_a_priority_and_an_origin(priority, origin, expected):
    first = next(n for n in range(100) if event_of(0, n).priority == "normal")
    second = next(n for n in range(first + 1, 100) if event_of(0, n).priority == priority)
    ledger = Ledger("test", EVERYTHING, [0], tally := Counter())
    ledger.take(Arrival(second, origin))
    ledger.take(Arrival(first))
    assert faults(tally) == expected


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        ([0, 6, 9, 12], {}),
        ([0, 2, 3, 6, 9, 12], {}),
        ([0, 9, 12], {"lost": 1}),
        ([0, 6, 12], {"lost": 1}),
        ([0, 6, 9, 10, 12], {"unwanted": 1}),
    ],
)
def test_during_an_update_only_what_matches_both_is_owed(arrivals, expected):
    ledger = Ledger("test", EVEN, [0], tally := Counter())
    ledger.begin_update(THIRD, [0])
    ledger.end_update([8])
    for number in arrivals:
        ledger.take(Arrival(number))
    ledger.give_up([13])
    assert faults(tally) == expected


def test_each_filter_says_the_same_as_text_and_as_python():
    chance, events = random.Random(1), [event_of(n % 10, n).attributes for n in range(100)]
    for selection in (new_selection(chance) for _ in range(100)):
        matches = contrada.Filter(selection.text).matches
        assert list(map(matches, events)) == list(map(selection.holds, events)), selection.text


async def test_a_dropped_and_a_doubled_event_fail_a_run(brokers):
    async with contrada.connect(brokers.url("a")) as client, client.subscribe() as events:
        for number in (0, 1, 1, 3):
            attributes, payload, priority = event_of(0, number)
            await client.publish(attributes, payload, priority=priority)
        ledger = Ledger("test", EVERYTHING, [0], tally := Counter())
        await Audit(ledger, lambda: [4], lambda: None).read(events, lambda: tally["delivered"] == 4)
        await Audit(ledger, lambda: [4], lambda: None, patience_seconds=0).settle(events, [4])
    assert failures_in(tally, []) == ["1 lost: see the logs", "1 repeated: see the logs"]


@pytest.mark.parametrize(
    ("measure", "value_at", "is_level"),
    [
        ("memory_bytes", lambda minute: (50 + 5 * min(minute, 10)) * MIB, True),
        ("memory_bytes", lambda minute: (50 + 0.4 * minute) * MIB, False),
        ("objects", lambda minute: 200_000 + 1000 * minute, False),
        ("descriptors", lambda minute: 500 if minute == 25 else 20, True),
        ("descriptors", lambda minute: 20 + minute // 2, False),
        ("disk_bytes", lambda minute: minute * MIB, False),
    ],
)
def test_growth_in_the_last_third_is_noticed(measure, value_at, is_level):
    flat = {"memory_bytes": 1, "descriptors": 1, "disk_bytes": 1}
    samples = [Sample(60 * n, 0, {"a": flat | {measure: value_at(n)}}) for n in range(30)]
    failures = failures_in(Counter(owed_and_delivered=1), judge(samples, 1800))
    assert failures == ([] if is_level else [f"{measure} of a grows"])


@pytest.mark.long
def test_a_short_run_kills_checks_reports_and_leaves_no_process(tmp_path):
    options = ["--minutes", "0.05", "--rate", "200", "--out", str(tmp_path)]
    command = [sys.executable, "-m", "benchmarks.soak", *options]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    result = json.loads((tmp_path / "soak.json").read_text())
    counts, logs = result["counts"], "".join(log.read_text() for log in tmp_path.glob("*.log"))
    # Here the logs are hardly older than the subscriptions, which may get a gap as a precaution.
    precautions = logs.count("start=0, end=None, reason='restarted'")
    assert result["failures"] == [f"{precautions} gaps: see the logs"] * bool(precautions), logs
    assert run.returncode == bool(precautions), run.stderr
    assert counts["owed_and_delivered"] > counts["published"] > 0
    assert result["steps"][0]["action"] == "kill"
    assert (tmp_path / "soak.png").read_bytes().startswith(b"\x89PNG")
    commands = [each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"])]
    assert not [words for words in commands if str(tmp_path) in " ".join(words)]
