"""Measuring how many matching events each of this broker's readers has yet to process.

1. Each client says how far events have come to it, and how many of those it still holds.
2. Each origin counts what its log has for them beyond that (`counting.py`). So an event counts
   once, whether it waits in the log, on a link, in a send queue or in the client.

For a client that does not answer, what it last said stands in, which can only count too many. For
one that never says, it is how far this broker has got, which can only count too few.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from contrada.covering.filter import Filter
from contrada.covering.query import without_needs
from contrada.protocol import cbor
from contrada.protocol.client_list import FOR_A_GROUP
from contrada.protocol.frames import (
    IN_STATE,
    REMOVED,
    ROWS,
    Held,
    Place,
    Position,
    Report,
    Resume,
    Survey,
)
from contrada.protocol.layouts import unpacked
from contrada.protocol.priorities import origin_of
from contrada.protocol.queues import GROUP_DISPATCHER, queue_of_dispatcher
from contrada.router.core.features.cursors.counting import Answer, Count, Counting, Question, Reader
from contrada.router.core.features.cursors.places import Answers, Places
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.surveys import Poll
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client, Subscription
from contrada.topology.model import Cluster

COUNT = "count"
"""The topic of the survey that asks the origins."""

_ROUND_TRIP_SECONDS = 1.5
_MAX_FILTER_TEXT = 16 * 1024
_MAX_QUESTION_SIZE = 2 * 1024 * 1024
_SIZE_OF_A_POSITION = 30
_SHOWN_CHARACTERS = 200
# So that no client can make a sum too large for a frame.
_MAX_HELD = 2**32
_ACCURACY = {
    (False, False): "exact",
    (True, False): "at least",
    (False, True): "at most",
    (True, True): "about",
}

Row = dict[str, Any]
"""docs/lag.md says what each entry means."""


@dataclass(slots=True)
class Subject:
    """One whose lag is being measured."""

    row: Row
    reader: Reader
    subscription: Subscription | None = None
    held: list[Held] = field(default_factory=list)
    may_have_more: bool = False
    may_have_fewer: bool = False
    counts: list[Count] = field(default_factory=list)


class _Sent(NamedTuple):
    """How far a stream's live events had got when the clients were asked."""

    position: Position
    not_live: set[Subscription]
    queued_for: set[Client]

    def covers(self, subscription: Subscription) -> bool:
        """Whether all its events up to there were sent ahead of the question."""
        return subscription not in self.not_live and subscription.client not in self.queued_for


