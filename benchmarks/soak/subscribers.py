"""The ways of subscribing. Each subscription has a ledger, and is read until it has its due."""

import contextlib
import time
from collections.abc import Callable

import anyio

from benchmarks.soak.actor import Actor
from benchmarks.soak.oracle import Ledger, Marks, count_fault
from benchmarks.soak.plan import LONGEST_OUTAGE_SECONDS, PATIENCE_SECONDS
from benchmarks.soak.workload import Selection, new_selection

POLL_SECONDS = 0.25
# How long to listen for repeats once everything has come.
LINGER_SECONDS = 4
CHURNERS_PER_CLIENT = 3


async def read(subscription, ledger: Ledger, is_over: Callable[[], bool]) -> None:
    while not is_over():
        with contextlib.suppress(TimeoutError):
            for event in await subscription.get_many(timeout=POLL_SECONDS):
                ledger.take(event)


async def settle(
    subscription, ledger: Ledger, marks: Marks, patience_seconds: float = PATIENCE_SECONDS
) -> None:
    """Read until all that is owed below the marks has come, or is taken for lost."""
    deadline = time.monotonic() + patience_seconds
    await read(subscription, ledger, lambda: ledger.has_all(marks) or time.monotonic() > deadline)
    ledger.give_up(marks)


class Subscriber(Actor):
    async def stay(self, brokers: tuple[str, ...], selection: Selection | None = None) -> None:
        """One subscription throughout. With several brokers, it moves when its own fails."""
        selection = selection or new_selection(self.chance)
        async with self.connect(brokers) as client, self._subscribe(client, selection) as events:
            await self._read_to_the_end(events, self._ledger(selection))

    async def update(self, brokers: tuple[str, ...]) -> None:
        """Its filters share a part, so that there are events which an update could lose."""
        shared = new_selection(self.chance)
        async with self.connect(brokers) as client, self._subscribe(client, shared) as events:
            ledger = self._ledger(shared)
            while not self.is_ending:
                selection, marks = shared | new_selection(self.chance), self.board.marks()
                ledger.begin_update(selection, marks)
                await settle(events, ledger, marks)
                await events.update(selection.text)
                ledger.end_update(self.board.marks())
                self.tally["updates"] += 1
                await read(events, ledger, self.after(4))
            await self._read_to_the_end(events, ledger)

    async def resume(self) -> None:
        """A durable subscription that closes, stays away, and comes back at any broker."""
        selection, ledger = new_selection(self.chance), None
        while True:
            async with (
                self.connect(state_file=self.state_file("subscribers")) as client,
                self._subscribe(client, selection, durable=self.name) as events,
            ):
                ledger = ledger or self._ledger(selection)
                if self.is_ending:
                    await self._read_to_the_end(events, ledger)
                    return
                await read(events, ledger, self.after(30))
            await anyio.sleep(self.plan.span(self.chance, LONGEST_OUTAGE_SECONDS))
            self.tally["resumptions"] += 1

    async def churn(self, brokers: tuple[str, ...]) -> None:
        """One client throughout, whose subscriptions and advertisements come and go."""
        async with self.connect(brokers) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(self._churn_unread, client)
            for _ in range(CHURNERS_PER_CLIENT):
                tasks.start_soon(self._churn_checked, client)

    async def visit(self) -> None:
        """A new client for each subscription."""
        while not self.is_ending:
            async with self.connect() as client:
                await self._subscribe_briefly(client)

    async def _churn_checked(self, client) -> None:
        while not self.is_ending:
            await self._subscribe_briefly(client)

    async def _churn_unread(self, client) -> None:
        """These owe nothing and wait for no event, so the churn goes on through an outage."""
        while not self.is_ending:
            async with (
                client.advertise(new_selection(self.chance).text),
                client.subscribe(new_selection(self.chance).text, wait="local"),
            ):
                self.tally.update(["advertisements", "subscriptions_unread"])
                await anyio.sleep(self.plan.span(self.chance, 2))

    async def _subscribe_briefly(self, client) -> None:
        selection = new_selection(self.chance)
        async with self._subscribe(client, selection) as events:
            ledger = self._ledger(selection)
            await read(events, ledger, self.after(4))
            await settle(events, ledger, self.board.marks())

    async def _read_to_the_end(self, events, ledger: Ledger) -> None:
        await read(events, ledger, lambda: self.board.is_all_published.value)
        await settle(events, ledger, self.board.marks())
        deadline = time.monotonic() + self.plan.span(self.chance, LINGER_SECONDS)
        await read(events, ledger, lambda: time.monotonic() > deadline)

    def _subscribe(self, client, selection: Selection, **options):
        def on_gap(gap) -> None:
            count_fault(self.tally, "gaps", f"{gap}, by {self.name}")

        return client.subscribe(selection.text, on_gap=on_gap, **options)

    def _ledger(self, selection: Selection) -> Ledger:
        self.tally["subscriptions_checked"] += 1
        return Ledger(self.name, selection, self.board.marks(), self.tally)
