"""Fetching for the conflating subscriptions whose live events a link withholds.

Such a subscription *waits*: it has a position of its own, but is not catching up, and its client is
not told. It asks the origin for one conflated page, to be held until its conflater would send more.
That page is a fence, and so it is live again.

- The stream is fenced all the while, so no probe is needed. An interruption puts it behind.
- Its filters have been in force all the while, so quenching has cost it nothing.
- Those with the same terms share a fetch. If one comes later, both are answered at once. They then
  stand together from the next time on.
- Keys that may not wait come ahead of the page, and leave the position where it is. If the page is
  then asked for again, they come again, and are dropped here or by the client.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from contrada.protocol.frames import Events, Fetch, Hold, Page, Position
from contrada.router.core.context import Context
from contrada.router.core.scheduler import Matching
from contrada.router.core.sessions.catch_up import events_in, filter_texts
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.delivery import Delivery
from contrada.router.core.sessions.readers import Readers, StreamReaders, Wait
from contrada.router.core.streams.holding import LONGEST_HOLD_SECONDS
from contrada.router.core.streams.repair import AnswerArrived, Repair

# One that has had nothing lately is sent any event at once, and need not ask often.
_QUIET_SECONDS = 30.0


class Waiting:
    def __init__(
        self,
        context: Context,
        repair: Repair,
        delivery: Delivery,
        readers: Readers,
        numbers: Iterator[int],
    ) -> None:
        """`numbers` is shared with all else that makes requests."""
        self._context = context
        self._repair = repair
        self._delivery = delivery
        self._readers = readers
        self._numbers = numbers

    def send_requests(self) -> None:
        """Call this after each input."""
        while self._readers.to_ask:
            stream, _ = self._readers.to_ask.popitem()
            if stream.is_fenced:
                self._cancel_voided(stream)
            by_terms: dict[Hashable, dict[Wait, list[Subscription]]] = defaultdict(dict)
            for each, wait in stream.waiting.items():
                terms = self._readers.tagging.terms_of(each), each.resume.removals
                by_terms[terms].setdefault(wait, []).append(each)
            for groups in by_terms.values():
                for wait, group in groups.items():
                    if wait.request is None:
                        self._fetch(stream, wait.position, group, wait.is_late or len(groups) > 1)

    def _cancel_voided(self, stream: StreamReaders) -> None:
        for number in sorted(stream.held - {each.request for each in stream.waiting.values()}):
            stream.held.remove(number)
            fetch = Fetch(number, [], stream.feed.stream, None, 0, 0, [])
            self._repair.request(replace(fetch, hold=Hold(0.0, [], cancels=True)))

    def _fetch(
        self, stream: StreamReaders, position: Position, group: list[Subscription], at_once: bool
    ) -> None:
        number, name, first = next(self._numbers), stream.feed.stream, group[0]
        stream.waiting.update(dict.fromkeys(group, Wait(position, request=number)))
        stream.held.add(number)
        fetch = Fetch(number, [], name, position, 0, 0, filter_texts(group))
        fetch.removals, fetch.conflation = first.resume.removals, first.conflation
        is_paced = first.conflation and first.conflation.interval_seconds
        fetch.hold = self._hold(name, group) if is_paced and not at_once else Hold(0.0, [])
        self._repair.request(fetch)

    def _hold(self, stream: str, group: list[Subscription]) -> Hold:
        """Until all are ready for more, except for the keys that any would take sooner."""
        now, conflaters = self._context.now.steady, list(map(self._delivery.conflater, group))
        if (until := max(each.await_page(stream) for each in conflaters)) <= now:
            return Hold(_QUIET_SECONDS, [])
        due_at = conflaters[0].due_at()
        for each in conflaters[1:]:
            theirs = each.due_at()
            due_at = {key: min(at, theirs[key]) for key, at in due_at.items() if key in theirs}
        waits = ((key, min(at - now, LONGEST_HOLD_SECONDS)) for key, at in due_at.items())
        recent = [(key, int(wait * 1000) + 1) for key, wait in waits if wait > 0]
        return Hold(min(until - now, LONGEST_HOLD_SECONDS), recent)

    def on_answer(self, signal: AnswerArrived) -> None:
        """Take a page, unless its request has been voided."""
        stream, page = self._readers.by_feed.get(signal.feed), signal.answer
        if not (stream and isinstance(page, Page)):
            return
        if not page.is_ahead:
            stream.held.discard(page.request)
        group = [each for each, wait in stream.waiting.items() if wait.request == page.request]
        if group and page.end:
            events = events_in(page)
            for loss in page.losses:
                self._delivery.missed(page.stream, loss, group)
            job = self._deliver(stream, page, events, group, self._context.now.steady)
            self._context.scheduler.match(job)
        elif group:
            position = stream.waiting[group[0]].position
            self._readers.wait(stream, group, Wait(position, is_late=True))

    def _deliver(
        self,
        stream: StreamReaders,
        page: Page,
        events: list[Events],
        group: list[Subscription],
        since: float,
    ) -> Matching:
        assert page.end
        accepts = set(group).__contains__
        ahead_of = stream.waiting[group[0]].position if page.is_ahead else None
        for each in events:
            yield from self._delivery.deliver(each, accepts, None, since, ahead_of=ahead_of)
        if ahead_of:
            if declined := [c for c in map(self._delivery.conflater, group) if c.has_declined]:
                for conflater in declined:
                    conflater.has_declined = False
                self._readers.wait(stream, group, Wait(ahead_of, is_late=True))
            return
        self._delivery.progress(page.stream, page.end, group)
        if page.fence:
            self._readers.stop_waiting(stream, group)
        else:
            self._readers.wait(stream, group, Wait(page.end, is_late=True))
