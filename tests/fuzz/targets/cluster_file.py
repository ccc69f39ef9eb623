"""Cluster files: each is refused line by line, or is sound and means the same once rendered."""

import re
from pathlib import Path

import networkx

from contrada.errors import FileError
from contrada.files.yaml_document import YamlDocument
from contrada.operations.render.plan import to_yaml
from contrada.topology.cluster_file import load_outline

FULL = Path(__file__).parents[2] / "compatibility/files/cluster.yaml"
SEEDS = [
    re.sub(rb"\$\{\w+\}", b"x", FULL.read_bytes()),
    b"brokers:\n  a: {address: localhost, data_dir: d}\n  b: {listen: '[::1]:1', transit: no}\n"
    b"links: [{between: [b, a], cost: 2}]\n",
    b"brokers: {a: &a {address: localhost, limits: {max_connections: 5}}}\n"
    b"users:\n  u:\n    token: t\n    publish: x = 'a' AND y IS NULL\n",
    b"brokers: {a: {address: '${UNSET}', http_origins: ['${UNSET}']}}\npeers: {p: {broker: a}}\n",
]
WORDS = [
    *(b"<<: *a", b"&a ", b"*a", b"---\n", b"!!str ", b"! ", b">-\n", b"? ", b"${", b"~", b"1,5"),
    *(b"nan", b"1e999", b"root: a\n", b"tls: {dir: d}\n", b"via: ", b'"\\ud800"', b"%YAML 1.1\n"),
    *(text.encode() for text in "\xa0\u201c\u2019\u200b\u2028\ufeff"),
]
ROUNDS = 100


def check(data):
    text = data.decode(errors="replace")
    try:
        cluster = load_outline("c.yaml", text=text)
    except FileError as error:
        lines = str(error).split("\n")
    else:
        graph = networkx.Graph((link.dialler, link.listener) for link in cluster.links)
        graph.add_nodes_from(cluster.brokers)
        assert set(graph) == set(cluster.brokers)
        assert networkx.is_connected(graph)
        assert all(0 < link.cost <= 1e9 for link in cluster.links)
        again = load_outline("c.yaml", text=to_yaml(YamlDocument("c.yaml", text).data))
        assert repr(again) == repr(cluster)
        return
    assert all(re.match(r"c\.yaml:([1-9]\d*:| checking stopped)", line) for line in lines), lines
    assert all(line.encode() and len(line) < 2000 for line in lines), lines
