"""Readers of /events, written from the standards and from docs/http.md."""

import json
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import websocket

from tests.processes import PATIENCE_SECONDS


class Reader:
    def __init__(self, response):
        self.response = response
        self.last_id = None

    def block(self):
        """The fields up to the next empty line, or None at the end."""
        fields = {}
        for line in self.response:
            if line == b"\n":
                self.last_id = fields.get("id", self.last_id)
                return fields
            name, _, value = line.decode().removesuffix("\n").partition(":")
            assert name not in fields
            assert "\r" not in value
            fields[name] = value.removeprefix(" ")
        return None

    def message(self):
        while "data" not in (fields := self.block()):
            pass
        return fields.get("event", "message"), json.loads(fields["data"])

    def events(self, count):
        messages = [self.message() for _ in range(count)]
        assert {kind for kind, _ in messages} <= {"message"}, messages
        return [data for _, data in messages]


@contextmanager
def stream(site, last_id=None, token=None, headers=(), **options):
    headers = dict(headers) | ({"Last-Event-ID": last_id} if last_id else {})
    with site.open(f"/events?{urlencode(options)}", token=token, headers=headers) as response:
        assert response.status == 200, response.read()
        reader = Reader(response)
        assert reader.block().keys() == {"retry", "id"}
        yield reader


def post(site, body, token=None, **options):
    status, text = site.ask(f"/events?{urlencode(options)}", body, token)
    return status, json.loads(text)


class Socket:
    def __init__(self, raw):
        self.raw = raw

    def send(self, type, **fields):
        self.raw.send(json.dumps({"type": type, **fields}))

    def receive(self):
        """The next message that is not routine, or else the close code."""
        while True:
            opcode, data = self.raw.recv_data()
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                return int.from_bytes(data[:2])
            if (message := json.loads(data))["type"] not in ("heartbeat", "progress"):
                return message

    def ask(self, type, **fields):
        self.send(type, **fields)
        return self.receive()


@contextmanager
def web_socket(site, token=None, greet=True, **options):
    url = f"ws://127.0.0.1:{site.port}/events"
    raw = websocket.create_connection(url, PATIENCE_SECONDS, skip_utf8_validation=True, **options)
    with closing(raw.sock):
        socket = Socket(raw)
        if greet:
            assert socket.ask("hello", token=token)["type"] == "welcome"
        yield socket
