"""A WebSocket's messages, a line each, against a real broker and a model of docs/http.md.

Each is answered once, as its type allows, or else closes the connection with a listed code.
"""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import trio

from contrada.gateways.http import websocket
from contrada.gateways.http.admission import Admission
from contrada.protocol.address import Address
from contrada.router.server.broker import serve
from contrada.topology.model import Broker, Cluster

ROUNDS = 120
CLUSTER = Cluster("c", {"a": Broker("a", Address("127.0.0.1", 0))})
ANSWERS = {"publish": "published", "subscribe": "subscribed", "unsubscribe": "unsubscribed"}
ANSWERS |= {"forget": "published", "update": "updated", "listeners": "listeners"}
UNASKED = ("events", "progress", "gap", "heartbeat")
PATIENCE_SECONDS = 20
SCRIPTS = [
    [
        {"type": "subscribe", "id": "s", "filter": "n > :n", "params": {"n": 0}, "envelope": True},
        {"type": "publish", "id": 1, "events": [{"n": 1}, {"n": [2.5, {}]}], "ttl": "1m"},
        {"type": "subscribe", "id": "s"},
        {"type": "update", "id": 3, "subscription": "s", "filter": "n > 1", "event_type": "A/B"},
        {"type": "listeners", "id": 4, "event": {"n": 2}},
        {"type": "publish", "id": 5, "events": [{}], "payload": "AA==", "event_id": "e"},
        {"type": "unsubscribe", "id": "s"},
        {"type": "publish", "id": 2, "events": [{"n": 3}], "priority": "high"},
    ],
    [
        {"type": "publish", "id": "", "events": [{"room": "é", "n": 1}], "retain_key": "k"},
        {"type": "subscribe", "id": 1, "current": True, "latest_by": "room,n"},
        {"type": "subscribe", "id": -2, "since": "10m", "filter": "room LIKE '_'"},
        {"type": "subscribe", "id": 3, "last_event_id": "1.AAAA.0"},
        {"type": "publish", "id": 1, "events": [{}, {"$contrada": 1}]},
        {"type": "subscribe", "id": 4, "since": "1m", "seen": {"ab 1 2": 3}, "credit": 9},
        {"type": "forget", "id": 5, "retain_key": "k"},
        {"type": "hello", "id": 0},
    ],
]
SEEDS = [
    "\n".join(map(json.dumps, [hello, *script])).encode()
    for hello, script in zip(
        [{"type": "hello"}, {"type": "hello", "token": "t"}], SCRIPTS, strict=True
    )
]
WORDS = [b"1e999", b"NaN", b"\\ud800", b"\\u0000", b"null", b"true", b"[]", b"{}", b"9" * 20]
WORDS += [b'"id": 1, ', b'"type": "publish", ', b'"ttl": 1e-9, ', b'"ticket": "", ', b"0001-"]


class Socket:
    """As much of Starlette's WebSocket as the gateway uses."""

    def __init__(self):
        connection = SimpleNamespace(admitted=nullcontext, address="127.0.0.1:1")
        self.scope, self.headers = {"connection": connection}, {}
        self.application_state = SimpleNamespace(name="CONNECTED")
        self.to_broker, self._from_client = trio.open_memory_channel(1)
        self._to_client, self.from_broker = trio.open_memory_channel(float("inf"))

    async def accept(self):
        pass

    async def receive(self):
        return {"type": "websocket.receive", "text": await self._from_client.receive()}

    async def send_text(self, text):
        await self._to_client.send(json.loads(text.encode()))

    async def close(self, code, reason):
        assert len(reason.encode()) <= 123
        await self._to_client.send({"type": "close", "code": code})


def _refusing_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError
    return dict(pairs)


def _close_code(line, is_first):
    """None if the connection must go on."""
    try:
        message = json.loads(line, object_pairs_hook=_refusing_repeats)
    except (ValueError, RecursionError):
        return 1007
    if type(message) is not dict:
        return 1007
    if is_first:
        is_sound = message.get("type") == "hello" and message.keys() <= {"type", "token"}
        return None if is_sound and isinstance(message.get("token"), str | None) else 1008
    id = message.get("id")
    return None if type(id) in (str, int) and len(str(id)) <= 256 else 1008


async def _ask(socket, line, subscribed):
    await socket.to_broker.send(line)
    while (answer := await socket.from_broker.receive())["type"] in UNASKED:
        assert answer["type"] == "heartbeat" or answer["id"] in subscribed
    return answer


async def _play(socket, lines):
    """Returns how many events it was told were published."""
    subscribed, published = set(), 0
    for number, line in enumerate(lines):
        answer = await _ask(socket, line, subscribed)
        if code := _close_code(line, number == 0):
            assert answer == {"type": "close", "code": code}
            break
        if number == 0:
            assert answer == {"type": "welcome", "broker": "c/a"}
            continue
        message = json.loads(line)
        assert answer.get("id") == message["id"], answer
        if answer["type"] == "error":
            assert answer["status"] in (400, 403), answer
            continue
        assert answer["type"] == ANSWERS[message["type"]]
        if answer["type"] == "published":
            assert answer["published"] == len(message.get("events", [None]))
            published += answer["published"]
        elif message["type"] == "subscribe":
            assert message["id"] not in subscribed
            subscribed.add(message["id"])
        elif message["type"] == "unsubscribe":
            subscribed.discard(message["id"])
    return published


async def _run(lines):
    async with trio.open_nursery() as nursery:
        server = await nursery.start(serve, CLUSTER, "a")
        socket = Socket()
        nursery.start_soon(websocket.converse, Admission(server), socket)
        with trio.fail_after(PATIENCE_SECONDS):
            published = await _play(socket, lines)
        # Those with a short ttl may have expired unsent.
        assert server.status()["events_published"] <= published
        nursery.cancel_scope.cancel()


def check(data):
    trio.run(_run, data.decode(errors="replace").split("\n")[:40])
