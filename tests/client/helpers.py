"""Waiting on conditions, and a way to a broker that a test can cut."""

import contextlib
import socket
import threading
import time

import anyio

from contrada.protocol.address import Address

PATIENCE_SECONDS = 30


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


async def until(condition):
    with anyio.fail_after(PATIENCE_SECONDS):
        while not condition():
            await anyio.sleep(0.005)


def numbers(subscription, count):
    return [subscription.get(PATIENCE_SECONDS)["n"] for _ in range(count)]


def publish_all(client, values, payload=None):
    for n in values:
        client.publish({"n": n}, payload)
    client.flush()


class Server:
    """Calls `handle` in a thread for each connection to a free loopback port, then closes it."""

    def __init__(self, handle):
        self._handle = handle
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def __enter__(self):
        return self

    def __exit__(self, *outcome):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with connection, contextlib.suppress(OSError):
            self._handle(connection)


class Relay(Server):
    """Passes connections on to a broker while it is open, and else drops them."""

    def __init__(self, url, is_open=True):
        self.passes_answers = True
        self._target = Address.parse(url)
        self._is_open = is_open
        self._connections = []
        super().__init__(self._relay)

    def open(self):
        self._is_open = self.passes_answers = True

    def cut(self):
        self._is_open = False
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _relay(self, client):
        self._connections.append(client)
        if self._is_open:
            with socket.create_connection(self._target) as broker:
                back = threading.Thread(target=self._pump, args=(broker, client, True), daemon=True)
                back.start()
                self._pump(client, broker, False)
                back.join()

    def _pump(self, source, sink, is_answers):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.passes_answers or not is_answers:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
