"""Several clusters of real processes, each with its own file and authority."""

import json
import signal
from contextlib import ExitStack

import contrada
from contrada.operations.certificates import issue_certificates
from contrada.operations.ports import free_ports
from contrada.topology.cluster_file import load_cluster
from tests.processes import PATIENCE_SECONDS, Running, wait_until

ADMIN = "the-operators-own-token"
OPEN = {"export": "TRUE", "import": "TRUE"}


class World(ExitStack):
    """Each cluster's border broker is `hub`. Its others are linked to that."""

    def __init__(self, folder, peers, *, tls=True, brokers=None):
        """`peers` has each cluster's, and `brokers` further keys or brokers for some clusters."""
        super().__init__()
        self.folder, self.tls, self.peers, self.running = folder, tls, peers, {}
        self.brokers = {name: {"hub": {}} | (brokers or {}).get(name, {}) for name in peers}
        everyone = [(name, broker) for name in peers for broker in self.brokers[name]]
        ports = free_ports(len(everyone))
        self.urls = {each: f"127.0.0.1:{port}" for each, port in zip(everyone, ports, strict=True)}
        for name in peers:
            (folder / name).mkdir()
            self.write(name)
            if tls:
                issue_certificates(load_cluster(self.path(name)))

    def path(self, name):
        return self.folder / name / "cluster.yaml"

    def certificate(self, name, file="ca.pem"):
        return self.folder / name / "certs" / file

    def write(self, name):
        settings = {
            "cluster": name,
            "brokers": {
                broker: {"address": self.urls[name, broker], "data_dir": broker} | keys
                for broker, keys in self.brokers[name].items()
            },
            "links": [[broker, "hub"] for broker in self.brokers[name] if broker != "hub"],
            "peers": {
                peer: {"broker": "hub", "address": self.urls[peer, "hub"]}
                | ({"ca": str(self.certificate(peer))} if self.tls else {})
                | keys
                for peer, keys in self.peers[name].items()
            },
        }
        if self.tls:
            settings |= {"tls": {"dir": "certs"}, "users": {"ops": {"token": ADMIN, "admin": True}}}
        self.path(name).write_text(json.dumps(settings, indent=1))

    def start(self, *those):
        those = those or list(self.urls)
        for name, broker in those:
            command = Running("broker", self.path(name), "--name", broker)
            self.running[name, broker] = self.enter_context(command)
        for each in those:
            self.running[each].wait_for("ready")

    def kill(self, name, broker="hub"):
        process = self.running.pop((name, broker)).process
        process.kill()
        process.wait()

    def reload(self, name):
        self.write(name)
        skip = len((hub := self.running[name, "hub"]).messages)
        hub.process.send_signal(signal.SIGHUP)
        hub.wait_for("[hub] reloaded", skip)

    def connect(self, name, broker="hub", **options):
        if self.tls:
            options |= {"tls": self.certificate(name), "token": ADMIN}
        return contrada.connect_sync(self.urls[name, broker], **options)

    def status(self, name):
        with self.connect(name) as client:
            return client.status()["brokers"]["hub"]["peers"]

    def wait_for(self, name, peer, **facts):
        """Until the border of `name` says all this of the peer."""
        wait_until(lambda: facts.items() <= self.status(name).get(peer, {}).items())

    def wait_until_connected(self):
        for name, peers in self.peers.items():
            for peer, keys in peers.items():
                if "import" in keys:
                    self.wait_for(name, peer, state="connected")


def read(subscription, count, attribute="n"):
    return [subscription.get(timeout=PATIENCE_SECONDS)[attribute] for _ in range(count)]
