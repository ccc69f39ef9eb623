"""A broker's log with some bytes changed: what it gives is what was stored, or it is refused.

The input is a list of changes, three bytes each: which of the bytes in use, and its new value.
"""

import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from contrada.errors import FileError
from contrada.protocol.frames import Stamp
from contrada.protocol.limits import Retention
from contrada.router.core.effects import Load, Store
from contrada.router.core.storage import Entry, Value
from contrada.router.disk_log import FILE_NAME, DiskLog

SECOND = 1_000_000
RETENTION = Retention(max_age=6.5, max_size=2**20)
ENTRIES = [
    Entry(Stamp("a", 1, 2 * n, f"p{n % 2}", 1, 2 * n, (n + 1) * SECOND), 2, b"batch %d" % n)
    for n in range(9)
]
VALUES = [Value(f"key{n}", "", ENTRIES[n].stamp, 1, b"value" * n) for n in range(3)]

SEEDS = [b"", *(place.to_bytes(2) + b"\x41" for place in range(0, 3000, 100))]
ROUNDS = 100
# In memory where possible, as each commit is synced.
_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None


@cache
def _sound():
    with tempfile.TemporaryDirectory(dir=_FOLDER) as folder:
        with closing(DiskLog.open(Path(folder), RETENTION)) as log:
            log.begin_epoch("test", "a", 1)
            log.store(Store(ENTRIES[:8], SECOND + 1, kept=VALUES))
        content = Path(folder, FILE_NAME).read_bytes()
    return content, [at for at in range(len(content)) if any(content[max(0, at - 2) : at + 3])]


def _use(log):
    """The first entry has expired, and the second does with the next commit."""
    low, normal, high = log.begin_epoch("test", "a", 9 * SECOND)
    assert low.epochs == high.epochs == [(1, 0), (9 * SECOND, 0)]
    assert normal.epochs == [(1, 0), (9 * SECOND, 16)]
    assert (normal.floor, normal.last_microseconds) == ((2, SECOND, 2 * SECOND), 8 * SECOND)
    assert (normal.values, low.values, high.values) == (VALUES, [], [])
    # Subscribers drop the resends of a publisher that has been forgotten.
    assert normal.publishers.items() <= {"p0": 14, "p1": 16}.items()
    for n, entry in enumerate(ENTRIES[1:], 1):
        assert log.load(Load(0, entry.stamp.sequence + 1, 0))[1] == ENTRIES[n:8]
        assert log.load(Load(0, 0, entry.stamp.microseconds))[1] == ENTRIES[n:8]
    assert log.store(Store(ENTRIES[8:], 2 * SECOND + 1)) == (4, 2 * SECOND, 3 * SECOND)
    assert log.load(Load(0, 0, 0))[1] == ENTRIES[2:]


def check(data):
    sound, in_use = _sound()
    content = bytearray(sound)
    for at in range(0, min(len(data), 12) - 2, 3):
        content[in_use[int.from_bytes(data[at : at + 2]) % len(in_use)]] = data[at + 2]
    with tempfile.TemporaryDirectory(dir=_FOLDER) as folder:
        (path := Path(folder, FILE_NAME)).write_bytes(content)
        try:
            with closing(DiskLog.open(path.parent, RETENTION)) as log:
                _use(log)
            return
        except FileError as error:
            refusal = str(error)
    assert content != sound
    assert str(path) in refusal
