"""A cluster, as plain frozen values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from contrada.protocol.address import Address
from contrada.protocol.limits import HEARTBEAT_SECONDS, MEMORY_RETENTION, Limits, Retention
from contrada.topology.strategy import DEFAULT_STRATEGY, Strategy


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
    retention: Retention = MEMORY_RETENTION


@dataclass(frozen=True, slots=True)
class Link:
    dialler: str
    listener: str
    cost: float = 1.0
    via: Address | None = None
    """A tunnel or proxy to dial in place of the listener's address."""
    heartbeat_seconds: float = HEARTBEAT_SECONDS
    compression: bool = False


@dataclass(frozen=True, slots=True)
class Cluster:
    name: str
    brokers: Mapping[str, Broker]
    links: tuple[Link, ...] = ()
    strategy: Strategy = DEFAULT_STRATEGY
    root: str | None = None
    """The top of a hierarchical strategy. By default, the first broker by name."""
