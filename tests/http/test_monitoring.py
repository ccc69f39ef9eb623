"""Starting and stopping, probes, metrics and HTTPS."""

import signal
import socket
import ssl
import sys

import pytest
from cryptography import x509
from prometheus_client.parser import text_string_to_metric_families

from contrada.gateways.http.metrics import exposition
from tests.forking import forked, run
from tests.http.site import ANALYST, OPERATOR, Site
from tests.processes import Running, wait_until


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


def scrape(site, token=None):
    status, text = site.ask("/metrics", token=token)
    assert status == 200
    return samples(text)


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_need_no_token_and_no_particular_name(closed_site, open_site, path):
    assert closed_site.ask(path) == (200, "ok\n")
    assert open_site.ask(path, headers={"Host": "balancer.example"}) == (200, "ok\n")


def test_metrics_are_for_admins(closed_site):
    denied = ("contrada_incidents_total", "http_denied")
    before = scrape(closed_site, OPERATOR)[denied]
    tokens = [None, "wrong-0123456789", ANALYST]
    assert [closed_site.ask("/metrics", token=token)[0] for token in tokens] == [401, 401, 403]
    assert closed_site.ask(f"/metrics?token={OPERATOR}")[0] == 401
    assert scrape(closed_site, OPERATOR)[denied] == before + 1


def test_metrics_count_what_happened_and_readiness_ignores_links(tmp_path):
    site = Site(tmp_path, [("a", "b")])
    with site.broker("a"):
        alone = scrape(site)
        assert alone["contrada_link_state", "b", "down"] == 1
        assert alone["contrada_unreachable_brokers",] == alone["contrada_ready",] == 1
        assert site.ask("/readyz")[0] == 200
        with site.broker("b"), site.client("a") as near, site.client("b") as far:
            wait_until(lambda: scrape(site)["contrada_link_state", "active", "b"])
            near.advertise("n >= 0")
            subscription = far.subscribe("n < 3")
            for n in range(10):
                near.publish({"n": n})
            near.flush()
            assert [subscription.get(60)["n"] for _ in range(3)] == [0, 1, 2]
            found = scrape(site)
    assert found["contrada_events_published_total",] == found["contrada_log_events",] == 10
    assert found["contrada_link_events_sent_total", "b"] == 3
    assert found["contrada_link_events_spared_total", "b"] == 7
    assert 0 < found["contrada_link_bytes_spared_by_filters_total", "b"] < 100
    assert found["contrada_link_filters_received", "b"] == found["contrada_clients",] == 1


def test_any_name_survives_the_exposition(open_site):
    with open_site.client() as client:
        status = client.status()["brokers"]["a"]
    name = 'q"u\\o\nte} 1\n# é'
    counts = "events_sent events_replayed events_spared filters_sent filters_received"
    counts += " bytes_sent bytes_spared_by_filters bytes_spared_by_compression compressed"
    counts += " bytes_spared_by_conflation"
    link = dict.fromkeys(f"{counts} filters_covered queued_bytes damped".split(), 1)
    status["links"] = {name: {**link, "state": "down", "last_error": name}}
    found = samples(exposition(name, name, status, 0).decode())
    assert found["contrada_link_events_sent_total", name] == 1
    assert [key.count(name) for key in found if key[0] == "contrada_broker_info"] == [2]


def test_a_draining_broker_is_alive_but_not_ready(tmp_path):
    site = Site(tmp_path, own={"limits": {"drain_timeout": "60s"}})
    with site.broker() as broker, forked("sub", "--url", site.urls["a"]) as reader:
        wait_until(lambda: scrape(site)["contrada_subscriptions",])
        # What this reader leaves unanswered keeps the broker draining.
        reader.process.send_signal(signal.SIGSTOP)
        with site.client() as client:
            client.publish({"n": 1}, bytes(4_000_000))
            client.publish({"n": 2}, bytes(1_000_000))
        broker.process.terminate()
        wait_until(lambda: site.ask("/readyz") == (503, "not ready\n"))
        assert site.ask("/healthz") == (200, "ok\n")
        assert scrape(site)["contrada_ready",] == 0
        reader.process.kill()
        assert broker.finish() == 0


def test_https_takes_up_a_rotated_certificate(tmp_path):
    site = Site(tmp_path, tls={"dir": "certs"})

    def check_serves_the_file():
        on_disk = x509.load_pem_x509_certificate((tmp_path / "certs" / "a.pem").read_bytes())
        served = ssl.get_server_certificate(("127.0.0.1", site.port), ca_certs=site.authority)
        assert x509.load_pem_x509_certificate(served.encode()) == on_disk
        expiry = scrape(site)["contrada_certificate_expiry_timestamp_seconds",]
        assert expiry == on_disk.not_valid_after_utc.timestamp()
        return on_disk

    assert run("certs", site.path).returncode == 0
    with site.broker() as broker:
        first = check_serves_the_file()
        with site.dial() as plain:
            plain.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert not plain.recv(100).startswith(b"HTTP")
        assert run("certs", site.path, "--renew", "--days", 90).returncode == 0
        site.reload(broker)
        assert check_serves_the_file() != first


def test_a_port_in_use_is_named(tmp_path):
    site = Site(tmp_path)
    with socket.create_server(("127.0.0.1", site.port)):
        result = run("broker", site.path)
    assert result.returncode == 1
    assert f"HTTP server cannot listen on 127.0.0.1:{site.port}" in result.stderr


def test_a_missing_extra_is_named(tmp_path):
    code = "import sys; sys.modules['h2'] = None; from contrada.cli.main import main; main()"
    with Running("broker", Site(tmp_path).path, command=(sys.executable, "-c", code)) as broker:
        assert broker.finish() == 1
    assert (
        'brokers.a.http needs h2: in a clone of Contrada, pip install ".[http]"'
        in broker.messages[-1]
    )
