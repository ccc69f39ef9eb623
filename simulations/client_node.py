"""The simulator's driver of the real client session."""

import random
from collections.abc import Callable, Iterable, Sequence

from contrada.client.core.backoff import Backoff
from contrada.client.core.clock import Clock
from contrada.client.core.session import Session
from contrada.protocol.frames import Frame
from contrada.protocol.instant import Instant
from contrada.protocol.priorities import NORMAL
from contrada.simulations.broker_node import WALL_AT_START
from contrada.simulations.network import Network
from contrada.simulations.wires import Wire

_HANDSHAKE_SECONDS = 8.0


class ClientNode:
    def __init__(
        self,
        network: Network,
        make_session: Callable[[Clock], Session],
        paths: Sequence[Sequence[str]],
        on_change: Callable[[object], None],
        skew: float = 0.0,
    ) -> None:
        """Each path leads to one of its brokers. `on_change` hears what the session changes."""
        self.wire: Wire | None = None
        self.skew = self._first_skew = skew
        """How far its wall clock is ahead. Changing this steps the clock."""
        self._network = network
        self._clock = network.clock
        self._on_change = on_change
        self.session = make_session(Clock(lambda: self.now, lambda: self.unstepped))
        self._rng = random.Random(self.session.outbox.send_queues[NORMAL].publisher)
        self._paths, self._redial = paths, Backoff(len(paths))
        self._connected_at = 0.0
        self._writer_awake = False
        self._dial()

    @property
    def unstepped(self) -> Instant:
        """The clock for deadlines, and the wall clock."""
        return Instant(WALL_AT_START + self._clock.now + self._first_skew, self.now.wall)

    @property
    def now(self) -> Instant:
        return Instant(self._clock.now, WALL_AT_START + self._clock.now + self.skew)

    @property
    def brokers(self) -> list[str]:
        return [path[-1] for path in self._paths]

    @property
    def is_cut_off(self) -> bool:
        """Whether faults now block its path to every one of its brokers."""
        return not any(map(self._network.is_open, self._paths))

    def wake_writer(self) -> None:
        """Call this after using the session. All that is done at one instant goes out together."""
        if not self._writer_awake:
            self._writer_awake = True
            self._clock.at(self._clock.now, self._write)

    def roam(self, paths: Sequence[Sequence[str]], silently: bool = False) -> None:
        """Move to other brokers. If silently, the old one is left with a half-open connection."""
        self._paths, self._redial = paths, Backoff(len(paths))
        if self.wire:
            self._network.sever(self.wire.connection, silently)
            self._tell(self.session.lose("it moved"))

    def start_from_first_path(self) -> None:
        """For its next dial. Losing a connection, even to `roam`, moves it on to the next path."""
        self._redial.broker = 0

    def on_frames(self, wire: Wire, arrived: list[Frame]) -> None:
        if ours := self._ours(wire):
            was_welcome = self.session.welcome
            self._tell(self.session.receive(arrived, self.now))
            if self.session.welcome and not was_welcome:
                self._clock.at(
                    self._clock.now + self.session.welcome.heartbeat_seconds, self._beat, ours
                )

    def on_closed(self, wire: Wire) -> None:
        if self._ours(wire):
            self._tell(self.session.lose("it was reset"))

    def _ours(self, wire: Wire) -> Wire | None:
        return self.wire if self.wire and self.wire.connection == wire.connection else None

    def _dial(self) -> None:
        if self.session.end:
            return
        self._connected_at = self._clock.now
        self.session.has_other_brokers = len(self._paths) > 1
        self.wire = self._network.connect(self, self._paths[self._redial.broker])
        if self.wire is None:
            self._dial_later()
            return
        self.session.connected()
        self.wake_writer()
        self._clock.at(self._clock.now + _HANDSHAKE_SECONDS, self._check_handshake, self.wire)

    def _dial_later(self) -> None:
        delay = self._redial.after_failure(self._clock.now - self._connected_at, self._rng.random())
        self._clock.at(self._clock.now + delay, self._dial)

    def _check_handshake(self, wire: Wire) -> None:
        if wire is self.wire and not self.session.welcome:
            self._connected_at = self._clock.now
            self._tell(self.session.lose("no answer"))

    def _beat(self, wire: Wire) -> None:
        if wire is self.wire and (welcome := self.session.welcome):
            self._clock.at(self._clock.now + welcome.heartbeat_seconds, self._beat, wire)
            self._tell(self.session.beat())

    def _tell(self, changed: Iterable[object]) -> None:
        for key in changed:
            self._on_change(key)
        if self.wire and self.session.lost:
            self.wire.close()
            self.wire = None
            self._dial_later()
        self.wake_writer()

    def _write(self) -> None:
        self._writer_awake = False
        for frame in self.session.take_frames(self.now):
            assert self.wire
            self.wire.send(frame)
