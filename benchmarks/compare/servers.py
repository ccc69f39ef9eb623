"""Starting each system's brokers on free loopback ports, and finding which are installed."""

import asyncio
import importlib.util
import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.compare.clients.libraries import add_replicated_stream
from contrada.operations.ports import free_ports
from tests.processes import IN_MEMORY, Brokers, wait_until

ACTIVEMQ_HOME = Path(os.environ.get("ACTIVEMQ_HOME", "/usr/share/activemq"))

# Both would otherwise drop what a subscriber has not yet read of a burst.
NATS_CONFIG = """
listen: 127.0.0.1:{port}
max_payload: 8MB
max_pending: 2GB
write_deadline: "60s"
ping_interval: "1h"
"""
JETSTREAM_CONFIG = NATS_CONFIG + 'jetstream {{ store_dir: "{folder}" }}'
SYNCED_JETSTREAM_CONFIG = (
    NATS_CONFIG + 'jetstream {{ store_dir: "{folder}", sync_interval: always }}'
)
JETSTREAM_CLUSTER_CONFIG = """
server_name: n{number}
cluster {{{{ name: bench, listen: 127.0.0.1:{port}, routes: [{routes}] }}}}
"""
REPLICAS = 3
FIRST_NATS_TO_SYNC = (2, 10)
MOSQUITTO_CONFIG = """
listener {port} 127.0.0.1
allow_anonymous true
max_queued_messages 0
"""
ACTIVEMQ_CONFIG = """
<beans xmlns="http://www.springframework.org/schema/beans"
  xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans
    http://www.springframework.org/schema/beans/spring-beans-2.0.xsd
    http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="bench" useJmx="false"
    persistent="false" advisorySupport="false" enableStatistics="false">
    <transportConnectors>
      <transportConnector uri="tcp://127.0.0.1:{port}"/>
    </transportConnectors>
  </broker>
</beans>
"""


class NotInstalledError(Exception):
    """Its message says how to get what is missing."""


@dataclass
class Server:
    """One broker, or a chain with the publisher at its first and subscribers at its last."""

    ports: list[int]
    processes: list[psutil.Process]
    logs: list[list[str]] = field(default_factory=list)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def memory_bytes(self) -> int:
        return max(process.memory_info().rss for process in self.processes)

    def wait_until_idle(self) -> None:
        def is_idle() -> bool:
            before = self.cpu_seconds()
            time.sleep(0.2)
            return self.cpu_seconds() - before < 0.05

        wait_until(is_idle)


def find_program(name: str, package: str) -> str:
    # Debian puts servers in /usr/sbin, which is not on a user's path.
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    raise NotInstalledError(f"`apt-get install {package}`")


