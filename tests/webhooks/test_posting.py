"""Real brokers post to a real server. The standards' own libraries read the requests."""

import base64
import json
import os
import ssl
import threading
import time
from collections import Counter
from datetime import timedelta
from email.utils import formatdate

import pytest
import trio
from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent
from standardwebhooks import Webhook, WebhookVerificationError

import contrada
from contrada.gateways.local import dialler
from contrada.operations.ports import free_ports
from contrada.router.server.broker import serve
from contrada.topology.cluster_file import load_cluster
from tests.forking import forked, run
from tests.http.site import OPERATOR, USERS, Site
from tests.manual.pages import ROOT, snippets
from tests.processes import wait_until
from tests.webhooks.endpoint import SECRET, endpoint

TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "shop=1"}
OTHER_SECRET = "whsec_" + "B" * 32


def hook(url, filter="TRUE", **keys):
    return {"broker": "a", "filter": filter, "url": url, "secret": SECRET, **keys}


def facts(client, name="hook"):
    return wait_until(lambda: client.status()["brokers"]["a"]["queues"].get(name))


def manage(site, *arguments):
    result = run("queue", *arguments, "--json", "--url", site.urls["a"])
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def server():
    with endpoint() as running:
        yield running


def test_each_format_is_signed_and_only_the_broker_consumes(tmp_path, server):
    with_password = server.url.replace("//", "//me:p%40ss@")
    webhooks = {
        "hook": hook(f"{server.url}/envelope;v=1?k=v", "total > 100"),
        "bare": hook(f"{with_password}/bare", "total > 100", format="attributes"),
        "cloud": hook(f"{server.url}/cloud", format="cloudevents", concurrency=1),
    }
    webhooks["bare"]["secret"] += f" {OTHER_SECRET}"
    site = Site(tmp_path, [["a", "b"]], webhooks=webhooks, data_dir="none")
    context = {"type": "t", "source": "/s", "subject": "é", **TRACE}
    cloudevents = [
        CloudEvent({**context, "datacontenttype": kind}, data)
        for kind, data in [("text/json", {"a": [1]}), ("text/plain", "é"), ("image/png", b"\xff")]
    ]
    with site.broker(), site.broker("b"), site.client("b") as far, site.client() as near:
        far.publish({"total": 250}, b"\0", trace=TRACE, event_type="Order", id="o.1")
        [request] = server.wait_for(1, "/envelope;v=1?k=v")
        exec(*snippets(ROOT / "docs/webhooks.md", "python"), manual := {})
        assert manual["receive"](SECRET, request.headers, request.body) == 250
        assert TRACE.items() <= request.headers.items()
        with pytest.raises(WebhookVerificationError):
            Webhook(OTHER_SECRET).verify(request.body, request.headers)

        [request] = server.wait_for(1, "/bare")
        for secret in (SECRET, OTHER_SECRET):
            assert Webhook(secret).verify(request.body, request.headers) == {"total": 250}
        assert base64.b64decode(request.headers["authorization"].split()[1]) == b"me:p@ss"

        server.wait_for(1, "/cloud")
        for message in map(http.to_binary_event, cloudevents):
            headers = {name.title(): value for name, value in message.headers.items()}
            assert site.ask("/events", message.body, headers=headers)[0] == 200
        wrapped, *same = (
            http.from_http_event(http.HTTPMessage(each.headers, each.body))
            for each in server.wait_for(4, "/cloud")
        )
        assert [(e.get_attributes(), e.get_data()) for e in same] == [
            (each.get_attributes(), each.get_data()) for each in cloudevents
        ]
        expected = {"id": "o.1", "type": "Order", "source": "/test/b", "payload": "AA==", **TRACE}
        assert expected.items() <= wrapped.get_attributes().items()
        assert wrapped.get_data() == {"total": 250}

        for client in (near, far):
            with pytest.raises(contrada.RefusedError, match="hook is a webhook"):
                client.consume("hook")
        assert "keeps webhook hook" in run("retire", "a", "--url", site.urls["b"]).stderr


