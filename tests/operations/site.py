"""A cluster file that a test keeps changing, and the brokers that run by it."""

import json
import signal
from contextlib import ExitStack

import contrada
from contrada.operations.certificates.issuing import issue_certificates
from contrada.operations.ports import free_ports
from contrada.operations.service.readiness import what_is_awaited
from contrada.topology.cluster_file import load_cluster
from tests.forking import forked
from tests.processes import Running, wait_until

ADMIN_TOKEN = "the-admin-token-0123456789"
WORKER_TOKEN = "the-worker-token-0123456789"
USERS = {"admin": {"token": ADMIN_TOKEN, "admin": True}, "worker": {"token": WORKER_TOKEN}}
SECURE = {"tls": {"dir": "certs"}, "users": USERS}


class Site(ExitStack):
    """Change `settings`, and then `save`."""

    def __init__(self, folder, **settings):
        super().__init__()
        self.path = folder / "cluster.yaml"
        self.certs = folder / "certs"
        self.settings = json.loads(json.dumps({"brokers": {}, "links": [], **settings}))
        self.urls = {}
        self.running = {}

    def add(self, name, *dials, **keys):
        while (url := f"127.0.0.1:{free_ports(1)[0]}") in self.urls.values():
            pass
        self.settings["brokers"][name] = {"address": url, **keys}
        self.settings["links"] += [[name, other] for other in dials]
        self.urls[name] = self.settings["brokers"][name]["address"]

    def remove(self, name):
        del self.settings["brokers"][name]
        self.settings["links"] = [link for link in self.settings["links"] if name not in link]

    def save(self, **certificate_options):
        """Also issues the certificates that are missing. Returns the file's digest."""
        self.path.write_text(json.dumps(self.settings, indent=1))
        cluster = load_cluster(self.path)
        if cluster.tls:
            issue_certificates(cluster, **certificate_options)
        return cluster.digest

    def options(self, token=ADMIN_TOKEN):
        return {"tls": "tls" in self.settings and self.certs / "ca.pem", "token": token}

    def status(self, name):
        with contrada.connect_sync(self.urls[name], **self.options()) as client:
            return client.status()["brokers"]

    def wait_until_linked(self, *names):
        wait_until(lambda: not what_is_awaited(self.status(names[0]), names, names))

    def start(self, *names):
        for name in names:
            self.running[name] = self.enter_context(forked("broker", self.path, "--name", name))
        for name in names:
            self.running[name].wait_for("ready")
        self.wait_until_linked(*self.running)

    def up(self, *arguments, **options):
        up = self.enter_context(Running("up", self.path, *arguments, **options))
        up.wait_for("ready")
        return up

    def stop(self, name):
        broker = self.running.pop(name)
        broker.process.terminate()
        assert broker.finish() == 0
        assert not [line for line in broker.messages if "drain_timeout" in line]

    def reload(self, *names):
        for name in names or self.running:
            assert "reloaded" in hang_up(self.running[name], f"[{name}] reload")


def hang_up(running, answer):
    """Send SIGHUP, and return the next line that starts with `answer`."""
    seen = len(running.messages)
    running.process.send_signal(signal.SIGHUP)
    return running.wait_for(answer, skip=seen)
