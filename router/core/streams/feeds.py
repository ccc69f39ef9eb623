"""Each stream as it passes through this broker: its live events, and when they can be relied on.

A *stream* is the numbered events of one priority that one broker, its *origin*, has taken from
publishers. A *feed* is one stream at one broker.

1. A stream's events, marks and interruptions are accepted only from its upstream link: the next hop
   toward the broker that serves it. So no passing disagreement about the tree can loop or repeat
   them.
2. When that link changes, even to a new incarnation of itself, the stream is *interrupted*: here,
   and downstream ahead of any later event. So it is if a link's send queue stalls. Its readers then
   catch up from the log (`repair.py`).
3. A link carries a stream's live events only from the moment that a *fence* crosses it: the page
   that reaches the head of the log. Otherwise they would crowd out the pages, and a busy link would
   never catch up.
4. An origin whose advertisement is late on a link interrupts its streams there, but voids no
   request: one new publisher after another would otherwise starve a slow reader.

A new stream of normal priority needs no catching up. `Begin` is a fence at 0 for all, and the
publisher's first advertisement waits for a round that follows it through the whole tree. The others
are announced with their first event, which is then fetched. Where a link may be slow, an urgent
event cannot wait for those round trips, so its stream is announced with the first advertisement.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress

from contrada.covering.tags import TAGS
from contrada.protocol.frames import Begin, Events, Interrupt, Marks, Position, Record
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.protocol.priorities import HIGH, PRIORITIES, origin_of, priority_of, stream_name
from contrada.router.core.context import Context
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.overlay.neighbours import Neighbours
from contrada.router.core.routing.forwarding import forward
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table
from contrada.router.core.routing.withholding import Withholding
from contrada.router.core.scheduler import Matching, Signal
from contrada.router.core.streams.log import Log
from contrada.router.core.streams.removals import Asked, owed_to_any
from contrada.router.core.transport.send_queue import SendQueue


class Feed:
    def __init__(self, stream: str, now: float) -> None:
        self.stream = stream
        self.origin = origin_of(stream)
        self.priority = priority_of(stream)
        self.upstream: TreeLink | None = None
        self.server = self.origin
        """The broker that it is read from. It is empty while the origin waits for its mirrors."""
        self.upstream_changed_at = now
        self.downstream: dict[TreeLink, bool] = {}
        """The links that have asked for it, each with whether it carries the live events."""
        self.withholding: dict[TreeLink, Withholding] = {}
        self.marked: dict[TreeLink, Position] = {}
        self.position: Position | None = None
        """How far the live events have come."""
        self.is_confirmed = False
        """Until then, only some client's cursor says that there is such a stream."""


@dataclass(slots=True)
class FeedAdded(Signal):
    """It is new, or has just been confirmed."""

    feed: Feed


@dataclass(slots=True)
class Arrived(Signal):
    """Live events, for this broker's own subscriptions. A full queue holds `source` back."""

    feed: Feed
    events: Events
    source: SendQueue | None
    since: float


@dataclass(slots=True)
class Interrupted(Signal):
    """The live events were whole up to `position`, and cannot be relied on after it."""

    feed: Feed
    position: Position | None
    keeps_requests: bool = False


@dataclass(slots=True)
class Withheld(Signal):
    """From the feed's position on, it lacks the events that only filters with this tag want."""

    feed: Feed
    tag: int


@dataclass(slots=True)
class Begun(Signal):
    """The live events are whole from the very start of this epoch."""

    feed: Feed
    epoch: int


@dataclass(slots=True)
class CopyServed(Signal):
    """This broker serves another's streams from these logs. With none, it has stopped."""

    origin: str
    logs: list[Log]


