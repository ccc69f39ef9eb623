"""Tables, files and the page."""

import csv
import dataclasses
import itertools
import json
import sys
from html import escape
from html.parser import HTMLParser

import networkx
import pytest

from contrada.errors import Error
from contrada.operations.simulate import report
from contrada.simulations.reports.directory import write_reports
from contrada.simulations.reports.figures import render, style
from contrada.simulations.reports.layout import place_brokers
from contrada.simulations.reports.maps import plot_maps
from contrada.simulations.reports.measures import group_seeds
from contrada.simulations.reports.page import format_page
from contrada.simulations.reports.plots import plot_sweep
from contrada.simulations.reports.terminal import format_summary
from contrada.simulations.scenario import FixedTopology, Scenario, Setting, WorkloadRecipe
from contrada.simulations.scenario_file import load_scenario
from contrada.simulations.sweep import Outcome, run_job
from contrada.simulations.sweep_store import code_fingerprint
from contrada.topology.graph import prepare

MARKUP = "<script>$\\frac$ 東京"


def make_outcomes(names=("=1+1", "b", "c"), values=(MARKUP, "-x"), events=20):
    topology = FixedTopology(prepare(networkx.path_graph(names)))
    workload = WorkloadRecipe("stocks", {"subscriptions": 9, "events": events, "symbols": 10})
    settings = [Setting(topology, workload, {}, {"topology.file": value}) for value in values]
    scenario = Scenario(
        MARKUP, tuple(settings or [Setting(topology, workload)]), ("flooding", "covering"), (1, 2)
    )
    return scenario, [Outcome(job, run_job(job, code_fingerprint())) for job in scenario.jobs()]


def read_tags(path):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(path.read_text())
    return tags


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    write_reports(directory, MARKUP, make_outcomes()[1], pytest.fail)
    return directory


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_files_agree(out):
    runs, links = read_csv(out / "runs.csv"), read_csv(out / "links.csv")
    document = json.loads((out / "results.json").read_text())
    assert (document["brokers"], len(runs)) == (3, 8)
    for row, run in zip(runs, document["runs"], strict=True):
        hops = sum(int(link["events"]) for link in links if link["run"] == row["run"])
        assert hops == int(row["event_hops"]) == run["event_hops"]


def test_text_cannot_become_a_formula(out):
    rows = read_csv(out / "brokers.csv")
    assert {row["name"] for row in rows} == {"'=1+1", "b", "c"}
    assert {row["topology.file"] for row in rows} == {MARKUP, "'-x"}


