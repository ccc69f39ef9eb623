"""What the clients do in one run. A workload writes it once, and every strategy plays it."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from contrada.topology.graph import Graph


@dataclass(frozen=True, slots=True)
class Publisher:
    """A client that advertises before the clock starts, and then publishes."""

    broker: str
    advertisement: str | None = None
    """A filter that all its events match. None is anything."""
    attributes: frozenset[str] | None = None
    """All the attributes that its events carry, if it says so."""


@dataclass(frozen=True, slots=True)
class Subscriber:
    """One subscription."""

    broker: str
    filter: str
    start_seconds: float | None = None
    """None means that it is in force before the clock starts."""
    end_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Publication:
    """One event, and when it is published."""

    at_seconds: float
    publisher: int
    """A position in the script's publishers."""
    event: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Script:
    """All that the clients do. Times count from when the first subscriptions are in force."""

    publishers: Sequence[Publisher]
    subscribers: Sequence[Subscriber]
    publications: Sequence[Publication]


class Workload(Protocol):
    """Anything that can write a script for a network."""

    def script(self, graph: Graph, rng: random.Random) -> Script:
        """Place clients on the graph's brokers, drawing only on `rng`."""
