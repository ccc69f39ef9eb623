"""What MQTT calls a session: all that may outlive a connection.

It holds no backlog. That stays in the origins' logs, and the cursor says where it begins. Every
event before the cursor is either done with, or in `waiting` or `in_flight`.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import cbor2

from contrada.client import state
from contrada.gateways.mqtt.fields import Properties, Property
from contrada.gateways.mqtt.messages import Outgoing
from contrada.gateways.mqtt.packets import Message, Options
from contrada.gateways.mqtt.subscriptions import Subscription, Subscriptions

Key = tuple[str, str]
"""A user's name and a client identifier. So no user can reach another's session."""


@dataclass(eq=False, slots=True)
class Memory:
    expiry_seconds: int = 0
    left_at: float | None = None
    """When its connection ended, in seconds since 1970. None while it has one."""
    will: Message | None = None
    subscriptions: Subscriptions = field(default_factory=Subscriptions)
    cursor: bytes | None = None
    waiting: deque[Outgoing] = field(default_factory=deque)
    in_flight: dict[int, Outgoing | None] = field(default_factory=dict)
    """By packet identifier, in the order sent. None once PUBREL has been sent."""
    last_packet_id: int = 0
    unreleased: set[int] = field(default_factory=set)
    """The device's own QoS 2 messages that are published, and whose PUBREL has not come."""
    is_unsaved: bool = False

    def has_expired(self, wall: float) -> bool:
        return self.left_at is not None and wall >= self.left_at + self.expiry_seconds

    def is_will_due(self, wall: float) -> bool:
        if self.will is None or self.left_at is None:
            return False
        delay: int = self.will.properties.values.get(Property.WILL_DELAY, 0)
        return wall >= self.left_at + min(delay, self.expiry_seconds)

    def encode(self, *, is_final: bool) -> bytes:
        """A record that may go out of date has no `unreleased`: a stale one would lose messages."""
        subscriptions = [
            [each.pattern, each.options, str(each.content or ""), each.identifier]
            for each in self.subscriptions.by_pattern.values()
        ]
        will = None
        if message := self.will:
            given = message.properties
            properties = [given.values, given.user, given.forwarded]
            will = [message.topic, message.payload, message.qos, message.retain, properties]
        flow = [list(self.waiting), list(self.in_flight.items()), self.last_packet_id]
        unreleased = sorted(self.unreleased) if is_final else []
        return cbor2.dumps(
            [self.expiry_seconds, self.left_at, will, subscriptions, self.cursor, flow, unreleased]
        )

    @classmethod
    def decode(cls, data: bytes, wall: float) -> Self:
        expiry, left_at, will, subscriptions, cursor, flow, unreleased = cbor2.loads(data)
        waiting, in_flight, last_packet_id = flow
        if will:
            topic, payload, qos, retain, properties = will
            will = Message(topic, payload, qos, retain, Properties(*properties))
        return cls(
            expiry,
            wall if left_at is None else left_at,
            will,
            Subscriptions(Subscription(p, Options(*o), *rest) for p, o, *rest in subscriptions),
            cursor,
            deque(map(Outgoing._make, waiting)),
            {number: sent and Outgoing._make(sent) for number, sent in in_flight},
            last_packet_id,
            set(unreleased),
            is_unsaved=bool(unreleased) or left_at is None,
        )


class CursorState:
    """Keeps a client's one durable cursor in a `Memory`. The device keeps its own events."""

    memory: Memory

    def load_cursor(self, name: str) -> bytes | None:
        return self.memory.cursor

    def save_cursor(self, name: str, data: bytes) -> None:
        self.memory.cursor, self.memory.is_unsaved = data, True

    def delete_cursor(self, name: str) -> bool:
        had_one, self.memory.cursor = self.memory.cursor is not None, None
        return had_one

    def events(self, priority: int) -> Iterable[state.Outgoing]:
        return ()

    def add_events(self, priority: int, events: list[state.Outgoing]) -> None:
        pass

    def remove_events(self, priority: int, first: int, last: int) -> None:
        pass
