"""The id, class and trace context of each event in a POST."""

from collections.abc import Iterator
from hashlib import blake2b

from starlette.datastructures import Headers

from contrada.client.api import arguments
from contrada.client.core.typed import Marked
from contrada.covering.reserved import GIVEN_ID, PARTIAL, TRACE
from contrada.errors import InputError
from contrada.gateways.cloudevents import CloudEvent
from contrada.gateways.http.cloudevents import read_cloudevents
from contrada.gateways.http.options import Options
from contrada.gateways.http.posted import Attributes, Body
from contrada.gateways.messages import BODY_FOR_MQTT
from contrada.protocol.given_ids import id_from, numbered_id
from contrada.protocol.traces import packed, valid_trace
from contrada.protocol.values import Reserved

Posted = tuple[Attributes, bytes | None]
"""An event and its payload."""


def labelled_events(headers: Headers, query: Options, body: Body) -> Iterator[Posted]:
    """A bad option raises at once, and a bad event when its turn comes."""
    labels = query.labels()
    trace = labels["trace"] or valid_trace(headers)
    shared = arguments.reserved(None, None, None, trace, labels["event_type"])
    if (cloudevents := read_cloudevents(headers, body)) is not None:
        if labels["id"] is not None:
            raise InputError("a CloudEvent is known by its source and id: leave event_id out")
        return (_labelled(each, shared) for each in cloudevents)
    if labels["id"] == "":
        raise InputError("event_id is empty: give a key, or leave it out")
    if key := labels["id"] or _key_of_request(headers, query, body):
        return (
            (Marked(event, {**shared, GIVEN_ID: numbered_id(key, number)}), None)
            for number, event in enumerate(body.events(), 1)
        )
    return ((Marked(event, shared) if shared else event, None) for event in body.events())


def _key_of_request(headers: Headers, query: Options, body: Body) -> str | None:
    """Libraries and proxies add this header unasked, so it drops only the same events."""
    # Its standard puts it in quotes, and most senders do not.
    if not (key := headers.get("idempotency-key", "").strip('"')):
        return None
    options = ascii([query.text(name) for name in ("retain_key", "event_type")])
    return f"{key} {blake2b(options.encode() + body.data, digest_size=8).hexdigest()}"


def _labelled(event: CloudEvent, shared: Reserved) -> Posted:
    attributes, payload = event
    reserved = {**shared, GIVEN_ID: id_from(attributes["source"], attributes["id"])}
    if trace := valid_trace(attributes):
        reserved[TRACE] = packed(trace)
        for name in trace:
            del attributes[name]
    if payload:
        reserved |= {PARTIAL: True, **BODY_FOR_MQTT}
    return Marked(attributes, reserved), payload
