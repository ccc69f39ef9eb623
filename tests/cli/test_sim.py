"""`contrada sim`, as a user runs it."""

import json
import signal

import psutil
import pytest

from contrada.errors import FileError
from contrada.operations.simulate import choose_scenario
from tests import forking
from tests.processes import Running, has_ended, run, wait_until


def test_a_graph_file_is_enough(tmp_path):
    (tmp_path / "net.edges").write_text("a b\nb c\nc a\nc d\nx y\n")
    result = run("sim", "--topology", tmp_path / "net.edges", "--json")
    assert result.returncode == 0
    assert "using the largest of its 2 components" in result.stderr
    document = json.loads(result.stdout)
    runs = {each["strategy"]: each for each in document["runs"]}
    assert document["brokers"] == 4
    assert runs["simple"]["files"] == {"topology.file": "net.edges"}
    assert list(runs) == ["flooding", "simple", "covering", "covering+advertisements"]
    assert len({each["delivered"] for each in runs.values()}) == 1
    assert runs["flooding"]["event_hops"] > runs["covering"]["event_hops"] > 0
    assert runs["simple"]["table_entries"] > runs["covering"]["table_entries"]


def test_every_strategy_delivers_for_filters_with_functions(tmp_path):
    events = [{"t": f"2026-03-01T1{n}:00:00+02:00", "tags": ["a"] * n, "x": n} for n in range(5)]
    (tmp_path / "e.jsonl").write_text("\n".join(map(json.dumps, events)))
    filters = [
        "t = '2026-03-01T10:00:00Z'",
        "SELECT x WHERE 'a' IN tags",
        "DISTANCE(x, x, 0, 0) < 200000",
    ]
    (tmp_path / "f.txt").write_text("\n".join(filters))
    (path := tmp_path / "s.yaml").write_text(
        "topology: {kind: star, brokers: 4}\nworkload: {events: e.jsonl, filters: f.txt}\n"
        "strategies: [covering+advertisements, merging, 'merging:1']"
    )
    result = run("sim", path, "--json", "--jobs", 1)
    assert (result.returncode, "no event has" in result.stderr) == (0, False)
    assert [each["delivered"] for each in json.loads(result.stdout)["runs"]] == [1 + 4 + 2] * 3


def test_a_second_run_reuses_the_first(tmp_path):
    path, out = tmp_path / "s.yaml", tmp_path / "new" / "out"
    path.write_text("topology: {kind: star, brokers: 4}\nworkload: {subscriptions: 9, events: 9}")
    first = run("sim", path, "--out", out, "--jobs", 1)
    assert first.stdout.splitlines()[2].startswith("flooding")
    written = {file.name: file.read_bytes() for file in out.glob("*.*")}
    assert set(written) == {"results.json", "runs.csv", "links.csv", "brokers.csv", "report.html"}
    second = run("sim", path, "--out", out, "--json")
    assert "reusing 4 of 4 runs" in second.stderr
    assert second.stdout.encode() == written["results.json"]
    assert written == {file.name: file.read_bytes() for file in out.glob("*.*")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give either"),
        (("--topology", "good.yaml"), "Drop --topology: contrada sim good.yaml"),
        (("bad.yaml",), "bad.yaml:1: topology.kind"),
        (("good.yaml", "--out", "bad.yaml"), "cannot make the directory"),
        (("good.yaml", "--scheduler", "pigeon://127.0.0.1:1"), "is not like tcp://"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, arguments, message):
    (tmp_path / "bad.yaml").write_text("topology: {kind: ring}")
    (tmp_path / "good.yaml").write_text("topology: {kind: star}")
    monkeypatch.chdir(tmp_path)
    result = forking.run("sim", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("name", "text", "is_scenario"),
    [
        ("std.csv", "source,target\na,b\n", False),
        ("my net", "# topology: ours\na b\n", False),
        ("g.gml", "graph [ node [ id 1 ] ]", False),
        ("g.json", '{"nodes": [{"id": 1}], "links": []}', False),
        ("c.yaml", "brokers: {a: {address: '127.0.0.1:1'}}", False),
        ("s.yaml", "seeds: [1]\ntopology: {kind: star, brokers: 3}", True),
        ("s.txt", "topology:\n  kind: star\n  brokers: 3\n", True),
        ("s.json", '{"topology": {"kind": "star", "brokers": 3}}', True),
    ],
)
def test_a_file_of_the_other_kind_gets_a_hint_that_works(tmp_path, name, text, is_scenario):
    (tmp_path / name).write_text(text, encoding="utf-8-sig")
    right = (str(tmp_path / name), None) if is_scenario else (None, str(tmp_path / name))
    with pytest.raises(FileError, match="Drop --topology" if is_scenario else "add --topology"):
        choose_scenario(*reversed(right), pytest.fail)
    assert choose_scenario(*right, pytest.fail).jobs()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.yaml", "topolgy: {kind: star}", "did you mean 'topology'"),
        ("s.txt", "topology: {kind: star", "s.txt:1: "),
        ("absent.csv", None, "cannot read"),
    ],
)
def test_the_hint_hides_no_mistake_in_a_scenario(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(FileError, match=message):
        choose_scenario(str(tmp_path / name), None, pytest.fail)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_stopping_keeps_finished_runs_and_leaves_no_worker(tmp_path, how):
    path = tmp_path / "s.yaml"
    path.write_text(
        "topology: {kind: chain, brokers: 200}\n"
        "workload: {subscriptions: 1, publishers: 1}\n"
        "strategies: flooding\n"
        "sweep: {workload.events: [1, 200000]}\n"
    )
    with Running("sim", path, "--out", tmp_path, "--jobs", 1) as sim:
        sim.wait_for("finished 1 of 2")
        children = psutil.Process(sim.process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to them all.
        for process in [*(children if how == signal.SIGINT else []), sim.process]:
            process.send_signal(how)
        assert sim.finish() == (130 if how == signal.SIGINT else -how)
    wait_until(lambda: all(map(has_ended, children)))
    assert len(list((tmp_path / "runs").iterdir())) == 1
