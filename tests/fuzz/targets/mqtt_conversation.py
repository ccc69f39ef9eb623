"""A device's packets, through its conversation and a real router, against a model of a server.

The first byte chooses the version. A packet of the reserved type 0 stands for a new connection,
with the session read back from its stored form. The device answers all that it is sent.
"""

from paho.mqtt.client import topic_matches_sub
from paho.mqtt.packettypes import PacketTypes

from contrada.client.core.session import Session
from contrada.errors import RefusedError
from contrada.gateways.mqtt import packets, records
from contrada.gateways.mqtt.conversation import Admission, Conversation
from contrada.gateways.mqtt.fields import Property
from contrada.gateways.mqtt.session_state import SessionState
from contrada.protocol.instant import Instant, microseconds
from contrada.router.core import inputs
from contrada.router.core.effects import Close, Send
from contrada.router.core.router import Router
from contrada.router.core.storage import no_history
from contrada.topology.model import Broker, Cluster, User
from tests.fuzz.targets.mqtt_packets import cut_plainly
from tests.mqtt.raw import Packing, packet, text

ROUNDS = 200
NOW = Instant(1000.0, 1.7e9)
CLUSTER = Cluster("c", {"a": Broker("a")})


def _seeds(version):
    device, again = Packing(version), packet(0)
    post, ask = device.publishing, device.subscribing
    leave = packet(0xA2, b"\0\2" + device.packed(PacketTypes.UNSUBSCRIBE) + text("a/+"))
    scripts = [
        [ask({"a/+": 1, "b/#": 2}), post("a/x", b'{"n": 1}', 1), post("b", b"2"), post("c", b"3")],
        [post("a/x", b"old", 1, 1), ask({"#": 2}), post("a/x", b"", 0, 1), again, ask({"+/x": 0})],
        [
            ask({"a/+": 2}),
            post("a/", b"1", 2),
            again,
            post("a/", b"1", 2, 8),
            packet(0x62, b"\0\1"),
        ],
        [ask({"a/+": 0, "$x": 1}), leave, post("a/x", b"1"), post("$x", b"2", 1), packet(0xC0)],
        [ask({"a": 1}, SubscriptionIdentifier=5), post("a", b"1", 1, TopicAlias=1), packet(0xE0)],
        [ask({"a": 5}, UserProperty=("filter", "n > 1")), post("a", b'{"n": 2}'), again],
    ]
    return [bytes([version]) + b"".join(script) for script in scripts]


SEEDS = [*_seeds(4), *_seeds(5)]
WORDS = [packet(0), b"+", b"#", b"/", b"$share/", packet(0x40, b"\0\1"), packet(0x70, b"\0\1")]


def _refuse_groups(groups):
    """They need the broker's driver. tests/mqtt/test_sharing.py has that."""
    if groups:
        raise RefusedError("there are no groups here")
    return {}


class Device(Packing):
    def __init__(self, version):
        super().__init__(version)
        self.router = Router(CLUSTER, "a", no_history(microseconds(NOW.wall)), NOW)
        self.now, self.line, self.state, self.arrived = (
            NOW,
            0,
            SessionState(expiry_seconds=300),
            [],
        )
        self.connect()

    def connect(self):
        self.router.step(inputs.Disconnected(self.line, "it left"), self.now)
        self.line += 1
        self.splitter, self.conversation = packets.Splitter(), None
        self.state = records.decode(records.encode(self.state, self.now), self.now)
        self.session = Session("d", self.line)
        self.session.connected()
        self.arrived = []
        self.carry_out(self.router.step(inputs.Connected(self.line, "here"), self.now))
        self.settle()
        [(_, hello)], _ = cut_plainly(self.hello("d", clean=False, SessionExpiryInterval=300))
        admission = Admission(
            packets.connect(hello),
            "d",
            bytes(8),
            User("", ""),
            300,
            True,
            lambda: None,
            lambda *_: None,
            _refuse_groups,
        )
        self.conversation = Conversation(admission, self.splitter, self.session, self.state)
        assert [first for first, _ in self.settle()] == [0x20]

    def carry_out(self, effects):
        assert not any(isinstance(each, Close) for each in effects), effects
        self.arrived += [each.frame for each in effects if isinstance(each, Send)]

    def settle(self):
        """The packets that it is sent, until nothing more happens."""
        got = []
        while True:
            self.now = now = Instant(self.now.steady + 1e-4, self.now.wall + 1e-4)
            arrived, self.arrived = self.arrived, []
            self.session.receive(arrived, now)
            data = self.conversation.step(10**6, now) if self.conversation else b""
            for first, body in cut_plainly(data, 10**6)[0]:
                got.append((first, body))
                if first >> 4 == 3 and (message := self.message(first, body)).qos:
                    self.splitter.feed(
                        packet(0x30 + 16 * message.qos, message.packet_id.to_bytes(2))
                    )
                elif first == 0x62:
                    self.splitter.feed(packet(0x70, body[:2]))
            if frames := self.session.take_frames(now):
                self.carry_out(self.router.step(inputs.Received(self.line, frames), now))
            self.carry_out(self.router.step(inputs.Tick(), now))
            if not (arrived or data or frames or self.arrived or self.router.deadline < now.steady):
                return got


