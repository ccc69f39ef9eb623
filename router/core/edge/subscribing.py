"""How a client's subscriptions change the routing table.

A request is a job. One that is refused changes nothing.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Protocol

from contrada.covering.filter import Filter, parse_shared
from contrada.covering.reserved import TO
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.frames import Done, Pause, Resume, Subscribe, Unsubscribe
from contrada.protocol.limits import (
    MAX_ATTRIBUTES_TEXT,
    MAX_FILTER_TEXT,
    MAX_ORIGINS,
    MAX_THINNING_ATTRIBUTES,
)
from contrada.router.core.edge.clients import FROM_NOW, Client, Clients, Subscription, narrowed
from contrada.router.core.routing.link import emptying
from contrada.router.core.routing.membership import Membership
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table, Work, cost_of

_Filters = dict[Filter, None]


class Follower(Protocol):
    """Keeps track of how far each subscription has got."""

    def start(self, subscription: Subscription, resume: Resume | None, live: bool) -> list[str]: ...
    def refilter(self, subscription: Subscription) -> None: ...
    def stop(self, subscription: Subscription) -> None: ...
    def leave_behind(self, subscriptions: Iterable[Subscription]) -> None: ...
    def on_room(self) -> None: ...


class Subscribing:
    mailbox_guards: list[Callable[[Client, Subscribe], str | None]]
    """Each may give a reason to refuse a subscription to a mailbox."""
    implied_by: Callable[[Subscription], tuple[Filter, ...]]
    on_durable: Callable[[Client, str, Iterable[Filter], bool], None]
    on_closed: Callable[[Subscription], None]

    def __init__(
        self,
        clients: Clients,
        table: Table,
        propagation: Propagation,
        membership: Membership,
        follower: Follower,
    ) -> None:
        self._clients = clients
        self._table = table
        self._propagation = propagation
        self._membership = membership
        self._follower = follower

    def stage(self, client: Client, filters: list[str]) -> None:
        client.staged_filters += filters
        client.queued_text += _queued_size(filters)
        if client.queued_text > MAX_FILTER_TEXT:
            raise ProtocolError(f"over {MAX_FILTER_TEXT:,} characters of filters are waiting")

    def subscribe(self, client: Client, request: Subscribe) -> None:
        client.begin_request()
        _check_sizes(request)
        self.stage(client, request.filters)
        texts, client.staged_filters = client.staged_filters, []
        self._propagation.submit(self._subscribe(client, request, texts))

    def unsubscribe(self, client: Client, request: Unsubscribe) -> None:
        client.begin_request()
        self._propagation.submit(self._unsubscribe(client, request))

    def pause(self, client: Client, pause: Pause) -> None:
        if subscription := client.subscriptions.get(pause.subscription):
            subscription.paused = pause.paused
            if pause.paused:
                self._follower.leave_behind([subscription])
            else:
                self._follower.on_room()

    def forget(self, client: Client) -> None:
        for subscription in client.subscriptions.values():
            self._follower.stop(subscription)
        self._propagation.submit(self._remove_all(client))

    # Jobs

    def _subscribe(self, client: Client, request: Subscribe, texts: list[str]) -> Work:
        client.queued_text -= _queued_size(texts)
        number = request.subscription
        subscription = client.subscriptions.get(number) or Subscription(client, request)
        if reason := self._objection(subscription, request, texts):
            self._clients.refuse(client, request.request, reason)
            return
        filters: _Filters = {}
        for text in texts:
            if client.channel.closed:
                return
            try:
                filter = _parse(text, subscription)
            except FilterError as error:
                self._clients.refuse(client, request.request, str(error))
                return
            filters[filter] = None
            yield cost_of(filter)
        is_new = number not in client.subscriptions
        if subscription.durable:
            returns = (request.resume or FROM_NOW).returning
            continues = returns if is_new else bool(subscription.filters)
            self.on_durable(client, subscription.durable, filters, continues)
        client.subscriptions[number] = subscription
        yield from self._replace(subscription, filters, self.implied_by(subscription))
        self._follower.refilter(subscription)
        answer = partial(self._answer, subscription, request, is_new)
        if request.mailbox and is_new and not request.local:
            # Replies are never quenched, so it can as well fetch those from afar.
            early = partial(self._answer, subscription, replace(request, local=True), is_new)
            self._when_due(request, self._propagation.limit_wait(answer, early))
        else:
            self._when_due(request, answer)

    def _unsubscribe(self, client: Client, request: Unsubscribe) -> Work:
        if request.durable:
            self.on_durable(client, request.durable, (), False)
        if subscription := client.subscriptions.pop(request.subscription, None):
            self.on_closed(subscription)
            self._follower.stop(subscription)
            yield from self._replace(subscription, {})
        self._when_due(request, lambda: client.answer(Done(request.request)))

    def _remove_all(self, client: Client) -> Work:
        subscriptions = list(client.subscriptions.values())
        client.subscriptions.clear()
        for subscription in emptying(subscriptions):
            yield from self._replace(subscription, {})

    def _replace(
        self, subscription: Subscription, filters: _Filters, implied: tuple[Filter, ...] = ()
    ) -> Work:
        """The new go in before the old come out, so an event that matches both is never missed."""
        client, index, old = subscription.client, self._clients.index, list(subscription.standing)
        client.filter_count += len(filters) - len(subscription.filters)
        client.filter_text += _text_size(filters) - _text_size(subscription.filters)
        subscription.filters = tuple(filters)
        subscription.implied = tuple(each for each in implied if each not in filters)
        held = set(old) if filters or implied else set()
        for filter in subscription.standing:
            if filter not in held:
                index.add(filter, subscription)
                self._table.add_filter(filter, None)
            yield cost_of(filter)
        held.clear()
        for filter in emptying(old):
            if filter not in filters and filter not in implied:
                index.remove(filter, subscription)
                self._table.remove_filter(filter, None)
            yield cost_of(filter)

    # Answers

    def _objection(
        self, subscription: Subscription, request: Subscribe, texts: list[str]
    ) -> str | None:
        client = subscription.client
        filters = client.filter_count - len(subscription.filters) + len(texts)
        # One with no filters takes room too.
        opened = len(client.subscriptions) + (subscription.number not in client.subscriptions)
        text = client.filter_text - _text_size(subscription.filters) + sum(map(len, texts))
        reason = self._clients.over_limit("max_subscriptions", max(filters, opened), text)
        if texts and client.is_restricted:
            reason = reason or client.read_refusal
        for guard in self.mailbox_guards if request.mailbox else ():
            reason = reason or guard(client, request)
        return reason

    def _when_due(self, request: Subscribe | Unsubscribe, answer: Callable[[], None]) -> None:
        if request.local:
            self._propagation.after_sending(answer)
        else:
            self._propagation.when_in_force(answer)

    def _answer(self, subscription: Subscription, request: Subscribe, is_new: bool) -> None:
        client, resume, done = subscription.client, request.resume, Done(request.request)
        is_open = client.subscriptions.get(subscription.number) is subscription
        if is_open and not client.channel.closed:
            if is_new:
                done.pending_streams = self._follower.start(subscription, resume, not request.local)
            elif request.local:
                # Far tables may not have the new filters yet, but they will before a fence.
                self._follower.leave_behind([subscription])
        if is_new and not (resume and resume.returning):
            running = self._membership.running_at(subscription.started_at)
            if running != client.told_running:
                done.running = client.told_running = running
            subscription.running = client.told_running
        client.answer(done)


def _check_sizes(request: Subscribe) -> None:
    resume = request.resume or FROM_NOW
    for entries in (resume.cursor, resume.running or (), resume.clocks or ()):
        if len(entries) > MAX_ORIGINS:
            raise ProtocolError(
                f"a cursor of {len(entries):,} origins is over the limit of {MAX_ORIGINS:,}"
            )
    names = request.conflation.attributes if request.conflation else []
    if len(names) > MAX_THINNING_ATTRIBUTES or sum(map(len, names)) > MAX_ATTRIBUTES_TEXT:
        raise ProtocolError(f"events are thinned by at most {MAX_THINNING_ATTRIBUTES} attributes")


def _parse(text: str, subscription: Subscription) -> Filter:
    filter, client = parse_shared(text), subscription.client
    if client.is_restricted:
        filter = narrowed(filter, client.user.subscribe)
    if mailbox := subscription.mailbox:
        # Or it would draw, and seem to want, events that it is never given.
        filter = narrowed(filter, Filter(f'"{TO}" = :mailbox', params={"mailbox": mailbox}))
    return filter


def _text_size(filters: Iterable[Filter]) -> int:
    return sum(map(len, map(str, filters)))


def _queued_size(texts: list[str]) -> int:
    # An empty filter takes room too.
    return sum(map(len, texts)) + 8 * len(texts)
