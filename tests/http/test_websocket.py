import secrets

import pytest
import websocket

from contrada.gateways.http import websocket as gateway
from contrada.gateways.http.server.websockets import MAX_MESSAGE_LENGTH
from contrada.gateways.http.websocket import MAX_SUBSCRIPTIONS
from tests.http.site import OPERATOR, Site
from tests.http.streams import post, stream, web_socket
from tests.processes import PATIENCE_SECONDS, wait_until


def test_it_publishes_subscribes_and_resumes(open_site):
    with web_socket(open_site) as reader, web_socket(open_site) as writer:
        for id, filter in (("low", "level < 5"), (7, "level > 5")):
            assert reader.ask("subscribe", id=id, filter=filter)["type"] == "subscribed"
        for level in (1, 9):
            writer.send("publish", id=level, events=[{"level": level}])
        assert [writer.receive(), writer.receive()] == [
            {"type": "published", "id": level, "published": 1} for level in (1, 9)
        ]
        got = {each["id"]: each for each in (reader.receive(), reader.receive())}
        assert (got["low"]["events"], got[7]["events"]) == ([{"level": 1}], [{"level": 9}])
        assert reader.ask("unsubscribe", id="low") == {"type": "unsubscribed", "id": "low"}
        post(open_site, [{"level": 2}, {"level": 8}])
        assert reader.receive()["events"] == [{"level": 8}]
        place = got["low"]["last_event_id"]
        writer.ask("subscribe", id="low", filter="level < 5", last_event_id=place)
        assert writer.receive()["events"] == [{"level": 2}]
    with stream(open_site, place, filter="level < 5") as events:
        assert events.events(1) == [{"level": 2}]


def test_a_bad_request_costs_only_itself(open_site):
    bad = [
        ("dance", {}),
        ("publish", {"events": {"n": 1}}),
        ("publish", {"events": [{"n": 10**30}]}),
        ("publish", {"events": [{}], "ttl": []}),
        ("publish", {"events": [{}], "priority": {}}),
        ("publish", {"events": [{}], "number": 0}),
        ("publish", {"events": [{}], "payload": "é"}),
        ("publish", {"events": [{}, {}], "event_id": "twice"}),
        ("publish", {"events": [{}], "reply_to": f"{'a' * 32}/1"}),
        ("publish", {"events": [{}], "in_reply_to": "set-aside:jobs/1"}),
        ("forget", {}),
        ("listeners", {"event": []}),
        ("update", {"subscription": []}),
        ("subscribe", {"mailbox": "guessable"}),
        ("subscribe", {"seen": {"a 1 2": "3"}}),
        ("subscribe", {"credit": -1}),
        ("subscribe", {"event_type": "/"}),
        ("subscribe", {"filter": "n <"}),
        ("subscribe", {"filter": "n = '\ud800'"}),
        ("subscribe", {"filter": "n = :n", "params": {"n": {}}}),
        ("subscribe", {"latest_by": "\ud800"}),
        ("subscribe", {"filter": 5}),
        ("subscribe", {"last_event_id": "1.AAAA.0"}),
    ]
    with web_socket(open_site) as socket:
        for kind, fields in bad:
            answer = socket.ask(kind, id="\ud800", **fields)
            assert (answer["type"], answer["id"], answer["status"]) == ("error", "\ud800", 400)
        for id in range(MAX_SUBSCRIPTIONS):
            assert socket.ask("subscribe", id=id, filter="never = 1")["type"] == "subscribed"
        assert socket.ask("subscribe", id=0)["status"] == 400
        assert socket.ask("subscribe", id="more")["status"] == 403
        assert socket.ask("publish", id=1, events=[{}])["type"] == "published"


@pytest.mark.parametrize(
    ("opcode", "data", "code"),
    [
        (9, b"x" * 200, 1002),
        (2, b"{}", 1003),
        (1, b"{", 1007),
        (1, b"[" * 100_000, 1007),
        (1, b"\xff", 1007),
        (1, b'{"type": "publish", "id": 1, "events": [{"n": 1, "n": 2}]}', 1007),
        (1, b'{"type": "publish"}', 1008),
        (1, b'{"type": "unsubscribe", "id": true}', 1008),
        (1, b" " * (MAX_MESSAGE_LENGTH + 1), 1009),
    ],
    ids=[
        "long ping",
        "binary",
        "not JSON",
        "deep",
        "not UTF-8",
        "twice",
        "no id",
        "odd id",
        "long",
    ],
)
def test_a_malformed_message_closes_its_own_connection(open_site, opcode, data, code):
    with web_socket(open_site) as bystander, web_socket(open_site) as socket:
        socket.raw.send(data, opcode)
        assert socket.receive() == code
        assert bystander.ask("publish", id=1, events=[{}])["type"] == "published"


