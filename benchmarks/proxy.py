"""A loopback proxy that counts the bytes on a link, and can make it thin and long."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from contrada.protocol.address import Address

_PACKET_SIZE = 1000


class Proxy(contextlib.AbstractContextManager):
    """`url` leads to the target. The rate and the delay apply to each direction."""

    def __init__(
        self,
        target: Callable[[], str],
        bytes_per_second: float = math.inf,
        delay_seconds: float = 0,
    ) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = str(Address(*self._listener.getsockname()))
        self._target = target
        self._bytes_per_second = bytes_per_second
        self._delay_seconds = delay_seconds
        self._counts: list[int] = []
        self._sockets: list[socket.socket] = []
        self._cut_until = 0.0
        _start(self._serve)

    def __exit__(self, *_: object) -> None:
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    @property
    def bytes_carried(self) -> int:
        """Both ways together."""
        return sum(self._counts)

    def cut(self, seconds: float) -> None:
        """End its connections, and take no new one for so long."""
        self._cut_until = time.monotonic() + seconds
        while self._sockets:
            with contextlib.suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def _serve(self) -> None:
        while self._listener.fileno() >= 0:
            with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
                near = on_failure.enter_context(self._listener.accept()[0])
                if time.monotonic() < self._cut_until:
                    continue
                far = socket.create_connection(Address.parse(self._target()))
                on_failure.pop_all()
                self._sockets += near, far
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    underway: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
                    _start(self._read, source, underway)
                    _start(self._write, sink, underway)

    def _read(self, source: socket.socket, underway: SimpleQueue) -> None:
        free_at = 0.0
        with contextlib.suppress(OSError):
            while data := source.recv(_PACKET_SIZE):
                self._counts.append(len(data))
                free_at = max(free_at, time.monotonic()) + len(data) / self._bytes_per_second
                underway.put((free_at + self._delay_seconds, data))
        underway.put((0, b""))

    def _write(self, sink: socket.socket, underway: SimpleQueue) -> None:
        with contextlib.suppress(OSError), sink:
            while (packet := underway.get())[1]:
                time.sleep(max(0, packet[0] - time.monotonic()))
                sink.sendall(packet[1])
            sink.shutdown(socket.SHUT_RDWR)


def _start(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
