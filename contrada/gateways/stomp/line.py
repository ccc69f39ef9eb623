"""A client's socket, as frames and heartbeats."""

import math
import socket
from collections.abc import Mapping

import trio

from contrada.gateways.caller_socket import CallerSocket
from contrada.gateways.stomp.frames import Frame, Parser, StompError, encode
from contrada.gateways.wording import one_line
from contrada.protocol.tls import Tls

_LEAST_BEAT_MILLISECONDS = 100
_LONGEST_CAUSE = 1000


class Line:
    def __init__(self, sock: socket.socket, tls: Tls | None) -> None:
        # Most clients ask for no heartbeats, and one that is gone would hold its messages for ever.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        self.socket = CallerSocket(sock, tls, self._on_bytes, self._wake)
        self.version = "1.0"
        self._parser = Parser()
        self._changed = trio.lowlevel.ParkingLot()
        self._beat_seconds = self._patience_seconds = math.inf

    def accept(self, version: str, connect: Frame, max_body_size: int, **headers: str) -> None:
        """Answer CONNECT, with the heartbeats that it asks for."""
        asked = connect.headers.get("heart-beat", "0,0").replace(" ", "").split(",")
        if len(asked) != 2 or not all(n.isascii() and n.isdigit() and len(n) < 12 for n in asked):
            raise StompError("heart-beat is two numbers of milliseconds, such as 10000,10000")
        theirs, ours = (n and max(n, _LEAST_BEAT_MILLISECONDS) for n in map(int, asked))
        self.send("CONNECTED", {"version": version, "heart-beat": f"{ours},{theirs}", **headers})
        self.version = version
        self._parser.on_connected(version, max_body_size)
        self._beat_seconds = ours / 2000 or math.inf
        self._patience_seconds = 1 + 2 * theirs / 1000 if theirs else math.inf

    async def receive(self) -> Frame | None:
        """None once the socket has ended, and all that came before has been taken."""
        while not (frame := self._parser.take()):
            if self.socket.has_ended:
                return None
            self.socket.want_bytes(True)
            with trio.move_on_at(self.socket.heard_at + self._patience_seconds):
                await self._changed.park()
                continue
            # If it is the broker that was busy, the bytes are waiting to be read.
            await trio.sleep(_LEAST_BEAT_MILLISECONDS / 1000)
            if trio.current_time() >= self.socket.heard_at + self._patience_seconds:
                raise StompError(f"no heartbeat came for {self._patience_seconds:g} s")
        return frame

    @property
    def has_room(self) -> bool:
        return self.socket.room > 0 and not self.socket.has_ended

    async def room(self) -> None:
        """Wait until the client has read enough, or has gone."""
        while not (self.has_room or self.socket.has_ended):
            await self._changed.park()

    def send(self, command: str, headers: Mapping[str, str], body: bytes = b"") -> None:
        self.socket.send(encode(self.version, command, headers, body))

    def send_error(self, cause: object, receipt: str | None = None) -> None:
        body = str(cause)[:_LONGEST_CAUSE].encode(errors="replace")
        headers = {
            "message": one_line(str(cause).partition("\n")[0], _LONGEST_CAUSE),
            "content-type": "text/plain;charset=utf-8",
            "content-length": str(len(body)),
        }
        self.send("ERROR", headers if receipt is None else {**headers, "receipt-id": receipt}, body)

    async def keep_beating(self) -> None:
        while True:
            await trio.sleep(self._beat_seconds)
            if self.has_room:
                self.socket.send(b"\n")

    def _on_bytes(self, data: bytes) -> None:
        self._parser.feed(data)
        self.socket.want_bytes(False)
        self._wake()

    def _wake(self) -> None:
        self._changed.unpark_all()
