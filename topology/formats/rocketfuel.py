"""Rocketfuel's router maps. Its lists of latencies are ordinary edge lists."""

import re

from contrada.topology.formats.builder import GraphBuilder, numbered_lines

ROUTER = re.compile(r"^(\d+) @\S* [^>\n]*->(.*)", re.MULTILINE)

_NEIGHBOUR = re.compile(r"<(\d+)>")


def read_router_map(text: str, builder: GraphBuilder) -> None:
    for line, row in numbered_lines(text, builder):
        if row.lstrip()[0] in "-#":  # A router of another network, or a comment.
            continue
        router = ROUTER.match(row.strip())
        if router is None:
            raise builder.error(line, "expected a router, as in 1 @Perth (2) -> <2> <3> =name r0")
        builder.imply_node(line, router[1])
        for neighbour in _NEIGHBOUR.findall(router[2]):
            builder.add_link_and_ends(line, router[1], neighbour, {})
