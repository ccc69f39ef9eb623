"""What can be made to go wrong in a run. Times count from its first event."""

from dataclasses import KW_ONLY, dataclass

from contrada.errors import InputError
from contrada.files.spelling import suggest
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


Fault = Crash | Freeze | Cut | Roam


def check_fault(fault: Fault, graph: Graph) -> None:
    names = [fault.first, fault.second] if isinstance(fault, Cut) else [fault.broker]
    for name in [*names, fault.to] if isinstance(fault, Roam) else names:
        if name not in graph:
            raise InputError(f"a fault names {name!r}, which is no broker: {suggest(name, graph)}")
    if isinstance(fault, Cut) and not graph.has_edge(*names):
        linked = suggest(fault.second, graph[fault.first])
        raise InputError(f"a fault cuts {' - '.join(names)}, which is no link: {linked}")
    if not (fault.at_seconds >= 0 and ends_at(fault) >= fault.at_seconds):
        raise InputError(f"a fault's times cannot be negative: {fault}")


def ends_at(fault: Fault) -> float:
    return fault.at_seconds + (0 if isinstance(fault, Roam) else fault.for_seconds or 0)
