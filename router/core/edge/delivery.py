"""All that goes to a client's subscriptions, in order: events, progress and gaps."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from contrada.covering.reserved import TO
from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch
from contrada.protocol.federation import GAP, GAPS, read_gap
from contrada.protocol.frames import (
    Conflation,
    Deliver,
    Events,
    Loss,
    Missed,
    Pending,
    Position,
    Progress,
)
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.protocol.priorities import origin_of, priority_of
from contrada.router.core.context import Context
from contrada.router.core.edge.border import concerned
from contrada.router.core.edge.clients import Client, Clients, Subscription
from contrada.router.core.edge.thinner import Thinner
from contrada.router.core.recovery.streams import Feed
from contrada.router.core.transport.ageing import older
from contrada.router.core.transport.lane import Lane
from contrada.router.core.turns import Steps

_Matches = list[tuple[int, list[int]]]
_Parts = dict[tuple[int, ...], tuple[list[int] | None, Batch]]

# Keeps a delivery within a frame, however many of one client's subscriptions match.
_MAX_MATCHES_PER_FRAME = 250_000
_BYTES_PER_MATCH = 8
_MATCHES_PER_UNIT = 8  # Of the budget for matching.
_RECENT_GAPS = 10
_CURSORS_MOVED_PER_SECOND = 20_000


class Delivery:
    def __init__(self, context: Context, clients: Clients, feeds: dict[str, Feed]) -> None:
        self.events_delivered = 0
        self.recent_gaps: deque[tuple[float, str, str, str]] = deque(maxlen=_RECENT_GAPS)
        """The time, client, origin and reason of each."""
        self._context = context
        self._clients = clients
        self._feeds = feeds
        self._thinners: dict[Subscription, Thinner] = {}
        self._reported: dict[str, Position | None] = {}
        context.after(HEARTBEAT_SECONDS, self._report_progress)

    def deliver(
        self,
        events: Events,
        accepts: Callable[[Subscription], bool],
        source: Lane | None,
        since: float,
        retained: bool = False,
    ) -> Steps:
        """`since` is when the events' age was last counted."""
        if events.batch.forgets:
            return
        (names, rows, _), budget = events.batch.contents, self._context.turns.budget
        if not (found := (yield from self._clients.index.match_within(budget, names, rows))):
            return
        addressees = events.batch.column(TO) if TO in names else None
        if addressees and addressees[0] == GAPS:
            self._pass_on_gap(events, [s for s in found if accepts(s) and not s.mailbox])
        by_client: dict[Client, _Matches] = {}
        for subscription, matched in found.items():
            if budget.left < 0:
                yield
            if addressees or subscription.mailbox:
                mailbox = subscription.mailbox
                budget.left -= len(matched) // _MATCHES_PER_UNIT
                matched = [at for at in matched if addressees and addressees[at] == mailbox]
            if not (matched and accepts(subscription)):
                continue
            if subscription.conflation and not retained:
                waited = older(events, self._context.now.steady - since)
                self._thinner(subscription, subscription.conflation).take(waited, matched)
                budget.left -= len(matched)
            else:
                by_client.setdefault(subscription.client, []).append((subscription.number, matched))
        yield from self._send(events, by_client, source, since, retained)

    def _pass_on_gap(self, notice: Events, subscriptions: list[Subscription]) -> None:
        """A gap at a peer was logged as an event, so that it reaches those who come back later."""
        if gap := read_gap(notice.batch.column(GAP)[0]):
            self.missed_in(*gap, concerned(self._context.cluster, notice.batch, subscriptions))

    def flush(self, subscriptions: Iterable[Subscription]) -> None:
        """Send what is being held for conflation."""
        for each in subscriptions if self._thinners else ():
            if thinner := self._thinners.get(each):
                thinner.flush()

    def stop(self, subscription: Subscription) -> None:
        if thinner := self._thinners.pop(subscription, None):
            thinner.stop()

    def _send(
        self,
        events: Events,
        by_client: dict[Client, _Matches],
        source: Lane | None,
        since: float | None,
        retained: bool,
        end: int | None = None,
    ) -> Steps:
        # Clients that want the same rows share a part of the batch, and mostly a frame too.
        parts: _Parts = {}
        frames: dict[tuple[int, int], Deliver] = {}
        priority, budget = priority_of(events.stamp.stream), self._context.turns.budget
        for client, matches in by_client.items():
            pieces = _split(matches) if len(matches) > 1 else [(matches, len(matches[0][1]))]
            for some, count in pieces:
                if len(some) > 1:
                    frame = _delivery(events, some, parts, retained)
                elif (key := (some[0][0], id(some[0][1]))) in frames:
                    frame = frames[key]
                else:
                    frame = frames[key] = _delivery(events, some, parts, retained)
                if end is not None:
                    frame.end = end
                if client.is_restricted:
                    frame = replace(frame, batch=frame.batch.without_unused_names())
                    if client.user.peer:
                        self._context.exported[client.user.peer] += count
                self.events_delivered += count
                size = len(frame.batch.body) + count * _BYTES_PER_MATCH
                client.channel.lane(priority).enqueue(frame, size, source, since)
                budget.left -= 1 + count // _MATCHES_PER_UNIT
                if budget.left < 0:
                    yield

    def _thinner(self, subscription: Subscription, terms: Conflation) -> Thinner:
        client, number = subscription.client, subscription.number

        def send(events: Events, end: int) -> None:
            rows = list(range(len(events.batch.contents.rows)))
            lane = client.channel.lane(priority_of(events.stamp.stream))
            # With itself as the source, a queue that has grown too long still stalls.
            for _ in self._send(events, {client: [(number, rows)]}, lane, None, False, end):
                pass

        if subscription not in self._thinners:
            self._thinners[subscription] = Thinner(
                self._context, client.channel, number, terms, send
            )
        return self._thinners[subscription]

    def progress(
        self, feed: Feed, position: Position | None, subscriptions: Iterable[Subscription]
    ) -> None:
        if not position:
            return
        if thinners := self._thinners:
            subscriptions = [
                each
                for each in subscriptions
                if each not in thinners or not thinners[each].defers(feed.stream, position)
            ]
        for lane, numbers in _by_lane(feed.priority, subscriptions):
            lane.enqueue(Progress(feed.stream, *position, numbers), len(numbers))

    def pending(self, feed: Feed, pending: bool, subscriptions: Iterable[Subscription]) -> None:
        for lane, numbers in _by_lane(feed.priority, subscriptions):
            lane.enqueue(Pending(feed.stream, pending, numbers), len(numbers))

    def missed(self, feed: Feed, loss: Loss, subscriptions: Iterable[Subscription]) -> None:
        self.missed_in(feed.stream, loss, subscriptions)

    def missed_in(self, stream: str, loss: Loss, subscriptions: Iterable[Subscription]) -> None:
        """The stream may be a peer's."""
        subscriptions, origin = list(subscriptions), origin_of(stream)
        # A gap has its place among the events, as the cursor moves over both.
        self.flush(subscriptions)
        is_gap = loss.start != loss.end
        for name in dict.fromkeys(each.client.name for each in subscriptions if is_gap):
            self.recent_gaps.append((self._context.now.wall, name, origin, loss.reason))
            message = f"client {name!r} may have missed events of {origin} ({loss.reason})"
            self._context.warn_once((origin, loss.reason), message)
        for lane, numbers in _by_lane(priority_of(stream), subscriptions):
            self._context.counters["gaps"] += len(numbers) * is_gap
            lane.enqueue(Missed(stream, loss, numbers), len(numbers))

    def _report_progress(self) -> None:
        """Move the cursors of live subscriptions, which stand still if they match nothing."""
        moved = 0
        for origin, feed in self._feeds.items():
            if feed.fenced and feed.position != self._reported.get(origin):
                live = [each for each in self._clients.active() if each not in feed.behind]
                self.progress(feed, feed.position, live)
                moved += len(live)
        self._reported = {origin: feed.position for origin, feed in self._feeds.items()}
        pause = max(HEARTBEAT_SECONDS, moved / _CURSORS_MOVED_PER_SECOND)
        self._context.after(pause, self._report_progress)


