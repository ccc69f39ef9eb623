"""All that goes to a client's subscriptions, in order: events, progress and gaps."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from contrada.covering.language.selection import PAYLOAD, Selection
from contrada.covering.reserved import TO
from contrada.protocol.frames import Events, Loss, Missed, Pending, Position, Progress
from contrada.protocol.priorities import NORMAL, origin_of, priority_of
from contrada.protocol.trimming import select, sufficient
from contrada.router.core.context import Context
from contrada.router.core.scheduler import Matching, Signal
from contrada.router.core.sessions.clients import Client, Clients, Subscription
from contrada.router.core.sessions.conflater import Conflater
from contrada.router.core.sessions.packing import MATCHES_PER_UNIT, Matches, send_matches
from contrada.router.core.streams.removals import bare, owed
from contrada.router.core.transport.ageing import older
from contrada.router.core.transport.send_queue import SendQueue

_RECENT_GAPS = 10


@dataclass(slots=True)
class ControlEvent(Signal):
    """An event for one of `Delivery.control_addresses` has matched these subscriptions."""

    events: Events
    subscriptions: list[Subscription]


class Delivery:
    def __init__(self, context: Context, clients: Clients) -> None:
        self.control_addresses: set[str] = set()
        """Events that are addressed to these are a feature's to act on, in their place."""
        self.removal_readers: dict[Subscription, None] = {}
        """Those that have asked for removals. Some may have closed since."""
        self.recent_gaps: deque[tuple[float, str, str, str]] = deque(maxlen=_RECENT_GAPS)
        """The time, client, origin and reason of each."""
        self._context = context
        self._clients = clients
        self._conflaters: dict[Subscription, Conflater] = {}

    def deliver(
        self,
        events: Events,
        accepts: Callable[[Subscription], bool],
        source: SendQueue | None,
        since: float,
        retained: bool = False,
        ahead_of: Position | None = None,
    ) -> Matching:
        """Match events against every local filter at once, for the subscriptions that it accepts.

        `since` is when the events' age was last counted. If they have overtaken others, at their
        origin, then `ahead_of` is where those begin.
        """
        if events.batch.forgets:
            return
        (names, rows, _), budget = events.batch.contents, self._context.scheduler.budget
        if events.stamp.publisher:
            found = yield from self._clients.index.match_within(budget, names, rows)
        elif self.removal_readers:
            found = yield from owed(budget, self._clients.index, events.batch)
            found, events = {s: at for s, at in found.items() if s.resume.removals}, bare(events)
        else:
            return
        if not found:
            return
        addressees = events.batch.column(TO) if TO in names else None
        if addressees and type(addressees[0]) is str and addressees[0] in self.control_addresses:
            readers = [each for each in found if accepts(each) and not each.mailbox]
            self._context.emit(ControlEvent(events, readers))
            yield  # So that it is handled ahead of the next events.
        by_client: dict[Client, Matches] = {}
        selected: dict[tuple[Selection, bool], tuple[Events, dict[Client, Matches]]] = {}
        is_trimmed = events.batch.kept
        for subscription, matched in found.items():
            if budget.left < 0:
                yield
            if is_trimmed:
                budget.left -= len(matched) // MATCHES_PER_UNIT
                matched = sufficient(events.batch, matched, subscription.needs)
            if addressees or subscription.mailbox:
                mailbox = subscription.mailbox
                budget.left -= len(matched) // MATCHES_PER_UNIT
                matched = [at for at in matched if addressees and addressees[at] == mailbox]
            if not (matched and accepts(subscription)):
                continue
            shown, audience = events, by_client
            if selection := subscription.selection:
                if (key := (selection, _hides_payload(subscription.client))) not in selected:
                    budget.left -= len(rows)
                    selected[key] = replace(events, batch=select(events.batch, *key)), {}
                shown, audience = selected[key]
            if subscription.conflation and not retained:
                waited = older(shown, self._context.now.steady - since)
                if ahead_of:
                    self.conflater(subscription).send_ahead(waited, matched, ahead_of)
                else:
                    self.conflater(subscription).add(waited, matched)
                budget.left -= len(matched)
            else:
                audience.setdefault(subscription.client, []).append((subscription.number, matched))
        end = events.end
        for shown, audience in ((events, by_client), *selected.values()):
            yield from send_matches(self._context, shown, audience, source, since, end, retained)

    def progress(
        self, stream: str, position: Position | None, subscriptions: Iterable[Subscription]
    ) -> None:
        """Move their cursors, as they have had all their events before this position."""
        if not position:
            return
        if conflaters := self._conflaters:
            subscriptions = [
                each
                for each in subscriptions
                if each not in conflaters or not conflaters[each].defers(stream, position)
            ]
        for queue, numbers in _by_queue(stream, subscriptions):
            queue.enqueue(Progress(stream, *position, numbers), len(numbers))

    def pending(self, stream: str, pending: bool, subscriptions: Iterable[Subscription]) -> None:
        """Tell them that they have begun, or ceased, to catch up with a stream."""
        for queue, numbers in _by_queue(stream, subscriptions):
            queue.enqueue(Pending(stream, pending, numbers), len(numbers))

    def missed(self, stream: str, loss: Loss, subscriptions: Iterable[Subscription]) -> None:
        """Report a gap."""
        subscriptions, origin = list(subscriptions), origin_of(stream)
        # A gap has its place among the events, as the cursor moves over both.
        self.flush(subscriptions)
        is_gap = loss.start != loss.end
        for each in subscriptions:
            each.has_gap |= is_gap
        for name in dict.fromkeys(each.client.name for each in subscriptions if is_gap):
            self.recent_gaps.append((self._context.now.wall, name, origin, loss.reason))
            message = f"client {name!r} may have missed events of {origin} ({loss.reason})"
            self._context.warn_once((origin, loss.reason), message)
        for queue, numbers in _by_queue(stream, subscriptions):
            self._context.counters["gaps"] += len(numbers) * is_gap
            queue.enqueue(Missed(stream, loss, numbers), len(numbers))

    def flush(self, subscriptions: Iterable[Subscription]) -> None:
        """Send what is being held for conflation."""
        for each in subscriptions if self._conflaters else ():
            if conflater := self._conflaters.get(each):
                conflater.flush()

    def stop(self, subscription: Subscription) -> None:
        """Drop what is being held for it."""
        if conflater := self._conflaters.pop(subscription, None):
            conflater.stop()

    def conflater(self, subscription: Subscription) -> Conflater:
        """For one that conflates, and is active."""
        if subscription not in self._conflaters:
            terms = subscription.conflation
            assert terms
            self._conflaters[subscription] = Conflater(self._context, subscription, terms)
        return self._conflaters[subscription]


def _hides_payload(client: Client) -> bool:
    return client.user.visible is not None and not client.user.visible.has(PAYLOAD)


def _by_queue(
    stream: str, subscriptions: Iterable[Subscription]
) -> Iterable[tuple[SendQueue, list[int]]]:
    numbers, priority = defaultdict(list), priority_of(stream)
    for each in subscriptions:
        # Totals have one cursor for all streams, which must not overtake a gap in any of them.
        numbers[each.client.connection, NORMAL if each.totals else priority].append(each.number)
    return ((connection.queue(at), those) for (connection, at), those in numbers.items())
