"""What can be made to go wrong in a run. Times count from its first event."""

from dataclasses import KW_ONLY, dataclass
from typing import TypeGuard

from contrada.errors import InputError
from contrada.files.bounds import check_number
from contrada.files.spelling import suggest
from contrada.simulations.script import MAX_SECONDS
from contrada.topology.graph import Graph


@dataclass(frozen=True, slots=True)
class Crash:
    """A broker's process dies, and starts again after `for_seconds`, or never."""

    at_seconds: float
    broker: str
    for_seconds: float | None = None
    _: KW_ONLY
    disk: bool = False
    """Whether it has a log on disk, and comes back with it."""


@dataclass(frozen=True, slots=True)
class Destroy:
    """A broker dies with its disk, and starts with an empty one after `for_seconds`, or never."""

    at_seconds: float
    broker: str
    for_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Freeze:
    """A broker stops in its tracks, with its connections open."""

    at_seconds: float
    broker: str
    for_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Cut:
    """A link's connections are reset, and no new one gets through."""

    at_seconds: float
    first: str
    second: str
    for_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Roam:
    """The clients whose home is one broker move to another."""

    at_seconds: float
    broker: str
    to: str


Fault = Crash | Destroy | Freeze | Cut | Roam


def loses_disk(fault: Fault) -> TypeGuard[Crash | Destroy]:
    """Whether its broker loses its log, and its copies of others' logs."""
    return isinstance(fault, Destroy) or (isinstance(fault, Crash) and not fault.disk)


def check_fault(fault: Fault, graph: Graph) -> None:
    names = [fault.first, fault.second] if isinstance(fault, Cut) else [fault.broker]
    for name in [*names, fault.to] if isinstance(fault, Roam) else names:
        if name not in graph:
            hint = suggest(str(name), graph)
            raise InputError(f"a fault names {name!r}, which is no broker: {hint}")
    if isinstance(fault, Cut) and not graph.has_edge(*names):
        linked = suggest(fault.second, graph[fault.first])
        raise InputError(f"a fault cuts {' - '.join(names)}, which is no link: {linked}")
    check_number("at_seconds", fault.at_seconds, 0, MAX_SECONDS)
    if not isinstance(fault, Roam) and fault.for_seconds is not None:
        check_number("for_seconds", fault.for_seconds, 0, MAX_SECONDS)


def ends_at(fault: Fault) -> float:
    return fault.at_seconds + (0 if isinstance(fault, Roam) else fault.for_seconds or 0)


def describe_fault(fault: Fault) -> str:
    start = f"At {fault.at_seconds:g} s"
    if isinstance(fault, Roam):
        return f"{start}, the clients of {fault.broker} move to {fault.to}."
    length = "for good" if fault.for_seconds is None else f"for {fault.for_seconds:g} s"
    if isinstance(fault, Cut):
        return f"{start}, the link {fault.first} - {fault.second} is cut {length}."
    if isinstance(fault, Freeze):
        return f"{start}, {fault.broker} freezes {length}."
    if isinstance(fault, Destroy):
        return f"{start}, {fault.broker} goes down {length}, and its disk is destroyed."
    log = "keeps its log" if fault.disk else "loses its log"
    return f"{start}, {fault.broker} goes down {length}, and {log}."
