"""A cluster, as plain frozen values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.language.selection import Selection
from contrada.protocol.address import Address
from contrada.protocol.federation import NATIVE, NO_REQUEST, NOTHING, PEER, not_via
from contrada.protocol.frames import IN_SERVICE, Member, Roster
from contrada.protocol.hosts import is_loopback
from contrada.protocol.limits import HEARTBEAT_SECONDS, MEMORY_RETENTION, Limits, Retention
from contrada.protocol.queues import ACK_TIMEOUT_SECONDS, MAX_QUEUE_SIZE, MAX_TRIES
from contrada.topology.permissions import guarded
from contrada.topology.strategy import DEFAULT_STRATEGY, Strategy
from contrada.topology.tokens import Token, digest_of, shared_secrets

MAX_BROKERS = 1000
NAME = re.compile(r"\w[\w.-]{0,62}")
"""Of a broker, a user, a queue or a cluster."""

GATEWAYS = ("http", "mqtt", "stomp")
"""The keys under which a broker may have an address for another protocol."""

_OWN = {"shared": False}


@dataclass(frozen=True, slots=True)
class Mirror:
    broker: str
    wait: bool = True
    """Whether an event is acknowledged only once such a mirror has it."""


@dataclass(frozen=True, slots=True)
class Broker:
    name: str
    address: Address | None = None
    """What others dial. A broker that only dials has none."""
    listen: Address | None = None
    """What it binds, if that differs from `address`."""
    limits: Limits = field(default_factory=Limits)
    transit: bool = True
    """Whether it may carry events between other brokers."""
    data_dir: Path | None = None
    """With none, it keeps everything in memory."""
    retention: Retention = MEMORY_RETENTION
    http: Address | None = None
    """What it binds for events, health checks, metrics and the dashboard."""
    http_origins: frozenset[str] = frozenset()
    """The other sites whose pages may publish and subscribe there."""
    mqtt: Address | None = None
    """What it binds for MQTT devices."""
    stomp: Address | None = None
    """What it binds for STOMP clients."""
    mirrors: tuple[Mirror, ...] = ()
    """The neighbours that keep a copy of its log."""
    has_joined: bool = False
    """It is a *member*: it joined the running cluster, and no file names it."""

    @property
    def gateways(self) -> dict[str, Address]:
        """Those of `GATEWAYS` that it serves."""
        return {key: bound for key in GATEWAYS if (bound := getattr(self, key))}

    @property
    def bound_addresses(self) -> list[Address]:
        return [each for each in (self.listen or self.address, *self.gateways.values()) if each]


@dataclass(frozen=True, slots=True)
class Link:
    dialler: str
    listener: str
    cost: float = 1.0
    via: Address | None = None
    """A tunnel or proxy to dial in place of the listener's address."""
    heartbeat_seconds: float = HEARTBEAT_SECONDS
    compression: bool | None = None
    """None compresses beyond loopback, and with `via`."""


@dataclass(frozen=True, slots=True)
class Quota:
    """What a user may take of each broker. None is no limit."""

    connections: int | None = None
    subscriptions: int | None = None
    events_per_second: int | None = None
    bytes_per_second: int | None = None
    retained_bytes: int | None = None


NO_QUOTA = Quota()


@dataclass(frozen=True, slots=True)
class User:
    name: str
    token: str = field(repr=False)
    """The token or its hash. During a change there are two, a line each."""
    publish: Filter = EVERYTHING
    subscribe: Filter = EVERYTHING
    admin: bool = False
    peer: str = ""
    """The name of the peer that this stands for."""
    visible: Selection | None = None
    """The attributes that it may see, if `subscribe` is a SELECT."""
    quota: Quota = field(default=NO_QUOTA, compare=False)
    """A change of it disconnects nobody, so read it with `Cluster.quota_of`."""
    certificate: bool = False
    """Whether a certificate in its name will do in place of a token."""
    revoked: frozenset[str] = frozenset()
    """The serial numbers of those that no longer do, in upper-case hexadecimal."""

    @property
    def stand_in(self) -> str:
        """What a gateway shows to act for it, with no token. Only this process accepts it."""
        # No token has a line break.
        return Token(digest_of(f"user\n{self.name}"), "").stand_in

    @property
    def tokens(self) -> tuple[Token, ...]:
        return tuple(map(Token.parse, self.token.splitlines()))


