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
        "anyio._backends._asyncio",
        "encodings.idna",
        "contrada.cli.main",
        "contrada.operations.service.broker",
        "contrada.topology.cluster_schema",
        "contrada.gateways.http.dashboard",
        "contrada.gateways.http.routes",
        "contrada.gateways.http.monitoring",
        "contrada.gateways.mqtt.serving",
        "contrada.gateways.queues.groups",
        "contrada.gateways.stomp.serving",
        "contrada.gateways.webhooks.sender",
        "contrada.operations.kafka.bridge",
    ]
)


def _become(prepare, arguments, environment, folder, *streams):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    if prepare:
        prepare()
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = os.fdopen(0, closefd=False)
    sys.argv = ["contrada", *arguments]
    main()


class _Process:
    """As much of `subprocess.Popen` as `Running` and its users need."""

    def __init__(self, prepare, arguments, env=None, **_):
        (typed, keyboard), *outputs = (FORKS.Pipe(duplex=False) for _ in range(3))
        readers, writers = zip(*outputs, strict=True)
        given = (prepare, arguments, dict(env or os.environ), os.getcwd(), typed, *writers)
        self._child = FORKS.Process(target=_become, args=given, daemon=True)
        self._child.start()
        self.pid = self._child.pid
        self.terminate, self.kill = self._child.terminate, self._child.kill
        self.stdin = os.fdopen(os.dup(keyboard.fileno()), "w", encoding="utf-8")
        self.stdout, self.stderr = (
            os.fdopen(os.dup(reader.fileno()), encoding="utf-8") for reader in readers
        )
        for end in (typed, keyboard, *readers, *writers):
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
        self.stdin.close()
        self.wait()
        self.stdout.close()
        self.stderr.close()


def forked(*arguments, prepare=None, env=None):
    """`prepare` is called in the new process first."""
    return Running(*arguments, command=(), env=env, popen=partial(_Process, prepare))


def run(*arguments, input="", **options):
    """Run a command to its end. `input` must fit in a pipe."""
    with forked(*arguments, **options) as running:
        with contextlib.suppress(BrokenPipeError), running.process.stdin as keyboard:
            keyboard.write(input)
        output, code = running.process.stdout.read(), running.finish()
    messages = "".join(f"{line}\n" for line in running.messages)
    return subprocess.CompletedProcess(arguments, code, output, messages)
