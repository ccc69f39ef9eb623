"""mDNS on a network of three hosts, which are network namespaces on a switch of their own."""

import json
import secrets
import subprocess
from contextlib import ExitStack

import pytest

from tests.operations.test_namespaces import ip
from tests.processes import COMMAND, Running, wait_until

HOSTS = {"hub": "10.78.0.1", "east": "10.78.0.2", "west": "10.78.0.3"}


class Network(ExitStack):
    def create(self):
        self._prefix = f"contrada-{secrets.token_hex(4)}-"
        for space in ("switch", *HOSTS):
            ip("netns", "add", self._prefix + space)
            self.callback(ip, "netns", "delete", self._prefix + space)
            self._ip(space, "link set lo up")
        self._ip("switch", "link add lan up type bridge mcast_snooping 0")
        for host, address in HOSTS.items():
            self._ip("switch", f"link add {host} up type veth peer lan netns {self._prefix}{host}")
            self._ip(host, f"address add {address}/24 dev lan")
            self._ip(host, "link set lan up")

    def _ip(self, space, command):
        ip("-n", self._prefix + space, *command.split())

    def plug_in(self, host):
        self._ip("switch", f"link set {host} master lan")

    def run(self, host, *arguments):
        command = ("ip", "netns", "exec", self._prefix + host, *COMMAND)
        return self.enter_context(Running(*arguments, command=command))

    def broker(self, host, *options):
        return self.run(host, "broker", "--discover", "--name", host, *options)

    def seen_from(self, host):
        return json.load(self.run(host, "status", "--discover", "--json").process.stdout)["brokers"]


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Network() as network:
        try:
            network.create()
        except FileNotFoundError:
            pytest.skip("it needs the ip command, from iproute2")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces are not permitted: {error.stderr.decode().strip()}")
        yield network


def test_brokers_with_no_file_begin_apart_and_become_one_cluster(network):
    hub, west = network.broker("hub", "--insecure"), network.broker("west", "--insecure")
    with pytest.raises(AssertionError, match="no broker is announced on this network"):
        network.broker("east").wait_for("ready")
    for each in (hub, west):
        each.wait_for("ready")
    for host in HOSTS:
        network.plug_in(host)
    hub.wait_for("[hub] connected to west")
    network.broker("east").wait_for("ready")
    wait_until(lambda: network.seen_from("east").keys() == HOSTS.keys())
