"""What the clients of a run did and saw, and the oracle's verdict on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from contrada.simulations.allowed_losses import Place, Reported


@dataclass(slots=True)
class Published:
    event: Mapping[str, Any]
    publisher: int
    at: float
    places: list[Place] = field(default_factory=list)
    """Only noted in a run with faults or totals."""
    is_stuck: bool = False
    """At the end, faults still kept its publisher from having it acknowledged."""
    is_held: bool = False
    """It is stuck where a broker lacked a mirror, so even if logged it may never be sent."""
    logged_microseconds: list[int] = field(default_factory=list)
    """When it was logged in each of its places."""


@dataclass(eq=False, slots=True)
class Subscribed:
    filter: str
    broker: str
    called_at: float
    in_force_at: float = math.inf
    owed_from: int | None = None
    """How many events had been published when `subscribe` returned."""
    closed_at: float = math.inf
    received: list[int] = field(default_factory=list)
    """Events, by the order of their publishing."""
    gaps: list[Reported] = field(default_factory=list)
    stranded_from: set[str] = field(default_factory=set)
    """The origins that faults still kept from it at the end, if it could see that it waited."""
    rows: list[Mapping[str, Any]] = field(default_factory=list)
    """What it received instead of events, if it is for totals."""


@dataclass(slots=True)
class Verdict:
    delivered: int = 0
    missed: int = 0
    duplicated: int = 0
    unwanted: int = 0
    misordered: int = 0
    missed_with_warning: int = 0
    gaps: int = 0
