"""What is Contrada's own: other protocols, declared queues, refusals, users and operations."""

import json
import signal
import time
from contextlib import closing

import pytest
import stomp
import yaml

from contrada.gateways.stomp.selector import filter_of
from tests.forking import forked
from tests.mqtt.raw import Raw
from tests.processes import PATIENCE_SECONDS, wait_until
from tests.stomp.program import dialling
from tests.stomp.site import SHARED, StompSite

CONNECT = b"CONNECT\naccept-version:1.2\n\n\0"
TRACE = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": "shop=1"}


def exchange(site, data):
    """All that the broker says, until it hangs up."""
    with site.dial() as sock:
        sock.sendall(data)
        return b"".join(iter(lambda: sock.recv(65536), b"")).decode()


def test_a_message_is_an_event_two_brokers_away(chain, dial, name):
    wanted = f"topic = '{name}' AND NUMBER(price) > 100 AND size > 1"
    with (
        chain.client("c") as client,
        client.subscribe(wanted) as events,
        client.subscribe(f"topic = '{name}' AND (price > 100 OR last)") as strict,
    ):
        program, more = dial(), {**TRACE, "contrada-type": "Quote", "priority": 9}
        program.stomp.send(f"/topic/{name}", '{"size": 2}', price="99")
        more["size"] = "2.0"
        program.do("send", f"/topic/{name}", '{"size": 2}', price="150.0", headers=more)
        program.do("send", f"/topic/{name}", '{"last": true}')
        event = events.get(PATIENCE_SECONDS)
        headers = {"price": "150.0", "JMSPriority": "9", "stomp_headers": {"size": "2.0"}}
        assert event == {"topic": name, "size": 2, **headers}
        assert (event.payload, event.trace) == (b'{"size": 2}', TRACE)
        assert (event.event_type, event.priority) == ("Quote", "high")
        assert "last" in strict.get(PATIENCE_SECONDS)


@pytest.mark.parametrize("kind", [stomp.Connection10, stomp.Connection12])
def test_an_event_is_a_message_and_can_forge_no_header(chain, dial, name, kind):
    (program := dial(kind)).do("subscribe", f"/topic/{name}", "1", selector="price > 100")
    forged = {"note": "x\nadmin:yes\n\n\0", "subscription": "2", "content-length": 0, "": 1}
    forged |= {"stomp_headers": {"price": "1", "admin": "yes"}, "subscription ": "3"}
    with chain.client("c") as client:
        client.publish({"topic": name, "price": 99})
        client.publish({"topic": name, "price": 101}, id=name, trace=TRACE, event_type="Quote")
        client.publish({"topic": name, "price": 1e3, **forged}, b"body")
    plain, carrying = program.get(), program.get()
    assert json.loads(plain.body) == {"topic": name, "price": 101}
    expected = {"content-type": "application/json", "contrada-type": "Quote", "contrada-id": name}
    assert plain.headers.items() >= (expected | TRACE).items()
    assert (carrying.body, carrying.headers["subscription"]) == ("body", "1")
    assert (carrying.headers["price"], "admin" in carrying.headers) == ("1000.0", False)
    assert "subscription " not in carrying.headers


def test_mqtt_and_stomp_meet_on_a_topic(chain, dial, name):
    (program := dial()).do("subscribe", f"/topic/{name}/up", "1", selector="celsius > 25")
    with closing(Raw(chain.mqtt_port)) as device:
        device.connect().subscribe({f"{name}/down": 0})
        for celsius in (12, 31):
            device.post(f"{name}/up", b'{"celsius": %d}' % celsius)
        assert program.bodies(1) == ['{"celsius": 31}']
        program.do("send", f"/topic/{name}/down", "not JSON")
        assert device.read()[1].endswith(b"down\0not JSON")


def test_a_declared_queue_tries_again_and_then_dead_letters(chain, dial):
    (program := dial()).do("subscribe", "/queue/photos", "1", "client")
    program.do("send", "/queue/photos", "cat", kind="photo")
    for redelivered in (None, "true"):
        message = program.get()
        assert message.headers.get("redelivered") == redelivered
        program.settle("nack", message)
    with chain.client() as client, client.subscribe(set_aside="photos") as dead:
        assert dead.get(PATIENCE_SECONDS).payload == b"cat"


