"""Reading a subscription from the command line: from when, and until it has given enough."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from contrada import Event, SyncConsumer
from contrada.errors import InputError

_IDLE_SECONDS = 0.5


def delete_durable(name: str, state_file: str) -> None:
    """Brokers keep nothing for a durable subscription, so none is needed."""
    from contrada.client.driving.state_file import StateFile

    if not os.path.exists(state_file):
        raise InputError(f"there is no state file {state_file}")
    with closing(StateFile(state_file)) as state:
        if not state.delete_cursor(name):
            raise InputError(f"{state_file} has no durable subscription {name!r}")


class QueueReader:
    """A consumer, read as a subscription is. It takes one at a time, as each taken is a try."""

    pending_origins: frozenset[str] = frozenset()

    def __init__(self, consumer: SyncConsumer) -> None:
        self._consumer = consumer

    def get_many(self, timeout: float) -> list[Event]:
        return [self._consumer.get(timeout)]


def receive(
    get_many: Callable[[float], list[Event]],
    count: int | None,
    silence_seconds: float | None,
    when_idle: Callable[[], None],
) -> Iterator[list[Event]]:
    """Yield events as they come, in batches. `when_idle` is called now and then between them.

    A batch is acknowledged when the caller comes back for the next.
    """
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
        # Last first, so that the cursor moves, and is saved, only once.
        for event in reversed(events):
            event.ack()
        deadline = time.monotonic() + patience
