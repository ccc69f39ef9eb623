"""A mirror's side: keeping a copy of a neighbour's log, and serving it while the origin cannot.

- While it is not being sent changes, it announces how far its copy goes. Every broker then reads
  that origin's streams from the greatest copy within reach (`Membership.server_of`).
- A copy never changes while it is served.
- A reader that it has nothing more for is told so, and keeps its place. That page is a fence only
  if the copy is known to have all that the origin acknowledged.
"""

from contrada.protocol.frames import IN_STATE, WHOLE, Extent, Fetch, Pull
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import LOW, stream_name
from contrada.router.core.clock import Timeline
from contrada.router.core.context import Context
from contrada.router.core.effects import OpenCopy, ReadExtent
from contrada.router.core.features.mirrors.transfer import DiskTasks, Puller, Supply, holds_all
from contrada.router.core.parts import Parts
from contrada.router.core.storage import History
from contrada.router.core.streams.log import Log
from contrada.router.core.transport.connection import Connection


class OriginsTime:
    """An origin's clock, carried on by ours from when it was last heard. That errs early."""

    def __init__(self, context: Context, history: History, elapsed_less_steady: int) -> None:
        self.clock = Timeline(history.segments)
        self._context, self._elapsed_less_steady = context, elapsed_less_steady

    def read_clock(self) -> int:
        elapsed = self._elapsed_less_steady + microseconds(self._context.now.steady)
        return self.clock.reading_at(elapsed)

    pin_time = read_clock

    def age_of(self, time: int) -> int:
        return self.clock.between(time, self.read_clock())


class Copy:
    def __init__(self, parts: Parts, disk: DiskTasks, origin: str) -> None:
        self.puller = Puller(parts.context, disk, origin, self.advance)
        self.is_complete = False
        """Whether it is served, and is known to have all that was acknowledged."""
        self._parts, self._context, self._disk, self._origin = parts, parts.context, disk, origin
        self._served: Extent | None = None
        """What it has been opened at, or is being."""
        self._supply: Supply | None = None
        self._is_wanted = True
        self._read_extent()

    @property
    def is_served(self) -> bool:
        return self._parts.feeds.serves(self._origin)

    def close(self) -> None:
        """Stop copying and serving."""
        if self._is_wanted:
            self._is_wanted, self._served = False, None
            if self._supply:
                self._supply.is_replaced = True
            self.puller.follow(None)
            self._parts.membership.announce_copy(self._origin, None)
            self._parts.feeds.serve_copy(self._origin, [])

    def advance(self) -> None:
        """Follow the connection to the origin, and what the other brokers have announced."""
        if not self._is_wanted:
            return
        parts, puller, origin = self._parts, self.puller, self._origin
        neighbour = parts.neighbours.by_name.get(origin)
        puller.follow(neighbour.connection if neighbour else None)
        is_still = not puller.has_heard and puller.extent and puller.extent.epoch
        extent = puller.extent if is_still else None
        parts.membership.announce_copy(origin, extent)
        if parts.membership.server_of(origin) != self._context.name:
            extent = None
        if extent != self._served:
            self._served, self.is_complete = extent, False
            parts.feeds.serve_copy(origin, [])
            if extent:
                self._open(extent)
        elif extent and self.is_served and self._holds_all(extent) != self.is_complete:
            self.is_complete = not self.is_complete
            parts.feeds.interrupt_origin(origin)

    def on_pull(self, connection: Connection, pull: Pull) -> None:
        """The origin has lost its log, and takes this copy."""
        if self._supply:
            self._supply.is_replaced = True
        supply = self._supply = Supply(self._disk, connection, pull)
        supply.read(self._context.tuning.tail_size // 4, lambda: supply.send(LOW, 0))

    def on_queues_cleared(self, connection: Connection) -> None:
        if (supply := self._supply) and supply.is_sent and supply.connection is connection:
            supply.send(LOW, 0)

    def is_ahead(self, fetch: Fetch) -> bool:
        """Whether its reader is ahead of this copy, or might be."""
        log, at = self._parts.feeds.logs[fetch.stream], fetch.position
        if at and at.epoch != IN_STATE:
            is_ahead = at > (log.epoch, log.head)
        elif max(fetch.running_epoch, fetch.first_epoch) > log.epoch:
            is_ahead = True
        elif at:
            # A partial copy's values may be of another time than its log.
            is_whole = self._served and self._served.wholeness == WHOLE
            is_ahead = not is_whole or (
                at.sequence > log.last_microseconds + 1 and not self.is_complete
            )
        else:
            since = self._parts.pages.with_exact_start(fetch).since_microseconds
            is_ahead = since > log.last_microseconds and not self.is_complete
        return is_ahead

    def _holds_all(self, extent: Extent) -> bool:
        broker = self._context.cluster.brokers[self._origin]
        awaited = {each.broker for each in broker.mirrors if each.wait}
        return holds_all(extent, self._parts.membership.copies_of(self._origin), awaited)

    def _read_extent(self) -> None:
        if self._is_wanted:
            self._disk.run(self._origin, ReadExtent(), self.puller.go_on_from, self._read_extent)

    def _open(self, extent: Extent) -> None:
        def serve(opened: tuple[list[History], int]) -> None:
            (histories, elapsed_less_wall), now = opened, self._context.now
            if self._served is not extent:
                return
            if (ahead := self.puller.elapsed_less_steady) is None:
                ahead = elapsed_less_wall + microseconds(now.wall) - microseconds(now.steady)
            time = OriginsTime(self._context, histories[0], ahead)
            logs = [Log(stream_name(self._origin, p), h, 0, time) for p, h in enumerate(histories)]
            self.is_complete = self._holds_all(extent)
            self._parts.feeds.serve_copy(self._origin, logs)

        if self._served is extent:
            self._disk.run(self._origin, OpenCopy(), serve, lambda: self._open(extent))
