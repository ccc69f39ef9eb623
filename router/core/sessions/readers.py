"""Where each of this broker's subscriptions is in each stream.

In each stream, a subscription is either *live*, and shares the feed's position, or *behind*, with a
position of its own. One that is behind ignores the live events, so nothing is buffered for it. It
reads them from the log (`catch_up.py`), and is live again from the fence on.

- A new subscription starts live only where the feed is fenced. A resumed one always fetches.
- An interruption puts all behind, and voids every request made before it. If it keeps the requests,
  pages go on, but a fence counts only after a new probe.
- A change of filters voids the subscription's own requests.
- A tagged one *waits* while a link withholds its events (`waiting.py`). In a far stream it is live
  only from a fence of its own on, as only that tells the links on the way to send them.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.protocol.frames import Position
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core.context import Context
from contrada.router.core.sessions.clients import Client, Clients, Subscription
from contrada.router.core.sessions.delivery import Delivery
from contrada.router.core.sessions.tagging import Tagging
from contrada.router.core.streams.feeds import Arrived, Feed, Interrupted, Withheld
from contrada.router.core.streams.repair import EpochChanged

_CURSORS_MOVED_PER_SECOND = 20_000


@dataclass(slots=True)
class Requests:
    """The requests about one stream since it was last interrupted."""

    needs_probe: bool = True
    probe: int | None = None
    """The one that is unanswered."""
    fences_from: float = math.inf
    """An earlier fetch may have been ahead of subscriptions that the live events need."""
    reading: int | None = None
    """The origin's clock, once the probe is answered."""
    read_at: float = 0.0
    fetches: dict[int, list[Subscription]] = field(default_factory=dict)
    fetching: dict[Subscription, int] = field(default_factory=dict)


class Wait(NamedTuple):
    position: Position
    """Its events are withheld from here on."""
    is_late: bool = False
    """It has asked before, and so its origin is not to keep it waiting any longer."""
    request: int | None = None


@dataclass(eq=False, slots=True)
class StreamReaders:
    """This broker's subscriptions, as readers of one stream."""

    feed: Feed
    is_far: bool
    """Whether its origin is another broker."""
    is_fenced: bool = False
    """Whether they can rely on the live events."""
    behind: dict[Subscription, Position | None] = field(default_factory=dict)
    """Those that are catching up, and from where. None means from their start."""
    waiting: dict[Subscription, Wait] = field(default_factory=dict)
    held: set[int] = field(default_factory=set)
    """The requests for those that have no last page yet. Some may have been voided."""
    requests: Requests | None = None
    interrupted_at: float = -math.inf
    removed_at: float | None = None
    """When its origin was taken out of the cluster. Nobody waits for it then."""
    reported: Position | None = None

    def is_live(self, subscription: Subscription) -> bool:
        """For one that is active."""
        return subscription not in self.behind and subscription not in self.waiting


