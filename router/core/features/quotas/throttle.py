"""Holding each user to its events and bytes a second.

- A user has a token bucket for each, which holds one second's worth. Only what is logged is paid
  for, so resends are free.
- A batch that the buckets cannot pay for is held here, with all behind it in its priority. It is
  not acknowledged, so its publisher stops within one window. The socket is still read, and so
  heartbeats and requests are not held up.
- Held batches go in small pieces, whenever no bucket is empty. A transaction or a large event goes
  whole, and leaves a debt.
- The next piece is that of the connection which has had the least (start-time fair queueing).
"""

import heapq
import math
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from contrada.covering.reserved import GROUP
from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Checkpoint, Frame, Publish, Unadvertise
from contrada.protocol.limits import WINDOW_SIZE
from contrada.protocol.priorities import PRIORITIES
from contrada.router.core.context import Context
from contrada.router.core.feature import Released
from contrada.router.core.sessions.clients import Client
from contrada.router.core.sessions.publishing import Published
from contrada.router.core.transport.ageing import older

_PIECE_SECONDS = 0.02
_PIECES_PER_TURN = 256
_PAUSE_SECONDS = 0.001
# A window of the smallest batches is about half as many, with their checkpoints.
_MAX_HELD_FRAMES = 250_000


class _Bucket:
    def __init__(self, rate: int, now: float) -> None:
        self.rate = rate
        self._tokens, self._filled_at = float(rate), now

    def tokens(self, now: float) -> float:
        return min(self.rate, self._tokens + (now - self._filled_at) * self.rate)

    def take(self, amount: int, now: float) -> None:
        self._tokens, self._filled_at = self.tokens(now) - amount, now


class _Lane:
    """What one connection has sent at one priority, with when each frame came."""

    def __init__(self) -> None:
        self.frames: deque[tuple[Frame, float]] = deque()
        self.size = 0
        self.rows_gone = 0
        """Of the first batch."""


class _Sender:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.lanes = [_Lane() for _ in PRIORITIES]
        self.served_seconds = 0.0
        """How much of its user's rate it has had. It saves up none while it is idle."""
        self.released_at = -math.inf

    @property
    def busy_lanes(self) -> list[_Lane]:
        """The most urgent last."""
        return [lane for lane in self.lanes if lane.frames]

    @property
    def next_costs(self) -> bool:
        """Whether its next frame has events."""
        return isinstance(self.busy_lanes[-1].frames[0][0], Publish)


class _Meter:
    """One user's. Its buckets are keyed as `_costs` is."""

    def __init__(self) -> None:
        self.buckets: dict[int, _Bucket] = {}
        self.waiting: list[tuple[float, int, _Sender]] = []
        self.served_seconds = 0.0
        self.timer: object = None
        self.slowed_since = 0.0


def _costs(batch: Batch) -> tuple[int, int]:
    return len(batch.contents.rows), len(batch.body)


