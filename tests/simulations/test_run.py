import contextlib
import json
import os
import random
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import networkx
import pytest

import contrada
from contrada.covering.tables.plain_sets import DistinctSet
from contrada.simulations import (
    Crash,
    Cut,
    Publication,
    Publisher,
    Script,
    Sensors,
    Stocks,
    Strategy,
    Subscriber,
    read_graph,
    simulate,
)
from contrada.simulations.network import Network
from contrada.topology.graph import prepare
from contrada.topology.strategy import STRATEGIES
from tests.long import mostly_long
from tests.processes import cluster_up, wait_until

TOPOLOGIES = Path(__file__).parents[3] / "shared" / "data" / "topologies"
USUAL_STRATEGIES = ["covering+advertisements", "hierarchical"]
EVERY_STRATEGY = [*STRATEGIES, "merging:3", "merging:3+advertisements"]


@dataclass
class Fixed:
    written: Script

    def script(self, graph, rng):
        return self.written


def chain(delay_ms=10):
    graph = networkx.path_graph("abcde")
    networkx.set_edge_attributes(graph, delay_ms, "delay_ms")
    return graph


# The root of this chain is c. The publisher at a sends x = 1, 2, 7 and 20.
BY_HAND = Fixed(
    Script(
        [Publisher("a", "x > 0")],
        [
            Subscriber("e", "x < 5"),
            Subscriber("e", "x < 5"),
            Subscriber("d", "x < 2"),
            Subscriber("b", "x = 7"),
            Subscriber("b", "x < 0"),
        ],
        [Publication(n, 0, {"x": x}) for n, x in enumerate([1, 2, 7, 20])],
    )
)


@pytest.mark.parametrize(
    ("strategy", "event_hops", "filters_sent"),
    [
        ("flooding", 4 * 4, 0),
        ("simple", 4 + 4 + 1, 5 * 4),
        ("identity", 9, 4 * 4),
        ("simple+advertisements", 9, 4 + 4 + 3 + 1),
        ("identity+advertisements", 9, 4 + 3 + 1),
        # The filter at d is sent before the wider one from e has come.
        ("covering+advertisements", 9, 4 + 3 + 1),
        ("hierarchical", 4 * 2 + 2 * 2, 2 + 1 + 2),
        ("centralized", 4 * 2 + 2 * 2 + 1 + 1, 2 * 2 + 1 + 2),
    ],
)
def test_costs_worked_out_by_hand(strategy, event_hops, filters_sent):
    run = simulate(chain(), BY_HAND, strategy)
    assert (run.delivered, run.missed) == (6, 0)
    assert (run.event_hops, run.filters_sent) == (event_hops, filters_sent)
    assert run.false_positives == event_hops - 9


def test_times_follow_from_delay_and_bandwidth():
    script = Script([Publisher("a")], [Subscriber("e", "")], [Publication(0, 0, {"x": "x" * 9900})])
    quick = simulate(chain(), Fixed(script), "covering")
    assert (quick.latency_max_ms, quick.subscribe_p50_ms) == (40, 80)
    # 10 kB takes 80 ms to enter each link at 1 Mbit/s.
    thin = simulate(chain(), Fixed(script), "covering", bandwidth_mbps=1)
    assert thin.latency_max_ms == pytest.approx(4 * (10 + 80), rel=0.01)


class OnlySymbols(DistinctSet):
    """A policy of one's own: tell the next broker the symbol, and nothing else."""

    def add(self, value):
        super().add(self._widened(value))

    def remove(self, value):
        super().remove(self._widened(value))

    def _widened(self, value):
        terms = [term for term in str(value).split(" AND ") if term.startswith("symbol ")]
        return contrada.Filter(" AND ".join(terms))


class Forgetful(DistinctSet):
    def changes(self):
        return [], []


def test_a_policy_of_ones_own_is_run_and_judged():
    workload = Stocks(subscriptions=300, events=300)
    exact = simulate(chain(), workload, "identity")
    coarse = simulate(chain(), workload, Strategy("symbols", OnlySymbols))
    assert (coarse.delivered, coarse.missed) == (exact.delivered, 0)
    assert coarse.table_entries < exact.table_entries
    assert coarse.false_positives > exact.false_positives == 0
    broken = simulate(chain(), workload, Strategy("broken", Forgetful))
    assert broken.missed == exact.delivered - broken.delivered > 0


