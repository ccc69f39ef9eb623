"""A state file with some bytes changed: it gives back all that was stored, or is refused unharmed.

The input is a list of changes, three bytes each: which of the bytes in use, and its new value.
"""

import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from contrada.client.core.state import Outgoing
from contrada.client.driving.state_file import StateFile
from contrada.errors import FileError

EVENTS = {
    0: [],
    1: [Outgoing(n, "a1", b"\x81an", bytes([0x81, n]), b"x" * n or None, n > 2) for n in range(5)],
    2: [Outgoing(300, "a1h", b"\x81an", b"\x81\x00", None)],
}
CURSORS = {"orders": b"first cursor", "bills": b"second cursor"}

SEEDS = [b"", *(place.to_bytes(2) + b"\x41" for place in range(0, 1000, 50))]
ROUNDS = 100
# In memory where possible, as opening a file syncs it.
_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None


@cache
def _sound():
    with tempfile.TemporaryDirectory() as folder:
        with closing(StateFile(path := Path(folder, "state"))) as state:
            for priority, events in EVENTS.items():
                state.add_events(priority, events)
            for name, cursor in CURSORS.items():
                state.save_cursor(name, cursor)
        content = path.read_bytes()
    return content, [at for at in range(len(content)) if any(content[max(0, at - 2) : at + 3])]


def check(data):
    sound, in_use = _sound()
    content = bytearray(sound)
    for at in range(0, min(len(data), 12) - 2, 3):
        content[in_use[int.from_bytes(data[at : at + 2]) % len(in_use)]] = data[at + 2]
    with tempfile.TemporaryDirectory(dir=_FOLDER) as folder:
        (path := Path(folder, "state")).write_bytes(content)
        try:
            state = StateFile(path)
        except FileError as error:
            refusal = str(error)
        else:
            with closing(state):
                assert {priority: state.events(priority) for priority in EVENTS} == EVENTS
                assert {name: state.load_cursor(name) for name in CURSORS} == CURSORS
            return
        assert content != sound
        assert str(path) in refusal
        # The header says how the file is journalled, which opening sets.
        assert path.read_bytes()[100:] == content[100:]
