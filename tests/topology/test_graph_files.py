import json
import random
from pathlib import Path

import networkx
import pytest

from contrada.errors import FileError
from contrada.topology.cluster_file import load_outline
from contrada.topology.graph import overlay_tree
from contrada.topology.graph_files import read_graph
from contrada.topology.tree import spanning_tree

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared/data/topologies"
PUBLISHED = {
    "Abilene.gml": (11, 1),
    "Ai3.gml": (10, 1),
    "Geant2012.gml": (40, 1),
    "Arpanet19728.gml": (29, 1),
    "AttMpls.gml": (25, 1),
    "Interoute.gml": (110, 1),
    "Cogentco.graphml": (197, 1),
    "Ntt.graphml": (32, 16),
    "DialtelecomCz.gml": (138, 56),
    "Kdl.gml": (754, 1),
    "rocketfuel-1221.latencies.intra": (104, 3),
    "brite-bottomup.brite": (100, 1),
}

# Each holds a - b with 2 ms, and b - c with 3 ms.
SAMPLES = {
    "g.gml": """# A comment
graph [
  edge [ source 1 target 2 delay 2 bandwidth 10 ]
  node [ id 1 label "&#97;" graphics [ x 1 y 2 ] ]
  node [ id 2 label "b" ] node [ id "c" ]
  edge [ source 2 target "c" latency "3000 us" ]
]
""",
    "g.graphml": """<?xml version="1.0" encoding="utf-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="d0" for="edge" attr.name="delay"><default>3</default></key>
<graph><node id="a"/><node id="b"/><node id="c"/>
<edge source="a" target="b"><data key="d0">2</data></edge><edge source="b" target="c"/>
</graph></graphml>
""",
    "links.json": """{"nodes": [{"name": "a"}, {"name": "b"}, {"name": "c"}],
"links": [{"source": 0, "target": 1, "delay": 2}, {"source": 1, "target": 2, "delay": 3}]}""",
    "edges.json": """{"nodes": [{"id": "a", "note": "}"}, {"id": "b"}, {"id": "c"}], "edges": [
{"source": "a", "target": "b", "delay": 2, "dist": 9}, {"source": "b", "target": "c", "delay": 3}]}
""",
    "g.edges": "# A comment\na b 2\nb a 7\n\nb c 3 # another\n",
    "g.edgelist": "a b {'delay': 2, 'x': 1}\nb c {'delay': 3}\n",
    "g.csv": 'Source,Target,Kind,Latency\n"a",b,fibre,2\nb, c,,3\n',
    "g.tsv": "a\tb\t2\nb\tc\t3ms\n",
    "g.yaml": """brokers: {a: {address: "h:1"}, b: {address: "h:2"}, c: {address: "${UNSET_HERE}"}}
links: [{between: [a, b], cost: 2}, {between: [b, c], cost: 3}]
insecure: true
""",
}
BOMB = '<?xml version="1.0"?>\n<!DOCTYPE g [\n<!ENTITY a "a">\n<!ENTITY b "&a;&a;">]>\n<graphml/>'


