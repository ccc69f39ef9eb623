"""A broker's own clients, and how their requests change the routing table.

A request is checked against the limits as it arrives, and carried out as a job. One that is
refused changes nothing.
"""

from collections import Counter
from collections.abc import Iterable

from contrada.covering.advertisement import Offer
from contrada.covering.filter import Filter, parse_shared
from contrada.covering.match_index import MatchIndex
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.frames import (
    Advertise,
    Done,
    Refused,
    Subscribe,
    Unadvertise,
    Unsubscribe,
)
from contrada.protocol.limits import MAX_FILTER_TEXT, MAX_PENDING_REQUESTS, Limits
from contrada.protocol.offers import Offers
from contrada.router.core.channel import Channel
from contrada.router.core.propagation import Propagation, parse_offer
from contrada.router.core.table import Table, Work, cost_of


class Client:
    def __init__(self, name: str, channel: Channel) -> None:
        self.name = name
        self.channel = channel
        self.subscriptions: dict[int, Subscription] = {}
        self.offers = Offers()
        self.filter_count = 0
        self.filter_text = 0
        self.pending_requests = 0
        self.staged_filters: list[str] = []
        self.queued_text = 0
        """Characters of filters that have arrived, and whose job has not begun."""
        self.stalled_seconds = 0.0
        self.taken_at_last_beat = 0

    def begin_request(self) -> None:
        if self.pending_requests == MAX_PENDING_REQUESTS:
            raise ProtocolError(f"more than {MAX_PENDING_REQUESTS} requests are unanswered")
        self.pending_requests += 1

    def end_request(self) -> None:
        self.pending_requests -= 1


class Subscription:
    __slots__ = ("client", "filters", "number")

    def __init__(self, client: Client, number: int) -> None:
        self.client = client
        self.number = number
        self.filters: tuple[Filter, ...] = ()


class Clients:
    def __init__(
        self, limits: Limits, table: Table, propagation: Propagation, counters: Counter[str]
    ) -> None:
        self.connected: dict[Client, None] = {}
        self.index: MatchIndex[Subscription] = MatchIndex()
        self._limits = limits
        self._table = table
        self._propagation = propagation
        self._counters = counters

    def add(self, client: Client) -> None:
        self.connected[client] = None

    def remove(self, client: Client) -> None:
        del self.connected[client]
        self._propagation.submit(self._forget(client))

    def stage(self, client: Client, filters: list[str]) -> None:
        client.staged_filters += filters
        client.queued_text += _queued_size(filters)
        if client.queued_text > MAX_FILTER_TEXT:
            raise ProtocolError(f"over {MAX_FILTER_TEXT:,} characters of filters are waiting")

    def subscribe(self, client: Client, request: Subscribe) -> None:
        client.begin_request()
        self.stage(client, request.filters)
        texts, client.staged_filters = client.staged_filters, []
        self._propagation.submit(self._subscribe(client, request, texts))

    def unsubscribe(self, client: Client, request: Unsubscribe) -> None:
        client.begin_request()
        self._propagation.submit(self._unsubscribe(client, request))

    def advertise(self, client: Client, request: Advertise) -> None:
        client.begin_request()
        if request.advertisement in client.offers.by_number:
            raise ProtocolError(f"advertisement {request.advertisement} already stands")
        try:
            offer = parse_offer(request.filter, request.attributes)
        except FilterError as error:
            self._refuse(client, request.request, str(error))
            return
        text = client.filter_text + _offer_size(offer)
        held = len(client.offers.by_number) + 1
        if reason := self._over_limit("max_advertisements", held, text):
            self._refuse(client, request.request, reason)
            return
        # Here and not in the job, so that it keeps its place among the client's events.
        client.offers.add(request.advertisement, offer)
        client.filter_text = text
        job = self._table.add_offer(offer, None)
        self._propagation.submit(self._then_answer(job, client, request.request))

    def unadvertise(self, client: Client, request: Unadvertise) -> None:
        client.begin_request()
        job: Iterable[int] = ()
        if request.advertisement in client.offers.by_number:
            offer = client.offers.remove(request.advertisement)
            client.filter_text -= _offer_size(offer)
            job = self._table.remove_offer(offer, None)
        self._propagation.submit(self._then_answer(job, client, request.request))

    def _subscribe(self, client: Client, request: Subscribe, texts: list[str]) -> Work:
        client.queued_text -= _queued_size(texts)
        number = request.subscription
        subscription = client.subscriptions.get(number) or Subscription(client, number)
        held = client.filter_count - len(subscription.filters) + len(texts)
        text = client.filter_text - _text_size(subscription.filters) + sum(map(len, texts))
        if reason := self._over_limit("max_subscriptions", held, text):
            self._refuse(client, request.request, reason)
            return
        filters: dict[Filter, None] = {}
        for source in texts:
            if client.channel.closed:
                return
            try:
                filter = parse_shared(source)
            except FilterError as error:
                self._refuse(client, request.request, str(error))
                return
            filters[filter] = None
            yield cost_of(filter)
        client.subscriptions[number] = subscription
        yield from self._then_answer(self._replace(subscription, filters), client, request.request)

    def _unsubscribe(self, client: Client, request: Unsubscribe) -> Work:
        subscription = client.subscriptions.pop(request.subscription, None)
        job = self._replace(subscription, {}) if subscription else ()
        yield from self._then_answer(job, client, request.request)

    def _replace(self, subscription: Subscription, filters: dict[Filter, None]) -> Work:
        """The new go in before the old come out, so an event that matches both is never missed."""
        old = dict.fromkeys(subscription.filters)
        subscription.client.filter_count += len(filters) - len(old)
        subscription.client.filter_text += _text_size(filters) - _text_size(old)
        subscription.filters = tuple(filters)
        for filter in filters:
            if filter not in old:
                self.index.add(filter, subscription)
                self._table.add_filter(filter, None)
                yield cost_of(filter)
        for filter in old:
            if filter not in filters:
                self.index.remove(filter, subscription)
                self._table.remove_filter(filter, None)
                yield cost_of(filter)

    def _forget(self, client: Client) -> Work:
        for offer in client.offers.by_number.values():
            yield from self._table.remove_offer(offer, None)
            yield 1
        for subscription in client.subscriptions.values():
            yield from self._replace(subscription, {})
        client.subscriptions.clear()

    def _then_answer(self, job: Iterable[int], client: Client, request: int) -> Work:
        yield from job
        self._propagation.answer_in_force(client.channel, Done(request), client.end_request)

    def _over_limit(self, key: str, held: int, text: int) -> str | None:
        if held > (limit := getattr(self._limits, key)):
            return (
                f"this client would hold {held:,} {key.removeprefix('max_')}, over the limit of "
                f"{limit:,}: close some, or raise limits.{key} in the cluster file"
            )
        if text > MAX_FILTER_TEXT:
            return f"this client's filters would be over {MAX_FILTER_TEXT:,} characters in all"
        return None

    def _refuse(self, client: Client, request: int, reason: str) -> None:
        self._counters["requests_refused"] += 1
        client.end_request()
        client.channel.send(Refused(request, reason))


def _text_size(filters: Iterable[Filter]) -> int:
    return sum(map(len, map(str, filters)))


def _offer_size(offer: Offer) -> int:
    return len(str(offer.filter)) + sum(map(len, offer.attributes or ()))


def _queued_size(texts: list[str]) -> int:
    # An empty filter takes room too.
    return sum(map(len, texts)) + 8 * len(texts)
