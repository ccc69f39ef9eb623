"""The ways of subscribing. Each subscription has an audit, and is read until it has its due."""

import math
import time

import anyio

from benchmarks.soak.actor import Actor
from benchmarks.soak.audit import Audit
from benchmarks.soak.oracle import Ledger, count_fault
from benchmarks.soak.plan import LONGEST_OUTAGE_SECONDS
from benchmarks.soak.workload import Selection, new_selection

# How long to listen for repeats once everything has come.
LINGER_SECONDS = 4
CHURNERS_PER_CLIENT = 3


class Subscriber(Actor):
    def __init__(self, number: int, *shared) -> None:
        super().__init__(f"subscriber-{number}", *shared)
        self._number = number
        self._audits: list[Audit] = []

    async def stay(self, brokers: tuple[str, ...], selection: Selection | None = None) -> None:
        """One subscription throughout. With several brokers, it moves when its own fails."""
        selection = selection or new_selection(self.chance)
        async with self.connect(brokers) as client, self._subscribe(client, selection) as events:
            await self._read_to_the_end(events, self._begin_audit(selection))

    async def update(self, brokers: tuple[str, ...]) -> None:
        """Its filters share a part, so that there are events which an update could lose."""
        shared = new_selection(self.chance)
        async with self.connect(brokers) as client, self._subscribe(client, shared) as events:
            audit = self._begin_audit(shared)
            while not self.is_ending:
                selection, marks = shared | new_selection(self.chance), self.board.marks()
                audit.ledger.begin_update(selection, marks)
                await audit.settle(events, marks)
                await events.update(selection.text)
                audit.ledger.end_update(self.board.marks())
                self.tally["updates"] += 1
                await audit.read(events, self.after(4))
            await self._read_to_the_end(events, audit)

    async def resume(self) -> None:
        """A durable subscription that closes, stays away, and comes back at any broker."""
        selection, audit = new_selection(self.chance), None
        while True:
            async with (
                self.connect(state_file=self.state_file("subscribers")) as client,
                self._subscribe(client, selection, durable=self.name) as events,
            ):
                audit = audit or self._begin_audit(selection)
                if self.is_ending:
                    await self._read_to_the_end(events, audit)
                    return
                await audit.read(events, self.after(30))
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
            audit = self._begin_audit(selection)
            await audit.read(events, self.after(4))
            await audit.settle(events, self.board.marks())
        self._audits.remove(audit)
        self._post_lag()

    async def _read_to_the_end(self, events, audit: Audit) -> None:
        await audit.read(events, lambda: self.board.is_all_published.value)
        await audit.settle(events, self.board.marks())
        deadline = time.monotonic() + self.plan.span(self.chance, LINGER_SECONDS)
        await audit.read(events, lambda: time.monotonic() > deadline)

    def _subscribe(self, client, selection: Selection, **options):
        def on_gap(gap) -> None:
            count_fault(self.tally, "gaps", f"{gap}, by {self.name}")

        return client.subscribe(selection.text, on_gap=on_gap, **options)

    def _begin_audit(self, selection: Selection) -> Audit:
        self.tally["subscriptions_checked"] += 1
        ledger = Ledger(self.name, selection, self.board.marks(), self.tally)
        self._audits.append(audit := Audit(ledger, self.board.marks, self._post_lag))
        self._post_lag()
        return audit

    def _post_lag(self) -> None:
        oldest = min((audit.marked_at for audit in self._audits), default=math.inf)
        self.board.waiting_since[self._number] = oldest