def test_a_message_may_be_cut_inside_a_character_with_a_ping_between(open_site):
    first, _, rest = '{"type": "unsubscribe", "id": "é"}'.encode().partition(b"\xa9")
    with web_socket(open_site) as socket:
        for frame in [(first, 1, False), (b"ping", 9, True), (b"\xa9" + rest, 0, True)]:
            socket.raw.send_frame(websocket.ABNF.create_frame(*frame))
        assert socket.raw.recv_data(control_frame=True) == (10, b"ping")
        assert socket.receive() == {"type": "unsubscribed", "id": "é"}


def test_it_needs_a_token_and_an_origin_that_may_ask(closed_site):
    for kind, fields in (("hello", {}), ("hello", {"token": "wrong"}), ("subscribe", {"id": 1})):
        with web_socket(closed_site, greet=False) as socket:
            assert socket.ask(kind, **fields) == 1008
    offer = "Sec-WebSocket-Extensions: permessage-deflate"
    with web_socket(closed_site, header=[f"Authorization: Bearer {OPERATOR}", offer]) as socket:
        assert "sec-websocket-extensions" not in socket.raw.headers
    with (
        pytest.raises(websocket.WebSocketBadStatusException, match="403"),
        web_socket(closed_site, OPERATOR, origin="http://elsewhere.example"),
    ):
        pass


def test_a_publisher_with_numbers_is_logged_once_and_never_past_a_refusal(open_site):
    def publish(socket, number, attempt, *values):
        events = [{"numbered": each} for each in values]
        answer = socket.ask("publish", id=1, number=number, attempt=attempt, events=events)
        return answer.get("status", answer["type"])

    hello = {"publisher": secrets.token_hex(16)}
    with open_site.client() as client, client.subscribe("numbered >= 0") as logged:
        with web_socket(open_site, greet=False) as socket:
            prefix = socket.ask("hello", **hello)["id_prefixes"]["normal"]
            sent = [(0, 0, 0, 1), (2, 0, 10**30), (3, 0, 3), (3, 1, 3), (1, 1, 1), (None, 2, 4)]
            answers = [publish(socket, *each) for each in sent]
            assert answers == ["published", 400, 409, "published", 400, 400]
        with web_socket(open_site, greet=False) as socket:
            socket.ask("hello", **hello)
            assert publish(socket, 3, 3, 3, 4) == "published"
        events = [logged.get(timeout=PATIENCE_SECONDS) for _ in range(4)]
    assert [(x.id, x["numbered"]) for x in events] == [(f"{prefix}{n}", n) for n in (0, 1, 3, 4)]
    for bad in ({"publisher": "sensor-1"}, hello | {"clock": "-1"}, {"heartbeat": 0}):
        with web_socket(open_site, greet=False) as socket:
            assert socket.ask("hello", **bad) == 1008


def test_a_value_that_is_resent_is_newer_than_any_copy_at_another_broker(open_site):
    hello, value = {"publisher": secrets.token_hex(16)}, {"events": [{"resent": 1}], "number": 0}
    with open_site.client() as client, client.view("resent > 0") as view:
        for resends in (False, True):
            with web_socket(open_site, greet=False) as socket:
                socket.ask("hello", **hello, resends_values=resends)
                hello["clock"] = socket.ask("publish", id=1, retain_key="resent", **value)["clock"]
            wait_until(lambda: view.get("resent") == {"resent": 1})
            client.publish({"resent": 2}, retain_key="resent")
            wait_until(lambda: view.get("resent") == {"resent": 2})
        client.forget("resent")


def test_a_publisher_that_stops_answering_heartbeats_is_let_go(tmp_path):
    site = Site(tmp_path, data_dir="none")
    with (
        site.broker(prepare=_lose_patience_sooner),
        web_socket(site) as plain,
        web_socket(site, greet=False) as silent,
    ):
        silent.ask("hello", publisher=secrets.token_hex(16))
        assert silent.receive() == 1013
        assert plain.ask("publish", id=1, events=[{}])["type"] == "published"


def _lose_patience_sooner():
    gateway.SILENCE_SECONDS = 0.2
