"""Users, TLS, reloads, restarts and the cluster file."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import ssl
import subprocess
from contextlib import closing

import pytest
import yaml

from contrada import Filter
from contrada.covering.reserved import PARTIAL
from contrada.errors import FileError
from contrada.topology.changes import check_reloadable
from contrada.topology.cluster_file import load_cluster
from contrada.topology.permissions import guarded
from tests.forking import run
from tests.manual.pages import ROOT, snippets
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS

LASTING = {"clean": False, "SessionExpiryInterval": 300}
OWN = "topic MATCHES 'own/#'"
USERS = {
    "owner": {"token": "owner-0123456789ab"},
    "meter": {"token": "meter-0123456789ab", "publish": OWN, "subscribe": OWN},
}
OWNER, METER = ((name, user["token"]) for name, user in USERS.items())


def test_users_over_tls(tmp_path):
    site = MqttSite(tmp_path, users=USERS, tls={"dir": "certs"})
    assert run("certs", site.path).returncode == 0
    context = ssl.create_default_context(cafile=site.authority)

    def connect(login, version=5, **options):
        return site.device(version, context).connect(login=login, **options)

    with site.broker() as broker:
        for login in [("owner", "wrong"), ("owner", METER[1]), ("nobody", METER[1])]:
            assert (connect(login).code, connect(login, 4).code) == (0x86, 4)
        assert (connect(None).code, connect(None, 4).code) == (0x87, 5)
        assert connect(METER, will=("other", "", 0, {})).code == 0x87
        (plain := site.device()).socket.sendall(plain.hello("plain", login=OWNER))
        assert plain.socket.recv(1) != b"\x20"

        (owner := connect(OWNER, name="same", **LASTING)).subscribe({"#": 0})
        meter = connect(METER, name="same", **LASTING)
        assert (meter.is_resumed, meter.subscribe({"other": 0, "#": 0})) == (0, [0x87, 0])
        for qos, first in [(1, 0x40), (2, 0x50)]:
            meter.post("other", b'{"topic": "own/a"}', qos)
            assert (answer := meter.read())[0] == first
            assert answer[1][:3] == b"\0\1\x87"
        for version, qos, reason in [(5, 0, 0x87), (4, 0, None), (4, 1, None)]:
            (refused := connect(METER, version)).post("other", b"", qos)
            assert refused.close_reason() == reason
        for topic in ["other", "own/a"]:
            owner.post(topic, b"x" * 100_000)
        assert [owner.get().topic, owner.get().topic] == ["other", "own/a"]
        assert meter.get()[:2] == ("own/a", b"x" * 100_000)

        assert run("certs", site.path, "--renew", "--name", "a").returncode == 0
        site.reload(broker, users={"owner": USERS["owner"]})
        assert meter.close_reason() == 0x87
        owner.ping()
        serials = {each.socket.getpeercert()["serialNumber"] for each in [owner, connect(OWNER)]}
        assert len(serials) == 2
    assert not [line for line in broker.messages if "0123456789" in line]


@pytest.mark.skipif(not shutil.which("mosquitto_pub"), reason="apt-get install mosquitto-clients")
def test_the_manuals_mosquitto_commands(chain, dial, tmp_path):
    subscribing, _, publishing = snippets(ROOT / "docs/mqtt.md", "sh")

    def command(printed, site):
        assert "-h 127.0.0.1 -p 1883" in printed
        return printed.replace("-p 1883", f"-p {site.mqtt_port}").strip()

    options = {"shell": True, "timeout": PATIENCE_SECONDS, "cwd": tmp_path}
    options["env"] = {"PATH": os.environ["PATH"], "TOKEN": METER[1]}
    sender = dial().connect()
    for room, celsius in [("cellar", 12), ("attic", 31)]:
        sender.publish(f"rooms/{room}", b'{"celsius": %d}' % celsius, flags=1)
    first = subprocess.check_output(f"exec {command(subscribing, chain)} -C 1", **options)
    assert first == b'{"celsius": 31}\n'
    for room in ["cellar", "attic"]:
        sender.publish(f"rooms/{room}", b"", flags=1)

    site = MqttSite(tmp_path, users={"meter": {"token": METER[1]}}, tls={"dir": "certs"})
    assert run("certs", site.path).returncode == 0
    with site.broker(), site.client(token=METER[1], tls=site.authority) as client:
        events = client.subscribe("topic = 'a'")
        subprocess.run(command(publishing, site), check=True, **options)
        assert events.get(timeout=PATIENCE_SECONDS).payload == b"1"


def test_a_field_that_is_left_out_does_not_pass_for_absent(tmp_path):
    public = "secret IS NULL"
    users = USERS | {"meter": {"token": METER[1], "publish": public, "subscribe": public}}
    queues = {"q": {"broker": "a", "filter": "topic = 't'", "max_tries": 1}}
    site = MqttSite(tmp_path, users=users, queues=queues)
    payloads = [
        b'{"secret": %d}' % 2**70,
        b'{"secret": "caf\xe9"}',
        b'{"secret": 1}\0',
        b'{"open": 1}\0"secret": 1}',
        b"{secret: 1}",
        b'{"secret": 1, "pad": "%b"}' % (b"x" * 300_000),
    ]
    with site.broker(), site.client(token=METER[1]) as client, site.client(token=OWNER[1]) as boss:
        owner, meter = (site.device().connect(login=login) for login in (OWNER, METER))
        meter.subscribe({"t": 0})
        for payload in payloads:
            meter.post("t", payload, 1)
            assert meter.read()[1][:3] == b"\0\1\x87"
            owner.publish("t", payload)
        assert site.device().connect(login=METER, will=("t", payloads[0], 0, {})).code == 0x87
        owner.publish("t", b"open")
        assert meter.get().payload == b"open"
        with client.consume("q") as jobs:
            job = jobs.get(timeout=PATIENCE_SECONDS)
            assert job.payload == b"open"
            with boss.consume("q") as others:
                for _ in payloads:
                    others.get(timeout=PATIENCE_SECONDS).release()
            job.release()
        with client.subscribe(set_aside="q") as failures:
            assert failures.get(timeout=PATIENCE_SECONDS).payload == b"open"


@pytest.mark.parametrize(
    ("text", "allows_partial"),
    [
        ("a = 1 OR NOT b > 1", True),
        ("a IS NOT NULL", True),
        ("a = 1 AND NOT (b IS NULL OR c = 1)", True),
        ("a = 1 AND (b.c IS NULL OR d = 1)", False),
        ("NOT (b IS NOT NULL AND c = 1)", False),
    ],
)
def test_only_a_permission_that_asks_for_absence_refuses_what_is_partial(text, allows_partial):
    event, permission = {"a": 1, "b": 0, "c": 0}, guarded(Filter(text))
    assert permission.matches(event)
    assert permission.matches(event | {PARTIAL: True}) == allows_partial


def test_a_session_survives_a_stop_exactly_and_a_crash_with_nothing_lost(tmp_path):
    site = MqttSite(tmp_path, own={"data_dir": "data"})

    def connect(name, **options):
        return site.device().connect(name, **options)

    with site.broker() as broker:
        (reader := connect("reader", ReceiveMaximum=1, **LASTING)).subscribe({"t": 1})
        writer = connect("writer", **LASTING)
        mortal = connect("mortal", will=("t", "will", 8, {}))
        writer.publish("state", b"kept", flags=1)
        writer.publish("t", b"in flight")
        writer.post("t", b"unreleased", 2)
        assert (writer.read()[0], reader.get().payload) == (0x50, b"in flight")
        broker.process.terminate()
        for device in [mortal, reader, writer]:
            assert device.close_reason() == 0x8B
            device.close()
        assert broker.finish() == 0
    expected = [b"in flight", b"unreleased", b"will", b"after"]
    with site.broker() as broker:
        (writer := connect("writer", **LASTING)).publish("t", b"unreleased", 2, flags=8)
        writer.publish("t", b"after")
        reader = connect("reader", **LASTING)
        assert [reader.get().payload for _ in expected] == expected
        connect("ended", **LASTING).leave()
        connect("ended").leave()
        (late := connect("late", **LASTING)).subscribe({"exact": 2})
        writer.publish("exact", b"held", 2)
        held = late.get()
        late.subscribe({"late": 1})
        broker.process.send_signal(signal.SIGKILL)
    with site.broker() as broker:
        assert not connect("ended", **LASTING).is_resumed
        late = connect("late", **LASTING)
        assert late.get()[:6] == held._replace(duplicate=True)[:6]
        connect("writer").publish("late", b"promised")
        assert late.get().payload == b"promised"
        reader = connect("reader", **LASTING)
        assert [reader.get().payload for _ in expected] == expected
        reader.subscribe({"state": 0})
        assert reader.get().payload == b"kept"
        if hasattr(resource, "prlimit"):
            _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, (1, most))
            late.socket.sendall(late.subscribing({"unsaved": 1}))
            assert late.close_reason() == connect("unsaved", **LASTING).code == 0x97
            broker.process.kill()


def test_a_damaged_session_is_dropped_with_a_warning_and_the_others_go_on(tmp_path):
    site = MqttSite(tmp_path, own={"data_dir": "data"})
    with site.broker():
        for name in ["harmed", "whole"]:
            site.device().connect(name, **LASTING).leave()
    with closing(sqlite3.connect(tmp_path / "data/log.sqlite")) as database, database:
        [(record,)] = database.execute("SELECT body FROM retained WHERE key LIKE '%harmed%'")
        harmed = record.replace((300).to_bytes(2), (301).to_bytes(2), 1)
        database.execute("UPDATE retained SET body = ? WHERE key LIKE '%harmed%'", [harmed])
    with site.broker() as broker:
        broker.wait_for("[a] the stored MQTT session of 'harmed' is damaged")
        resumed = [site.device().connect(n, **LASTING).is_resumed for n in ["harmed", "whole"]]
    assert resumed == [0, 1]


def test_sessions_wills_and_handshakes_are_bounded(tmp_path):
    limits = {"max_connections": 4, "max_handshakes": 2, "max_event_size": "64KiB"}
    site = MqttSite(tmp_path, limits=limits)
    with site.broker():
        assert site.device().connect(will=("t", bytes(65_500), 0, {})).code == 0x95
        for number in range(4):
            site.device(4).connect(f"d{number}", clean=False).leave()
        assert site.device().connect("one more", **LASTING).code == 0x97
        oldest, _, _ = (site.device() for _ in range(3))
        assert oldest.read() is None
        device = site.device().connect()
        assert device.subscribe({f"t/{n}": 0 for n in range(1001)}) == [0] * 1000 + [0x97]
        long = ("filter", f"a = '{'x' * 3000}'")
        codes = (
            site.device().connect().subscribe({str(n): 0 for n in range(100)}, UserProperty=long)
        )
        assert codes == [0] * 87 + [0x97] * 13


def test_a_loss_is_logged_however_many_devices_are_refused(tmp_path):
    site = MqttSite(tmp_path, retention={"max_size": "1MiB"})
    with site.broker() as broker:
        (device := site.device().connect("away", **LASTING)).subscribe({"t": 1})
        device.leave()
        for _ in range(25):
            (noisy := site.device().connect()).send(0xD0)
            assert noisy.close_reason() == 0x81
        writer = site.device().connect()
        for _ in range(20):
            writer.publish("t", bytes(200_000))
        site.device().connect("away", **LASTING)
        broker.wait_for("[a] 'mqtt:away' may have missed")


def write(tmp_path, **keys):
    path = tmp_path / "cluster.yaml"
    path.write_text(json.dumps({"brokers": {"a": {"address": "127.0.0.1:7470", **keys}}}))
    return path


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"mqtt": "127.0.0.1"}, "such as 127.0.0.1:1883"),
        ({"mqtt": "0.0.0.0:1883"}, "beyond loopback"),
        ({"mqtt": "localhost:7470"}, "also the address of a"),
        ({"mqtt": "127.0.0.1:1883", "http": "127.0.0.1:1883"}, "also the http of a"),
    ],
)
def test_a_bad_address_is_refused(tmp_path, keys, complaint):
    with pytest.raises(FileError, match=complaint):
        load_cluster(write(tmp_path, **keys))


def test_only_a_restart_changes_the_address(tmp_path):
    old, new = load_cluster(write(tmp_path)), load_cluster(write(tmp_path, mqtt="127.0.0.1:1883"))
    with pytest.raises(FileError, match=r"brokers\.a\.mqtt"):
        check_reloadable(old, new, "a")


def test_check_and_render_know_the_address(tmp_path):
    path = write(tmp_path, mqtt="127.0.0.1:1999")
    assert "MQTT on 127.0.0.1:1999" in run("check", path).stdout
    for target in ["compose", "kubernetes"]:
        assert run("render", path, "--for", target, "--out", tmp_path / target).returncode == 0
    (service,) = yaml.safe_load((tmp_path / "compose/compose.yaml").read_text())[
        "services"
    ].values()
    assert "127.0.0.1:1999:1883" in service["ports"]
    manifests = yaml.safe_load_all((tmp_path / "kubernetes/contrada.yaml").read_text())
    (service,) = (each for each in manifests if each["kind"] == "Service")
    assert {"name": "mqtt", "port": 1883} in service["spec"]["ports"]


@pytest.mark.parametrize(("qos", "copies"), [(1, 2), (2, 1)])
def test_a_message_that_is_sent_again_is_a_new_event_unless_at_qos_2(chain, dial, qos, copies):
    topic, duplicate = f"again/{qos}", 8
    lasting = {"name": topic, "clean": False, "SessionExpiryInterval": 60}
    with chain.client("c") as client, client.subscribe(f"topic = '{topic}'") as events:
        for flags in (0, duplicate):
            (device := dial().connect(**lasting)).post(topic, b"same", qos, flags)
            assert device.read() == (0x30 + 16 * qos, b"\0\1")
        device.post(topic, b"last")
        got = [events.get(PATIENCE_SECONDS) for _ in range(copies + 1)]
    assert [event.payload for event in got] == [b"same"] * copies + [b"last"]
    assert len({event.id for event in got}) == len(got)
