"""GML, damaged and as networkx writes it."""

import networkx

from tests.topology import graph_fuzzing

SEEDS = [
    b'# c\ngraph [\n node [ id 1 label "a &amp; b" Longitude 9.1 Latitude 45 ]\n'
    b' node [ id 2 graphics [ x 1 y 2 ] ]\n edge [ source 1 target 2 delay "3 ms" ]\n]\n'
]
WORDS = [*graph_fuzzing.WORDS, b"node [", b"edge [", b"graph [", b"]", b"&#55296;", b"&#x1;"]
ROUNDS = 70


def check(data):
    graph_fuzzing.check_file("g.gml", data)
    graph_fuzzing.check_written("g.gml", data, lambda g: "\n".join(networkx.generate_gml(g)))
