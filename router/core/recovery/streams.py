"""Each origin's stream as it passes through this broker, and the traffic that repairs it.

1. A stream's events, marks, interruptions and answers are accepted only from the link toward its
   origin. So no passing disagreement about the tree can loop or repeat them.
2. When that way changes, even to a new incarnation of the same link, the stream is interrupted:
   here, and downstream ahead of any later event. So it is if a link's queue stalls.
3. A link carries a stream's live events only from the moment that a fence crosses it. Otherwise
   they would crowd out the pages, and a busy link would never catch up.
4. Probes, their answers and fetches are passed on behind the routing changes pending here. The
   answer thus follows the origin's advertisements, and the fetch the subscriptions that they pull.
   By the time of the fence, every table on the way is complete.
5. A request that cannot be passed on is dropped. Its sender is interrupted when the way changes,
   which voids it and prompts another.
6. An origin whose advertisement is late on a link *doubts* its streams there. That interrupts them,
   but voids no request: one new publisher after another would otherwise starve a slow reader.

A new stream of normal priority needs none of this. `Begin` is a fence at 0 for all, and the
publisher's first advertisement waits for a round that follows it through the whole tree. The others
are announced with their first event, which is then fetched.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from contrada.protocol.frames import Begin, Fetch, Interrupt, Marks, Page, Position, Probe, Reading
from contrada.protocol.limits import HEARTBEAT_SECONDS, MAX_ORIGINS
from contrada.protocol.priorities import NORMAL, PRIORITIES, origin_of, priority_of, stream_name
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Subscription
from contrada.router.core.logs.log import ENTRY_OVERHEAD, Log
from contrada.router.core.recovery.pages import Pages
from contrada.router.core.routing.link import TreeLink
from contrada.router.core.routing.membership import Membership
from contrada.router.core.routing.peers import Peers
from contrada.router.core.routing.propagation import Propagation

# Pages hold nobody back, as each reader asks for only a few at a time. Very many readers can still
# fill a queue, to this many times its limit. Past that, a page is emptied, and asked for again. An
# interruption would void the others' requests too, and the nearest reader could starve them.
_PAGE_ALLOWANCE = 4
# Past this many, a cursor is not taken at its word that there is some further broker.
_MAX_FEEDS = 2 * MAX_ORIGINS


class Feed:
    """One stream, here."""

    def __init__(self, stream: str, way: TreeLink | None, now: float) -> None:
        self.stream = stream
        self.origin = origin_of(stream)
        self.priority = priority_of(stream)
        self.way = way
        self.way_changed_at = now
        self.interrupted_at = -math.inf
        self.position: Position | None = None
        """How far the live feed has come."""
        self.is_hearsay = True
        """Only a client's cursor says that there is such a broker. It concerns nobody else."""
        self.removed_at: float | None = None
        """When its origin was taken out of the cluster. Nobody waits for it then."""
        self.fenced = False
        """Whether this broker's own subscriptions can rely on the live feed."""
        self.behind: dict[Subscription, Position | None] = {}
        """Those that are catching up, and from where. None means from their start."""


class Readers(Protocol):
    """What this broker's own subscriptions must hear of."""

    def on_new_feed(self, feed: Feed) -> None: ...
    def on_interrupted(self, feed: Feed) -> None: ...
    def on_doubted(self, feed: Feed) -> None: ...
    def on_begin(self, feed: Feed, begin: Begin) -> None: ...
    def on_answer(self, feed: Feed, answer: Reading | Page) -> None: ...
    def on_removed(self, feed: Feed) -> None: ...
    def on_put_back(self, feed: Feed) -> None: ...
    def on_forgotten(self, feed: Feed) -> None: ...