def test_an_outage_makes_no_dead_letter_and_tells_no_secret(tmp_path):
    [port] = free_ports(1)
    webhook = hook(f"http://localhost:{port}/hidden", max_tries=1, retry_delay="2ms")
    site = Site(tmp_path, webhooks={"hook": webhook}, users=USERS, data_dir="none")
    with site.broker() as broker, site.client(token=OPERATOR) as client:
        with pytest.raises(contrada.RefusedError, match="hook is a webhook"):
            client.consume("hook")
        client.publish_many({"n": n} for n in range(20))
        wait_until(lambda: facts(client)["endpoint_trouble"] == "its endpoint cannot be reached")
        told = json.dumps(client.status()) + run("check", site.path).stdout
        with endpoint(port) as server:
            moved = (307, {"Location": f"{server.url}/elsewhere"})
            answers = iter([503, 429, moved, 410] * 3)
            server.answer = lambda request: next(answers, 200)
            wait_until(lambda: facts(client)["acknowledged"] == 20)
        assert (facts(client)["set_aside"], facts(client)["endpoint_trouble"]) == (0, None)
    assert {each.event["n"] for each in server.requests} == set(range(20))
    assert {each.path for each in server.requests} == {"/hidden"}
    told += "\n".join(broker.messages)
    assert "webhook hook: its endpoint cannot be reached: its events wait" in told
    assert [each for each in ("hidden", SECRET[6:], f"localhost:{port}") if each in told] == []


def test_bad_events_become_dead_letters_while_others_pass(tmp_path, server):
    webhook = hook(server.url, max_tries=3, retry_delay="50ms")
    site = Site(tmp_path, webhooks={"hook": webhook}, data_dir="none")
    server.answer = lambda request: request.event.get("status")
    with site.broker(), site.client() as client:
        for status in (400, 500, None, 200):
            client.publish({"status": status, "kind": "any"}, id=str(status))
        wait_until(lambda: facts(client)["set_aside"] == 3)
        tries = Counter(each.headers["webhook-id"] for each in server.requests)
        assert sorted(tries.values()) == [1, 3, 3, 3]
        first, second, third = (r.at for r in server.requests if r.event.get("status") == 400)
        assert second - first >= 0.05
        assert third - second >= 0.2
        server.answer = lambda request: 204
        assert manage(site, "retry", "hook")["retried"] == 3
        wait_until(lambda: facts(client)["acknowledged"] == 4)


def test_an_event_between_its_tries_can_be_seen_and_purged(tmp_path, server):
    site = Site(tmp_path, webhooks={"hook": hook(server.url, retry_delay="1h")}, data_dir="none")
    server.answer = lambda request: 422
    with site.broker() as broker, site.client() as client:
        client.publish({"n": 1})
        wait_until(lambda: "webhook hook: its endpoint answered 422" in "".join(broker.messages))
        wait_until(lambda: facts(client)["waiting"] == 1)
        [event] = manage(site, "peek", "hook")["events"]
        assert (event["attributes"], event["tries"]) == ({"n": 1}, 1)
        assert facts(client)["endpoint_trouble"] is None
        client.publish({"n": 2})
        wait_until(lambda: facts(client)["waiting"] == 2 and facts(client)["endpoint_trouble"])
        told = run("status", "--url", site.urls["a"]).stdout
        assert "webhook hook is failing: its endpoint answered 422" in told
        assert manage(site, "purge", "hook")["purged"] == 2
        wait_until(lambda: facts(client)["waiting"] == 0)


def test_retry_after_is_honoured_and_a_slow_answer_is_a_failure(tmp_path, server):
    webhooks = {
        name: hook(f"{server.url}/{name}", retry_delay="1ms", timeout=timeout)
        for name, timeout in {"seconds": "30s", "date": "30s", "slow": "0.5s"}.items()
    }
    site, seen, end = Site(tmp_path, webhooks=webhooks, data_dir="none"), set(), threading.Event()

    def answer(request):
        if request.path in seen:
            return 200
        seen.add(request.path)
        if request.path == "/slow":
            end.wait(60)
        date = formatdate(time.time() + 2, usegmt=True)
        return 429, {"Retry-After": date if request.path == "/date" else "1"}

    server.answer = answer
    with site.broker() as broker, site.client() as client:
        client.publish({"n": 1})
        for path in ("/seconds", "/date"):
            first, second = server.wait_for(2, path)
            assert second.at - first.at >= 1
        server.wait_for(2, "/slow")
        wait_until(
            lambda: (
                "webhook slow: its endpoint did not answer within 0.5 s" in "".join(broker.messages)
            )
        )
    end.set()


