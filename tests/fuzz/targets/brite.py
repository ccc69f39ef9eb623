"""BRITE's output, damaged."""

from tests.topology import graph_fuzzing

SEEDS = [
    b"Topology: ( 3 Nodes, 2 Edges )\nModel (1 - RTWaxman): 3\n\nNodes: ( 3 )\n"
    b"0 1 1 2 2 -1 RT_NODE\n1 5 5\n2 9 9\n\nEdges: ( 2 )\n0 0 1 5.6 0.02 10 -1 -1 E_RT U\n"
    b"1 1 2 5.6 -1\n"
]
WORDS = [*graph_fuzzing.WORDS, b"Nodes:", b"Edges: ( 9 )"]
ROUNDS = 200


def check(data):
    graph_fuzzing.check_file("g.brite", data)
