"""A user who is given only one of publish and subscribe has nothing of the other, by any route."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import contrada
import contrada.testing
from contrada.covering.reserved import FORGET
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from contrada.protocol.batch import Batch, Contents
from tests.http.site import Site
from tests.http.streams import post, web_socket
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS

USERS = {
    "both": {"token": "both"},
    "reader": {"token": "reader", "subscribe": "TRUE"},
    "writer": {"token": "writer", "publish": "TRUE"},
}
QUEUES = {"jobs": {"broker": "a", "filter": "job > 0"}}
NO_READING, NO_WRITING = "may receive nothing", "may publish nothing"


@pytest.fixture(scope="module", params=["file", "testing"])
def url(request, tmp_path_factory):
    if request.param == "testing":
        with contrada.testing.cluster("a", users=USERS, queues=QUEUES) as brokers:
            yield brokers.url()
    else:
        site = Site(tmp_path_factory.mktemp("rights"), users=USERS, queues=QUEUES)
        with site.broker():
            yield site.urls["a"]


def test_clients(url):
    with ExitStack() as stack:
        both, reader, writer = (
            stack.enter_context(contrada.connect_sync(url, token=name)) for name in USERS
        )
        questions = stack.enter_context(reader.subscribe("n > 0"))
        for refused in (
            writer.subscribe,
            lambda: writer.subscribe(current=True),
            lambda: writer.subscribe(set_aside="jobs"),
            lambda: writer.consume("jobs"),
            lambda: writer.request({"n": 1}),
        ):
            with pytest.raises(contrada.RefusedError, match=NO_READING):
                refused()
        answers = stack.enter_context(both.subscribe("n > 0"))
        pending = stack.enter_context(ThreadPoolExecutor()).submit(
            both.request, {"n": 2}, timeout=60
        )
        question = questions.get(PATIENCE_SECONDS)
        answers.get(PATIENCE_SECONDS).reply({})
        assert (question, pending.result()) == ({"n": 2}, {})
        writer.publish({"job": 1})
        with reader.consume("jobs") as jobs:
            jobs.get(timeout=PATIENCE_SECONDS).ack()
        for refused in (
            lambda: reader.publish({"n": 4}),
            lambda: reader.request({"n": 4}),
            lambda: reader.forget("key"),
            lambda: question.reply({"n": 4}),
        ):
            with pytest.raises(contrada.RefusedError, match=NO_WRITING):
                refused()


def test_the_broker_itself_refuses_a_reader_that_forgets(url):
    forgetting = frames.Publish("p", 1, 0, Batch(contents=Contents((FORGET,), [["key"]], None)))
    with socket.create_connection(Address.parse(url), PATIENCE_SECONDS) as sock:
        sock.sendall(wire.encode(frames.Hello(2, 2, [], "c", None, "reader")))
        sock.sendall(wire.encode(forgetting))
        *_, last = wire.FrameReader().feed(sock.makefile("rb").read())
    assert "'reader' may not publish" in last.reason


def test_http(tmp_path):
    site = Site(tmp_path, users=USERS)
    with site.broker():
        assert post(site, {"n": 1}, "writer")[0] == 200
        assert post(site, {"n": 1}, "reader")[0] == 403
        status, text = site.ask("/events", token="writer")
        assert (status, NO_READING in text) == (403, True)
        with web_socket(site, "writer") as writer, web_socket(site, "reader") as reader:
            assert writer.ask("subscribe", id=1)["status"] == 403
            assert reader.ask("publish", id=1, events=[{"n": 1}])["status"] == 403


def test_mqtt(tmp_path):
    site = MqttSite(tmp_path, users=USERS | {"writer": {"token": "writer"}})
    lasting = {"clean": False, "SessionExpiryInterval": 3600, "login": ("writer", "writer")}
    with site.broker() as broker:
        (writer := site.device().connect("w", **lasting)).subscribe({"t": 1})
        writer.leave()
        site.reload(broker, users=USERS)
        reader = site.device().connect(login=("reader", "reader"))
        assert reader.subscribe({"t": 0}) == [0]
        writer = site.device().connect("w", **lasting)
        assert writer.subscribe({"u": 0}) == [0x87]
        writer.publish("t", b"from the writer")
        assert reader.get().payload == b"from the writer"
        writer.ping()
        reader.post("t", b"from the reader", 1)
        first, body = reader.read()
        assert (first, body[2]) == (0x40, 0x87)