class Model:
    """What a server must do, by the specification. It allows for what a content filter drops."""

    def __init__(self, is_v5):
        self.is_v5, self.subscriptions, self.retained = is_v5, {}, {}
        self.aliases, self.unreleased = {}, set()

    def publish(self, first, body):
        packet_id, message = packets.publish(first, body, self.is_v5)
        if alias := message.properties.values.get(Property.TOPIC_ALIAS):
            message.topic = self.aliases[alias] = message.topic or self.aliases[alias]
        if message.qos == 2 and packet_id in self.unreleased:
            return [], []
        self.unreleased |= {packet_id} if message.qos == 2 else set()
        if message.retain:
            self.retained[message.topic] = message
        return self.owed([message], self.subscriptions)

    def subscribe(self, body, codes):
        request, wanting = packets.subscribe(body, self.is_v5), {}
        is_filtered = any(name == "filter" for name, _ in request.properties.user)
        before = set(self.subscriptions)
        for (pattern, options), code in zip(request.filters, codes, strict=True):
            if code < 0x80:
                assert code == options.qos
                self.subscriptions[pattern] = options, is_filtered
                wanting.pop(pattern, None)
                if options.retain_handling < 1 + (pattern not in before):
                    wanting[pattern] = options, is_filtered
        return self.owed([each for each in self.retained.values() if each.payload], wanting)

    def owed(self, messages, subscriptions):
        """The messages that must come, and those that may."""
        must, may = [], []
        for message in messages:
            matching = [
                (options.qos, is_filtered)
                for pattern, (options, is_filtered) in subscriptions.items()
                if topic_matches_sub(pattern, message.topic) and not options.no_local
            ]
            found = [(message.topic, message.payload, min(q, message.qos)) for q, _ in matching]
            may += found
            if found and not any(is_filtered for _, is_filtered in matching):
                must.append(max(found))
        return must, may


def check(data):
    device = Device(version := 4 + (data or b"\0")[0] % 2)
    model = Model(version == 5)
    for first, body in cut_plainly(data[1:])[0][:40]:
        if first == 0:
            device.connect()
            model.aliases.clear()
            continue
        device.splitter.feed(packet(first, body))
        got = device.settle()
        if device.conversation.is_over:
            if (fault := device.conversation.fault) and version == 5:
                assert (got[-1][0], got[-1][1][0]) == (0xE0, fault.reason)
            return
        answers = [each for each in got if each[0] >> 4 != 3 and each[0] != 0x62]
        must, may, expected = [], [], []
        if first >> 4 == 3:
            must, may = model.publish(first, body)
            expected = [[], [0x40], [0x50]][first >> 1 & 3]
        elif first == 0x82:
            codes = device.unpacked(PacketTypes.SUBACK, answers[0][1][2:])[1]
            (must, may), expected = model.subscribe(body, codes), [0x90]
        elif first == 0xA2:
            for pattern in packets.unsubscribe(body, model.is_v5)[1]:
                model.subscriptions.pop(pattern, None)
            expected = [0xB0]
        elif first == 0x62:
            model.unreleased.discard(int.from_bytes(body[:2]))
            expected = [0x70]
        elif first == 0xC0:
            expected = [0xD0]
        assert [kind for kind, _ in answers] == expected
        messages = [device.message(*each)[:3] for each in got if each[0] >> 4 == 3]
        assert set(must) <= set(messages) <= set(may), (must, messages, may)
        assert len({topic for topic, _, _ in messages}) == len(messages)
