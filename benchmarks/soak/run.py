"""One run, from starting the brokers to the result."""

import json
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.soak import cast, levels
from benchmarks.soak.faults import Saboteur, Step
from benchmarks.soak.levels import Level, Sample
from benchmarks.soak.oracle import FAULTS
from benchmarks.soak.plan import PATIENCE_SECONDS, Plan
from benchmarks.soak.processes import Processes, RunError

SAMPLES = 600
PROGRESS_SECONDS = 60
POLL_SECONDS = 0.05


@dataclass
class Result:
    seconds: float
    seed: int
    asked_events_per_second: float
    failures: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(FAULTS, 0)))
    levels: list[Level] = field(default_factory=list)
    """Empty if the run was too short to judge."""
    steps: list[Step] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


def run(plan: Plan) -> Result:
    result = Result(plan.seconds, plan.seed, plan.events_per_second)
    with Processes(plan) as processes:
        try:
            processes.start_all()
            _disturb(plan, processes, result)
            processes.board.is_ending.value = True
            _wait_for(processes, cast.PUBLISHING)
            processes.board.is_all_published.value = True
            _wait_for(processes, cast.SUBSCRIBING)
        except RunError as error:
            result.failures.append(str(error))
    if not result.failures and plan.seconds >= levels.SHORTEST_JUDGED_SECONDS:
        result.levels = levels.judge(result.samples, plan.seconds)
    result.counts["published"] = sum(processes.board.marks())
    for path in plan.folder.glob("*.tally.json"):
        result.counts.update(json.loads(path.read_text()))
    result.failures += [f"{name}.log has a traceback" for name in processes.with_tracebacks()]
    result.failures += failures_in(result.counts, result.levels)
    return result


def failures_in(counts: Counter[str], judged: list[Level]) -> list[str]:
    failures = [f"{counts[kind]:,} {kind}: see the logs" for kind in FAULTS if counts[kind]]
    if not counts["owed_and_delivered"]:
        failures.append("no event was checked")
    return failures + [f"{x.measure} of {x.process} grows" for x in judged if not x.is_level]


def _disturb(plan: Plan, processes: Processes, result: Result) -> None:
    saboteur, started = Saboteur(plan, processes, result.steps), time.monotonic()
    sample_at, progress_at = 0.0, PROGRESS_SECONDS
    while (seconds := time.monotonic() - started) < plan.seconds or saboteur.outages:
        processes.check()
        saboteur.act(seconds)
        published = sum(processes.board.marks())
        if seconds >= sample_at:
            sample_at = seconds + max(1, plan.seconds / SAMPLES)
            result.samples.append(Sample(round(seconds, 1), published, processes.measure()))
        if seconds >= progress_at:
            progress_at += PROGRESS_SECONDS
            print(f"{seconds / 60:.0f} min: {published:,} events published", file=sys.stderr)
        time.sleep(POLL_SECONDS)


def _wait_for(processes: Processes, roles) -> None:
    # Longer than a subscriber waits, so that it can say what it lost.
    patience_seconds = 3 * PATIENCE_SECONDS
    deadline = time.monotonic() + patience_seconds
    while not processes.have_ended(roles):
        if time.monotonic() > deadline:
            raise RunError(f"the {' and '.join(roles)} did not finish in {patience_seconds} s")
        time.sleep(POLL_SECONDS)
