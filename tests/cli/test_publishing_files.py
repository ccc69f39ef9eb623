"""What `pub --file` shows on its way, and how it stops."""

import os
import signal

import pytest

from contrada.files.read_options import ReadOptions
from contrada.operations.access import Access
from contrada.operations.publishing.file import publish_file
from contrada.operations.publishing.handling import Handling
from contrada.operations.publishing.progress import Progress
from contrada.operations.publishing.publisher import Destination
from tests.files.reading import file_holding

# Just under two reads of 1 MiB each.
ROWS = b"n,text\n" + b"".join(b"%d,%b\n" % (n, b"x" * 20_950) for n in range(1000, 1100))


@pytest.fixture
def said():
    return []


@pytest.fixture
def publish(brokers, said):
    def publish(handling=Handling, stream=None, every_seconds=0):
        to = Destination(Access([brokers.url("a")], None, None), None, None, 30)
        progress = Progress(said.append, stream, every_seconds)
        with file_holding(ROWS) as path:
            publish_file(to, path, ReadOptions(), {}, handling(), progress)

    # pub keeps time with the same timer as pytest-timeout.
    timer = signal.getitimer(signal.ITIMER_REAL)
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield publish
    signal.signal(signal.SIGINT, interrupt)
    signal.setitimer(signal.ITIMER_REAL, *timer)


class Interrupting(Handling):
    def publish(self, client, events):
        for event in events:
            client.publish(event)
            if event["n"] == 1002:
                signal.raise_signal(signal.SIGINT)


def test_ctrl_c_just_after_an_event_is_taken_still_counts_it(publish, said):
    with pytest.raises(KeyboardInterrupt):
        publish(Interrupting, every_seconds=3600)
    assert said == [
        "Interrupted. Published 3 events, the last from line 4, and nothing after that."
    ]


def test_a_log_gets_plain_lines_of_progress(publish, said):
    publish()
    assert said[0] == "checking the file: 50%"
    assert said[-3:] == [
        "50 events so far: 100%",
        "100 events so far: 100%",
        "published 100 events",
    ]


def test_a_terminal_gets_one_line_that_is_wiped(publish, said):
    screen, terminal = os.openpty()
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as output:
        publish(stream=stream)
        print("end", file=stream, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += output.read(4096)
    assert shown.startswith(b"\rchecking the file: 50%\r")
    assert shown.endswith(b"\r100 events so far: 100%\r\r" + b" " * 23 + b"\rend\r\n")
    assert said == ["published 100 events"]
