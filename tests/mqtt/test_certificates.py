"""Certificates that name a user, for devices and for native clients."""

import queue
import re
import ssl
import subprocess
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from paho.mqtt import client as paho

import contrada
from contrada.operations.certificates import issuing
from contrada.protocol.commands import JoinCluster
from contrada.protocol.frames import Member
from contrada.router.core.transport.access import Access, DeniedError
from contrada.topology.cluster_file import load_cluster
from contrada.topology.model import Certificates
from tests.forking import run
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS

# One user has a broker's name, and is an admin.
USERS = {
    "meter": {"certificate": True, "publish": "topic = 'own'", "subscribe": "topic = 'own'"},
    "a": {"certificate": True, "admin": True},
    "plain": {"token": "plain-0123456789"},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = MqttSite(tmp_path_factory.mktemp("site"), users=USERS, tls={"dir": "c"})
    assert run("certs", site.path).returncode == 0
    issued = run("certs", site.path, "--user", "meter", "--user", "a")
    assert re.search(r"wrote users/meter.pem .* serial number [0-9A-F]+\n", issued.stderr)
    site.folder = site.authority.parent
    with site.broker() as site.running_broker:
        yield site


def showing(site, name=None):
    context = ssl.create_default_context(cafile=site.authority)
    if name:
        context.load_cert_chain(site.folder / f"{name}.pem", site.folder / f"{name}.key")
    return context


def connect(site, name, **options):
    return site.device(5, showing(site, name)).connect(**options)


def test_a_certificate_has_its_users_rights(site):
    inbox, context = queue.Queue(), showing(site, "users/meter")
    page = paho.Client(paho.CallbackAPIVersion.VERSION2, transport="websockets")
    page.on_message = lambda *arguments: inbox.put(arguments[2].payload)
    page.on_subscribe = lambda *_: inbox.put("subscribed")
    page.tls_set_context(context)
    page.connect("127.0.0.1", site.mqtt_port)
    page.subscribe("$share/g/#", 1)
    page.loop_start()
    assert inbox.get(timeout=PATIENCE_SECONDS) == "subscribed"
    connect(site, "users/a").publish("other", b"hidden")
    meter = connect(site, "users/meter", login=("meter", ""), will=("own", "gone", 0, {}))
    meter.post("other", b"", 0)
    assert meter.close_reason() == 0x87
    assert inbox.get(timeout=PATIENCE_SECONDS) == b"gone"
    page.disconnect()
    page.loop_stop()
    with site.client(tls=context) as client, pytest.raises(contrada.RefusedError, match="meter"):
        client.status()


def test_nothing_else_passes_for_a_user(site):
    files, now = Certificates(site.folder), datetime.now(UTC)
    authority, key = issuing._read_authority(files, now), ec.generate_private_key(ec.SECP256R1())
    odd = issuing._sign_broker(authority, "user/meter/1", ["localhost"], key, now, 1)
    issuing._write_pair(files.certificate("odd"), odd, files.key("odd"), key)
    assert [connect(site, name).code for name in (None, "a", "odd")] == [0x87] * 3
    assert connect(site, None, login=("meter", "")).code == 0x87
    assert connect(site, "users/meter", login=("a", "")).code == 0x86
    assert connect(site, "users/meter", login=("meter", "wrong")).code == 0x86
    assert connect(site, None, login=("plain", USERS["plain"]["token"])).code == 0
    with (
        pytest.raises(contrada.Error, match="needs a token"),
        site.client(tls=showing(site, "odd")),
    ):
        pass
    refused = run("certs", site.path, "--user", "plain")
    assert (refused.returncode, "give plain certificate: true" in refused.stderr) == (2, True)


def test_a_users_certificate_passes_for_no_broker(site):
    pem = (site.folder / "users/a.pem").read_bytes()
    subject = x509.load_pem_x509_certificate(pem).subject
    assert not subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    with site.client(tls=showing(site, "users/a")) as client:
        assert client.status()["brokers"]["a"]
        for name in ("a", "new"):
            joining = JoinCluster(Member(name, 1, 0, "", True, []), 0)
            with pytest.raises(contrada.RefusedError, match=f"{name} needs a certificate"):
                client._bridge.run(client._client._give, joining)
    access = Access(load_cluster(site.path), "a")
    with pytest.raises(DeniedError, match="should be broker 'a'"):
        access.check_dialler("a", "", "user/a/1")


def test_a_reload_revokes_one_certificate_or_all_of_a_users(site):
    lost = showing(site, "users/meter")
    command = ["openssl", "x509", "-noout", "-serial", "-in", site.folder / "users/meter.pem"]
    serial = subprocess.check_output(command, text=True).strip().removeprefix("serial=")
    assert (
        f"kept users/meter.{serial.lstrip('0')}.pem"
        in run("certs", site.path, "--user", "meter").stderr
    )
    device = connect(site, f"users/meter.{serial.lstrip('0')}")
    assert device.code == 0
    revoking = USERS | {"meter": USERS["meter"] | {"revoked": [serial.lower()]}}
    site.reload(site.running_broker, users=revoking)
    assert device.close_reason() == 0x87
    assert "is revoked" in site.device(5, lost).connect().told.ReasonString
    with pytest.raises(contrada.Error, match="is revoked"), site.client(tls=lost):
        pass
    assert connect(site, "users/meter").code == 0
    site.reload(site.running_broker, users=USERS | {"meter": {"token": "meter-0123456789"}})
    assert connect(site, "users/meter").code == 0x87


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        ("users: {m: {certificate: true}}", "add tls"),
        ("tls: {dir: c}\nusers: {m: {certificate: false}}", "add token"),
        ("tls: {dir: c}\nusers: {m: {certificate: true, revoked: [m.pem]}}", "list serial numbers"),
    ],
)
def test_mistakes_in_the_file(text, mistake):
    with pytest.raises(contrada.FileError, match=mistake):
        load_cluster("cluster.yaml", text=f"brokers: {{a: {{address: 127.0.0.1}}}}\n{text}")
