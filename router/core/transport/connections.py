"""The life of a connection: its opening, its heartbeats, and its end.

Silence is counted in our own heartbeats, not in seconds. A broker that was itself paused thus
reads what has arrived before it blames anyone.
"""

from dataclasses import dataclass
from functools import partial

from contrada.errors import ProtocolError
from contrada.protocol.frames import NEWEST_VERSION, OLDEST_VERSION, PLANNED, Goodbye, Welcome
from contrada.protocol.limits import (
    HEARTBEAT_SECONDS,
    MAX_FRAME_SIZE,
    MAX_HANDSHAKE_SIZE,
    MAX_REQUEST_SIZE,
    SILENT_BEATS,
)
from contrada.router.core.context import Context
from contrada.router.core.effects import Close
from contrada.router.core.scheduler import Signal, Task
from contrada.router.core.transport.access import Access
from contrada.router.core.transport.connection import Connection

STOPPING = "the broker is stopping"


@dataclass(slots=True)
class Closed(Signal):
    """A connection has ended, for whatever reason. `code` is that of its `Goodbye`, if any."""

    connection: Connection
    reason: str
    code: str


class Connections:
    def __init__(self, context: Context) -> None:
        self.by_number: dict[int, Connection] = {}
        self.access = Access(context.cluster, context.name)
        self._context = context
        context.scheduler.every(HEARTBEAT_SECONDS, self._beat_for_clients, punctual=True)

    def reload(self) -> None:
        """Take up the users of a new cluster file."""
        self.access = Access(self._context.cluster, self._context.name)

    def open(self, number: int, address: str, dialled: str | None) -> Connection:
        """It has no role until its handshake is over."""
        connection = self.by_number[number] = Connection(self._context, number, address, dialled)
        return connection

    def welcome(self, version: int, capabilities: list[str], heartbeat_seconds: float) -> Welcome:
        """The answer to an acceptable `Hello`."""
        context = self._context
        return Welcome(
            version,
            capabilities,
            context.cluster.name,
            context.name,
            heartbeat_seconds,
            context.limits.max_event_size,
            context.epoch,
            context.is_durable,
            clock=context.hybrid_time(),
        )

    def max_frame_size(self, connection: Connection) -> int:
        """The largest frame that the other side may now send."""
        if connection.dialled or connection.role == "link":
            return MAX_FRAME_SIZE
        if not connection.role:
            return MAX_HANDSHAKE_SIZE
        if connection.certified == self._context.name:
            return MAX_FRAME_SIZE  # A queue's dispatcher passes on what other origins took.
        return max(MAX_REQUEST_SIZE, self._context.limits.max_event_size + MAX_HANDSHAKE_SIZE)

    def in_order(self, connection: Connection, task: Task) -> None:
        """Run a task now, or after all that came from this connection before.

        To end a handshake harms no matching job, and so need not wait.
        """
        if self._context.scheduler.is_busy and (connection.role or connection.backlog):
            connection.backlog.add(task)
        else:
            task()

    # Heartbeats

    def keep_beating(self, connection: Connection, seconds: float) -> None:
        """Start a link's heartbeat, whose interval is its own."""
        scheduler = self._context.scheduler

        def beat() -> None:
            if not connection.closed:
                self._beat(connection, seconds, SILENT_BEATS)
                scheduler.after(seconds, beat, punctual=True)

        scheduler.after(seconds, beat, punctual=True)

    def _beat_for_clients(self) -> None:
        """One timer serves them all, and also the pending handshakes."""
        for connection in list(self.by_number.values()):
            if connection.role == "client":
                self._beat(connection, HEARTBEAT_SECONDS, self._context.tuning.client_silent_beats)
            elif not (connection.role or connection.dialled):
                self._beat(connection, HEARTBEAT_SECONDS, SILENT_BEATS)

    def _beat(self, connection: Connection, seconds: float, patience: int) -> None:
        # With a backlog, it may not be being read.
        connection.silent_beats = 0 if connection.backlog else connection.silent_beats + 1
        if connection.silent_beats > patience:
            awaited = "nothing was heard" if connection.role else "no handshake came"
            reason = f"{awaited} for {patience * seconds:g} s"
            self.in_order(connection, partial(self.cut_off, connection, "timeouts", reason))
        elif connection.role:
            connection.send_heartbeat()

    # Ending

    def on_protocol_error(self, connection: Connection, reason: str) -> None:
        self.cut_off(connection, "protocol_errors", reason)

    def cut_off(self, connection: Connection, counter: str, reason: str, code: str = "") -> None:
        """End a connection for a fault of the other side, and tell it why."""
        if connection.closed:
            return
        self._context.counters[counter] += 1
        if not (connection.dialled or connection.role == "link"):
            name = f"{connection.name!r} at " if connection.role else ""
            incident = (name, connection.address.rpartition(":")[0], reason)
            self._context.warn_once(incident, f"cut off {name}{connection.address}: {reason}")
        connection.send(Goodbye(reason, code))
        self.close(connection, reason)

    def dismiss(self, connection: Connection, reason: str) -> None:
        """End a connection because the operator wants it so."""
        connection.send(Goodbye(reason, PLANNED))
        self.close(connection, reason, PLANNED)

    def close(self, connection: Connection, reason: str, code: str = "") -> None:
        """End a connection, and send nothing more."""
        if self.by_number.pop(connection.number, None) is None:
            return
        connection.closed = True
        connection.backlog.clear()
        connection.clear()
        self._context.effects.append(Close(connection.number))
        self._context.emit(Closed(connection, reason, code))


def common_version(oldest: int, newest: int) -> int:
    """The newest protocol version that both sides speak."""
    version = min(newest, NEWEST_VERSION)
    if version < max(oldest, OLDEST_VERSION):
        raise ProtocolError(
            f"no protocol version in common: this broker speaks {OLDEST_VERSION} to "
            f"{NEWEST_VERSION}, and the other side {oldest} to {newest}: upgrade the older"
        )
    return version