class Feeds:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        neighbours: Neighbours,
        table: Table,
        propagation: Propagation,
        logs: dict[str, Log],
    ) -> None:
        """`logs` has this broker's own streams."""
        self.logs = dict(logs)
        """Those, and the copies that it has served."""
        self.by_stream: dict[str, Feed] = {}
        self.events_routed = 0
        self.routed_at = float("-inf")
        """When a live event last came."""
        self.removals_wanted: dict[TreeLink, Asked] = {}
        self._context = context
        self._scheduler = context.scheduler
        self._membership = membership
        self._neighbours = neighbours
        self._table = table
        self._propagation = propagation
        self._logs = logs
        self._open_logs = {context.name}
        self._has_begun = logs[context.name].head > 0
        for stream, log in logs.items():
            if log.head:
                self.get(stream)
        context.scheduler.every(HEARTBEAT_SECONDS, self.send_marks)

    def get(self, stream: str, *, for_cursor: bool = False) -> Feed:
        """The feed of a stream, which is made if there is none."""
        is_new = (feed := self.by_stream.get(stream)) is None
        if feed is None:
            feed = self.by_stream[stream] = Feed(stream, self._context.now.steady)
            feed.upstream, feed.server = (
                self.next_hop(stream),
                self._membership.server_of(feed.origin),
            )
        if not feed.is_confirmed:
            feed.is_confirmed = not for_cursor or self._membership.knows(feed.origin)
            if is_new or feed.is_confirmed:
                self._context.emit(FeedAdded(feed))
        return feed

    def announce(self, stream: str) -> Feed:
        """Tell the cluster of one of our streams, as it has events or is about to."""
        self._membership.announce_stream(priority_of(stream))
        self._has_begun |= stream == self._context.name
        return self.get(stream)

    def on_announced(self, record: Record) -> None:
        """Have a feed for each stream that a broker's record lists."""
        for priority in record.streams:
            self.get(stream_name(record.broker, priority))
        for origin, extent in record.copies:
            for priority in compress(PRIORITIES, extent.heads):
                self.get(stream_name(origin, priority))

    def remove(self, feed: Feed) -> None:
        """Forget a stream whose origin has been given up."""
        self._interrupt([feed])
        del self.by_stream[feed.stream]

    # Who serves a stream: its origin, or while that cannot, a mirror

    def serves(self, stream: str) -> bool:
        """Whether this broker does, and has its log at hand."""
        is_server = self._membership.server_of(origin := origin_of(stream)) == self._context.name
        return is_server and origin in self._open_logs

    def next_hop(self, stream: str) -> TreeLink | None:
        """The link toward the broker that does."""
        return self._neighbours.next_hop(self._membership.server_of(origin_of(stream)))

    def serve_copy(self, origin: str, logs: list[Log]) -> None:
        """Read another broker's streams from these copies. With none, stop doing so."""
        if logs or origin in self._open_logs:
            self._open_logs = self._open_logs | {origin} if logs else self._open_logs - {origin}
            # The last ones stay, for the pages that are being read.
            self.logs.update((log.stream, log) for log in logs)
            self._context.emit(CopyServed(origin, logs))
            self.interrupt_origin(origin)

    def interrupt_origin(self, origin: str) -> None:
        """Have all who read its streams through this broker ask again."""
        self._interrupt([feed for feed in self.by_stream.values() if feed.origin == origin])

    def can_reach(self, feed: Feed) -> bool:
        """Whether its log can be fetched from."""
        return feed.upstream is not None or self.serves(feed.stream)

    def from_upstream(self, source: TreeLink, stream: str) -> Feed | None:
        """Its feed, if frames about it are accepted from this link."""
        feed = self.by_stream.get(stream)
        return feed if feed and feed.upstream is source else None

    # Live events

    def on_events(self, link: TreeLink, events: Events) -> None:
        """Pass on what a neighbour has sent."""
        events.check_rows()
        stamp = events.stamp
        source = link.connection.queue_for(stamp.stream)
        source.on_events(len(events.batch.body))
        self._context.hear_time(stamp.microseconds + stamp.lead_microseconds)
        feed = self.from_upstream(link, stamp.stream)
        # An earlier epoch's last events may have been overtaken by the next one's beginning.
        if feed and feed.position and feed.position.epoch == stamp.epoch:
            if stamp.publisher:
                self.route(feed, events, source)
            else:
                self.route_notice(feed, events)

    def route(self, feed: Feed, events: Events, source: SendQueue) -> None:
        """Forward events downstream, and then hand them to this broker's own subscriptions."""
        now = self.routed_at = self._context.now.steady
        self.events_routed += len(events.batch.contents.rows)
        feed.position = Position(events.stamp.epoch, events.end)
        if feed.downstream:
            budget, withholding = self._scheduler.budget, partial(self.withholding, feed)
            self._scheduler.match(
                forward(self._table, events, feed.downstream, withholding, source, now, budget)
            )
        self._scheduler.emit(Arrived(feed, events, source, now))

    def withholding(self, feed: Feed, link: TreeLink) -> Withholding:
        """What the link is not sent of it, as only conflating subscriptions want that."""
        if link not in feed.withholding:
            queue = link.connection.queue_for(feed.stream)
            feed.withholding[link] = Withholding(self._context, feed.stream, queue)
        return feed.withholding[link]

    def route_notice(self, feed: Feed, notice: Events) -> None:
        """The same for a routed notice, which holds no publisher back."""
        feed.position = Position(notice.stamp.epoch, notice.end)
        if self.removals_wanted:
            self._scheduler.match(self._forward_removals(feed, notice))
        self._scheduler.emit(Arrived(feed, notice, None, self._context.now.steady))

    def _forward_removals(self, feed: Feed, notice: Events) -> Matching:
        budget = self._scheduler.budget
        for link, asked in list(self.removals_wanted.items()):
            if feed.downstream.get(link) and (
                wanted := (yield from owed_to_any(budget, asked.index, notice.batch))
            ):
                part, queue = notice.part(wanted), link.connection.queue_for(feed.stream)
                # With itself as the source, a queue that has grown too long still stalls.
                queue.enqueue(part, len(part.batch.body), queue, None)

    def send_marks(self) -> None:
        """Tell each link how far its streams have come, since it may be sent none of them."""
        moved = defaultdict(list)
        for feed in self.by_stream.values():
            for link, is_live in feed.downstream.items():
                if is_live and feed.position and feed.position != feed.marked.get(link):
                    feed.marked[link] = feed.position
                    moved[link.connection.queue_for(feed.stream)].append(
                        (feed.stream, *feed.position)
                    )
        for queue, positions in moved.items():
            queue.enqueue(Marks(positions))

    def on_marks(self, source: TreeLink, marks: Marks) -> None:
        """Move the feeds on, past the events that nobody here wanted."""
        for stream, epoch, sequence in marks.positions:
            feed = self.from_upstream(source, stream)
            if feed and feed.position and feed.position.epoch == epoch:
                feed.position = Position(epoch, max(sequence, feed.position.sequence))

    # Beginning

    def begin(self) -> None:
        """Begin or announce our new streams, as a client is about to advertise."""
        if self._membership.own.is_syncing:
            return  # Its first event will announce it.
        if not self._has_begun:
            log = self._logs[self._context.name]
            age = self._context.age_of(log.history.born_microseconds) / 1e6
            self.on_begin(None, Begin(log.stream, log.epoch, age))
            self.announce(log.stream)
        links = (each.settings for each in self._neighbours.by_name.values())
        if any(map(self._context.cluster.is_remote, links)):
            self.announce(stream_name(self._context.name, HIGH))

    def on_begin(self, source: TreeLink | None, begin: Begin) -> None:
        """Start a new stream live, here and on every other link."""
        feed, start = self.get(begin.stream), Position(begin.epoch, 0)
        # The stream may have come by another path already.
        overtaken = feed.position and feed.position.epoch == begin.epoch and feed.position != start
        if feed.upstream is not source or overtaken:
            return
        if feed.position != start:
            self._context.emit(Interrupted(feed, feed.position))
        feed.position = start
        feed.withholding.clear()
        self._context.emit(Begun(feed, begin.epoch))
        for link in self._neighbours.tree_links():
            if link is not source:
                link.send(begin)
                feed.downstream[link] = self._propagation.interfaces[link].needs_round = True

    # Interrupting

    def follow_next_hops(self) -> None:
        """Interrupt each stream whose server, or upstream link, has changed."""
        changed = []
        for feed in self.by_stream.values():
            link = self._neighbours.next_hop(server := self._membership.server_of(feed.origin))
            if link is not feed.upstream or server != feed.server:
                feed.upstream, feed.server = link, server
                feed.upstream_changed_at = self._context.now.steady
                changed.append(feed)
        self._interrupt(changed)

    def on_link_left(self, link: TreeLink) -> None:
        for feed in self.by_stream.values():
            feed.downstream.pop(link, None)
            feed.marked.pop(link, None)
            feed.withholding.pop(link, None)

    def on_interrupt(self, source: TreeLink, interrupt: Interrupt) -> None:
        """Pass on an interruption from upstream."""
        feeds = (self.from_upstream(source, stream) for stream in interrupt.streams)
        if not interrupt.tag:
            self._interrupt(list(filter(None, feeds)), interrupt.keeps_requests)
        for feed in filter(None, feeds) if interrupt.tag in TAGS else ():
            for link in feed.downstream:
                self.withholding(feed, link).begin(interrupt.tag)
            self._context.emit(Withheld(feed, interrupt.tag))

    def interrupt_late_links(self) -> None:
        """A client is about to publish, though some links' subscriptions may not have come."""
        feeds = [self.by_stream[stream] for stream in self._logs if stream in self.by_stream]
        for link in self._propagation.take_late_links():
            _interrupt_link(link, feeds, keeps_requests=True)

    def on_stalled(self, link: TreeLink, priority: int) -> None:
        """Stop sending it the live events of that priority."""
        self._context.counters["links_stalled"] += 1
        message = f"the link to {link.neighbour} is too slow, and will catch up"
        self._context.log("warning", message)
        live = (feed for feed in self.by_stream.values() if feed.downstream.get(link))
        _interrupt_link(link, [feed for feed in live if feed.priority == priority], False)

    def _interrupt(self, feeds: list[Feed], keeps_requests: bool = False) -> None:
        for link in self._neighbours.tree_links() if feeds else ():
            _interrupt_link(link, feeds, keeps_requests)
        for feed in feeds:
            self._context.emit(Interrupted(feed, feed.position, keeps_requests))


def _interrupt_link(link: TreeLink, feeds: Iterable[Feed], keeps_requests: bool) -> None:
    """Only a stream that the link carries, or that was asked for over it, concerns those beyond."""
    concerned = defaultdict(list)
    for feed in feeds:
        if feed.downstream.pop(link, None) is not None:
            concerned[link.connection.queue_for(feed.stream)].append(feed.stream)
            if keeps_requests:
                feed.downstream[link] = False
    for queue, streams in concerned.items():
        queue.enqueue(Interrupt(streams, keeps_requests))
