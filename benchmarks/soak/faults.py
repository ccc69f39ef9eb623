"""Killing and freezing. The seed picks whom, for how long, and the calm between."""

import time
from typing import NamedTuple

from benchmarks.soak.levels import SHORTEST_JUDGED_SECONDS
from benchmarks.soak.plan import BROKERS, COUNTED_ROLES, LONGEST_OUTAGE_SECONDS, VICTIMS, Plan
from benchmarks.soak.processes import Processes

LONGEST_CALM_SECONDS = 25
# A process keeps the memory of its largest backlog. So these come early, and last longest.
WORST = (*(("freeze", [role]) for role in COUNTED_ROLES), ("kill", ["b", "e"]))
UNDOING = {"kill": "start", "freeze": "thaw"}


class Step(NamedTuple):
    seconds: float
    action: str
    """A method of `Processes`."""
    name: str


class Saboteur:
    """A calm begins once all are back, so a slow start cannot stretch an outage past the logs."""

    def __init__(self, plan: Plan, processes: Processes, done: list[Step]) -> None:
        self._plan = plan
        self._processes = processes
        self._done = done
        self._chance = plan.chance("faults")
        self._worst = list(WORST) if plan.seconds >= SHORTEST_JUDGED_SECONDS else []
        self._strike_at: float | None = None
        self.outages: list[Step] = []
        """What will end each."""

    def act(self, seconds: float) -> None:
        if self.outages:
            if self.outages[0].seconds <= seconds:
                self._take(self.outages.pop(0)._replace(seconds=seconds))
        elif self._strike_at is None:
            if not self._processes.is_any_starting():
                self._strike_at = seconds + self._plan.span(self._chance, LONGEST_CALM_SECONDS)
        elif self._strike_at <= seconds:
            self._strike_at = None
            self._strike(seconds)

    def _strike(self, seconds: float) -> None:
        chance = self._chance
        # Even the shortest run has a kill.
        if is_worst := bool(self._done and self._worst):
            action, names = self._worst.pop()
        elif self._done and chance.random() < 0.25:
            action, names = "freeze", [chance.choice([*BROKERS, *COUNTED_ROLES])]
        else:
            action, names = "kill", chance.sample(VICTIMS, chance.choice([1, 1, 2]))
        for name in names:
            self._take(Step(seconds, action, name))
            length = self._plan.span(chance, LONGEST_OUTAGE_SECONDS)
            end = seconds + (LONGEST_OUTAGE_SECONDS if is_worst else length)
            self.outages.append(Step(end, UNDOING[action], name))
        self.outages.sort()

    def _take(self, step: Step) -> None:
        getattr(self._processes, step.action)(step.name)
        self._done.append(step)
        with (self._plan.folder / "faults.log").open("a") as log:
            print(time.strftime("%F %T", time.gmtime()), step.action, step.name, file=log)
