"""Events from a file or a pipe, one at a time."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from contrada.errors import FileError
from contrada.files.json_events import read_json
from contrada.files.read_options import FORMATS, ReadOptions
from contrada.files.table_events import read_table
from contrada.files.text import MAX_LINE_LENGTH, OnRead, Source, open_text
from contrada.protocol.limits import MIB

_ENCODING_ADVICE = (
    "save it as UTF-8, or pass --encoding with its name, such as windows-1252 or utf-16. "
    "Save a spreadsheet as CSV, and unpack a compressed file"
)
_LIKE_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*["}]')
_LIKE_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html|table)\b", re.IGNORECASE)
# But not as a title such as [Prices] does.
_OPENS_LIKE_JSON = re.compile(r"\s*(?:\{|\[(?![ \t]*[^\s\[\]{]))")


class NumberedEvent(NamedTuple):
    line: int
    attributes: dict[str, Any]


def read_events(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    notify: Callable[[str], None] | None = None,
    on_read: OnRead | None = None,
    chunk_size: int = MIB,
) -> Iterator[NumberedEvent]:
    """Read JSON Lines, JSON or a table. `-` is standard input, whose lines flow as they arrive.

    `notify` is given each warning. A bad row raises FileError.
    """
    options = options or ReadOptions()
    with open_text(path, notify) as file:
        read = partial(file.chunks, options.encoding, _ENCODING_ADVICE, on_read, chunk_size)
        opening, blanks = [], 0
        for chunk in (chunks := read()):
            opening.append(chunk)
            if chunk and not chunk.isspace():
                break
            if (blanks := blanks + len(chunk)) > MAX_LINE_LENGTH:
                raise file.error(1, f"this starts with over {MAX_LINE_LENGTH:,} blanks: cut them")
        else:
            return
        chunks = itertools.chain([start := "".join(opening)], chunks)
        if _format(file, start, options) == "csv":
            rows = read_table(file, chunks, read, options)
        elif options.table_flags:
            raise FileError(
                f"{file.name} is read as JSON, but {options.table_flags[0]} is for tables: "
                "leave it out, or pass --format csv"
            )
        else:
            rows = _warning_of_a_wrapper(file, read_json(file, chunks))
        yield from map(NumberedEvent._make, rows)


def _format(source: Source, start: str, options: ReadOptions) -> str:
    """Take the format from the options, else the extension, else the first characters."""
    if options.format is not None:
        return FORMATS[options.format.lower()]
    if _LIKE_MARKUP.match(start):
        raise FileError(f"{source.name} is HTML or XML: save it as CSV or JSON")
    extension = os.path.splitext(source.name)[1]
    named = FORMATS.get(extension[1:].lower())
    if named == "csv" and _LIKE_JSON.match(start):
        raise source.error(
            1, f"this looks like JSON, despite {extension}: pass --format json or --format csv"
        )
    if named == "json" and start.lstrip()[0] not in "{[":
        raise source.error(
            start.count("\n", 0, len(start) - len(start.lstrip())) + 1,
            f'expected an object such as {{"price": 5}}, but found {start.lstrip()[:20]!r}: '
            "remove what is not JSON, or for a table pass --format csv",
        )
    return named or ("json" if _OPENS_LIKE_JSON.match(start) else "csv")


def _warning_of_a_wrapper(
    source: Source, rows: Iterator[tuple[int, dict[str, Any]]]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Web services answer with {"data": [...]}, where the events are one level down."""
    count = 0
    for line, event in rows:
        count += 1
        yield line, event
    for name, value in event.items() if count == 1 else ():
        if isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict):
            source.warn(
                line,
                f"the whole file is one event. If the {len(value):,} items of {name[:40]!r} are "
                "the events, save that list by itself",
            )
            return
