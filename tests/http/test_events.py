"""Publishing and subscribing at one broker."""

import json
import os
import re
import resource
import shutil
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlencode

import pytest

from contrada.gateways.http import publishing
from tests.forking import run
from tests.http.site import ANALYST, OPERATOR, USERS, Site
from tests.http.streams import Reader, post, stream, web_socket
from tests.processes import PATIENCE_SECONDS, wait_until

MANUAL = (Path(__file__).parents[2] / "docs" / "http.md").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl: apt-get install curl")
def test_the_manuals_curl_commands(open_site):
    manual = MANUAL.replace("127.0.0.1:8470", f"127.0.0.1:{open_site.port}")
    subscribing, posting, totalling, feed = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    options = {"shell": True, "env": {"PATH": os.environ["PATH"]}, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(f"exec {subscribing}", **options) as curl,
        subprocess.Popen(f"exec {totalling.replace('10s', '1s')}", **options) as totals,
    ):
        try:
            reader, rows = Reader(curl.stdout), Reader(totals.stdout)
            reader.block()
            rows.block()
            answers = subprocess.run(posting, timeout=PATIENCE_SECONDS, **options).stdout
            assert answers.split() == [b'{"published":%d}' % count for count in (1, 2, 2)]
            assert [event["price"] for event in reader.events(4)] == [99.5, 5, 1, 2]
            while (row := rows.events(1)[0]).get("symbol") != "IBM":
                pass
            assert row["avg_price"] == 99.5
        finally:
            curl.terminate()
            totals.terminate()
    assert b'<content type="text">{"price": 2}<' in subprocess.run(feed, **options).stdout