class Readers:
    def __init__(self, context: Context, clients: Clients, delivery: Delivery) -> None:
        self.by_feed: dict[Feed, StreamReaders] = {}
        self.due: dict[StreamReaders, None] = {}
        """Those that may have a request to make."""
        self.to_ask: dict[StreamReaders, None] = {}
        """The same, for subscriptions that wait."""
        self.tagging = Tagging()
        self._context = context
        self._clients = clients
        self._delivery = delivery
        # Those that started live during this input. One frame tells a client of all its own.
        self._started: dict[tuple[str, Position | None], list[Subscription]] = {}
        context.scheduler.after(HEARTBEAT_SECONDS, self._report_progress)

    def __iter__(self) -> Iterator[StreamReaders]:
        return iter(self.by_feed.values())

    # What subscriptions do

    def start(
        self, subscription: Subscription, cursor: dict[str, Position | None], may_be_live: bool
    ) -> list[str]:
        """Give it a place in every stream. Returns those that it has to catch up with."""
        subscription.active = True
        pending = []
        for feed, stream in self.by_feed.items():
            if stream.is_fenced and may_be_live:
                self._started.setdefault((feed.stream, feed.position), []).append(subscription)
                if subscription.tag and stream.is_far and feed.position:
                    self.wait(stream, [subscription], Wait(feed.position))
            elif feed.is_confirmed or feed.stream in cursor:
                stream.behind[subscription] = cursor.get(feed.stream)
                self.due[stream] = None
                pending.append(feed.stream)
        return pending

    def report_starts(self) -> None:
        """Call this after each input, to give those that have started live their cursors."""
        if self._started:
            for (stream, position), started in self._started.items():
                self._delivery.progress(stream, position, started)
            self._started.clear()

    def void_fetches(self, subscription: Subscription) -> None:
        """The pages that are on their way were selected by filters that it no longer has."""
        for stream in self:
            if stream.requests and stream.requests.fetching.pop(subscription, None) is not None:
                self.due[stream] = None
            if waiting := stream.waiting.get(subscription):
                self.wait(stream, [subscription], Wait(waiting.position, is_late=True))

    def stop(self, subscription: Subscription) -> None:
        """It takes no more events."""
        subscription.active = False
        self._delivery.stop(subscription)
        self.tagging.remove(subscription)
        for stream in self:
            stream.behind.pop(subscription, None)
            if stream.waiting.pop(subscription, None):
                self.to_ask[stream] = None
        self.void_fetches(subscription)

    def leave_behind(
        self, subscriptions: Iterable[Subscription], priority: int | None = None
    ) -> None:
        """Take these off the live events of every stream, or of those of one priority."""
        subscriptions = [each for each in subscriptions if each.active]
        for feed, stream in self.by_feed.items():
            if priority in (None, feed.priority) and feed.is_confirmed:
                self._fall_behind(stream, subscriptions, feed.position)

    def go_live(self, stream: StreamReaders, subscriptions: list[Subscription]) -> None:
        """These have had all their events up to the feed's position."""
        feed = stream.feed
        stream.is_fenced = True
        self._delivery.progress(feed.stream, feed.position, subscriptions)
        live = [each for each in subscriptions if not each.is_held]
        self._delivery.pending(feed.stream, False, live)
        for each in subscriptions:
            stream.behind[each] = feed.position
            if stream.requests:
                stream.requests.fetching.pop(each, None)
        for each in live:
            del stream.behind[each]
        self.due[stream] = None
        if stream.held:
            self.to_ask[stream] = None

    def wait(self, stream: StreamReaders, group: list[Subscription], wait: Wait) -> None:
        """These need a new request for what is withheld."""
        stream.waiting.update(dict.fromkeys(group, wait))
        self.to_ask[stream] = None

    def stop_waiting(self, stream: StreamReaders, group: list[Subscription]) -> None:
        """Their page has come, or will not."""
        for each in group:
            del stream.waiting[each]
            self.to_ask[stream] = None
            self._delivery.conflater(each).stop_awaiting(stream.feed.stream)

    def on_stalled(self, client: Client, priority: int) -> None:
        """A slow client stops getting live events, so that it holds nobody back."""
        self._context.counters["clients_stalled"] += 1
        self._context.log("warning", f"client {client.name!r} is too slow, and will catch up")
        self.leave_behind(client.subscriptions.values(), priority)

    def on_room(self) -> None:
        """A client may be able to take pages again."""
        self.due.update((stream, None) for stream in self if stream.behind)

    # What feeds do

    def on_arrived(self, arrived: Arrived) -> None:
        """Deliver live events to the subscriptions that are not behind."""
        stream = self.by_feed[arrived.feed]
        if stream.is_fenced and self._clients.index:
            behind, waiting = stream.behind, stream.waiting
            job = self._delivery.deliver(
                arrived.events,
                lambda each: each.active and each not in behind and each not in waiting,
                arrived.source,
                arrived.since,
            )
            self._context.scheduler.match(job)

    def on_withheld(self, signal: Withheld) -> None:
        """Those that have the tag, and were live, now wait."""
        stream, position = self.by_feed.get(signal.feed), signal.feed.position
        if stream and stream.is_fenced and position:
            tagged = (each for each in self.tagging if each.tag == signal.tag and each.active)
            self.wait(stream, list(filter(stream.is_live, tagged)), Wait(position))

    def on_feed_added(self, feed: Feed) -> None:
        """All that are already active must read a new stream from their own start."""
        is_far = feed.origin != self._context.name
        stream = self.by_feed.setdefault(feed, StreamReaders(feed, is_far))
        if feed.is_confirmed:
            self._fall_behind(stream, self._clients.active(), None)

    def on_interrupted(self, signal: Interrupted) -> None:
        """All fall behind."""
        if (stream := self.by_feed.get(signal.feed)) is None:
            return
        if not signal.keeps_requests:
            stream.requests, stream.interrupted_at = None, self._context.now.steady
            # Subscriptions may have been waiting for its snapshot before they take others' changes.
            self.on_room()
        elif stream.requests:
            stream.requests.needs_probe, stream.requests.fences_from = True, math.inf
        self.due[stream] = None
        if stream.is_fenced:
            stream.is_fenced = False
            self._fall_behind(stream, self._clients.active(), signal.position)

    def on_epoch_changed(self, signal: EpochChanged) -> None:
        """Those that were live may have missed the end of the last epoch."""
        if (stream := self.by_feed.get(signal.feed)) and stream.is_fenced:
            self.on_interrupted(Interrupted(signal.feed, signal.position))

    def _fall_behind(
        self, stream: StreamReaders, subscriptions: Iterable[Subscription], at: Position | None
    ) -> None:
        if falling := [each for each in subscriptions if each not in stream.behind]:
            live = list(filter(stream.is_live, falling)) if stream.waiting else falling
            waited = {
                each: stream.waiting[each].position for each in falling if each in stream.waiting
            }
            self.stop_waiting(stream, list(waited))
            stream.behind.update(dict.fromkeys(live, at) | waited)
            self._delivery.progress(stream.feed.stream, at, live)
            self._delivery.pending(stream.feed.stream, True, falling)
            self.due[stream] = None

    def _report_progress(self) -> None:
        """Move the cursors of live subscriptions, which stand still if they match nothing."""
        moved = 0
        for feed, stream in self.by_feed.items():
            if stream.is_fenced and feed.position != stream.reported:
                live = list(filter(stream.is_live, self._clients.active()))
                self._delivery.progress(feed.stream, feed.position, live)
                moved += len(live)
            stream.reported = feed.position
        pause = max(HEARTBEAT_SECONDS, moved / _CURSORS_MOVED_PER_SECOND)
        self._context.scheduler.after(pause, self._report_progress)
