"""The `contrada` command in a process that is forked from one which has done its imports.

Imports are most of the time that a broker takes to start. Test starting itself with `processes`.
"""

import contextlib
import multiprocessing
import os
import subprocess
import sys
from functools import partial

from contrada.cli.main import main
from tests.processes import Running

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "pytest",  # Each child imports its parent's main module.
        "contrada.cli.main",
        "contrada.operations.service.broker",
        "contrada.topology.cluster_schema",
        "contrada.gateways.http.dashboard",
        "contrada.gateways.http.events",
        "contrada.gateways.http.monitoring",
        "contrada.gateways.mqtt.serving",
    ]
)


def _become(prepare, arguments, *outputs):
    if prepare:
        prepare()
    for number, output in enumerate(outputs, 1):
        os.dup2(output.fileno(), number)
    sys.argv = ["contrada", *arguments]
    main()


class _Process:
    """As much of `subprocess.Popen` as `Running` and its users need. It has no input."""

    def __init__(self, prepare, arguments, **_):
        readers, writers = zip(*(FORKS.Pipe(duplex=False) for _ in range(2)), strict=True)
        given = (prepare, arguments, *writers)
        self._child = FORKS.Process(target=_become, args=given, daemon=True)
        self._child.start()
        self.pid = self._child.pid
        self.terminate, self.kill = self._child.terminate, self._child.kill
        self.stdout, self.stderr = (
            os.fdopen(os.dup(reader.fileno()), encoding="utf-8") for reader in readers
        )
        for end in (*readers, *writers):
            end.close()

    def send_signal(self, number):
        if self._child.exitcode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._child.join(timeout)
        if self._child.exitcode is None:
            raise subprocess.TimeoutExpired("contrada", timeout)
        return self._child.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()
        self.stdout.close()
        self.stderr.close()


def forked(*arguments, prepare=None):
    """`prepare` is called in the new process first."""
    return Running(*arguments, command=(), popen=partial(_Process, prepare))


def run(*arguments):
    """Run a command to its end."""
    with forked(*arguments) as running:
        output, code = running.process.stdout.read(), running.finish()
    return subprocess.CompletedProcess(arguments, code, output, "\n".join(running.messages))
