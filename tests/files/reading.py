"""Reading bytes as a file, in chunks of a chosen size."""

import tempfile
from contextlib import contextmanager

from contrada.errors import FileError
from contrada.files.events import read_events
from contrada.files.read_options import ReadOptions


@contextmanager
def file_holding(data):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"


def events_in(data, chunk_size=65_536, notes=None, **options):
    """Each with its line. Raises FileError."""
    notify = None if notes is None else notes.append
    with file_holding(data) as path:
        return list(read_events(path, ReadOptions(**options), notify=notify, chunk_size=chunk_size))


def events_or_none(data, chunk_size=65_536, **options):
    try:
        return events_in(data, chunk_size, **options)
    except FileError:
        return None
