"""Whether memory, descriptors and disk level off.

The rule: the median of a run's last third is at most that of its middle third, plus an allowance.
The first third is for logs and caches to fill.
"""

import statistics
from typing import NamedTuple

from benchmarks.soak.plan import MAX_AGE_SECONDS, VICTIMS

MIB = 2**20
# A share of the middle third's median, and an amount on top.
ALLOWANCES = {
    "memory_bytes": (0.03, MIB),
    "objects": (0.03, 0),
    "descriptors": (0, 3),
    "disk_bytes": (0.10, MIB),
}
SHORTEST_JUDGED_SECONDS = 4 * MAX_AGE_SECONDS


class Sample(NamedTuple):
    seconds: float
    published: int
    processes: dict[str, dict[str, int]]


class Level(NamedTuple):
    process: str
    measure: str
    middle: float
    last: float
    is_level: bool


def series(samples: list[Sample], process: str, measure: str) -> list[tuple[float, int]]:
    found = ((each.seconds, each.processes.get(process, {}).get(measure)) for each in samples)
    return [(seconds, value) for seconds, value in found if value is not None]


def judge(samples: list[Sample], run_seconds: float) -> list[Level]:
    levels = []
    for process in sorted({name for sample in samples for name in sample.processes}):
        for measure, (share, amount) in ALLOWANCES.items():
            # That says only how long ago it was last killed.
            if process in VICTIMS and measure == "memory_bytes":
                continue
            thirds = [[], [], []]
            for seconds, value in series(samples, process, measure):
                thirds[min(2, int(3 * seconds / run_seconds))].append(value)
            if not any(thirds):
                continue
            middle, last = map(statistics.median, thirds[1:])
            is_level = last <= middle * (1 + share) + amount
            levels.append(Level(process, measure, middle, last, is_level))
    return levels