def test_the_page_escapes_text_and_fetches_nothing(out):
    tags = read_tags(out / "report.html")
    assert not {"script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 2
    assert all(source.startswith("data:") for source in sources)


@pytest.mark.parametrize("values", [(), (0, 100)])
def test_a_lone_broker_with_no_events_can_be_plotted(tmp_path, values):
    write_reports(tmp_path, "idle", make_outcomes(["a"], values, events=0)[1], pytest.fail)
    assert [tag for tag, _ in read_tags(tmp_path / "report.html")].count("img") == 2


def test_without_matplotlib_the_rest_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    notes = []
    write_reports(tmp_path, "plain", make_outcomes()[1], notes.append)
    assert notes == [
        'plots and maps need matplotlib: in a clone of Contrada, pip install ".[plots]"'
    ]
    tags = {tag for tag, _ in read_tags(tmp_path / "report.html")}
    assert tags & {"table", "img"} == {"table"}
    assert len(list(tmp_path.iterdir())) == 5


def test_input_files_are_named_without_their_directories(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    (private := tmp_path / "private").mkdir()
    for name, text in {"<b>.csv": "a,b", "e.csv": "x\n1\n", "f.txt": "x > 0"}.items():
        (private / name).write_text(text)
    (tmp_path / "s.yaml").write_text(
        "topology: {file: private/<b>.csv}\nstrategies: simple\n"
        "workload: {events: private/e.csv, filters: private/f.txt}"
    )
    [job] = load_scenario(tmp_path / "s.yaml").jobs()
    write_reports(tmp_path, "s", [Outcome(job, run_job(job, code_fingerprint()))], print)
    page, results = ((tmp_path / name).read_text() for name in ("report.html", "results.json"))
    names = {"topology.file": "<b>.csv", "workload.events": "e.csv", "workload.filters": "f.txt"}
    assert json.loads(results)["runs"][0]["files"] == names
    assert all(escape(f"{key}: {name}") in page for key, name in names.items())
    assert "private" not in page + results


def draw_map(names):
    scenario, outcomes = make_outcomes(names, values=(), events=1)
    graph = scenario.settings[0].topology.graph(1)
    for index, name in enumerate(names):
        graph.nodes[name].update(x=index // 2, y=index // 4)  # Two brokers in each city.
    with style():
        figure = plot_maps(graph, [each.run for each in outcomes[::2]])
        render(figure, "png")
    return figure.axes[:2]


def test_a_small_map_names_its_brokers_legibly():
    names = [MARKUP, "New York", "Newark", "$a$", "Frankfurt am Main, router 12"]
    for axes in draw_map(names):
        assert {text.get_text() for text in axes.texts} == {*names[:4], "Frankfurt am \u2026ter 12"}
        boxes = [text.get_bbox_patch().get_window_extent() for text in axes.texts]
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_names_that_differ_only_in_the_middle_can_be_told_apart():
    names = [f"warehouse-in-{city}-router" for city in ("Bern", "Bonn")]
    assert {text.get_text() for text in draw_map(names)[0].texts} == set(names)


def test_the_page_does_not_deny_misses_that_were_warned_of():
    _, outcomes = make_outcomes(values=(), events=1)
    assert "No run had a missed" in format_page("s", outcomes, with_plots=False)
    warned = dataclasses.replace(outcomes[3].run, missed_with_warning=7)
    page = format_page("s", [*outcomes[:3], Outcome(outcomes[3].job, warned)], with_plots=False)
    assert "No run had a missed" not in page
    assert "missed events in 1 of 4 runs, and were warned" in page


def test_a_crowded_map_leaves_names_out_rather_than_pile_them_up():
    texts = draw_map([f"a long name, {number}" for number in range(30)])[0].texts
    boxes = [text.get_bbox_patch().get_window_extent() for text in texts]
    assert 10 < len(boxes) < 30
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_a_large_map_names_none():
    assert not draw_map([f"b{number}" for number in range(31)])[0].texts


@pytest.mark.parametrize(("low", "high"), [(230, 4829), (120, 8000), (11, 9000), (2, 10**9)])
def test_a_logarithmic_axis_has_several_labels(low, high):
    values = [*range(low, low + 6), high]
    [first, *_] = make_outcomes(values=(), events=1)[1]
    outcomes = []
    for value in values:
        setting = dataclasses.replace(first.job.setting, parameters={"size": value})
        job = dataclasses.replace(first.job, setting=setting)
        outcomes.append(Outcome(job, dataclasses.replace(first.run, event_hops=value)))
    with style():
        [axes] = plot_sweep(group_seeds(outcomes), "size", ["event_hops"]).axes
        for axis in (axes.xaxis, axes.yaxis):
            start, end = axis.get_view_interval()
            shown = [t for t in axis.get_ticklabels() if t.get_text()]
            place = 0 if axis is axes.xaxis else 1
            assert 3 <= sum(start <= text.get_position()[place] <= end for text in shown) <= 10


def test_the_terminal_shows_means():
    _, outcomes = make_outcomes(values=())
    changed = [
        Outcome(each.job, dataclasses.replace(each.run, delivered=2000 * each.run.seed))
        for each in outcomes
    ]
    assert format_summary(changed).splitlines()[2].split()[:2] == ["flooding", "3,000"]


@pytest.mark.parametrize("measure", ["missed", "duplicated", "unwanted"])
def test_a_wrong_delivery_is_a_failure_after_the_results(measure):
    scenario, outcomes = make_outcomes(values=())
    outcomes[3] = Outcome(outcomes[3].job, dataclasses.replace(outcomes[3].run, **{measure: 1}))
    written = []
    with pytest.raises(Error, match=f"covering, seed 2: 1 {measure}"):
        report(scenario, outcomes, written.append, as_json=True)
    assert json.loads(written[0])["runs"][3][measure] == 1


@pytest.mark.parametrize("located", [0, 1, 9, 13])
def test_every_broker_gets_its_own_place(located):
    graph = prepare(networkx.balanced_tree(3, 2))
    for index in range(located):
        graph.nodes[str(index)].update(x=index, y=index % 3)
    assert len(set(place_brokers(graph, graph.edges).values())) == 13