def test_a_held_message_outlasts_ack_timeout_and_max_tries(chain, dial):
    (first := dial()).do("subscribe", "/queue/slow", "1", "client", selector="n IS NULL")
    first.do("send", "/queue/slow", "held")
    assert first.bodies(1) == ["held"]
    with chain.client() as client, client.subscribe(set_aside="slow") as dead:
        # A native consumer's event times out meanwhile, and so serves as the clock.
        client.publish({"queue": "slow", "n": 1})
        with client.consume("slow") as native:
            timed_out = native.get(PATIENCE_SECONDS)
            assert dead.get(PATIENCE_SECONDS) == timed_out
    first.hang_up()
    (second := dial()).do("subscribe", "/queue/slow", "1", selector="n IS NULL")
    assert second.bodies(1) == ["held"]


def test_each_message_of_a_transaction_keeps_its_own_expiry(dial, name):
    (program := dial()).do("subscribe", queue := f"/queue/{name}", "1")
    transaction = program.stomp.begin()
    program.stomp.send(queue, "stale", transaction=transaction, expires=int(time.time() * 1000))
    program.stomp.send(queue, "good", transaction=transaction)
    program.do("commit", transaction)
    assert program.bodies(1) == ["good"]


def test_a_reply_to_a_connection_that_never_was_is_an_error_that_ends_nothing(dial, name):
    program = dial()
    assert "has ended" in program.refusal("send", f"/remote-temp-queue/{name}/r", "x")
    program.do("send", f"/topic/{name}", "still here")


def test_no_local(dial, name):
    (program := dial()).do("subscribe", f"/topic/{name}", "1", headers={"activemq.noLocal": "true"})
    program.do("send", f"/topic/{name}", "own")
    dial().do("send", f"/topic/{name}", "another's")
    assert program.bodies(1) == ["another's"]


def test_all_that_was_sent_before_hanging_up_arrives_in_order(chain, dial, name):
    """More than the gateway lets itself get ahead by, and than a socket holds."""
    (program := dial()).do("subscribe", f"/topic/{name}", "1")
    send = b"SEND\r\ndestination:/topic/%b\r\n\r\n%4000d\0\r\n"
    with chain.dial() as sock:
        sock.sendall(CONNECT + b"".join(send % (name.encode(), n) for n in range(600)))
        assert sock.recv(1000).startswith(b"CONNECTED")
    assert list(map(int, program.bodies(600))) == list(range(600))


REFUSALS = {
    "SEND\n": "needs the header destination",
    "SEND\ndestination:/queue/photos\nkind:film\n": "its filter in the cluster file does not match",
    "SEND\ndestination:/temp-topic/a\n": "is not /topic/NAME",
    "SEND\ndestination:/queue/a\nAMQ_SCHEDULED_DELAY:5\n": "no scheduler",
    "SEND\ndestination:/queue/a\nJMSXGroupID:5\n": "no message groups",
    "SEND\ndestination:/topic/a\nexpires:soon\n": "expires is a whole number",
    "SEND\ndestination:/topic/a\n$contrada_to:x\n": "is reserved",
    "SEND\ndestination:/topic/a\ncontrada-type:a//b\n": "a class's name",
    "SEND\ndestination:/topic/a\ntransaction:t\n": "no open transaction 't'",
    "SEND\ndestination:/topic/a\ncontent-length:1048577\n": "limit of 1,048,576 bytes",
    "SEND\ndestination:/topic/a\npath:C\\temp\n": "unknown escape",
    "SEND\nx:" + "x" * 140_000: "headers are over the limit",
    "SUBSCRIBE\ndestination:/topic/a\n": "needs the header id",
    "SUBSCRIBE\nid:1\ndestination:/topic/a\nack:never\n": "ack is one of",
    "SUBSCRIBE\nid:1\ndestination:/topic/a\nselector:a = 1) OR (TRUE\n": "column",
    "SUBSCRIBE\nid:1\ndestination:/topic/a\nselector:JMSMessageID = 'x'\n": "JMSMessageID",
    "SUBSCRIBE\nid:1\ndestination:/topic/a\nactivemq.subscriptionName:d\n": "client-id",
    "SUBSCRIBE\nid:1\ndestination:/queue/a.>\n": "no wildcards",
    "SUBSCRIBE\nid:1\ndestination:/queue/a\nbrowser:true\n": "browser is not supported",
    "SUBSCRIBE\nid:1\ndestination:/queue/Consumer.A.VirtualTopic.B\n": "'VirtualTopic.B'",
    "SUBSCRIBE\nid:1\ndestination:/remote-temp-queue/x/r\n": "only the connection that made",
    f"SUBSCRIBE\nid:1\ndestination:/queue/a\nselector:a = '{'x' * 17_000}'\n": "16,384 characters",
    "FETCH\n": "is no command",
}