class Throttle:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._meters: dict[str, _Meter] = {}
        self._senders: dict[Client, _Sender] = {}
        """Those that have ever had to wait."""
        self._slowed_seconds = dict[str, float]()
        self._turns = count()
        self._is_releasing = False
        self.reload()

    def reload(self) -> None:
        """Debts stand, and are paid off at the new rates."""
        cluster, now = self._context.cluster, self._context.now.steady
        for user in dict.fromkeys([*cluster.users, *self._meters]):
            quota, meter = cluster.quota_of(user), self._meters.pop(user, None) or _Meter()
            old, meter.buckets = meter.buckets, {}
            for at, rate in enumerate((quota.events_per_second, quota.bytes_per_second)):
                if rate:
                    bucket = meter.buckets[at] = old.get(at) or _Bucket(rate, now)
                    bucket.take(0, now)
                    bucket.rate = rate
            if meter.buckets or meter.waiting:
                self._meters[user] = meter
            if meter.waiting:
                self._release_after(0, user, meter)

    def status(self, user: str) -> dict[str, Any]:
        seconds, meter = self._slowed_seconds.get(user, 0.0), self._meters.get(user) or _Meter()
        if meter.waiting:
            seconds += self._context.now.steady - meter.slowed_since
        held = sum(sender.client.held_bytes for _, _, sender in meter.waiting)
        return {"slowed_seconds": round(seconds, 3), "held_bytes": held}

    def was_slowed(self, client: Client, seconds: float) -> bool:
        if (sender := self._senders.get(client)) is None:
            return False
        return bool(sender.busy_lanes) or self._context.now.steady - sender.released_at < seconds

    # Holding. Each returns whether it has kept the frame.

    def on_publish(self, client: Client, frame: Publish) -> bool:
        if (meter := self._meters.get(client.user.name)) is None or self._is_releasing:
            return False
        now, costs = self._context.now.steady, _costs(frame.batch)
        if not meter.waiting and all(b.tokens(now) >= costs[at] for at, b in meter.buckets.items()):
            return False
        sender = self._senders.get(client) or self._senders.setdefault(client, _Sender(client))
        lane = sender.lanes[frame.priority]
        # After a Nack, a new attempt's window comes behind what is left of the old one's.
        if lane.size > 2 * (WINDOW_SIZE + self._context.limits.max_event_size):
            raise ProtocolError("events kept coming past the window: wait for Taken")
        if not sender.busy_lanes:
            self._join(meter, sender)
        # Decoded, it would take many times the room.
        self._hold(lane, replace(frame, batch=Batch(frame.batch.body)))
        lane.size += len(frame.batch.body)
        client.held_bytes += len(frame.batch.body)
        return True

    def on_checkpoint(self, client: Client, frame: Checkpoint) -> bool:
        if (sender := self._senders.get(client)) is None or self._is_releasing:
            return False
        if (lane := sender.lanes[frame.priority]).frames:
            self._hold(lane, frame)
        return bool(lane.frames)

    def on_unadvertise(self, client: Client, frame: Unadvertise) -> bool:
        """It must not overtake the events that rely on the advertisement."""
        if (sender := self._senders.get(client)) is None or self._is_releasing:
            return False
        if lanes := sender.busy_lanes:
            self._hold(lanes[0], frame)
        return bool(lanes)

    def on_published(self, signal: Published) -> None:
        if meter := self._meters.get(signal.client.user.name):
            costs = _costs(signal.batch)
            for at, bucket in meter.buckets.items():
                bucket.take(costs[at], self._context.now.steady)

    def on_client_left(self, client: Client) -> None:
        """What was held is unacknowledged, and so will be sent again."""
        if sender := self._senders.pop(client, None):
            client.held_bytes = 0
            for lane in sender.lanes:
                lane.frames.clear()

    def _hold(self, lane: _Lane, frame: Frame) -> None:
        if len(lane.frames) == _MAX_HELD_FRAMES:
            raise ProtocolError("frames kept coming past the window: wait for Taken")
        lane.frames.append((frame, self._context.now.steady))

    def _join(self, meter: _Meter, sender: _Sender) -> None:
        if not meter.waiting:
            meter.slowed_since, user = self._context.now.steady, sender.client.user.name
            self._release_after(0, user, meter)
        sender.served_seconds = max(sender.served_seconds, meter.served_seconds)
        heapq.heappush(meter.waiting, (sender.served_seconds, next(self._turns), sender))

    # Releasing

    def _release_after(self, seconds: float, user: str, meter: _Meter) -> None:
        meter.timer = timer = object()
        self._context.scheduler.after(seconds, partial(self._release, user, meter, timer))

    def _release(self, user: str, meter: _Meter, timer: object) -> None:
        if timer is not meter.timer:
            return
        context, now = self._context, self._context.now.steady
        for _ in range(_PIECES_PER_TURN):
            while meter.waiting and not meter.waiting[0][2].busy_lanes:
                heapq.heappop(meter.waiting)
            if not meter.waiting or context.scheduler.is_matching:
                break
            debts = [-each.tokens(now) / each.rate for each in meter.buckets.values()]
            is_free = not meter.waiting[0][2].next_costs
            if (seconds := max(debts, default=-1.0)) >= 0 and not is_free:
                message = f"user {user!r} is over its rate, and is slowed (users.{user}.quota)"
                context.warn_once(message, message)
                self._release_after(seconds + _PIECE_SECONDS, user, meter)
                return
            place, _, sender = heapq.heappop(meter.waiting)
            meter.served_seconds = max(meter.served_seconds, place)
            self._is_releasing = True
            context.emit(Released(sender.client, _take(meter, sender, now)))
            context.scheduler.flush_signals()
            self._is_releasing = False
            if sender.busy_lanes:
                # A checkpoint goes ahead of all, as what it has waited for has gone.
                place = sender.served_seconds if sender.next_costs else -1.0
                heapq.heappush(meter.waiting, (place, next(self._turns), sender))
        if meter.waiting:
            self._release_after(_PAUSE_SECONDS, user, meter)
        else:
            seconds = self._slowed_seconds.get(user, 0.0) + now - meter.slowed_since
            self._slowed_seconds[user] = seconds


def _take(meter: _Meter, sender: _Sender, now: float) -> Frame:
    """Its next frame, or a piece of that."""
    lane, sender.released_at = sender.busy_lanes[-1], now
    frame, since = lane.frames[0]
    if not isinstance(frame, Publish):
        return lane.frames.popleft()[0]
    names, rows, _ = frame.batch.contents
    start, end, seconds = lane.rows_gone, len(rows), _seconds_for(meter, frame.batch)
    if seconds > _PIECE_SECONDS and GROUP not in names:
        end = min(end, start + math.ceil(len(rows) * _PIECE_SECONDS / seconds))
    lane.rows_gone = end % len(rows)
    if end == len(rows):
        lane.frames.popleft()
        lane.size -= len(frame.batch.body)
        sender.client.held_bytes -= len(frame.batch.body)
    piece = frame.batch.part(range(start, end))
    sender.served_seconds += _seconds_for(meter, piece)
    return older(replace(frame, number=frame.number + start, batch=piece), now - since)


def _seconds_for(meter: _Meter, batch: Batch) -> float:
    costs = _costs(batch)
    return max((costs[at] / bucket.rate for at, bucket in meter.buckets.items()), default=0.0)
