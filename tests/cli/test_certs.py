"""`certs` and `check`, judged by OpenSSL: through the ssl module, and by its own command."""

import contextlib
import os
import shutil
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from contrada.errors import InputError
from contrada.operations.certificates.issuing import issue_certificates
from contrada.operations.check.cluster import describe_cluster
from contrada.topology.cluster_file import load_cluster
from tests.forking import run

FILE = """\
tls: {dir: certs}
users:
  ann: {token: QZXJ, admin: true}
  bob: {token: QZXJ-is-long-enough, publish: kind = 'sale', subscribe: FALSE}
brokers:
  hub: {address: Bücher.example:1, listen: 0.0.0.0:1, http: "[2001:db8::0:1]:2"}
  edge_1: {listen: 192.0.2.1:1}
links:
  - {between: [edge_1, hub], via: tunnel.example:1}
"""
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")


@pytest.fixture
def load(tmp_path):
    def load(text=FILE):
        (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
        return load_cluster(tmp_path / "c.yaml")

    return load


def handshake(files, server, host, client=None):
    """The certificates that the client and the server saw."""
    ends = []
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    for name, is_server in ((client or server, False), (server, True)):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_verify_locations(files.authority)
        context.load_cert_chain(files.certificate(name), files.key(name))
        pipes = (there, back) if is_server else (back, there)
        ends.append(context.wrap_bio(*pipes, is_server, None if is_server else host))
    for end in ends * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return [end.getpeercert() for end in ends]


def contents(files):
    return {path.name: path.read_bytes() for path in files.folder.iterdir()}


def issue(cluster, **options):
    """The names of the files that changed, which must be those that were reported."""
    before = contents(cluster.tls) if cluster.tls.folder.exists() else {}
    written = issue_certificates(cluster, **options)
    changed = {name for name, data in contents(cluster.tls).items() if before.get(name) != data}
    assert changed == {path.name for path in written}
    return changed


def pairs(*names):
    return {f"{name}.{kind}" for name in names for kind in ("pem", "key")}


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def test_brokers_know_each_other_by_name_and_clients_know_them_by_host(load):
    cluster = load()
    assert issue(cluster) == pairs("ca", "hub", "edge_1")
    for host in ("bücher.example", "2001:db8::1", "tunnel.example", "hub", "localhost", "::1"):
        hub, edge = handshake(cluster.tls, "hub", host, "edge_1")
    assert (hub["subject"], edge["subject"]) == tuple(
        ((("commonName", name),),) for name in ("hub", "edge_1")
    )
    assert len(hub["subjectAltName"]) == 7
    assert [host for _, host in edge["subjectAltName"]][:3] == [
        "192.0.2.1",
        "localhost",
        "127.0.0.1",
    ]
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(cluster.tls, "edge_1", "tunnel.example")
    assert {path.stat().st_mode & 0o777 for path in cluster.tls.folder.glob("*.key")} == {0o600}


@needs_openssl
@pytest.mark.parametrize("own_authority", [False, True])
def test_openssl_verifies_them_strictly(load, own_authority):
    cluster = load()

    def openssl(arguments):
        subprocess.run(["openssl", *arguments.split()], cwd=cluster.tls.folder, check=True)

    if own_authority:
        cluster.tls.folder.mkdir()
        openssl(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=own -days 5 -keyout ca.key -out ca.pem "
            "-addext keyUsage=critical,keyCertSign"
        )
    assert ("ca.pem" in issue(cluster)) != own_authority
    assert issue(cluster) == set()
    for purpose in ("sslserver", "sslclient"):
        openssl(f"verify -x509_strict -purpose {purpose} -CAfile ca.pem hub.pem edge_1.pem")


def test_only_what_is_lacking_or_asked_for_is_issued(load):
    issue(load())
    assert issue(load()) == set()
    grown = FILE.replace("links:", "  new: {listen: 0.0.0.0:1}\nlinks:\n  - [new, hub]")
    assert issue(load(grown)) == pairs("new")
    cluster = load(grown.replace("192.0.2.1", "192.0.2.2"))
    assert issue(cluster) == pairs("edge_1")
    assert issue(cluster, names=["hub", "new"]) == pairs("hub", "new")
    assert issue(cluster, renew=True) == pairs("hub", "edge_1", "new")


@pytest.mark.parametrize(
    ("age", "days", "is_due"), [(330, 365, False), (340, 365, True), (0, 1, False), (5, 6, True)]
)
def test_a_certificate_is_renewed_near_its_end(load, age, days, is_due):
    cluster = load()
    issue(cluster, now=days_ago(age), days=days)
    assert issue(cluster) == (pairs("hub", "edge_1") if is_due else set())


def test_added_hosts_outlive_a_renewal_and_the_files_old_hosts_do_not(load):
    issue(load())
    assert issue(load(), hosts=["*.shop.example", "[2001:db8::2]"]) == pairs("hub", "edge_1")
    cluster = load(FILE.replace("tunnel.example", "proxy.example"))
    assert issue(cluster) == pairs("hub")
    for host in ("www.shop.example", "2001:db8::2", "proxy.example"):
        handshake(cluster.tls, "hub", host)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(cluster.tls, "hub", "tunnel.example")


def copy(source, target):
    return lambda cluster: shutil.copy(cluster.tls.folder / source, cluster.tls.folder / target)


def remove(name):
    return lambda cluster: (cluster.tls.folder / name).unlink()


def expire(cluster):
    issue(cluster, names=["hub"], now=days_ago(3), days=1)


def sign_by_another(cluster):
    kept = contents(cluster.tls)
    shutil.rmtree(cluster.tls.folder)
    issue(cluster)
    for name in pairs("ca", "edge_1"):
        (cluster.tls.folder / name).write_bytes(kept[name])


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (remove("hub.pem"), "hub.pem is missing"),
        (remove("hub.key"), "hub.key is missing"),
        (copy("hub.key", "hub.pem"), "hub.pem is not a PEM certificate"),
        (copy("edge_1.pem", "hub.pem"), "wrong name: made out to CN=edge_1"),
        (copy("edge_1.key", "hub.key"), "hub.key is the key of another"),
        (expire, "expired on"),
        (sign_by_another, "not signed by ca.pem"),
    ],
)
def test_check_names_a_fault_and_certs_mends_it(load, spoil, fault):
    cluster = load()
    issue(cluster, now=days_ago(10))
    spoil(cluster)
    report = describe_cluster(cluster)
    assert f"broker hub: {fault}" in report
    assert "broker edge_1: valid until" in report
    assert issue(cluster) == pairs("hub")
    handshake(cluster.tls, "hub", "hub")


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (remove("ca.key"), {}, "ca.pem has no ca.key"),
        (remove("ca.pem"), {}, "ca.pem is missing"),
        (copy("hub.key", "ca.key"), {}, "ca.key is not the key of ca.pem"),
        (copy("ca.pem", "ca.key"), {}, "ca.key is not a PEM private key"),
        (None, {"now": days_ago(-4000)}, "ca.pem: expired on"),
        (None, {"names": ["hub", "hbu"]}, "no broker 'hbu': did you mean 'hub'"),
        (None, {"days": 0}, "from 1 to 3650 days"),
        (None, {"hosts": ["hub.example:7470"]}, "is not a host"),
        (None, {"hosts": ["0.0.0.0"]}, "nobody can dial"),
    ],
)
def test_a_refusal_changes_nothing(load, spoil, options, message):
    cluster = load()
    issue(cluster)
    if spoil:
        spoil(cluster)
    before = contents(cluster.tls)
    with pytest.raises(InputError, match=message):
        issue_certificates(cluster, renew=True, **options)
    assert contents(cluster.tls) == before


