"""A cluster r - a - b in memory, in which the frames from one party to another are senseless.

A busy client uses every feature, so that there is real traffic of every kind to spoil. Beside it, a
publisher at `a` and a subscriber at each of `a` and `b` behave well.
"""

import contextlib
import dataclasses
import random
import tempfile
from pathlib import Path

from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.session import Session
from contrada.covering.advertisement import ANYTHING
from contrada.covering.filter import EVERYTHING
from contrada.covering.reserved import EXPIRES, GROUP, KEY
from contrada.errors import Error
from contrada.gateways.cursors import CursorsInMemory
from contrada.protocol import frames, wire
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import HIGH, LOW, NORMAL
from contrada.router.core import inputs
from contrada.topology.model import Queue
from tests.network import Network, Publisher, Subscriber
from tests.protocol.senseless import Senseless

SEEDS = [random.Random(number).randbytes(400) for number in range(2)]
_SUBJECT = Batch(contents=Contents(("n",), [[1]], None)).body
# Each commit is synced, which costs nothing there.
_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Tampered(Network):
    hop = None

    def __init__(self, data, hop, folder):
        self.senseless = Senseless(data)
        disks = {"a": Path(folder)} if self.senseless.below(4) == 1 else {}
        super().__init__([("r", "a"), ("a", "b")], disks=disks)
        queues = {"jobs": Queue("jobs", "a", EVERYTHING)}
        self.cluster = dataclasses.replace(self.cluster, queues=queues)
        for name in self.routers:
            self.give(name, inputs.Reload(self.cluster))
        self.publisher = Publisher(self, "a")
        self.subscribers = [Subscriber(self, "a"), Subscriber(self, "b", "", current=True)]
        self.published = 0
        self.forged = []
        self.hop = hop

    def deliver(self, each):
        if (each.sender, each.receiver) != self.hop or each.frames[0] is None:
            super().deliver(each)
            return
        frame = each.frames.popleft()
        for arriving in self.senseless.instead_of(frame):
            self.forged += [] if arriving is frame else [arriving]
            each.frames.appendleft(arriving)
            super().deliver(each)

    def be_busy(self, broker):
        """Returns the busy client, which goes on until the fuzzer's bytes are used up."""
        session = self.sessions["busy"] = Session(
            "busy", 1 << 40, CursorsInMemory(), clock=self.client_clock
        )
        inboxes, consumers = [], []
        for turn in range(3):
            for step in _steps(self, session, turn, inboxes, consumers):
                if not (session.welcome or session.end):
                    self._reconnect(session, broker)
                with contextlib.suppress(Error):
                    step()
                self.settle()
            self.publish_one()
            self.advance(0.1 if turn % 2 else 2.1)
            if not self.senseless:
                break
        return session

    def publish_one(self):
        self.publisher.session.publish({"good": self.published}, None)
        self.published += 1
        self.settle()

    def check_the_well_behaved(self):
        """They have every event once, and again get one after moving to the other's broker."""
        self.hop = None
        self.publish_one()
        for subscriber, broker in zip(self.subscribers, "ba", strict=True):
            assert subscriber.session.welcome, subscriber.session.lost
            self.roam(subscriber.session, broker)
        self.publish_one()
        self.advance(0.3)
        for subscriber in self.subscribers:
            assert subscriber.session.welcome, subscriber.session.lost
            events = list(map(examine, self.read(subscriber.session, subscriber.inbox)))
            good = [event["good"] for event in events if "good" in event]
            assert good == list(range(self.published))
        survey = self.subscribers[0].session.survey("status", 0)
        self.settle()
        assert {"a", "b"} <= survey.reports.keys()

    def _reconnect(self, session, broker):
        """Unlike `roam`, it does not wait for a handshake that may never end."""
        self._hang_up("busy")
        number = self._connect("busy", broker)
        self._client_wires["busy"] = self.wires["busy", number]
        session.connected()
        self.give(broker, inputs.Connected(number, "busy"))
        self.settle()


@contextlib.contextmanager
def tampered(data, sender, receiver):
    with tempfile.TemporaryDirectory(dir=_MEMORY) as folder:
        network = Tampered(data, (sender, receiver), folder)
        try:
            yield network
        except Exception as error:
            error.add_note("\n".join(["last forged:", *map(_describe, network.forged[-8:])]))
            raise
        finally:
            for disk in network.disks.values():
                disk.files.close()


def examine(event):
    """Read all that an application can."""
    about = (event.id, event.origin, event.published_at.isoformat(), event.priority, repr(event))
    assert all(type(each) is str for each in about)
    assert {type(event.retain_key), type(event.transaction)} <= {str, type(None)}
    assert type(event.is_request) is type(event.retained) is bool
    assert list(event.to_dict()) == list(event)
    return event


def _describe(frame):
    return repr(wire.encode(frame)[4:400]) if hasattr(frame, "batch") else f"{frame!r:.400}"


def _steps(network, session, turn, inboxes, consumers):
    def subscribe(text, **spec):
        return lambda: inboxes.append(
            session.subscribe([text], SubscriptionSpec(**spec), network.now)[0]
        )

    def publish(priority, marks):
        return lambda: session.publish({"n": turn, "k": "x"}, b"p", priority, marks)

    def read():
        for inbox in inboxes:
            with contextlib.suppress(Error):
                list(map(examine, network.read(session, inbox)))
        for consumer in consumers:
            while event := consumer.read(network.seconds):
                examine(event).ack()

    return [
        lambda: session.advertise(ANYTHING, quench=bool(turn % 2)),
        subscribe("n >= 0", durable=f"d{turn}"),
        publish(NORMAL, None),
        publish(HIGH, {KEY: "k"}),
        publish(LOW, {EXPIRES: microseconds(network.now.wall + 60)}),
        subscribe("", current=True, conflation=frames.Conflation(["k"], 0.5)),
        subscribe("good >= 0 OR n > 0", replay_seconds=60.0),
        publish(NORMAL, {GROUP: True, KEY: "l"}),
        lambda: inboxes and session.update(inboxes[0], ["n > 0", "good > 0"]),
        lambda: session.survey(network.senseless.pick(_TOPICS), 10, _SUBJECT),
        lambda: session.open_mailbox("box", network.now),
        lambda: consumers.append(session.consume("jobs", 2)[0]),
        lambda: session.forget("l"),
        read,
        lambda: inboxes and session.subscribing.unsubscribe(inboxes.pop(), cleanly=True),
        lambda: session.publishing.unadvertise(turn),
        lambda: session.lose("it moves"),
    ]


_TOPICS = ["status", "routes", "explain", "horizon", "offers", "listeners"]
