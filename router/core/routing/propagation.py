"""Spreading changes of the table along the tree.

Every change is a *job*, whether it comes from a client or a neighbour. They all run within one
background job of the scheduler, which repeats these steps:

1. Apply the jobs in hand to the table, strictly in the order in which they came.
2. Send each link their net effect, so that one round serves them all.
3. Answer whoever has waited for a change that is now in force.

Only a long run of additions is sent as it goes, so that the brokers along the way work side by
side. A removal ends that: what it uncovers may be about to go too.
"""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass

from contrada.errors import FilterError, ProtocolError
from contrada.protocol.frames import InForce, Routes, Withdraw
from contrada.router.core.context import Context
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.routing import rounds
from contrada.router.core.routing.acknowledgements import Acknowledgements, Waiter
from contrada.router.core.routing.interface import Interface, Rounds
from contrada.router.core.routing.table import Table
from contrada.router.core.scheduler import HANDLE_SIGNALS, Signal, Task, Work
from contrada.router.core.transport.connections import Connections

_SENT_EARLY = 2000
_JOBS_PER_ROUND = 64


@dataclass(slots=True)
class RoutesSent(Signal):
    """The links have been sent the latest changes, and nobody has been answered yet."""

    jobs: list[Work]
    """A listener that must tell others of them too adds its job here."""


