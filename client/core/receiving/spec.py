"""How a subscription is to be served, beyond its filters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.receiving.tracker import AckTracker
from contrada.client.core.state import ClusterCursor
from contrada.protocol.frames import Conflation


@dataclass(frozen=True, slots=True)
class SubscriptionSpec:
    durable: str | None = None
    manual_ack: bool = False
    replay_seconds: float | None = None
    since_microseconds: int | None = None
    local: bool = False
    current: bool = False
    removals: bool = False
    """With `current`: it is told when a value that it had is gone."""
    is_view: bool = False
    """Its reader keeps only each key's newest value, so a repeat does no harm."""
    clocks: list[tuple[str, int]] | None = None
    """Where it begins, at the origins that could be asked."""
    running: list[tuple[str, int]] | None = None
    """The epochs in which those were read."""
    asks_clocks: bool = False
    """For a durable one that could not wait for `clocks`: ask for them once it is served."""
    conflation: Conflation | None = None
    mailbox: str | None = None
    one_by_one: bool = False
    """Its reader splits transactions up, so each of their events may still expire."""
    tracker: AckTracker | None = None
    """For a reader who keeps the cursor elsewhere than in the session's state."""
    may_return: bool = False
    """That reader may leave and come back."""
    store: ClusterCursor | None = None
    """For a durable one whose cursor the cluster keeps."""
    is_listed: bool = False
    """It is durable, and tells the cluster how far it is done."""
    on_gap: Callable[[Gap], object] | None = None
    """For the driver to call, when the session returns a `NewGap`."""

    @property
    def looks_back(self) -> bool:
        return self.current or (self.replay_seconds, self.since_microseconds) != (None, None)

    def with_clocks(self, reports: Mapping[str, Mapping[str, Any]]) -> Self:
        """From the brokers' answers to a survey of their clocks."""
        answers = sorted(reports.items())
        return replace(
            self,
            clocks=[(name, facts["clock"]) for name, facts in answers],
            running=[(name, facts["epoch"]) for name, facts in answers],
        )
