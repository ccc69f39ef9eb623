"""Each limit on a run: taken at it, and refused by name past it."""

import random
from dataclasses import dataclass
from functools import partial

import networkx
import pytest

from contrada.errors import FileError, InputError
from contrada.files.events import read_events
from contrada.simulations import (
    Crash,
    Publication,
    Publisher,
    Script,
    Sensors,
    Stocks,
    Subscriber,
    Trace,
    filter_file,
    simulate,
    trace,
)
from contrada.simulations.faults import check_fault
from contrada.simulations.script import check_script
from contrada.topology.graph import prepare

GRAPH = prepare(networkx.path_graph("ab"))
DAY = 86_400


def fault(at_seconds=0, for_seconds=None):
    check_fault(Crash(at_seconds, "a", for_seconds), GRAPH)


def script(at_seconds=0, publisher=0, start_seconds=None, end_seconds=None):
    subscriber = Subscriber("b", "", start_seconds, end_seconds)
    events = [Publication(at_seconds, publisher, {})]
    check_script(Script([Publisher("a")], [subscriber], events), GRAPH)


@pytest.mark.parametrize(
    ("make", "name", "most"),
    [
        (Stocks, "subscriptions", 10_000_000),
        (Stocks, "events", 10_000_000),
        (Stocks, "publishers", 100_000),
        (Stocks, "churn", 10_000_000),
        (Stocks, "zipf_exponent", 10),
        (Stocks, "locality", 1),
        (Stocks, "symbols", 17_576),
        (Sensors, "regions", 10_000),
        (partial(Trace, "events", "filters"), "max_events", 10_000_000),
        (partial(Trace, "events", "filters"), "subscriptions", 10_000_000),
        (fault, "at_seconds", DAY),
        (fault, "for_seconds", DAY),
        (script, "at_seconds", DAY),
        (script, "start_seconds", DAY),
        (script, "end_seconds", DAY),
        (script, "publisher", 0),
    ],
)
def test_a_limit_is_exact(make, name, most):
    make(**{name: most})
    for value in (most + 1, 10**18):
        with pytest.raises(InputError, match=f"^{name} .*{most:,}"):
            make(**{name: value})


def test_generated_events_span_a_day_at_most():
    Stocks(events=DAY, rate=1)
    for rate in (0.999, 1e-9):
        with pytest.raises(InputError, match=r"^rate .* 86,400 s"):
            Stocks(events=DAY, rate=rate)


@pytest.fixture
def play(tmp_path):
    def play(events, filters="at > 0\n", **options):
        (tmp_path / "events").write_text(events)
        (tmp_path / "filters").write_text(filters)
        workload = Trace(tmp_path / "events", tmp_path / "filters", **options)
        return workload.script(GRAPH, random.Random(1))

    return play


def test_a_trace_spans_a_day_at_most(play):
    assert play(f"at\n0\n{DAY}\n", time_column="at").publications[-1].at_seconds == DAY
    for late in (DAY + 1, 1_800_000_000_000):
        with pytest.raises(FileError, match=f"events:3: .*{late:,} s after.*86,400 s: raise speed"):
            play(f"at\n0\n{late}\n", time_column="at")


def test_a_trace_holds_only_so_many(tmp_path):
    """The real limit would take minutes to reach."""
    (events := tmp_path / "events").write_text("at\n1\n2\n3\n")
    (filters := tmp_path / "filters").write_text("at > 0\n" * 3)
    assert len(list(trace.at_most(3, read_events(events), events))) == 3
    assert len(filter_file.read_filters(filters, GRAPH, most=3)) == 3
    with pytest.raises(FileError, match="events:4: a trace holds at most 2 events: set max_events"):
        list(trace.at_most(2, read_events(events), events))
    with pytest.raises(FileError, match="filters:3: a file holds at most 2 filters"):
        filter_file.read_filters(filters, GRAPH, most=2)


@pytest.mark.parametrize("mistakes", [20, 10_000])
def test_twenty_bad_filters_are_reported(play, mistakes):
    with pytest.raises(FileError) as caught:
        play("at\n1\n", "at >\n" * mistakes)
    assert str(caught.value).count("bad filter") == 20


@dataclass
class At:
    broker: str

    def script(self, graph, rng):
        return Script([Publisher(self.broker)], [], [])


def test_a_run_is_checked_before_it_starts():
    assert simulate(GRAPH, At("a"), "flooding", bandwidth_mbps=0.001).published == 0
    with pytest.raises(InputError, match=r"bandwidth_mbps must be 0\.001 or more"):
        simulate(GRAPH, At("a"), "flooding", bandwidth_mbps=1e-6)
    with pytest.raises(InputError, match="a client at 'c', which is no broker"):
        simulate(GRAPH, At("c"), "flooding")
