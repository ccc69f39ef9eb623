"""GraphML, damaged and as networkx writes it."""

import networkx

from tests.topology import graph_fuzzing

SEEDS = [
    b'<?xml version="1.0" encoding="utf-8"?>\n<graphml>\n'
    b'<key id="d" for="edge" attr.name="delay"><default>3</default></key>\n'
    b'<graph><node id="a"><data key="lon">9</data><data key="lat">45</data></node><node id="b"/>\n'
    b'<edge source="a" target="b"><data key="d">2</data></edge></graph></graphml>\n'
]
WORDS = [
    *graph_fuzzing.WORDS,
    *(b"<graph>", b"<default/>", b"<key/>", b"<hyperedge/>", b"<![CDATA[", b"]]>", b"&e;"),
    b'<!DOCTYPE graphml [<!ENTITY e "x">]>',
    b'<!DOCTYPE graphml SYSTEM "absent.dtd">',
]
ROUNDS = 70


def check(data):
    graph_fuzzing.check_file("g.xml", data)
    graph_fuzzing.check_written("g.xml", data, lambda g: "\n".join(networkx.generate_graphml(g)))
