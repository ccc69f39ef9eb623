"""A session's subscriptions, and which of them an event is for.

The broker sees them as one subscription with many filters, so a message that several match comes
once. It is matched again here, to find its QoS and its subscription identifiers. Those that ask
for totals take no part in that, nor do shared ones: `totals.py` and `shares.py` serve them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import takewhile
from typing import NamedTuple

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.language.patterns import topic_levels, topic_test
from contrada.covering.language.selection import PAYLOAD, pruned, united
from contrada.covering.query import Query, query_text, tested_by
from contrada.gateways.mqtt import messages
from contrada.gateways.mqtt.fields import MAX_STRING_SIZE, Property, is_topic, string, varint
from contrada.gateways.mqtt.messages import Outgoing
from contrada.gateways.mqtt.packets import FOREVER, Options
from contrada.protocol.event import Event
from contrada.protocol.instant import Instant
from contrada.protocol.queues import Group

MAX_SUBSCRIPTIONS = 1000
MAX_TEXT = 256 * 1024
"""Characters in all of a session's topic filters and content filters."""

_SHARE = "$share/"
_CACHED_TOPICS = 512
_LONGEST_CACHED_TOPIC = 256


@dataclass(frozen=True, eq=False, slots=True)
class Moment:
    """One moment by each origin's own clock, so that no two clocks are compared."""

    clocks: dict[str, int] = field(default_factory=dict)
    latest: float = -math.inf
    epochs: dict[str, int] = field(default_factory=dict)
    """The run in which each clock was read. It may be set back before the next."""

    def is_after(self, event: Event) -> bool:
        logged = event._source.stamp.microseconds
        if logged >= self.latest:
            return False
        broker = event.origin.partition("/")[2]
        is_later_run = event._source.stamp.epoch > self.epochs.get(broker, math.inf)
        return logged < self.clocks.get(broker, 0) and not is_later_run


_EVER = Moment()


def split_share(pattern: str) -> tuple[str, str]:
    """Its share name, if it has one, and its topic filter. Raises ValueError."""
    if not pattern.startswith(_SHARE):
        return "", pattern
    name, _, rest = pattern.removeprefix(_SHARE).partition("/")
    if not (name and rest) or "+" in name or "#" in name:
        raise ValueError(f"write {_SHARE}NAME/FILTER, with no + or # in the name")
    return name, rest


class Subscription:
    def __init__(
        self, pattern: str, options: Options, content: str, identifier: int, began: Moment = _EVER
    ) -> None:
        """Raises FilterError for a bad `pattern` or `content`."""
        self.pattern, self.options, self.identifier = pattern, options, identifier
        self.share, self.topic_filter = split_share(pattern)
        self.size = len(pattern) + len(content)
        self.text, query = content, Query(content)
        self.content = None if query.where == EVERYTHING else query.where
        # A message has one payload, which is either the event's own or the selected attributes.
        self.totals, selection = query._totals, query._selection
        self.asked = self.totals.reads if self.totals else selection
        self.selection = None if selection is None or selection.has(PAYLOAD) else selection
        self.routed = Filter("topic MATCHES :pattern", params={"pattern": self.topic_filter})
        if self.content:
            self.routed &= self.content
        self.covers_topic = topic_test(self.topic_filter)
        self.label = Property.SUBSCRIPTION_ID.encode(varint(identifier)) if identifier else b""
        self.began = began
        """Earlier events are not for it, though they may come for the session's others."""

    def group(self, user: str) -> Group:
        """Of a shared one. Another user, filter or selection makes another group."""
        [query] = Subscriptions([self], of_group=True).filters
        return Group(user, self.share, query)


class _Route(NamedTuple):
    topic: bytes
    subscriptions: list[Subscription]


class Subscriptions:
    """It never changes, so that a change which the broker refuses is simply not taken up."""

    def __init__(self, subscriptions: Iterable[Subscription] = (), of_group: bool = False) -> None:
        self.by_pattern = {each.pattern: each for each in subscriptions}
        self._by_start: dict[tuple[str, ...], list[Subscription]] = {}
        """By the levels before the first wildcard."""
        self.shared = [each for each in self.by_pattern.values() if each.share]
        own = [each for each in self.by_pattern.values() if not (each.totals or each.share)]
        self.for_messages = self.shared if of_group else own
        for each in self.for_messages:
            start = tuple(takewhile("+".__ne__, topic_levels(each.topic_filter)[0]))
            self._by_start.setdefault(start, []).append(each)
        self._depths = sorted({len(start) for start in self._by_start})
        self._routes: dict[str, _Route] = {}

    @cached_property
    def lasting(self) -> list[list[Subscription]]:
        """Those that get a backlog after an absence, in a list for each cursor."""
        kept = [each for each in self.by_pattern.values() if each.options.qos and not each.share]
        plain = [each for each in kept if not each.totals]
        return [plain] * bool(plain) + [[each] for each in kept if each.totals]

    @property
    def filters(self) -> list[str]:
        """They select the same: all that any of them gives, or is tested for again here."""
        held = self.for_messages
        selection = None
        if held and all(each.selection for each in held):
            parts = (part for each in held for part in (each.selection, tested_by(each.routed)))
            selection = reduce(united, parts)
        return [query_text(selection, each.routed) for each in held]

    def message_for(self, event: Event, receiver: bytes, now: Instant) -> Outgoing | None:
        """`receiver` is the session's signature."""
        if type(topic := event.get("topic")) is not str:
            return None
        encoded_topic, candidates = self._routes.get(topic) or self._route(topic)
        if not candidates:
            return None
        payload, qos, was_retained, sender, properties = messages.contents(event)
        granted, retain, labels = -1, (is_state := event.retained), b""
        selection = None
        for each in candidates:
            options = each.options
            if (
                (options.no_local and sender == receiver)
                or (not is_state and each.began.is_after(event))
                or (each.content and not each.content.matches(event))
            ):
                continue
            selection = (
                each.selection if granted < 0 else selection and united(selection, each.selection)
            )
            if options.qos > granted:
                granted = options.qos
            retain |= was_retained and options.retain_as_published
            labels += each.label
        if granted < 0:
            return None
        if selection:
            payload, properties = messages.as_json(
                pruned(event.to_dict(), selection.tree) or {}, event
            )
        expires_at = at if (at := event._expires_at) - now.steady < FOREVER else None
        qos = qos if qos < granted else granted
        return Outgoing(
            encoded_topic,
            payload,
            qos,
            retain,
            properties + labels,
            expires_at,
            event,
            bool(selection),
        )

    def _route(self, topic: str) -> _Route:
        # A native event's topic may be one that MQTT cannot carry.
        if not is_topic(topic) or len(topic.encode()) > MAX_STRING_SIZE:
            return _Route(b"", [])
        levels = tuple(topic.split("/"))
        found = [
            each
            for depth in self._depths
            if depth <= len(levels)
            for each in self._by_start.get(levels[:depth], ())
            if each.covers_topic(topic)
        ]
        route = _Route(string(topic), found)
        if len(topic) <= _LONGEST_CACHED_TOPIC:
            if len(self._routes) == _CACHED_TOPICS:
                self._routes.clear()
            self._routes[topic] = route
        return route
