"""`clients`, `kick` and quotas, with a real broker and a client of each protocol."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from contrada.gateways.http import publishing
from contrada.operations.ports import free_ports
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from tests.forking import run
from tests.http.site import Site
from tests.http.streams import post, stream, web_socket
from tests.http.test_monitoring import scrape
from tests.mqtt.raw import Raw
from tests.processes import PATIENCE_SECONDS, wait_until

RATE = 100
USERS = {
    "ops": {"token": "ops", "admin": True},
    "till": {"token": "till"},
    "slow": {"token": "slow", "quota": {"events_per_second": RATE}},
    "lone": {"token": "lone", "quota": {"connections": 1}},
}


def _be_impatient():
    publishing.ANSWER_SECONDS = 0.3


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(
        tmp_path_factory.mktemp("kick"),
        users=USERS,
        data_dir="none",
        limits={"drain_timeout": "300ms"},
        queues={"jobs": {"broker": "a", "filter": "job > 0"}},
    )
    while (port := free_ports(1)[0]) in (site.port, int(site.urls["a"].partition(":")[2])):
        pass
    site.settings["brokers"]["a"]["mqtt"] = f"127.0.0.1:{port}"
    site.write()
    site.device = lambda: closing(Raw(port))
    with site.broker(prepare=_be_impatient) as site.running:
        yield site


def command(site, *arguments, token="ops"):
    return run(*arguments, "--url", site.urls["a"], "--token", token)


def ask(site, *arguments):
    done = command(site, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def address_of(sock):
    return "{}:{}".format(*sock.getsockname())


def test_every_protocol_is_listed_kicked_and_kept_out(site, caplog):
    assert ask(site, "clients")["clients"] == []
    with (
        site.client(name="python", token="till") as client,
        site.device() as device,
        stream(site, token="till", name="page", filter="n > 0") as page,
        web_socket(site, greet=False) as web,
    ):
        device.connect("meter", login=("till", "till")).publish("t", b'{"n": 1}')
        assert web.ask("hello", token="till", name="app")["type"] == "welcome"
        web.ask("publish", id=1, events=[{"n": 2}] * 2)
        for _ in range(2):
            assert post(site, [{"n": 3}] * 2, "till", name="cron")[0] == 200
        assert len(page.events(7)) == 7

        rows = ask(site, "clients", "--user", "till", "--sort", "events_published")["clients"]
        keys = ("name", "protocol", "host", "events_published", "events_delivered")
        assert [tuple(row[key] for key in keys) for row in rows] == [
            ("cron", "http", "127.0.0.1", 4, 0),
            ("app", "websocket", "127.0.0.1", 2, 0),
            ("mqtt:meter", "mqtt", "127.0.0.1", 1, 0),
            ("page", "sse", "127.0.0.1", 0, 7),
            ("python", "native", "127.0.0.1", 0, 0),
        ]
        addresses = [address_of(web.raw.sock), address_of(device.socket)]
        assert [row["address"] for row in rows[1:3]] == addresses
        metrics = scrape(site, "ops")
        assert metrics["contrada_user_events_published_total", "till"] == 7
        assert metrics["contrada_user_connections", "till"] == 4

        refused = command(site, "kick", "--user", "till")
        assert (refused.returncode, "there are 5 clients" in refused.stderr) == (2, True)
        done = command(site, "kick", "--user", "till", "--all", "--for", "10m", "--reason", "hush")
        assert "kicked 5 clients" in done.stdout
        assert "for another 10m" in done.stdout
        wait_until(lambda: any("'ops' at 127.0.0.1:" in line for line in site.running.messages))
        assert (device.close_reason(), web.receive()) == (0x98, 1013)
        kind, last = page.message()
        assert (kind, last["error"].endswith(": hush")) == ("end", True)
        status, answer = post(site, {"n": 4}, "till")
        assert (status, "kept out by user 'ops'" in answer["error"]) == (503, True)
        assert site.ask("/events", token="till")[0] == 503
        with site.device() as again:
            assert again.connect("meter", login=("till", "till")).code == 0x88
        wait_until(lambda: any("cannot connect" in m and "hush" in m for m in caplog.messages))

        client.publish({"n": 5})
        with site.client(token="ops") as other, other.subscribe("n = 5") as waiting:
            assert ask(site, "kick", "--user", "till", "--lift")["bans"]
            assert waiting.get(PATIENCE_SECONDS)["n"] == 5


def test_one_rate_holds_over_every_protocol_and_nothing_is_lost(site):
    """The POST and the device that hangs up must wait past their usual limits of time."""
    each = 50

    def events(kind):
        return [{"kind": kind, "n": n} for n in range(each)]

    with (
        site.client(token="ops") as reader,
        reader.subscribe("kind IS NOT NULL") as subscription,
        site.client(token="slow") as client,
        web_socket(site, "slow") as web,
        site.device() as device,
        ThreadPoolExecutor() as threads,
    ):
        device.connect(login=("slow", "slow"))
        began = time.monotonic()
        client.publish_many([{"n": 0}] * RATE)
        client.flush()
        posted = threads.submit(post, site, events("http"), "slow")
        client.publish_many(events("native"))
        web.send("publish", id=1, events=events("websocket"))
        for event in events("mqtt"):
            device.post("t", json.dumps(event).encode(), 0)
        device.send(0xE0)
        received = [subscription.get(PATIENCE_SECONDS) for _ in range(4 * each)]
        assert time.monotonic() - began > 4 * each / RATE - 0.1
        assert posted.result() == (200, {"published": each})
        assert web.receive()["published"] == each
    for kind in ("http", "native", "websocket", "mqtt"):
        assert [event["n"] for event in received if event["kind"] == kind] == list(range(each))
    assert scrape(site, "ops")["contrada_quota_slowed_seconds_total", "slow"] > 0


def test_a_device_at_its_quota_can_take_over_from_itself(site):
    login = ("lone", "lone")
    with site.device() as old, site.device() as other, site.device() as new:
        assert old.connect("lone", login=login).code == 0
        assert "quota of connections" in other.connect("other", login=login).told.ReasonString
        assert post(site, {"n": 0}, "lone")[0] == 200
        assert (new.connect("lone", login=login).code, old.close_reason()) == (0, 0x8E)


def test_a_name_stays_in_its_cell(site):
    with socket.create_connection(Address.parse(site.urls["a"]), PATIENCE_SECONDS) as raw:
        raw.sendall(wire.encode(frames.Hello(2, 2, [], "x\ny\x1b[2J", None, "ops")))
        assert b"Welcome" in raw.recv(1000)
        table = command(site, "clients", "--where", "name LIKE 'x%'").stdout
    assert len(table.splitlines()) == 4
    assert "x\\u000ay\\u001b[2J" in table


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["kick"], 2, "say whom"),
        (["kick", "", "--user", "till", "--all"], 2, "printable characters"),
        (["kick", "nobody"], 1, "no client matches"),
        (["kick", "--id", "a/1", "--for", "1m"], 2, "ends with its connection"),
        (["clients", "--broker", "z"], 2, "no broker 'z'"),
        (["clients", "--where", "user = till"], 2, "single quotes"),
    ],
)
def test_mistakes(site, arguments, code, message):
    done = command(site, *arguments)
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr
