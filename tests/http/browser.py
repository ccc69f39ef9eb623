"""Headless Chromium and Firefox, kept off the network. Each trusts one certificate authority."""

import itertools
import json
import os
import shutil
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import websocket
from selenium import webdriver

from tests.processes import PATIENCE_SECONDS, Running

# The dashboard pauses for a second between requests.
_POLL_OFTEN = """() => {
  const wait = setTimeout;
  window.setTimeout = (then, delay) => wait(then, delay === 1000 ? 200 : delay);
}"""
_CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-sync",
    "--force-prefers-reduced-motion",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "ui.prefersReducedMotion": 1,
    # These only make it start sooner.
    "browser.newtabpage.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}


def program(name, package):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return path or pytest.skip(f"needs {name}: apt-get install {package}")


def _trust(authority, folder):
    """Both browsers keep their authorities in an NSS database."""
    folder.mkdir(parents=True)
    certutil = [program("certutil", "libnss3-tools"), "-d", f"sql:{folder}"]
    subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    subprocess.run([*certutil, "-A", "-n", "contrada", "-t", "C,,", "-i", authority], check=True)


def _at_home(home):
    return {k: v for k, v in os.environ.items() if not k.startswith("XDG_")} | {"HOME": str(home)}


class Chromium(webdriver.Chrome):
    def perform(self, source):
        """One device's actions, as the WebDriver standard writes them."""
        self.execute("actions", {"actions": [source]})

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def take_errors(self):
        """Exceptions and breaches of the security policy, but not refused requests."""
        log = self.get_log("browser")
        return [e["message"] for e in log if e["level"] == "SEVERE" and e["source"] != "network"]


@contextmanager
def open_chromium(home, authority):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in _CHROMIUM_FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    _trust(authority, home / ".pki" / "nssdb")
    service = webdriver.ChromeService(
        program("chromedriver", "chromium-driver"), env=_at_home(home)
    )
    with Chromium(options, service) as browser:
        script = {"source": f"({_POLL_OFTEN})()"}
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", script)
        yield browser


class Firefox:
    """As much of `Chromium` as a `Page` needs. Firefox speaks WebDriver BiDi with no driver."""

    def __init__(self, socket):
        self._socket, self._numbers, self._errors = socket, itertools.count(), []
        self._ask("session.new", capabilities={})
        self._ask("session.subscribe", events=["log.entryAdded"])
        self._ask("script.addPreloadScript", functionDeclaration=_POLL_OFTEN)
        self._tab = {"context": self._ask("browsingContext.create", type="tab")["context"]}

    def _ask(self, method, **params):
        self._socket.send(
            json.dumps({"id": next(self._numbers), "method": method, "params": params})
        )
        while (message := json.loads(self._socket.recv()))["type"] == "event":
            if message["params"]["level"] == "error":
                self._errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def get(self, url):
        self._ask("browsingContext.navigate", **self._tab, url=url, wait="complete")

    def execute_script(self, script, *arguments):
        call = f"(async function () {{ {script} }})(...{json.dumps(arguments)})"
        expression = f"{call}.then(value => JSON.stringify(value ?? null))"
        answer = self._ask(
            "script.evaluate", expression=expression, target=self._tab, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def perform(self, source):
        self._ask("input.performActions", **self._tab, actions=[source])

    def resize(self, width, height):
        size = {"width": width, "height": height}
        self._ask("browsingContext.setViewport", **self._tab, viewport=size)

    def take_errors(self):
        errors, self._errors = self._errors, []
        return errors


@contextmanager
def open_firefox(home, authority):
    command = [program("firefox-esr", "firefox-esr"), "--headless", "--no-remote"]
    _trust(authority, profile := home / "profile")
    lines = [f'user_pref("{k}", {json.dumps(v)});\n' for k, v in _FIREFOX_PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    options = ("--profile", profile, "--remote-debugging-port", 0)
    with Running(*options, command=command, env=_at_home(home), stdout=subprocess.DEVNULL) as it:
        url = it.wait_for("WebDriver BiDi listening on").split()[-1]
        dial = {"suppress_origin": True, "http_no_proxy": ["*"]}
        with closing(websocket.create_connection(f"{url}/session", PATIENCE_SECONDS, **dial)) as ws:
            yield Firefox(ws)


class _Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def blank_page():
    """The origin of another site."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Blank) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
