"""The session, shared between the application and the connection.

Coroutines belong to the event loop. The plain methods may be called from any thread, which lets
the blocking client publish and read without a trip to the loop for each event.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from contrada.client.core.consuming import Share
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.core.requests import Request
from contrada.client.core.sending.rows import Marks
from contrada.client.core.session import Session
from contrada.client.driving.plug import Plug
from contrada.client.driving.waiting import Waiters
from contrada.errors import RefusedError, TimedOutError
from contrada.protocol import wire
from contrada.protocol.event import Event
from contrada.protocol.instant import Instant
from contrada.protocol.priorities import NORMAL, PRIORITIES

logger = logging.getLogger("contrada.client")

T = TypeVar("T")

# A task switch per event would cost more than the event. So a caller who never has to wait still
# lets other tasks run, but only this often.
_TURN_SECONDS = 0.002


def now() -> Instant:
    return Instant(time.monotonic(), time.time())


class Driver:
    def __init__(self, session: Session) -> None:
        self.session = session
        session.interest.clock = now
        session.subscribing.reply = partial(self.call, session.reply)
        self.plug: Plug | None = None
        self.call_in_loop: Callable[[Callable[[], None]], object] = lambda function: function()
        """Runs a function in the event loop's thread, and need not wait for it."""
        self._lock = threading.Lock()
        self._waiters = Waiters()
        self._writer_asleep = False
        self._turn_ends = 0.0
        self._checked_for_disk = ((0,) * len(PRIORITIES),) * 2
        """The events that the latest durable flush answered for lie between these."""
        self._warn_at_dropped = 1

    # For any thread

    def call(self, method: Callable[..., T], *arguments: object) -> T:
        """Call a method of the session, and see that what it has to say is sent."""
        with self._lock:
            result = method(*arguments)
        self._wake_writer()
        return result

    def publish(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        priority: int = NORMAL,
        marks: Marks | None = None,
    ) -> bool:
        """False if it must wait for room, and nothing was done."""
        session = self.session
        with self._lock:
            if not session.publish(event, payload, priority, marks):
                return False
        lane = session.outbox.lanes[priority]
        if self._writer_asleep:
            # A lone event goes at once. Those that follow it gather until the writer's turn.
            if lane.held == 1:
                self.transmit()
            else:
                self._wake_writer()
        if lane.dropped and (dropped := session.outbox.dropped) >= self._warn_at_dropped:
            self._warn_at_dropped = dropped * 10
            logger.warning("unacknowledged events were dropped: %d so far", dropped)
        return True

    def read(self, inbox: Inbox, many: bool) -> list[Event]:
        subscribing = self.session.subscribing
        with self._lock:
            if not many and (event := inbox.take_unpacked()) is not None:
                return [event]
            events = subscribing.read(inbox, many, time.monotonic())
            has_frames = subscribing.has_frames
        if has_frames:
            self._wake_writer()
        return events

    def transmit(self) -> None:
        """Send all that the session has ready, unless the socket is still busy."""
        outbox = self.session.outbox
        with self._lock:
            plug, refusal, expired = self.plug, outbox.refusal, outbox.expired
            if plug is None or plug.unsent:
                return
            if frames := self.session.take_frames(now()):
                plug.send(b"".join(map(wire.encode, frames)))
            refused = outbox.refusal is not refusal
        if plug.unsent:
            self._wake_writer()
        if refused:
            logger.error("%s", outbox.refusal)
        if refused or outbox.expired != expired:
            self.call_in_loop(lambda: self.wake(outbox))

    def _wake_writer(self) -> None:
        if self._writer_asleep and not self.session.end:
            self._writer_asleep = False
            self.call_in_loop(lambda: self.wake(self))

    # For the application, in the event loop

    @property
    def turn_is_over(self) -> bool:
        return time.monotonic() > self._turn_ends

    async def pass_turn(self) -> None:
        await anyio.lowlevel.checkpoint()
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    async def until(self, key: object, condition: Callable[[], object]) -> None:
        """Wait for a condition, which can only change when the session names `key` or ends."""
        while True:
            with self._lock:
                if condition():
                    return
            await self._waiters.wait(key)
            self._turn_ends = time.monotonic() + _TURN_SECONDS

    async def answer(self, request: Request) -> None:
        await self.until(request, lambda: request.answered)
        if request.error:
            raise request.error.with_traceback(None)

    async def readable(self, inbox: Inbox | Share, deadline: float | None) -> None:
        """`deadline` is by `time.monotonic`."""
        if deadline is None:
            await self.until(inbox, lambda: inbox.ready)
            return
        with anyio.move_on_after(deadline - time.monotonic()):
            await self.until(inbox, lambda: inbox.ready)
            # Another thread may take the event first. Then the caller just waits again.
            return
        if not inbox.ready:
            raise TimedOutError("no event came in time")

    async def room(self, priority: int) -> None:
        await self._outbox_reaches(lambda: not self.session.outbox.is_full(priority))

    async def flush(self, durable: bool = False) -> None:
        outbox = self.session.outbox
        goal = outbox.published
        self.call(outbox.retry)
        await self._outbox_reaches(lambda: outbox.has_acknowledged(goal))
        if durable:
            # Asking again, with nothing new published, gets the same answer.
            if goal > self._checked_for_disk[1]:
                self._checked_for_disk = self._checked_for_disk[1], goal
            firsts = self._checked_for_disk[0]
            if any(lane.last_volatile >= firsts[lane.priority] for lane in outbox.lanes):
                raise RefusedError(
                    "the events were published, but are only in memory: give the broker a data_dir"
                )

    async def _outbox_reaches(self, condition: Callable[[], bool]) -> None:
        session, outbox = self.session, self.session.outbox
        refusal = outbox.refusal
        await self.until(
            outbox, lambda: condition() or session.end or outbox.refusal is not refusal
        )
        with self._lock:
            error = None if condition() else session.end
        if error := error or (outbox.refusal if outbox.refusal is not refusal else None):
            raise error.with_traceback(None)

    # For the connection

    def wake(self, key: object) -> None:
        self._waiters.wake(key)

    def wake_all(self) -> None:
        self._waiters.wake_all()

    def tell(self, method: Callable[..., Iterable[object]], *arguments: object) -> None:
        """Give the session an input, and pass on what it changed."""
        with self._lock:
            changed = method(*arguments)
        for key in changed:
            if isinstance(key, NewGap):
                _report(key)
            else:
                self.wake(key)
        self.transmit()

    async def keep_writing(self, plug: Plug) -> None:
        while True:
            self._writer_asleep = True
            self.transmit()
            while plug.unsent:
                self._writer_asleep = False
                await plug.writable()
                with self._lock:
                    plug.send_unsent()
            await self.until(self, lambda: not self._writer_asleep)

    def unplug(self) -> Plug | None:
        """No thread will write to it any more."""
        with self._lock:
            plug, self.plug = self.plug, None
        return plug


def _report(news: NewGap) -> None:
    inbox, gap = news
    if gap.reason == "evicted":
        logger.warning("%s has dropped retained values for want of room", gap.origin)
    elif gap.end == gap.start + 1:
        logger.warning(
            "event %d of %s may have been missed (%s)", gap.start, gap.origin, gap.reason
        )
    else:
        span = f"from {gap.start} on" if gap.end is None else f"{gap.start} to {gap.end - 1}"
        logger.warning("events %s of %s may have been missed (%s)", span, gap.origin, gap.reason)
    if inbox.on_gap:
        try:
            inbox.on_gap(gap)
        except Exception:
            logger.exception("on_gap failed")
