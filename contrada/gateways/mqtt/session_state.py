"""What MQTT calls a session: all that may outlive a connection.

It holds no backlog. That stays in the origins' logs, and the cursor says where it begins. Every
event before the cursor is either done with, or in `waiting` or `in_flight`.

QoS 2 holds through a crash because each step that cannot be repeated is on disk before it is taken:

- A message to the device, before PUBLISH. Its identifier might otherwise be given to another.
- The device's PUBREC, before PUBREL. The device then forgets it, and would take a resend as new.
- A message from the device, or its will, before it is logged. The record has the number that its
  event will get, so the log can say afterwards whether it did.
- The device's PUBREL, before PUBCOMP. It may then use that identifier for a new message.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.covering.query import Query, query_text
from contrada.gateways.mqtt.fields import Property
from contrada.gateways.mqtt.messages import Outgoing
from contrada.gateways.mqtt.packets import Message
from contrada.gateways.mqtt.reasons import MqttError, Reason
from contrada.gateways.mqtt.subscriptions import Subscriptions
from contrada.topology.model import User

WILL = 0
"""Stands for the will among packet identifiers, none of which is 0."""

Key = tuple[str, str]
"""A user's name and a client identifier. So no user can reach another's session."""


@dataclass(eq=False, slots=True)
class PendingRetained:
    """The retained messages of one SUBSCRIBE, until all are read. Its cursor says how many are."""

    patterns: list[str]
    cursor: bytes | None = None


@dataclass(eq=False, slots=True)
class SessionState:
    expiry_seconds: int = 0
    left_at: float | None = None
    """When its connection ended, by the steady clock. None while it has one."""
    will: Message | None = None
    subscriptions: Subscriptions = field(default_factory=Subscriptions)
    cursor: bytes | None = None
    totals_cursors: dict[str, bytes] = field(default_factory=dict)
    """Each subscription to totals has its own, under a name that `totals.py` gives it."""
    pending_retained: list[PendingRetained] = field(default_factory=list)
    waiting: deque[Outgoing] = field(default_factory=deque)
    in_flight: dict[int, Outgoing | None] = field(default_factory=dict)
    """By packet identifier, in the order sent. None once PUBREL has been sent."""
    last_packet_id: int = 0
    unreleased: set[int] = field(default_factory=set)
    """The device's own QoS 2 messages that are published, and whose PUBREL has not come."""
    publisher: str = ""
    unconfirmed: dict[int, int] = field(default_factory=dict)
    """Those of them that may not be logged yet, with how many of `publisher`'s events then are."""
    permission: str = "TRUE"
    """Its user's `subscribe` when it last connected, which allowed every message that it holds."""
    is_unsaved: bool = False
    must_save: bool = False
    """Nothing more may go to the device or to the log until it is on disk."""

    def has_expired(self, steady: float) -> bool:
        return self.left_at is not None and steady >= self.left_at + self.expiry_seconds

    def is_will_due(self, steady: float) -> bool:
        if self.will is None or self.left_at is None:
            return False
        delay: int = self.will.properties.values.get(Property.WILL_DELAY, 0)
        return steady >= self.left_at + min(delay, self.expiry_seconds)

    def settle(self, logged: int) -> None:
        """`publisher` has ended, with so many events logged. Any others must count as new."""
        for packet_id, needed in self.unconfirmed.items():
            self.is_unsaved = True
            if needed > logged:
                self.unreleased.discard(packet_id)
            elif packet_id == WILL:
                self.will = None
        self.unconfirmed.clear()

    def drop_forbidden(self, user: User) -> None:
        """Keep only the messages that its user is known to be allowed now."""
        was_visible, was_allowed = (was := Query(self.permission))._selection, was.where
        self.permission = query_text(user.visible, user.subscribe)
        hides_more = user.visible and not (was_visible and user.visible.covers(was_visible))
        allows_all = user.subscribe == was_allowed or user.subscribe.covers(was_allowed)

        def is_allowed(message: Outgoing) -> bool:
            if hides_more or allows_all:
                return not hides_more
            is_whole = not (was_visible or message.is_selected)
            return is_whole and user.subscribe.matches(message.all_attributes)

        self.waiting = deque(filter(is_allowed, self.waiting))
        for packet_id, sent in list(self.in_flight.items()):
            if sent and not is_allowed(sent):
                if sent.qos == 2:
                    # The device may hold its identifier until PUBREL.
                    self.in_flight[packet_id], self.must_save = None, True
                else:
                    del self.in_flight[packet_id]


class CursorState(NamedTuple):
    """A `CursorStore` that keeps its one cursor in `holder`."""

    holder: SessionState | PendingRetained

    def load_cursor(self, name: str) -> bytes | None:
        return self.holder.cursor

    def save_cursor(self, name: str, data: bytes) -> None:
        self.holder.cursor = data
        if isinstance(self.holder, SessionState):
            self.holder.is_unsaved = True


class PendingSave:
    """A write of a session to disk. Its device must not be answered before it is done."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self.is_done = False
        self._failure: str | None = None
        self._on_done = on_done

    def finish(self, failure: str | None) -> None:
        self.is_done, self._failure = True, failure
        self._on_done()

    def check(self) -> None:
        if self._failure:
            raise MqttError(Reason.QUOTA_EXCEEDED, self._failure)
