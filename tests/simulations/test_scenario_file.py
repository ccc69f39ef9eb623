"""Reading scenario files, good and bad."""

from pathlib import Path

import pytest

from contrada.errors import FileError
from contrada.simulations.scenario_file import MAX_RUNS, load_scenario
from contrada.topology.generators import GENERATORS

SCENARIOS = sorted((Path(__file__).parents[2] / "configs" / "scenarios").glob("*.yaml"))
CHAIN = "topology: {kind: chain, brokers: 3}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, notify=lambda note: None):
        (tmp_path / "s.yaml").write_text(text)
        return load_scenario(tmp_path / "s.yaml", notify)

    return load


@pytest.fixture
def mistakes(load, tmp_path):
    def mistakes(text):
        with pytest.raises(FileError) as caught:
            load(text)
        return str(caught.value).replace(f"{tmp_path}/", "").splitlines()

    return mistakes


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_the_shipped_scenarios_load(path):
    assert load_scenario(path).jobs()


@pytest.mark.parametrize("kind", GENERATORS)
def test_a_kind_of_topology_is_enough(load, kind):
    scenario = load(f"topology: {{kind: {kind}}}")
    assert len(scenario.settings[0].topology.graph(1)) == 50
    assert len(scenario.jobs()) == 4


def test_a_sweep_makes_every_combination_in_order(load):
    scenario = load(
        CHAIN + "strategies: merging:5\nseeds: [7, 8]\n"
        "sweep: {topology.brokers: [4, 5], tree: [random], workload.locality: [0, 0.5]}"
    )
    assert [(*job.setting.parameters.values(), job.seed) for job in scenario.jobs()] == [
        (brokers, "random", locality, seed)
        for brokers in (4, 5)
        for locality in (0, 0.5)
        for seed in (7, 8)
    ]
    last = scenario.settings[-1]
    assert (last.topology.brokers, last.options["tree"]) == (5, "random")
    assert last.workload.options == {"locality": 0.5}


def test_a_list_needs_no_spaces(load):
    assert load(CHAIN + "seeds: [1,2,300]").seeds == (1, 2, 300)


def test_files_are_found_beside_the_scenario_and_read_once(load, tmp_path):
    (tmp_path / "net.edges").write_text("a b\nb c\nx y\n")
    notes = []
    scenario = load("topology: {file: net.edges}\nsweep: {workload.events: [1, 2]}", notes.append)
    assert list(scenario.settings[1].topology.graph(1)) == ["a", "b", "c"]
    assert len(notes) == 1
    assert "using the largest of its 2 components" in notes[0]


