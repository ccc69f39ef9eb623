"""One file on three hosts, which are network namespaces joined only to each other."""

import json
import secrets
import subprocess
from contextlib import ExitStack

import pytest

from tests.operations.site import ADMIN_TOKEN, SECURE, Site
from tests.processes import COMMAND, PATIENCE_SECONDS, Running, wait_until

ADDRESSES = {"hub": "10.77.0.1", "east": "10.77.0.2", "west": "10.77.0.3"}
BATCH = 300


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True, timeout=PATIENCE_SECONDS)


class Hosts(ExitStack):
    def __init__(self):
        super().__init__()
        self._spaces = {name: f"contrada-{secrets.token_hex(4)}-{name}" for name in ADDRESSES}

    def create(self):
        for space in self._spaces.values():
            ip("netns", "add", space)
            self.callback(ip, "netns", "delete", space)
            ip("-n", space, "link", "set", "lo", "up")
        for edge in ("east", "west"):
            far_end = ("peer", "name", "hub", "netns", self._spaces[edge])
            ip("-n", self._spaces["hub"], "link", "add", edge, "type", "veth", *far_end)
            for near, far in (("hub", edge), (edge, "hub")):
                ends = (ADDRESSES[near], "peer", ADDRESSES[far])
                ip("-n", self._spaces[near], "address", "add", *ends, "dev", far)
                self.set_cable(near, far, "up")

    def set_cable(self, host, toward, state):
        ip("-n", self._spaces[host], "link", "set", toward, state)

    def run(self, host, *arguments):
        return Running(*arguments, command=("ip", "netns", "exec", self._spaces[host], *COMMAND))


@pytest.fixture
def hosts():
    with Hosts() as hosts:
        try:
            hosts.create()
        except FileNotFoundError:
            pytest.skip("it needs the ip command, from iproute2")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces are not permitted: {error.stderr.decode().strip()}")
        yield hosts


def test_a_tls_cluster_on_three_hosts_loses_nothing_in_a_partition(hosts, tmp_path):
    links = [{"between": [edge, "hub"], "heartbeat": "300ms"} for edge in ("east", "west")]
    with Site(tmp_path, **SECURE, links=links) as site:
        for name, address in ADDRESSES.items():
            site.add(name, address=f"{address}:7470")
        site.save()
        ups = {name: site.enter_context(hosts.run(name, "up", site.path)) for name in ADDRESSES}
        for up in ups.values():
            up.wait_for("ready")
            assert sum("is not on this host" in line for line in up.messages) == 2
            assert "whoever can reach" not in "".join(up.messages)

        def client(host, command, *arguments):
            flags = ("--url", site.urls[host], "--ca", site.certs / "ca.pem")
            running = hosts.run(host, command, *flags, "--token", ADMIN_TOKEN, *arguments)
            return site.enter_context(running)

        def sees_all(host):
            status = client(host, "status", "--json")
            return json.load(status.process.stdout)["brokers"].keys() == ADDRESSES.keys()

        wait_until(lambda: sees_all("east") and sees_all("west"))
        # Each side of the partition publishes, and each reads both.
        subscribers = [client(edge, "sub") for edge in ("east", "west")]
        for subscriber in subscribers:
            subscriber.wait_for("subscribed")
        publishers = {edge: client(edge, "pub", "--file", "-") for edge in ("east", "west")}

        def publish(numbers):
            for edge, publisher in publishers.items():
                lines = (json.dumps({"from": edge, "n": n}) + "\n" for n in numbers)
                publisher.process.stdin.writelines(lines)
                publisher.process.stdin.flush()

        def expect(numbers):
            for subscriber in subscribers:
                got = [json.loads(subscriber.process.stdout.readline()) for _ in [*numbers] * 2]
                for edge in publishers:
                    assert [event["n"] for event in got if event["from"] == edge] == [*numbers]

        publish(range(BATCH))
        expect(range(BATCH))
        seen = {name: len(up.messages) for name, up in ups.items()}
        hosts.set_cable("hub", "west", "down")
        # Some go into a connection that is dead but not known to be, and some into none.
        publish(range(BATCH, 2 * BATCH))
        ups["hub"].wait_for("[hub] the link to west is down", skip=seen["hub"])
        ups["west"].wait_for("[west] the link to hub is down", skip=seen["west"])
        publish(range(2 * BATCH, 3 * BATCH))
        hosts.set_cable("hub", "west", "up")
        expect(range(BATCH, 3 * BATCH))
        publish([3 * BATCH])
        expect([3 * BATCH])
        for subscriber in subscribers:
            assert not [line for line in subscriber.messages if line.startswith("warning")]


def test_an_insecure_broker_says_what_it_exposes(hosts, tmp_path):
    with Site(tmp_path, insecure=True) as site:
        site.add("hub", address=f"{ADDRESSES['hub']}:7470")
        site.save()
        with hosts.run("hub", "broker", site.path) as broker:
            assert " WARNING " in broker.wait_for(f"[hub] whoever can reach {site.urls['hub']}")
            broker.wait_for("ready")
