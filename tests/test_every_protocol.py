"""An event goes in by each protocol, and comes out by every one, two brokers away.

All act as one user, each through its own ecosystem's library.
"""

import base64
import json
import queue
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import feedparser
import pytest
import stomp
from cloudevents.core.bindings.http import to_structured_event
from cloudevents.core.v1.event import CloudEvent
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from standardwebhooks import Webhook

import contrada
from contrada.operations.ports import free_ports
from tests import forking
from tests.http.streams import Reader
from tests.javascript.runtimes import in_node
from tests.javascript.tools import install
from tests.kafka.cluster import QUICK, Kafka
from tests.operations.site import Site
from tests.processes import PATIENCE_SECONDS, wait_until

FILTER = "total > 100"
SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
TRACE = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
BEARER = {"Authorization": "Bearer app"}
USERS = {
    "admin": {"token": "the-admin-token-0123456789", "admin": True},
    "app": {"token": "app", "publish": "region IN ('eu', 'us')", "subscribe": "region = 'eu'"},
}
# One that is filtered out, one that the user may not see, one that is wanted, and one forbidden.
SENT = [("eu", 5), ("us", 500), ("eu", 500), ("asia", 500)]


class Way:
    """`send` publishes at the first broker. `receive` gives attributes and a trace at the last."""

    send = receive = None

    def __init__(self, site):
        self.site, self.inbox = site, queue.Queue()


class Python(Way):
    def start(self):
        near, far = (
            self.site.enter_context(contrada.connect_sync(self.site.urls[each], token="app"))
            for each in "ac"
        )
        self._near, self._events = near, far.subscribe(FILTER)

    def send(self, event):
        with suppress(contrada.RefusedError):
            self._near.publish(event, trace=TRACE)

    def receive(self):
        return (event := self._events.get(PATIENCE_SECONDS)), event.trace


class JavaScript(Way):
    def start(self):
        self._node = self.site.enter_context(in_node(self.site.application))
        self.site.callback(self._node.close_clients)
        self._node(
            """near = await connect(first, { token: "app" });
            events = await (await connect(last, { token: "app" })).subscribe(filter);""",
            first=self.site.http("a"),
            last=self.site.http("c"),
            filter=FILTER,
        )

    def send(self, event):
        self._node("await failure(near.publish(event, { trace }))", event=event, trace=TRACE)

    def receive(self):
        return self._node(
            "const [event] = await take(events, 1); return [event.attributes, event.trace]"
        )


class Http(Way):
    def start(self):
        url = f"{self.site.http('c')}/events?{urlencode({'filter': FILTER, 'envelope': 'true'})}"
        response = urlopen(Request(url, headers=BEARER), timeout=PATIENCE_SECONDS)
        self._reader = Reader(self.site.enter_context(response))

    def send(self, event):
        self._post(json.dumps(event).encode(), TRACE)

    def _post(self, body, headers):
        with suppress(HTTPError):
            urlopen(Request(f"{self.site.http('a')}/events", body, BEARER | headers)).close()

    def receive(self):
        [envelope] = self._reader.events(1)
        return envelope["attributes"], envelope


class CloudEventsAndWebhook(Http):
    def start(self):
        self.inbox = self.site.posts

    def send(self, event):
        context = {"type": "order", "source": "/test", **event, **TRACE}
        message = to_structured_event(CloudEvent(context, {"note": "any data"}))
        self._post(message.body, message.headers)

    def receive(self):
        body, headers = self.inbox.get(timeout=PATIENCE_SECONDS)
        return Webhook(SECRET).verify(body, headers)["attributes"], headers


class Feed(Way):
    def start(self):
        self._seen = set()

    def receive(self):
        url = f"{self.site.http('c')}/feed?{urlencode({'filter': FILTER})}"
        entries = lambda: feedparser.parse(url, request_headers=BEARER).entries  # noqa: E731
        entry = wait_until(lambda: [each for each in entries() if each.id not in self._seen])[-1]
        self._seen.add(entry.id)
        return json.loads(entry.content[0].value), TRACE  # An entry has no headers.


class Mqtt(Way):
    transport = "tcp"

    def start(self):
        self._near, far = self._connect("a"), self._connect("c")
        far.on_message = lambda _, __, message: self.inbox.put(message)
        far.on_subscribe = lambda *_: self.inbox.put("subscribed")
        far.subscribe("orders", 1, properties=self._with(PacketTypes.SUBSCRIBE, {"filter": FILTER}))
        assert self.inbox.get(timeout=PATIENCE_SECONDS) == "subscribed"

    def _connect(self, broker):
        client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5, transport=self.transport)
        client.username_pw_set("app", "app")
        client.connect("127.0.0.1", self.site.ports[broker, "mqtt"])
        client.loop_start()
        self.site.callback(client.loop_stop)
        self.site.callback(client.disconnect)
        wait_until(client.is_connected)
        return client

    def _with(self, packet, pairs):
        (properties := Properties(packet)).UserProperty = list(pairs.items())
        return properties

    def send(self, event):
        properties = self._with(PacketTypes.PUBLISH, TRACE)
        self._near.publish("orders", json.dumps(event), 1, properties=properties)

    def receive(self):
        message = self.inbox.get(timeout=PATIENCE_SECONDS)
        return json.loads(message.payload), dict(message.properties.UserProperty)