def test_every_mistake_is_told_at_once_with_its_line(mistakes):
    lines = mistakes(
        "topology: {kind: waxmann}\n"
        "tree: shortest\n"
        "workload:\n"
        "  subscriptons: 5\n"
        "  events: many\n"
        "  publishers: 0\n"
        "  locality: 2\n"
        "strategies: [coverng, simple, Simple]\n"
        "seeds: [1.5]\n"
        "bandwidth_mbps: 0\n"
        "seed: 1\n"
    )
    expected = [
        ("1: topology.kind", "did you mean 'waxman'?"),
        ("2: tree", "did you mean 'shortest-path'?"),
        ("4: workload.subscriptons", "did you mean 'subscriptions'?"),
        ("5: workload.events", "a whole number"),
        ("6: workload.publishers", "from 1 to"),
        ("7: workload.locality", "from 0 to 1"),
        ("8: strategies[0]", "did you mean 'covering'?"),
        ("8: strategies[2]", "listed twice"),
        ("9: seeds[0]", "whole number"),
        ("10: bandwidth_mbps", "from 0.001 to"),
        ("11: seed", "did you mean 'seeds'?"),
    ]
    for line, (place, cause) in zip(lines, expected, strict=True):
        assert line.startswith(f"s.yaml:{place}: ")
        assert cause in line


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("", "1: topology: write either"),
        ("[1]", "1: expected keys with values"),
        ("topology: {kind: chain, file: x}", "1: topology: write either"),
        ("topology: {kind: chain, brokers: 0}", "1: topology.brokers: must be"),
        ("topology: {file: absent.gml}", "1: topology.file: cannot read absent.gml"),
        (CHAIN + "workload: stocks", "2: workload: write it like"),
        (CHAIN + "workload: {rate: nan}", "2: workload.rate: expected a finite number"),
        ("topology: {file: graphs\\net.gml}", "1: topology.file: 'graphs\\\\net.gml' is a Windows"),
        ("topology: {file: .}", "1: topology.file: cannot read"),
        ("topology: {kind: \u201cchain\u201d}", "1: topology.kind: this holds U+201C"),
        (CHAIN + "workload: {events: 1,000}", "2: workload.events: inside brackets, a comma"),
        (CHAIN + "workload: {events: 1.000}", "2: workload.events: expected a whole number"),
        (
            CHAIN + "workload:\n  locality: 0,5",
            "3: workload.locality: expected a number, such as 2 or 0.5, "
            "but found '0,5': write it like 1.5",
        ),
        (CHAIN + "strategies: simple, covering", "2: strategies[0]: put several in brackets"),
        (CHAIN + "faults: [{crash: b1}]", "2: faults[0].at: missing: add at: 5s"),
        (CHAIN + "faults: [{at: 1, crash: b1, for: 1,5s}]", "2: faults[0].for: inside brackets"),
        (CHAIN + "sweep: {workload.events: [1,000]}", "2: sweep.workload.events: inside brackets"),
        (CHAIN + "sweep: {workload.rate: [1,5, 2]}", "2: sweep.workload.rate: inside brackets"),
        (CHAIN + "sweep: {workload.rate: [10, 010]}", "2: sweep.workload.rate[1]: '010' is listed"),
        (CHAIN + "strategies: []", "2: strategies: list at least one"),
        (CHAIN + "sweep: {seeds: [1]}", "2: sweep.seeds: list these under"),
        (CHAIN + "sweep: {subscriptions: [1]}", "2: sweep.subscriptions: this cannot be swept"),
        (CHAIN + "sweep: {tree: random}", "2: sweep.tree: list the values"),
        (CHAIN + "sweep: {tree: [[random]]}", "2: sweep.tree[0]: expected a single value"),
        (CHAIN + "sweep: {tree: [random, random]}", "2: sweep.tree[1]: 'random' is listed twice"),
        (CHAIN + "sweep: {workload.event: [1, 2]}", "2: sweep.workload.event: unknown key"),
        (CHAIN + "sweep:\n  workload.events:\n  - 1\n  - -1", "5: sweep.workload.events[1]: must"),
    ],
)
def test_one_mistake_gets_one_line(mistakes, text, start):
    [line] = mistakes(text)
    assert line.startswith(f"s.yaml:{start}")


def test_the_number_of_runs_is_capped(mistakes):
    values = list(range(1, 101))
    [line] = mistakes(CHAIN + f"sweep: {{workload.events: {values}, workload.rate: {values}}}")
    assert f"40,000 runs, and the most is {MAX_RUNS:,}" in line


def test_the_settings_of_a_sweep_share_one_copy_of_a_trace(load, tmp_path):
    (tmp_path / "e.csv").write_text("price\n1\n")
    (tmp_path / "f.txt").write_text("price > 1\n")
    trace = "workload: {events: e.csv, filters: f.txt}\nsweep: {workload.rate: [1, 2]}"
    first, second = (each.workload.attachments for each in load(CHAIN + trace).settings)
    assert first["events"] is second["events"]


def test_a_mistake_in_a_trace_names_the_users_file(mistakes, tmp_path):
    (tmp_path / "e.csv").write_text("price\n1\n")
    (tmp_path / "f.txt").write_text("price > 1\nprice >\n")
    lines = mistakes(CHAIN + "workload: {kind: trace, events: e.csv, filters: f.txt}")
    assert lines[0].startswith("s.yaml:2: workload: f.txt:2:")
