"""Real brokers, of which `a` has an HTTP address."""

import json
import signal
import socket
import ssl
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection

import contrada
from contrada.operations.ports import free_ports
from tests.forking import forked
from tests.processes import PATIENCE_SECONDS, wait_until

USERS = {
    "operator": {"token": "operator-0123456789", "admin": True},
    "analyst": {"token": "analyst-ключ-0123456789", "subscribe": "region = 'east'"},
}
OPERATOR, ANALYST = (user["token"] for user in USERS.values())


class Site:
    def __init__(self, directory, links=(), own=None, **settings):
        pairs = [link["between"] if isinstance(link, dict) else link for link in links]
        names = list(dict.fromkeys(["a", *(name for pair in pairs for name in pair)]))
        self.port, *ports = free_ports(len(names) + 1)
        self.urls = {name: f"127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}
        brokers = {name: {"address": url} for name, url in self.urls.items()}
        brokers["a"] |= {"http": f"127.0.0.1:{self.port}", **(own or {})}
        self.settings = {"cluster": "test", "brokers": brokers, "links": list(links), **settings}
        self.path = directory / "cluster.yaml"
        self.authority = directory / tls["dir"] / "ca.pem" if (tls := settings.get("tls")) else None
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}/"
        self.write()

    def write(self, **changes):
        self.settings |= changes
        self.path.write_text(json.dumps(self.settings, ensure_ascii=False), encoding="utf-8")

    @contextmanager
    def broker(self, name="a", prepare=None):
        with forked("broker", self.path, "--name", name, prepare=prepare) as running:
            running.wait_for("ready")
            yield running

    def reload(self, running, **changes):
        before = len(running.messages)
        self.write(**changes)
        running.process.send_signal(signal.SIGHUP)
        wait_until(lambda: any("reloaded" in line for line in running.messages[before:]))

    def client(self, broker="a", **options):
        return contrada.connect_sync(self.urls[broker], **options)

    def dial(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS)

    @contextmanager
    def open(self, path, body=None, token=None, headers=(), method=None):
        """A POST if it has a body, which is bytes or else becomes JSON."""
        if self.authority:
            context = ssl.create_default_context(cafile=self.authority)
            connection = HTTPSConnection("127.0.0.1", self.port, context=context)
        else:
            connection = HTTPConnection("127.0.0.1", self.port)
        connection.timeout = PATIENCE_SECONDS
        sent = {} if body is None else {"Content-Type": "application/json"}
        if token:
            sent["Authorization"] = f"Bearer {token}".encode()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(connection):
            method = method or ("GET" if body is None else "POST")
            connection.request(method, path, data, sent | dict(headers))
            with connection.getresponse() as response:
                yield response

    def ask(self, *arguments, **options):
        with self.open(*arguments, **options) as response:
            return response.status, response.read().decode()

    @contextmanager
    def watch(self, filter, token=None):
        """The updates, from when the subscription is in force."""
        with self.open("/dashboard/watch", {"filter": filter}, token) as response:
            assert response.status == 200, response.read()
            yield map(json.loads, response)
