"""One broker, as a state machine.

Each input takes something that happened and the time, and returns the effects to carry out.
`deadline` says when to call `tick`.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol.frames import Frame
from contrada.protocol.instant import Instant
from contrada.router.core.context import Context
from contrada.router.core.dispatch import handle
from contrada.router.core.drain import Drain
from contrada.router.core.effects import Close, Effect
from contrada.router.core.logs.log import Entry, Floor, History
from contrada.router.core.parts import Parts
from contrada.router.core.surveys import reports
from contrada.router.core.transport.ageing import older
from contrada.router.core.transport.connections import Connection
from contrada.topology.model import Cluster


class Router:
    def __init__(self, cluster: Cluster, name: str, histories: list[History], now: Instant) -> None:
        """There is a history for each priority."""
        self._context = Context(cluster, name, histories, now)
        self.parts = Parts(self._context, histories)
        self._connections = self.parts.connections
        self._turns = self._context.turns
        self._durable = histories[0].durable
        self._awaits_turn = False
        """Whether the next slice of routing changes does."""

    @property
    def deadline(self) -> float:
        """When `tick` is next due, on the steady clock."""
        is_busy = self.parts.propagation.busy or self._turns.is_busy
        return -math.inf if is_busy else self._context.next_timer

    def max_frame_size(self, connection: int) -> int:
        """The largest frame that a driver should now read from this connection."""
        known = self._connections.by_number.get(connection)
        return self._connections.max_frame_size(known) if known else 0

    def has_backlog(self, connection: int) -> bool:
        """Whether what came from it still waits. A driver should then not read much more."""
        known = self._connections.by_number.get(connection)
        return known is not None and bool(known.backlog)

    def status(self) -> dict[str, Any]:
        return reports.status(self.parts)

    # Inputs

    def connected(
        self, connection: int, address: str, now: Instant, dialled: str | None = None
    ) -> list[Effect]:
        """A connection was accepted, or made in answer to `Dial(dialled)`."""
        self._begin(now)
        peer = None if dialled is None else self.parts.peers.dialled(dialled)
        if dialled and not peer:
            return [Close(connection)]
        self._connections.open(connection, address, peer)
        return self._finish()

    def certified(self, connection: int, name: str | None) -> None:
        """Its TLS handshake is over, and showed a verified certificate with this name, or none."""
        if known := self._connections.by_number.get(connection):
            known.certified = name

    def lacks_room(self, connection: int, reason: str | None) -> None:
        """Why the driver cannot afford it, should it turn out to be a client."""
        if known := self._connections.by_number.get(connection):
            known.lack_of_room = reason

    def has_reserved_room(self, connection: int) -> bool:
        return self._connections.by_number[connection].has_reserved_room

    def has_admitted(self, connection: int) -> bool:
        known = self._connections.by_number.get(connection)
        return known is not None and known.party is not None

    def not_secured(self, connection: int, reason: str, now: Instant) -> list[Effect]:
        self._begin(now)
        if known := self._connections.by_number.get(connection):
            cut_off = partial(self._connections.cut_off, known, "handshakes_failed", reason)
            self._connections.in_turn(known, cut_off)
        return self._finish()

    def reconfigure(self, cluster: Cluster, now: Instant) -> list[Effect]:
        """The cluster's name and strategy must be as they were."""
        return self._in_turn(now, lambda: self.parts.reconfigure(cluster))

    def drain(self, now: Instant) -> list[Effect]:
        """Begin to stop. It ends with `Drained`."""
        return self._in_turn(now, Drain(self.parts).begin)

    def dial_failed(self, peer: str, reason: str, now: Instant) -> list[Effect]:
        self._begin(now)
        if known := self.parts.peers.dialled(peer):
            self.parts.peers.lose(known, reason)
        return self._finish()

    def disconnected(self, connection: int, reason: str, now: Instant) -> list[Effect]:
        self._begin(now)
        if known := self._connections.by_number.get(connection):
            self._connections.in_turn(known, partial(self._connections.close, known, reason))
        return self._finish()

    def received(self, connection: int, arrived: Iterable[Frame], now: Instant) -> list[Effect]:
        """Bytes came, which completed these frames, if any. `arrived` may raise ProtocolError."""
        connections = self._connections
        if (known := connections.by_number.get(connection)) is None:
            return []
        self._begin(now)
        if known.party:
            known.silent_beats = 0
        try:
            for frame in known.channel.whole_frames(arrived):
                if self._turns.is_busy and self._must_wait(known, frame):
                    known.backlog.add(partial(self._handle_late, known, frame, now.steady))
                    continue
                handle(self.parts, known, frame)
                if known.channel.closed:
                    break
        except ProtocolError as error:
            connections.in_turn(known, partial(connections.on_fault, known.channel, str(error)))
        return self._finish()

    def stored(self, floor: Floor, now: Instant) -> list[Effect]:
        return self._in_turn(now, lambda: self.parts.committing.popleft().stored(floor))

    def store_failed(self, reason: str, now: Instant) -> list[Effect]:
        return self._in_turn(now, lambda: self.parts.committing.popleft().store_failed(reason))

    def loaded(
        self, request: int, floor: Floor, entries: list[Entry], now: Instant
    ) -> list[Effect]:
        return self._in_turn(now, lambda: self.parts.pages.loaded(request, floor, entries))

    def tick(self, now: Instant) -> list[Effect]:
        self._begin(now)
        if self._turns.is_busy:
            self._turns.go_on(self._follow_up)
        self._context.run_timers()
        if self.parts.propagation.busy and not self._awaits_turn:
            self._awaits_turn = True
            self._turns.take(self._propagate)
        return self._finish()

    # Around each input

    def _must_wait(self, connection: Connection, frame: Frame) -> bool:
        """A busy router still shakes hands, or newcomers would take it for dead."""
        return bool(
            connection.party or connection.backlog or self.parts.greeter.may_displace(frame)
        )

    def _handle_late(self, connection: Connection, frame: Frame, since: float) -> None:
        handle(self.parts, connection, older(frame, self._context.now.steady - since))

    def _in_turn(self, now: Instant, action: Callable[[], None]) -> list[Effect]:
        self._begin(now)
        self._turns.take(action)
        return self._finish()

    def _begin(self, now: Instant) -> None:
        self._context.now = now
        self._turns.renew()

    def _finish(self) -> list[Effect]:
        # A long change goes on only at ticks, so that it does not slow every input down.
        if self.parts.propagation.fresh and not self._turns.is_busy:
            self.parts.propagation.work()
        if not self._turns.is_held:
            self._follow_up()
        effects = self._context.effects.copy()
        self._context.effects.clear()
        return effects

    def _propagate(self) -> None:
        self._awaits_turn = False
        self.parts.propagation.work()

    def _follow_up(self) -> None:
        """Do once what any number of frames may have called for."""
        parts = self.parts
        if parts.catch_up.due:
            parts.catch_up.ask()
        if parts.membership.news:
            parts.membership.flood()
        if self._context.hybrid_clock.take_jump():
            self._connections.tell_time()
        if self._durable:
            for origin in reversed(parts.origins):
                origin.commit()
