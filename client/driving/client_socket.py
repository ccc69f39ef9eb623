"""A client's socket, which is written to without waiting, from any thread.

anyio's own streams take a turn of the event loop for each write and two for each read, which is
most of a lone event's time in the client.
"""

import asyncio
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Self

import anyio
import anyio.to_thread
from anyio.abc import SocketAttribute

from contrada.client.driving.waiting import is_asyncio
from contrada.errors import TlsError
from contrada.protocol.address import Address
from contrada.protocol.hosts import is_loopback
from contrada.protocol.tls import Tls

_READ_SIZE = 256 * 1024
_LEAST_READ_SIZE = 2048
_WOKEN_PER_READ = 48
_THREAD_CONNECT_SECONDS = 3.0


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.read_buffer = memoryview(bytearray(_READ_SIZE))


_per_thread = _PerThread()


class ClientSocket:
    def __init__(self, connected: socket.socket, tls: Tls | None = None) -> None:
        connected.setblocking(False)
        self._socket = connected
        self._tls = tls
        self.is_tcp = connected.family in (socket.AF_INET, socket.AF_INET6)
        self.is_remote = self.is_tcp and _is_remote(connected)
        self._tls_lock = threading.Lock()
        self._read_size = _READ_SIZE
        self.unsent: bytes | memoryview = b""
        """What the kernel had no room for."""

    @classmethod
    async def connect(
        cls, address: Address, context: ssl.SSLContext | None, server_name: str = ""
    ) -> Self:
        tls = Tls(context, dials=server_name or address.host) if context else None
        if sys.platform == "win32":
            # There, asyncio would shut the connection down as it closed its own socket.
            return cls(await _connect_in_thread(address), tls)
        try:
            stream = await anyio.connect_tcp(*address)
        except RuntimeError:
            # Once the main thread has ended, asyncio's pool of threads looks up no more names.
            return cls(await _connect_in_thread(address), tls)
        try:
            raw = stream.extra(SocketAttribute.raw_socket)
            return cls(socket.fromfd(raw.fileno(), raw.family, raw.type), tls)
        finally:
            with anyio.CancelScope(shield=True):
                await stream.aclose()

    def close(self) -> None:
        self._socket.close()

    async def secure(self) -> None:
        """Shake hands, if it has TLS. Raises OSError."""
        while self._tls and not self._tls.established:
            try:
                self.send(b"")
                while self.unsent:
                    await self.writable()
                    self.send_unsent()
                await self.read(lambda _: False)
            except TlsError:
                self.send(b"")  # The alert, so that the broker can log why.
                raise

    def send(self, data: bytes) -> None:
        """Only while nothing else is `unsent`. A failure is the reader's to report."""
        if self._tls:
            with self._tls_lock:
                data = self._tls.encrypt(data)
        self._write(data)

    def send_unsent(self) -> None:
        self._write(self.unsent)

    def _write(self, data: bytes | memoryview) -> None:
        try:
            sent = self._socket.send(data)
        except BlockingIOError:
            sent = 0
        except OSError:
            sent = len(data)
        self.unsent = memoryview(data)[sent:] if sent < len(data) else b""

    async def writable(self) -> None:
        await anyio.wait_writable(self._socket)

    async def read(self, take: Callable[[bytes | memoryview], bool]) -> None:
        """Pass what arrives to `take` until it says False. Raises OSError if the socket ends."""
        loop = _selector_loop()
        if loop is None:
            await anyio.wait_readable(self._socket)
            while self._read_some(take):
                await anyio.wait_readable(self._socket)
            return
        # anyio would register the socket anew for each read.
        ended: asyncio.Future[None] = loop.create_future()

        def on_readable() -> None:
            try:
                if not (ended.done() or self._read_some(take)):
                    ended.set_result(None)
            except Exception as error:
                ended.set_exception(error)

        loop.add_reader(self._socket, on_readable)
        try:
            await ended
        finally:
            loop.remove_reader(self._socket)

    def pace_reads(self, woken: int) -> None:
        """Fit the next read to how many tasks the last one woke, so that it wakes only a few.

        Thousands at once would outlive a garbage collection, which costs more than they do.
        """
        fitting = self._read_size * _WOKEN_PER_READ // max(woken, _WOKEN_PER_READ // 2)
        self._read_size = max(_LEAST_READ_SIZE, min(fitting, _READ_SIZE))

    def _read_some(self, take: Callable[[bytes | memoryview], bool]) -> bool:
        buffer = _per_thread.read_buffer
        try:
            size = self._socket.recv_into(buffer, self._read_size)
        except BlockingIOError:
            return True
        if not size:
            raise ConnectionError("the connection was closed")
        if self._tls is None:
            return take(buffer[:size])
        with self._tls_lock:
            data = self._tls.decrypt(buffer[:size])
        return take(data)


def _is_remote(connected: socket.socket) -> bool:
    """Whether it goes beyond loopback."""
    try:
        return not is_loopback(connected.getpeername()[0])
    except OSError:  # It has been reset already, which the reader will report.
        return False


async def _connect_in_thread(address: Address) -> socket.socket:
    dial = partial(socket.create_connection, address, _THREAD_CONNECT_SECONDS)
    try:
        connected = await anyio.to_thread.run_sync(dial, abandon_on_cancel=True)
    except RuntimeError:  # Python 3.12 starts no thread at exit.
        connected = dial()
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connected


def _selector_loop() -> asyncio.SelectorEventLoop | None:
    loop = asyncio.get_running_loop() if is_asyncio() else None
    return loop if isinstance(loop, asyncio.SelectorEventLoop) else None