def test_an_error_names_its_cause_and_ends_the_connection(chain):
    for frame, cause in REFUSALS.items():
        _, error, rest = exchange(chain, CONNECT + frame.encode() + b"\n\0").split("\0")
        assert (error[:6], rest) == ("ERROR\n", "")
        assert cause in error
    assert "first frame must be CONNECT" in exchange(chain, b"SEND\n\n\0")
    assert "1.2, 1.1, 1.0" in exchange(chain, b"CONNECT\naccept-version:2.0\n\n\0")
    assert "looks like TLS" in exchange(chain, b"\x16\3\1")
    assert "no heartbeat" in exchange(chain, b"CONNECT\nheart-beat:1,0\n\n\0")


@pytest.mark.parametrize(
    ("selector", "event"),
    [
        ("urgent AND NOT late", {"urgent": "True", "late": False}),
        ("TRUE <> late", {"late": "false"}),
        ("price > 1.49 AND -price < 0", {"price": "1.50"}),
        ("code IN (7, 8) AND ABS(change) > 2", {"code": "007", "change": "-3"}),
        ("price * 2 > 1000", {"price": "501"}),
        ("a > b + 0", {"a": "10", "b": 9}),
        (
            "ANY(sizes) > 2 AND 'a' IN tags AND tag REGEXP '^a'",
            {"sizes": [3], "tags": ["a"], "tag": "a"},
        ),
        ("convert_string_expressions:a = 1", {"a": "1"}),
    ],
)
def test_selectors_read_text_in_arithmetic_and_functions_too(selector, event):
    assert filter_of(selector).matches(event)
    assert not filter_of(f"NOT ({selector.rpartition(':')[2]})").matches(event)


USERS = {
    "operator": {"token": "operator-0123456789", "admin": True},
    "till": {
        "token": "till:ключ\\0123456789",
        "publish": "region = 'east'",
        "subscribe": "region = 'east' AND topic LIKE 'sales%'",
        "quota": {"connections": 2},
    },
}
OPERATOR, TILL = ((name, user["token"]) for name, user in USERS.items())


def command(*arguments):
    with forked(*map(str, arguments)) as running:
        output = running.process.stdout.read()
        assert running.finish() == 0, running.messages
    return output


def test_users_tls_quotas_kicks_reloads_and_stopping(tmp_path):
    site = StompSite(tmp_path, users=USERS, tls={"dir": "certs"}, data_dir="none")
    command("certs", site.path)
    admin = ("--url", site.urls["a"], "--ca", site.authority, "--token", OPERATOR[1])
    with site.broker() as broker, dialling(site.port, site.authority) as dial:

        def wait_for_tills(count):
            def listed():
                return json.loads(command("clients", "--user", "till", "--json", *admin))["clients"]

            return wait_until(lambda: len(clients := listed()) == count and [clients])[0]

        def cause(program):
            error = program.answer()
            assert error.cmd == "ERROR"
            return error.headers["message"]

        for login in [(), ("till", "wrong"), ("operator", TILL[1])]:
            assert "as passcode" in dial(login=login, answer="ERROR").greeting.body
        operator, till = dial(login=OPERATOR), dial(login=TILL, headers={"client-id": "till-7"})
        till.do("subscribe", "/topic/>", "1")
        for region in ("west", "east"):
            operator.do("send", "/topic/sales", region, region=region)
        assert till.bodies(1) == ["east"]
        [listed] = wait_for_tills(1)
        assert (listed["name"], listed["protocol"]) == ("stomp:till-7", "stomp")

        second = dial(login=TILL)
        assert "quota of connections" in dial(login=TILL, answer="ERROR").greeting.body
        assert "may publish only" in second.refusal("send", "/topic/sales", "x", region="west")
        command("kick", "stomp:till-7", "--reason", "it loops", *admin)
        assert "it loops" in cause(till)
        wait_for_tills(0)
        assert "may receive only" in dial(login=TILL).refusal("subscribe", "/topic/pay", "1")
        for header, field in [("west", "east"), ("east", "west")]:
            wait_for_tills(0)
            body = json.dumps({"region": field})
            refusal = dial(login=TILL).refusal("send", "/topic/sales", body, region=header)
            assert "may publish only" in refusal
        assert "no queue 'a'" in dial(login=OPERATOR).refusal("send", "/queue/a", "x")
        assert "no data_dir" in dial(login=OPERATOR).refusal(
            "send", "/topic/a", "", persistent=True
        )

        till = dial(login=TILL)
        site.reload(broker, users=USERS | {"till": USERS["till"] | {"subscribe": "FALSE"}})
        assert cause(till)
        broker.process.send_signal(signal.SIGTERM)
        assert "stopping" in cause(operator)
        assert broker.finish() == 0
        assert not any("Traceback" in line or "ключ" in line for line in broker.messages)


