"""Running a user's program in a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import contrada
from tests.client.helpers import PATIENCE_SECONDS

PRELUDE = """
import asyncio, atexit, logging, multiprocessing, os, signal, sys, threading, time
import contrada
URL = os.environ["CONTRADA_URL"]
"""


@contextlib.contextmanager
def started(folder, url, text, first=""):
    """Whatever it has forked ends with the block."""
    (path := folder / "program.py").write_text(first + PRELUDE + textwrap.dedent(text))
    with subprocess.Popen(
        [sys.executable, "-W", "ignore::DeprecationWarning", path],
        cwd=folder,
        env=os.environ | {"CONTRADA_URL": url},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run(folder, url, text, first=""):
    """Its standard output and error. It must succeed."""
    with started(folder, url, text, first) as process:
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert (process.returncode, "Traceback" in errors) == (0, False), errors
    return output, errors


@contextlib.contextmanager
def listening(url):
    """A list that holds, after the block, all that was acknowledged at that broker within it."""
    with contrada.connect_sync(url) as client, client.subscribe() as everything:
        yield (events := [])
        client.publish({"is_last": True})
        events += iter(lambda: everything.get(PATIENCE_SECONDS), {"is_last": True})


def heard(folder, url, text, first=""):
    """What a program publishes. It must have nothing to complain of."""
    with listening(url) as events:
        assert run(folder, url, text, first)[1] == ""
    return events


def values(events, **wanted):
    return [event["n"] for event in events if wanted.items() <= event.items()]