def check_rows(events: Events) -> None:
    """Call this before a job begins, as a fault found later could not be laid at its sender."""
    rows = len(events.batch.contents.rows)
    if events.offsets is not None and len(events.offsets) != rows:
        raise ProtocolError("a batch must have one offset for each row")


def end_of(events: Events) -> int:
    """The sequence number after the last of these."""
    if events.offsets is None:
        return events.stamp.sequence + len(events.batch.contents.rows)
    return events.stamp.sequence + events.offsets[-1] + 1


def part_of(events: Events, positions: list[int]) -> tuple[list[int] | None, Batch]:
    batch = events.batch.part(positions)
    if batch is events.batch:
        return events.offsets, batch
    if events.offsets is None:
        return positions, batch
    return [events.offsets[position] for position in positions], batch


def _delivery(events: Events, matches: _Matches, parts: _Parts, retained: bool) -> Deliver:
    targets: list[tuple[int, list[int] | None]]
    if len(matches) == 1:
        number, positions = matches[0]
        targets = [(number, None)]
    else:
        positions = sorted(set(chain.from_iterable(rows for _, rows in matches)))
        renumber = {old: new for new, old in enumerate(positions)}.__getitem__
        targets = [
            (number, None if len(rows) == len(positions) else list(map(renumber, rows)))
            for number, rows in matches
        ]
    if (part := parts.get(key := tuple(positions))) is None:
        part = parts[key] = part_of(events, positions)
    return Deliver(events.stamp, *part, targets, end_of(events), events.age_microseconds, retained)


def _split(matches: _Matches) -> Iterator[tuple[_Matches, int]]:
    start = count = 0
    for end, (_, rows) in enumerate(matches, 1):
        count += len(rows)
        if count >= _MAX_MATCHES_PER_FRAME or end == len(matches):
            yield matches[start:end], count
            start, count = end, 0


def _by_lane(
    priority: int, subscriptions: Iterable[Subscription]
) -> Iterable[tuple[Lane, list[int]]]:
    numbers = defaultdict(list)
    for each in subscriptions:
        numbers[each.client.channel].append(each.number)
    return ((channel.lane(priority), those) for channel, those in numbers.items())
