"""How a client's subscriptions change the routing table.

A request is a job. One that is refused changes nothing. It is answered once the change is in force
on every broker, and a new subscription takes events from that moment.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from contrada.covering.filter import Filter
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.frames import Done, Pause, Resume, Subscribe, Unsubscribe
from contrada.protocol.limits import (
    MAX_ATTRIBUTES_TEXT,
    MAX_CONFLATION_ATTRIBUTES,
    MAX_FILTER_TEXT,
    MAX_ORIGINS,
)
from contrada.router.core.context import Context
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.routing.interface import emptying
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table, cost_of
from contrada.router.core.scheduler import Signal, Task, Work
from contrada.router.core.sessions.clients import FROM_NOW, Client, Clients, Subscription
from contrada.router.core.sessions.readers import Readers
from contrada.router.core.sessions.removals import Removals
from contrada.router.core.sessions.resuming import Cursor, Resuming
from contrada.router.core.sessions.selecting import check_kind, read_queries

_Filters = dict[Filter, None]


@dataclass(slots=True)
class FiltersSet(Signal):
    """A subscription is new, or has had its filters replaced."""

    subscription: Subscription
    had_filters: bool
    """Here or, if it is returning, at its last broker."""


@dataclass(slots=True)
class TotalsSet(Signal):
    """A subscription to totals has been answered. With no `resume`, its query has changed."""

    subscription: Subscription
    resume: Resume | None


@dataclass(slots=True)
class TotalsClosed(Signal):
    subscription: Subscription


class Subscriptions:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        table: Table,
        propagation: Propagation,
        clients: Clients,
        readers: Readers,
        resuming: Resuming,
        removals: Removals,
    ) -> None:
        self.checks: list[Callable[[Client, Subscribe, int], str | None]] = []
        """For a feature to say why a client may not have so many more filters."""
        self._context = context
        self._membership = membership
        self._table = table
        self._propagation = propagation
        self._clients = clients
        self._readers = readers
        self._resuming = resuming
        self._removals = removals

    def stage(self, client: Client, filters: list[str]) -> None:
        """Keep filters for its next `Subscribe`, in which they would not fit."""
        client.staged_filters += filters
        client.queued_text += _queued_size(filters)
        if client.queued_text > MAX_FILTER_TEXT:
            raise ProtocolError(f"over {MAX_FILTER_TEXT:,} characters of filters are waiting")

    def on_subscribe(self, client: Client, request: Subscribe, refusal: str | None = None) -> None:
        """Open a subscription, or replace its filters. A feature may give a reason to refuse."""
        client.begin_request()
        _check_sizes(request)
        self.stage(client, request.filters)
        texts, client.staged_filters = client.staged_filters, []
        self._propagation.submit(self._subscribe(client, request, texts, refusal))

    def on_unsubscribe(self, client: Client, request: Unsubscribe) -> None:
        """Close a subscription. One that does not exist is answered all the same."""
        client.begin_request()
        self._propagation.submit(self._unsubscribe(client, request))

    def on_pause(self, client: Client, pause: Pause) -> None:
        """A paused subscription's events stay in the logs, and it catches up afterwards."""
        if subscription := client.subscriptions.get(pause.subscription):
            subscription.paused = pause.paused
            if pause.paused:
                self._readers.leave_behind([subscription])
            else:
                self._readers.on_room()

    def on_client_left(self, client: Client) -> None:
        """Stop its deliveries at once, and queue the job that removes its filters."""
        for subscription in client.subscriptions.values():
            self._readers.stop(subscription)
        self._propagation.submit(self._remove_all(client))

    # Jobs

    def _subscribe(
        self, client: Client, request: Subscribe, texts: list[str], refusal: str | None
    ) -> Work:
        client.queued_text -= _queued_size(texts)
        number = request.subscription
        subscription = client.subscriptions.get(number) or Subscription(client, request)
        more = len(texts) - len(subscription.filters)
        objections = filter(None, (check(client, request, more) for check in self.checks))
        if reason := self._over_limit(subscription, texts) or refusal or next(objections, None):
            self._clients.refuse(client, request.request, reason)
            return
        try:
            filters, selection, needs, totals = yield from read_queries(
                texts, subscription, self._table
            )
            check_kind(subscription, request, totals)
        except FilterError as error:
            self._clients.refuse(client, request.request, str(error))
            return
        if client.connection.closed:
            return
        filters, tag = self._readers.tagging.admit(subscription, filters)
        # Events may have been trimmed or withheld for the old filters, so it reads the logs.
        if is_held := subscription.active and (needs, tag) != (
            subscription.needs,
            subscription.tag,
        ):
            subscription.changes += 1
            self._readers.leave_behind([subscription])
            self._readers.void_fetches(subscription)
        subscription.selection, subscription.needs = selection, needs
        subscription.totals, subscription.tag = totals, tag
        is_new = number not in client.subscriptions
        returns = (request.resume or FROM_NOW).returning
        had_filters = returns if is_new else bool(subscription.filters)
        client.subscriptions[number] = subscription
        implied = () if subscription.mailbox or totals else client.implied_filters
        yield from self._replace(subscription, filters, implied)
        self._readers.void_fetches(subscription)
        self._context.emit(FiltersSet(subscription, had_filters))
        answer: Task = partial(self._take_effect, subscription, request, is_new)
        if request.mailbox and is_new and not request.local:
            # Replies are never quenched, so it can as well fetch those from afar.
            early = partial(self._take_effect, subscription, replace(request, local=True), is_new)
            answer = self._propagation.with_timeout(answer, early)
        if is_held:
            self._propagation.after_sending(partial(self._release, subscription))
        self._when_due(request, answer)

    def _release(self, subscription: Subscription) -> None:
        """Its fetches now follow its new filters, which are thus in force before any fence."""
        subscription.changes -= 1
        self._readers.on_room()

    def _unsubscribe(self, client: Client, request: Unsubscribe) -> Work:
        if subscription := client.subscriptions.pop(request.subscription, None):
            self._readers.stop(subscription)
            yield from self._replace(subscription, {})
        self._when_due(request, partial(client.send, Done(request.request)))

    def _remove_all(self, client: Client) -> Work:
        subscriptions = list(client.subscriptions.values())
        client.subscriptions.clear()
        for subscription in emptying(subscriptions):
            yield from self._replace(subscription, {})

    def _replace(
        self, subscription: Subscription, filters: _Filters, implied: tuple[Filter, ...] = ()
    ) -> Work:
        """The new go in before the old come out, so an event that matches both is never missed."""
        client, index = subscription.client, self._clients.index
        old, is_matched = list(subscription.all_filters), not subscription.totals
        if not (is_matched or filters):
            self._context.emit(TotalsClosed(subscription))
        client.filter_count += (more := len(filters) - len(subscription.filters))
        self._clients.filters_by_user[client.user.name] += more
        client.filter_text += _text_size(filters) - _text_size(subscription.filters)
        subscription.filters = tuple(filters)
        subscription.implied = tuple(each for each in implied if each not in filters)
        held = set(old) if filters or implied else set()
        for filter in subscription.all_filters:
            if filter not in held:
                # The table goes first: if it needs the normal form, the index uses the same.
                self._table.add_subscription(filter, None)
                if is_matched:
                    index.add(filter, subscription)
            yield cost_of(filter)
        held.clear()
        for filter in emptying(old):
            if filter not in filters and filter not in implied:
                if is_matched:
                    index.remove(filter, subscription)
                self._table.remove_subscription(filter, None)
            yield cost_of(filter)

    # Answers

    def _over_limit(self, subscription: Subscription, texts: list[str]) -> str | None:
        client = subscription.client
        filters = client.filter_count - len(subscription.filters) + len(texts)
        # One with no filters takes room too.
        opened = len(client.subscriptions) + (subscription.number not in client.subscriptions)
        text = client.filter_text - _text_size(subscription.filters) + sum(map(len, texts))
        reason = self._clients.over_limit("max_subscriptions", max(filters, opened), text)
        return reason or (client.read_refusal if texts and client.is_restricted else None)

    def _when_due(self, request: Subscribe | Unsubscribe, answer: Task) -> None:
        if request.local:
            self._propagation.after_sending(answer)
        else:
            self._propagation.when_in_force(answer)

    def _take_effect(self, subscription: Subscription, request: Subscribe, is_new: bool) -> None:
        client = subscription.client
        is_open = client.subscriptions.get(subscription.number) is subscription
        if is_open and not client.connection.closed:
            if is_new:
                cursor = self._resuming.locate(subscription, request)
                # Its cursor may have brought new feeds, and gaps that must precede the answer.
                start = partial(self._start, subscription, request, cursor)
                self._context.scheduler.after_signals(start)
                return
            if subscription.totals:
                self._context.emit(TotalsSet(subscription, None))
            elif request.local:
                # Far tables may not have the new filters yet, but they will before a fence.
                self._readers.leave_behind([subscription])
        client.send(Done(request.request))

    def _start(self, subscription: Subscription, request: Subscribe, cursor: Cursor) -> None:
        client, resume = subscription.client, request.resume
        may_start_live = not (resume or request.local)
        if subscription.totals:
            # The feature will say which other origins it waits for.
            done = Done(request.request, [self._context.name])
            self._context.emit(TotalsSet(subscription, resume or FROM_NOW))
        else:
            done = Done(request.request, self._readers.start(subscription, cursor, may_start_live))
        if not (resume and resume.returning):
            running = self._membership.running_at(subscription.started_at)
            if running != client.told_running:
                done.running = client.told_running = running
            subscription.running = client.told_running
        client.send(done)
        if done.pending_streams:
            self._removals.on_started(subscription)


def _check_sizes(request: Subscribe) -> None:
    resume = request.resume or FROM_NOW
    for entries in (resume.cursor, resume.running or (), resume.clocks or ()):
        if len(entries) > MAX_ORIGINS:
            raise ProtocolError(
                f"a cursor of {len(entries):,} origins is over the limit of {MAX_ORIGINS:,}"
            )
    names = request.conflation.attributes if request.conflation else []
    if len(names) > MAX_CONFLATION_ATTRIBUTES or sum(map(len, names)) > MAX_ATTRIBUTES_TEXT:
        raise ProtocolError(f"a conflation key has at most {MAX_CONFLATION_ATTRIBUTES} attributes")


def _text_size(filters: Iterable[Filter]) -> int:
    return sum(map(len, map(str, filters)))


def _queued_size(texts: list[str]) -> int:
    # An empty filter takes room too.
    return sum(map(len, texts)) + 8 * len(texts)
