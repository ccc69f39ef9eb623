"""Stands in for the socket of a client inside the broker, and steps the router as it is written to.

So a broker with no disk has answered by the time that `publish` returns, with no turn of the
scheduler between. The answers wait for `deliver`, as the client holds its lock when they come.
"""

from collections.abc import Callable

import trio

from contrada.client.driving.client_socket import ClientSocket
from contrada.protocol import wire
from contrada.protocol.frames import Frame
from contrada.router.server.lines import Lines, own


class LineSocket(ClientSocket):
    def __init__(self, lines: Lines) -> None:
        self.is_tcp = self.is_remote = False
        self.unsent = b""
        self._lines = lines
        self._sent = wire.FrameReader()
        self._arrived: list[Frame] = []
        self._take: Callable[[bytes], bool] | None = None
        self._reader = trio.lowlevel.ParkingLot()
        self.line = lines.open(own("a gateway"), self._put_aside)

    def close(self) -> None:
        self._lines.close(self.line)

    async def secure(self) -> None:
        """It never leaves the process."""

    def send(self, data: bytes) -> None:
        self._lines.send(self.line, list(self._sent.feed(data)))

    async def read(self, take: Callable[[bytes | memoryview], bool]) -> None:
        self._take = take
        try:
            while self._take is not None:
                await (trio.lowlevel.checkpoint() if self._arrived else self._reader.park())
                self.deliver()
        finally:
            self._take = None

    def pace_reads(self, woken: int) -> None:
        """Frames come whole, so there is no read to size."""

    def deliver(self) -> None:
        """Give the client what has come, without waiting for its reader's turn."""
        if self._take and self._arrived:
            arrived, self._arrived = self._arrived, []
            if not self._take(b"".join(map(wire.encode, arrived))):
                self._take = None

    def _put_aside(self, frame: Frame) -> None:
        self._arrived.append(frame)
        self._reader.unpark_all()
