"""A broker's own clients, and how their requests change the routing table.

A request is checked against the limits as it arrives, and carried out as a job. One that is
refused changes nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from contrada.covering.advertisement import Offer
from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.covering.marks import TO
from contrada.covering.matching.match_index import MatchIndex
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.federation import NOTES, TO_GAPS
from contrada.protocol.frames import (
    Advertise,
    Done,
    Pause,
    Refused,
    Resume,
    Subscribe,
    Unadvertise,
    Unsubscribe,
)
from contrada.protocol.limits import (
    MAX_ATTRIBUTES_TEXT,
    MAX_FILTER_TEXT,
    MAX_NAME_LENGTH,
    MAX_ORIGINS,
    MAX_PENDING_REQUESTS,
    MAX_THINNING_ATTRIBUTES,
)
from contrada.protocol.offers import Offers
from contrada.protocol.queues import no_such, queue_of_mailbox
from contrada.router.core.context import Context
from contrada.router.core.routing.link import drain
from contrada.router.core.routing.propagation import Propagation, parse_offer
from contrada.router.core.routing.table import Table, Work, cost_of
from contrada.router.core.transport.channel import Channel
from contrada.topology.model import User


@dataclass(slots=True)
class Intake:
    """How a client's events of one priority are faring."""

    attempt: int | None = None
    refused_attempt: int | None = None
    uncommitted_bytes: int = 0


class Client:
    def __init__(self, name: str, user: User, channel: Channel, now: float) -> None:
        self.name = name
        self.user = user
        self.is_restricted = user.subscribe != EVERYTHING
        self.channel = channel
        self.is_insider = False
        """It runs within the broker, or has its certificate."""
        self.has_left = False
        """It said goodbye, and so will not be back."""
        self.subscriptions: dict[int, Subscription] = {}
        self.offers = Offers()
        self.filter_count = 0
        self.filter_text = 0
        self.pending_requests = 0
        self.staged_filters: list[str] = []
        self.queued_text = 0
        """Characters of filters that have arrived, and whose job has not begun."""
        self.welcomed_at = now
        self.told_running: list[tuple[str, int]] = []
        self.intakes: defaultdict[int, Intake] = defaultdict(Intake)
        self.author = "" if user.publish == EVERYTHING else user.name
        """As a retained value names it."""

    def begin_request(self) -> None:
        if self.pending_requests == MAX_PENDING_REQUESTS:
            raise ProtocolError(f"more than {MAX_PENDING_REQUESTS} requests are unanswered")
        self.pending_requests += 1

    def end_request(self) -> None:
        self.pending_requests -= 1

    def answer(self, frame: Done | Refused) -> None:
        self.end_request()
        self.channel.send(frame)


_FROM_NOW = Resume([], 0.0, None)


class Subscription:
    __slots__ = (
        "active",
        "client",
        "durable",
        "filters",
        "mailbox",
        "may_return",
        "number",
        "paused",
        "resume",
        "started_at",
        "thinning",
    )

    def __init__(self, client: Client, request: Subscribe) -> None:
        self.client = client
        self.number = request.subscription
        self.durable = request.durable
        self.mailbox = request.mailbox
        self.may_return = request.may_return
        self.thinning = request.thinning
        self.filters: tuple[Filter, ...] = ()
        self.active = False
        """It takes events from the moment that `subscribe` is answered."""
        self.paused = False
        self.started_at = 0.0
        self.resume = _FROM_NOW
        """Without its cursor."""


class Follower(Protocol):
    """Keeps track of how far each subscription has got."""

    def start(self, subscription: Subscription, resume: Resume | None, live: bool) -> list[str]: ...
    def refilter(self, subscription: Subscription) -> None: ...
    def stop(self, subscription: Subscription) -> None: ...
    def leave_behind(self, subscriptions: Iterable[Subscription]) -> None: ...
    def on_stall(self, client: Client, priority: int) -> None: ...
    def on_room(self) -> None: ...


