"""Stopping in good order, since this broker's log is about to go out of reach.

1. It takes no more events or connections, and finishes the commit under way.
2. Each client is sent away once it has taken all that this broker's log has for it.
3. Each link must take what was queued for it, and readers of the log must have fallen silent.
"""

from collections.abc import Iterator

from contrada.router.core.clients import Client
from contrada.router.core.connections import STOPPING, Connection
from contrada.router.core.effects import Drained
from contrada.router.core.parts import Parts

_STEP_SECONDS = 0.02
# Longer than a far reader takes between two fetches.
_QUIET_SECONDS = 0.5


class Drain:
    """Its steps are generators, which yield for as long as they must wait."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._context = context = parts.context
        self._deadline = context.now.steady + context.limits.drain_timeout
        self._steps = self._run()

    def begin(self) -> None:
        self._context.draining = True
        self._step()

    def _step(self) -> None:
        context = self._context
        if _is_waiting(self._steps):
            if context.now.steady < self._deadline:
                context.after(_STEP_SECONDS, self._step)
                return
            context.log(
                "warning",
                f"stopping after {context.limits.drain_timeout:g} s, though some readers are "
                "still behind (limits.drain_timeout)",
            )
        for connection in list(self._parts.connections.by_number.values()):
            self._parts.connections.send_away(connection, STOPPING)
        context.effects.append(Drained())

    def _run(self) -> Iterator[None]:
        parts, context = self._parts, self._context
        while parts.origin.is_committing:
            yield
        waits = [self._release(each) for each in parts.connections.by_number.values() if each.party]
        while waits := list(filter(_is_waiting, waits)):
            yield
        while context.now.steady - parts.streams.pages.last_fetched_at < _QUIET_SECONDS:
            yield
        # The last pages may still be queued.
        for connection in list(parts.connections.by_number.values()):
            yield from connection.channel.hand_over() if connection.party else ()

    def _release(self, connection: Connection) -> Iterator[None]:
        party, channel = connection.party, connection.channel
        feed = self._parts.streams.feeds.get(self._context.name)
        if feed and isinstance(party, Client):
            while not feed.behind.keys().isdisjoint(party.subscriptions.values()):
                yield
        yield from channel.hand_over()
        if isinstance(party, Client) and not channel.closed:
            self._parts.connections.send_away(connection, STOPPING)


def _is_waiting(steps: Iterator[None]) -> bool:
    return next(steps, True) is None
