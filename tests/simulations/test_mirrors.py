import networkx
import pytest

import contrada
from contrada.simulations import Cut, Destroy, player, simulate
from contrada.simulations.reports.terminal import format_summary
from contrada.simulations.scenario_file import load_scenario
from contrada.simulations.script import Publication, Publisher, Script, Subscriber
from contrada.simulations.sweep import Outcome, run_job
from contrada.simulations.sweep_store import code_fingerprint

AWAY = Cut(0.5, "b", "c", 4), Cut(0.5, "c", "d", 4)


class Stream:
    """Twenty events a second from a, for three seconds, to a subscriber at c."""

    def __init__(self, query):
        self.query = query

    def script(self, graph, rng):
        events = [Publication(n / 20, 0, {"n": n}) for n in range(60)]
        return Script([Publisher("a")], [Subscriber("c", self.query)], events)


def under(*faults, mirrors, query="n >= 0"):
    graph = networkx.cycle_graph("abcd")
    networkx.set_edge_attributes(graph, 10, "delay_ms")
    return simulate(graph, Stream(query), "covering", faults=faults, mirrors=mirrors)


def test_a_mirror_costs_bytes_and_a_round_trip():
    plain, one, two = (under(mirrors=count) for count in range(3))
    assert plain.delivered == one.delivered == two.delivered == 60
    assert plain.mirror_bytes == 0
    assert one.bytes_sent - plain.bytes_sent == pytest.approx(one.mirror_bytes, rel=0.1)
    assert two.mirror_bytes == pytest.approx(2 * one.mirror_bytes, rel=0.1)
    assert one.latency_p50_ms >= plain.latency_p50_ms + 20


@pytest.mark.parametrize("for_seconds", [1, None])
def test_a_mirrored_log_outlives_its_disk(for_seconds):
    result = under(*AWAY, Destroy(2.005, "a", for_seconds), mirrors={"a": "b"})
    assert (result.delivered, result.gaps, result.duplicated) == (60, 0, 0)


@pytest.mark.parametrize(
    ("faults", "mirrors"),
    [
        ([*AWAY, Destroy(2, "a", 1)], 0),
        ([*AWAY, Destroy(2, "a", 1), Destroy(2, "b", 1)], {"a": "b"}),
        ([*AWAY, Cut(1, "a", "b", 2), Destroy(2, "a", 1)], {"a": {"broker": "b", "wait": False}}),
        ([Cut(2.005, "a", "b"), Cut(2.005, "a", "d")], 1),
    ],
)
def test_a_loss_that_mirrors_cannot_prevent_comes_with_a_warning(faults, mirrors):
    result = under(*faults, mirrors=mirrors)
    assert result.missed == 0
    assert result.missed_with_warning == 60 - result.delivered > 0


def test_totals_visibly_wait_for_an_origin_that_has_lost_its_only_mirror():
    result = under(Destroy(1.5, "b"), mirrors={"a": "b"}, query="SELECT COUNT(*) EVERY 1s")
    assert (result.missed, result.unwanted, result.missed_with_warning) == (0, 0, 2)


def test_no_gap_excuses_the_loss_of_a_log_that_should_survive(monkeypatch):
    monkeypatch.setattr(player, "surviving_logs", lambda *_: {"a"})
    result = under(*AWAY, Destroy(2, "a", 1), Destroy(2, "b", 1), mirrors={"a": "b"})
    assert result.gaps
    assert result.missed == 60 - result.delivered > 0


@pytest.fixture
def scenario(tmp_path):
    def write(text):
        (tmp_path / "net.txt").write_text("a b\nb c\n")
        workload = "workload: {kind: stocks, events: 20, subscriptions: 5, publishers: 3}"
        path = tmp_path / "s.yaml"
        path.write_text(f"topology: {{file: net.txt}}\n{workload}\nstrategies: covering\n{text}\n")
        return path

    return write


def test_a_scenario_has_mirrors_and_its_report_shows_their_bytes(scenario):
    path = scenario("mirrors: {a: b}\nfaults: [{at: 0.01s, destroy: a, for: 1s}]")
    [setting] = (loaded := load_scenario(path)).settings
    assert setting.options["faults"] == (Destroy(0.01, "a", 1),)
    outcomes = [Outcome(job, run_job(job, code_fingerprint())) for job in loaded.jobs()]
    assert "mirror" in format_summary(outcomes)
    assert f"{outcomes[0].run.mirror_bytes:,}" in format_summary(outcomes).split()
    swept = load_scenario(scenario("sweep: {mirrors: [0, 2]}")).settings
    assert [each.options["mirrors"] for each in swept] == [0, 2]


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ("3", "write how many each broker has, up to 2"),
        ("[b]", "or name them"),
        ("{z: b}", "'z', which is no broker"),
        ("{a: c}", "'c' is no neighbour of a"),
        ("{b: [a, a]}", "up to 2 different mirrors"),
        ("{a: {broker: b, wait: 2}}", "write true or false"),
    ],
)
def test_mirrors_that_cannot_work_are_refused(scenario, written, complaint):
    with pytest.raises(contrada.FileError, match=f"s.yaml:4: mirrors.*{complaint}"):
        load_scenario(scenario(f"mirrors: {written}"))
