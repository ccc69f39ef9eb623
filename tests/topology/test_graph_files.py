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
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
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
        ("g.json", "```json\n{}\n```", "1: not valid JSON: .* at '```json', in column 1"),
        (
            "g.json",
            '{"nodes": [{"id": 1}],\n"links": [\n{"source": 1}]}',
            r"links\[0\]: .* no target",
        ),
        ("g.json", '{"nodes": 3}', '1: "nodes" must be a list'),
        ("g.json", "[" * 100_000, " this JSON is nested too deeply"),
        ("g.edges", "a b 1\nb c fast\n", "2: delay is 'fast'"),
        ("g.edges", "a b\nc\n", "2: expected two names"),
        ("g.edges", "a b\nb c {oops\n", "2: expected attributes"),
        ("g.edges", "a b 1\nb c 2001\n", "2: delay is '2001': .* to 2,000"),
        ("g.edges", "a b -1\n", "1: delay is '-1'"),
        ("g.edges", "a b inf\n", "1: delay is 'inf'"),
        ("g.edges", "a \x1b[0mb\n", "1: .* holds a control character"),
        ("g.csv", "a;b;1,500\n", "1: '1,500' is ambiguous, .* as in 1500, .* as in 1.5$"),
        ("g.csv", "a;b;8\nb;c;1.500\n", "2: .* ambiguous, .* as in 1500, .* as in 1.5$"),
        ("g.csv", "From;To;Latency (us)\nA;B;12.000\n", "2: '12.000' is ambiguous"),
        ("g.csv", "a;b;2.125 us\n", "1: '2.125' is ambiguous"),
        ("g.csv", "from;to;bandwidth_mbps\na;b;1.000\n", "2: '1.000' is ambiguous"),
        ("g.csv", "a;b;1,5\nb;c;2.5\nc;d;1.500\n", "3: .* ambiguous"),
        ("g.csv", 'a,b,"+1,500"\n', "1: .* ambiguous"),
        ("g.csv", "a;b;2.5\nb;c;1,500\n", "2: .* read two ways: write 1.5 or 1500"),
        ("g.csv", "a;b;1,5\nb;c;1.200\n", "2: .* among decimal commas"),
        ("g.csv", "Von;Nach;Dauer\na;b;1\n", "1: .* name columns as in source,target,delay"),
        ("g.csv", "from,to,delay\na,b,1\nTotal,,1\n", "3: expected from, to, delay"),
        ("g.csv", 'a,b\n"b"x,c\n', "2: bad quoting"),
        ("g.gml", "graph [\nnode [ id 1 label \u201ca\u201d ]]", "2: replace the curly quotes"),
        ("g.gml", "graph [ node [ id 1\nnode [ id 2 ]]]", "2: this node is inside another"),
        ("g.gml", "graph [ node [ id 1 ]]\nnode [ id 2 ]", "2: this node is outside the graph"),
        ("g.gml", "graph [ node [ id 1\nid 2 ]]", "2: id is given twice"),
        ("g.gml", 'graph [\nnode [ id 1 lon "9E" lat 4 ]]', "2: lon is '9E': write degrees"),
        ("g.graphml", "\n\n<graphml>\n<graph id=\u201cg\u201d>", "4: not valid XML: .* column 11"),
        ("g.graphml", '<!DOCTYPE g [\n<!ATTLIST node a CDATA "x">]><graphml/>', "2: entities"),
        ("g.json", '{"nodes": [],\n"nodes": []}', " the name 'nodes' is given twice"),
        (
            "g.json",
            '{"nodes": [], "links": [\n{"dist": -1}]}',
            r"links\[0\]: dist must be kilometres",
        ),
        ("g.brite", "Nodes: ( 2 )\n0 1 1\n1 2 2\nEdges: ( 1 )\n", "4: .* cut short"),
        ("g.brite", "Nodes: ( 1 )\n0 one 1\n", "2: expected a number"),
        ("g.yaml", "brokers:\n  a: {address: 'h:1'}\nlinks: [[a, b]]", "3: .*no broker 'b'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, name, text, message):
    with pytest.raises(FileError, match=f"{name}:{message}"):
        read(tmp_path, name, text)


@pytest.mark.parametrize(
    "text",
    [
        "Our links;;\n\nFrom;To;Delay (ms)\n;;\nNew York;b;1,5\nb;c;2,125\n;;\n",
        "sep=;\nNew York;b;1,5\nb;c;2,125\n",
        ',Nr,Target,Source,Latency [\xb5s],Note\n,1,b,New York,1500,"x,\ny"\n,2,c,b,2125,# z\n',
        "source\ttarget\tkind\tdelay\nNew York\tb\t\t1.5\nb\tc\tx\t2.125\n",
        "source\t\ttarget\tdelay\nNew York\tb\t1.5\nb\t\tc\t2.125\n",
        "delay\ttarget\t\tsource\n1.5\tb\t\t\tNew York\n2.125\tc\tb\n",
        "delay\tsource\t\ttarget\n1.5\tNew York\tb\n2.125\tb\t\tc\n",
        "Node A,Node B,delay\nNew York,b,1.5\nNode A,Node B,delay\nb,c,2.125\n",
        '"New York" , "b" , "1,5"\n"b","c","2,125 MS"\n',
        "\u201cNew York\u201d,\u201cb\u201d,1.5\n'b','c',2.125\n",
        "\u201cNew York\u201d b 1,5\nb c 0,002125s\n",
        "New\xa0York|b\u200b|1.5\nb|c|2.125\n",
        "Links,,\nNew York,b,1.5\nb,c,2.125\nc,b,NA\nc,b,n.a.\nc,b,\u2013\n",
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, text):
    delays = {
        frozenset(ends): delay
        for *ends, delay in read(tmp_path, "g.csv", text).edges(data="delay_ms")
    }
    assert delays == pytest.approx({frozenset(("New York", "b")): 1.5, frozenset("bc"): 2.125})


@pytest.mark.parametrize(
    "text", ["start end\nend x\n", "node1,node2\nnode2,node3\n", "x,start\nstart,end\n"]
)
def test_nodes_may_be_named_like_columns(tmp_path, text):
    assert len(read(tmp_path, "g.txt", text).edges) == 2


def test_what_is_passed_over_is_told(tmp_path):
    (tmp_path / "g.csv").write_text("x,y\nsource,target,weight\na,b,7\n")
    notes = []
    assert dict(read_graph(tmp_path / "g.csv", notify=notes.append).edges) == {
        ("a", "b"): {"delay_ms": 1}
    }
    assert [note.partition("g.csv:")[2] for note in notes] == [
        "1: skipped, as it is above the header on line 2",
        "3: all links take 1 ms: if 'weight' is a delay, name it delay_ms",
    ]


@pytest.mark.parametrize(
    ("text", "is_guess"),
    [
        ("a,b,1.500\n", False),
        ("a;b;1.500\nb;c;0.125\n", False),
        ("a;b;1.500\nb;c;2.1250\n", False),
        ("a;b;1,500\nb;c;12,0\n", False),
        ("a b 1.500\nb c 2.5ms\n", False),
        ("a b 1.500\nb c 2.000\n", True),
        ("a\tb\t1.500\n", True),
        ("a|b|1.500\n", True),
    ],
)
def test_a_guess_at_the_decimal_mark_is_told(tmp_path, text, is_guess):
    (tmp_path / "g.csv").write_text(text)
    notes = []
    assert read_graph(tmp_path / "g.csv", notify=notes.append).edges["a", "b"]["delay_ms"] == 1.5
    guess = "g.csv:1: '1.500' is read as the number 1.5. If that is wrong, write"
    assert [guess in note for note in notes] == [True] * is_guess


def test_coordinates_with_decimal_commas_give_the_same_delay(tmp_path):
    text = """graph [ node [ id 1 lon 9.125 lat 45.5 ] node [ id 2 lon 0 lat 0 ]
    edge [ source 1 target 2 ] ]"""
    clean, saved = (read(tmp_path, "g.gml", each) for each in (text, text.replace(".", ",")))
    assert networkx.utils.graphs_equal(clean, saved)
    assert saved.size("delay_ms") > 20


def test_a_space_after_a_quote_is_kept_only_inside_a_cell(tmp_path):
    (path := tmp_path / "g.csv").write_text('"the ""hub"" ,east",b,1\n"b" ,c,2\n')
    assert set(read_graph(path)) == {'the "hub" ,east', "b", "c"}
