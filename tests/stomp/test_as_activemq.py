"""One stomp.py script, for both brokers. `pytest -m activemq` runs it against ActiveMQ."""

import time

import pytest
import stomp

from tests.processes import wait_until
from tests.stomp.program import dialling

VERSIONS = [stomp.Connection10, stomp.Connection11, stomp.Connection12]


@pytest.fixture(
    scope="module", params=["contrada", pytest.param("activemq", marks=pytest.mark.activemq)]
)
def port(request):
    if request.param == "contrada":
        yield request.getfixturevalue("chain").port
        return
    from benchmarks.compare import servers

    try:
        activemq = servers.activemq("stomp")
    except servers.NotInstalledError as hint:
        pytest.skip(f"ActiveMQ is not installed: {hint}")
    with activemq as server:
        yield server.ports[0]


@pytest.fixture
def dial(port):
    with dialling(port) as dial:
        yield dial


@pytest.mark.parametrize("kind", VERSIONS[1:])
@pytest.mark.parametrize("place", ["topic", "queue"])
def test_headers_and_bodies_come_out_as_they_went_in(dial, name, kind, place):
    program, destination = dial(kind, ("admin", "password"), auto_decode=False), f"/{place}/{name}"
    headers = {
        **{"code": "007", "price": "1.50", "odd": "a:b\nc\\n 'é'", "empty": "", "topic": "mine"},
        **{"correlation-id": "17", "type": "order", "reply-to": "/queue/answers", "priority": "4"},
        **{"persistent": "true", "expires": str(int(time.time() * 1000) + 600_000)},
        **{"content-type": "text/x-odd", "queue": "mine too"},
    }
    bodies = [b"\0\xff\n\n\0", b"", b'{"price": 1.5, "code": "007", "topic": 1, "type": "x"}', b"{"]
    program.do("subscribe", destination, "s")
    for body in bodies:
        program.stomp.send(destination, body, headers=dict(headers))
    for body in bodies:
        message = program.get()
        assert message.body == body
        assert message.headers.items() >= headers.items()
        assert (message.headers["destination"], message.headers["subscription"]) == (
            destination,
            "s",
        )
        assert abs(int(message.headers["timestamp"]) / 1000 - time.time()) < 600


SELECTORS = {
    "price > 100": "bc",
    "100 < price": "bc",
    "price = 150": "b",
    "price = '150'": "b",
    "price <> 150": "ac",
    "price LIKE '15%'": "b",
    "price BETWEEN 99 AND 150": "ab",
    "code = 7": "a",
    "code IN ('007', 'x')": "a",
    "code IS NULL": "bc",
    "urgent = TRUE": "ab",
    "urgent = FALSE": "c",
    "urgent = 'true'": "a",
    "JMSPriority > 4 OR JMSType = 'sale'": "ab",
    "JMSPriority = 4": "ac",
    "JMSCorrelationID = '17'": "c",
    "JMSDeliveryMode = 'NON_PERSISTENT'": "ab",
    "type = 'sale'": "",
    "note = 'it''s'') OR (1 = 1'": "c",
}


def test_selectors_read_text_as_numbers_and_booleans(dial, name):
    program, topic = dial(), f"/topic/{name}"
    for number, selector in enumerate(SELECTORS):
        program.stomp.subscribe(topic, number, selector=f"({selector}) OR last = 'yes'")
    program.stomp.send(topic, "a", price="99", code="007", urgent="true", type="sale")
    program.stomp.send(topic, "b", price=150, urgent=True, priority=7)
    others = {"correlation-id": "17", "persistent": "true", "note": "it's') OR (1 = 1"}
    program.stomp.send(topic, "c", price="1000", urgent="false", headers=others)
    program.do("send", topic, ".", last="yes")
    got = dict.fromkeys(SELECTORS, "")
    while sum(map(len, got.values())) < sum(len(each) + 1 for each in SELECTORS.values()):
        message = program.get()
        got[list(SELECTORS)[int(message.headers["subscription"])]] += message.body
    assert {s: "".join(sorted(each))[1:] for s, each in got.items()} == SELECTORS


def test_a_selector_tests_the_header_whatever_the_body_says(dial, name):
    program, topic = dial(), f"/topic/{name}"
    program.do("subscribe", topic, "1", selector="status = 'paid'")
    program.stomp.send(topic, '{"status": "paid"}', status="new")
    program.stomp.send(topic, '{"status": 2}', status="paid", JMSXUserID="admin")
    message = program.get()
    assert (message.body, message.headers["status"]) == ('{"status": 2}', "paid")
    assert message.headers.get("JMSXUserID") != "admin"


def test_wildcards(dial, name):
    program, topics = dial(), ["P", "P.A", "P.A.X", "P.B.X", "PA", "P%", "Q.A.X"]
    patterns = {
        "P.>": ["P", "P.A", "P.A.X", "P.B.X"],
        "P.*": ["P.A"],
        "*.A.>": ["P.A", "P.A.X", "Q.A.X"],
        "P.*.X": ["P.A.X", "P.B.X"],
        "P%.>": ["P%"],
    }
    for pattern in patterns:
        program.stomp.subscribe(f"/topic/{name}.{pattern},/topic/{name}-end", pattern)
    for topic in topics:
        program.stomp.send(f"/topic/{name}.{topic}", topic)
    program.stomp.send(f"/topic/{name}-end", "end")
    got, ends = {pattern: [] for pattern in patterns}, 0
    while ends < len(patterns):
        if (message := program.get()).body == "end":
            ends += 1
        else:
            assert message.headers["destination"] == f"/topic/{name}.{message.body}"
            got[message.headers["subscription"]].append(message.body)
    assert got == patterns