@dataclass(frozen=True, slots=True)
class PeerCluster:
    name: str
    broker: str
    """Ours, which dials it and which it dials."""
    address: Address | None = None
    authority: Path | None = None
    export: Filter = NOTHING
    imports: Filter = NOTHING
    transit: bool = False
    """Whether it may have what we import from others."""
    visible: Selection | None = None
    """The attributes that it may see, if `export` is a SELECT."""

    def as_user(self) -> User:
        scope = not_via([self.name]) if self.transit else NATIVE
        exported = Filter(str(guarded(self.export) & scope & NO_REQUEST))
        return User(PEER + self.name, "", NOTHING, exported, peer=self.name, visible=self.visible)

    @property
    def authority_file(self) -> str:
        """What its `ca` is called once deployed, in letters that a Secret's key may have."""
        return f"peer-{self.name.encode('punycode').decode().rstrip('-')}.crt"


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    broker: str
    filter: Filter
    ack_timeout: float = ACK_TIMEOUT_SECONDS
    max_tries: int = MAX_TRIES
    max_size: int = MAX_QUEUE_SIZE
    """Of the events that it stores, for each priority."""
    is_webhook: bool = False
    """Then only its own broker consumes it."""
    retry_delay: float = 0.0
    """A webhook's wait after an event's first try. Later waits are multiples of it."""


@dataclass(frozen=True, slots=True)
class Webhook:
    queue: Queue
    url: str = field(repr=False)
    keys: tuple[bytes, ...] = field(repr=False)
    """Each request is signed with all of them."""
    format: str
    timeout: float
    concurrency: int


@dataclass(frozen=True, slots=True)
class Certificates:
    """The folder that `contrada certs` writes."""

    folder: Path

    @property
    def authority(self) -> Path:
        return self.folder / "ca.pem"

    def certificate(self, broker: str) -> Path:
        return self.folder / f"{broker}.pem"

    def key(self, broker: str) -> Path:
        return self.folder / f"{broker}.key"

    @property
    def of_users(self) -> "Certificates":
        return Certificates(self.folder / "users")


@dataclass(frozen=True, slots=True)
class Cluster:
    name: str
    brokers: Mapping[str, Broker]
    links: tuple[Link, ...] = ()
    strategy: Strategy = DEFAULT_STRATEGY
    root: str | None = None
    """The top of a hierarchical strategy. By default, the first broker by name."""
    tls: Certificates | None = None
    users: Mapping[str, User] = field(default_factory=dict)
    """With none, anybody may do anything."""
    insecure: bool = False
    digest: str = ""
    """Of the file's settings, so that operators can see who runs which."""
    queues: Mapping[str, Queue] = field(default_factory=dict)
    peers: Mapping[str, PeerCluster] = field(default_factory=dict)
    discover: bool = False
    """Whether its brokers announce themselves by mDNS."""
    # For members, which have no entry of their own in the file
    limits: Limits = field(default_factory=Limits, compare=False)
    retention: Mapping[str, Any] = field(default_factory=dict, compare=False)
    given_token: str = field(default="", repr=False)
    """The `insider_token`, which they cannot derive from hashes."""
    webhooks: Mapping[str, Webhook] = field(default_factory=dict, metadata=_OWN)
    """Those of the brokers that the file was read for. Every webhook is also among `queues`."""
    # What `roster.with_roster` adds
    roster: Roster = field(default_factory=Roster, metadata=_OWN)
    as_filed: "Cluster | None" = field(default=None, compare=False, repr=False, metadata=_OWN)

    def member(self, name: str) -> Member | None:
        return next((each for each in self.roster.members if each.name == name), None)

    def retirement_of(self, name: str) -> str:
        return next((e.state for e in self.roster.retirements if e.name == name), IN_SERVICE)

    def quota_of(self, user: str) -> Quota:
        return self.users[user].quota if user in self.users else NO_QUOTA

    def peers_of(self, broker: str) -> dict[str, PeerCluster]:
        return {name: peer for name, peer in self.peers.items() if peer.broker == broker}

    @property
    def insider_token(self) -> str:
        """Stands in for a broker's certificate where there are users and no TLS. Otherwise empty.

        It takes every admin's token to make it, or with no admin every user's. Hashes play no part.
        During a change of token it has two words, and either will do.
        """
        if self.tls or self.given_token:
            return self.given_token
        users = [user for user in self.users.values() if user.admin] or self.users.values()
        return " ".join(shared_secrets(user.tokens for user in users))

    def address_dialled(self, link: Link) -> Address | None:
        """Its listener may be one of the file that has been retired."""
        listener = self.brokers.get(link.listener) or (self.as_filed or self).brokers[link.listener]
        return link.via or listener.address

    def is_remote(self, link: Link) -> bool:
        """Whether the link may leave its host. A tunnel may lead anywhere."""
        address = self.address_dialled(link)
        return bool(link.via or (address and not is_loopback(address.host)))
