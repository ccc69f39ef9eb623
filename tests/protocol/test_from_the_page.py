"""A client that is written from docs/protocol.md, and shares no code with ours."""

import secrets
import socket
import time
from contextlib import contextmanager

import cbor2

import contrada
from tests.processes import PATIENCE_SECONDS

WINDOW_SIZE = 1024 * 1024
FILLING = "é" * (WINDOW_SIZE // 100)
"""A hundred events with this are two windows."""


class Wire:
    def __init__(self, file):
        self._file = file
        self.send("Hello", 2, 2, [], "from the page")
        self.expect("Welcome")
        self.welcomed_at = time.time()

    def send(self, *frame):
        body = cbor2.dumps(frame)
        self._file.write(len(body).to_bytes(4) + body)
        self._file.flush()

    def receive(self):
        name, *fields = cbor2.loads(self._file.read(int.from_bytes(self._file.read(4))))
        assert name not in ("Goodbye", "Refused", "Unlogged", "Missed"), fields
        if name == "Checkpoint":
            self.send("Taken", *fields)
        return name, fields

    def expect(self, name):
        while (frame := self.receive())[0] != name:
            pass
        return frame[1]

    def events(self, cursor):
        """Those of its one subscription. `cursor` is kept just after the last."""
        while True:
            match self.receive():
                case "Progress", [stream, epoch, sequence, *_]:
                    cursor[stream] = [epoch, sequence]
                case "Deliver", [[stream, epoch, sequence, *_], offsets, batch, [[_, own]], *_]:
                    names, rows, _ = cbor2.loads(batch)
                    for row in range(len(rows)) if own is None else own:
                        cursor[stream] = [epoch, sequence + (offsets[row] if offsets else row) + 1]
                        yield {k: v for k, v in zip(names, rows[row], strict=True) if v is not None}


@contextmanager
def dial(url):
    host, port = url.removeprefix("contrada://").split(":")
    with socket.create_connection((host, port), PATIENCE_SECONDS) as raw, raw.makefile("rwb") as f:
        yield Wire(f)


def event(n):
    values = {"n": n, "half": n + 0.5, "deep": {"list": [True, -(2**40), None]}, "text": FILLING}
    return values | ({"odd": True} if n % 2 else {})


def test_it_publishes_past_the_window(brokers):
    events, publisher, sent, taken = list(map(event, range(100))), secrets.token_hex(8), 0, 0
    with (
        contrada.connect_sync(brokers.url("c")) as client,
        client.subscribe() as subscription,
        dial(brokers.url("a")) as wire,
    ):
        wire.send("Advertise", 1, 1, "TRUE", None)
        wire.expect("Done")
        for number, each in enumerate(events):
            batch = cbor2.dumps([[*each], [[*each.values()]], None])
            wire.send("Publish", publisher, 7, number, batch)
            wire.send("Checkpoint", sent := sent + len(batch))
            while sent - taken >= (1 if each is events[-1] else WINDOW_SIZE):
                taken = wire.expect("Taken")[0]
        assert [subscription.get(timeout=PATIENCE_SECONDS) for _ in events] == events


def test_it_receives_past_the_window_and_resumes_at_another_broker(brokers):
    wanted, cursor = [event(n) for n in range(200) if n % 3], {}
    with contrada.connect_sync(brokers.url("a")) as client:
        with dial(brokers.url("c")) as wire:
            began = time.time()
            wire.send("Subscribe", 1, 1, ["n % 3 > 0"])
            running = wire.expect("Done")[2]
            client.publish_many(map(event, range(180)))
            events = wire.events(cursor)
            assert [next(events) for _ in range(101)] == wanted[:101]
        client.publish_many(map(event, range(180, 200)))
    with dial(brokers.url("b")) as wire:
        places = [[stream, *position] for stream, position in cursor.items()]
        resume = [places, wire.welcomed_at - began, None, True, running]
        wire.send("Subscribe", 1, 1, ["n % 3 > 0"], True, resume)
        events = wire.events(cursor)
        assert [next(events) for _ in wanted[101:]] == wanted[101:]
