"""The session, shared between the application and the connection.

Coroutines belong to the event loop. The plain methods may be called from any thread, which lets
the blocking client publish and read without a trip to the loop for each event.

A signal handler or a finalizer may call in while its own thread holds the lock, with the session
half changed. What it publishes is *deferred* until the lock is next taken. Other calls are refused.
"""

import asyncio
import copy
import logging
import operator
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, NoReturn, TypeVar

import anyio
import anyio.lowlevel

from contrada.client.core.backchannel import Backchannel
from contrada.client.core.consuming import ConsumerState
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.core.requests import Request
from contrada.client.core.sending.outbox import RESERVE, Shortcut
from contrada.client.core.sending.rows import RowEncoder
from contrada.client.core.session import Session
from contrada.client.driving import clock
from contrada.client.driving.client_socket import ClientSocket
from contrada.client.driving.clock import now
from contrada.client.driving.waiting import Waiters, move_on_at
from contrada.client.driving.warnings import report_gap, report_keyless
from contrada.covering.reserved import GIVEN_ID
from contrada.errors import (
    BufferFullError,
    Error,
    EventError,
    InputError,
    RefusedError,
    TimedOutError,
)
from contrada.protocol import values, wire
from contrada.protocol.event import Event
from contrada.protocol.priorities import NORMAL, PRIORITIES
from contrada.protocol.values import Reserved

logger = logging.getLogger("contrada.client")

T = TypeVar("T")

# A task switch per event would cost more than the event. So a caller who never has to wait still
# lets other tasks run, but only this often, as Python does for threads.
_YIELD_SECONDS = 0.005
_LINGER_SECONDS = 0.002
# A run of events holds up the connection, so large ones must end it early.
_BYTES_PER_RUN = 256 * 1024
_EVENTS_PER_STRIDE = 16


class _ParentsLock:
    """Every use of the session takes the lock, so in a forked child this refuses them all."""

    def __enter__(self, *_: object) -> NoReturn:
        raise InputError(
            "this was opened before the fork, and belongs to the parent process: open another in "
            "the child. Only a connect_sync client itself carries over"
        )

    __exit__ = __call__ = __enter__


