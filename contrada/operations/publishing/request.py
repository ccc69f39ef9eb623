"""Making one request from the command line."""

from collections.abc import Callable
from typing import Any

from contrada.client.api.request_reply import TIMEOUT_SECONDS
from contrada.files.json_lines import format_events
from contrada.operations.publishing.publisher import Destination, publisher
from contrada.protocol.priorities import Priority


def request_one(
    to: Destination,
    event: dict[str, Any],
    priority: Priority,
    timeout_seconds: float | None,
    say: Callable[[str], None],
) -> str:
    """The reply, as a line of JSON."""
    timeout = TIMEOUT_SECONDS if timeout_seconds is None else timeout_seconds
    with publisher(to, say) as client:
        reply = client.request(event, timeout=timeout, priority=priority)
        client.flush()
    return format_events([reply], envelope=False)
