"""Spreading changes of the table along the tree, and learning when they are in force.

Changes are jobs, done strictly in the order they came, a slice at a time. After the jobs in hand,
each link is sent their net effect, so that one round serves them all. Only a long run of additions
is sent as it goes, so that the brokers along the way work side by side. A removal ends that: what
it uncovers may be about to go too.

1. On a link, additions go before retractions, so nothing wanted throughout is ever uncovered.
2. An advertisement's withdrawal queues behind the link's events. Ahead of them, it would release
   the subscriptions that they need at the next broker.
3. A change is answered only after what it pulled has been sent, and once every round then
   outstanding on the other links is in force. That includes rounds of earlier changes: a filter
   that sends nothing may be covered by one still on its way.
4. A link that leaves the tree owes nothing.
5. Publishers that watch what is wanted count as one more link.
6. News of a lost link goes ahead of the retractions that it causes, so that nobody takes those to
   mean that the subscribers have left.
7. Whoever can do without a round's answer waits for it only briefly, as a link may be slow or a
   broker frozen.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter, parse_shared
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.frames import InForce, Routes, Withdraw
from contrada.protocol.wire import chunks
from contrada.router.core.context import Context
from contrada.router.core.routing.link import Sent, TreeLink
from contrada.router.core.routing.table import Table, Work, cost_of
from contrada.router.core.transport.channel import Channel

T = TypeVar("T", Filter, Advertisement)

# About 10 ms of work. An event may wait for a slice or two at every broker on its way.
_SLICE = 200
_SENT_EARLY = 2000
_JOBS_PER_ROUND = 64
# Longer than a round over healthy links, since going on without one makes far readers catch up.
PATIENCE_SECONDS = 1.0


@dataclass(slots=True)
class _Answer:
    """Either a round to acknowledge on `source`, or something to do for a client."""

    source: TreeLink | None
    due: int | Callable[[], None]
    links_awaited: int = 0


class Publishers(Protocol):
    round_sent: int

    @property
    def round_in_force(self) -> int: ...
    @property
    def is_idle(self) -> bool: ...
    def send_changes(self) -> Work: ...


class Propagation:
    before_sending: Callable[[], None]
    on_fault: Callable[[Channel, str], None]

    def __init__(self, context: Context, table: Table) -> None:
        self._context = context
        self._table = table
        self.publishers: Publishers | None = None
        self._jobs: deque[Work] = deque()
        self._running: Work | None = None
        self._fresh_answers: list[_Answer] = []
        self._follow_ups: deque[tuple[Callable[[], None], int]] = deque()
        self._awaiting: dict[TreeLink | Publishers, deque[tuple[int, _Answer]]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._jobs) or self._running is not None

    @property
    def fresh(self) -> bool:
        """There are jobs, and none is half done."""
        return bool(self._jobs) and self._running is None

    def submit(self, job: Work) -> None:
        self._jobs.append(job)

    def work(self) -> None:
        """Do one slice of what is to be done."""
        if self._running is None:
            self._running = self._run()
        spent = 0
        for cost in self._running:
            spent += cost
            if spent >= _SLICE:
                return
        self._running = None

    def when_in_force(self, action: Callable[[], None]) -> None:
        """From within a job: act once all done so far holds on every reachable broker."""
        self._fresh_answers.append(_Answer(None, action))

    def once_in_force(self, action: Callable[[], None]) -> None:
        """The same from outside a job, for all the jobs now in hand."""

        def job() -> Work:
            self.when_in_force(action)
            yield 0

        self.submit(job())

    def limit_wait(
        self, action: Callable[[], None], if_late: Callable[[], None]
    ) -> Callable[[], None]:
        """Returns `action`, to call when the wait is over. If that is not soon, `if_late` runs
        instead, once the changes so far have been sent."""
        if not self._table.links:
            return action
        choices = [action, if_late]

        def choose(index: int) -> None:
            if choices:
                chosen = choices[index]
                choices.clear()
                chosen()

        def give_up() -> None:
            if choices:
                self.after_sending(lambda: choose(1))

        self._context.after(PATIENCE_SECONDS, give_up)
        return lambda: choose(0)

    def after_sending(self, action: Callable[[], None], costly: bool = False) -> None:
        """Act once the jobs now in hand are done, and their changes sent."""
        self.submit(self._follow_up(action, _SLICE if costly else 1))

    def _follow_up(self, action: Callable[[], None], cost: int) -> Work:
        self._follow_ups.append((action, cost))
        yield 0

    # Jobs for what happens on a link

    def admit(self, link: TreeLink) -> Work:
        self._awaiting[link] = deque()
        yield from self._table.add_link(link)

    def expel(self, link: TreeLink) -> Work:
        yield from self._table.remove_link(link)
        link.round_in_force = link.round_sent

    def receive(self, link: TreeLink, frame: Routes | Withdraw | InForce) -> Work:
        if link.closed:
            return
        try:
            if isinstance(frame, Routes):
                yield from self._apply(link, frame)
            elif isinstance(frame, Withdraw):
                for number in frame.advertisements:
                    yield from self._table.remove_offer(link.offers_received.take(number), link)
                    yield 1
            elif link.round_in_force < frame.round <= link.round_sent:
                link.round_in_force = frame.round
            else:
                raise ProtocolError(f"round {frame.round} was not outstanding")
        except (ProtocolError, FilterError) as error:
            self.on_fault(link.channel, str(error))

    def _apply(self, link: TreeLink, routes: Routes) -> Work:
        if routes.advertisements and not link.takes_offers:
            raise ProtocolError("this cluster's strategy has no advertisements")
        for number, text, attributes in routes.advertisements:
            offer = parse_offer(text, attributes)
            link.offers_received.put(number, offer)
            yield from self._table.add_offer(offer, link)
            yield cost_of(offer.filter)
        for number, text in routes.subscriptions:
            filter = parse_shared(text)
            link.filters_received.put(number, filter)
            self._table.add_filter(filter, link)
            yield cost_of(filter)
        for number in routes.retractions:
            filter = link.filters_received.take(number)
            self._table.remove_filter(filter, link)
            yield cost_of(filter)
        self._fresh_answers.append(_Answer(link, routes.round))

    # Sending

    def _run(self) -> Work:
        while self._jobs:
            cut_short = yield from self._do_jobs()
            self.before_sending()
            for link in self._table.links:
                if link.offers_sent.changed or link.filters_sent.changed or link.needs_round:
                    yield from _send_changes(link)
            if self.publishers:
                yield from self.publishers.send_changes()
            self._send_answers()
            while self._follow_ups:
                action, cost = self._follow_ups.popleft()
                action()
                yield cost
            if cut_short:
                yield _SLICE  # Effects leave when a slice ends.

    def _do_jobs(self) -> Generator[int, None, bool]:
        """Do the jobs in hand. True if it left some, so that the first can be on their way."""
        links = self._table.links
        for done in range(len(self._jobs)):
            if done == _JOBS_PER_ROUND and _only_added(links):
                return True
            for cost in self._jobs.popleft():
                yield cost
                for link in links:
                    sent = link.filters_sent
                    if sent.additions >= _SENT_EARLY and not sent.removals:
                        yield from _send_filters(link)
        return False

    def _send_answers(self) -> None:
        ready = []
        for link, awaiting in list(self._awaiting.items()):
            while awaiting and awaiting[0][0] <= link.round_in_force:
                _, answer = awaiting.popleft()
                answer.links_awaited -= 1
                if not answer.links_awaited:
                    ready.append(answer)
            if isinstance(link, TreeLink) and link.closed and link not in self._table.links:
                del self._awaiting[link]
        outstanding: list[TreeLink | Publishers] = [
            link for link in self._table.links if link.round_in_force < link.round_sent
        ]
        if publishers := self.publishers:
            self._awaiting.setdefault(publishers, deque())
            if publishers.round_in_force < publishers.round_sent:
                outstanding.append(publishers)
            elif publishers.is_idle:
                del self._awaiting[publishers]
                self.publishers = None
        for answer in self._fresh_answers:
            for link in outstanding:
                if link is not answer.source:
                    self._awaiting[link].append((link.round_sent, answer))
                    answer.links_awaited += 1
            if not answer.links_awaited:
                ready.append(answer)
        self._fresh_answers.clear()
        _send(ready)


def parse_offer(text: str, attributes: list[str] | None) -> Advertisement:
    return Advertisement(parse_shared(text), None if attributes is None else frozenset(attributes))


def _only_added(links: list[TreeLink]) -> bool:
    sent = [link.filters_sent for link in links]
    return any(each.additions for each in sent) and not any(each.removals for each in sent)


def _send_changes(link: TreeLink) -> Work:
    before = link.round_sent
    yield from _settle(link.offers_sent)
    offers, withdrawals = link.offers_sent.take_changes()
    for advertisements in chunks(map(_offer_entry, offers), _offer_entry_size):
        _send_round(link, Routes(0, advertisements=advertisements))
        yield len(advertisements) // 16
    if link.round_sent > before or link.needs_round:
        link.last_pulling_round = max(link.round_sent, before + 1)
    yield from _send_filters(link)
    for numbers in _number_chunks(withdrawals):
        link.enqueue(Withdraw(numbers))
        yield len(numbers) // 16
    if link.needs_round and link.round_sent == before:
        _send_round(link, Routes(0))
    link.needs_round = False
    if not link.last_opening_round:
        link.last_opening_round = link.last_pulling_round = link.round_sent


def _send_filters(link: TreeLink) -> Work:
    yield from _settle(link.filters_sent)
    filters, retractions = link.filters_sent.take_changes()
    texts = ((number, str(filter)) for number, filter in filters)
    for subscriptions in chunks(texts, lambda entry: len(entry[1])):
        _send_round(link, Routes(0, subscriptions=subscriptions))
        yield len(subscriptions) // 16
    for numbers in _number_chunks(retractions):
        _send_round(link, Routes(0, retractions=numbers))
        yield len(numbers) // 16


def _send_round(link: TreeLink, routes: Routes) -> None:
    link.round_sent = routes.round = link.round_sent + 1
    link.send(routes)


def _settle(sent: Sent[T]) -> Work:
    while not sent.summary.settle(_SLICE):
        yield _SLICE


def _send(answers: list[_Answer]) -> None:
    """`InForce` speaks for all earlier rounds too, so each link needs only its latest."""
    rounds: dict[TreeLink, int] = {}
    for answer in answers:
        if not isinstance(answer.due, int):
            answer.due()
        elif answer.source:
            rounds[answer.source] = max(answer.due, rounds.get(answer.source, 0))
    for link, round in rounds.items():
        link.send(InForce(round))


def _offer_entry(entry: tuple[int, Advertisement]) -> tuple[int, str, list[str] | None]:
    number, offer = entry
    return number, str(offer.filter), None if offer.attributes is None else sorted(offer.attributes)


def _offer_entry_size(entry: tuple[int, str, list[str] | None]) -> int:
    return len(entry[1]) + sum(map(len, entry[2] or ()))


def _number_chunks(numbers: Iterable[int]) -> Iterable[list[int]]:
    return chunks(numbers, lambda _: 1)