def test_a_crash_loses_no_event_and_a_stop_repeats_none(tmp_path, server):
    site, crashed = Site(tmp_path, webhooks={"hook": hook(server.url)}), threading.Event()
    accepted = set()

    def answer(request):
        if len(accepted) >= 10 and not crashed.is_set():
            crashed.wait(60)
            return None
        accepted.add(request.event["n"])
        return 200

    server.answer = answer
    with site.broker() as broker:
        with site.client() as client:
            client.publish_many({"n": n} for n in range(50))
        server.wait_for(18)
        broker.process.kill()
        broker.finish()
    crashed.set()
    with site.broker() as broker:
        wait_until(lambda: accepted == set(range(50)))
        server.answer = lambda _: wait_until(lambda: "draining" in "".join(broker.messages)) and 200
        with site.client() as client:
            client.publish({"n": 50})
        wait_until(lambda: server.requests[-1].event == {"n": 50})
    with site.broker(), site.client() as client:
        client.publish({"n": 51})
        wait_until(lambda: server.requests[-1].event == {"n": 51})
    assert [each.event["n"] for each in server.requests].count(50) == 1
    assert len({(each.event["n"], each.headers["webhook-id"]) for each in server.requests}) == 52


def test_reloads_start_change_and_stop_it(tmp_path, server):
    site = Site(tmp_path, data_dir="none")
    server.answer = lambda request: (
        (503, {"Retry-After": "9" * 400}) if "old" in request.path else 200
    )
    with site.broker() as broker, site.client(close_timeout=0) as client:
        site.reload(broker, webhooks={"hook": hook(f"{server.url}/old")})
        facts(client)
        client.publish({"n": 1})
        wait_until(lambda: facts(client)["endpoint_trouble"] == "its endpoint answered 503")
        site.reload(broker, webhooks={"hook": hook(f"{server.url}/new", secret=OTHER_SECRET)})
        [request] = server.wait_for(1, "/new")
        Webhook(OTHER_SECRET).verify(request.body, request.headers)
        wait_until(lambda: facts(client)["acknowledged"] == 1)
        site.reload(broker, webhooks={}, queues={"hook": {"broker": "a", "filter": "TRUE"}})
        client.publish({"n": 2})
        event = client.consume("hook").get(30)
        assert event == {"n": 2}
        event.ack()
        wait_until(lambda: facts(client)["acknowledged"] == 2)
        # The consumer is still open, and must get no more.
        site.reload(broker, webhooks={"hook": hook(f"{server.url}/last")}, queues={})
        client.publish({"n": 3})
        server.wait_for(3)
    sent = [(each.path, each.event["n"]) for each in server.requests]
    assert sent == [("/old", 1), ("/new", 1), ("/last", 3)]


def test_a_new_webhook_starts_from_its_reload_and_then_keeps_its_place(tmp_path, server):
    site = Site(tmp_path, [["a", "b"]])
    with site.broker("b"), site.client("b", learn_brokers=False) as far:
        with site.broker() as broker, site.client() as near:
            for client in (near, far):
                client.publish({"n": "old"})
                client.flush()
            with near.subscribe(since=timedelta(hours=1)) as linked:
                assert [linked.get(30)["n"] for _ in "ab"] == ["old", "old"]
            site.reload(broker, webhooks={"hook": hook(server.url)})
            near.publish({"n": "new"})
            wait_until(lambda: facts(near)["acknowledged"])
            broker.wait_for("[a] queue hook: this broker has no record of the webhook")
        far.publish({"n": "meanwhile"})
        far.flush()
        with site.broker():
            wait_until(lambda: server.requests[-1].event == {"n": "meanwhile"})
    assert [each.event["n"] for each in server.requests] == ["new", "meanwhile"]


async def test_a_gateway_that_dials_a_stopped_broker_is_refused(tmp_path):
    cluster = load_cluster(Site(tmp_path, data_dir="none").path)
    async with trio.open_nursery() as nursery:
        broker = await nursery.start(serve, cluster, "a")
        nursery.cancel_scope.cancel()
    with pytest.raises(ConnectionError, match="has stopped"):
        await dialler(broker, insider=True)(broker.address)


def test_certificates_are_checked_and_no_proxy_is_used(tmp_path, server):
    (folder := tmp_path / "endpoint").mkdir()
    owner = Site(folder, tls={"dir": "certs"})
    assert run("certs", owner.path).returncode == 0
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "certs/a.pem", folder / "certs/a.key")
    with endpoint(tls=tls) as secure:
        site = Site(tmp_path, webhooks={"hook": hook(secure.url.replace("http", "https"))})
        with site.broker(), site.client() as client:
            client.publish({"n": 1})
            assert "is not trusted" in wait_until(lambda: facts(client)["endpoint_trouble"])
        assert secure.requests == []
        proxies = dict.fromkeys(("HTTPS_PROXY", "https_proxy", "ALL_PROXY"), server.url)
        env = {**os.environ, **proxies, "no_proxy": "", "SSL_CERT_FILE": str(owner.authority)}
        with forked("broker", site.path, env=env):
            assert secure.wait_for(1)[0].event == {"n": 1}
