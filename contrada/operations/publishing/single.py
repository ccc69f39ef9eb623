"""`pub` with no file: an event or a request from its arguments, or keys to forget."""

from collections.abc import Callable, Iterable
from typing import Any

from contrada.client.api.request_reply import TIMEOUT_SECONDS
from contrada.files.json_lines import format_events
from contrada.operations.attributes import dotted_name_note
from contrada.operations.publishing.handling import Handling
from contrada.operations.publishing.publisher import Destination, publisher
from contrada.protocol.priorities import Priority


def forget_keys(
    to: Destination, keys: Iterable[str], priority: Priority, say: Callable[[str], None]
) -> None:
    with publisher(to, say) as client:
        for key in keys:
            client.forget(key, priority=priority)
        client.flush()


def publish_one(
    to: Destination, event: dict[str, Any], handling: Handling, say: Callable[[str], None]
) -> None:
    """Publish an event or, if it has no attributes, only what the state file holds."""
    if note := dotted_name_note(event):
        say(note)
    with publisher(to, say) as client:
        if event:
            handling.publish(client, [event])
        client.flush()


def request_one(
    to: Destination,
    event: dict[str, Any],
    priority: Priority,
    timeout_seconds: float | None,
    say: Callable[[str], None],
) -> str:
    """Send a request, and return its reply as a line of JSON."""
    timeout = TIMEOUT_SECONDS if timeout_seconds is None else timeout_seconds
    with publisher(to, say) as client:
        reply = client.request(event, timeout=timeout, priority=priority)
        client.flush()
    return format_events([reply], envelope=False)
