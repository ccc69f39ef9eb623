"""What the clients do in one run. A workload writes it once, and every strategy plays it."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from contrada.covering.query import Query
from contrada.covering.totals import Totals
from contrada.errors import InputError
from contrada.files.bounds import check_count, check_number
from contrada.files.spelling import suggest
from contrada.topology.graph import Graph

MAX_COUNT = 10_000_000
"""Of events, and of subscriptions."""
MAX_PUBLISHERS = 100_000
MAX_SECONDS = 86_400
"""Of virtual time. Heartbeats are simulated too, so even idle time takes real time."""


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


def totals_of(filter: str) -> Totals | None:
    """What a subscriber's filter asks for, if it is a query of totals."""
    # A run may have millions, and most need no parsing.
    return Query(filter)._totals if "EVERY" in filter.upper() else None


def check_script(script: Script, graph: Graph) -> None:
    """A workload may be the user's own."""
    clients: list[Publisher | Subscriber] = [*script.publishers, *script.subscribers]
    for client in clients:
        if client.broker not in graph:
            raise InputError(
                f"the workload puts a client at {client.broker!r}, which is no broker: "
                f"{suggest(str(client.broker), graph)}"
            )
    for subscriber in script.subscribers:
        check_number("start_seconds", start := subscriber.start_seconds or 0, 0, MAX_SECONDS)
        if subscriber.end_seconds is not None:
            check_number("end_seconds", subscriber.end_seconds, start, MAX_SECONDS)
        totals = totals_of(subscriber.filter)
        if totals and totals.every_microseconds > MAX_SECONDS * 1_000_000:
            raise InputError(
                f"a run lasts until its last window ends, so EVERY is at most 1d: {totals.text()}"
            )
    for publication in script.publications:
        check_number("at_seconds", publication.at_seconds, 0, MAX_SECONDS)
        check_count("publisher", publication.publisher, 0, len(script.publishers) - 1)
