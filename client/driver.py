"""The session, driven by anyio's sockets and clock.

Coroutines belong to the event loop. The plain methods may be called from any thread, which lets
the blocking client publish and read without a trip to the loop for each event.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import SocketStream

from contrada.client.inbox import Inbox
from contrada.client.session import Request, Session
from contrada.errors import ClosedError, Error, TimedOutError
from contrada.protocol import wire
from contrada.protocol.event import Event
from contrada.protocol.frames import Goodbye
from contrada.protocol.reasons import os_reason

T = TypeVar("T")

_READ_SIZE = 256 * 1024
# A task switch per event would cost more than the event. So a caller who never has to wait still
# lets other tasks run, but only this often.
_TURN_SECONDS = 0.002
_SOCKET_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, OSError)


class Driver:
    def __init__(self, stream: SocketStream, session: Session) -> None:
        self.session = session
        self.call_in_loop: Callable[[Callable[[], None]], object] = lambda function: function()
        """Runs a function in the event loop's thread, and need not wait for it."""
        self._stream = stream
        self._reader = wire.FrameReader()
        self._lock = threading.Lock()
        self._waiters: dict[object, anyio.Event] = {}
        self._writer_asleep = False
        self._turn_ends = 0.0
        # Shielded, so that a cancelled application can still flush on its way out.
        self._scope = anyio.CancelScope(shield=True)

    async def handshake(self) -> None:
        await self._send_ready()
        while not (self.session.welcome or self.session.end):
            await self._receive_some()

    async def run(self) -> None:
        """Serve the connection until it is lost or `stop` is called."""
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write_forever)
                tasks.start_soon(self._beat_forever)
                while not self.session.end:
                    await self._receive_some()
                self.stop()
        with anyio.move_on_after(1, shield=True), contextlib.suppress(*_SOCKET_ERRORS):
            if self._writer_asleep:
                await self._stream.send(wire.encode(Goodbye("")))
        await anyio.aclose_forcefully(self._stream)

    def stop(self) -> None:
        with self._lock:
            self.session.finish(ClosedError("the client is closed"))
        self._scope.cancel()
        for key in list(self._waiters):
            self.wake(key)

    # For any thread

    def call(self, method: Callable[..., T], *arguments: object) -> T:
        """Call a method of the session, and see that what it has to say is sent."""
        with self._lock:
            result = method(*arguments)
        self._wake_writer()
        return result

    def publish(self, event: Mapping[str, Any], payload: bytes | None) -> bool:
        """False if there is no room, and nothing was done."""
        with self._lock:
            if not self.can_publish():
                return False
            self.session.publish(event, payload)
        if self._writer_asleep:
            self._wake_writer()
        return True

    def can_publish(self) -> bool:
        return self.session.has_room or self.session.end is not None

    def read(self, inbox: Inbox, many: bool) -> list[Event]:
        """The next event, or the next batch of them. Empty if there is none yet."""
        with self._lock:
            unpacked = self.session.read(inbox)
            events = unpacked[::-1] if many else unpacked[-1:]
            del unpacked[len(unpacked) - len(events) :]
            owes_answer = self.session.owes_answer
        if owes_answer:
            self._wake_writer()
        return events

    # For the event loop

    @property
    def turn_is_over(self) -> bool:
        return time.monotonic() > self._turn_ends

    async def pass_turn(self) -> None:
        await anyio.lowlevel.checkpoint()
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    async def until(self, key: object, condition: Callable[[], bool]) -> None:
        """Wait for a condition, which can only change when the session names `key` or ends."""
        while not condition():
            if key not in self._waiters:
                self._waiters[key] = anyio.Event()
            await self._waiters[key].wait()
            self._turn_ends = time.monotonic() + _TURN_SECONDS

    def wake(self, key: object) -> None:
        if waiter := self._waiters.pop(key, None):
            waiter.set()

    async def answer(self, request: Request) -> None:
        await self.until(request, lambda: request.answered)
        if request.error:
            raise request.error.with_traceback(None)

    async def room(self) -> None:
        await self.until(self.session.outbox, self.can_publish)

    async def readable(self, inbox: Inbox, deadline: float | None) -> None:
        """`deadline` is by `time.monotonic`."""
        with anyio.move_on_after(None if deadline is None else deadline - time.monotonic()):
            await self.until(inbox, lambda: inbox.ready)
        if not inbox.ready:
            raise TimedOutError("no event came in time")

    async def flush(self) -> None:
        outbox = self.session.outbox
        goal = outbox.published
        await self.until(outbox, lambda: outbox.acknowledged >= goal or bool(self.session.end))
        if outbox.acknowledged < goal:
            assert isinstance(self.session.end, Error)
            raise self.session.end.with_traceback(None)

    # The connection's own tasks

    async def _receive_some(self) -> None:
        try:
            data = await self._stream.receive(_READ_SIZE)
        except _SOCKET_ERRORS as error:
            self.call(self.session.lose, os_reason(error))
        else:
            for key in self.call(self.session.receive, self._reader.feed(data)):
                self.wake(key)

    async def _send_ready(self) -> bool:
        with self._lock:
            frames = self.session.take_frames()
            self._writer_asleep = not frames
        if frames:
            # If this fails, the reader fails too, after any Goodbye that says why.
            with contextlib.suppress(*_SOCKET_ERRORS):
                await self._stream.send(b"".join(map(wire.encode, frames)))
        return bool(frames)

    async def _write_forever(self) -> None:
        while True:
            if not await self._send_ready():
                await self.until(self, lambda: not self._writer_asleep)

    def _wake_writer(self) -> None:
        if self._writer_asleep and not self.session.end:
            self._writer_asleep = False
            self.call_in_loop(lambda: self.wake(self))

    async def _beat_forever(self) -> None:
        assert self.session.welcome
        while not self.session.end:
            await anyio.sleep(self.session.welcome.heartbeat_seconds)
            self.call(self.session.beat)
        self.stop()
