"""Urgent work passes a backlog at 20 kB/s with a 300 ms delay, wherever the thin link is."""

import random

import pytest

from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.session import Session
from contrada.covering.advertisement import ANYTHING
from contrada.covering.reserved import EXPIRES, KEY
from contrada.protocol.address import Address
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import HIGH, LOW
from tests.far_node import FarNode
from tests.router.test_far_links import SLOW, World

PLACES = ["between brokers", "from the publisher", "to the subscriber"]


class Scene:
    """A writer and a reader, with the thin link from a to b somewhere between them."""

    def __init__(self, place):
        world = self.world = World(delay_ms=300, via=Address("127.0.0.1", 1))
        self.writer = self._far() if place == "from the publisher" else world.client("a")
        if place == "to the subscriber":
            self.reader = self._far()
        else:
            self.reader = world.client("b" if place == "between brokers" else "a")
        self.far = self.writer if place == "from the publisher" else self.reader
        self.inbox, _ = self.subscribe(self.reader, "n >= 0")
        world.answer(self.writer, self.writer.session.advertise(ANYTHING)[1])
        self.events = []

    def _far(self):
        def session(clock):
            return Session("far", nonce=7, clock=clock)

        node = FarNode(self.world.network, session, [["b", "a"]], lambda change: None)
        self.world.seconds_until(lambda: node.session.welcome)
        return node

    def subscribe(self, node, filter):
        inbox, request = node.session.subscribe([filter], SubscriptionSpec(), node.now)
        return inbox, self.world.answer(node, request)

    def publish(self, n, payload, priority, reserved=None):
        assert self.writer.session.publish({"n": n}, payload, priority, reserved)
        self.writer.wake_writer()

    def has(self, n):
        read, now = self.reader.session.subscribing.read, self.world.clock.now
        while self.inbox.ready and (events := read(self.inbox, True, now)):
            self.events += events
            self.reader.wake_writer()
        return any(event["n"] == n for event in self.events)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("load", ["backlog", "large event", "zeros and then noise"])
def test_an_urgent_event_and_a_subscription_each_take_under_two_seconds(place, load):
    scene, noise = Scene(place), random.Random(0).randbytes
    payloads = {
        "backlog": lambda: [noise(1000) for _ in range(1500)],
        "large event": lambda: [noise(8_000_000)],
        "zeros and then noise": lambda: [bytes(2_000_000), noise(1_000_000)],
    }
    for payload in payloads[load]():
        scene.publish(0, payload, LOW)
    scene.world.wait(4)
    for n in range(1, 9):
        scene.publish(n, None, HIGH)
        assert scene.world.seconds_until(lambda n=n: scene.has(n)) < 2
        assert scene.subscribe(scene.far, f"other = {n}")[1] < 2
        scene.world.wait(n / 7)


@pytest.mark.parametrize("place", PLACES)
def test_the_backlog_arrives_whole_and_still_fills_the_link(place):
    scene, noise = Scene(place), random.Random(0).randbytes
    payloads = [noise(size) for size in [1000] * 200 + [600_000] + [1000] * 200]
    for n, payload in enumerate(payloads):
        scene.publish(n, payload, LOW)
    assert scene.world.seconds_until(lambda: scene.has(400)) < 1.15 * 1_000_000 / SLOW
    assert [event.payload for event in scene.events] == payloads


@pytest.mark.parametrize("place", PLACES)
def test_an_event_ages_while_its_fragments_cross(place):
    scene = Scene(place)
    expires = {EXPIRES: microseconds(scene.writer.now.wall + 8)}
    scene.publish(0, random.Random(0).randbytes(15 * SLOW), LOW, expires)
    scene.publish(1, None, LOW)
    scene.world.seconds_until(lambda: scene.has(1))
    assert not scene.has(0)


@pytest.mark.parametrize("place", PLACES)
def test_a_connection_that_breaks_amid_an_event_loses_nothing(place):
    scene = Scene(place)
    payloads = [random.Random(n).randbytes(100_000).hex().encode() for n in range(2)]
    for n, payload in enumerate(payloads):
        scene.publish(n, payload, LOW)
    scene.world.wait(4)
    scene.world.network.cut("a", "b", silently=False)
    scene.world.network.mend("a", "b")
    scene.world.seconds_until(lambda: scene.has(1))
    assert [event.payload for event in scene.events] == payloads


def test_a_retained_event_arrives_once_though_its_upload_outlasts_its_fence():
    scene, payload = Scene("from the publisher"), random.Random(0).randbytes(70 * SLOW)
    scene.publish(0, payload, LOW, {KEY: "k"})
    scene.publish(1, None, LOW)
    scene.world.seconds_until(lambda: scene.has(1))
    assert [event.payload for event in scene.events] == [payload, None]