class Propagation:
    def __init__(
        self, context: Context, connections: Connections, membership: Membership, table: Table
    ) -> None:
        self.interfaces: dict[TreeLink, Interface] = {}
        """Of the links that are now in the tree. The table follows as its jobs are done."""
        self.other_rounds: list[Rounds] = []
        """Besides the links', a change waits for these."""
        self._context = context
        self._connections = connections
        self._membership = membership
        self._table = table
        self._acknowledgements = Acknowledgements()
        self._jobs: deque[Work] = deque()
        self._after_sending: deque[tuple[Task, int]] = deque()
        self._is_running = False

    def submit(self, job: Work) -> None:
        """Queue a job that changes the table."""
        self._jobs.append(job)
        if not self._is_running:
            self._is_running = True
            self._context.scheduler.in_background(self._run())

    def wake(self) -> None:
        """Go once round the loop, though the table has not changed."""
        self.submit(iter(()))

    # Waiting for a change

    def when_in_force(self, task: Task) -> None:
        """From within a job: run a task once all done so far holds on every reachable broker."""
        self._acknowledgements.add(Waiter(task))

    def after_in_force(self, task: Task) -> None:
        """The same from outside a job, for all the jobs now in hand."""
        self.submit(_as_job(lambda: self.when_in_force(task)))

    def after_sending(self, task: Task, costly: bool = False) -> None:
        """Run a task once the jobs now in hand are done, and their changes sent."""
        cost = self._context.tuning.background_slice if costly else 1
        self.submit(_as_job(lambda: self._after_sending.append((task, cost))))

    def with_timeout(self, task: Task, if_late: Task) -> Callable[[], None]:
        """Returns what to call when a wait is over, which runs `task`.

        A link may be slow, or a broker frozen. So if it is not called soon, `if_late` runs instead,
        once the changes so far have been sent.
        """
        choices = [task, if_late]

        def choose(index: int) -> None:
            if choices:
                chosen = choices[index]
                choices.clear()
                chosen()

        def give_up() -> None:
            if choices:
                self.after_sending(lambda: choose(1))

        if self._table.interfaces:
            self._context.scheduler.after(self._context.tuning.patience_seconds, give_up)
        return lambda: choose(0)

    def take_late_links(self) -> list[TreeLink]:
        """The links beyond which our advertisements may not be in force, each once for a round."""
        late = []
        for link, each in self.interfaces.items():
            if each.last_advertising_round > max(each.rounds.in_force, each.last_late_round):
                each.last_late_round = each.last_advertising_round
                late.append(link)
        return late

    def is_ready(self, link: TreeLink | None) -> bool:
        """Whether it is in the tree, and the routes that it opened with are in force."""
        return link in self.interfaces and self.interfaces[link].is_ready

    # What happens on a link

    def on_link_joined(self, link: TreeLink) -> None:
        """Give it an empty interface, and queue the job that fills it."""
        interface = self.interfaces[link] = Interface(link, self._context.cluster.strategy)
        self.submit(self._table.add_interface(interface))

    def on_link_left(self, link: TreeLink) -> None:
        """Queue the job that removes all that came over it."""
        self.submit(self._remove(self.interfaces.pop(link)))

    def on_frame(self, link: TreeLink, frame: Routes | Withdraw | InForce) -> None:
        """Queue a neighbour's routing frame as a job."""
        self.submit(self._apply(self.interfaces[link], frame))

    def _remove(self, interface: Interface) -> Work:
        yield from self._table.remove_interface(interface)
        # Nobody waits for a link that has left the tree.
        interface.rounds.in_force = interface.rounds.sent

    def _apply(self, source: Interface, frame: Routes | Withdraw | InForce) -> Work:
        if source.link.closed:
            return
        try:
            if isinstance(frame, Routes):
                yield from rounds.apply_routes(self._table, source, frame)
                self._acknowledgements.add(Waiter(None, source, frame.round))
            elif isinstance(frame, Withdraw):
                yield from rounds.apply_withdrawals(self._table, source, frame)
            elif source.rounds.in_force < frame.round <= source.rounds.sent:
                source.rounds.in_force = frame.round
            else:
                raise ProtocolError(f"round {frame.round} was not outstanding")
        except (ProtocolError, FilterError) as error:
            self._connections.on_protocol_error(source.link.connection, str(error))

    # The loop

    def _run(self) -> Work:
        while self._jobs:
            was_cut_short = yield from self._apply_jobs()
            yield from self._send()
            yield from self._answer()
            while self._after_sending:
                task, cost = self._after_sending.popleft()
                task()
                yield cost
            if was_cut_short:
                yield self._context.tuning.background_slice  # Effects leave when a slice ends.
        self._is_running = False

    def _apply_jobs(self) -> Generator[int, None, bool]:
        """Do the jobs in hand. True if it left some, so that the first can be on their way."""
        interfaces = self._table.interfaces
        for done in range(len(self._jobs)):
            if done == _JOBS_PER_ROUND and _only_added(interfaces):
                return True
            for cost in self._jobs.popleft():
                yield cost
                for each in interfaces:
                    outgoing = each.subscriptions_out
                    if outgoing.additions >= _SENT_EARLY and not outgoing.removals:
                        yield from rounds.send_subscriptions(each)
            yield HANDLE_SIGNALS
        return False

    def _send(self) -> Work:
        # News of a lost link goes ahead of the retractions that it causes, so that nobody takes
        # those to mean that the subscribers have left.
        self._membership.flood()
        for each in self._table.interfaces:
            has_changed = each.advertisements_out.has_changed or each.subscriptions_out.has_changed
            if has_changed or each.needs_round:
                yield from rounds.send_changes(each)
        self._context.emit(sent := RoutesSent([]))
        yield HANDLE_SIGNALS
        for job in sent.jobs:
            yield from job

    def _answer(self) -> Work:
        everyone = [each.rounds for each in self._table.interfaces] + self.other_rounds
        # `InForce` speaks for all earlier rounds too, so each link needs only its latest.
        latest: dict[Interface, int] = {}
        for waiter in self._acknowledgements.take_ready(everyone):
            if waiter.task:
                waiter.task()
                yield HANDLE_SIGNALS
            elif waiter.source:
                latest[waiter.source] = max(waiter.round, latest.get(waiter.source, 0))
        for interface, round in latest.items():
            interface.link.send(InForce(round))


def _as_job(task: Task) -> Work:
    task()
    yield from ()


def _only_added(interfaces: list[Interface]) -> bool:
    outgoing = [each.subscriptions_out for each in interfaces]
    return any(each.additions for each in outgoing) and not any(each.removals for each in outgoing)