def test_a_queue_keeps_messages_for_whoever_selects_them(dial, name):
    sender, large, rest, queue = dial(), dial(), dial(), f"/queue/{name}"
    sender.stomp.send(queue, "too late", size=50, expires=int(time.time() * 1000) - 1000)
    for size in (5, 50, 7, 70):
        sender.stomp.send(queue, str(size), size=size)
    sender.do("send", f"/queue/{name}.other", "other", size=99)
    large.do("subscribe", queue, "1", selector="size > 10")
    assert large.bodies(2) == ["50", "70"]
    rest.do("subscribe", queue, "1")
    assert rest.bodies(2) == ["5", "7"]


@pytest.mark.parametrize("kind", VERSIONS)
@pytest.mark.parametrize(("mode", "left"), [("client", "cd"), ("client-individual", "acd")])
def test_what_is_not_acknowledged_comes_again(dial, name, kind, mode, left):
    first, second, queue = dial(kind), dial(kind), f"/queue/{name}"
    first.do("subscribe", queue, "1", mode)
    for body in "abcd":
        second.stomp.send(queue, body)
    messages = [first.get() for _ in "abcd"]
    assert not any("redelivered" in each.headers for each in messages)
    first.settle("ack", messages[1])
    first.do("disconnect")
    second.do("subscribe", queue, "1", mode)
    again = [second.get() for _ in left]
    assert "".join(each.body for each in again) == left
    assert {each.headers["redelivered"] for each in again} == {"true"}


def test_a_prefetch_of_one_leaves_work_to_whoever_is_free(dial, name):
    busy, free, queue = dial(), dial(), f"/queue/{name}"
    one = {"activemq.prefetchSize": 1}
    for body in "abcd":
        busy.stomp.send(queue, body)
    busy.do("subscribe", queue, "1", "client-individual", headers=one)
    assert busy.bodies(1) == ["a"]
    free.do("subscribe", queue, "1", "client-individual", headers=one)
    for body, method in zip("bcd", ["ack", "nack", "ack"], strict=True):
        message = free.get()
        assert message.body == body
        free.settle(method, message)
    assert busy.messages.empty()


def test_a_transaction_sends_and_acknowledges_or_does_neither(dial, name):
    worker, watcher, queue, topic = dial(), dial(), f"/queue/{name}", f"/topic/{name}"
    watcher.do("subscribe", topic, "out")
    worker.do("subscribe", queue, "in", "client-individual")
    for body in "ab":
        watcher.stomp.send(queue, body)
    for message, end in zip([worker.get(), worker.get()], ["abort", "commit"], strict=True):
        transaction = worker.stomp.begin()
        worker.stomp.send(topic, "{" + message.body, transaction=transaction)
        worker.stomp.send(topic, message.body * 2, transaction=transaction)
        worker.settle("ack", message, transaction=transaction)
        worker.do(end, transaction)
    worker.stomp.send(topic, "never committed", transaction=worker.stomp.begin())
    worker.do("disconnect")
    assert watcher.bodies(2) == ["{b", "bb"]
    watcher.do("subscribe", queue, "in")
    assert watcher.bodies(1) == ["a"]
    watcher.do("send", queue, "last")
    assert watcher.bodies(1) == ["last"]


def test_a_reply_waits_in_its_own_requesters_temporary_queue(dial, name):
    server, queue, requesters = dial(), f"/queue/{name}", {"1": dial(), "2": dial()}
    server.do("subscribe", queue, "1")
    for id, requester in requesters.items():
        requester.do("send", queue, id, headers={"reply-to": "/temp-queue/r", "correlation-id": id})
        request = server.get()
        assert request.headers["reply-to"].startswith("/remote-temp-queue/")
        headers = {"correlation-id": request.headers["correlation-id"]}
        server.do("send", request.headers["reply-to"], f"re {request.body}", headers=headers)
    for id, requester in requesters.items():
        requester.do("subscribe", "/temp-queue/r", "r")
        reply = requester.get()
        assert (reply.body, reply.headers["correlation-id"]) == (f"re {id}", id)
        assert reply.headers["destination"] == "/temp-queue/r"


def test_a_durable_subscription_resumes_until_it_is_deleted(dial, name):
    sender, topic, durable = dial(), f"/topic/{name}", {"activemq.subscriptionName": "prices"}

    def come_back():
        program = dial(headers={"client-id": name})
        program.do("subscribe", topic, "1", "client", headers=durable)
        return program

    program = come_back()
    for body in "ab":
        sender.do("send", topic, body, persistent="true")
    program.settle("ack", program.get())
    program.do("disconnect")
    sender.do("send", topic, "c", persistent="true")
    program = come_back()
    assert program.bodies(2) == ["b", "c"]
    program.do("unsubscribe", "1")
    program.do("unsubscribe", "1", headers=durable)
    sender.do("send", topic, "unseen", persistent="true")
    program.do("subscribe", topic, "1", headers=durable)
    sender.do("send", topic, "d", persistent="true")
    assert program.bodies(1) == ["d"]


def test_a_late_ack_is_an_error_that_ends_nothing(dial, name):
    program = dial(stomp.Connection12)
    assert program.refusal("ack", "no such message")
    program.do("send", f"/topic/{name}", "still here")


def test_heartbeats(dial):
    program = dial(heartbeats=(0, 200), heart_beat_receive_scale=100)
    assert program.greeting.headers["heart-beat"] == "200,0"
    wait_until(lambda: program.heartbeats >= 2)