def require_module(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise NotInstalledError("`pip install '.[bench]'`")


@contextmanager
def contrada(length: int = 1, disk: Path | None = None, **more) -> Iterator[Server]:
    """On a `disk` it has the default settings, and otherwise `data_dir: none`."""
    names = [f"b{number}" for number in range(length)]
    settings = {name: ({} if disk else IN_MEMORY) | more for name in names}
    with (
        tempfile.TemporaryDirectory(dir=disk) as folder,
        Brokers(folder, list(itertools.pairwise(names)), settings) as brokers,
    ):
        brokers.start()
        yield Server(
            [int(brokers.urls[name].rpartition(":")[2]) for name in names],
            [psutil.Process(brokers.running[name].process.pid) for name in names],
            [brokers.running[name].messages for name in names],
        )
        # An orderly stop would first withdraw every filter.
        for name in names:
            brokers.kill(name)


@contextmanager
def mirrored_contrada(mirrors: int, disk: Path) -> Iterator[Server]:
    """Publisher and subscriber are both at the origin, as they are with one broker."""
    names = [f"m{number}" for number in range(mirrors)]
    links, settings = [("origin", name) for name in names], {"origin": {"mirrors": names}}
    with (
        tempfile.TemporaryDirectory(dir=disk) as folder,
        Brokers(folder, links, settings) as brokers,
    ):
        brokers.start()
        wait_until(
            lambda: all(
                m["state"] == "in sync" for m in brokers.status("origin")["mirrors"].values()
            )
        )
        yield Server(
            [int(brokers.urls["origin"].rpartition(":")[2])],
            [psutil.Process(each.process.pid) for each in brokers.running.values()],
        )


@contextmanager
def contrada_for_mqtt() -> Iterator[Server]:
    require_module("paho")
    with (
        tempfile.TemporaryDirectory() as folder,
        Brokers(folder, [], {"b0": {"mqtt": "127.0.0.1:0", **IN_MEMORY}}) as brokers,
    ):
        brokers.start()
        broker = brokers.running["b0"]
        port = int(broker.wait_for("[b0] MQTT at").rpartition(":")[2])
        yield Server([port], [psutil.Process(broker.process.pid)], [broker.messages])


def nats(settings: str = ""):
    require_module("nats")
    return _peer(
        [find_program("nats-server", "nats-server"), "-c", "{config}"], NATS_CONFIG + settings
    )


def jetstream(disk: Path, is_synced: bool, more_config: str = ""):
    """By default it acknowledges an event before it syncs it."""
    require_module("nats")
    program = find_program("nats-server", "nats-server")
    version = re.findall(rb"\d+", subprocess.check_output([program, "--version"]))
    if is_synced and tuple(map(int, version[:2])) < FIRST_NATS_TO_SYNC:
        raise NotInstalledError("nats-server 2.10 or later on the PATH")
    config = SYNCED_JETSTREAM_CONFIG if is_synced else JETSTREAM_CONFIG
    return _peer([program, "-c", "{config}"], config + more_config, disk)


@contextmanager
def replicated_jetstream(disk: Path) -> Iterator[Server]:
    """Clients are given the server that leads the stream, which spares them a hop."""
    ports = free_ports(REPLICAS)
    routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports)
    with ExitStack() as stack:
        configs = (
            JETSTREAM_CLUSTER_CONFIG.format(number=number, port=port, routes=routes)
            for number, port in enumerate(ports)
        )
        servers = [stack.enter_context(jetstream(disk, False, each)) for each in configs]
        leader = asyncio.run(add_replicated_stream(servers[0].ports[0], REPLICAS))
        processes = [process for each in servers for process in each.processes]
        yield Server(servers[int(leader.removeprefix("n"))].ports, processes)


def mosquitto(settings: str = ""):
    require_module("paho")
    return _peer(
        [find_program("mosquitto", "mosquitto"), "-c", "{config}"], MOSQUITTO_CONFIG + settings
    )


def activemq(protocol="tcp"):
    jar = ACTIVEMQ_HOME / "bin" / "activemq.jar"
    if not jar.exists():
        raise NotInstalledError("`apt-get install activemq default-jdk-headless`")
    find_program("javac", "default-jdk-headless")
    command = [
        find_program("java", "default-jdk-headless"),
        "-Dactivemq.idgenerator.hostname=localhost",
        "-Dactivemq.idgenerator.localport={port}",
        f"-Dactivemq.home={ACTIVEMQ_HOME}",
        "-Dactivemq.base={folder}",
        *("-jar", str(jar), "start", "xbean:file:{config}"),
    ]
    return _peer(command, ACTIVEMQ_CONFIG.replace("tcp://", f"{protocol}://"))


@contextmanager
def _peer(command: list[str], config_text: str, disk: Path | None = None) -> Iterator[Server]:
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(dir=disk) as folder, Path(folder, "log").open("w") as log:
        config = Path(folder, "config.xml" if "<beans" in config_text else "config")
        config.write_text(config_text.format(port=port, folder=folder).lstrip())
        command = [part.format(port=port, folder=folder, config=config) for part in command]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:

            def is_listening() -> bool:
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} ended:\n{Path(log.name).read_text()}")
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            try:
                wait_until(is_listening)
                yield Server([port], [psutil.Process(process.pid)])
            finally:
                process.kill()
