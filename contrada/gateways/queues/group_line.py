"""Driving a group's dispatcher. It connects within the process, so it takes no descriptor."""

from collections.abc import Callable

import trio

from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.driving.clock import now
from contrada.gateways.queues.group_dispatcher import GroupDispatcher
from contrada.protocol.client_list import FOR_A_GROUP
from contrada.protocol.frames import Frame, Heartbeat
from contrada.router.server.broker import Server
from contrada.router.server.lines import own

TICK_SECONDS = 0.25


class GroupLine:
    def __init__(
        self,
        server: Server,
        dispatcher: GroupDispatcher,
        on_gap: Callable[[NewGap], None],
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called when the dispatcher starts to collect, is awaited, or fails."""
        self._lines, self._dispatcher = server.lines, dispatcher
        self._on_gap, self._on_change = on_gap, on_change
        self._arrived: list[Frame] = []
        self._is_due = trio.Event()
        self.number = server.lines.open(own(FOR_A_GROUP), self._take)
        dispatcher.connected()

    def wake(self) -> None:
        self._is_due.set()

    async def run(self) -> None:
        while True:
            self._is_due = trio.Event()
            self.step()
            with trio.move_on_after(TICK_SECONDS):
                await self._is_due.wait()

    def step(self) -> None:
        dispatcher, instant = self._dispatcher, now()
        arrived, self._arrived, was_collecting = self._arrived, [], dispatcher.is_collecting
        for news in dispatcher.receive(arrived, instant):
            if isinstance(news, NewGap):
                self._on_gap(news)
        if dispatcher.welcome and Heartbeat in map(type, arrived):
            dispatcher.beat()
        if frames := dispatcher.take_frames(instant):
            self._lines.send(self.number, frames)
        has_started = dispatcher.is_collecting and not was_collecting
        if has_started or dispatcher.is_awaited or dispatcher.failure:
            self._on_change()

    def _take(self, frame: Frame) -> None:
        self._arrived.append(frame)
        self.wake()
