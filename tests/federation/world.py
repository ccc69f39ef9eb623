"""Several clusters of real processes, each with its own file and authority."""

import json
import signal
from contextlib import ExitStack
from functools import partial

import contrada
from contrada.operations.certificates.issuing import issue_certificates
from contrada.operations.ports import free_ports
from contrada.protocol import frames, wire
from contrada.topology.cluster_file import load_cluster
from tests.federation.hasty import follow_steps, hasten, prepare_all
from tests.forking import forked
from tests.http.site import Site
from tests.processes import PATIENCE_SECONDS, wait_until

ADMIN = "the-operators-own-token"
OPEN = {"export": "TRUE", "import": "TRUE"}


class World(ExitStack):
    """Each cluster's border broker is `hub`. Its others are linked to that."""

    def __init__(self, folder, peers, *, tls=True, brokers=None, linger=0.05, absence=60):
        """`peers` has each cluster's, and `brokers` further keys or brokers for some clusters."""
        super().__init__()
        self.folder, self.tls, self.peers, self.running = folder, tls, peers, {}
        self.linger, self.absence = linger, absence
        self.settings = {name: {} for name in peers}
        self.brokers = {name: {"hub": {}} | (brokers or {}).get(name, {}) for name in peers}
        everyone = [(name, broker) for name in peers for broker in self.brokers[name]]
        ports = free_ports(len(everyone))
        self.urls = {each: f"127.0.0.1:{port}" for each, port in zip(everyone, ports, strict=True)}
        for name in peers:
            (folder / name).mkdir()
            self.write(name)
            self.step_clock(name, 0)
            if tls:
                issue_certificates(load_cluster(self.path(name)))

    def path(self, name):
        return self.folder / name / "cluster.yaml"

    def certificate(self, name, file="ca.pem"):
        return self.folder / name / "certs" / file

    def border(self, name, toward):
        return self.peers[name].get(toward, {}).get("broker", "hub")

    def write(self, name):
        settings = {
            "cluster": name,
            "brokers": {
                broker: {"address": self.urls[name, broker], "data_dir": broker} | keys
                for broker, keys in self.brokers[name].items()
            },
            "links": [[broker, "hub"] for broker in self.brokers[name] if broker != "hub"],
            "peers": {
                peer: {"broker": "hub", "address": self.urls[peer, self.border(peer, name)]}
                | ({"ca": str(self.certificate(peer))} if self.tls else {})
                | keys
                for peer, keys in self.peers[name].items()
            },
        }
        settings |= self.settings[name]
        if self.tls:
            settings |= {"tls": {"dir": "certs"}, "users": {"ops": {"token": ADMIN, "admin": True}}}
        self.path(name).write_text(json.dumps(settings, indent=1))

    def start(self, *those):
        those = those or list(self.urls)
        for name, broker in those:
            clock = partial(follow_steps, self.folder / name / "step")
            prepare = partial(prepare_all, partial(hasten, self.linger, self.absence), clock)
            command = forked("broker", self.path(name), "--name", broker, prepare=prepare)
            self.running[name, broker] = self.enter_context(command)
        for each in those:
            self.running[each].wait_for("ready")

    def step_clock(self, name, seconds):
        (new := self.folder / name / "new").symlink_to(str(seconds))
        new.replace(self.folder / name / "step")

    def kill(self, name, broker="hub"):
        process = self.running.pop((name, broker)).process
        process.kill()
        process.wait()

    def reload(self, name):
        self.write(name)
        for broker in self.brokers[name]:
            skip = len((running := self.running[name, broker]).messages)
            running.process.send_signal(signal.SIGHUP)
            running.wait_for(f"[{broker}] reloaded", skip)

    def arrange(self, peers):
        """By way of no peers at all, so that the gateways start afresh."""
        for layout in ({name: {} for name in peers}, peers):
            self.peers = layout
            for name in peers:
                self.reload(name)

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


def site_at(address):
    """For asking a broker that runs already."""
    site = Site.__new__(Site)
    site.port, site.authority = int(address.rpartition(":")[2]), None
    return site


def ask_over(sock, reader, unread, frame, until=frames.Goodbye | frames.Welcome):
    sock.sendall(wire.encode(frame))
    while True:
        while not unread:
            if not (data := sock.recv(65536)):
                raise ConnectionError
            unread.extend(reader.feed(data))
        if isinstance(answer := unread.pop(0), until):
            return answer


def read(subscription, count, attribute="n"):
    return [subscription.get(timeout=PATIENCE_SECONDS)[attribute] for _ in range(count)]