@pytest.mark.parametrize(
    ("body", "line", "event"),
    [
        (b'{"n": 1}\n\n{"n": \n{"n": 3}\n', 3, 2),
        (b'{"n": 1}\r\n5\r\n', 2, 2),
        (b'[{"n": 1},\n {"n": 2}, {"n": 1%s}]' % (b"0" * 30), 2, 3),
        (b'{"n": 1}\n' * 1000 + b'{"n": "\\ud800"}', 1001, 1001),
        (b'{"n": 1}\n{"n": "\xff"}', 2, None),
        (b'{"n": 1}\n{"n": %s}' % (b"[" * 100_000), 2, 2),
        (b'{"n": 1}\n{"n": "%s"}' % (b"x" * 9_000_000), 2, 2),
    ],
    ids=["cut short", "no object", "huge number", "surrogate", "not UTF-8", "deep", "large"],
)
def test_a_bad_line_is_named_and_nothing_is_published(open_site, body, line, event):
    with stream(open_site) as reader:
        status, answer = post(open_site, body)
        assert (status, answer["line"], answer["published"]) == (400, line, 0)
        assert answer.get("event") == event
        post(open_site, {"next": True})
        assert reader.events(1) == [{"next": True}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_body_is_read_as_a_saved_file_would_be(open_site, encoding):
    events = [{"city": "Città"}, {"zip": "01234"}]
    one, two = (json.dumps(event, ensure_ascii=False) for event in events)
    texts = [f"{one}{end}{end}{two}{end}" for end in ["\n", "\r\n", "\r", "\n\ufeff"]]
    with stream(open_site) as reader:
        for text in [*texts, f"[\r\n  {one},\r\n  {two}\r\n]"]:
            assert post(open_site, text.encode(encoding)) == (200, {"published": 2})
            assert reader.events(2) == events


def test_the_lists_of_all_events_in_a_request_count_together(open_site):
    status, answer = post(open_site, (b'{"a": [%b[]]}\n' % (b"[]," * 91_000)) * 11)
    assert status == 413
    assert "1,000,000 lists and objects" in answer["error"]


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/events", b"", 400),
        ("/events?priority=top", b"{}", 400),
        ("/events?ttl=soon", b"{}", 400),
        ("/events?retain_key=", b"{}", 400),
        ("/events", b"{}\n" * (publishing.MAX_EVENTS + 1), 413),
        ("/events", b" " * (publishing.MAX_BODY_SIZE + 1), 413),
        ("/events?filtre=x", None, 400),
        ("/events?filter=a&filter=b", None, 400),
        ("/events?filter=price+%3C", None, 400),
        ("/events?filter=a%3D'caf%E9'", None, 400),
        ("/events?params=5", None, 400),
        ("/events?current=maybe", None, 400),
        ("/events?since=then", None, 400),
        ("/events?last_event_id=7", None, 400),
        ("/events?ticket=7", None, 401),
        ("/tickets", {"ttl": "8d"}, 400),
        ("/tickets", None, 405),
        ("/event", None, 404),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused(open_site, path, body, status):
    found, text = open_site.ask(path, body)
    assert (found, list(json.loads(text))) == (status, ["error"])


def test_a_repeated_post_or_publish_is_a_new_event(open_site):
    with stream(open_site, envelope="true") as reader, web_socket(open_site) as socket:
        for _ in range(2):
            post(open_site, {"n": 1})
            socket.ask("publish", id=1, events=[{"n": 1}])
        assert len({event["id"] for event in reader.events(4)}) == 4


def test_text_stays_text(open_site):
    event = {"a\nb": "x\n\nevent: gap\r\ndata: {}\r\0id: 1\u2028é", "list": [1, {"far": 1e999}]}
    with stream(open_site) as reader:
        post(open_site, event)
        assert reader.events(1) == [event]


def test_options_reach_the_event_and_the_subscription(open_site):
    began = datetime.now(UTC).isoformat()
    with open_site.client() as client, client.subscribe("room = 'hall'") as subscription:
        for degrees in (18, 19):
            event = {"room": "hall", "degrees": degrees}
            post(open_site, event, priority="high", retain_key="hall", ttl="1h")
            native = subscription.get(PATIENCE_SECONDS)
            assert (dict(native), native.priority, native.retain_key) == (event, "high", "hall")
    hall = {"filter": "room = :room", "params": '{"room": "hall"}'}
    with stream(open_site, **hall, since=began) as reader:
        assert [each["degrees"] for each in reader.events(2)] == [18, 19]
    with stream(open_site, **hall, current="true", envelope="true") as reader:
        (wrapped,) = reader.events(1)
        assert (wrapped["id"], wrapped["attributes"]) == (native.id, event)
    post(open_site, [{"room": "hall", "degrees": degrees} for degrees in (20, 21)])
    with stream(open_site, reader.last_id, **hall, current="true", latest_by="room") as reader:
        assert reader.events(1)[0]["degrees"] == 21


def test_a_reader_who_does_not_read_holds_nobody_up_and_loses_nothing(tmp_path):
    site, count, numbers = Site(tmp_path, limits={"stall_timeout": "4s"}), 600, []
    with site.broker() as broker, site.client() as client:
        with stream(site) as reader:
            for number in range(count):
                client.publish({"n": number, "text": "x" * 100_000})
            client.flush()
            # On a slow machine, the broker has given up on it by now.
            with suppress(HTTPException, OSError, TypeError):
                while len(numbers) < count // 2:
                    numbers.append(reader.events(1)[0]["n"])
        with stream(site, reader.last_id) as reader:
            numbers += [event["n"] for event in reader.events(count - len(numbers))]
    assert not [line for line in broker.messages if "too slow" in line]
    assert numbers == list(range(count))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_events_that_cannot_be_logged_are_not_called_published(tmp_path):
    site = Site(tmp_path, own={"data_dir": "data"})
    with site.broker() as broker:
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
        status, answer = post(site, [{"n": 1}, {"n": 2}])
        assert (status, answer["published"], answer["unconfirmed"]) == (503, 0, 2)
        with web_socket(site) as socket:
            assert socket.ask("publish", id=1, events=[{"n": 3}]) == 1013


def ticket_for(site, token, **options):
    return json.loads(site.ask("/tickets", options, token)[1])["ticket"]


def test_no_route_shows_an_event_outside_the_permission(closed_site):
    site, wanted = closed_site, "secret > 0"
    began = datetime.now(UTC).isoformat()
    assert {site.ask("/events")[0], post(site, {})[0], site.ask("/tickets", {})[0]} == {401}
    with stream(site, token=OPERATOR) as operator:
        operators_id = operator.last_id
    events = [{"secret": 1, "region": "west"}, {"secret": 2, "region": "east"}]
    with stream(site, token=ANALYST, filter=wanted) as reader:
        for event in events:
            post(site, event, OPERATOR, retain_key=event["region"])
        assert reader.events(1) == events[1:]
    ticket = ticket_for(site, ANALYST, filter=wanted)
    for options in ({"since": began}, {"current": True}, {"last_event_id": operators_id}):
        query = {key: "true" if value is True else value for key, value in options.items()}
        for credential in ({"token": ANALYST}, {"ticket": ticket}):
            with stream(site, filter=wanted, **credential, **query) as reader:
                assert reader.events(1) == events[1:]
        with web_socket(site, ANALYST) as socket:
            socket.ask("subscribe", id=1, filter=wanted, **options)
            assert socket.receive()["events"] == events[1:]


def test_a_ticket_reads_one_filter_for_a_time_and_does_nothing_else(closed_site):
    def status(**query):
        with closed_site.open(f"/events?{urlencode(query)}") as response:
            return response.status

    ticket = ticket_for(closed_site, OPERATOR, filter="n = 1")
    assert status(filter="n = 1", ticket=ticket) == 200
    assert status(ticket=ticket) == 401
    assert status(filter="n = 1", ticket=f"9{ticket}") == 401
    assert post(closed_site, {"n": 1}, ticket)[0] == 401
    brief = ticket_for(closed_site, OPERATOR, ttl=0.5)
    # It returns once the stream has ended, unless the ticket had expired already.
    assert "expired" in closed_site.ask(f"/events?ticket={brief}")[1]
    wait_until(lambda: status(ticket=brief) == 401)


def test_publishing_is_limited_and_a_removed_user_is_cut_off(tmp_path):
    token = "sensor-0123456789"
    site = Site(
        tmp_path,
        users=USERS | {"sensor": {"token": token, "publish": "n < 5", "subscribe": "TRUE"}},
    )
    with site.broker() as broker:
        ticket = ticket_for(site, token)
        with stream(site, ticket=ticket) as reader, web_socket(site, token) as socket:
            status, answer = post(site, b'{"n": 1}\n{"n": 9}', token)
            assert (status, answer["line"], answer["published"]) == (403, 2, 0)
            answer = socket.ask("publish", id=1, events=[{"n": 2}, {"n": 9}])
            assert (answer["status"], answer["event"], answer["published"]) == (403, 2, 0)
            post(site, {"n": 3}, token)
            assert reader.events(1) == [{"n": 3}]
            site.reload(broker, users=USERS)
            post(site, {"n": 4}, OPERATOR)
            assert reader.message()[0] == "end"
            assert reader.block() is None
            assert socket.receive() == 1008
        assert post(site, {"n": 1}, token)[0] == site.ask(f"/events?ticket={ticket}")[0] == 401
    assert not [line for line in broker.messages if "0123456789" in line or ticket in line]


def test_a_full_broker_tells_an_event_source_to_come_back_and_it_loses_nothing(tmp_path):
    site = Site(tmp_path, limits={"max_connections": 1})
    with site.broker() as broker:
        with site.client() as client:
            assert site.ask("/events")[0] == post(site, {})[0] == 503
            with web_socket(site, greet=False) as socket:
                assert socket.ask("hello") == 1013
            with stream(site, headers={"Accept": "text/event-stream"}) as reader:
                assert reader.message()[0] == "end"
            client.publish({"n": 1})
        site.reload(broker, limits={})
        with stream(site, reader.last_id) as reader:
            assert reader.events(1) == [{"n": 1}]


def test_only_listed_sites_may_use_events_and_nothing_else(tmp_path):
    site = Site(tmp_path, own={"http_origins": ["https://App.example:443/"]})

    def ask(origin, path, body=None, method=None):
        headers = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
        with site.open(path, body, headers=headers, method=method) as response:
            return response.status, response.headers["Access-Control-Allow-Origin"]

    listed = "https://app.example"
    with site.broker():
        assert ask(listed, "/events", method="OPTIONS") == (204, listed)
        assert ask(listed, "/events") == ask(listed, "/events", {}) == (200, listed)
        assert ask(listed, "/events", b"{") == (400, listed)
        assert ask(listed, "/metrics") == ask(listed, "/dashboard/status", {}) == (403, None)
        for other in ("http://app.example", "https://app.example.net", "null"):
            assert ask(other, "/events") == ask(other, "/events", {}) == (403, None)
        with web_socket(site, origin=listed) as socket:
            assert socket.ask("publish", id=1, events=[{}])["published"] == 1


def test_a_stop_hands_over_the_last_events_and_says_why_it_ends(tmp_path):
    site = Site(tmp_path)
    with site.broker() as broker, stream(site) as reader, web_socket(site) as socket:
        socket.ask("subscribe", id=1)
        post(site, {"n": 1})
        broker.process.terminate()
        assert (socket.receive()["events"], socket.receive()) == ([{"n": 1}], 1012)
        assert reader.events(1) == [{"n": 1}]
        assert reader.message() == ("end", {"error": "the broker is stopping"})


@pytest.mark.parametrize("origins", [["*"], ["https://a.example/page"], "https://a.example"])
def test_the_file_takes_only_a_list_of_origins(tmp_path, origins):
    result = run("check", Site(tmp_path, own={"http_origins": origins}).path)
    assert result.returncode == 2
    assert "http_origins" in result.stderr
    assert "https://example.com" in result.stderr


def test_a_stream_compares_times_as_instants(open_site):
    filter = "seen >= '2026-03-01T14:00:00+02:00' AND IN_NETWORK(ip, '10.0.0.0/8')"
    with stream(open_site, filter=filter) as reader:
        for seen, ip in [("11:59", "10.0.0.1"), ("12:00", "11.0.0.1"), ("12:00", "10.0.0.2")]:
            post(open_site, {"seen": f"2026-03-01T{seen}:00.000Z", "ip": ip})
        assert reader.events(1)[0]["ip"] == "10.0.0.2"


def test_a_stream_takes_a_query(open_site):
    with stream(open_site, filter="SELECT van WHERE heat > :h", params='{"h": 90}') as reader:
        post(open_site, [{"van": 1, "heat": 90}, {"van": 2, "heat": 91}])
        assert reader.events(1) == [{"van": 2}]
