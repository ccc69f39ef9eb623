"""MQTT over WebSocket (section 6), and MQTT.js over both transports."""

import json
import queue
import socket
import subprocess
from contextlib import closing

from paho.mqtt import client as paho
from wsproto import ConnectionType, WSConnection, events

from tests.javascript.tools import node_modules
from tests.mqtt.raw import Packing, unique
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS

SCRIPT = """
import mqtt from "mqtt";

const [address, topic] = process.argv.slice(1);
const options = { protocolVersion: 5, properties: { topicAliasMaximum: 4 } };
const sender = await mqtt.connectAsync(`ws://${address}/mqtt`, { protocolVersion: 4 });
const members = await Promise.all(
  ["mqtt", "ws"].map((scheme) => mqtt.connectAsync(`${scheme}://${address}`, options)),
);
const got = [];
let resolve;
const promise = new Promise((given) => (resolve = given));
for (const [index, member] of members.entries()) {
  const properties = { userProperties: { filter: "n >= 10" } };
  await member.subscribeAsync(`$share/js/${topic}`, { qos: 2, properties });
  member.on("message", (name, payload, packet) => {
    got.push([index, name, JSON.parse(payload).n, packet.properties.topicAlias]);
    if (got.length === 20) resolve();
  });
}
for (let n = 0; n < 30; n++) {
  await sender.publishAsync(topic, JSON.stringify({ n, pad: "x".repeat(n * 3000) }), { qos: 2 });
}
await promise;
await Promise.all([sender, ...members].map((client) => client.endAsync()));
console.log(JSON.stringify(got));
"""


class Page(Packing):
    def __init__(self, port, host="127.0.0.1", origin=None, subprotocols=("mqtt",)):
        super().__init__(5)
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.close, self._parser = self.socket.close, WSConnection(ConnectionType.CLIENT)
        headers = [(b"origin", origin.encode())] if origin else []
        self.send(events.Request(f"{host}:{port}", "/mqtt", [], headers, list(subprotocols)))
        self.answer = self.read()

    def send(self, *sent):
        self.socket.sendall(b"".join(map(self._parser.send, sent)))

    def read(self):
        while (event := next(self._parser.events(), None)) is None:
            self._parser.receive_data(self.socket.recv(65536) or None)
        return event


def test_mqtt_js_shares_a_filtered_subscription_over_tcp_and_websocket(chain):
    arguments = f"127.0.0.1:{chain.mqtt_port}", (topic := unique("fleet/"))
    command = ["node", "--input-type=module", "--eval", SCRIPT, *arguments]
    output = subprocess.check_output(command, cwd=node_modules().parent, timeout=PATIENCE_SECONDS)
    members, topics, numbers, aliases = zip(*json.loads(output), strict=True)
    assert (set(members), set(topics), set(aliases)) == ({0, 1}, {topic}, {1})
    assert sorted(numbers) == list(range(10, 30))


def test_paho_hears_itself(chain, version):
    topic, payload, inbox = unique(), bytes(range(256)) * 1000, queue.Queue()
    device = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=version, transport="websockets")
    device.on_message = lambda *arguments: inbox.put(arguments[2].payload)
    device.connect("127.0.0.1", chain.mqtt_port)
    device.subscribe(topic, 2)
    device.publish(topic, payload, 2)
    device.loop_start()
    assert inbox.get(timeout=PATIENCE_SECONDS) == payload
    device.disconnect()
    device.loop_stop()


def test_6_0_0_2_packets_need_not_align_with_frames(chain):
    with closing(page := Page(chain.mqtt_port, subprotocols=["other", "mqtt"])):
        assert page.answer.subprotocol == "mqtt"
        topic = unique()
        data = page.hello(unique()) + page.subscribing({topic: 0}) + page.publishing(topic, b"end")
        page.send(events.Ping(b"p"))
        assert page.read() == events.Pong(b"p")
        page.send(
            *(events.BytesMessage(data[n : n + 1], message_finished=n % 2) for n in range(10))
        )
        page.send(events.BytesMessage(data[10:]))
        received = b""
        while not received.endswith(page.publishing(topic, b"end")):
            received += page.read().data
        page.send(events.CloseConnection(1000))
        assert page.read().code == 1000


def test_6_0_0_1_text_closes_the_connection(chain):
    with closing(page := Page(chain.mqtt_port)):
        page.send(events.TextMessage("hello"))
        assert page.read().code == 1003


def test_only_its_own_and_listed_sites_pages_get_in(tmp_path):
    site = MqttSite(tmp_path, own={"http_origins": ["https://app.example"]})
    port = site.mqtt_port
    with site.broker():
        for status, options in [
            (101, {"origin": f"http://127.0.0.1:{port}"}),
            (101, {"origin": "https://app.example"}),
            (403, {"origin": "https://other.example"}),
            (403, {"origin": "http://127.0.0.1:1"}),
            (403, {"origin": "null"}),
            (421, {"origin": f"http://other.example:{port}", "host": "other.example"}),
            (400, {"subprotocols": []}),
        ]:
            with closing(page := Page(port, **options)):
                assert getattr(page.answer, "status_code", 101) == status, options
        upgrade = b"Upgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Version: 13\r\n"
        upgrade += b"Sec-WebSocket-Key: a\r\n"
        for rest in [
            b"Host: a\r\n",
            b"x" * 70_000,
            b"Host: \xff\r\n" + upgrade,
            b"Host:\r\n" + upgrade,
        ]:
            with site.dial() as plain:
                plain.sendall(b"GET / HTTP/1.1\r\n%b\r\n" % rest)
                assert plain.recv(12) == b"HTTP/1.1 400"
        assert site.device().connect().code == 0
