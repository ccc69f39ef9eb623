"""Writing events as JSON that any parser takes, though events hold more than JSON can."""

import base64
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from contrada.protocol.event import Event


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, default=_base64
).encode


def to_json(value: Any) -> str:
    """Bytes become base64 text, infinity 1e999 (which parsers read back as it), and NaN null."""
    try:
        return _encode(value)
    except ValueError:
        if isinstance(value, Mapping):
            pairs = (f"{_encode(name)}: {to_json(item)}" for name, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, float):
            return "null" if math.isnan(value) else "1e999" if value > 0 else "-1e999"
        return f"[{', '.join(map(to_json, value))}]"


def format_events(events: Iterable[Event], *, envelope: bool) -> str:
    return "\n".join([to_json(wrap(event) if envelope else event.to_dict()) for event in events])


def wrap(event: Event) -> dict[str, Any]:
    envelope: dict[str, Any] = {
        "id": event.id,
        "origin": event.origin,
        "published_at": event.published_at.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "attributes": event.to_dict(),
        "payload": event.payload,
    }
    if event.priority != "normal":
        envelope["priority"] = event.priority
    if event.retain_key is not None:
        envelope |= {"retain_key": event.retain_key, "retained": event.retained}
    if event.removed:
        envelope["removed"] = True
    if event.transaction:
        envelope["transaction"] = event.transaction
    if event._source.reserved:
        if event.event_type is not None:
            envelope["event_type"] = event.event_type
        envelope |= event.trace
    return envelope
