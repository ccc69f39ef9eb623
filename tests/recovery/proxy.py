"""A loopback proxy whose connections can be reset."""

import contextlib
import select
import socket
import struct
import threading

from contrada.protocol.address import Address

_POLL_SECONDS = 0.02
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Proxy:
    """It carries one connection at a time, to `target`."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(_POLL_SECONDS)
        self.url = str(Address(*self._listener.getsockname()))
        self.target = None
        self.resets = 0
        self.carried = bytearray()
        self._must_reset = False
        self._is_open = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def reset(self):
        """Swallow the next bytes, and then reset both sides."""
        self._must_reset = True

    def close(self):
        self._is_open = False
        self._thread.join()
        self._listener.close()

    def _serve(self):
        while self._is_open:
            with (
                contextlib.suppress(OSError),
                self._listener.accept()[0] as near,
                socket.create_connection(Address.parse(self.target)) as far,
            ):
                for end in (near, far):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._carry({near: far, far: near})

    def _carry(self, opposite):
        while self._is_open:
            for end in select.select(list(opposite), [], [], _POLL_SECONDS)[0]:
                if not (data := end.recv(65536)):
                    return
                if self._must_reset:
                    self._must_reset = False
                    self.resets += 1
                    return
                self.carried += data
                opposite[end].sendall(data)
