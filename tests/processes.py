"""Running the `contrada` command for real, on free loopback ports."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from contrada.operations.ports import free_ports

COMMAND = (sys.executable, "-m", "contrada")
PATIENCE_SECONDS = 60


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


class Running:
    """A command in the background. Leaving the block ends it."""

    def __init__(self, *arguments, stdout=subprocess.PIPE):
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self.messages = []
        """The lines of standard error so far."""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        for line in self.process.stderr:
            self.messages.append(line.rstrip("\n"))

    def wait_for(self, start):
        """Wait for a line of standard error that starts so, and return it."""

        def find():
            is_over = not self._listener.is_alive()
            found = next((line for line in self.messages if line.startswith(start)), None)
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
            try:
                self.finish()
            finally:
                self.process.kill()


@dataclass
class RunningCluster:
    up: Running
    urls: dict[str, str]


def write_cluster(directory, links):
    """Write a cluster file for links of (dialler, listener[, cost]). Returns it and its URLs."""
    names = list(dict.fromkeys(name for link in links for name in link[:2]))
    ports = free_ports(len(names))
    urls = {name: f"127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}
    lines = ["cluster: test", "brokers:"]
    lines += [f"  {name}: {{address: {url}}}" for name, url in urls.items()]
    lines += ["links:"]
    lines += [
        f"  - {{between: [{a}, {b}], cost: {cost[0] if cost else 1}}}" for a, b, *cost in links
    ]
    path = Path(directory, "cluster.yaml")
    path.write_text("\n".join(lines) + "\n")
    return path, urls


@contextmanager
def cluster_up(directory, links):
    """A cluster started by `contrada up`, linked and ready."""
    path, urls = write_cluster(directory, links)
    with Running("up", path) as up:
        up.wait_for("ready")
        yield RunningCluster(up, urls)
