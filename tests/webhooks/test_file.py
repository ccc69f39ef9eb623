import pytest

from contrada.errors import FileError
from contrada.operations.render.plan import Plan
from contrada.operations.render.run import render_deployment
from contrada.topology.cluster_file import load_cluster
from contrada.topology.shared_settings import decode_settings, encode_settings
from tests.webhooks.endpoint import SECRET

AROUND = """
brokers: {a: {address: 127.0.0.1:7470}, b: {address: 127.0.0.1:7471}}
links: [[a, b]]
queues: {jobs: {broker: a, filter: TRUE}}
webhooks: %s
"""
URL = "url: https://hidden.example/hidden"


def write(folder, keys=None, whole=None):
    text = AROUND % (whole or f"{{hook: {{broker: a, filter: n > 1, {keys}}}}}")
    (path := folder / "cluster.yaml").write_text(text)
    return path


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (URL, "add secret or secret_file"),
        (f"secret: {SECRET}", "add url"),
        (f"{URL}, secret: hidden", "at least 24 bytes in base64"),
        (f"{URL}, secret: {SECRET} {SECRET} {SECRET}", "at most 2 secrets"),
        (f"{URL}, secret:{SECRET}", "put a space after each colon"),
        (f"{URL}, secret: '${{hidden'", "has a bad variable"),
        (f"{URL}, secret: '${{NO_SUCH}}'", "NO_SUCH is not set"),
        (f"{URL}, secret_file: {SECRET}", "this takes a path"),
        (f"{URL}, secret_file: nowhere", "nowhere"),
        (f"{URL}, secret: {SECRET}, secret_file: f", "keep either"),
        (f"{URL}, secret: {SECRET}, format: xml", "write one of envelope"),
        (f"url: 'http://hidden.example', secret: {SECRET}", "in the clear"),
        *(
            (f"url: '{url}', secret: {SECRET}", "write a URL such as")
            for url in (
                "hidden",
                "ftp://hidden",
                "https://h:hidden",
                "https://[hidden",
                "https://a..b",
            )
        ),
        (f"url: 'https://h/hidden é', secret: {SECRET}", "write it in ASCII"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(tmp_path_factory, keys, reason):
    with pytest.raises(FileError, match=reason) as raised:
        load_cluster(write(tmp_path_factory.mktemp("file"), keys))
    assert "hidden" not in str(raised.value)
    assert SECRET[6:] not in str(raised.value)


@pytest.mark.parametrize(
    ("whole", "reason"),
    [
        ("https://hidden", "write each as"),
        ("{hook: 'https://hidden'}", "write each as"),
        (
            f"{{jobs: {{broker: a, filter: TRUE, {URL}, secret: {SECRET}}}}}",
            "a queue has this name",
        ),
    ],
)
def test_a_bad_entry_is_named(tmp_path_factory, whole, reason):
    with pytest.raises(FileError, match=reason) as raised:
        load_cluster(write(tmp_path_factory.mktemp("file"), whole=whole))
    assert "hidden" not in str(raised.value)


def test_only_its_own_broker_has_its_secrets(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf%b\r\n" % SECRET.encode())
    cluster = load_cluster(write(tmp_path, f"{URL}, secret_file: key"), broker="a")
    assert cluster.webhooks["hook"].keys == (b"secret-secret-secret-secret",)
    shared = encode_settings(cluster)
    assert [word for word in ("hidden", "secret-") if word in shared + repr(cluster)] == []
    assert decode_settings(shared).queues["hook"].is_webhook
    other = load_cluster(write(tmp_path, "url: '${NO_SUCH}', secret_file: nowhere"), broker="b")
    assert (other.webhooks, other.queues["hook"].is_webhook) == ({}, True)
    digests = {
        load_cluster(write(tmp_path, f"{URL}{end}, secret: {SECRET}{end * 4}")).digest
        for end in "AB"
    }
    assert len(digests) == 1


@pytest.mark.parametrize("target", ["compose", "kubernetes", "systemd"])
def test_render_puts_variables_in_their_place(tmp_path, monkeypatch, target):
    path = write(tmp_path, f"{URL}, secret: {SECRET}")
    report = render_deployment(str(path), target, tmp_path / "out")
    files = [each for each in (tmp_path / "out").rglob("*") if each.is_file()]
    written = report + "".join(each.read_text() for each in files)
    assert [word for word in ("hidden", SECRET[6:]) if word in written] == []
    variables = ["CONTRADA_WEBHOOK_HOOK_SECRET", "CONTRADA_WEBHOOK_HOOK_URL"]
    assert [Plan(str(path)).variables(broker) for broker in "ab"] == [variables, []]
    for name, value in zip(variables, (SECRET, "https://other.example"), strict=True):
        assert f"Set {name} to it" in report
        monkeypatch.setenv(name, value)
    for file in (each for each in files if each.name == "cluster.yaml"):
        assert load_cluster(file, broker="a").webhooks["hook"].url == "https://other.example"
