"""A broker's own clients, and what each holds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.covering.matching.match_index import MatchIndex
from contrada.errors import ProtocolError
from contrada.protocol.advertisements import AdvertisementSet
from contrada.protocol.federation import NOTHING
from contrada.protocol.frames import Done, Position, Refused, Resume, Subscribe
from contrada.protocol.limits import MAX_FILTER_TEXT, MAX_PENDING_REQUESTS
from contrada.router.core.context import Context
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
        self.offers = AdvertisementSet()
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

    @property
    def read_refusal(self) -> str | None:
        """Said outright, or it would wait in silence. A peer waits for its export to change."""
        if self.user.subscribe != NOTHING or self.user.peer:
            return None
        return f"user {self.user.name!r} may receive nothing: give it subscribe in the cluster file"

    def begin_request(self) -> None:
        if self.pending_requests == MAX_PENDING_REQUESTS:
            raise ProtocolError(f"more than {MAX_PENDING_REQUESTS} requests are unanswered")
        self.pending_requests += 1

    def end_request(self) -> None:
        self.pending_requests -= 1

    def answer(self, frame: Done | Refused) -> None:
        self.end_request()
        self.channel.send(frame)


FROM_NOW = Resume([], 0.0, None)


class Subscription:
    __slots__ = (
        "active",
        "client",
        "conflation",
        "durable",
        "filters",
        "implied",
        "in_force_at",
        "mailbox",
        "may_return",
        "number",
        "owed_from",
        "paused",
        "resume",
        "running",
        "started_at",
        "told_gone",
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
        self.paused = False
        self.in_force_at: float | None = None
        """If it is owed only what comes after it took effect everywhere."""
        self.told_gone: Sequence[tuple[str, Position | None]] = ()
        """Its places in the streams of whose removal it had heard when it resumed."""
        self.started_at = 0.0
        self.owed_from = -math.inf
        """For a peer: what was quenched before then, nobody there was yet waiting for."""
        self.resume = FROM_NOW
        """Without its cursor."""
        self.running: Sequence[tuple[str, int]] = ()
        """Epochs that are known to have been running at its start."""

    @property
    def standing(self) -> tuple[Filter, ...]:
        """All that is in the table on its behalf."""
        return self.filters + self.implied


class Clients:
    on_stall: Callable[[Client, int], None]
    on_removed: Callable[[Client], None]

    def __init__(self, context: Context) -> None:
        self.connected: dict[Client, None] = {}
        self.index: MatchIndex[Subscription] = MatchIndex()
        self._context = context

    def active(self) -> Iterator[Subscription]:
        return (s for client in self.connected for s in client.subscriptions.values() if s.active)

    def add(self, client: Client) -> None:
        self.connected[client] = None
        client.channel.on_stall = lambda priority: self.on_stall(client, priority)

    def remove(self, client: Client) -> None:
        del self.connected[client]
        self.on_removed(client)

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
        self._context.counters["requests_refused"] += 1
        client.answer(Refused(request, reason))


def narrowed(filter: Filter, permission: Filter) -> Filter:
    """Parsed anew, so that one past a limit is refused here and not by the next broker."""
    return filter if permission == EVERYTHING else parse_shared(str(filter & permission))
