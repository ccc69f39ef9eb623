"""Connections from within the broker's process, which carry frames and need no socket.

The router cannot tell them from others. Their numbers are negative, which no socket's is.
"""

from collections.abc import Callable
from itertools import count

from contrada.protocol.frames import Frame
from contrada.protocol.instant import Instant
from contrada.router.core.effects import Effect
from contrada.router.core.router import Router


class Lines:
    def __init__(
        self, router: Router, now: Callable[[], Instant], carry_out: Callable[[list[Effect]], None]
    ) -> None:
        self.takers: dict[int, Callable[[Frame], None]] = {}
        self._router = router
        self._now = now
        self._carry_out = carry_out
        self._numbers = count(-1, -1)

    def open(self, address: str, take: Callable[[Frame], None]) -> int:
        """`take` is called amid the router's effects, so it must only put the frame aside."""
        self.takers[line := next(self._numbers)] = take
        self._carry_out(self._router.connected(line, address, self._now(), None))
        return line

    def send(self, line: int, frames: list[Frame]) -> None:
        if line in self.takers:
            self._carry_out(self._router.received(line, frames, self._now()))

    def close(self, line: int) -> None:
        if line in self.takers:
            self._carry_out(self._router.disconnected(line, "it was closed", self._now()))
