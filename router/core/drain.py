"""Stopping in good order, since this broker's log is about to go out of reach.

1. It takes no more events or clients, and finishes the commit under way. If it has no disk, and
   took events while a link was down, that link gets time to be redialled.
2. It surveys the cluster until no subscription anywhere is behind on a broker that is stopping,
   be that this one or one whose events may have to pass through it. The survey keeps its place
   among the events, so one round brings in all that was on its way here, and the next follows it
   out. Hence two rounds in a row must find nobody behind.
3. Meanwhile each client is dismissed once it has taken all that those brokers have for it. The
   rounds go on until the last has left.
4. Each link must take what was queued for it.
"""

import math
from collections.abc import Iterator
from typing import Any

from contrada.protocol.frames import Report, Survey
from contrada.router.core.effects import Drained
from contrada.router.core.overlay.neighbours import LONGEST_REDIAL_SECONDS
from contrada.router.core.overlay.surveys import Poll
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client
from contrada.router.core.transport.connections import STOPPING

DRAIN = "drain"
"""The topic of its survey."""

_STEP_SECONDS = 0.02
_STEPS_BETWEEN_ROUNDS = 5
# Brokers that are told to stop together do not all hear of it in the same instant.
_SKEW_SECONDS = 0.5
_RELINK_SECONDS = LONGEST_REDIAL_SECONDS + 1


def drain_facts(parts: Parts) -> dict[str, Any]:
    """This broker's answer to the survey: whether it is stopping, and whom it still reads from."""
    # Ahead of the survey, so that those who have had all of a stopping origin's events know it.
    parts.feeds.send_marks()
    behind = [stream.feed.origin for stream in parts.readers if stream.behind or stream.waiting]
    return {"draining": parts.context.draining, "behind": behind}


class _Round:
    """The answers to one survey."""

    def __init__(self) -> None:
        self.is_over = False
        self.stopping: set[str] = set()
        self.awaited: set[str] = set()
        """The origins that some subscription is behind on."""

    def hear(self, report: Report) -> None:
        match report.facts:
            case {"draining": draining, "behind": list(behind)}:
                self.stopping.update([report.broker] if draining else [])
                self.awaited.update(map(str, behind))

    def end(self) -> None:
        self.is_over = True


class Draining:
    """Its steps are generators, which yield for as long as they must wait."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._context = parts.context
        self._deadline = math.inf
        self._stopping: set[str] = set()
        """As of the last round, so this broker at least. Empty until the first is over.

        Early on it includes each origin that is awaited, as that may yet be told to stop.
        """
        self._steps = self._run()

    def begin(self) -> None:
        """Unless it has begun. The effect `Drained` follows, within `limits.drain_timeout`."""
        context = self._context
        if not context.draining:
            context.draining = True
            self._parts.holding.release_all()
            self._deadline = context.now.steady + context.limits.drain_timeout
            self._step()

    def _step(self) -> None:
        context = self._context
        if _is_waiting(self._steps):
            if context.now.steady < self._deadline:
                context.scheduler.after(_STEP_SECONDS, self._step)
                return
            context.log(
                "warning",
                f"stopping after {context.limits.drain_timeout:g} s, though some readers are "
                "still behind (limits.drain_timeout)",
            )
        context.takes_links = False
        for connection in list(self._parts.connections.by_number.values()):
            self._parts.connections.dismiss(connection, STOPPING)
        context.effects.append(Drained())

    def _run(self) -> Iterator[None]:
        parts = self._parts
        while any(w.committing for w in parts.writers) and not parts.publishing.lack_of_mirror:
            yield
        parts.membership.announce_end([log.head for log in parts.logs.values()])
        waits = [self._survey_until_clear(), *map(self._release, parts.clients)]
        while waits := list(filter(_is_waiting, waits)):
            yield
        waits = [each.flush() for each in parts.connections.by_number.values() if each.role]
        while waits := list(filter(_is_waiting, waits)):
            yield

    def _await_links(self) -> Iterator[None]:
        parts, context = self._parts, self._context
        log = max(parts.logs.values(), key=lambda each: each.last_microseconds)
        began = context.now.steady
        last_event_at = began - context.age_of(log.last_microseconds) / 1e6
        missed_some = [
            name
            for name, each in parts.neighbours.by_name.items()
            if log.head and not context.is_durable
            if not each.drops or each.drops[-1] <= last_event_at + 1e-6
        ]
        while apart := [
            name
            for name in missed_some
            if not parts.propagation.is_ready(parts.neighbours.next_hop(name))
        ]:
            if context.now.steady > began + _RELINK_SECONDS:
                fate = "events published since it went down may be lost"
                context.log("warning", f"stopping with no link to {', '.join(apart)}: {fate}")
                break
            yield
        context.takes_links = False

    def _survey_until_clear(self) -> Iterator[None]:
        yield from self._await_links()
        parts, clear_rounds = self._parts, 0
        all_have_heard_at = self._context.now.steady + _SKEW_SECONDS
        while clear_rounds < 2 or parts.clients:
            answers = _Round()
            is_early = self._context.now.steady < all_have_heard_at
            poll = Poll(answers.hear, answers.end)
            parts.surveys.answer(poll, Survey(0, DRAIN, 0), drain_facts(parts), behind_events=True)
            while not answers.is_over:
                yield
            self._stopping = answers.stopping | (answers.awaited if is_early else set())
            clear_rounds = clear_rounds + 1 if self._stopping.isdisjoint(answers.awaited) else 0
            if not clear_rounds or (clear_rounds > 1 and parts.clients):
                yield from [None] * _STEPS_BETWEEN_ROUNDS

    def _release(self, client: Client) -> Iterator[None]:
        while True:
            while self._is_owed_events(client):
                yield
            self._parts.delivery.flush(client.subscriptions.values())
            self._move_cursors(client)
            yield from client.connection.flush()
            # Meanwhile it may have stalled, or another broker may have begun to stop.
            if not self._is_owed_events(client):
                break
        self._parts.connections.dismiss(client.connection, STOPPING)

    def _move_cursors(self, client: Client) -> None:
        """Past the last events, which it may not have wanted. Or it would later fear a gap."""
        active = [each for each in client.subscriptions.values() if each.active]
        for stream in self._parts.readers:
            if stream.is_fenced:
                live = filter(stream.is_live, active)
                self._parts.delivery.progress(stream.feed.stream, stream.feed.position, live)

    def _is_owed_events(self, client: Client) -> bool:
        if not self._stopping:
            return bool(client.subscriptions)
        streams = [each for each in self._parts.readers if each.feed.origin in self._stopping]
        return not all(s.is_live(each) for s in streams for each in client.subscriptions.values())


def _is_waiting(steps: Iterator[None]) -> bool:
    return next(steps, True) is None