class Lag:
    def __init__(self, parts: Parts, places: Places, counting: Counting) -> None:
        self._parts, self._context = parts, parts.context
        self._places = places
        self._counting = counting

    def suspects(self) -> list[Client]:
        """The clients for which events may be waiting, at this broker or beyond it."""
        parts = self._parts
        # To wait for an origin that is out of reach is not to lag, but a queue's count must say so.
        behind = {
            each.client
            for stream in parts.readers
            for each in stream.behind
            if each.client.is_insider or parts.feeds.can_reach(stream.feed)
        }
        found = [c for c in parts.clients if c in behind or c.connection.queued_bytes]
        found += filter(self._places.may_hold_events, parts.clients)
        return sorted(dict.fromkeys(found), key=lambda client: not client.is_insider)

    def locate(
        self,
        clients: list[Client],
        limit: int,
        seconds: float,
        then: Callable[[Iterator[Subject]], None],
    ) -> None:
        """Find out where their subscriptions stand. Those that hold most come first."""
        queued_for = {c for c in clients if c.connection.queued_bytes}
        sent = {
            feed.stream: _Sent(
                feed.position,
                {*stream.behind, *stream.waiting},
                queued_for,
            )
            for feed, stream in self._parts.readers.by_feed.items()
            if feed.position and stream.is_fenced
        }

        def on_answers(answers: Answers) -> None:
            found: list[tuple[Subscription, Place | None]] = []
            for client in clients:
                told = answers.get(client, self._places.last_of(client)) or []
                places = {place.subscription: place for place in told}
                own = client.subscriptions
                for number in islice(dict.fromkeys([*places, *islice(own, limit)]), limit):
                    if (each := own.get(number)) and (each.active or each.totals):
                        found.append((each, places.get(number)))
            found.sort(
                key=lambda pair: -sum(each.events for each in pair[1].held) if pair[1] else 0
            )
            then(
                self._subject(each, place, sent if each.client in answers else None)
                for each, place in found
            )

        self._places.ask(clients, limit, seconds, on_answers)

    def count(
        self,
        subjects: Iterable[Subject],
        since: float,
        seconds: float,
        then: Callable[[list[Row]], None],
    ) -> None:
        """Ask the origins what they had for these by then. Those that do not fit are left out."""
        asked, room = [], _MAX_QUESTION_SIZE
        for each in subjects:
            filters, _, start = each.reader
            size = _SIZE_OF_A_POSITION * (len(start.cursor) + len(start.clocks or ()))
            if (room := room - size - sum(map(len, filters or ()))) < 0:
                break
            asked.append(each)
        if not asked:
            then([])
            return
        clocks: dict[str, int] = {}

        def on_report(report: Report) -> None:
            answer = unpacked(Answer, report.facts.get("answer"))
            # While the tree changes, an origin and its mirror may both answer.
            for each in answer.counts:
                if each.reader < len(asked) and each.origin not in clocks:
                    asked[each.reader].counts.append(each)
            clocks.update(answer.clocks | clocks)

        question = Question(
            [each.reader for each in asked], self._context.now.steady - since, seconds
        )
        self._parts.surveys.answer(
            Poll(on_report, lambda: then([self._row(each, clocks) for each in asked])),
            Survey(0, COUNT, 0, arguments=[cbor.encode(question)]),
            partial(self._counting.answer, question),
            within_seconds=seconds + min(seconds, _ROUND_TRIP_SECONDS),
        )

    def on_survey(self, link: TreeLink, survey: Survey) -> bool:
        if survey.topic == COUNT:
            question = unpacked(Question, next(iter(survey.arguments), None))
            answer = partial(self._counting.answer, question)
            self._parts.surveys.answer(link.connection, survey, answer)
        return survey.topic == COUNT

    def _subject(
        self, subscription: Subscription, place: Place | None, sent: dict[str, _Sent] | None
    ) -> Subject:
        """`sent` is None unless the place is an answer."""
        client, resume = subscription.client, subscription.resume
        told = {stream: Position(*at) for stream, *at in place.cursor} if place else {}
        cursor, awaits_state = {}, False
        for feed, stream in self._parts.readers.by_feed.items():
            position, is_live = told.get(feed.stream), stream.is_live(subscription)
            if not place:
                wait = stream.waiting.get(subscription)
                position = stream.behind.get(subscription, wait.position if wait else feed.position)
            elif sent and is_live and (then := sent.get(feed.stream)) and then.covers(subscription):
                # Its cursor hears only now and then of the events that did not match.
                position = max(position or then.position, then.position)
            if position and position.epoch != IN_STATE:
                cursor[feed.stream] = position
            else:
                awaits_state |= resume.current and not is_live
        if subscription.totals:
            cursor = told
        start = Resume(
            [(stream, *position) for stream, position in cursor.items()],
            self._context.now.steady - subscription.started_at,
            resume.since_microseconds,
            clocks=resume.clocks,
        )
        kind, name = ("", None) if subscription.mailbox else dispatched_by(client)
        if not kind and subscription.durable:
            kind = "session" if client.connection.protocol == "mqtt" else "durable"
        is_silent = sent is None and self._places.last_of(client) is not None
        row = {
            "kind": kind or "subscription",
            "name": name,
            "cursor": None,
            "client": client.name,
            "user": None if kind == "queue" else client.user.name or None,
            "broker": self._context.name,
            "filter": shown(subscription.filters),
            "state": "silent" if is_silent else "connected",
            "last_seen_at": None,
            "queued_bytes": client.connection.queued_bytes,
        }
        filters = filter_texts(subscription.filters)
        return Subject(
            row,
            Reader(filters, subscription.mailbox, pared(start, self._context.cluster)),
            subscription,
            place.held if place else [],
            may_have_more=awaits_state or not place,
            may_have_fewer=bool(
                (is_silent and place) or subscription.conflation or filters is None
            ),
        )

    def _row(self, subject: Subject, clocks: dict[str, int]) -> Row:
        context, counts = self._context, subject.counts
        brokers = context.cluster.brokers
        behind, in_log = Counter[str](), Counter[str]()
        oldest = [(each.origin, each.microseconds) for each in counts]
        for each in counts:
            behind[each.origin] += each.events
            in_log[each.origin] += each.events
        for stream, events, time in subject.held:
            # Rows of totals are made here, and an origin may have been removed.
            origin = origin_of(stream) if origin_of(stream) in brokers else context.name
            behind[origin] += min(events, _MAX_HELD)
            oldest.append((origin, time))
        ages = (clocks.get(origin, context.read_clock()) - time for origin, time in oldest if time)
        unasked = sorted(brokers.keys() - clocks.keys())
        unfinished = {each.origin for each in counts if not each.is_whole}
        has_more = subject.may_have_more or bool(unasked or unfinished)
        left = [each.seconds_left for each in counts if each.seconds_left is not None]
        return subject.row | {
            "events_behind": behind.total(),
            "seconds_behind": round(max([0, *ages]) / 1e6, 3),
            "accuracy": _ACCURACY[has_more, subject.may_have_fewer],
            "seconds_left": round(min(left)) if left else None,
            "has_gap": any(each.has_gap for each in counts),
            "origins": {
                origin: {
                    "events_behind": events,
                    "events_in_log": in_log[origin],
                    "is_counted": origin not in unfinished,
                }
                for origin, events in sorted(behind.items())
            },
            "unasked": unasked,
        }


def dispatched_by(client: Client) -> tuple[str, str | None]:
    """The kind and the name of what it is the dispatcher of, if it is one."""
    if client.is_insider and (queue := queue_of_dispatcher(client.name)):
        return "queue", queue
    if client.connection.is_own and client.connection.address == FOR_A_GROUP:
        return "group", client.name.removeprefix(GROUP_DISPATCHER)
    return "", None


def pared(start: Resume, cluster: Cluster) -> Resume:
    """What counting needs, of this cluster's origins only, as a client may say anything."""
    for stream, window, _ in start.cursor:
        if stream == ROWS:
            return Resume([], start.age_seconds, window)  # Totals go by time, and not by position.
    cursor = {
        stream: (stream, epoch, at % REMOVED)
        for stream, epoch, at in start.cursor
        if origin_of(stream) in cluster.brokers and epoch != IN_STATE
    }
    clocks = [each for each in dict(start.clocks or ()).items() if each[0] in cluster.brokers]
    return Resume([*cursor.values()], start.age_seconds, start.since_microseconds, clocks=clocks)


def filter_texts(filters: tuple[Filter, ...]) -> list[str] | None:
    """For the origins. None if they are too many, and so every event must count."""
    texts, size = [], 0
    for each in filters:
        texts.append(str(without_needs(each)))
        if (size := size + len(texts[-1])) > _MAX_FILTER_TEXT:
            return None
    return texts


def shown(filters: tuple[Filter, ...]) -> str:
    if len(filters) != 1:
        return f"({len(filters):,} filters)"
    text = str(without_needs(filters[0]))
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
