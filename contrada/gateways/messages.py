"""Another protocol's message, which has headers and a body, as an event. And the way back.

The body is the event's payload. Its attributes are the headers, and the fields of a body that is a
JSON object. If it has fields that no attribute stands for, the event is marked *partial*, so that
no permission takes them for absent.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from contrada.covering.reserved import MQTT, MQTT_HEAD_SIZE, PARTIAL
from contrada.errors import EventError
from contrada.files.json_lines import to_json
from contrada.gateways.payloads import read_fields
from contrada.protocol import values
from contrada.protocol.event import Event
from contrada.protocol.values import Reserved

T = TypeVar("T")
Attributes = dict[str, Any]

BODY_FOR_MQTT: Reserved = {MQTT: b"\2".ljust(MQTT_HEAD_SIZE, b"\0")}
"""Has MQTT subscribers get the payload, at up to QoS 2, in place of the attributes as JSON."""
_IS_PARTIAL: Reserved = {PARTIAL: True}


class Message(NamedTuple):
    headers: Attributes
    """The attributes that the body does not hold."""
    body: bytes
    is_json: bool
    """Whether the body was made from the attributes, for want of a payload."""


def publish_message(
    publish: Callable[[Attributes, Reserved], T],
    headers: Mapping[str, Any],
    read: tuple[Attributes, str | None],
    own: Attributes,
) -> tuple[T, str | None]:
    """Call `publish` with as many attributes as it takes. Also returns why some were left out.

    `read` is what `read_fields` made of the body. A field wins over a header, and the protocol's
    `own` attributes over both.
    """
    fields, fault = read
    attributes = {**headers, **fields, **own}
    try:
        return publish(attributes, _IS_PARTIAL if fault else {}), fault
    except EventError as error:
        try:
            return publish(_fit(attributes), _IS_PARTIAL), str(error)
        except EventError:
            return publish(own, _IS_PARTIAL), str(error)


def as_permissions_see(headers: Mapping[str, Any], body: bytes, own: Attributes) -> Attributes:
    fields, fault = read_fields(body)
    kept = _fit(attributes := {**headers, **fields, **own})
    return kept | _IS_PARTIAL if fault or len(kept) < len(attributes) else kept


def message_of(event: Event) -> Message:
    attributes = event.to_dict()
    if event.payload is None:
        return Message({}, to_json(attributes).encode(), True)
    fields, _ = read_fields(event.payload)
    headers = {n: value for n, value in attributes.items() if n not in fields or fields[n] != value}
    return Message(headers, event.payload, False)


def header_text(value: object) -> str:
    """Text is itself, and anything else is as JSON writes it."""
    return value if isinstance(value, str) else to_json(value)


def _fit(attributes: Attributes) -> Attributes:
    """Those that an event can hold."""
    kept = {}
    for name, value in attributes.items():
        with contextlib.suppress(EventError):
            values.check_name(name)
            kept[name] = values.plain(value, "")
    return kept
