"""A broker's own clients, what each holds, and their handshake."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from operator import countOf

from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.covering.language.comparisons import has_time
from contrada.covering.language.parser import parse
from contrada.covering.language.selection import Selection
from contrada.covering.language.syntax import is_function, walk
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.query import query_text
from contrada.covering.totals import Totals
from contrada.errors import ProtocolError
from contrada.protocol.advertisements import AdvertisementSet
from contrada.protocol.client_list import OPERATOR
from contrada.protocol.federation import NOTHING
from contrada.protocol.frames import (
    DENIED,
    NEWEST_VERSION,
    Done,
    Frame,
    Goodbye,
    Hello,
    Position,
    Refused,
    Resume,
    Subscribe,
    too_old,
)
from contrada.protocol.limits import HEARTBEAT_SECONDS, MAX_FILTER_TEXT, MAX_PENDING_REQUESTS
from contrada.router.core.context import Context
from contrada.router.core.scheduler import Signal
from contrada.router.core.transport.connection import Connection
from contrada.router.core.transport.connections import Closed, Connections, common_version
from contrada.topology.model import Cluster, User

FROM_NOW = Resume([], 0.0, None)
GRACE_SECONDS = 3.0
"""Time for a client that has lost its connection to reach another broker."""

# In microseconds. No client can move the hybrid clock further ahead, and so to its end.
CENTURY = 100 * 365 * 86_400 * 10**6


class Client:
    def __init__(self, name: str, user: User, connection: Connection, now: float) -> None:
        self.name = name
        self.user = user
        self.connection = connection
        self.is_restricted = user.subscribe != EVERYTHING or user.visible is not None
        self.is_insider = False
        """It runs within the broker, or has its certificate."""
        self.is_outdated = False
        """It speaks version 1, and so must be given no filter that it could misread."""
        self.capabilities: Sequence[str] = ()
        self.has_left = False
        """It said goodbye, and so will not be back."""
        self.welcomed_at = now
        self.subscriptions: dict[int, Subscription] = {}
        self.advertisements = AdvertisementSet()
        self.events_delivered = 0
        self.held_bytes = 0
        """Of its events that wait for their user's quota."""
        self.told_running: list[tuple[str, int]] = []
        # Federation changes these in a cluster with peers
        self.grace_seconds = GRACE_SECONDS
        self.implied_filters: tuple[Filter, ...] = ()
        """The broker adds these to each of its subscriptions that has no mailbox."""
        # Held to limits
        self.filter_count = 0
        self.filter_text = 0
        self.pending_requests = 0
        self.staged_filters: list[str] = []
        self.queued_text = 0
        """Characters of filters that have arrived, and whose job has not begun."""

    @property
    def label(self) -> str:
        """Who it is, for the log of what an admin does."""
        who = f"user {self.user.name!r}" if self.user.name else f"client {self.name!r}"
        return f"{who} at {self.connection.address}"

    @property
    def read_refusal(self) -> str | None:
        """Said outright, or it would wait in silence. A peer waits for its export to change."""
        if self.user.subscribe != NOTHING or self.user.peer:
            return None
        return f"user {self.user.name!r} may receive nothing: give it subscribe in the cluster file"

    @property
    def is_operator(self) -> bool:
        """Whether it is an admin's command, which must get in whoever else is kept out."""
        return self.name == OPERATOR and self.user.admin

    def begin_request(self) -> None:
        """Count a request, until it is sent `Done` or `Refused`."""
        if self.pending_requests == MAX_PENDING_REQUESTS:
            raise ProtocolError(f"more than {MAX_PENDING_REQUESTS} requests are unanswered")
        self.pending_requests += 1

    def send(self, frame: Frame) -> None:
        """Send a control frame, ahead of any events that wait."""
        self.pending_requests -= isinstance(frame, Done | Refused)
        self.connection.send(frame)

    def enqueue(self, frame: Frame) -> None:
        """Send a frame behind the events that wait."""
        self.pending_requests -= isinstance(frame, Done | Refused)
        self.connection.enqueue(frame)


class Subscription:
    __slots__ = (
        "active",
        "changes",
        "client",
        "conflation",
        "durable",
        "filters",
        "has_gap",
        "implied",
        "in_force_at",
        "mailbox",
        "may_return",
        "needs",
        "number",
        "owed_from",
        "paused",
        "resume",
        "running",
        "selection",
        "started_at",
        "tag",
        "told_removed",
        "totals",
    )

    def __init__(self, client: Client, request: Subscribe) -> None:
        self.client = client
        self.number = request.subscription
        self.durable = request.durable
        self.mailbox = request.mailbox
        self.may_return = request.may_return
        self.conflation = request.conflation
        self.filters: tuple[Filter, ...] = ()
        self.implied: tuple[Filter, ...] = ()
        """What the broker adds. No limit counts these, and no report shows them."""
        self.active = False
        """It takes events from the moment that `subscribe` is answered."""
        self.selection: Selection | None = None
        """What it is given of each event. None is all."""
        self.needs: Selection | None = None
        """That, and what its filters test."""
        self.tag = 0
        """That of its filters, if it is conflated at the origin."""
        self.totals: Totals | None = None
        """If so, a feature serves it. It is never active, and its filters match no event here."""
        self.paused = self.has_gap = False
        self.changes = 0
        """How many changes of what it needs are not yet in force."""
        self.started_at = 0.0
        self.in_force_at: float | None = None
        """If it is owed only what comes after it took effect everywhere."""
        self.owed_from = float("-inf")
        """Quenching before this time is not a gap for it. Federation sets this for a peer."""
        self.resume = FROM_NOW
        """Without its cursor."""
        self.running: Sequence[tuple[str, int]] = ()
        """Epochs that are known to have been running at its start."""
        self.told_removed: Sequence[tuple[str, Position | None]] = ()
        """Its positions in the streams of whose removal it had heard when it resumed."""

    @property
    def is_held(self) -> bool:
        """Its events stay in the logs for now."""
        return self.paused or self.changes > 0

    @property
    def all_filters(self) -> tuple[Filter, ...]:
        """All that is in the routing table on its behalf."""
        return self.filters + self.implied