class MqttOverWebSocket(Mqtt):
    transport = "websockets"


class Stomp(Way):
    def start(self):
        listener = stomp.ConnectionListener()
        listener.on_message = listener.on_receipt = self.inbox.put
        self._near, far = self._connect("a"), self._connect("c")
        far.set_listener("", listener)
        far.subscribe("/topic/orders", "1", selector=FILTER, receipt="subscribed")
        assert self.inbox.get(timeout=PATIENCE_SECONDS).cmd == "RECEIPT"

    def _connect(self, broker):
        connection = stomp.Connection12([("127.0.0.1", self.site.ports[broker, "stomp"])])
        connection.connect("app", "app", wait=True)
        self.site.callback(connection.transport.disconnect_socket)
        return connection

    def send(self, event):
        self._near.send("/topic/orders", json.dumps(event), headers=TRACE)

    def receive(self):
        frame = self.inbox.get(timeout=PATIENCE_SECONDS)
        return json.loads(frame.body), frame.headers


class KafkaBridge(Way):
    def start(self):
        self._kafka, self._count = self.site.enter_context(closing(Kafka())), 0
        for broker, topic, *options in [
            ("a", "orders", "--skip-refused", "--import"),
            ("c", "matches", "--export", FILTER, "--to"),
        ]:
            access = ("--url", self.site.urls[broker], "--token", "app")
            where = (
                "--bootstrap",
                self._kafka.address,
                *QUICK,
                *options,
                self._kafka.create(topic),
            )
            bridge = self.site.enter_context(forking.forked("bridge", "kafka", *access, *where))
            bridge.wait_for("ready")
        self._records = []

    def send(self, event):
        self._kafka.produce("orders", {"value": json.dumps(event), "headers": TRACE, "key": "k"})

    def receive(self):
        self._records = self._records or self._kafka.read("matches", lambda r: len(r) >= SENDERS)
        record = self._records.pop()
        return json.loads(record.value()), {name: text.decode() for name, text in record.headers()}


WAYS = [
    *(Python, JavaScript, Http, CloudEventsAndWebhook, Feed),
    *(Mqtt, MqttOverWebSocket, Stomp, KafkaBridge),
]
SENDERS = sum(way.send is not None for way in WAYS)


class Chain(Site):
    def __init__(self, folder, application):
        super().__init__(folder, users=USERS)
        self.application, self.posts = application, queue.Queue()
        places = [(broker, key) for broker in "ac" for key in ("http", "mqtt", "stomp")]
        self.ports = dict(zip(places, free_ports(len(places)), strict=True))
        for name, *dials in ("a", "ba", "cb"):
            own = {key: f"127.0.0.1:{port}" for (at, key), port in self.ports.items() if at == name}
            self.add(name, *dials, **own)

    def http(self, broker):
        return f"http://127.0.0.1:{self.ports[broker, 'http']}"

    def add_webhook(self):
        """It is no user's, so its own filter has the region."""

        class Endpoint(BaseHTTPRequestHandler):
            def do_POST(this):
                body = this.rfile.read(int(this.headers["content-length"]))
                self.posts.put((body, dict(this.headers)))
                this.send_response_only(204)
                this.end_headers()

        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Endpoint))
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        self.callback(server.shutdown)
        hook = {"broker": "c", "filter": f"{FILTER} AND region = 'eu'", "concurrency": 1}
        url = f"http://127.0.0.1:{server.server_port}/"
        self.settings["webhooks"] = {"orders": hook | {"url": url, "secret": SECRET}}


@pytest.fixture
def chain(tmp_path, tmp_path_factory):
    with Chain(tmp_path, install(tmp_path_factory)) as chain:
        chain.add_webhook()
        chain.save()
        chain.start(*"abc")
        yield chain


def test_in_by_each_protocol_and_out_by_every_one(chain):
    ways = {kind.__name__: kind(chain) for kind in WAYS}
    senders = sorted(name for name, way in ways.items() if way.send)
    for way in ways.values():
        way.start()
    admin = chain.enter_context(contrada.connect_sync(chain.urls["a"], **chain.options()))
    logged = admin.subscribe()
    for name in senders:
        for region, total in SENT:
            ways[name].send({"topic": "orders", "by": name, "region": region, "total": total})

    for name, way in ways.items():
        got = [way.receive() for _ in senders]
        summary = [(e["by"], e["region"], e["total"], trace["traceparent"]) for e, trace in got]
        assert sorted(summary) == [(by, "eu", 500, TRACE["traceparent"]) for by in senders], name
    events = [logged.get(PATIENCE_SECONDS) for _ in range(3 * len(senders))]
    assert sorted((each["by"], each["region"], each["total"]) for each in events) == sorted(
        (by, *each) for by in senders for each in SENT[:3]
    )
    report = admin.status()["brokers"]["a"]
    assert report["events_published"] == len(events)
