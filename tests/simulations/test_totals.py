"""Totals in the simulator."""

from dataclasses import dataclass
from unittest import mock

import networkx
import pytest

import contrada
from contrada.client.core.receiving.subscribing import Subscribing
from contrada.router.core.features.totals import groups
from contrada.simulations import Crash, Cut, simulate
from contrada.simulations.script import Publication, Publisher, Script, Subscriber

QUERY = "SELECT k, COUNT(*), SUM(x), AVG(x), MIN(x), MAX(x), LAST(x) GROUP BY k EVERY 1s"


@dataclass
class Readings:
    """For 3 s, in four groups."""

    query: str = QUERY
    start: float = 0

    def script(self, graph, rng):
        events = [{"k": n % 4, "x": rng.random(), "note": "n" * 200} for n in range(120)]
        return Script(
            [Publisher("0"), Publisher("1")],
            [Subscriber("2", self.query)],
            [Publication(self.start + n / 40, n // 4 % 2, event) for n, event in enumerate(events)],
        )


def run_on_line(workload, strategy="covering", delay_ms=5, **options):
    graph = networkx.path_graph("012")
    networkx.set_edge_attributes(graph, delay_ms, "delay_ms")
    return simulate(graph, workload, strategy, **options)


def errors(run):
    return run.missed, run.duplicated, run.unwanted, run.misordered


@pytest.mark.parametrize("strategy", ["covering", "flooding", "centralized"])
def test_every_row_comes(strategy):
    run = run_on_line(Readings(), strategy)
    assert (run.delivered, errors(run)) == (12, (0, 0, 0, 0))


def test_totals_spare_most_bytes():
    assert run_on_line(Readings()).bytes_sent < run_on_line(Readings("")).bytes_sent / 5


def test_a_run_ends_though_totals_are_always_on_their_way():
    run = run_on_line(Readings("SELECT COUNT(*) EVERY 100ms"), delay_ms=700)
    assert (run.delivered, errors(run)) == (30, (0, 0, 0, 0))


@pytest.mark.parametrize(
    ("fault", "is_lost"),
    [(Cut(1.5, "0", "1", 5), False), (Cut(1.5, "0", "1"), True), (Crash(1.5, "0", 1), True)],
)
def test_rows_are_late_or_reported_after_a_fault(fault, is_lost):
    run = run_on_line(Readings(), faults=[fault])
    assert (errors(run), run.missed_with_warning > 0) == ((0, 0, 0, 0), is_lost)


def test_no_row_is_incomplete_once_an_origin_is_back_though_it_is_over_a_window_away():
    workload = Readings("SELECT COUNT(*) EVERY 100ms", start=20)
    run = run_on_line(workload, delay_ms=300, faults=[Cut(0, "0", "1", 4)])
    assert (run.delivered, errors(run)) == (30, (0, 0, 0, 0))


def test_the_oracle_finds_rows_that_are_wrong_lost_or_repeated():
    wrong = {"MAX": groups._FUNCTIONS["MIN"]}
    with mock.patch.dict(groups._FUNCTIONS, wrong):
        assert errors(run_on_line(Readings())) == (12, 0, 12, 0)
    read = Subscribing.read
    with mock.patch.object(Subscribing, "read", lambda *given: (read(*given) * 2)[1:-1]):
        assert errors(run_on_line(Readings())) == (0, 6, 0, 0)
    with mock.patch.object(Subscribing, "read", lambda *given: read(*given)[1:]):
        assert errors(run_on_line(Readings())) == (3, 0, 0, 0)


def test_a_window_that_no_run_could_reach_the_end_of_is_refused():
    with pytest.raises(contrada.InputError, match="EVERY is at most 1d"):
        run_on_line(Readings("SELECT COUNT(*) EVERY 2d"))
