"""The official SDK writes the requests."""

import json
import uuid
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import pytest
from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent

from tests.forking import run
from tests.http.site import Site

TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "shop=1"}
STRUCTURED = {"Content-Type": "application/cloudevents+json"}
BATCH = {"Content-Type": "Application/CloudEvents-Batch+JSON; charset=utf-8"}
CONTEXT = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t"}
BINARY = {f"ce-{name}": value for name, value in CONTEXT.items()}
MODES = [http.to_binary_event, http.to_structured_event]


@dataclass
class Invoice:
    total: int


def cloudevent(data=None, **attributes):
    return CloudEvent({**CONTEXT, "id": uuid.uuid4().hex, **attributes}, data)


def post(site, message, token=None):
    headers = {name.title(): value for name, value in message.headers.items()}
    return site.ask("/events", message.body, token, {"Content-Type": ""} | headers)[0]


@pytest.fixture
def client(open_site):
    with open_site.client() as connected:
        yield connected


def until_the_end(client, events):
    client.publish({"end": True})
    return list(iter(lambda: events.get(30), {"end": True}))


@pytest.mark.parametrize("mode", MODES)
def test_context_time_and_data_are_filtered_and_a_resend_is_dropped(open_site, client, mode):
    noon = datetime(2026, 3, 1, 14, tzinfo=timezone(timedelta(hours=2)))
    own = {"subject": 'Zoë "100%" 😀', "time": noon, **TRACE}
    wanted = cloudevent({"total": 250, "type": "rush"}, **own)
    sent = [
        cloudevent({"total": 5}, **own),
        cloudevent({"total": 250}, **own | {"time": noon + timedelta(seconds=1)}),
        wanted,
        wanted,
        cloudevent({"total": 300}, **own, id=wanted.get_id(), source="/" + "long" * 100),
    ]
    filter = "type = 't' AND data.total > 100 AND time = TIMESTAMP '2026-03-01T12:00:00Z'"
    events = client.subscribe_many([filter, {"end": True}])
    assert [post(open_site, mode(each)) for each in sent] == [200] * 5
    first, second = until_the_end(client, events)
    assert (first["data"], second["data"]) == (wanted.get_data(), {"total": 300})
    assert (first["subject"], first.trace, first.payload) == (own["subject"], TRACE, None)
    assert first.id == f"/s {wanted.get_id()}"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("kind", "data", "attribute", "payload"),
    [
        ("image/png", b"\x89PNG\0", None, b"\x89PNG\0"),
        ("application/xml", "<a>é</a>", None, "<a>é</a>".encode()),
        ("application/geo+json", b"[1, 2]", [1, 2], None),
        ("application/json", {"n": 10**30}, None, b'{"n": 1%s}' % (b"0" * 30)),
        ("application/json", None, None, None),
    ],
)
def test_data_that_is_not_json_is_the_payload(
    open_site, client, mode, kind, data, attribute, payload
):
    events = client.subscribe()
    assert post(open_site, mode(cloudevent(data, datacontenttype=kind))) == 200
    event = events.get(30)
    assert (event.get("data"), event.payload) == (attribute, payload)
    assert event["datacontenttype"] == kind


def test_a_batch_is_published_whole_or_not_at_all(open_site, client):
    events = client.subscribe()
    batch = [json.loads(http.to_structured_event(cloudevent({"n": n})).body) for n in range(3)]
    status, answer = open_site.ask("/events", [*batch, CONTEXT | {"id": None}], headers=BATCH)
    assert (status, json.loads(answer)["event"]) == (400, 4)
    assert open_site.ask("/events", [], headers=BATCH) == (200, '{"published":0}\n')
    assert open_site.ask("/events", batch[1:], headers=BATCH) == (200, '{"published":2}\n')
    assert until_the_end(client, events) == batch[1:]


