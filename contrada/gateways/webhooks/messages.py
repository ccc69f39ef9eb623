"""An event as a request's headers and body, signed as Standard Webhooks specifies."""

import base64
import hmac
from hashlib import blake2b

from contrada.files.json_lines import to_json, wrap
from contrada.gateways.cloudevents import to_members
from contrada.protocol.event import Event
from contrada.topology.model import Webhook

_FORMATS = {
    "envelope": ("application/json", wrap),
    "attributes": ("application/json", Event.to_dict),
    # In binary mode the signature would not cover a CloudEvent's attributes.
    "cloudevents": ("application/cloudevents+json; charset=utf-8", to_members),
}


def signed_message(webhook: Webhook, event: Event, now: int) -> tuple[dict[str, str], bytes]:
    """`now` is in seconds since 1970."""
    content_type, shape = _FORMATS[webhook.format]
    body = to_json(shape(event)).encode()
    # Not `event.id`, with which one publisher could have the endpoint drop another's event.
    id = "msg_" + blake2b(event._trusted_id.encode(), digest_size=16).hexdigest()
    signed = f"{id}.{now}.".encode() + body
    signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")) for key in webhook.keys)
    headers = {
        "content-type": content_type,
        "webhook-id": id,
        "webhook-timestamp": str(now),
        "webhook-signature": " ".join(f"v1,{each.decode()}" for each in signatures),
    }
    return headers | event.trace, body
