"""Events from a file or a pipe, one at a time."""

import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from contrada.errors import InputError
from contrada.files.json_events import read_json
from contrada.files.table_events import TableOptions, read_table
from contrada.files.text import open_text

_FORMATS = {"json": "json", "jsonl": "json", "ndjson": "json", "csv": "csv", "tsv": "csv"}


class NumberedEvent(NamedTuple):
    line: int
    attributes: dict[str, Any]


def read_events(
    path: str | os.PathLike[str],
    *,
    file_format: str | None = None,
    encoding: str | None = None,
    table: TableOptions | None = None,
    notify: Callable[[str], None] = lambda note: None,
) -> Iterator[NumberedEvent]:
    """Read JSON Lines, JSON or a table. `-` is standard input, whose lines flow as they arrive.

    The format comes from `file_format`, else the extension, else the first character. `notify`
    hears of each guess that the user may want to overrule. A bad row raises FileError.
    """
    if file_format is not None and file_format.lower() not in _FORMATS:
        raise InputError(f"--format takes one of {', '.join(_FORMATS)}, not {file_format!r}")
    kind = _FORMATS.get((file_format or os.path.splitext(path)[1][1:]).lower())
    with open_text(path, encoding) as source:
        chunks = source.chunks()
        start = ""
        while not start.strip() and (chunk := next(chunks, "")):
            start += chunk
        if not start.strip():
            return
        chunks = itertools.chain([start], chunks)
        if kind == "json" or (kind is None and start.lstrip()[0] in "{["):
            rows = read_json(source, chunks)
        else:
            rows = read_table(source, chunks, table or TableOptions(), notify)
        yield from map(NumberedEvent._make, rows)
