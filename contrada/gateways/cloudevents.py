"""CloudEvents 1.0 in its JSON format, as events. And the way back.

An event has a CloudEvent's own members as its attributes, so its JSON data is under `data`, and no
field of that can pass for `source` or `type`. Any other data is the payload, and marks the event as
*partial*, so that no permission takes what it holds for absent.
"""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

from contrada.covering.language.comparisons import instant
from contrada.errors import EventError
from contrada.files.json_lines import wrap
from contrada.protocol.event import Event

REQUIRED = ("specversion", "id", "source", "type")

_VERSION = "1.0"
_OPTIONAL = ("datacontenttype", "dataschema", "subject", "time")

Attributes = dict[str, Any]


class CloudEvent(NamedTuple):
    attributes: Attributes
    payload: bytes | None = None


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_json(content_type: str) -> bool:
    return media_type(content_type).endswith(("/json", "+json"))


def check_context(attributes: Attributes) -> None:
    for name in (*REQUIRED, *_OPTIONAL):
        if not isinstance(value := attributes.get(name), str | None):
            raise EventError(f"a CloudEvent's {name} is a string, not {value!r:.40}")
        if name in REQUIRED and not value:
            raise EventError(f"a CloudEvent needs {', '.join(REQUIRED)}: this has no {name}")
    if (version := attributes["specversion"]) != _VERSION:
        raise EventError(f"specversion is {version!r:.40}: send CloudEvents {_VERSION}")
    if (time := attributes.get("time")) is not None and not instant(time):
        raise EventError(
            f"a CloudEvent's time has a zone, as in 2026-03-01T12:00:00Z, unlike {time!r:.60}"
        )


def from_json(members: Attributes, parse: Callable[[bytes], object]) -> CloudEvent:
    """`parse` reads JSON data that came as base64."""
    check_context(members)
    content_type, data = members.get("datacontenttype") or "", members.get("data")
    if (encoded := members.pop("data_base64", None)) is not None:
        if data is not None:
            raise EventError("a CloudEvent has data or data_base64, and this has both")
        try:
            payload = base64.b64decode("".join(str.split(encoded)), validate=True)
        except (TypeError, ValueError):
            raise EventError("data_base64 is not a string of base64") from None
        if payload and is_json(content_type):
            return CloudEvent(members | {"data": parse(payload)})
        return CloudEvent(members, payload)
    if isinstance(data, str) and content_type and not is_json(content_type):
        try:
            return CloudEvent(members, members.pop("data").encode())
        except UnicodeEncodeError:
            raise EventError("data is not valid Unicode: it holds a lone surrogate") from None
    return CloudEvent(members)


def to_members(event: Event) -> Attributes:
    """For `to_json`. An event that is no CloudEvent becomes the data of one."""
    members = event.to_dict()
    try:
        check_context(members)
    except EventError:
        members = {
            "specversion": _VERSION,
            "id": event.id,
            "source": "/" + quote(event.origin),
            "type": event.event_type or "contrada.event",
            "time": wrap(event)["published_at"],
            "datacontenttype": "application/json",
            "data": members,
        }
    if (payload := event.payload) is not None:
        has_data = "data" in members or "data_base64" in members
        members |= {"payload": payload} if has_data else _as_data(payload, members)
    return members | event.trace


def _as_data(payload: bytes, members: Attributes) -> Attributes:
    kind = media_type(members.get("datacontenttype", ""))
    is_text = (kind.startswith("text/") or kind.endswith(("/xml", "+xml"))) and not is_json(kind)
    try:
        return {"data": payload.decode()} if is_text else {"data_base64": payload}
    except UnicodeDecodeError:
        return {"data_base64": payload}
