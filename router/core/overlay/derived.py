"""What a broker works out about the whole cluster, from all its records or all its links.

The brokers of a simulation ask the same one after another. So each function keeps its last answer,
and they share it. Nobody may change an answer.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar, TypeVarTuple

from contrada.protocol.frames import Record
from contrada.topology.model import Link
from contrada.topology.tree import Tree, forest, spanning_tree

Arguments = TypeVarTuple("Arguments")
Answer = TypeVar("Answer")

# Few links change from one tree to the next, and making them is much of the cost of deriving it.
_link = lru_cache(maxsize=8192)(Link)


def _keeping_last(function: Callable[[*Arguments], Answer]) -> Callable[[*Arguments], Answer]:
    """Unlike `lru_cache`, it hashes nothing: lists of the same objects compare far quicker."""
    last: tuple[tuple[*Arguments], Answer] | None = None

    def answer(*arguments: *Arguments) -> Answer:
        nonlocal last
        # Brokers may run in several threads, so `last` is read only once.
        known = last
        found = known[1] if known and known[0] == arguments else function(*arguments)
        last = arguments, found
        return found

    return answer


@_keeping_last
def trees(records: list[Record]) -> list[Tree]:
    """One for each partition. A link counts only if both ends list it."""
    costs = {(record.broker, other): cost for record in records for other, cost in record.links}
    links = [
        _link(name, other, max(cost, costs[other, name]))
        for (name, other), cost in costs.items()
        if name < other and (other, name) in costs
    ]
    leaves = {record.broker for record in records if not record.transit}
    return forest((record.broker for record in records), spanning_tree(links, leaves))


@_keeping_last
def running(records: list[Record], tree: Tree) -> list[tuple[str, int]]:
    """The epoch of each broker in the tree that serves its log, and 0 for any other origin."""
    return [
        (record.broker, record.epoch if serves else 0)
        for record in records
        if (serves := record.broker in tree.members and not record.is_syncing) or record.streams
    ]


@_keeping_last
def links_by_end(links: tuple[Link, ...]) -> Mapping[str, list[Link]]:
    found = defaultdict(list)
    for link in links:
        for end in (link.dialler, link.listener):
            found[end].append(link)
    return found
