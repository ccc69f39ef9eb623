import json

import networkx
import pytest

import contrada
from contrada.simulations import Crash, Cut, Freeze, Roam, simulate
from contrada.simulations.scenario_file import load_scenario
from contrada.simulations.script import Publication, Publisher, Script, Subscriber
from tests.chaos import Trial, run_trial
from tests.chaos.mirrors import MirrorTrial
from tests.chaos.quenching import QuenchTrial
from tests.chaos.queues import QueueTrial
from tests.chaos.running import KINDS
from tests.long import mostly_long
from tests.processes import run


@pytest.mark.parametrize("first", mostly_long(range(0, 300, 50), quick=1))
def test_nothing_is_lost_silently_under_random_faults(first):
    deliveries = sum(run_trial(seed)["deliveries"] for seed in range(first, first + 50))
    assert deliveries > 1000


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(386, id="several brokers' pages overflow one tiny queue"),
        pytest.param(1490, id="a restarted broker dials one that was frozen"),
        pytest.param(3009, id="a subscription begins while a transaction is on its way"),
        pytest.param(3673, id="one is made offline, and its start is estimated seconds early"),
        pytest.param(4195, id="an event expires while a broker is matching another"),
    ],
)
def test_a_rare_race_with_steady_clocks(seed):
    class Steady(KINDS[seed % 2]):
        steps_clocks = False

    assert run_trial(seed, Steady)["deliveries"] > 0


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(698, id="a log is lost, and its broker's clock set back"),
        pytest.param(1838, id="a replay is served before its broker hears of its wiped disk"),
        pytest.param(3228, id="the same, from another broker that has restarted"),
    ],
)
def test_a_rare_race(seed):
    assert run_trial(seed, Trial)["deliveries"] > 0


def test_a_cursor_of_totals_does_not_overtake_a_gap_at_another_priority():
    assert run_trial(8732)["gaps"] > 0


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(3729, id="a conflated page has an event and its relogged copy"),
        pytest.param(4873, id="the same, for a durable subscription"),
        pytest.param(7880, id="a broker with a slow clock restarts after logging a notice"),
        pytest.param(8300, id="a client reconnects amid its state, just after a key is forgotten"),
    ],
)
def test_a_rare_race_with_mirrors(seed):
    assert run_trial(seed, MirrorTrial)["deliveries"] > 0


def test_a_trial_that_never_ends_fails_with_its_replay_command():
    def spin(trial):
        def again():
            trial.clock.at(0, again)

        again()
        trial.clock.run_to(trial.clock.now)

    with pytest.raises(AssertionError, match=r"(?s)it never ended.*tests.chaos --seed 0"):
        run_trial(0, check=spin)


def test_no_event_is_quenched_silently_under_random_faults():
    assert sum(run_trial(seed, QuenchTrial)["quenched though owed"] for seed in range(30)) > 10


def test_no_acknowledged_event_is_lost_with_any_one_disk():
    assert sum(run_trial(seed, MirrorTrial)["disks destroyed"] for seed in range(10)) > 5


@pytest.mark.parametrize("count", mostly_long([9, 27], quick=1))
def test_a_work_queue_loses_nothing_silently_under_random_faults(count):
    assert sum(run_trial(seed, QueueTrial)["done"] for seed in range(count)) > 1000 * count / 27


class Stream:
    """A hundred events a second from a, for five seconds, to a subscriber at c."""

    def script(self, graph, rng):
        events = [Publication(n / 100, 0, {"n": n}) for n in range(500)]
        return Script([Publisher("a")], [Subscriber("c", "n >= 0")], events)


def under(*faults, ring=True):
    graph = networkx.cycle_graph("abcd") if ring else networkx.path_graph("abc")
    networkx.set_edge_attributes(graph, 10, "delay_ms")
    result = simulate(graph, Stream(), "covering+advertisements", faults=faults)
    assert (result.missed, result.duplicated, result.unwanted) == (0, 0, 0)
    return result