class Driver:
    def __init__(self, session: Session, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """`loop` is given if it runs in another thread than the application."""
        self.session = session
        self.backchannel = Backchannel(self.call, partial(self.call, session.reply))
        self.sock: ClientSocket | None = None
        self._call_in_loop: Callable[[Callable[[], None]], object] = (
            loop.call_soon_threadsafe if loop else operator.call
        )
        self.has_own_thread = loop is not None
        self._own_loop, self._is_lingering = loop, False
        self.is_inherited = False
        self.is_traced = False
        """Whether `publish` makes OpenTelemetry spans."""
        # Only this kind of lock knows its owner. It is never taken twice.
        self._lock: Any = threading.RLock()
        self._holds_lock: Callable[[], bool] = self._lock._is_owned  # type: ignore[attr-defined]
        self._deferred: deque[tuple[int, Callable[[], bool]]] = deque()
        self._waiters = Waiters(loop)
        self.change_of = self._waiters.wait
        """Awaits the next time that the session names a key, or ends."""
        self._writer_asleep = False
        self.yield_at = 0.0
        """When a task that has not had to wait must next let others run."""
        self._was_told = False
        self._usual = session.outbox.send_queues[NORMAL]
        self._shortcut: Shortcut | None = None
        """Open from a publish that has woken the writer, until any other use of the session."""
        self._checked_for_disk = ((0,) * len(PRIORITIES),) * 2
        """The events that the latest durable flush answered for lie between these."""
        self._warn_at_dropped = 1

    # For any thread

    @property
    def is_reentered(self) -> bool:
        return not self.is_inherited and self._holds_lock()

    def check_caller(self) -> None:
        if self._holds_lock():
            raise InputError(
                "this interrupted the client in its own thread, as a signal handler can, and would "
                "wait for itself: only publish here, and do the rest after the handler. Leaving "
                "the client's block flushes, and so does the program's exit"
            )

    def disown(self) -> None:
        """In a forked child: leave the connection and the state file to the parent."""
        self.is_inherited, self.yield_at = True, 0.0
        self._lock = self._holds_lock = _ParentsLock()
        # Or the broker would not notice the parent's death.
        if self.sock:
            self.sock.close()

    def call(self, method: Callable[..., T], *arguments: object) -> T:
        """Call a method of the session, and see that what it has to say is sent."""
        result = self.call_quietly(method, *arguments)
        self._wake_writer()
        return result

    def call_unhurried(self, method: Callable[..., object], *arguments: object) -> None:
        """As `call`, but the loop's thread is woken only once for all such calls of a moment."""
        self.call_quietly(method, *arguments)
        if self._own_loop is None:
            self._wake_writer()
        elif not (self._is_lingering or self.session.end):
            self._is_lingering = True
            loop = self._own_loop
            loop.call_soon_threadsafe(loop.call_later, _LINGER_SECONDS, self._end_lingering)

    def _end_lingering(self) -> None:
        self._is_lingering = False
        self.transmit()

    def call_quietly(self, method: Callable[..., T], *arguments: object) -> T:
        """As `call`, for a caller who will `transmit`."""
        self.check_caller()
        with self._lock:
            self._shortcut = None
            if self._deferred:
                self._take_deferred()
            return method(*arguments)

    def subscribe(self, filters: list[str], spec: SubscriptionSpec) -> tuple[Inbox, Request]:
        return self.call(self.session.subscribe, filters, spec, now(), self.backchannel)

    def publish(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        priority: int = NORMAL,
        reserved: Reserved | None = None,
    ) -> str | None:
        """The event's id. None if it must wait for room, and nothing was done."""
        session, queue = self.session, self.session.outbox.send_queues[priority]
        if self._holds_lock():
            return self.publish_at_once(event, payload, priority, reserved)
        with self._lock:
            if self._deferred:
                self._take_deferred()
            number = queue.published
            if not session.publish(event, payload, priority, reserved):
                return None
            # One that was quenched has no number.
            id = f"{queue.id_prefix}{number}" if queue.published > number else secrets.token_hex(8)
            if queue.held > 1 and priority == NORMAL and payload is None and not reserved:
                self._shortcut = session.shortcut(NORMAL)
                # Only afterwards, as a signal handler may have deferred an event meanwhile.
                if self._deferred:
                    self._shortcut = None
        if self._writer_asleep:
            # A lone event goes at once. Those that follow it gather until the writer's turn.
            if queue.held == 1:
                self.transmit()
            else:
                self._wake_writer()
        if queue.dropped and (dropped := session.outbox.dropped) >= self._warn_at_dropped:
            self._warn_at_dropped = dropped * 10
            logger.warning("unacknowledged events were dropped: %d so far", dropped)
        return str(reserved.get(GIVEN_ID, id)) if reserved else id

    def publish_at_once(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        priority: int,
        reserved: Reserved | None,
    ) -> str:
        """As `add_at_once`. The event's number is not known yet, so it is given an id."""
        reserved = {GIVEN_ID: secrets.token_hex(16), **(reserved or {})}
        RowEncoder().encode(event, reserved)
        payload = None if payload is None else values.payload(payload)
        event = copy.deepcopy(dict(event))
        self.add_at_once(
            priority, partial(self.session.publish, event, payload, priority, reserved)
        )
        return str(reserved[GIVEN_ID])

    def publish_usual(self, event: object) -> str | None:
        """As `publish` with no options, amid a burst. None if it must go that way instead."""
        if self._holds_lock():
            return None
        with self._lock:
            if (add := self._shortcut) is None or not add(event):
                return None
            return f"{self._usual.id_prefix}{self._usual.published - 1}"

    def publish_run(self, events: Sequence[object], priority: int) -> int:
        """The same for the first of many events, at any time. Returns how many it has taken."""

        def add_all() -> int:
            before, enough = queue.published, queue.held_bytes + _BYTES_PER_RUN
            if shortcut := self.session.shortcut(priority):
                with suppress(EventError):  # `publish` will say it again.
                    for at in range(0, len(events), _EVENTS_PER_STRIDE):
                        stride = events[at : at + _EVENTS_PER_STRIDE]
                        if not all(map(shortcut, stride)) or queue.held_bytes > enough:
                            break
            return queue.published - before

        queue = self.session.outbox.send_queues[priority]
        return 0 if self._holds_lock() else self.call(add_all)

    def add_at_once(self, priority: int, add: Callable[[], bool]) -> None:
        """Publish for a caller who cannot wait, for room or for the lock."""
        if not self._holds_lock():
            self.call(self._add_from_reserve, add)
        elif self.session.end:
            raise self.session.end.with_traceback(None)
        elif len(self._deferred) >= RESERVE:
            raise _no_reserve()
        else:
            self._deferred.append((priority, add))
            self._shortcut = None
            self._call_in_loop(lambda: self.call(lambda: None))

    def _add_from_reserve(self, add: Callable[[], bool]) -> None:
        outbox = self.session.outbox
        try:
            outbox.uses_reserve = True
            if not add():
                raise _no_reserve()
        finally:
            outbox.uses_reserve = False

    def _take_deferred(self) -> None:
        outbox = self.session.outbox
        # A log handler may defer more meanwhile.
        for _ in range(len(self._deferred)):
            priority, add = self._deferred.popleft()
            try:
                self._add_from_reserve(add)
            except Error as error:
                outbox.send_queues[priority].dropped += 1
                outbox.refusal = RefusedError(f"an event from a handler was dropped: {error}")
                logger.error("%s", outbox.refusal)

    def read(self, inbox: Inbox, many: bool) -> list[Event]:
        subscribing = self.session.subscribing
        if self._holds_lock():
            self.check_caller()
        with self._lock:
            if inbox.unpacked and inbox.is_plain and not many:
                return [inbox.unpacked.pop()]
            events = subscribing.read(inbox, many, clock.steady())
            has_frames = subscribing.has_frames
        if has_frames:
            self._wake_writer()
        if inbox.spec.conflation and not inbox.has_warned and (lacking := inbox.lacking):
            inbox.has_warned = True
            report_keyless("latest_by", *lacking, "are all delivered")
        return events

    def transmit(self) -> None:
        """Send all that the session has ready, unless the socket is still busy."""
        outbox = self.session.outbox
        with self._lock:
            self._shortcut = None
            sock, refusal, expired = self.sock, outbox.refusal, outbox.expired
            if sock is None or sock.unsent:
                return
            if frames := self.session.take_frames(now()):
                sock.send(b"".join(map(wire.encode, frames)))
            refused = outbox.refusal is not refusal
        if sock.unsent:
            self._wake_writer()
        if refused:
            logger.error("%s", outbox.refusal)
        if refused or outbox.expired != expired:
            self._call_in_loop(lambda: self.wake(outbox))

    def _wake_writer(self) -> None:
        if self._writer_asleep and not self.session.end:
            self._writer_asleep = False
            self._call_in_loop(lambda: self.wake(self))

    # For the application, in the event loop

    @property
    def should_yield(self) -> bool:
        return monotonic() > self.yield_at

    async def yield_now(self) -> None:
        await anyio.lowlevel.checkpoint()
        self.yield_at, self._was_told = monotonic() + _YIELD_SECONDS, False

    def skips_yield(self) -> bool:
        """Whether the loop has plainly run since the last yield. A lone event then goes at once."""
        if was_told := self._was_told:
            self.yield_at, self._was_told = monotonic() + _YIELD_SECONDS, False
        return was_told

    async def until(self, key: object, condition: Callable[[], object]) -> None:
        """Wait for a condition, which can only change when the session names `key` or ends."""
        while True:
            with self._lock:
                if condition():
                    return
            await self.change_of(key)
            self.note_pause()

    def note_pause(self) -> None:
        """The calling task has had to wait, so others have run."""
        self.yield_at = monotonic() + _YIELD_SECONDS

    async def answer(self, request: Request) -> None:
        # As `until`, with fewer objects for the collector: a million requests may wait at once.
        while True:
            with self._lock:
                if request.answered:
                    break
            await self.change_of(request)
            self.note_pause()
        if request.error:
            raise request.error.with_traceback(None)

    async def readable(self, inbox: Inbox | ConsumerState, deadline: float | None) -> None:
        """Wait until there is something to read, or raise TimedOutError."""
        if deadline is None:
            await self.until(inbox, lambda: inbox.ready)
            return
        with move_on_at(deadline):
            await self.until(inbox, lambda: inbox.ready)
            # Another thread may take the event first. Then the caller just waits again.
            return
        if not inbox.ready:
            raise TimedOutError("no event came in time")

    async def room(self, priority: int) -> None:
        await self._outbox_reaches(lambda: not self.session.outbox.is_full(priority))

    async def flush(self, durable: bool = False) -> None:
        outbox, consuming = self.session.outbox, self.session.consuming
        self.call(outbox.retry)
        goal = outbox.published
        asked = [(each.outcomes, each.outcomes.count) for each in [*consuming.consumers.values()]]
        # A signal handler may have interrupted the thread that was about to do this.
        self.wake(self)
        await self._outbox_reaches(
            lambda: outbox.has_acknowledged(goal) and all(each.has_answers(n) for each, n in asked)
        )
        if durable:
            if consuming.was_volatile:
                consuming.was_volatile = False
                raise RefusedError(
                    "a queue has the events only in memory: give its broker a data_dir"
                )
            # Asking again, with nothing new published, gets the same answer.
            if goal > self._checked_for_disk[1]:
                self._checked_for_disk = self._checked_for_disk[1], goal
            firsts = self._checked_for_disk[0]
            if any(queue.last_volatile >= firsts[queue.priority] for queue in outbox.send_queues):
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

    def tell(self, method: Callable[..., Iterable[object]], *arguments: object) -> int:
        """Give the session an input, and pass on what it changed. Returns how many it woke."""
        with self._lock:
            self._shortcut, obstacle = None, self.session.outbox.obstacle
            changed = method(*arguments)
        self._was_told = True
        if self.session.outbox.obstacle not in (obstacle, None) and self.session.welcome:
            logger.warning("%s; events are buffered meanwhile", self.session.outbox.obstacle)
        woken = 0
        for key in changed:
            if isinstance(key, NewGap):
                report_gap(key)
            else:
                woken += self._waiters.wake(key)
        self.transmit()
        return woken

    async def keep_writing(self, sock: ClientSocket) -> None:
        while True:
            self._writer_asleep = True
            self.transmit()
            while sock.unsent:
                self._writer_asleep = False
                await sock.writable()
                with self._lock:
                    sock.send_unsent()
            await self.until(self, lambda: not self._writer_asleep)

    def detach_socket(self) -> ClientSocket | None:
        """No thread will write to it any more."""
        with self._lock:
            sock, self.sock = self.sock, None
        return sock


def _no_reserve() -> BufferFullError:
    return BufferFullError(
        "the buffer and its reserve are full, and this caller cannot wait for room, as it "
        "interrupts the client: publish later, or raise max_buffered"
    )