class Streams:
    readers: Readers

    def __init__(
        self,
        context: Context,
        log: Log,
        pages: Pages,
        membership: Membership,
        peers: Peers,
        propagation: Propagation,
    ) -> None:
        self.feeds: dict[str, Feed] = {}
        self._pages = pages
        self._context = context
        self._log = log
        self._membership = membership
        self._peers = peers
        self._propagation = propagation
        self._begun = log.head > 0
        self._suspicions: set[frozenset[tuple[str, int]]] = set()
        context.every(HEARTBEAT_SECONDS, self.send_marks)
        context.every(HEARTBEAT_SECONDS, self._notice_removals)
        context.every(15 * HEARTBEAT_SECONDS, self._forget_the_gone)

    def feed(self, stream: str, *, for_cursor: bool = False) -> Feed:
        feed = self.feeds.get(stream)
        if feed is None:
            way = self._peers.way_to(origin_of(stream))
            feed = self.feeds[stream] = Feed(stream, way, self._context.now.steady)
        if feed.is_hearsay and (not for_cursor or self.knows(feed.origin)):
            feed.is_hearsay = False
            self.readers.on_new_feed(feed)
        return feed

    def has_room_for(self, stream: str) -> bool:
        return len(self.feeds) < _MAX_FEEDS or stream in self.feeds or self.knows(origin_of(stream))

    def own_feed(self, priority: int) -> Feed:
        """Something is being logged in it."""
        self._membership.announce_stream(priority)
        self._begun |= priority == NORMAL
        return self.feed(stream_name(self._context.name, priority))

    def can_reach(self, feed: Feed) -> bool:
        return feed.way is not None or feed.origin == self._context.name

    def suspect_lost_streams(self, epochs: frozenset[tuple[str, int]]) -> None:
        """A subscription from before this broker's start has come back, and knows of these epochs.

        If the others restarted too, nobody is left who knew which of them had a stream. So every
        broker's is read, and one whose log is younger than the subscription reports a gap. A broker
        that has just been added is remembered by nobody either, but finds an epoch still running.
        """
        records = self._membership.records
        if any(
            name != self._context.name and name in records and records[name].epoch == epoch
            for name, epoch in ((origin_of(stream), epoch) for stream, epoch in epochs)
        ):
            return
        remembered = self._membership.is_remembered(self._peers.by_name)
        if remembered is False:
            for name in self._context.cluster.brokers:
                self.feed(name)
        elif remembered is None:
            if not self._suspicions:
                self._context.after(0.1, self._suspect_again)
            self._suspicions.add(epochs)

    def _suspect_again(self) -> None:
        suspicions, self._suspicions = self._suspicions, set()
        for epochs in suspicions:
            self.suspect_lost_streams(epochs)

    # Beginning and interrupting

    def begin_own(self) -> None:
        """A client is about to advertise."""
        if not self._begun:
            self._begun = True
            age = self._context.age_of(self._log.history.born_microseconds) / 1e6
            self.on_begin(None, Begin(self._context.name, self._log.epoch, age))
            self._membership.announce_stream(NORMAL)

    def on_begin(self, source: TreeLink | None, begin: Begin) -> None:
        feed = self.feed(begin.stream)
        start = Position(begin.epoch, 0)
        # The stream may have come another way already.
        overtaken = feed.position and feed.position.epoch == begin.epoch and feed.position != start
        if feed.way is not source or overtaken:
            return
        if feed.position != start:
            self.readers.on_interrupted(feed)
        feed.position, feed.interrupted_at = start, -math.inf
        self.readers.on_begin(feed, begin)
        for link in self._links():
            if link is not source:
                link.send(begin)
                link.streams[begin.stream] = link.needs_round = True

    def follow_ways(self) -> None:
        changed = []
        for feed in self.feeds.values():
            if (way := self._peers.way_to(feed.origin)) is not feed.way:
                feed.way, feed.way_changed_at = way, self._context.now.steady
                changed.append(feed)
                if feed.removed_at is not None:
                    feed.removed_at = None
                    self.readers.on_put_back(feed)
        self._interrupt(changed)

    def on_interrupt(self, source: TreeLink, interrupt: Interrupt) -> None:
        feeds = [feed for origin in interrupt.streams if (feed := self._from(source, origin))]
        if not interrupt.keeps_requests:
            self._interrupt(feeds)
            return
        for link in self._links():
            _interrupt_link(link, [feed.stream for feed in feeds], keeps_requests=True)
        for feed in feeds:
            self.readers.on_doubted(feed)

    def doubt_own(self) -> None:
        """A client is about to publish, though the filters from some links may not have come."""
        streams = [stream_name(self._context.name, priority) for priority in PRIORITIES]
        for link in self._links():
            if link.last_pulling_round > max(link.round_in_force, link.doubted_round):
                link.doubted_round = link.last_pulling_round
                _interrupt_link(link, streams, keeps_requests=True)

    def on_stall(self, link: TreeLink, priority: int) -> None:
        self._context.counters["links_stalled"] += 1
        self._context.log("warning", f"the link to {link.peer} is too slow, and will catch up")
        live = [stream for stream, is_live in link.streams.items() if is_live]
        _interrupt_link(link, [stream for stream in live if priority_of(stream) == priority])

    def _interrupt(self, feeds: list[Feed]) -> None:
        for link in self._links() if feeds else ():
            _interrupt_link(link, [feed.stream for feed in feeds])
        for feed in feeds:
            self.readers.on_interrupted(feed)

    # Requests, toward the origin

    def on_request(self, source: TreeLink, request: Probe | Fetch) -> None:
        for origin in request.streams if isinstance(request, Probe) else [request.stream]:
            self.feed(origin)
            source.streams.setdefault(origin, False)
        # A request that has come full circle met a passing disagreement.
        if self._context.name not in request.path and request.path[-1:] == [source.peer]:
            self.ask(request, source)

    def ask(self, request: Probe | Fetch, source: TreeLink | None = None) -> None:
        if isinstance(request, Probe):
            self._propagation.after_sending(lambda: self._pass_probe(request, source))
        else:
            # Reading a page of our own log is a full turn's work.
            costly = origin_of(request.stream) == self._context.name
            self._propagation.after_sending(lambda: self._pass_fetch(request, source), costly)

    def _pass_probe(self, probe: Probe, source: TreeLink | None) -> None:
        by_way: dict[TreeLink, list[str]] = defaultdict(list)
        for stream in probe.streams:
            if (origin := origin_of(stream)) == self._context.name:
                # Someone has a cursor in our stream, so others may have missed some of it.
                self._membership.announce_stream(priority_of(stream))
                clock = self._context.pin_time()
                self.answer_own(Reading(probe.request, probe.path, stream, clock))
            elif (way := self._peers.way_to(origin)) and way is not source:
                by_way[way].append(stream)
        for way, origins in by_way.items():
            way.send(Probe(probe.request, [*probe.path, self._context.name], origins))

    def _pass_fetch(self, fetch: Fetch, source: TreeLink | None) -> None:
        if (origin := origin_of(fetch.stream)) == self._context.name:
            self._pages.fetch(fetch)
        elif (way := self._peers.way_to(origin)) and way is not source:
            way.send(replace(fetch, path=[*fetch.path, self._context.name]))

    # Answers and marks, from the origin

    def on_answer(self, source: TreeLink, answer: Reading | Page) -> None:
        if feed := self._from(source, answer.stream):
            if isinstance(answer, Reading):
                self._propagation.after_sending(lambda: self._pass_answer(feed, answer))
            else:
                for part in answer.parts[-1:]:
                    self._context.hear_time(part.stamp.version(0).microseconds)
                self._pass_answer(feed, answer)

    def answer_own(self, answer: Reading | Page) -> None:
        self._pass_answer(self.feed(answer.stream), answer)

    def _pass_answer(self, feed: Feed, answer: Reading | Page) -> None:
        if isinstance(answer, Page) and answer.fence and answer.end:
            if feed.fenced and feed.position and feed.position.epoch != answer.end.epoch:
                self.readers.on_interrupted(feed)
            feed.position = answer.end
        if not answer.path:
            self.readers.on_answer(feed, answer)
            return
        peer = self._peers.by_name.get(answer.path[-1])
        # If the link has been interrupted since the request came, the request is void.
        if not (peer and (link := peer.link) and feed.stream in link.streams):
            return
        answer = replace(answer, path=answer.path[:-1])
        allowance = _PAGE_ALLOWANCE * self._context.limits.max_queue_size
        lane = link.channel.lane(feed.priority)
        if isinstance(answer, Reading):
            lane.enqueue(answer)
        elif answer.parts and lane.queued_event_bytes > allowance:
            self._context.counters["pages_dropped"] += 1
            lane.enqueue(replace(answer, losses=[], parts=[], quenched=[], end=None, fence=False))
        else:
            lane.enqueue(answer, sum(len(part.body) + ENTRY_OVERHEAD for part in answer.parts))
            rows = sum(part.rows for part in answer.parts)
            link.totals.events_sent += rows
            link.totals.events_replayed += rows
            link.streams[feed.stream] |= answer.fence

    def on_marks(self, source: TreeLink, marks: Marks) -> None:
        for origin, epoch, sequence in marks.positions:
            feed = self._from(source, origin)
            if feed and feed.position and feed.position.epoch == epoch:
                feed.position = Position(epoch, max(sequence, feed.position.sequence))

    def send_marks(self) -> None:
        for link in self._links():
            moved = defaultdict(list)
            for origin, live in link.streams.items():
                position = self.feeds[origin].position
                if live and position and position != link.marked.get(origin):
                    link.marked[origin] = position
                    moved[priority_of(origin)].append((origin, position.epoch, position.sequence))
            for priority, positions in moved.items():
                link.channel.lane(priority).enqueue(Marks(positions))

    def _notice_removals(self) -> None:
        now, cluster = self._context.now.steady, self._context.cluster
        unlisted = [feed for feed in self.feeds.values() if feed.origin not in cluster.brokers]
        is_whole = bool(unlisted) and self._membership.is_whole()
        for feed in unlisted if is_whole else ():
            is_away = feed.origin not in self._membership.ways
            if (
                is_away
                and feed.removed_at is None
                and now - feed.way_changed_at >= HEARTBEAT_SECONDS
            ):
                feed.removed_at = now
                self.readers.on_removed(feed)

    def _forget_the_gone(self) -> None:
        for origin, feed in list(self.feeds.items()):
            away = self._context.now.steady - feed.way_changed_at
            is_given_up = away > self._membership.patience_for(feed.origin)
            if not self.can_reach(feed) and (is_given_up or (feed.is_hearsay and not feed.behind)):
                self._interrupt([feed])
                del self.feeds[origin]
                for link in self._links():
                    link.marked.pop(origin, None)
                self.readers.on_forgotten(feed)
        self._membership.forget_the_gone()

    def knows(self, broker: str) -> bool:
        return broker in self._membership.records or broker in self._context.cluster.brokers

    def _from(self, source: TreeLink, origin: str) -> Feed | None:
        feed = self.feeds.get(origin)
        return feed if feed and feed.way is source else None

    def _links(self) -> list[TreeLink]:
        return [peer.link for peer in self._peers.by_name.values() if peer.link]


def _interrupt_link(link: TreeLink, streams: Iterable[str], keeps_requests: bool = False) -> None:
    """Only a stream that the link carries, or that was asked for over it, concerns those beyond."""
    concerned = defaultdict(list)
    for stream in streams:
        if link.streams.pop(stream, None) is not None:
            concerned[priority_of(stream)].append(stream)
            if keeps_requests:
                link.streams[stream] = False
    for priority, named in concerned.items():
        link.channel.lane(priority).enqueue(Interrupt(named, keeps_requests))
