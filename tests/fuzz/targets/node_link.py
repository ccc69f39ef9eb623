"""Node-link JSON, damaged and as networkx writes it."""

import json

import networkx

from tests.topology import graph_fuzzing

SEEDS = [
    b'{"nodes": [{"id": "a", "pos": [1, 2]}, {"id": [1, 2], "lon": 9, "lat": 45}],\n'
    b'"edges": [{"source": "a", "target": [1, 2], "dist": 90.5, "bandwidth_mbps": 10}]}',
    b'{"nodes": [{"name": "a"}, {"name": "b"}],\n"links": [{"source": 0, "target": 1, "delay":2}]}',
]
WORDS = [*graph_fuzzing.WORDS, b"null", b"true", b"NaN", b"[]", b"{}", b"\\ud800", b"9" * 400]
ROUNDS = 70


def write(graph):
    return json.dumps(networkx.node_link_data(graph, edges="links"), ensure_ascii=False)


def check(data):
    graph_fuzzing.check_file("g.json", data)
    graph_fuzzing.check_written("g.json", data, write)
