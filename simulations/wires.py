"""Connections in virtual time: frames arrive whole, in order, and after the links' delay."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from contrada.protocol import frames
from contrada.protocol.compression import CONTEXTS_OF_LINK
from contrada.protocol.fragments import Joiner
from contrada.protocol.frames import Frame
from contrada.protocol.wire import encode
from contrada.simulations.clock import Clock

_UNCOUNTED = {frames.Hello, frames.Welcome, frames.Heartbeat, frames.Goodbye}
_RECOVERY = {
    *(frames.Records, frames.Admit, frames.Interrupt),
    *(frames.Probe, frames.Reading, frames.Fetch, frames.Page),
}
_ITEMIZED = {
    *(frames.Events, frames.Deliver, frames.Publish),
    *(frames.Routes, frames.Subscribe, frames.MoreFilters),
    *(frames.Pull, frames.Pulled, *_RECOVERY),
}
# A subscription to totals causes all but the first for every window, even an empty one.
_NEVER_ENDING = {frames.Heartbeat, frames.Fold, frames.CancelFold, frames.Folded, frames.Totalled}
_SIGNS_OF_HEALING = {frames.Admit, frames.Page, frames.Pending, frames.Welcome}


@dataclass(eq=False, slots=True)
class Hop:
    """One direction of a link of the network, and what has crossed it."""

    delay_seconds: float
    bytes_per_second: float | None
    free_at: float = 0.0
    events: int = 0
    filters: int = 0
    advertisements: int = 0
    frames: int = 0
    bytes: int = 0
    replayed_events: int = 0
    recovery_bytes: int = 0
    mirror_bytes: int = 0


class Receiver(Protocol):
    def on_frames(self, wire: "Wire", arrived: list[Frame]) -> None: ...

    def on_closed(self, wire: "Wire") -> None: ...


class Traffic:
    """What all wires share."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.warming_up = False
        """While the cluster first forms, frames take no time and are not counted."""
        self.drops_records = False
        self.in_flight = 0
        """Frames on their way, except those that never stop coming."""
        self.disk_jobs = 0
        """Those that no broker has had the answer to yet."""
        self.last_healing = 0.0
        self.sizes: dict[int, int] = {}
        """Of the frames being handled, by identity: most are passed on as they are."""


class Wire:
    """One direction of a connection."""

    __slots__ = (
        "_group",
        "_group_arrives_at",
        "_has_bandwidth",
        "_joiner",
        "_receiver",
        "_sizes",
        "_traffic",
        "broken",
        "connection",
        "hops",
    )

    def __init__(
        self, traffic: Traffic, connection: int, hops: Sequence[Hop], receiver: Receiver
    ) -> None:
        self.connection = connection
        self.hops = hops
        self.broken = False
        self._has_bandwidth = any(hop.bytes_per_second for hop in hops)
        self._joiner = Joiner(CONTEXTS_OF_LINK)
        self._traffic = traffic
        self._receiver = receiver
        # Frames that arrive at one instant arrive together, as in one read from a socket.
        self._group: list[Frame] | None = None
        """The last such group, while it is on its way."""
        self._group_arrives_at = 0.0
        self._sizes: dict[int, int] = {}

    def send(self, frame: Frame) -> None:
        """Count a frame on each hop, and schedule its arrival."""
        traffic, whole, kind = self._traffic, frame, type(frame)
        if self.broken or (traffic.drops_records and kind is frames.Records):
            return
        if type(frame) is frames.Fragment:
            # What a frame holds is counted with its last fragment.
            kind = type(whole := self._joiner.join(frame, 0) or frame)
        time, identity, size = traffic.clock.now, id(frame), 0
        if self.hops and not traffic.warming_up:
            is_counted = kind not in _UNCOUNTED
            if is_counted or self._has_bandwidth:
                size = traffic.sizes.get(identity) or len(encode(frame))
            for hop in self.hops:
                if hop.bytes_per_second:
                    time = hop.free_at = max(time, hop.free_at) + size / hop.bytes_per_second
                time += hop.delay_seconds
                if is_counted:
                    hop.frames += 1
                    hop.bytes += size
                    if kind in _ITEMIZED:
                        _itemize(hop, whole, size)
        if kind in _SIGNS_OF_HEALING:
            traffic.last_healing = max(time, traffic.last_healing)
        if self._group and self._group_arrives_at == time:
            self._group.append(frame)
        else:
            self._group, self._group_arrives_at, self._sizes = [frame], time, {}
            traffic.clock.at(time, self._arrive, self._group, self._sizes)
        if kind not in _NEVER_ENDING and identity not in self._sizes:
            traffic.in_flight += 1
            self._sizes[identity] = size

    def close(self) -> None:
        """The receiver hears of it after all that was sent."""
        if not self.broken:
            time = self._traffic.clock.now + sum(hop.delay_seconds for hop in self.hops)
            last = self._group_arrives_at if self._group else time
            self._traffic.clock.at(max(time, last), self._receiver.on_closed, self)

    def sever(self, silently: bool) -> None:
        """Lose all that is on its way. Unless it is silent, the receiver sees a reset."""
        if not silently:
            self._traffic.clock.at(self._traffic.clock.now, self._receiver.on_closed, self)
        self.broken = True

    def _arrive(self, group: list[Frame], sizes: dict[int, int]) -> None:
        if group is self._group:
            self._group = None
        self._traffic.in_flight -= len(sizes)
        if not self.broken:
            self._traffic.sizes = sizes
            self._receiver.on_frames(self, group)
            self._traffic.sizes = {}


def _itemize(hop: Hop, frame: Frame, size: int) -> None:
    match frame:
        case frames.Events() | frames.Deliver() | frames.Publish():
            hop.events += len(frame.batch.contents.rows)
            return
        case frames.Routes():
            hop.filters += len(frame.subscriptions)
            hop.advertisements += len(frame.advertisements)
        case frames.Subscribe() | frames.MoreFilters():
            hop.filters += len(frame.filters)
        case frames.Pull() | frames.Pulled():
            hop.mirror_bytes += len(encode(frame))
        case frames.Page():
            rows = sum(part.rows for part in frame.parts)
            hop.events += rows
            hop.replayed_events += rows
    if type(frame) in _RECOVERY:
        hop.recovery_bytes += size
