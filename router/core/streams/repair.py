"""The traffic that repairs a stream: requests travel to its log, and the answers retrace them.

A reader's broker first sends a `Probe`, which is answered with a `Reading` of the origin's clock.
It then sends one `Fetch` after another, each answered with a `Page`, until a page is a fence.

1. Probes, readings and fetches are passed on behind the routing changes that are pending here. The
   reading thus follows the origin's advertisements, and the fetch follows the subscriptions that
   those attract. By the time of the fence, every table on the way is complete.
2. An answer is accepted only from its stream's upstream link.
3. A request that cannot be passed on is dropped. Its sender is interrupted when the next hop
   changes, which voids the request and prompts another.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

from contrada.protocol.frames import Fetch, Page, Position, Probe, Reading
from contrada.protocol.priorities import origin_of, priority_of
from contrada.router.core.context import Context
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.overlay.neighbours import Neighbours
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.scheduler import Signal
from contrada.router.core.storage import ENTRY_OVERHEAD
from contrada.router.core.streams.feeds import Feed, Feeds

# Pages hold nobody back, as each reader asks for only a few at a time. Very many readers can still
# fill a queue, to this many times its limit. Past that, a page is emptied, and asked for again. An
# interruption would void the others' requests too, and the nearest reader could starve them.
_PAGE_ALLOWANCE = 4


@dataclass(slots=True)
class FetchArrived(Signal):
    """It is for a stream whose log is here."""

    fetch: Fetch


@dataclass(slots=True)
class AnswerArrived(Signal):
    """It is for a request that this broker made."""

    feed: Feed
    answer: Reading | Page


@dataclass(slots=True)
class EpochChanged(Signal):
    """A fence has passed that is of another epoch than the feed's `position` until then."""

    feed: Feed
    position: Position


class Repair:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        neighbours: Neighbours,
        propagation: Propagation,
        feeds: Feeds,
    ) -> None:
        self._context = context
        self._membership = membership
        self._neighbours = neighbours
        self._propagation = propagation
        self._feeds = feeds

    # Requests

    def on_request(self, source: TreeLink, request: Probe | Fetch) -> None:
        """Pass on a neighbour's request, and note that its link now reads these streams."""
        for stream in request.streams if isinstance(request, Probe) else [request.stream]:
            self._feeds.get(stream).downstream.setdefault(source, False)
        if isinstance(request, Fetch) and request.hold:
            self._feeds.withholding(self._feeds.get(request.stream), source).on_fetch(request)
        # A request that has come full circle met a passing disagreement about the tree.
        if self._context.name not in request.path and request.path[-1:] == [source.neighbour]:
            self.request(request, source)

    def request(self, request: Probe | Fetch, source: TreeLink | None = None) -> None:
        """Send it toward the log. With no `source`, it is this broker's own."""
        if isinstance(request, Probe):
            self._propagation.after_sending(partial(self._pass_probe, request, source))
        else:
            # Reading a page of our own log is a whole slice's work.
            costly = self._feeds.serves(request.stream)
            self._propagation.after_sending(partial(self._pass_fetch, request, source), costly)

    def _pass_probe(self, probe: Probe, source: TreeLink | None) -> None:
        onward: dict[TreeLink, list[str]] = defaultdict(list)
        for stream in probe.streams:
            if self._feeds.serves(stream):
                if origin_of(stream) == self._context.name:
                    # Someone has a cursor in our stream, so others may have missed some of it.
                    self._membership.announce_stream(priority_of(stream))
                time = self._feeds.logs[stream].time.pin_time()
                self.answer(Reading(probe.request, probe.path, stream, time))
            elif (link := self._feeds.next_hop(stream)) and link is not source:
                onward[link].append(stream)
        for link, streams in onward.items():
            link.send(Probe(probe.request, [*probe.path, self._context.name], streams))

    def _pass_fetch(self, fetch: Fetch, source: TreeLink | None) -> None:
        if self._feeds.serves(fetch.stream):
            self._context.emit(FetchArrived(fetch))
        elif (link := self._feeds.next_hop(fetch.stream)) and link is not source:
            link.send(replace(fetch, path=[*fetch.path, self._context.name]))

    # Answers

    def answer(self, answer: Reading | Page) -> None:
        """Send an answer back along its request's path, if its log is still served from here."""
        if self._feeds.serves(answer.stream):
            self._pass_answer(self._feeds.get(answer.stream), answer)

    def on_answer(self, source: TreeLink, answer: Reading | Page) -> None:
        """Take an answer one hop further back along its request's path."""
        if feed := self._feeds.from_upstream(source, answer.stream):
            if isinstance(answer, Reading):
                self._propagation.after_sending(partial(self._pass_answer, feed, answer))
            else:
                for part in answer.parts[-1:]:
                    self._context.hear_time(part.stamp.version(0).microseconds)
                self._pass_answer(feed, answer)

    def _pass_answer(self, feed: Feed, answer: Reading | Page) -> None:
        if isinstance(answer, Page) and answer.fence and answer.end:
            if feed.position and feed.position.epoch != answer.end.epoch:
                self._context.emit(EpochChanged(feed, feed.position))
            feed.position = answer.end
        if not answer.path:
            self._context.emit(AnswerArrived(feed, answer))
            return
        neighbour = self._neighbours.by_name.get(answer.path[-1])
        # If the link has been interrupted since the request came, the request is void.
        if not (neighbour and (link := neighbour.link) and link in feed.downstream):
            return
        answer = replace(answer, path=answer.path[:-1])
        allowance = _PAGE_ALLOWANCE * self._context.limits.max_queue_size
        queue = link.connection.queue_for(feed.stream)
        if isinstance(answer, Reading):
            queue.enqueue(answer)
        elif answer.parts and queue.queued_event_bytes > allowance:
            self._context.counters["pages_dropped"] += 1
            empty = replace(answer, losses=[], parts=[], quenched=[], end=None)
            queue.enqueue(replace(empty, fence=False, is_last=False))
        else:
            queue.enqueue(answer, sum(len(part.body) + ENTRY_OVERHEAD for part in answer.parts))
            rows = sum(part.rows for part in answer.parts)
            link.totals.events_sent += rows
            link.totals.events_replayed += rows
            if answer.tag:
                withholding = self._feeds.withholding(feed, link)
                link.totals.bytes.spared_by_conflation += withholding.on_page(answer)
            feed.downstream[link] |= answer.fence
