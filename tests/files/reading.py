"""Reading bytes as a file, in chunks of a chosen size."""

import tempfile
from contextlib import contextmanager
from unittest import mock

from contrada.errors import FileError
from contrada.files import text
from contrada.files.events import read_events
from contrada.files.read_options import ReadOptions


@contextmanager
def file_holding(data, chunk_size=65_536):
    with (
        tempfile.TemporaryFile(buffering=0) as file,
        mock.patch.object(text, "_CHUNK_SIZE", chunk_size),
    ):
        file.write(data)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"


def events_in(data, chunk_size=65_536, notes=None, **options):
    """Each with its line. Raises FileError."""
    notify = None if notes is None else notes.append
    with file_holding(data, chunk_size) as path:
        return list(read_events(path, ReadOptions(**options), notify=notify))


def events_or_none(data, chunk_size=65_536, **options):
    try:
        return events_in(data, chunk_size, **options)
    except FileError:
        return None
