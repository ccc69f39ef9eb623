"""`sub`: reading a subscription or a queue until it has given enough."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import contrada
from contrada.client.api import arguments
from contrada.errors import DisconnectedError, InputError
from contrada.operations.access import Access
from contrada.operations.client_log import client_log_shown

_IDLE_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Source:
    access: Access
    state_file: str | None
    filter: contrada.Query
    options: contrada.SubscribeOptions
    queue: str | None
    """If given, it counts instead of the filter and its options."""
    is_view: bool = False
    shows_removals: bool = True


@dataclass(frozen=True, slots=True)
class Reader:
    _client: contrada.SyncClient
    _events: contrada.SyncSubscription | contrada.SyncConsumer | contrada.SyncChanges
    _say: Callable[[str], None]
    _catching_up: contrada.SyncSubscription | contrada.SyncView | None = None
    _shows_removals: bool = True

    def batches(
        self, count: int | None, silence_seconds: float | None, when_idle: Callable[[], None]
    ) -> Iterator[list[contrada.Event]]:
        """Yield events as they come. `when_idle` is called now and then between them.

        A batch is acknowledged when the caller comes back for the next.
        """
        timeout = math.inf if silence_seconds is None else silence_seconds
        deadline = time.monotonic() + timeout
        while count != 0:
            try:
                events = self._take(max(0, min(_IDLE_SECONDS, deadline - time.monotonic())))
            except TimeoutError:
                if time.monotonic() >= deadline:
                    self._account_for_silence()
                    return
                when_idle()
                continue
            if not self._shows_removals:
                for event in (each for each in events if each.removed):
                    event.ack()
                if not (events := [each for each in events if not each.removed]):
                    continue
            if count is not None:
                events = events[:count]
                count -= len(events)
            yield events
            # Last first, so that the cursor moves, and is saved, only once.
            for event in reversed(events):
                event.ack()
            deadline = time.monotonic() + timeout

    def _take(self, timeout: float) -> list[contrada.Event]:
        if isinstance(self._events, contrada.SyncConsumer):
            # One at a time, as each that is taken counts as a try.
            return [self._events.get(timeout)]
        return self._events.get_many(timeout)

    def _account_for_silence(self) -> None:
        if not self._client.connected:
            raise DisconnectedError("--timeout ran out with no broker connected: events may be due")
        if self._catching_up is not None and (
            pending := ", ".join(sorted(self._catching_up.pending_origins))
        ):
            self._say(f"warning: not caught up with {pending}: events may be due")


@contextmanager
def open_source(source: Source, say: Callable[[str], None]) -> Iterator[Reader]:
    options = source.access.options | {"state_file": source.state_file}
    with contrada.connect_sync(source.access.urls, **options) as client, client_log_shown(say):
        if source.is_view:
            view = client.view(source.filter)
            yield Reader(client, view.changes(), say, view)
        elif source.queue is None:
            events = client.subscribe(source.filter, **source.options)
            yield Reader(client, events, say, events, source.shows_removals)
        else:
            yield Reader(client, client.consume(source.queue), say)


def delete_durable(name: str, state_file: str | None, access: Access) -> None:
    """One that is in a state file needs no broker."""
    from contrada.client.driving.state_file import StateFile

    arguments.name("a durable name", name)
    if state_file is None:
        with contrada.connect_sync(access.urls, **access.options) as client:
            if not client.delete_durable(name):
                raise InputError(f"the cluster has no durable subscription {name!r} of this user")
        return
    if not os.path.exists(state_file):
        raise InputError(f"there is no state file {state_file}")
    with closing(StateFile(state_file)) as state:
        if not state.delete_cursor(name):
            raise InputError(f"{state_file} has no durable subscription {name!r}")