def assert_exact(run):
    assert (run.missed, run.duplicated, run.unwanted, run.misordered) == (0, 0, 0, 0)
    assert run.delivered > 0


@pytest.mark.parametrize("strategy", EVERY_STRATEGY)
@pytest.mark.parametrize("kind", mostly_long([Stocks, Sensors], quick=1))
def test_every_strategy_is_exact_under_churn(strategy, kind):
    workload = kind(subscriptions=150, events=300, rate=300, churn=100, interest="zipf")
    graph = networkx.barabasi_albert_graph(12, 2, seed=1)
    networkx.set_edge_attributes(graph, 15, "delay_ms")
    assert_exact(simulate(graph, workload, strategy, tree="random", bandwidth_mbps=10))


def shared_topologies():
    """Kdl has 754 brokers, and is left to `benchmarks.simulator`."""
    files = [f for f in sorted(TOPOLOGIES.glob("*")) if not f.name.startswith(("LICENSE", "Kdl"))]
    skipped = pytest.param(None, marks=pytest.mark.skip(reason=f"{TOPOLOGIES} is missing"))
    return [pytest.param(file, id=file.name) for file in files] or [skipped]


@pytest.mark.parametrize("strategies", mostly_long([USUAL_STRATEGIES, STRATEGIES], quick=1))
@pytest.mark.parametrize("file", shared_topologies())
def test_every_strategy_is_exact_on_a_real_network(file, strategies):
    graph = read_graph(file, notify=lambda note: None)
    workload = Sensors(subscriptions=12, publishers=2, events=40, interest="zipf")
    runs = [simulate(graph, workload, strategy) for strategy in strategies]
    for run in runs:
        assert_exact(run)
    assert len({run.delivered for run in runs}) == 1


@pytest.mark.parametrize(
    "faults", [[], [Crash(0.1, "0", 1), Cut(0.2, "1", "2")]], ids=["calm", "faults"]
)
def test_sparing_the_first_flood_of_records_changes_no_result(faults, monkeypatch):
    def run():
        workload = Stocks(subscriptions=60, publishers=3, events=100, rate=100)
        return simulate(networkx.petersen_graph(), workload, "covering", faults=faults).to_dict()

    spared = run()
    monkeypatch.setattr(Network, "_connect_without_flooding", lambda network: None)
    assert run() == spared


def test_one_seed_gives_one_result_whatever_the_hash_seed():
    code = (
        "import json, networkx; from contrada.simulations import *; "
        "workload = Stocks(subscriptions=200, events=100, churn=200); "
        "print(json.dumps([simulate(networkx.petersen_graph(), workload, s, seed=3).to_dict() "
        "for s in ('covering+advertisements', 'merging:5', 'centralized')]))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": s}
        )
        for s in "12"
    )
    assert first == second
    assert json.loads(first)[0]["delivered"] > 0


def test_links_carry_the_same_events_as_on_five_real_processes(tmp_path):
    links = [("a", "b"), ("b", "c"), ("c", "d"), ("b", "e")]
    graph = prepare(networkx.Graph(links))
    script = Stocks(subscriptions=400, publishers=3, events=2000).script(graph, random.Random(1))
    run = simulate(graph, Fixed(script), "covering+advertisements")
    simulated = {(link.source, link.target): link.events for link in run.links}
    assert sum(simulated.values()) > 100

    filters = defaultdict(list)
    for subscriber in script.subscribers:
        filters[subscriber.broker].append(subscriber.filter)
    with cluster_up(tmp_path, links) as cluster, contextlib.ExitStack() as stack:

        def connect(broker):
            return stack.enter_context(contrada.connect_sync(cluster.urls[broker]))

        def sent():
            brokers = publishers[0].status()["brokers"]
            return {(a, b): brokers[a]["links"][b]["events_sent"] for a, b in simulated}

        publishers = [connect(publisher.broker) for publisher in script.publishers]
        for client, publisher in zip(publishers, script.publishers, strict=True):
            client.advertise(publisher.advertisement, attributes=publisher.attributes)
        for broker, texts in filters.items():
            connect(broker).subscribe_many(texts)
        for publication in script.publications:
            publishers[publication.publisher].publish(publication.event)
        for client in publishers:
            client.flush()
        wait_until(lambda: sum(sent().values()) >= sum(simulated.values()))
        assert sent() == simulated
