"""An endpoint on loopback, which keeps what it is sent."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.processes import wait_until

SECRET = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def event(self):
        return json.loads(self.body)["attributes"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        request = Request(self.path, dict(self.headers), body, time.monotonic())
        self.server.requests.append(request)
        answer = self.server.answer(request)
        status, headers = answer if type(answer) is tuple else (answer, {})
        if status is None:
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": "0"}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Endpoint(ThreadingHTTPServer):
    """`answer` gives a status, perhaps with headers. For None it hangs up."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.requests, self.answer = [], lambda request: 200
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """Brokers are killed while it answers."""

    def wait_for(self, count, path=""):
        def sent():
            return [each for each in self.requests if each.path.startswith(path)]

        wait_until(lambda: len(sent()) >= count)
        return sent()


@contextmanager
def endpoint(port=0, tls=None):
    with Endpoint(port) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
