"""The dashboard as it is deployed: in each browser over HTTPS, and behind nginx under a path."""

import json
import socket
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from selenium.common import WebDriverException
from selenium.webdriver import Keys

from contrada.operations.ports import free_ports
from tests.forking import run
from tests.http.browser import program
from tests.http.site import OPERATOR, USERS, Site
from tests.manual.pages import ROOT, snippets
from tests.processes import PATIENCE_SECONDS, Running, wait_until

NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server { listen 127.0.0.1:%d; %s }
}
"""
SAY_HELLO = """
const socket = new WebSocket(`ws${location.href.slice(4)}events`);
socket.onopen = () => socket.send(JSON.stringify({type: "hello"}));
return new Promise((done) => { socket.onmessage = socket.onclose = (e) => done(e.data); });
"""


@pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)
def test_over_https_rows_hold_still_and_are_one_tab_stop(page, tmp_path, trusted):
    def publish(*numbers):
        client.publish_many({"n": n} for n in numbers)
        page.wait_for("#watch-tally", f"Watching: {numbers[-1] + 1} events matched")

    def shown():
        return list(map(int, page.each("#events .value")))

    def focus():
        return page.each(":focus", "e.dataset.explain ?? e.id")

    site = Site(tmp_path, tls=trusted, users=USERS)
    with site.broker(), site.client(tls=site.authority, token=OPERATOR) as client:
        page.visit(site.url)
        page.enter("#token", OPERATOR)
        page.wait_for("#map .broker", "a")
        page.enter("#filter", "n >= 0")
        page.wait_for("#watch-tally", "Watching")
        publish(0, 1, 2)

        page.hover("#events li:nth-child(2) button")
        publish(3, 4)
        assert shown() == [2, 1, 0]
        assert page.each("#watch-held", "getComputedStyle(e).visibility") == ["visible"]
        page.click()
        page.wait_for("#explanation", "reaches dashboard (operator)")
        assert page.each("#event", "e.value") == ['{"n": 1}']
        page.point_at(0, 0)
        wait_until(lambda: shown() == [4, 3, 2, 1, 0])

        page.each("#stop", "e.focus()")
        publish(5)
        page.press(Keys.TAB, Keys.DOWN)
        publish(6)
        assert (focus(), shown()[0]) == (['{"n": 4}'], 5)
        page.press(Keys.TAB)
        assert focus() == ["details"]
        wait_until(lambda: shown()[0] == 6)


def test_the_browser_trusts_no_other_authority(browser, tmp_path):
    site = Site(tmp_path, tls={"dir": "certs"})
    assert run("certs", site.path).returncode == 0
    with site.broker():
        with suppress(WebDriverException):
            browser.get(site.url)
        assert "ERR_CERT_AUTHORITY_INVALID" in browser.page_source


@contextmanager
def nginx(folder, site):
    """With the manual's configuration. Gives the dashboard's URL."""
    [location], [port] = snippets(ROOT / "docs" / "http.md", "nginx"), free_ports(1)
    (folder / "nginx.conf").write_text(NGINX % (port, location.replace("8470", str(site.port))))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [program("nginx", "nginx-light")]
    with Running("-p", folder, "-c", "nginx.conf", "-e", "stderr", command=command):
        wait_until(is_listening)
        yield f"http://127.0.0.1:{port}/contrada/"


def test_behind_a_proxy_under_a_path_a_watch_outlasts_a_restart(page, tmp_path):
    def post(event):
        request = Request(f"{url}events", json.dumps(event).encode(), method="POST")
        request.add_header("Content-Type", "application/json")
        build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS).close()

    site = Site(tmp_path)
    with nginx(tmp_path, site) as url:
        with site.broker():
            page.visit(url.removesuffix("/"))
            page.wait_for("#map .broker", "a")
            page.enter("#filter", "n > 0")
            page.wait_for("#watch-tally", "Watching")
            post({"n": 1})
            page.click("#events button")
            page.wait_for("#explanation", "reaches dashboard")
            assert json.loads(page.browser.execute_script(SAY_HELLO))["type"] == "welcome"
            script = "return performance.getEntriesByType('resource').map(e => e.name)"
            assert all(each.startswith(url) for each in page.browser.execute_script(script))
        page.wait_for("#outage", "Not live")
        page.wait_for("#watch-tally", "Reconnecting")
        page.point_at(0, 0)
        with site.broker():
            page.wait_for("#watch-tally", "Watching: 1 event matched, 1 gap")
            post({"n": 2, "text": "x" * 2_000_000})
            page.wait_for("#events", "n=2")
