"""Reading a subscription until it has given enough, or has gone quiet."""

import math
import time
from collections.abc import Callable, Iterator

from contrada import Event

_IDLE_SECONDS = 0.5


def receive(
    get_many: Callable[[float], list[Event]],
    count: int | None,
    silence_seconds: float | None,
    when_idle: Callable[[], None],
) -> Iterator[list[Event]]:
    """Yield events as they come, in batches. `when_idle` is called now and then between them."""
    patience = math.inf if silence_seconds is None else silence_seconds
    deadline = time.monotonic() + patience
    while count != 0:
        try:
            events = get_many(max(0, min(_IDLE_SECONDS, deadline - time.monotonic())))
        except TimeoutError:
            if time.monotonic() >= deadline:
                return
            when_idle()
            continue
        if count is not None:
            events = events[:count]
            count -= len(events)
        yield events
        deadline = time.monotonic() + patience
