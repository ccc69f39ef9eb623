"""Nothing is lost or repeated, wherever a stream is cut and wherever it is taken up."""

import base64
import copy
import random
import zlib
from contextlib import ExitStack

import cbor2
import pytest

import contrada
from contrada.client.core.receiving.cursor import Start
from contrada.errors import InputError
from contrada.gateways.http.bookmarks import MAX_LENGTH, MAX_PUBLISHERS, Bookmark
from contrada.operations.ports import free_ports
from contrada.protocol.frames import Position, Stamp
from contrada.protocol.instant import Instant
from tests.client.helpers import Relay
from tests.http.browser import blank_page
from tests.http.site import ANALYST, OPERATOR, USERS, Site
from tests.http.streams import post, stream
from tests.processes import wait_until

NOW = Instant(100.0, 1_800_000_000.0)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """One cluster, as seen at the HTTP address of each end of a - b - c."""
    a = Site(tmp_path_factory.mktemp("line"), [["a", "b"], ["b", "c"]])
    c = copy.copy(a)
    (c.port,) = free_ports(1)
    a.settings["brokers"]["c"]["http"] = f"127.0.0.1:{c.port}"
    a.write()
    with ExitStack() as stack:
        for name in "abc":
            stack.enter_context(a.broker(name))
        with a.client() as client:
            wait_until(lambda: len(client.status()["brokers"]) == 3)
        yield a, c


def test_it_resumes_after_any_event_at_either_broker(sites):
    chance, published, received = random.Random(1), {}, {}
    with stream(sites[0], filter="wanted = true") as reader:
        pass
    with ExitStack() as stack:
        clients = {name: stack.enter_context(sites[0].client(name)) for name in "abc"}
        for round in range(25):
            name, priority = chance.choice("abc"), chance.choice(["normal", "high"])
            key, client = f"{name} {priority}", clients[name]
            events = [{"key": key, "n": [round, n], "wanted": n % 3 > 0} for n in range(12)]
            published.setdefault(key, []).extend(each for each in events if each["wanted"])
            with client.transaction(priority=priority) as transaction:
                for event in events[:6]:
                    transaction.publish(event)
            for event in events[6:]:
                client.publish(event, priority=priority)
            client.flush()
            unread = sum(map(len, published.values())) - sum(map(len, received.values()))
            with stream(chance.choice(sites), reader.last_id, filter="wanted = true") as reader:
                for event in reader.events(unread if round == 24 else chance.randrange(unread)):
                    received.setdefault(event["key"], []).append(event)
    assert received == published


def test_what_a_publisher_sends_again_elsewhere_is_not_repeated(sites):
    a, c = sites
    with (
        Relay(a.urls["a"]) as relay,
        contrada.connect_sync([relay.url, a.urls["b"]]) as client,
        stream(a, filter="again >= 0") as reader,
    ):
        client.publish({"again": 0})
        client.flush()
        relay.passes_answers = False
        for number in range(1, 6):
            client.publish({"again": number})
        numbers = [event["again"] for event in reader.events(4)]
        relay.cut()
        client.publish({"again": 6})
        client.flush()
        assert client.broker == "test/b"
        for site, count in ((c, 2), (a, 1)):
            with stream(site, reader.last_id, filter="again >= 0") as reader:
                numbers += [event["again"] for event in reader.events(count)]
        with stream(c, reader.last_id, filter="again >= 0") as reader:
            client.publish({"again": 7})
            numbers.append(reader.events(1)[0]["again"])
    assert sorted(numbers) == list(range(8))


def test_events_that_do_not_match_move_a_quiet_stream_on(sites):
    def place(reader):
        (bookmark := fresh()).restore(reader.last_id, NOW, bool)
        return bookmark.cursor.positions.get("test/c!low", Position(0, 0)).sequence

    with stream(sites[0], filter="never = 1") as reader:
        post(sites[1], [{}] * 50, priority="low")
        while place(reader) < 50:
            assert "data" not in reader.block()


def fresh(cluster="test"):
    return Bookmark(cluster, Start(NOW.steady), NOW)


def forge(record, step=0):
    data = cbor2.dumps(record)
    whole = zlib.crc32(b"test/" + data).to_bytes(4) + data
    return f"1.{base64.urlsafe_b64encode(whole).decode().rstrip('=')}.{step}"


def test_an_invented_origin_is_a_gap_for_its_inventor_alone(sites):
    with stream(sites[0], forge([2**62, None, False, 0, [], [["nowhere", 1, 7]], []])) as reader:
        gap = {"origin": "test/nowhere", "start": 7, "end": None, "reason": "gone"}
        assert reader.message() == ("gap", gap | {"priority": "normal"})
    with sites[0].client() as client, client.subscribe("never = 1") as subscription:
        assert "test/nowhere" not in subscription.pending_origins


