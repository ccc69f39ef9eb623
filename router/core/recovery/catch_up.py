"""Bringing this broker's subscriptions up to date with each origin.

For each origin, a subscription is either live, and shares the feed's position, or behind, with a
place of its own. One that is behind ignores the live feed, so nothing is buffered for it. The
broker probes the origin, and then fetches pages for it until one is a fence.

- A new subscription starts live only where the feed is fenced. A resumed one always fetches.
- An interruption puts all behind, and voids every request made before it. A change of filters voids
  the subscription's own. After a doubt, pages go on, but a fence must follow a new probe.
- Subscriptions at the same place share a fetch, and one that has no room for a page asks for none.
- A subscription with no position in a stream reads it from its own start. That is counted back from
  the probe's answer, by steady clocks. As the answer took time to come, this errs early.
- One that wants current state takes no changes while a reachable origin still has state for it.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain, count

from contrada.protocol.batch import Batch
from contrada.protocol.expiry import later
from contrada.protocol.federation import ONWARD_SECONDS
from contrada.protocol.frames import (
    FROM_THE_OLDEST,
    IN_STATE,
    REMOVED,
    Begin,
    Events,
    Fetch,
    Loss,
    Page,
    Part,
    Position,
    Probe,
    Reading,
    Record,
    Resume,
)
from contrada.protocol.instant import microseconds
from contrada.router.core.context import Context
from contrada.router.core.edge.absences import lapsed_peers
from contrada.router.core.edge.clients import Client, Clients, Subscription
from contrada.router.core.edge.delivery import Delivery, check_rows
from contrada.router.core.recovery.quench_gaps import came_after_start, may_have_wanted
from contrada.router.core.recovery.removals import NOTHING_LOST, gone, release, true_place
from contrada.router.core.recovery.streams import Feed, Streams
from contrada.router.core.routing.membership import Membership
from contrada.router.core.turns import Steps

_FETCHES_PER_FEED = 4
# With more filter text than this, pages come unfiltered.
_MAX_FETCH_TEXT = 16 * 1024


@dataclass(slots=True)
class _Recovery:
    """The requests about one feed since it was last interrupted."""

    needs_probe: bool = True
    probe: int | None = None
    """The one that is unanswered."""
    fences_from: float = math.inf
    """An earlier fetch may have been ahead of filters that the live feed needs."""
    reading: int | None = None
    """The origin's clock, once the probe is answered."""
    read_at: float = 0.0
    fetches: dict[int, list[Subscription]] = field(default_factory=dict)
    fetching: dict[Subscription, int] = field(default_factory=dict)