def test_a_receipt_means_that_it_outlives_a_crash(tmp_path):
    site = StompSite(tmp_path, queues={"stomp": SHARED})
    with site.broker() as broker, dialling(site.port) as dial:
        (program := dial()).do("subscribe", "/queue/jobs", "1", "client")
        program.stomp.send("/queue/jobs", "input")
        message, transaction = program.get(), program.stomp.begin()
        program.stomp.send("/queue/results", "output", transaction=transaction)
        program.settle("ack", message, transaction=transaction)
        program.do("commit", transaction)
        program.do("send", "/queue/jobs.later", "kept")
        broker.process.kill()
    with site.broker(), site.client() as client:
        queues = lambda: client.status()["brokers"]["a"]["queues"]  # noqa: E731
        wait_until(lambda: queues().get("stomp", {}).get("waiting") == 2)
        peeked = json.loads(command("queue", "peek", "stomp", "--json", "--url", site.urls["a"]))
        found = [each["attributes"]["queue"] for each in peeked["events"]]
        assert sorted(found) == ["stomp/jobs.later", "stomp/results"]


def test_a_durable_subscription_is_told_of_a_gap(tmp_path):
    site, durable = StompSite(tmp_path, [["a", "b"]]), {"activemq.subscriptionName": "all"}
    site.settings["brokers"]["b"]["data_dir"] = "none"
    site.write()
    with site.broker() as broker, dialling(site.port) as dial:
        with site.broker("b") as origin, site.client("b") as client:
            wait_until(lambda: len(client.status()["brokers"]) == 2)
            (program := dial(headers={"client-id": "c"})).do(
                "subscribe", "/topic/t", "1", headers=durable
            )
            client.publish({"topic": "t"}, b"seen")
            assert program.bodies(1) == ["seen"]
            program.do("disconnect")
            client.publish({"topic": "t"}, b"lost")
            client.flush()
            origin.process.kill()
        with site.broker("b"), site.client("b") as client:
            (program := dial(headers={"client-id": "c"})).do(
                "subscribe", "/topic/t", "1", headers=durable
            )
            client.publish({"topic": "t"}, b"next")
            message = program.get()
        assert (message.body, message.headers["contrada-gaps"]) == ("next", "1")
        broker.wait_for("[a] the STOMP client 'c'")


def test_check_and_render_know_the_address(tmp_path):
    def write(address):
        entry = {"address": "127.0.0.1:7470", "stomp": address}
        path.write_text(json.dumps({"brokers": {"a": entry}}))

    path = tmp_path / "shop.yaml"
    for address, fault in [("127.0.0.1:7470", "its own port"), ("0.0.0.0:613", "beyond loopback")]:
        write(address)
        with forked("check", str(path)) as check:
            assert check.finish() == 2
            assert fault in "".join(check.messages)
    write("127.0.0.1:613")
    assert "STOMP on 127.0.0.1:613" in command("check", path)
    for target in ["compose", "kubernetes", "systemd"]:
        command("render", path, "--for", target, "--out", tmp_path / target)
    [service] = yaml.safe_load((tmp_path / "compose/compose.yaml").read_text())["services"].values()
    assert "127.0.0.1:613:61613" in service["ports"]
    manifests = yaml.safe_load_all((tmp_path / "kubernetes/contrada.yaml").read_text())
    [service] = (each for each in manifests if each["kind"] == "Service")
    assert {"name": "stomp", "port": 61613} in service["spec"]["ports"]
    [unit] = (tmp_path / "systemd").rglob("*.service")
    assert "CAP_NET_BIND_SERVICE" in unit.read_text()


def test_a_member_that_joins_serves_the_clusters_queues(tmp_path, name):
    site = StompSite(tmp_path, queues={"stomp": SHARED})
    joining = ("--join", site.urls["a"], "--name", "m", "--data-dir", "none")
    with site.broker(), forked("broker", *joining, "--stomp", "127.0.0.1:0") as member:
        port = int(member.wait_for("[m] STOMP at stomp://").rpartition(":")[2])
        member.wait_for("ready")
        with dialling(port) as dial:
            (program := dial()).do("subscribe", f"/queue/{name}", "1")
            program.do("send", f"/queue/{name}", "there and back")
            assert program.bodies(1) == ["there and back"]
