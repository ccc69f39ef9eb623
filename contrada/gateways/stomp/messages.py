"""A SEND as an event, and an event as a MESSAGE.

Headers are text attributes, and those that JMS defines have its names. One whose name is taken, by
the destination or by a field of the body that says the same, is kept in the map `stomp_headers`. So
every header comes out as it went in, and none says other than what selectors and permissions saw.
"""

import contextlib
import json
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from contrada.client.api import arguments
from contrada.client.driving import clock
from contrada.covering.filter import Filter
from contrada.covering.reserved import PARTIAL
from contrada.gateways.messages import (
    BODY_FOR_MQTT,
    Attributes,
    header_text,
    message_of,
    publish_message,
)
from contrada.gateways.payloads import read_fields
from contrada.gateways.stomp.destinations import Destination, for_others, for_owner
from contrada.gateways.stomp.frames import Frame, StompError
from contrada.protocol.event import Event
from contrada.protocol.priorities import HIGH, LOW, NORMAL
from contrada.protocol.traces import valid_trace
from contrada.protocol.values import Reserved, check_name

T = TypeVar("T")

_DISPLACED = "stomp_headers"
_TYPE = "contrada-type"
_OWN = ("topic", "queue", _DISPLACED)
_JMS_NAMES = {
    "correlation-id": "JMSCorrelationID",
    "expires": "JMSExpiration",
    "priority": "JMSPriority",
    "reply-to": "JMSReplyTo",
    "timestamp": "JMSTimestamp",
    "type": "JMSType",
}
_MODE = "JMSDeliveryMode"
# These are about one hop. A program that passes a message on often leaves them in.
_OF_THE_FRAME = frozenset(
    {"ack", "content-length", "destination", "message-id", "receipt", "redelivered"}
    | {"subscription", "transaction", "contrada-gaps", "contrada-id", _TYPE}
    | {"JMSXUserID"}  # ActiveMQ lets no sender set it, so its consumers trust it.
)
_PRIORITIES = {"low": "1", "normal": "4", "high": "7"}
_LONGEST_TTL_SECONDS = 100 * 365 * 86400


class Sent(NamedTuple):
    """A SEND that has been checked, for one destination."""

    destination: Destination
    headers: dict[str, str]
    """Under the names of their attributes."""
    body: bytes
    reserved: Reserved
    priority: int
    expires: int
    """In milliseconds since 1970. 0 is never."""
    permission: Filter

    @property
    def size(self) -> int:
        """About what it takes in memory."""
        return len(self.body) + sum(len(n) + len(v) + 100 for n, v in self.headers.items()) + 500

    def publish(self, publish: Callable[[Attributes, Reserved], T]) -> tuple[T, str | None]:
        """As `publish_message`. It may leave out fields, but never a header."""
        attribute, value, keeper = self.destination
        fields, fault = read_fields(self.body)
        own: Attributes = {n: None for n in _OWN if n in fields}
        displaced, overruled = {}, {}
        for name, text in self.headers.items():
            if name in _OWN:
                displaced[name] = text
            elif _says(text, field := fields.get(name)):
                displaced[name], own[name] = text, field
            else:
                own[name] = text
                if field is not None:
                    overruled[name] = field
        own |= {attribute: value, _DISPLACED: displaced} if displaced else {attribute: value}

        def publish_if_kept(attributes: Attributes, partial: Reserved) -> T:
            reserved = self.reserved | partial
            if overruled:
                reserved[PARTIAL] = True
                if not self.permission.matches(attributes | overruled | reserved):
                    raise StompError(f"this user may publish only what matches {self.permission}")
            if keeper and not keeper.filter.matches(attributes | reserved):
                raise StompError(
                    f"the queue {keeper.name} would not keep this message, whose attribute queue "
                    f"is {value!r}: its filter in the cluster file does not match it"
                )
            return publish(attributes, reserved)

        return publish_message(publish_if_kept, {}, (fields, fault), own)