class CatchUp:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        streams: Streams,
        clients: Clients,
        delivery: Delivery,
    ) -> None:
        self._due: dict[Feed, None] = {}
        """Feeds that may have a request to make."""
        self._context = context
        self._membership = membership
        self._streams = streams
        self._clients = clients
        self._delivery = delivery
        self._recoveries: dict[Feed, _Recovery] = {}
        # Those that started live during this input. One frame tells a client of all its own.
        self._started: dict[tuple[Feed, Position | None], list[Subscription]] = {}
        self._released: dict[Feed, list[Subscription]] = {}
        # An answer meant for an earlier run of this broker must not fit a request of this one.
        self._requests = count(context.epoch)

    # What subscriptions do

    def start(self, subscription: Subscription, resume: Resume | None, live: bool) -> list[str]:
        """Returns the origins that it has to catch up with."""
        subscription.started_at = self._context.now.steady
        if live and (not resume or (resume.current and not resume.returning)):
            subscription.in_force_at = self._context.now.steady
        cursor = self._resume(subscription, resume) if resume else {}
        subscription.active = True
        pending = []
        for origin, feed in self._streams.feeds.items():
            if feed.fenced and live and not resume:
                self._started.setdefault((feed, feed.position), []).append(subscription)
            elif origin in cursor or not feed.is_hearsay:
                feed.behind[subscription] = cursor.get(origin)
                self._due[feed] = None
                pending.append(origin)
                if feed.removed_at is not None:
                    self._released.setdefault(feed, []).append(subscription)
        return pending

    def _resume(self, subscription: Subscription, resume: Resume) -> dict[str, Position | None]:
        """Take up its past, and report what is known to be lost. Returns its cursor."""
        cursor = {stream: true_place(epoch, sequence) for stream, epoch, sequence in resume.cursor}
        subscription.told_gone = [(s, cursor[s]) for s, _, at in resume.cursor if at >= REMOVED]
        subscription.started_at = subscription.client.welcomed_at - resume.age_seconds
        subscription.resume = resume._replace(cursor=[])
        if subscription.client.user.peer and resume.age_seconds <= 0 and not resume.returning:
            subscription.owed_from = subscription.started_at + ONWARD_SECONDS
        if resume.returning:
            subscription.running = resume.running or ()
        for peer in lapsed_peers(self._context.cluster, subscription, self._context.now.steady):
            self._delivery.missed_in(f"{peer}/*", Loss(0, None, "lapsed"), [subscription])
        is_older = self._epoch_at_start(self._context.name, subscription) != self._context.epoch
        if resume.returning and is_older:
            epochs = frozenset((stream, place.epoch) for stream, place in cursor.items() if place)
            self._streams.suspect_lost_streams(epochs)
        # Nobody else may remember these, which could have had events since it last heard of them.
        for name, _ in subscription.running:
            if not self._streams.knows(name):
                cursor.setdefault(name, None)
        for stream, place in cursor.items():
            if self._streams.has_room_for(stream):
                self._streams.feed(stream, for_cursor=True)
            else:
                self._delivery.missed_in(stream, gone(place), [subscription])
        return cursor

    def refilter(self, subscription: Subscription) -> None:
        feeds = self._streams.feeds.values()
        is_peers = subscription.active and subscription.client.user.peer
        if is_peers and not any(subscription in feed.behind for feed in feeds):
            subscription.owed_from = self._context.now.steady + ONWARD_SECONDS
        for feed, recovery in self._recoveries.items():
            if recovery.fetching.pop(subscription, None) is not None:
                self._due[feed] = None

    def stop(self, subscription: Subscription) -> None:
        subscription.active = False
        self._delivery.stop(subscription)
        for feed in self._streams.feeds.values():
            feed.behind.pop(subscription, None)
        self.refilter(subscription)

    def leave_behind(
        self, subscriptions: Iterable[Subscription], priority: int | None = None
    ) -> None:
        """Take these off every live feed, or off those of one priority."""
        subscriptions = [each for each in subscriptions if each.active]
        for feed in self._streams.feeds.values():
            if priority in (None, feed.priority) and not feed.is_hearsay:
                self._fall_behind(feed, subscriptions, feed.position)

    def on_stall(self, client: Client, priority: int) -> None:
        self._context.counters["clients_stalled"] += 1
        self._context.log("warning", f"client {client.name!r} is too slow, and will catch up")
        self.leave_behind(client.subscriptions.values(), priority)

    def on_room(self) -> None:
        """A client may be able to take pages again."""
        self._due.update((feed, None) for feed in self._streams.feeds.values() if feed.behind)

    # What streams do

    def on_new_feed(self, feed: Feed) -> None:
        self._fall_behind(feed, self._clients.active(), None)

    def on_interrupted(self, feed: Feed) -> None:
        self._recoveries.pop(feed, None)
        feed.interrupted_at = self._context.now.steady
        # Subscriptions may have been waiting for its state before they take others' changes.
        self.on_room()
        self.on_doubted(feed)

    def on_doubted(self, feed: Feed) -> None:
        if recovery := self._recoveries.get(feed):
            recovery.needs_probe, recovery.fences_from = True, math.inf
        self._due[feed] = None
        if feed.fenced:
            feed.fenced = False
            self._fall_behind(feed, self._clients.active(), feed.position)

    def on_begin(self, feed: Feed, begin: Begin) -> None:
        """One that is older than the origin's run must ask whether an earlier log was lost."""
        joining = [
            each
            for each, place in feed.behind.items()
            if place == feed.position
            or (
                place is None
                and each.resume.since_microseconds is None
                and self._epoch_at_start(feed.origin, each) == begin.epoch
            )
        ]
        self._go_live(feed, joining)

    def on_answer(self, feed: Feed, answer: Reading | Page) -> None:
        recovery = self._recoveries.get(feed)
        if recovery is None:
            return
        self._due[feed] = None
        if isinstance(answer, Reading):
            if answer.request == recovery.probe:
                self._take_reading(recovery, answer)
            return
        if answer.request < recovery.fences_from:
            answer = replace(answer, fence=False)
        asked = recovery.fetches.get(answer.request, ())
        group = [each for each in asked if recovery.fetching.get(each) == answer.request]
        # A bad page must fail before any of it is delivered, or that much would come again.
        parts = [_events_of(part, answer) for part in answer.parts] if group else []
        recovery.fetches.pop(answer.request, None)
        for each in group:
            del recovery.fetching[each]
        if group:
            since = self._context.now.steady
            self._context.turns.run(self._take_page(feed, answer, parts, group, since))

    def _take_reading(self, recovery: _Recovery, answer: Reading) -> None:
        recovery.probe = None
        if recovery.reading is None:
            recovery.reading, recovery.read_at = answer.microseconds, self._context.now.steady
        if not recovery.needs_probe:
            recovery.fences_from = next(self._requests)

    def on_lost_log(self, record: Record) -> None:
        """Some may have been served from the new log while it still passed for the first."""
        older = [
            each
            for each in self._clients.active()
            if (since := each.resume.since_microseconds) != FROM_THE_OLDEST
            and (since or not self._epoch_at_start(record.broker, each))
        ]
        for feed in [each for each in self._streams.feeds.values() if each.origin == record.broker]:
            for each in older:
                if (place := feed.behind.get(each, feed.position)) is None:
                    self.refilter(each)
                elif place.epoch in (record.epoch, IN_STATE):
                    self._delivery.missed(feed, Loss(0, None, "restarted"), [each])

    def on_removed(self, feed: Feed) -> None:
        self._release(feed, feed.behind)

    def _release(self, feed: Feed, subscriptions: Iterable[Subscription]) -> None:
        behind = (each for each in subscriptions if each in feed.behind)
        release(feed, self._membership.records.get(feed.origin), behind, self._delivery)

    def on_put_back(self, feed: Feed) -> None:
        self._delivery.pending(feed, True, feed.behind)

    def on_forgotten(self, feed: Feed) -> None:
        self._due.pop(feed, None)
        for each, place in feed.behind.items():
            was_told = feed.removed_at is not None or (feed.stream, place) in each.told_gone
            self._delivery.missed(feed, NOTHING_LOST if was_told else gone(place), [each])
        self._delivery.pending(feed, False, feed.behind)

    # Asking

    @property
    def due(self) -> bool:
        """Whether `ask` may have anything to do."""
        return bool(self._due or self._started)

    def ask(self) -> None:
        """Call this after each input, so that one probe names all the origins that need one."""
        for (feed, position), started in self._started.items():
            self._delivery.progress(feed, position, started)
        self._started.clear()
        while self._released:
            self._release(*self._released.popitem())
        due, self._due = self._due, {}
        probe = Probe(next(self._requests), [], [])
        for feed in due:
            if not (feed.behind and self._streams.can_reach(feed)):
                self._recoveries.pop(feed, None)
                continue
            recovery = self._recoveries.setdefault(feed, _Recovery())
            if recovery.needs_probe and recovery.probe is None:
                recovery.needs_probe, recovery.probe = False, probe.request
                probe.streams.append(feed.stream)
            if recovery.reading is not None:
                self._fetch(feed, recovery)
        if probe.streams:
            self._streams.ask(probe)

    def _fetch(self, feed: Feed, recovery: _Recovery) -> None:
        groups: dict[Hashable, list[Subscription]] = {}
        room = _FETCHES_PER_FEED - len(recovery.fetches)
        for each, place in feed.behind.items() if room else ():
            if each in recovery.fetching or not self._may_fetch(feed, each):
                continue
            key: Hashable = place or (each.started_at, each.resume.since_microseconds)
            key = each if _wants_state(each, place) else key
            if key in groups or len(groups) < room:
                groups.setdefault(key, []).append(each)
            elif not any(isinstance(taken, Position) for taken in groups):
                break  # Those that started together stand together, so no more will join.
        for group in groups.values():
            recovery.fetches[request := next(self._requests)] = group
            recovery.fetching.update(dict.fromkeys(group, request))
            self._streams.ask(self._fetch_for(request, feed, group, recovery))

    def _may_fetch(self, feed: Feed, subscription: Subscription) -> bool:
        if subscription.paused or not subscription.client.channel.lane(feed.priority).has_room:
            return False
        if not subscription.resume.current or _wants_state(subscription, feed.behind[subscription]):
            return True
        return not any(
            _wants_state(subscription, other.behind[subscription])
            for other in self._streams.feeds.values()
            if subscription in other.behind and self._streams.can_reach(other)
        )

    def _fetch_for(
        self, request: int, feed: Feed, group: list[Subscription], recovery: _Recovery
    ) -> Fetch:
        first, place = group[0], feed.behind[group[0]]
        if _wants_state(first, place):
            place = place or Position(IN_STATE, 0)
        fetch = Fetch(request, [], feed.stream, place, 0, 0, _texts(group))
        if (since := first.resume.since_microseconds) is not None:
            fetch.since_microseconds = since
            fetch.first_epoch = self._membership.first_epoch_since(feed.origin, math.inf)
            return fetch
        fetch.running_epoch = self._epoch_at_start(feed.origin, first)
        fetch.was_running = dict(first.running).get(feed.origin) == fetch.running_epoch > 0
        fetch.first_epoch = self._membership.first_epoch_since(feed.origin, first.started_at)
        if (exact := dict(first.resume.clocks or ()).get(feed.origin)) is not None:
            fetch.since_microseconds = exact
        elif reading := recovery.reading:
            # Less a microsecond, which rounding may have added.
            age = recovery.read_at - first.started_at
            counted = reading - microseconds(age) + microseconds(-age) - 1
            fetch.since_microseconds, fetch.reading = max(0, counted), reading
        return fetch

    def _epoch_at_start(self, origin: str, subscription: Subscription) -> int:
        """An epoch that the origin is known to have reached by then, or 0."""
        resume = subscription.resume
        present = self._membership.epoch_running_at(origin, subscription.started_at)
        # The age of one that has clocks may be by a clock that has since been set back.
        if present and not any(name == origin for name, _ in resume.clocks or ()):
            return present
        pairs = chain(subscription.running, resume.running or ())
        return next((epoch for name, epoch in pairs if name == origin and epoch), present)

    def _take_page(
        self, feed: Feed, page: Page, parts: list[Events], group: list[Subscription], since: float
    ) -> Steps:
        if page.end is None:
            return
        for loss in page.losses:
            self._delivery.missed(feed, loss, group)
        for each in group if page.quenched else ():
            yield from self._report_quenching(feed, page, each, since)
        members, is_state = set(group), page.end.epoch == IN_STATE
        for events in parts:
            yield from self._delivery.deliver(events, members.__contains__, None, since, is_state)
        if any(_wants_state(each, feed.behind[each]) for each in group):
            self.on_room()
        if page.fence:
            self._go_live(feed, group)
            return
        self._delivery.progress(feed, page.end, group)
        for each in group:
            # To the back of the line, so that every place gets its turn.
            del feed.behind[each]
            feed.behind[each] = page.end

    def _report_quenching(
        self, feed: Feed, page: Page, subscription: Subscription, now: float
    ) -> Steps:
        for notice in page.quenched:
            if came_after_start(notice, subscription, feed, page, now) and (
                yield from may_have_wanted(notice, subscription, self._context.turns.budget)
            ):
                self._delivery.missed(feed, Loss(notice.sequence, None, "quenched"), [subscription])
                return

    def _go_live(self, feed: Feed, subscriptions: list[Subscription]) -> None:
        feed.fenced = True
        self._delivery.progress(feed, feed.position, subscriptions)
        live = [each for each in subscriptions if not each.paused]
        self._delivery.pending(feed, False, live)
        recovery = self._recoveries.get(feed)
        for each in subscriptions:
            feed.behind[each] = feed.position
            if recovery:
                recovery.fetching.pop(each, None)
        for each in live:
            del feed.behind[each]
        self._due[feed] = None

    def _fall_behind(
        self, feed: Feed, subscriptions: Iterable[Subscription], place: Position | None
    ) -> None:
        if live := [each for each in subscriptions if each not in feed.behind]:
            feed.behind.update(dict.fromkeys(live, place))
            self._delivery.progress(feed, place, live)
            self._delivery.pending(feed, True, live)
            self._due[feed] = None


def _wants_state(subscription: Subscription, place: Position | None) -> bool:
    return place.epoch == IN_STATE if place else subscription.resume.current


def _events_of(part: Part, page: Page) -> Events:
    stamp, age = part.stamp, 0
    if part.age_microseconds is not None:
        age = later(part.age_microseconds, (page.microseconds - page.read_at_microseconds) / 1e6)
    elif stamp.sent_microseconds:
        age = max(0, page.microseconds - stamp.microseconds)
    check_rows(events := Events(stamp, part.offsets, Batch(part.body), age))
    return events


def _texts(group: list[Subscription]) -> list[str] | None:
    texts: dict[str, None] = {}
    size = 0
    for each in group:
        for text in map(str, each.standing):
            size += 0 if text in texts else len(text)
            if size > _MAX_FETCH_TEXT or text == "TRUE":
                return None
            texts[text] = None
    return list(texts)