@pytest.mark.parametrize(
    ("headers", "body", "status", "reason"),
    [
        (STRUCTURED, CONTEXT | {"specversion": "0.3"}, 400, "send CloudEvents 1.0"),
        (STRUCTURED, CONTEXT | {"id": 5}, 400, "id is a string"),
        (STRUCTURED, CONTEXT | {"time": "2026-03-01 12:00"}, 400, "has a zone"),
        (STRUCTURED, CONTEXT | {"data": 1, "data_base64": "AA=="}, 400, "has both"),
        (STRUCTURED, CONTEXT | {"data_base64": "é"}, 400, "not a string of base64"),
        (STRUCTURED, CONTEXT | {"data_base64": 5}, 400, "not a string of base64"),
        (STRUCTURED, CONTEXT | {"$contrada_partial": None}, 400, "is reserved"),
        (STRUCTURED, CONTEXT | {"data": [0] * 100_001}, 400, "at most 100,000 values"),
        ({"Content-Type": "application/cloudevents+avro"}, b"", 415, "binary mode"),
        ({"ce-type": "t"}, {}, 400, "has no specversion"),
        (BINARY | {"ce-subject": "%C0%A0"}, {}, 400, "not UTF-8"),
        (BINARY | {"ce-data": "x"}, {}, 400, "as the body"),
        (BINARY, b'{"a": ', 400, "not valid JSON"),
        (BINARY, b'1, "source": "/other"', 400, "more than one value"),
    ],
)
def test_a_bad_one_is_refused(open_site, headers, body, status, reason):
    answer = open_site.ask("/events", body, headers=headers)
    assert answer[0] == status
    assert reason in json.loads(answer[1])["error"]


def test_no_permission_takes_unread_data_for_absent(tmp_path):
    clean = "data.secret IS NULL"
    users = {"all": {"token": "all"}, "few": {"token": "few", "publish": clean, "subscribe": clean}}
    site = Site(tmp_path, users=users, data_dir="none")
    hiding = [
        ({"secret": 1}, "application/json"),
        ('{"secret": 1}', "text/plain"),
        ({"secret": 10**30}, "application/json"),
    ]
    with site.broker(), site.client(token="few") as client:
        events = client.subscribe()
        for mode in MODES:
            for data, kind in hiding:
                message = mode(cloudevent(data, datacontenttype=kind))
                assert (post(site, message, "few"), post(site, message, "all")) == (403, 200)
        assert post(site, MODES[0](cloudevent({"open": 1})), "few") == 200
        assert [each["data"] for each in until_the_end(client, events)] == [{"open": 1}]


def test_a_post_has_a_class_a_key_and_a_trace(open_site, client):
    invoices, events = client.subscribe(Invoice), client.subscribe()
    key, body = uuid.uuid4().hex, [{"total": n} for n in range(3)]
    path = f"/events?event_type=Invoice&event_id={key}"
    assert open_site.ask(path, body[:2], headers=TRACE)[0] == 200
    again = open_site.ask(path, body)
    assert again == (200, '{"published":3}\n')
    assert [(each.id, each.trace) for each in until_the_end(client, events)] == [
        (key, TRACE),
        (f"{key}#2", TRACE),
        (f"{key}#3", {}),
    ]
    assert [invoices.get(30) for _ in body] == [Invoice(0), Invoice(1), Invoice(2)]
    for query in ("event_type=a//b", "event_id="):
        assert open_site.ask(f"/events?{query}", body)[0] == 400


def test_an_idempotency_key_header_drops_only_the_same_events(open_site, client):
    events, key = client.subscribe(), uuid.uuid4().hex
    sent = [
        (key, "", 1),
        (f'"{key}"', "", 1),
        (key, "", 2),
        (key, "?event_type=A", 2),
        ("k", "", 1),
    ]
    for header, query, n in sent:
        answer = open_site.ask(f"/events{query}", {"n": n}, headers={"Idempotency-Key": header})
        assert answer[0] == 200
    assert [each["n"] for each in until_the_end(client, events)] == [1, 2, 2, 1]


def test_pub_and_sub_have_a_class_and_a_key(open_site):
    url, key = ("--url", open_site.urls["a"]), uuid.uuid4().hex
    for more in (["n=0"], *[["--type", "Paper/Bill", "--id", key, f"n={n}"] for n in (1, 2)]):
        assert run("pub", f"run=r{key}", *more, *url).returncode == 0
    options = ("--type", "Paper", "--since", "1h", "--timeout", "0.3", "--envelope")
    lines = run("sub", f"run = 'r{key}'", *options, *url).stdout.splitlines()
    assert [(each["id"], each["attributes"]["n"]) for each in map(json.loads, lines)] == [(key, 1)]