def _says(text: object, value: object) -> bool:
    """Whether a header spells this text, number or boolean."""
    if isinstance(text, str) and isinstance(value, int | float) and abs(value) < 2**63:
        with contextlib.suppress(ValueError, RecursionError):
            return bool(json.loads(text.lower()) == value)
    return isinstance(value, str) and text == value


def read_send(frame: Frame, destination: Destination, owner: str, permission: Filter) -> Sent:
    for name in frame.headers:
        check_name(name)
        if name.startswith("AMQ_SCHEDULED_"):
            raise StompError(f"there is no scheduler, so {name} cannot be honoured")
    if destination.keeper and "JMSXGroupID" in frame.headers:
        raise StompError("a queue has no message groups, so JMSXGroupID cannot be honoured")
    trace = valid_trace(frame.headers)
    reserved = arguments.reserved(None, None, trace=trace, event_type=frame.headers.get(_TYPE))
    headers = {
        _JMS_NAMES.get(name, name): for_others(text, owner) if name == "reply-to" else text
        for name, text in frame.headers.items()
        if not (name in _OF_THE_FRAME or name in trace or name == "persistent")
    }
    if frame.flag("persistent"):
        headers[_MODE] = "PERSISTENT"
    if destination.attribute == "topic":
        reserved |= BODY_FOR_MQTT
    level = frame.number("priority", 4)
    priority = LOW if level < 4 else HIGH if level > 4 else NORMAL
    expires = max(0, frame.number("expires", 0))
    return Sent(destination, headers, frame.body, reserved, priority, expires, permission)


def deadline(expires: int) -> Reserved:
    """From here on, only the time that is left counts, and no clock."""
    seconds = min(max(expires / 1000 - time.time(), 1e-6), _LONGEST_TTL_SECONDS)
    return arguments.reserved(seconds, None) if expires else {}


def has_expired(event: Event) -> bool:
    """A transaction's events have one deadline, the latest. Each message still has its own."""
    if event._expires_at <= clock.steady():
        return True  # It has waited in a temporary queue.
    text = event.get(_JMS_NAMES["expires"]) if event.transaction else None
    is_number = isinstance(text, str) and text.isascii() and text.isdigit() and len(text) < 20
    return is_number and 0 < int(str(text)) <= time.time() * 1000


def message_for(event: Event, owner: str) -> tuple[dict[str, str], bytes]:
    """Its body, and all its headers but those that a subscription adds."""
    attributes, body, is_json = message_of(event)
    displaced = event.get(_DISPLACED)
    given = {name: value for name, value in attributes.items() if name not in _OWN}
    given |= {name: event[name] for name in (*_JMS_NAMES.values(), _MODE) if name in event}
    # Any publisher can write this map.
    for name, text in displaced.items() if isinstance(displaced, dict) else ():
        if name in _OWN or _says(text, event.get(name)):
            given[name] = text
    headers = {
        "expires": "0",
        "priority": _PRIORITIES[event.priority],
        "timestamp": str(int(event.published_at.timestamp() * 1000)),
    }
    headers |= {
        name: header_text(given.pop(jms)) for name, jms in _JMS_NAMES.items() if jms in given
    }
    if given.pop(_MODE, None) == "PERSISTENT":
        headers["persistent"] = "true"
    # Some clients trim the names.
    others = {n: header_text(v) for n, v in given.items() if n.strip() not in _OF_THE_FRAME}
    headers = others | headers
    if "reply-to" in headers:
        headers["reply-to"] = for_owner(headers["reply-to"], owner)
    if is_json:
        headers["content-type"] = "application/json"
    if event.event_type:
        headers[_TYPE] = event.event_type
    # Two users may give their events the same id, so that cannot serve for ACK.
    headers["message-id"] = event._trusted_id
    if event.id != event._trusted_id:
        headers["contrada-id"] = event.id
    return headers | event.trace | {"content-length": str(len(body))}, body