class Clients:
    follower: Follower
    before_advertising: Callable[[], None]
    on_durable: Callable[[Client, str, Iterable[Filter]], None]
    on_closed: Callable[[Subscription], None]
    on_removed: Callable[[Client], None]
    young_epochs: Callable[[], list[tuple[str, int]]]

    def __init__(self, context: Context, table: Table, propagation: Propagation) -> None:
        self.connected: dict[Client, None] = {}
        self.index: MatchIndex[Subscription] = MatchIndex()
        self._context = context
        self._table = table
        self._propagation = propagation

    def active(self) -> Iterator[Subscription]:
        return (s for client in self.connected for s in client.subscriptions.values() if s.active)

    def hears_from_peers(self, client: Client) -> bool:
        peers = self._context.cluster.peers
        peer = peers.get(client.user.peer)
        return peer.transit if peer else bool(peers)

    def add(self, client: Client) -> None:
        self.connected[client] = None
        client.channel.on_stall = lambda priority: self.follower.on_stall(client, priority)

    def remove(self, client: Client) -> None:
        del self.connected[client]
        self.on_removed(client)
        for subscription in client.subscriptions.values():
            self.follower.stop(subscription)
        self._propagation.submit(self._forget(client))

    def pause(self, client: Client, pause: Pause) -> None:
        if subscription := client.subscriptions.get(pause.subscription):
            subscription.paused = pause.paused
            if pause.paused:
                self.follower.leave_behind([subscription])
            else:
                self.follower.on_room()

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

    def advertise(self, client: Client, request: Advertise) -> None:
        client.begin_request()
        if request.advertisement in client.offers.by_number:
            raise ProtocolError(f"advertisement {request.advertisement} already stands")
        try:
            offer = parse_offer(request.filter, request.attributes)
            # Every event is checked against the advertisements, and so against this too.
            offer = Offer(_narrowed(offer.filter, client.user.publish), offer.attributes)
        except FilterError as error:
            self.refuse(client, request.request, str(error))
            return
        text = client.filter_text + _offer_size(offer)
        held = len(client.offers.by_number) + 1
        if reason := self._over_limit("max_advertisements", held, text):
            self.refuse(client, request.request, reason)
            return
        self.before_advertising()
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
        subscription = client.subscriptions.get(number) or Subscription(client, request)
        held = client.filter_count - len(subscription.filters) + len(texts)
        text = client.filter_text - _text_size(subscription.filters) + sum(map(len, texts))
        if reason := self._over_limit("max_subscriptions", held, text):
            self.refuse(client, request.request, reason)
            return
        if reason := self._bad_mailbox(client, request):
            self.refuse(client, request.request, reason)
            return
        filters: dict[Filter, None] = {}
        for source in texts:
            if client.channel.closed:
                return
            try:
                filter = parse_shared(source)
                if client.is_restricted:
                    filter = _narrowed(filter, client.user.subscribe)
                if subscription.mailbox:
                    # Or it would draw, and seem to want, events that it is never given.
                    filter = _narrowed(filter, _addressed_to(subscription.mailbox))
            except FilterError as error:
                self.refuse(client, request.request, str(error))
                return
            filters[filter] = None
            yield cost_of(filter)
        if subscription.durable:
            self.on_durable(client, subscription.durable, filters)
        if self.hears_from_peers(client) and not subscription.mailbox:
            filters[TO_GAPS] = None
        is_new = number not in client.subscriptions
        client.subscriptions[number] = subscription
        yield from self._replace(subscription, filters)
        self.follower.refilter(subscription)

        def answer() -> None:
            pending = []
            if client.subscriptions.get(number) is subscription and not client.channel.closed:
                if is_new:
                    pending = self.follower.start(subscription, request.resume, not request.local)
                elif request.local:
                    # Far tables may not have the new filters yet, but they will before a fence.
                    self.follower.leave_behind([subscription])
            done = Done(request.request, pending)
            if (
                is_new
                and not request.resume
                and (young := self.young_epochs()) != client.told_running
            ):
                done.running = client.told_running = young
            client.answer(done)

        if request.local:
            self._propagation.after_sending(answer)
        else:
            self._propagation.when_in_force(answer)

    def _unsubscribe(self, client: Client, request: Unsubscribe) -> Work:
        if request.durable:
            self.on_durable(client, request.durable, ())
        subscription = client.subscriptions.pop(request.subscription, None)
        if subscription:
            self.on_closed(subscription)
            self.follower.stop(subscription)
            yield from self._replace(subscription, {})
        yield from self._then_answer((), client, request.request, request.local)

    def _replace(self, subscription: Subscription, filters: dict[Filter, None]) -> Work:
        """The new go in before the old come out, so an event that matches both is never missed."""
        old = list(subscription.filters)
        subscription.client.filter_count += len(filters) - len(old)
        # That one is not the client's own.
        subscription.client.filter_count += (TO_GAPS in old) - (TO_GAPS in filters)
        subscription.client.filter_text += _text_size(filters) - _text_size(old)
        subscription.filters = tuple(filters)
        held = set(old) if filters else set()
        for filter in filters:
            if filter not in held:
                self.index.add(filter, subscription)
                self._table.add_filter(filter, None)
            yield cost_of(filter)
        held.clear()
        for filter in drain(old):
            if filter not in filters:
                self.index.remove(filter, subscription)
                self._table.remove_filter(filter, None)
            yield cost_of(filter)

    def _forget(self, client: Client) -> Work:
        for offer in client.offers.by_number.values():
            yield from self._table.remove_offer(offer, None)
            yield 1
        subscriptions = list(client.subscriptions.values())
        client.subscriptions.clear()
        for subscription in drain(subscriptions):
            yield from self._replace(subscription, {})

    def _then_answer(
        self, job: Iterable[int], client: Client, request: int, local: bool = False
    ) -> Work:
        yield from job
        when = self._propagation.after_sending if local else self._propagation.when_in_force
        when(lambda: client.answer(Done(request)))

    def _bad_mailbox(self, client: Client, request: Subscribe) -> str | None:
        if request.mailbox == NOTES and not client.user.admin:
            return "that mailbox is the brokers' own"
        if request.resume and request.resume.returning:
            return None
        queue = queue_of_mailbox(request.mailbox or "")
        return None if queue is None or queue in self._context.cluster.queues else no_such(queue)

    def _over_limit(self, key: str, held: int, text: int) -> str | None:
        if held > (limit := getattr(self._context.limits, key)):
            return (
                f"this client would hold {held:,} {key.removeprefix('max_')}, over the limit of "
                f"{limit:,}: close some, or raise limits.{key} in the cluster file"
            )
        if text > MAX_FILTER_TEXT:
            return f"this client's filters would be over {MAX_FILTER_TEXT:,} characters in all"
        return None

    def refuse(self, client: Client, request: int, reason: str) -> None:
        self._context.counters["requests_refused"] += 1
        client.answer(Refused(request, reason))