def test_a_forged_id_is_refused_or_served(sites):
    chance = random.Random(2)
    odd = [None, -1, 0, 2**63 - 1, 2**64, 1.5, "", "a!low", b"a", [], [[]], {}, {"a": 1}, True]

    def spoil(value):
        if chance.random() < 0.07:
            return chance.choice(odd)
        return list(map(spoil, value)) if isinstance(value, list) else value

    record = [1, None, False, 1, [["a", 1]], [["b", 1, 5]], [[b"w", [0, 1, 2]]]]
    statuses = set()
    for _ in range(150):
        headers = {"Last-Event-ID": forge(spoil(record), chance.choice([0, 3]))}
        with sites[0].open("/events?filter=never%3D1", headers=headers) as response:
            statuses.add(response.status)
    assert statuses == {200, 400}
    assert post(sites[0], {})[0] == 200


def test_an_id_is_bounded_and_is_only_for_its_cluster():
    bookmark = fresh()
    for number in range(2000):
        bookmark.cursor.positions[f"test/broker-{number}"] = Position(2**50, number)
        for attempt in (7, 8) if number == 5 else (2**61,):
            bookmark.cursor.spans.extend(
                Stamp("test/a", 1, 0, f"{number:016x}", attempt, 0, 0), 0, 9
            )
    text, restored = bookmark.here(), fresh()
    assert len(text) <= MAX_LENGTH
    restored.restore(text, NOW, bool)
    assert restored.cursor.positions["test/broker-1999"] == (2**50, 1999)
    assert len(restored.cursor.positions) > 130
    spans = restored.cursor.spans.by_publisher
    assert len(spans) == MAX_PUBLISHERS
    assert spans[f"{5:016x}"] == [[7, 0, 9], [8, 0, 9]]
    for cluster, other in (("other", text), ("test", f"2{text[1:]}"), ("test", text[:-9] + ".0")):
        with pytest.raises(InputError):
            fresh(cluster).restore(other, NOW, bool)


LISTEN = """
const [broker, token, done] = arguments, filter = "n >= 0";
const headers = {"Authorization": `Bearer ${token}`, "Content-Type": "application/json"};
fetch(`${broker}tickets`, {method: "POST", headers, body: JSON.stringify({filter})})
  .then(answer => answer.json()).then(({ticket}) => {
    window.seen = [];
    window.source = new EventSource(`${broker}events?${new URLSearchParams({filter, ticket})}`);
    source.onmessage = message => seen.push(JSON.parse(message.data).n);
    source.addEventListener("gap", message => seen.push(message.data));
    source.onopen = () => done("open");
  }, () => done("refused"));
"""
PUBLISH = """
const [broker, token, done] = arguments, socket = new WebSocket(`ws${broker.slice(4)}events`);
socket.onopen = () => {
  socket.send(JSON.stringify({type: "hello", token}));
  socket.send(JSON.stringify({type: "publish", id: 1, events: [{n: 30, region: "east"}]}));
};
socket.onmessage = message => JSON.parse(message.data).published && done("published");
socket.onclose = () => done("refused");
"""


def test_an_event_source_survives_restarts_of_its_broker(tmp_path, browser):
    def publish(numbers):
        with site.client("b", token=OPERATOR) as client:
            for number in numbers:
                client.publish({"n": number, "region": "east"})

    def has_seen(count):
        wait_until(lambda: browser.execute_script("return seen.length") >= count)
        assert browser.execute_script("return seen") == list(range(count))

    with blank_page() as listed, blank_page() as unlisted:
        users = USERS | {"analyst": USERS["analyst"] | {"publish": "TRUE"}}
        site = Site(tmp_path, [["a", "b"]], {"http_origins": [listed]}, users=users)
        with site.broker("b"):
            with site.broker():
                browser.get(unlisted)
                for script in (LISTEN, PUBLISH):
                    assert browser.execute_async_script(script, site.url, OPERATOR) == "refused"
                assert all("CORS policy" in each for each in browser.take_errors())
                browser.get(listed)
                assert browser.execute_async_script(LISTEN, site.url, OPERATOR) == "open"
            # It has had no event yet.
            publish(range(10))
            with site.broker() as broker:
                has_seen(10)
                post(site, [{"n": n, "region": "east"} for n in range(10, 20)], OPERATOR)
                has_seen(20)
                broker.process.kill()
            publish(range(20, 30))
            with site.broker():
                has_seen(30)
                assert browser.execute_async_script(PUBLISH, site.url, ANALYST) == "published"
                has_seen(31)
