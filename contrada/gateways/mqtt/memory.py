"""What MQTT calls a session: all that may outlive a connection.

It holds no backlog. That stays in the origins' logs, and the cursor says where it begins. Every
event before the cursor is either done with, or in `waiting` or `in_flight`.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Self

import cbor2

from contrada.gateways.cursors import NoEvents
from contrada.gateways.mqtt.fields import Properties, Property
from contrada.gateways.mqtt.messages import Outgoing
from contrada.gateways.mqtt.packets import Message, Options
from contrada.gateways.mqtt.subscriptions import Moment, Subscription, Subscriptions

Key = tuple[str, str]
"""A user's name and a client identifier. So no user can reach another's session."""


@dataclass(eq=False, slots=True)
class Owed:
    """The retained messages of one SUBSCRIBE, until all are read. Its cursor says how many are."""

    patterns: list[str]
    cursor: bytes | None = None


@dataclass(eq=False, slots=True)
class Memory:
    expiry_seconds: int = 0
    left_at: float | None = None
    """When its connection ended, in seconds since 1970. None while it has one."""
    will: Message | None = None
    subscriptions: Subscriptions = field(default_factory=Subscriptions)
    cursor: bytes | None = None
    owed: list[Owed] = field(default_factory=list)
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
        by_moment: dict[Moment, list[object]] = {}
        for each in self.subscriptions.by_pattern.values():
            terms = [each.pattern, each.options, str(each.content or ""), each.identifier]
            by_moment.setdefault(each.began, []).append(terms)
        subscriptions = [[began.clocks, began.latest, group] for began, group in by_moment.items()]
        owed = [[each.patterns, each.cursor] for each in self.owed]
        will = None
        if message := self.will:
            given = message.properties
            properties = [given.values, given.user, given.forwarded]
            will = [message.topic, message.payload, message.qos, message.retain, properties]
        flow = [list(self.waiting), list(self.in_flight.items()), self.last_packet_id, owed]
        unreleased = sorted(self.unreleased) if is_final else []
        return cbor2.dumps(
            [self.expiry_seconds, self.left_at, will, subscriptions, self.cursor, flow, unreleased]
        )

    @classmethod
    def decode(cls, data: bytes, wall: float) -> Self:
        expiry, left_at, will, subscriptions, cursor, flow, unreleased = cbor2.loads(data)
        waiting, in_flight, last_packet_id, owed = flow
        if will:
            topic, payload, qos, retain, properties = will
            will = Message(topic, payload, qos, retain, Properties(*properties))
        made = []
        for clocks, latest, group in subscriptions:
            began = Moment(clocks, latest)
            for pattern, options, content, identifier in group:
                made.append(Subscription(pattern, Options(*options), content, identifier, began))
        return cls(
            expiry,
            wall if left_at is None else left_at,
            will,
            Subscriptions(made),
            cursor,
            [Owed(*each) for each in owed],
            deque(map(Outgoing._make, waiting)),
            {number: sent and Outgoing._make(sent) for number, sent in in_flight},
            last_packet_id,
            set(unreleased),
            is_unsaved=bool(unreleased) or left_at is None,
        )


class CursorState(NoEvents):
    """Keeps one cursor in its `holder`."""

    holder: Memory | Owed

    def load_cursor(self, name: str) -> bytes | None:
        return self.holder.cursor

    def save_cursor(self, name: str, data: bytes) -> None:
        self.holder.cursor = data
        if isinstance(self.holder, Memory):
            self.holder.is_unsaved = True

    def delete_cursor(self, name: str) -> bool:
        had_one, self.holder.cursor = self.holder.cursor is not None, None
        return had_one
