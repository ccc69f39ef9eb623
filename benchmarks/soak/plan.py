"""The shape of a run, and the little that its processes share."""

import math
import multiprocessing
import random
import time
from dataclasses import dataclass
from pathlib import Path

FORKS = multiprocessing.get_context("fork")

# The tree is e - a - b - c - d. Losing b and e together cuts a off.
LINKS = [
    ("a", "b", 1),
    ("b", "c", 1),
    ("c", "d", 1),
    ("e", "a", 1),
    ("d", "e", 2),
    ("b", "d", 3),
    ("e", "c", 3),
]
# A restart would hide a leak. These two carry transit and clients, and are never killed.
SPARED = ("a", "c")
VICTIMS = ("b", "d", "e")
BROKERS = tuple(sorted(SPARED + VICTIMS))

# The clients that live through the run, each kind in one process.
COUNTED_ROLES = ("publishers", "subscribers", "churners")

SOURCES = 10
SUBSCRIBERS = 12
MAX_AGE_SECONDS = 240
# This bounds the busiest log of the brokers that have it, some time before its age would.
SIZE_BOUND_BROKERS = ("a", "d")
MAX_SIZE_PER_RATE = 4096
LONGEST_OUTAGE_SECONDS = 14
# Publishers pause while a subscription is this far behind, as on a host that is short of CPU.
LONGEST_LAG_SECONDS = 25
# What has not come after this long is lost.
PATIENCE_SECONDS = 150


@dataclass(frozen=True)
class Plan:
    seconds: float
    seed: int
    events_per_second: float
    folder: Path

    def chance(self, purpose: object) -> random.Random:
        return random.Random(f"{self.seed}/{purpose}")

    def span(self, chance: random.Random, longest_seconds: float) -> float:
        """A time up to that long. A short run has shorter ones, so that all still happens in it."""
        return chance.uniform(0.1, 1) * min(longest_seconds, self.seconds / 4)


class Board:
    """Shared memory. Each cell has one writer and no lock, so a process may be killed or frozen."""

    def __init__(self, urls: dict[str, str]) -> None:
        self.urls = urls
        self.begun = FORKS.RawArray("q", SOURCES)
        """For each source, the calls of `publish` that have begun."""
        self.waiting_since = FORKS.RawArray("d", [math.inf] * SUBSCRIBERS)
        """For each subscriber, a monotonic time from before which it is still owed events."""
        self.objects = {role: FORKS.RawValue("q") for role in COUNTED_ROLES}
        """For each, the blocks that Python has allocated and not freed."""
        self.is_ending = FORKS.RawValue("b")
        self.is_all_published = FORKS.RawValue("b")

    def marks(self) -> list[int]:
        return self.begun[:]

    def is_anyone_far_behind(self) -> bool:
        return time.monotonic() - min(self.waiting_since) > LONGEST_LAG_SECONDS

    def shuffled_urls(self, chance: random.Random, names: tuple[str, ...] = BROKERS) -> list[str]:
        return [self.urls[name] for name in chance.sample(names, len(names))]
