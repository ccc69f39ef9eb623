"""Fetching pages for the subscriptions that are behind, until a page is a fence.

- Subscriptions at the same position share a fetch, and one with no room for a page asks for none.
- A tagged one asks a far origin for conflated pages, and shares only with those on its terms.
- One that wants current state first fetches a *snapshot* of each stream. It takes no changes while
  a reachable origin still has some of a snapshot for it.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import count

from contrada.protocol.batch import Batch
from contrada.protocol.expiry import later
from contrada.protocol.frames import IN_STATE, Events, Fetch, Page, Part, Position, Probe, Reading
from contrada.router.core.context import Context
from contrada.router.core.scheduler import Matching, Signal
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.delivery import Delivery
from contrada.router.core.sessions.readers import Readers, Requests, StreamReaders
from contrada.router.core.sessions.resuming import Resuming
from contrada.router.core.streams.feeds import Feeds
from contrada.router.core.streams.repair import AnswerArrived, Repair

_FETCHES_PER_STREAM = 4
# In place of a request, for a subscription that has had all that a mirror has.
_PARKED = -1
# With more filter text than this, pages come unfiltered.
_MAX_FETCH_TEXT = 16 * 1024


@dataclass(slots=True)
class PageAccepted(Signal):
    """Its losses have been reported to these subscriptions, and its events are next."""

    stream: StreamReaders
    page: Page
    events: list[Events]
    group: list[Subscription]


class CatchUp:
    def __init__(
        self,
        context: Context,
        feeds: Feeds,
        repair: Repair,
        delivery: Delivery,
        readers: Readers,
        resuming: Resuming,
    ) -> None:
        self._context = context
        self._feeds = feeds
        self._repair = repair
        self._delivery = delivery
        self._readers = readers
        self._resuming = resuming
        # An answer meant for an earlier run of this broker must not fit a request of this one.
        self.numbers = count(context.epoch)

    # Asking

    def send_requests(self) -> None:
        """Call this after each input, so that one probe names all the streams that need one."""
        if not self._readers.due:
            return
        due, self._readers.due = self._readers.due, {}
        probe = Probe(next(self.numbers), [], [])
        for stream in due:
            if not (stream.behind and self._feeds.can_reach(stream.feed)):
                stream.requests = None
                continue
            requests = stream.requests = stream.requests or Requests()
            if requests.needs_probe and requests.probe is None:
                requests.needs_probe, requests.probe = False, probe.request
                probe.streams.append(stream.feed.stream)
            if requests.reading is not None:
                self._fetch(stream, requests)
        if probe.streams:
            self._repair.request(probe)

    def _fetch(self, stream: StreamReaders, requests: Requests) -> None:
        groups: dict[Hashable, list[Subscription]] = {}
        room = _FETCHES_PER_STREAM - len(requests.fetches)
        for each, position in stream.behind.items() if room else ():
            if each in requests.fetching or not self._may_fetch(stream, each):
                continue
            key: Hashable = position or (each.started_at, each.resume.since_microseconds)
            terms = self._readers.tagging.terms_of(each) if stream.is_far else None
            key = each if _wants_snapshot(stream, each) else (key, each.resume.removals, terms)
            if key in groups or len(groups) < room:
                groups.setdefault(key, []).append(each)
            elif not any(_is_at_position(stream, taken[0]) for taken in groups.values()):
                break  # Those that started together stand together, so no more will join.
        for group in groups.values():
            requests.fetches[number := next(self.numbers)] = group
            requests.fetching.update(dict.fromkeys(group, number))
            first, position = group[0], stream.behind[group[0]]
            if _wants_snapshot(stream, first):
                position = position or Position(IN_STATE, 0)
            fetch = Fetch(number, [], stream.feed.stream, position, 0, 0, filter_texts(group))
            if first.tag and stream.is_far and not _wants_snapshot(stream, first):
                fetch.conflation = first.conflation
            fetch.removals = first.resume.removals
            self._resuming.set_start(fetch, first, requests)
            self._repair.request(fetch)

    def _may_fetch(self, stream: StreamReaders, subscription: Subscription) -> bool:
        queue = subscription.client.connection.queue_for(stream.feed.stream)
        if subscription.is_held or not queue.has_room:
            return False
        if not subscription.resume.current or _wants_snapshot(stream, subscription):
            return True
        return not any(
            _wants_snapshot(other, subscription)
            for other in self._readers
            if subscription in other.behind and self._feeds.can_reach(other.feed)
            if not (other.requests and other.requests.fetching.get(subscription) == _PARKED)
        )

    # Answers

    def on_answer(self, signal: AnswerArrived) -> None:
        """Take it if its request has not been voided."""
        stream, answer = self._readers.by_feed.get(signal.feed), signal.answer
        if not (stream and (requests := stream.requests)):
            return
        self._readers.due[stream] = None
        if isinstance(answer, Page):
            self._accept(stream, requests, answer)
        elif answer.request == requests.probe:
            self._take_reading(requests, answer)

    def on_page_accepted(self, accepted: PageAccepted) -> None:
        """Deliver its events, and move its readers on."""
        self._context.scheduler.match(self._deliver(accepted, self._context.now.steady))

    def _take_reading(self, requests: Requests, answer: Reading) -> None:
        requests.probe = None
        if requests.reading is None:
            requests.reading, requests.read_at = answer.microseconds, self._context.now.steady
        if not requests.needs_probe:
            requests.fences_from = next(self.numbers)

    def _accept(self, stream: StreamReaders, requests: Requests, page: Page) -> None:
        if page.request < requests.fences_from:
            page = replace(page, fence=False)
        asked = requests.fetches.get(page.request, ())
        group = [each for each in asked if requests.fetching.get(each) == page.request]
        # A bad page must fail before any of it is delivered, or that much would come again.
        events = events_in(page) if group else []
        requests.fetches.pop(page.request, None)
        for each in group:
            del requests.fetching[each]
        if page.is_last:
            requests.fetching.update(dict.fromkeys(group, _PARKED))
            self._readers.on_room()
        for each in group if page.state_microseconds else ():
            self._resuming.move_start(each, page.stream, page.state_microseconds)
        if group and page.end:
            for loss in page.losses:
                self._delivery.missed(page.stream, loss, group)
            self._context.emit(PageAccepted(stream, page, events, group))

    def _deliver(self, accepted: PageAccepted, since: float) -> Matching:
        stream, page, group = accepted.stream, accepted.page, accepted.group
        assert page.end
        accepts, is_snapshot = set(group).__contains__, page.end.epoch == IN_STATE
        for events in accepted.events:
            yield from self._delivery.deliver(events, accepts, None, since, is_snapshot)
        if any(_wants_snapshot(stream, each) for each in group):
            self._readers.on_room()
        if page.fence:
            self._readers.go_live(stream, group)
            return
        self._delivery.progress(page.stream, page.end, group)
        for each in group:
            # To the back of the line, so that every position is fetched in its turn.
            del stream.behind[each]
            stream.behind[each] = page.end


def _wants_snapshot(stream: StreamReaders, subscription: Subscription) -> bool:
    position = stream.behind[subscription]
    return position.epoch == IN_STATE if position else subscription.resume.current


def _is_at_position(stream: StreamReaders, subscription: Subscription) -> bool:
    return stream.behind[subscription] is not None and not _wants_snapshot(stream, subscription)


def events_in(page: Page) -> list[Events]:
    """Raises ProtocolError if any of them is bad."""
    return [_events_of(part, page) for part in page.parts]


def _events_of(part: Part, page: Page) -> Events:
    stamp, age = part.stamp, 0
    if part.age_microseconds is not None:
        age = later(part.age_microseconds, (page.microseconds - page.read_at_microseconds) / 1e6)
    (events := Events(stamp, part.offsets, Batch(part.body), age)).check_rows()
    return events


def filter_texts(group: list[Subscription]) -> list[str] | None:
    """For a fetch. None asks for every event."""
    texts: dict[str, None] = {}
    size = 0
    for each in group:
        for text in map(str, each.all_filters):
            size += 0 if text in texts else len(text)
            if size > _MAX_FETCH_TEXT or (text == "TRUE" and not each.resume.removals):
                return None
            texts[text] = None
    return list(texts)
