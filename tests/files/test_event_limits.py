"""Each limit on a file of events: at it, just past it, and against input that never ends."""

import contextlib
import os
import re
import threading
import tracemalloc

import pytest

from contrada.errors import FileError
from contrada.files.events import read_events
from contrada.files.read_options import ReadOptions
from tests.capped import capped
from tests.files.reading import events_in, file_holding

LENGTH = 32 * 1024 * 1024


def json_line(length):
    return b'{"a": 1}\n{"a": "' + b"x" * (length - 9) + b'"}\n'


def json_item(length):
    return b'[{"a": 1}, {"a":\n"' + b"x" * (length - 9) + b'"}]'


def tall_row(length):
    """Two cells, each of many lines."""
    cell = b'"' + (b"x" * 1023 + b"\n") * (length // 2048 - 1) + b'"'
    return b"a,b,c\n" + (cell + b"," + cell + b",").ljust(length, b"x") + b"\n"


def table(columns):
    return b",".join(b"c%d" % n for n in range(columns)) + b"\n1" + b",1" * (columns - 1) + b"\n"


def titled(row):
    return b"Title\n" * (row - 1) + b"a,b\n1,2\n"


def outcome(make, size, options):
    try:
        return len(events_in(make(size), 1024 * 1024, **options))
    except FileError as error:
        return str(error)


@pytest.mark.parametrize(
    ("make", "most", "events", "complaint"),
    [
        (json_line, LENGTH, 2, ":2: this value is over 33,554,432 characters"),
        (json_item, LENGTH, 2, ":1: this value is over 33,554,432 characters"),
        (tall_row, LENGTH, 1, ":2: this row is over 33,554,432 characters"),
        (table, 16_384, 1, ":1: the header has over 16,384 columns"),
        (titled, 50, 1, ":51: --header-line must name .* the first 50 rows"),
    ],
)
def test_a_limit_is_exact(make, most, events, complaint):
    def options(size):
        return {"header_line": size} if make is titled else {}

    assert capped(outcome, make, most, options(most)) == events
    assert re.search(complaint, capped(outcome, make, most + 1, options(most + 1)))


def refusal_of_endless(start, repeated, file_format):
    reading, writing = os.pipe()

    def write():
        with contextlib.suppress(OSError), open(writing, "wb") as pipe:
            pipe.write(start)
            while True:
                pipe.write(repeated * 65_536)

    threading.Thread(target=write, daemon=True).start()
    with pytest.raises(FileError) as caught:
        list(read_events(f"/dev/fd/{reading}", ReadOptions(format=file_format)))
    return str(caught.value)


@pytest.mark.parametrize(
    ("start", "repeated", "file_format", "complaint"),
    [
        (b"", b"x", "csv", ":1: this line is over"),
        (b"", b" ", "csv", ":1: this starts with over"),
        (b'a,b\n1,"', b"x" * 99 + b"\n", "csv", ":2: this row is over .*quote"),
        (b'a,b\n1,"', b"x" * 99 + b'\n","', "csv", ":2: this row is over"),
        (b"", b",,,\n", "csv", ":1: found no header, only empty rows"),
        (b'{"data": "', b"x", "json", ":1: this value is over"),
        (b"", b"[", "json", ":1: this JSON is nested too deeply"),
        (b'[{"a": oops}', b', {"a": 1}', "json", ":1: not valid JSON: expecting value at 'oops"),
    ],
    ids=["line", "blanks", "quote", "cells", "empty rows", "value", "depth", "early fault"],
)
def test_endless_input_is_refused(start, repeated, file_format, complaint):
    assert re.search(complaint, capped(refusal_of_endless, start, repeated, file_format))


@pytest.mark.parametrize(
    ("start", "row", "end"),
    [(b"a,b\n", b"1,%s\n", b""), (b"", b'{"b": "%s"}\n', b""), (b"[", b'{"b": "%s"},', b"{}]")],
    ids=["table", "lines", "array"],
)
def test_memory_does_not_grow_with_the_file(start, row, end):
    data = start + row % (b"x" * 50_000) * 400 + end
    with file_holding(data) as path:
        tracemalloc.start()
        try:
            assert sum("b" in event for _, event in read_events(path, chunk_size=65_536)) == 400
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < len(data) / 2