def read(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_graph(tmp_path / name)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the published topologies are not beside the repo")
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_files(name, tmp_path):
    nodes, components = PUBLISHED[name]
    notes = []
    graph = read_graph(SHARED / name, notify=notes.append)
    assert len(graph) == nodes
    assert networkx.is_connected(graph)
    assert all(list(data) == ["delay_ms"] for _, _, data in graph.edges(data=True))
    assert all(0 < delay < 100 for _, _, delay in graph.edges(data="delay_ms"))
    assert [f"its {components} components" in note for note in notes] == [True] * (components > 1)
    (tmp_path / "nameless").symlink_to(SHARED / name)
    assert networkx.utils.graphs_equal(
        read_graph(tmp_path / "nameless", notify=notes.append), graph
    )


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_format_by_extension_and_by_content(tmp_path, name, encoding):
    for saved_as in (name, name.upper(), "network.txt"):
        graph = read(tmp_path, saved_as, SAMPLES[name].replace("\n", "\r\n"), encoding)
        assert dict(graph.edges) == {("a", "b"): {"delay_ms": 2}, ("b", "c"): {"delay_ms": 3}}


def test_what_networkx_writes(tmp_path):
    grid = networkx.grid_2d_graph(3, 3)
    networkx.write_gml(grid, tmp_path / "g.gml")
    networkx.write_graphml(grid, tmp_path / "g.graphml")
    networkx.write_edgelist(networkx.convert_node_labels_to_integers(grid), tmp_path / "g.txt")
    (tmp_path / "g.json").write_text(json.dumps(networkx.node_link_data(grid, edges="edges")))
    for path in tmp_path.iterdir():
        assert networkx.is_isomorphic(read_graph(path), grid)


def test_names_with_commas_and_spaces(tmp_path):
    assert list(read(tmp_path, "g", "Perth,+WA1 Perth,+WA2 1\n")) == ["Perth,+WA1", "Perth,+WA2"]
    for text in ("New York,Los Angeles,20\n", '"New York" "Los Angeles"\n'):
        assert list(read(tmp_path, "g", text)) == ["Los Angeles", "New York"]


def test_a_rocketfuel_router_map(tmp_path):
    text = "1 @Perth,+WA + bb (2) &1 -> <2> <3> {-9} =one r0\n-9 =far r1\n2 @? (1) -> <1> =two r0\n"
    assert list(read(tmp_path, "g.cch", text).edges) == [("1", "2"), ("1", "3")]


def test_a_cluster_file_gives_the_tree_that_its_brokers_use():
    path = ROOT / "configs/multi-site.yaml"
    tree = overlay_tree(read_graph(path), "minimum-latency", random.Random(1))
    links = spanning_tree(load_outline(path).links)
    assert set(map(frozenset, tree.edges)) == {frozenset((k.dialler, k.listener)) for k in links}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.txt", "", "1: there are no nodes"),
        ("g.gml", "graph [\nnode [ id 1 ]\nnode [ id 1 ]]", "3: the id '1' is also on line 2"),
        ("g.gml", "graph [\nnode [ id 1 ]\nedge [ source 1 target 2 ]]", "3: .* at '2'"),
        ("g.gml", "graph [\nnode [ id 1", r"2: this node \[ is never closed"),
        ("g.gml", 'graph [\nnode [ id "1 ]]', "2: this quote is never closed"),
        ("g.gml", "graph [\nnode [ label 1 ]]", "2: this node has no id"),
        ("g.gml", "a [ " * 5000, "1: .* never closed"),
        ("g.graphml", BOMB, "3: entities are refused"),
        ("g.graphml", "<graphml>\n<graph>\n</graphml>", "3: not valid XML: mismatched tag"),
        ("g.graphml", "<html/>", "1: expected <graphml>"),
        ("g.json", '{"nodes": [\n{"id": 1},]}', "2: not valid JSON"),
        ("g.json", '{"nodes": [{"id": 1}],\n"links": [\n{"source": 1}]}', "3: .* no target"),
        ("g.json", '{"nodes": 3}', '1: "nodes" must be a list'),
        ("g.json", "[" * 100_000, "1: nested more than 100 deep"),
        ("g.edges", "a b 1\nb c fast\n", "2: delay is 'fast'"),
        ("g.edges", "a b\nc\n", "2: expected two names"),
        ("g.edges", "a b\nb c {oops\n", "2: expected attributes"),
        ("g.brite", "Nodes: ( 2 )\n0 1 1\n1 2 2\nEdges: ( 1 )\n", "4: .* cut short"),
        ("g.brite", "Nodes: ( 1 )\n0 one 1\n", "2: expected a number"),
        ("g.yaml", "brokers:\n  a: {address: 'h:1'}\nlinks: [[a, b]]", "3: .*no broker 'b'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, name, text, message):
    with pytest.raises(FileError, match=f"{name}:{message}"):
        read(tmp_path, name, text)


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_raises_nothing_but_file_errors(tmp_path, name):
    rng = random.Random(name)
    refusals = []
    for _ in range(150):
        text = SAMPLES[name]
        cut = rng.randrange(len(text))
        text = text[:cut] + rng.choice(["", *'[]{}<>",\n-\0']) + text[cut + rng.randrange(12) :]
        try:
            read(tmp_path, name, text)
        except FileError as error:
            refusals.append(str(error))
    assert refusals
    assert all(f"{name}:" in refusal for refusal in refusals)
