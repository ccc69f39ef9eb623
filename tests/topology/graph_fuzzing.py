"""What the fuzzing targets of the graph formats share.

Each input is used twice: as a file, and as the names in a graph that another program writes.
"""

import math
import random
import re
import tempfile
import unicodedata
from pathlib import Path

import networkx

from contrada.errors import FileError
from contrada.topology.graph_files import read_graph

WORDS = [
    *(b"delay latency delay_ms bandwidth_mbps label name id source target lon lat pos".split()),
    *(b"1e999 -1 nan inf 1,5 1,500 2000 2001 us NA".split()),
    *(text.encode() for text in ("\xa0", "\u201c", "\u200b", "\ufeff", "e\u0301")),
]


def read(name, data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        return read_graph(Path(folder, name), notify=lambda note: None)


def check_file(name, data):
    """It is a sound graph, or is refused in a line that says where."""
    try:
        graph = read(name, data)
    except FileError as error:
        refusal = str(error)
    else:
        assert networkx.is_connected(graph)
        assert all(node and node.encode() for node in graph)
        assert all(0 < delay <= 2000 for _, _, delay in graph.edges(data="delay_ms"))
        return
    assert re.search(rf"{name}(:[1-9]\d*|:\w+\[\d+\])?: ", refusal), refusal
    assert len(refusal) < 2000


def drawn_graph(data):
    """A tree, with whatever printable names `data` can be cut into."""
    chance = random.Random(data)
    text = "".join(filter(str.isprintable, data[:48].decode(errors="ignore")))
    # The letters around each keep it from being blank, a comment, in quotes or a heading.
    names = [
        " ".join(unicodedata.normalize("NFC", f"n{text[start : start + 6]}_{start}").split())
        for start in range(0, len(text) + 12, 6)
    ]
    graph = networkx.Graph()
    for count, name in enumerate(names[1:], 1):
        graph.add_edge(chance.choice(names[:count]), name, delay=chance.randint(1, 8000) / 4)
    return graph


def check_written(name, data, write):
    """`write` gives the text of a graph."""
    graph = drawn_graph(data)
    text = write(graph)
    found = read(name, text.encode(random.Random(data).choice(["utf-8", "utf-8-sig"])))
    assert set(found) == set(graph), text
    for first, second, delay in graph.edges(data="delay"):
        assert math.isclose(found.edges[first, second]["delay_ms"], delay), text
