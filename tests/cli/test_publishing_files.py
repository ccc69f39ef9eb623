"""What `pub --file` shows on its way, and how it stops."""

import os
import signal
import sys

import pytest

import contrada
from contrada.files.read_options import ReadOptions
from contrada.operations.access import Access
from contrada.operations.publishing import file as publish_file
from contrada.operations.publishing.handling import Handling
from contrada.operations.publishing.publisher import Destination
from tests.files.reading import file_holding

ROWS = b"n\n" + b"".join(b"%d\n" % n for n in range(1000, 1100))


@pytest.fixture
def said():
    return []


@pytest.fixture
def publish(brokers, said):
    def publish():
        to = Destination(Access([brokers.url("a")], None, None), None, None, 30)
        with file_holding(ROWS, chunk_size=251) as path:
            options = ReadOptions()
            publish_file.publish_file(to, path, options, {}, Handling(), said.append)

    # pub keeps time with the same timer as pytest-timeout.
    timer = signal.getitimer(signal.ITIMER_REAL)
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield publish
    signal.signal(signal.SIGINT, interrupt)
    signal.setitimer(signal.ITIMER_REAL, *timer)


@pytest.fixture
def eager_progress(monkeypatch):
    for name in ("_TERMINAL_SECONDS", "_LOG_SECONDS", "_SMALL_SIZE"):
        monkeypatch.setattr(publish_file, name, 0)


def test_ctrl_c_just_after_an_event_is_taken_still_counts_it(publish, said, monkeypatch):
    send = contrada.SyncClient.publish

    def send_and_interrupt(client, event):
        send(client, event)
        if event["n"] == 1002:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(contrada.SyncClient, "publish", send_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        publish()
    assert said == [
        "Interrupted. Published 3 events, the last from line 4, and nothing after that."
    ]


@pytest.mark.usefixtures("eager_progress")
def test_a_log_gets_plain_lines_of_progress(publish, said):
    publish()
    assert said[0] == "checking the file: 50%"
    assert said[-3:] == [
        "49 events so far: 100%",
        "100 events so far: 100%",
        "published 100 events",
    ]


@pytest.mark.usefixtures("eager_progress")
def test_a_terminal_gets_one_line_that_is_wiped(publish, said, monkeypatch):
    screen, terminal = os.openpty()
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as output:
        monkeypatch.setattr(sys, "stderr", stream)
        publish()
        print("end", file=stream, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += output.read(4096)
    assert shown.startswith(b"\rchecking the file: 50%\r")
    assert shown.endswith(b"\r100 events so far: 100%\r\r" + b" " * 23 + b"\rend\r\n")
    assert said == ["published 100 events"]
