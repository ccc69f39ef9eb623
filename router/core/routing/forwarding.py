"""The live data path: pass each part of a batch to where it is wanted."""

from contrada.covering.reserved import GROUP
from contrada.protocol.frames import Events, Position
from contrada.protocol.priorities import priority_of
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Clients
from contrada.router.core.edge.delivery import Delivery, check_rows, end_of, part_of
from contrada.router.core.recovery.streams import Feed, Streams
from contrada.router.core.routing.link import TreeLink
from contrada.router.core.routing.table import Table
from contrada.router.core.transport.lane import Lane
from contrada.router.core.turns import Steps


class Forwarding:
    def __init__(
        self, context: Context, table: Table, streams: Streams, clients: Clients, delivery: Delivery
    ) -> None:
        self.events_routed = 0
        self._context = context
        self._turns = context.turns
        self._table = table
        self._streams = streams
        self._clients = clients
        self._delivery = delivery

    def originate(self, events: Events, publisher: Lane) -> None:
        if events.batch.forgets:
            self.pass_over(publisher.priority, Position(events.stamp.epoch, end_of(events)))
        else:
            feed = self._streams.own_feed(publisher.priority)
            self._turns.run(self._route(feed, events, publisher, self._context.now.steady))

    def pass_over(self, priority: int, end: Position) -> None:
        self._turns.run(_pass_over(self._streams.own_feed(priority), end))

    def relay(self, link: TreeLink, events: Events) -> None:
        check_rows(events)
        source = link.channel.lane(priority_of(events.stamp.stream))
        source.on_events(len(events.batch.body))
        feed = self._streams.feeds.get(events.stamp.stream)
        self._context.hear_time(events.stamp.microseconds + events.stamp.lead_microseconds)
        # An earlier epoch's last events may have been overtaken by the next one's beginning.
        if feed and feed.way is link and feed.position and feed.position[0] == events.stamp.epoch:
            self._turns.run(self._route(feed, events, source, self._context.now.steady))

    def _route(self, feed: Feed, events: Events, source: Lane, since: float) -> Steps:
        names, rows, _ = events.batch.contents
        count, stream, budget = len(rows), feed.stream, self._turns.budget
        self.events_routed += count
        self._context.routed_at = since
        feed.position = Position(events.stamp.epoch, end_of(events))
        for link in self._table.links:
            if not link.streams.get(stream):
                continue
            positions = None
            if not link.takes_all_events:
                positions = yield from link.wanted.select_within(budget, names, rows)
            # A transaction goes whole: a subscription may begin or change while it is on its way.
            if positions is None or len(positions) == count or (positions and GROUP in names):
                link.totals.events_sent += count
                size = len(events.batch.body)
                link.channel.lane(feed.priority).enqueue(events, size, source, since)
                continue
            link.totals.events_spared += count - len(positions)
            if positions:
                link.totals.events_sent += len(positions)
                part = Events(events.stamp, *part_of(events, positions), events.age_microseconds)
                link.channel.lane(feed.priority).enqueue(part, len(part.batch.body), source, since)
        if feed.fenced and self._clients.index:
            behind = feed.behind
            yield from self._delivery.deliver(
                events, lambda each: each.active and each not in behind, source, since
            )


def _pass_over(feed: Feed, end: Position) -> Steps:
    """Nobody is sent these, but the feed must not pass them before those ahead are routed."""
    feed.position = end
    yield from ()
