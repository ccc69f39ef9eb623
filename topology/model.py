"""A cluster, as plain frozen values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from contrada.protocol.address import Address
from contrada.protocol.limits import Limits
from contrada.topology.strategy import DEFAULT_STRATEGY, Strategy


@dataclass(frozen=True, slots=True)
class Broker:
    name: str
    address: Address | None = None
    """What others dial. A broker that only dials has none."""
    listen: Address | None = None
    """What it binds, if that differs from `address`."""
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True, slots=True)
class Link:
    dialler: str
    listener: str
    cost: float = 1.0


@dataclass(frozen=True, slots=True)
class Cluster:
    name: str
    brokers: Mapping[str, Broker]
    links: tuple[Link, ...] = ()
    strategy: Strategy = DEFAULT_STRATEGY
    root: str | None = None
    """The top of a hierarchical strategy. By default, the first broker by name."""
