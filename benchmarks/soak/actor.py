"""What every kind of client in the run has."""

import time
from collections import Counter
from collections.abc import Callable

import contrada
from benchmarks.soak.plan import BROKERS, Board, Plan


class Actor:
    def __init__(self, name: str, plan: Plan, board: Board, tally: Counter[str]) -> None:
        self.name = name
        self.plan = plan
        self.board = board
        self.tally = tally
        self.chance = plan.chance(name)

    @property
    def is_ending(self) -> bool:
        return bool(self.board.is_ending.value)

    def connect(self, brokers: tuple[str, ...] = BROKERS, **options):
        self.tally["clients"] += 1
        urls = self.board.shuffled_urls(self.chance, brokers)
        return contrada.connect(urls, name=self.name, wait=False, tls=False, **options)

    def state_file(self, process: str) -> str:
        return str(self.plan.folder / "data" / process / f"{self.name}.db")

    def after(self, longest_seconds: float) -> Callable[[], bool]:
        """A condition that comes true after a random time, or when the run ends."""
        deadline = time.monotonic() + self.plan.span(self.chance, longest_seconds)
        return lambda: self.is_ending or time.monotonic() >= deadline
