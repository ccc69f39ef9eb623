"""The client in JavaScript, which shares no code with ours, against real brokers."""

import json
import shutil
from pathlib import Path

import pytest

import contrada
from contrada.protocol.limits import WINDOW_SIZE
from tests.processes import PATIENCE_SECONDS, Running

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="it needs Node")

NODE = ("node", Path(__file__).parents[2] / "examples" / "client.mjs")
FILLING = "é" * (WINDOW_SIZE // 100)
"""A hundred events with this are two windows."""


def event(n):
    values = {"n": n, "half": n + 0.5, "deep": {"list": [True, -(2**40), None]}, "text": FILLING}
    return values | ({"odd": True} if n % 2 else {})


def printed(running):
    events = list(map(json.loads, running.process.stdout))
    assert running.finish() == 0
    return events


def test_it_publishes_past_the_window(brokers):
    events = list(map(event, range(100)))
    with contrada.connect_sync(brokers.url("c")) as client, client.subscribe() as subscription:
        with Running(brokers.url("a"), "pub", command=NODE) as node:
            with node.process.stdin as lines:
                lines.writelines(json.dumps(each) + "\n" for each in events)
            assert node.finish() == 0
        assert [subscription.get(timeout=PATIENCE_SECONDS) for _ in events] == events


def test_it_receives_past_the_window_and_resumes_at_another_broker(brokers, tmp_path):
    wanted = [event(n) for n in range(200) if n % 3]

    def subscriber(broker, count):
        arguments = ("sub", "n % 3 > 0", count, tmp_path / "cursor.json")
        return Running(brokers.url(broker), *arguments, command=NODE)

    with contrada.connect_sync(brokers.url("a")) as client:
        with subscriber("c", 101) as node:
            node.wait_for("subscribed")
            for n in range(180):
                client.publish(event(n))
            assert printed(node) == wanted[:101]
        for n in range(180, 200):
            client.publish(event(n))
    with subscriber("b", len(wanted) - 101) as node:
        assert printed(node) == wanted[101:]
    assert node.messages == ["subscribed"]