def test_a_full_disk_leaves_the_old_pair(load, monkeypatch):
    cluster = load()
    issue(cluster)
    before, synced = contents(cluster.tls), []

    def fail_the_second(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_the_second)
    with pytest.raises(InputError, match=r"hub\.pem: No space left"):
        issue_certificates(cluster, renew=True)
    assert contents(cluster.tls) == before


def test_check_shows_rights_and_warns_but_shows_no_token(load):
    report = describe_cluster(load())
    rows = [" ".join(line.split()) for line in report.splitlines()]
    assert {"ann everything everything yes", "bob kind = 'sale' nothing no"} <= set(rows)
    assert "folder does not exist" in report
    [warning] = (row for row in rows if row.startswith("warning"))
    assert "can be guessed (ann)" in warning
    assert "QZXJ" not in report
    report = describe_cluster(load(FILE.replace("tls: {dir: certs}", "insecure: true")))
    assert "tokens travel in the clear" in report
    assert "lets hub, edge_1 listen beyond loopback without TLS" in report


def test_the_command_needs_no_tokens_and_says_what_it_did(tmp_path):
    sample = (Path(__file__).parents[2] / "configs/secure.yaml").read_text()
    (tmp_path / "c.yaml").write_text(sample.replace("127.0.0.1:7502", "'${TEST_WEST}'"))
    first = run("certs", tmp_path / "c.yaml")
    assert (first.returncode, first.stdout) == (0, "")
    for words in ("wrote ca.pem", "wrote west.pem", "TEST_WEST is not set", "Keep ca.key off"):
        assert words in first.stderr
    second = run("certs", tmp_path / "c.yaml", "--name", "hub", "--host", "a.example", "--days", 9)
    lines = [line for line in second.stderr.splitlines() if line.startswith(("kept", "wrote"))]
    assert [line.split()[:2] for line in lines] == [["kept", "ca.pem"], ["wrote", "hub.pem"]]
    assert lines[1].endswith("a.example")


def test_a_file_without_tls_is_told_what_to_add(load):
    with pytest.raises(InputError, match="add tls: "):
        issue_certificates(load("brokers: {hub: {address: 127.0.0.1:1}}"))


def test_check_warns_of_text_that_has_lost_its_quotes(load):
    queue = "queues: {jobs: {filter: kind = job, broker: hub}}\n"
    report = describe_cluster(load(FILE.replace("'sale'", "sale") + queue))
    assert "warning: users.bob.publish: `sale` is read as an attribute's name" in report
    assert "warning: queues.jobs.filter: `job` is read as" in report
    assert "shell" not in report
