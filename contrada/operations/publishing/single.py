"""`pub` with no file: an event from its arguments, or keys to forget."""

from collections.abc import Callable, Iterable
from typing import Any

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
    """With no attributes, it only sends what the state file holds."""
    if note := dotted_name_note(event):
        say(note)
    with publisher(to, say) as client:
        if event:
            with handling.sender(client) as send:
                send(event)
        client.flush()