@dataclass(slots=True)
class ClientJoined(Signal):
    client: Client


@dataclass(slots=True)
class ClientLeft(Signal):
    """Its connection has ended. It still holds its subscriptions and advertisements."""

    client: Client


class Clients:
    def __init__(self, context: Context, connections: Connections) -> None:
        self.by_connection: dict[int, Client] = {}
        self.index: MatchIndex[Subscription] = MatchIndex()
        """Over the filters of all their subscriptions."""
        self.filters_by_user = Counter[str]()
        self.entry_checks: list[Callable[[Client], Goodbye | None]] = []
        """For a feature to turn a client away before it is welcomed."""
        self._context = context
        self._connections = connections
        self._delivered_to_former = 0

    def __iter__(self) -> Iterator[Client]:
        return iter(self.by_connection.values())

    def __len__(self) -> int:
        return len(self.by_connection)

    @property
    def events_delivered(self) -> int:
        return self._delivered_to_former + sum(each.events_delivered for each in self)

    def active(self) -> Iterator[Subscription]:
        """The subscriptions that take events."""
        return (each for client in self for each in client.subscriptions.values() if each.active)

    def on_hello(self, connection: Connection, hello: Hello) -> None:
        """Welcome a new client, unless it is denied or the broker is full."""
        context, connections = self._context, self._connections
        version = common_version(hello.oldest_version, hello.newest_version)
        user = connections.access.user_for(hello.token, connection.certified)
        if who := version < NEWEST_VERSION and _would_misread(user):
            connections.cut_off(connection, "clients_refused", too_old(who, version), DENIED)
            return
        is_insider = connection.certified == context.name
        # A peer has one connection, and may dial again before the old one is known to be dead.
        peers = (client.user.peer for client in self)
        connection.has_reserved_room = bool(user.peer) and countOf(peers, user.peer) < 2
        reason = connection.lack_of_room
        if len(self) >= (limit := context.limits.max_connections) and not is_insider:
            reason = f"the broker is full: it has {limit:,} clients (limits.max_connections)"
        if reason and not connection.has_reserved_room:
            connections.cut_off(connection, "clients_refused", reason)
            return
        client = Client(hello.name, user, connection, context.now.steady)
        if refusal := next(filter(None, (check(client) for check in self.entry_checks)), None):
            connections.cut_off(connection, "clients_refused", refusal.reason, refusal.code)
            return
        client.is_insider, client.is_outdated = is_insider, version < NEWEST_VERSION
        client.capabilities = hello.capabilities
        connection.role, connection.name = "client", hello.name
        if not client.is_outdated:
            connection.accept_fragments(connections.max_frame_size(connection))
        self.by_connection[connection.number] = client
        context.hear_time(min(hello.clock, context.read_clock() + CENTURY))
        welcome = connections.welcome(version, [], HEARTBEAT_SECONDS)
        welcome.may_publish = str(user.publish)
        if client.is_restricted:
            welcome.read_rights = blake2b(
                query_text(user.visible, user.subscribe).encode(), digest_size=8
            ).hexdigest()
        connection.send(welcome)
        context.emit(ClientJoined(client))

    def on_closed(self, closed: Closed) -> None:
        """If it was a client's connection, emit `ClientLeft`."""
        if client := self.by_connection.pop(closed.connection.number, None):
            self._delivered_to_former += client.events_delivered
            self._context.emit(ClientLeft(client))

    def reload(self, before: Cluster) -> None:
        """End each connection that was made on terms that the cluster file no longer has."""
        context, connections = self._context, self._connections
        size = before.brokers[context.name].limits.max_event_size
        for client in self:
            if not connections.access.still_admits(client.user):
                reason = "its user was changed or removed"
                connections.cut_off(client.connection, "clients_refused", reason)
            elif size != context.limits.max_event_size:
                connections.dismiss(client.connection, "limits.max_event_size has changed")

    def over_limit(self, key: str, held: int, text: int) -> str | None:
        """Why a client may not hold so many of what that limit counts, in so many characters."""
        if held > (limit := getattr(self._context.limits, key)):
            return (
                f"this client would hold {held:,} {key.removeprefix('max_')}, over the limit of "
                f"{limit:,}: close some, or raise limits.{key} in the cluster file"
            )
        if text > MAX_FILTER_TEXT:
            return f"this client's filters would be over {MAX_FILTER_TEXT:,} characters in all"
        return None

    def refuse(self, client: Client, request: int, reason: str) -> None:
        """Answer a request that has begun with `Refused`."""
        self._context.counters["requests_refused"] += 1
        client.send(Refused(request, reason))


def _would_misread(user: User) -> str | None:
    """Names a client of version 1 that would evaluate our filters by itself, and wrongly."""
    if user.peer:
        return f"the border broker of cluster {user.peer}"
    tree = parse(str(user.publish))
    if has_time(tree) or any(map(is_function, walk(tree))):
        return f"this client of user {user.name!r}, whose publish filter has a time or a function,"
    return None


def narrowed(filter: Filter, permission: Filter) -> Filter:
    """Both at once. Parsed anew, so that one past a limit is refused here, not by a neighbour."""
    return filter if permission == EVERYTHING else parse_shared(str(filter & permission))
