"""What generated workloads share: who publishes which topics, and who subscribes where and when.

A topic is a symbol or a region, known here only by its number. Placement, events, subscriptions and
churn each draw on a generator of their own, so that changing one count leaves the rest as it was.
"""

import dataclasses
import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx

from contrada.errors import InputError
from contrada.files.bounds import check_count, check_number, check_positive
from contrada.files.spelling import suggest
from contrada.simulations.script import (
    MAX_COUNT,
    MAX_PUBLISHERS,
    MAX_SECONDS,
    Publication,
    Publisher,
    Script,
    Subscriber,
)
from contrada.topology.graph import Graph

_INTERESTS = ("uniform", "zipf")


@dataclass(frozen=True, kw_only=True)
class Synthetic(ABC):
    subscriptions: int = 1000
    publishers: int = 10
    events: int = 1000
    rate: float = 1000.0
    """Events per second, from all publishers together."""
    interest: str = "uniform"
    zipf_exponent: float = 1.0
    locality: float = 0.0
    """The chance that a subscriber chooses among the topics of its nearest publisher."""
    churn: float = 0.0
    """Subscriptions replaced per second."""

    def __post_init__(self) -> None:
        check_count("subscriptions", self.subscriptions, 0, MAX_COUNT)
        check_count("publishers", self.publishers, 1, MAX_PUBLISHERS)
        check_count("events", self.events, 0, MAX_COUNT)
        check_positive("rate", self.rate)
        if self.events / self.rate > MAX_SECONDS:
            raise InputError(
                f"rate of {self.rate:g} a second spreads {self.events:,} events over more than "
                f"{MAX_SECONDS:,} s, which is the longest run: raise it"
            )
        if self.interest not in _INTERESTS:
            hint = suggest(str(self.interest), _INTERESTS)
            raise InputError(f"interest cannot be {self.interest!r}: {hint}")
        check_number("zipf_exponent", self.zipf_exponent, 0, 10)
        check_number("locality", self.locality, 0, 1)
        check_number("churn", self.churn, 0)
        if self.churn * self.events / self.rate > MAX_COUNT:
            raise InputError(
                f"churn of {self.churn:g} a second replaces over {MAX_COUNT:,} subscriptions in "
                "this run: lower it, or raise rate"
            )

    @abstractmethod
    def _topic_count(self) -> int: ...

    @abstractmethod
    def _publisher(self, broker: str, topics: range) -> Publisher: ...

    @abstractmethod
    def _event(self, topic: int, rng: random.Random) -> dict[str, Any]: ...

    @abstractmethod
    def _filter(self, choose_topic: Callable[[], int], rng: random.Random) -> str: ...

    def script(self, graph: Graph, rng: random.Random) -> Script:
        """As `Workload.script`."""
        placing, ranking, publishing, subscribing, churning = fork(rng, 5)
        brokers = sorted(graph)
        homes = spread(brokers, self.publishers, placing)
        shares = _shares(self._topic_count(), self.publishers)
        interest = _Interest(self._weights(ranking), self.locality, graph, homes, shares)

        def subscriber(rng: random.Random, start_seconds: float | None = None) -> Subscriber:
            broker = rng.choice(brokers)
            text = self._filter(partial(interest.choose, broker, rng), rng)
            return Subscriber(broker, text, start_seconds)

        publications = []
        for index in range(self.events):
            publisher = publishing.randrange(self.publishers)
            event = self._event(publishing.choice(shares[publisher]), publishing)
            publications.append(Publication(index / self.rate, publisher, event))

        subscribers = [subscriber(subscribing) for _ in range(self.subscriptions)]
        standing = list(range(self.subscriptions))
        replacements = math.floor(self.churn * self.events / self.rate + 0.5) if standing else 0
        for index in range(replacements):
            now = (index + 0.5) / self.churn
            slot = churning.randrange(len(standing))
            leaving, standing[slot] = standing[slot], len(subscribers)
            subscribers[leaving] = dataclasses.replace(subscribers[leaving], end_seconds=now)
            subscribers.append(subscriber(churning, now))
        return Script(list(map(self._publisher, homes, shares)), subscribers, publications)

    def _weights(self, rng: random.Random) -> list[float]:
        """How popular each topic is. Shuffled, or the first publisher would own all favourites."""
        exponent = self.zipf_exponent if self.interest == "zipf" else 0.0
        weights = [math.pow(rank + 1, -exponent) for rank in range(self._topic_count())]
        rng.shuffle(weights)
        return weights


def fork(rng: random.Random, count: int) -> list[random.Random]:
    return [random.Random(rng.getrandbits(64)) for _ in range(count)]


def spread(brokers: Sequence[str], count: int, rng: random.Random) -> list[str]:
    """Random brokers, none twice until all are taken."""
    return list(itertools.islice(itertools.cycle(rng.sample(brokers, len(brokers))), count))


def _shares(topics: int, publishers: int) -> list[range]:
    """A run of topics for each publisher. They overlap only if there are too few to go round."""
    edges = (topics * index // publishers for index in range(publishers + 1))
    return [range(start, max(stop, start + 1)) for start, stop in itertools.pairwise(edges)]


class _Interest:
    """Chooses the topic that a subscriber at some broker cares about."""

    def __init__(
        self,
        weights: list[float],
        locality: float,
        graph: Graph,
        homes: list[str],
        shares: list[range],
    ) -> None:
        def table(topics: Sequence[int]) -> tuple[Sequence[int], list[float]]:
            return topics, list(itertools.accumulate(weights[topic] for topic in topics))

        published: dict[str, list[int]] = {}
        for home, share in zip(homes, shares, strict=True):
            published.setdefault(home, []).extend(share)
        tables = {home: table(topics) for home, topics in published.items()}
        paths = networkx.multi_source_dijkstra_path(graph, list(tables), weight="delay_ms")
        self._nearby = {broker: tables[path[0]] for broker, path in paths.items()}
        self._anywhere = table(range(len(weights)))
        self._locality = locality

    def choose(self, broker: str, rng: random.Random) -> int:
        topics, totals = self._nearby[broker] if rng.random() < self._locality else self._anywhere
        return rng.choices(topics, cum_weights=totals)[0]
