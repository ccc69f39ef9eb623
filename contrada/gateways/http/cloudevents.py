"""The HTTP binding of CloudEvents 1.0: its binary, structured and batch modes."""

import contextlib
import json
import re
from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from contrada.errors import EventError, FileError
from contrada.gateways import cloudevents
from contrada.gateways.cloudevents import CloudEvent, is_json, media_type
from contrada.gateways.http.posted import Attributes, Body, check_values
from contrada.protocol import values

_STRUCTURED = "application/cloudevents+json"
_BATCH = "application/cloudevents-batch+json"
# What curl and urllib call a body whose sender named no type.
_UNTYPED = ("", "application/x-www-form-urlencoded")
_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')


def is_batch(headers: Headers) -> bool:
    return media_type(headers.get("content-type", "")) == _BATCH


def read_cloudevents(headers: Headers, body: Body) -> Iterator[CloudEvent] | None:
    """None if the request is in none of the modes."""
    kind = media_type(headers.get("content-type", ""))
    if kind in (_STRUCTURED, _BATCH):
        return (_fitted(cloudevents.from_json(each, _parse)) for each in body.events())
    if kind.startswith("application/cloudevents"):
        raise HTTPException(415, f"send CloudEvents as {_STRUCTURED}, {_BATCH} or in binary mode")
    if any(f"ce-{name}" in headers for name in cloudevents.REQUIRED):
        return map(_fitted, _binary(headers, body.data))
    return None


def _binary(headers: Headers, data: bytes) -> Iterator[CloudEvent]:
    attributes: Attributes = {}
    for key, value in headers.raw:
        if (header := key.decode("latin-1")).startswith("ce-"):
            if (name := header.removeprefix("ce-")) in ("data", "data_base64"):
                raise EventError(f"there is no header {header}: send the data as the body")
            if name in attributes:
                raise EventError(f"the header {header[:60]} is given twice")
            attributes[name] = _decoded(header, value)
    if content_type := headers.get("content-type"):
        attributes["datacontenttype"] = content_type
    cloudevents.check_context(attributes)
    content_type = attributes.get("datacontenttype", "")
    if data and is_json(content_type):
        attributes["data"] = _parse(data)
    elif data and media_type(content_type) in _UNTYPED:
        with contextlib.suppress(EventError):
            attributes["data"] = _parse(data)
            attributes.pop("datacontenttype", None)
    yield CloudEvent(attributes, data if data and "data" not in attributes else None)


def _decoded(header: str, value: bytes) -> str:
    if quoted := _QUOTED.fullmatch(value):
        value = re.sub(rb"\\(.)", rb"\1", quoted[1])
    try:
        return unquote_to_bytes(value).decode()
    except UnicodeDecodeError:
        raise EventError(f"the header {header[:60]} is not UTF-8: write é as %C3%A9") from None


def _parse(data: bytes) -> object:
    """Any one JSON value, under the limits of a posted event."""
    body = Body(b'{"data": %b\n}' % data.removeprefix(b"\xef\xbb\xbf"))
    try:
        events = list(islice(body.events(), 2))
    except FileError as error:
        raise EventError(f"the data's content type is JSON, but: {error}") from None
    if [list(each) for each in events] != [["data"]]:
        raise EventError("the data's content type is JSON, but it is more than one value")
    return events[0]["data"]


def _fitted(event: CloudEvent) -> CloudEvent:
    """JSON that no attribute can hold, such as a number of 30 digits, becomes the payload."""
    check_values(attributes := event.attributes)
    try:
        values.plain(attributes.get("data"), "data")
    except EventError:
        attributes["datacontenttype"] = attributes.get("datacontenttype") or "application/json"
        return CloudEvent(attributes, json.dumps(attributes.pop("data")).encode())
    return event
