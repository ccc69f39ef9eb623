"""Which brokers of a run have mirrors, and whose logs must therefore survive."""

from collections.abc import Mapping, Sequence
from typing import Any

from contrada.errors import InputError
from contrada.files.spelling import suggest
from contrada.simulations.faults import Fault, loses_disk
from contrada.topology.cluster_mirrors import MAX_MIRRORS, mirrors_from_python
from contrada.topology.graph import Graph
from contrada.topology.model import Mirror

Mirrors = Mapping[str, tuple[Mirror, ...]]


def choose_mirrors(given: int | Mapping[str, Any], graph: Graph) -> Mirrors:
    """A number gives every broker that many: its nearest neighbours, as far as it has them."""
    if isinstance(given, Mapping):
        chosen = {origin: mirrors_from_python(origin, value) for origin, value in given.items()}
    elif type(given) is int and 0 <= given <= MAX_MIRRORS:
        chosen = {origin: _nearest(graph, origin)[:given] for origin in graph}
    else:
        raise InputError(
            f"mirrors is a number from 0 to {MAX_MIRRORS}, or maps brokers to their mirrors, "
            f"not {given!r}"
        )
    for origin, mirrors in chosen.items():
        _check(origin, [each.broker for each in mirrors], graph)
    return {origin: mirrors for origin, mirrors in chosen.items() if mirrors}


def _nearest(graph: Graph, origin: str) -> tuple[Mirror, ...]:
    links = graph[origin]
    return tuple(map(Mirror, sorted(links, key=lambda name: (links[name]["delay_ms"], name))))


def _check(origin: str, names: list[str], graph: Graph) -> None:
    if origin not in graph:
        hint = suggest(str(origin), graph)
        raise InputError(f"mirrors names {origin!r}, which is no broker: {hint}")
    if len(names) > MAX_MIRRORS or len(set(names)) < len(names):
        raise InputError(f"{origin} may have up to {MAX_MIRRORS} different mirrors, not {names}")
    for name in names:
        if name not in graph[origin]:
            hint = suggest(name, graph[origin])
            raise InputError(f"the mirror {name!r} is no neighbour of {origin}: {hint}")


def surviving_logs(mirrors: Mirrors, faults: Sequence[Fault]) -> set[str]:
    """The origins for which no gap excuses a loss: they wait for mirrors that keep their disks."""
    lost = {fault.broker for fault in faults if loses_disk(fault)}
    waited = {name: {m.broker for m in theirs if m.wait} for name, theirs in mirrors.items()}
    return {name for name, theirs in waited.items() if theirs and not theirs & lost}
