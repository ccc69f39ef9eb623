"""One broker, as a state machine.

A driver calls `step` with something that has happened and the time, and carries out the effects
that it returns, in order. It steps with `Tick` when `deadline` has come. The router does no I/O,
reads no clock and draws no random numbers, so sockets, the simulator and tests can all drive it.

Inside, calls go only down the layers (`parts.py`). What goes up is a signal: a value that a part
emits, and that `dispatch.py` hands on once the part has returned.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar, cast

from contrada.errors import ProtocolError
from contrada.protocol.frames import Frame
from contrada.protocol.instant import Instant
from contrada.router.core import inputs
from contrada.router.core.context import Context
from contrada.router.core.dispatch import Dispatch
from contrada.router.core.drain import Draining
from contrada.router.core.effects import Effect
from contrada.router.core.feature import Feature
from contrada.router.core.features import FEATURES
from contrada.router.core.parts import Parts
from contrada.router.core.queries.status import status
from contrada.router.core.scheduler import Scheduler, Signal
from contrada.router.core.storage import History
from contrada.router.core.transport.ageing import older
from contrada.router.core.transport.connection import Connection
from contrada.router.core.tuning import DEFAULT_TUNING, Tuning
from contrada.topology.model import Cluster

F = TypeVar("F", bound=Feature)


class Router:
    def __init__(
        self,
        cluster: Cluster,
        name: str,
        histories: list[History],
        now: Instant,
        tuning: Tuning = DEFAULT_TUNING,
        features: Iterable[type[Feature]] = FEATURES,
    ) -> None:
        """There is a history for each priority."""
        self._scheduler = Scheduler(tuning, now.steady, self._on_signal)
        self._context = Context(cluster, name, histories, now, tuning, self._scheduler)
        self.parts = Parts(self._context, histories)
        self._features = {kind: kind(self.parts) for kind in features}
        self._dispatch = Dispatch(self.parts, list(self._features.values()))
        self._scheduler.flush_signals()

    @property
    def deadline(self) -> float:
        """When `Tick` is next due, on the steady clock."""
        return self._scheduler.deadline

    def step(self, input: inputs.Input, now: Instant) -> list[Effect]:
        """Take one input, and return what the driver must now do."""
        self._context.now = now
        self._scheduler.begin_input(now.steady)
        self._take(input)
        self._scheduler.end_input()
        if not self._scheduler.is_matching:
            self._follow_up()
            self._scheduler.flush_signals()
        effects = self._context.effects.copy()
        self._context.effects.clear()
        return effects

    def status(self) -> dict[str, Any]:
        """This broker's own part of the cluster's status."""
        return status(self.parts, list(self._features.values()))

    def feature(self, kind: type[F]) -> F:
        """For the gateway that belongs to it."""
        return cast(F, self._features[kind])

    def _take(self, input: inputs.Input) -> None:
        parts, run = self.parts, self._scheduler.run
        connections = parts.connections
        match input:
            case inputs.Received():
                if known := connections.by_number.get(input.connection):
                    known.lack_of_room = input.lack_of_room
                    self._receive(known, input.frames)
            case inputs.Tick():
                self._scheduler.tick(self._follow_up)
            case (
                inputs.Stored()
                | inputs.Copied()
                | inputs.CopyClosed()
                | inputs.Save()
                | inputs.QueueManaged()
            ):
                run(partial(self._scheduler.emit, input))
            case inputs.StoreFailed(priority, reason):
                run(partial(parts.writers[priority].on_store_failed, reason))
            case inputs.Loaded(request, floor, entries):
                run(partial(parts.pages.on_loaded, request, floor, entries))
            case inputs.Connected(number, address, None, protocol):
                connections.open(number, address, None).protocol = protocol
            case inputs.Connected(number, address, str(neighbour)):
                parts.handshake.on_dialled(number, address, neighbour)
            case inputs.DialFailed(neighbour, reason):
                parts.handshake.on_dial_failed(neighbour, reason)
            case inputs.Certified(number, name) if known := connections.by_number.get(number):
                known.certified = name
            case inputs.HandshakeFailed(number, why) if known := connections.by_number.get(number):
                cut_off = partial(connections.cut_off, known, "handshakes_failed", why)
                connections.in_order(known, cut_off)
            case inputs.Disconnected(number, why) if known := connections.by_number.get(number):
                connections.in_order(known, partial(connections.close, known, why))
            case inputs.Reload() | inputs.Heard():
                run(partial(self._scheduler.emit, input))
            case inputs.Drain():
                run(Draining(parts).begin)

    def _receive(self, connection: Connection, arrived: Iterable[Frame]) -> None:
        connections = self.parts.connections
        if connection.role:
            connection.silent_beats = 0
        try:
            for frame in connection.reassemble(arrived):
                if self._scheduler.is_busy and self._must_wait(connection, frame):
                    since = self._context.now.steady
                    connection.backlog.add(partial(self._handle_late, connection, frame, since))
                    continue
                self._dispatch.on_frame(connection, frame)
                if connection.closed:
                    break
        except ProtocolError as error:
            fault = partial(connections.on_protocol_error, connection, str(error))
            connections.in_order(connection, fault)

    def _must_wait(self, connection: Connection, frame: Frame) -> bool:
        """A busy router still shakes hands, or newcomers would take it for dead."""
        is_behind = connection.role or connection.backlog
        return bool(is_behind or self.parts.handshake.may_displace(frame))

    def _handle_late(self, connection: Connection, frame: Frame, since: float) -> None:
        self._dispatch.on_frame(connection, older(frame, self._context.now.steady - since))

    def _on_signal(self, signal: Signal) -> None:
        self._dispatch.on_signal(signal)

    def _follow_up(self) -> None:
        """Do once what any number of frames may have called for."""
        parts = self.parts
        parts.readers.report_starts()
        parts.catch_up.send_requests()
        parts.waiting.send_requests()
        parts.membership.flood()
        if self._context.hybrid_clock.take_jump():
            parts.neighbours.send_heartbeats()
        if self._context.is_durable:
            for writer in reversed(parts.writers):
                writer.commit()