def _check_sizes(request: Subscribe) -> None:
    resume = request.resume or _FROM_NOW
    for entries in (resume.cursor, resume.running or (), resume.clocks or ()):
        if len(entries) > MAX_ORIGINS or any(len(each[0]) > MAX_NAME_LENGTH for each in entries):
            raise ProtocolError(f"a cursor names at most {MAX_ORIGINS:,} brokers")
    if max(len(request.mailbox or ""), len(request.durable)) > MAX_NAME_LENGTH:
        raise ProtocolError(f"a mailbox's or durable name is at most {MAX_NAME_LENGTH} characters")
    names = request.thinning.attributes if request.thinning else []
    if len(names) > MAX_THINNING_ATTRIBUTES or sum(map(len, names)) > MAX_ATTRIBUTES_TEXT:
        raise ProtocolError(f"events are thinned by at most {MAX_THINNING_ATTRIBUTES} attributes")


def _addressed_to(mailbox: str) -> Filter:
    return Filter(f'"{TO}" = :mailbox', params={"mailbox": mailbox})


def _narrowed(filter: Filter, permission: Filter) -> Filter:
    """Parsed anew, so that one past a limit is refused here and not by the next broker."""
    return filter if permission == EVERYTHING else parse_shared(str(filter & permission))


def _text_size(filters: Iterable[Filter]) -> int:
    return sum(map(len, map(str, filters)))


def _offer_size(offer: Offer) -> int:
    return len(str(offer.filter)) + sum(map(len, offer.attributes or ()))


def _queued_size(texts: list[str]) -> int:
    # An empty filter takes room too.
    return sum(map(len, texts)) + 8 * len(texts)
