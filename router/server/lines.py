"""Connections from within the broker's process, which carry frames and need no socket.

The router cannot tell them from others. Their numbers are negative, which no socket's is.
"""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from contrada.protocol.frames import Frame
from contrada.router.core.inputs import Connected, Disconnected, Input, Received


class Caller(NamedTuple):
    """Who is behind a gateway's connection. It is listed, may be kicked, and counts in quotas."""

    protocol: str
    address: str


def own(purpose: str) -> Caller:
    """For a connection that nobody is behind. The log names it by its purpose."""
    return Caller("", purpose)


class Lines:
    def __init__(self, step: Callable[[Input], None]) -> None:
        self.receivers: dict[int, Callable[[Frame], None]] = {}
        self._step = step
        self._numbers = count(-1, -1)

    def open(self, caller: Caller, receive: Callable[[Frame], None]) -> int:
        """`receive` is called amid the router's effects, so it must only put the frame aside."""
        self.receivers[line := next(self._numbers)] = receive
        self._step(Connected(line, caller.address, None, caller.protocol))
        return line

    def send(self, line: int, frames: list[Frame]) -> None:
        if line in self.receivers:
            self._step(Received(line, frames))

    def close(self, line: int) -> None:
        if line in self.receivers:
            self._step(Disconnected(line, "it was closed"))
