"""How a subscription is to be served, beyond its filters."""

from dataclasses import dataclass

from contrada.client.core.receiving.ledger import Ledger
from contrada.protocol.frames import Thinning


@dataclass(frozen=True, slots=True)
class Terms:
    durable: str | None = None
    manual_ack: bool = False
    replay_seconds: float | None = None
    since_microseconds: int | None = None
    local: bool = False
    current: bool = False
    clocks: list[tuple[str, int]] | None = None
    """With `current`: where state ends and changes begin, at the origins that could be asked."""
    thinning: Thinning | None = None
    mailbox: str | None = None
    one_by_one: bool = False
    """Its reader splits transactions up, so each of their events may still expire."""
    ledger: Ledger | None = None
    """In place of `durable`, for a reader who keeps the cursor elsewhere."""
    may_return: bool = False
    """That reader may leave and come back."""

    @property
    def looks_back(self) -> bool:
        return self.current or (self.replay_seconds, self.since_microseconds) != (None, None)