@pytest.mark.parametrize(
    "fault",
    [
        Crash(1, "b", 3),
        Crash(1, "b"),
        Crash(1, "c", 2),
        Crash(1, "a", 2, disk=True),
        Cut(1, "a", "b", 2),
        Freeze(1, "b", 20),
        Roam(1, "c", "d"),
        Roam(1, "a", "d"),
    ],
    ids=str,
)
def test_a_ring_delivers_everything_through_a_fault(fault):
    result = under(fault)
    assert (result.delivered, result.gaps) == (500, 0)


def test_healing_takes_a_few_round_trips_after_a_crash_and_a_timeout_after_a_freeze():
    assert 40 < under(Crash(1, "b")).heal_ms < 300
    assert 6000 < under(Freeze(1, "b")).heal_ms < 8300


def test_a_chain_replays_just_what_waited_for_its_middle():
    result = under(Crash(1, "b", 1), ring=False)
    assert (result.delivered, result.misordered) == (500, 0)
    assert 2 * 100 < result.replayed_hops < 2 * 200
    assert result.recovery_bytes > result.replayed_hops


@pytest.mark.parametrize(
    ("overlapping", "whole"),
    [
        ([Crash(1, "b", 2), Crash(2, "b")], Crash(1, "b")),
        ([Crash(1, "b", 3), Crash(2, "b", 1)], Crash(1, "b", 3)),
        ([Crash(2, "b", 2), Crash(1, "b", 1)], Crash(1, "b", 3)),
    ],
    ids=["lasting", "within", "back to back"],
)
def test_a_broker_is_down_until_its_last_crash_ends(overlapping, whole):
    one, other = under(*overlapping, ring=False), under(whole, ring=False)
    assert (one.delivered, one.replayed_hops) == (other.delivered, other.replayed_hops)


@pytest.mark.parametrize(("to", "latency_ms"), [("a", 0), ("b", 10), ("c", 20)])
def test_clients_roam_to_the_broker_that_is_named(to, latency_ms):
    assert under(Roam(0, "c", to), ring=False).latency_p50_ms == latency_ms


def test_a_new_origin_beyond_a_partition_is_unknown_until_that_heals():
    graph, moving = networkx.path_graph("abc"), Roam(2, "a", "b")
    lasting, healed = (
        simulate(graph, Stream(), "covering", faults=[Cut(1, "b", "c", seconds), moving])
        for seconds in (None, 40)
    )
    assert lasting.missed == pytest.approx(300, abs=3)
    assert (healed.delivered, healed.missed, healed.duplicated) == (500, 0, 0)


def test_a_log_that_dies_in_a_partition_is_reported():
    result = under(Cut(1, "b", "c", 3), Crash(2, "a", 1), ring=False)
    assert result.gaps == 1
    assert result.missed_with_warning == 500 - result.delivered == pytest.approx(100, abs=3)


SCENARIO = """\
topology: {kind: chain, brokers: 3}
workload: {subscriptions: 200, events: 300, rate: 100}
strategies: covering
faults:
"""


def test_a_scenario_reports_its_faults(tmp_path):
    file = tmp_path / "faults.yaml"
    file.write_text(SCENARIO + "  - {at: 1s, crash: b1, for: 500ms, disk: true}\n")
    [result] = json.loads(run("sim", file, "--json", "--out", tmp_path).stdout)["runs"]
    assert result["missed"] == result["missed_with_warning"] == 0
    assert min(result["heal_ms"], result["recovery_bytes"]) > 0
    page = (tmp_path / "report.html").read_text()
    assert "<li>At 1 s, b1 goes down for 0.5 s, and keeps its log.</li>" in page
    assert "at_seconds" not in page


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("{at: 1s, crash: b9}", "'b9', which is no broker"),
        ("{at: 1s, cut: [b0, b2]}", "b0 - b2, which is no link"),
        ("{at: 1s, crash: b1, freeze: b2}", "give one of"),
        ("{at: 1s, roam: b1}", "to: b2"),
        ("{at: soon, crash: b1}", "soon"),
        ("{at: 1s, crash: b1, four: 3s}", "did you mean 'for'"),
    ],
)
def test_a_bad_fault_is_named_with_its_line(tmp_path, fault, reason):
    file = tmp_path / "faults.yaml"
    file.write_text(f"{SCENARIO}  - {fault}\n")
    with pytest.raises(contrada.FileError, match=f"faults.yaml:5: .*{reason}"):
        load_scenario(file)
