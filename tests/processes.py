"""Running the `contrada` command for real, on free loopback ports."""

import json
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

import contrada
from contrada.operations.ports import free_ports
from contrada.operations.service.readiness import what_is_awaited

COMMAND = (sys.executable, "-m", "contrada")
PATIENCE_SECONDS = 60
IN_MEMORY = {"data_dir": "none"}
LOG_PREFIX = re.compile(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (INFO|WARNING|ERROR) ")


def run(*arguments, timeout=PATIENCE_SECONDS, **options):
    """Run a command to its end. Whatever else happens, it must not print a traceback."""
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        **options,
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result


def wait_until(condition):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} never came true"
        time.sleep(0.02)
    return result


def has_ended(process):
    """Of a `psutil.Process` that need not be our child."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Running:
    """A command in the background. Leaving the block ends it."""

    def __init__(self, *arguments, stdout=subprocess.PIPE, command=COMMAND, env=None, popen=None):
        self.process = (popen or subprocess.Popen)(
            [*command, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env=env,
        )
        self.messages = []
        """The lines of standard error so far."""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        for line in self.process.stderr:
            self.messages.append(line.rstrip("\n"))

    def wait_for(self, start, skip=0):
        """Wait for a line of standard error that starts so, and return it.

        A log's time and level do not count, nor do the first `skip` lines.
        """

        def find():
            is_over = not self._listener.is_alive()
            lines = self.messages[skip:]
            found = next((x for x in lines if LOG_PREFIX.sub("", x).startswith(start)), None)
            assert found or not is_over, f"it ended without saying {start!r}: {self.messages}"
            return found

        return wait_until(find)

    def finish(self):
        """Wait for the end, and return the exit code."""
        code = self.process.wait(PATIENCE_SECONDS)
        self._listener.join(PATIENCE_SECONDS)
        assert not any("Traceback" in line for line in self.messages), "\n".join(self.messages)
        return code

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.terminate()
            self.process.send_signal(signal.SIGCONT)
            try:
                self.finish()
            finally:
                self.process.kill()


@dataclass
class RunningCluster:
    up: Running
    urls: dict[str, str]


def write_cluster(directory, links, settings=None):
    """Write a cluster file, and return it and its URLs.

    A link is (dialler, listener), with perhaps a cost or a map of keys. `settings` has further keys
    for some brokers.
    """
    settings = settings or {}
    names = list(dict.fromkeys([*(name for link in links for name in link[:2]), *settings]))
    ports = free_ports(len(names))
    urls = {name: f"127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}
    brokers = {name: {"address": url, **settings.get(name, {})} for name, url in urls.items()}
    entries = [_link(*link) for link in links]
    path = Path(directory, "cluster.yaml")
    path.write_text(json.dumps({"cluster": "test", "brokers": brokers, "links": entries}, indent=1))
    return path, urls


def _link(dialler, listener, keys=1):
    return {"between": [dialler, listener], **(keys if isinstance(keys, dict) else {"cost": keys})}


class Brokers(ExitStack):
    """A cluster with no supervisor, so that what is killed stays dead until it is started."""

    def __init__(self, directory, links, settings=None, launch=Running):
        super().__init__()
        self._launch = launch
        self.path, self.urls = write_cluster(directory, links, settings)
        self.running = {}

    def start(self, *names):
        """Start these brokers, or all, and wait until all that run have agreed on a tree."""
        names = names or self.urls
        for name in names:
            self.running[name] = self.enter_context(
                self._launch("broker", self.path, "--name", name)
            )
        for name in names:
            self.running[name].wait_for("ready")
        self.wait_until_linked()

    def wait_until_linked(self):
        names = list(self.running)
        with contrada.connect_sync(self.urls[names[0]]) as client:
            wait_until(lambda: not what_is_awaited(client.status()["brokers"], names, names))

    def status(self, name):
        with contrada.connect_sync(self.urls[name]) as client:
            return client.status()["brokers"][name]

    def signal(self, name, number):
        self.running[name].process.send_signal(number)

    def kill(self, name):
        process = self.running.pop(name).process
        process.kill()
        process.wait()


@contextmanager
def cluster_up(directory, links, settings=None):
    """A cluster started by `contrada up`, linked and ready."""
    path, urls = write_cluster(directory, links, settings)
    with Running("up", path) as up:
        up.wait_for("ready")
        yield RunningCluster(up, urls)
