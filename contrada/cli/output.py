"""Data goes to standard output and all else to standard error. Neither may steer a terminal."""

import contextlib
import errno
import os
import re
import select
import sys

from contrada.errors import Error
from contrada.protocol.reasons import os_reason

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class OutputClosedError(Exception):
    """Whoever read our output has had enough, as `head` does."""


def _printable(text: str) -> str:
    # This is JSON's own escape, so JSON stays valid and means the same.
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def write(text: str) -> None:
    """Write lines of data, at once and as UTF-8 whatever the locale."""
    data = memoryview((_printable(text) + "\n").encode())
    try:
        while data:
            data = data[os.write(1, data) :]
    except BrokenPipeError:
        raise OutputClosedError from None
    except OSError as error:
        if error.errno == errno.EINVAL:  # So Windows says that the pipe is closed.
            raise OutputClosedError from None
        raise Error(f"cannot write to standard output: {os_reason(error)}") from None


def check_output_is_open() -> None:
    """On Windows, only the next write will tell."""
    if sys.platform == "win32":
        return
    poll = select.poll()
    poll.register(1, 0)
    if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poll.poll(0)):
        raise OutputClosedError


def say(text: str) -> None:
    """Tell the user something. If nobody is listening, the work goes on."""
    with contextlib.suppress(OSError):
        sys.stderr.write(_printable(text) + "\n")
        sys.stderr.flush()
