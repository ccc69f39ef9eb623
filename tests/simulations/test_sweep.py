"""Sweeps give the same runs wherever they happen, and never reuse a stale one."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import LocalCluster

from contrada.errors import Error
from contrada.simulations import Trace, read_graph, simulate
from contrada.simulations.scenario_file import load_scenario
from contrada.simulations.sweep import Sweep, run_job
from contrada.simulations.sweep_executors import dask_cluster, local_processes
from contrada.simulations.sweep_store import RunStore

FILES = {
    "s.yaml": (
        "topology: {file: net.edges}\n"
        "workload: {kind: trace, events: e.csv, filters: f.txt}\n"
        "strategies: [flooding, covering]\n"
        "seeds: [1, 2]\n"
        "sweep: {workload.subscriptions: [8, 2]}\n"
    ),
    "net.edges": "a b 1\nb c 2\nc d 3\n",
    "e.csv": "price\n1\n5\n9\n",
    "f.txt": "price > 2\nprice < 6\n",
}


@pytest.fixture
def path(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path / "s.yaml"


@pytest.fixture
def store(tmp_path):
    return RunStore(tmp_path / "runs")


def run_here(sweep, **options):
    with ThreadPoolExecutor(1) as executor:
        return [outcome.run for outcome in sweep.run(executor, **options)]


def test_processes_and_dask_agree_with_plain_calls_and_need_no_files(path):
    graph = read_graph(path.with_name("net.edges"))
    expected = [
        simulate(graph, trace, strategy, seed=seed)
        for count in (8, 2)
        for trace in [Trace(path.with_name("e.csv"), path.with_name("f.txt"), subscriptions=count)]
        for strategy in ("flooding", "covering")
        for seed in (1, 2)
    ]
    scenario = load_scenario(path)
    for name in FILES:
        path.with_name(name).unlink()
    with local_processes(2) as executor:
        assert [outcome.run for outcome in Sweep(scenario).run(executor)] == expected
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        dask_cluster(cluster.scheduler_address, print) as executor,
    ):
        assert [outcome.run for outcome in Sweep(scenario).run(executor)] == expected


def test_an_interrupted_sweep_does_only_the_rest(path, store):
    first = Sweep(load_scenario(path), store)

    def interrupt():
        if first.finished == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_here(first, on_finished=interrupt)
    calls = []
    resumed = run_here(Sweep(load_scenario(path), store), on_finished=lambda: calls.append(1))
    assert len(calls) == 5
    assert resumed == run_here(Sweep(load_scenario(path)))


@pytest.mark.parametrize(
    ("name", "old", "new", "reused"),
    [
        ("s.yaml", "seeds", "# a comment\nseeds", 8),
        ("s.yaml", "[8, 2]", "[3, 8]", 4),
        ("s.yaml", "[1, 2]", "[2, 3]", 4),
        ("s.yaml", "flooding", "simple", 4),
        ("s.yaml", "seeds", "tree: random\nseeds", 0),
        ("s.yaml", "seeds", "bandwidth_mbps: 1\nseeds", 0),
        ("net.edges", "3", "4", 0),
        ("e.csv", "9", "8", 0),
        ("f.txt", "6", "7", 0),
    ],
)
def test_a_run_is_reused_only_if_its_inputs_are_the_same(path, store, name, old, new, reused):
    run_here(Sweep(load_scenario(path), store))
    path.with_name(name).write_text(FILES[name].replace(old, new))
    assert Sweep(load_scenario(path), store).finished == reused


def test_runs_of_other_code_are_not_reused(path, store):
    run_here(Sweep(load_scenario(path), store))
    assert Sweep(load_scenario(path), RunStore(path.with_name("runs"))).finished == 8
    assert Sweep(load_scenario(path), RunStore(path.with_name("runs"), "another")).finished == 0


@pytest.mark.parametrize("damage", ["", '{"run": {"li', "[]", '{"run": {}}'])
def test_a_damaged_run_is_done_again(path, store, damage):
    expected = run_here(Sweep(load_scenario(path), store))
    next(path.with_name("runs").iterdir()).write_text(damage)
    sweep = Sweep(load_scenario(path), store)
    assert sweep.finished == 7
    assert run_here(sweep) == expected


def test_a_worker_with_other_code_refuses(path):
    with pytest.raises(Error, match="another version"):
        run_job(load_scenario(path).jobs()[0], "another")
