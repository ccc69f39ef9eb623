"""Events from a file or a pipe, one at a time."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from contrada.errors import FileError
from contrada.files.json_events import read_json
from contrada.files.read_options import FORMATS, ReadOptions
from contrada.files.table_events import read_table
from contrada.files.text import MAX_LINE_LENGTH, OnRead, TextSource, open_text

_LIKE_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*["}]')
_LIKE_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html|table)\b", re.IGNORECASE)
_LIKE_A_TITLE = re.compile(r"\s*\[[ \t]*[^\s\[\]{]")


class NumberedEvent(NamedTuple):
    line: int
    attributes: dict[str, Any]


def read_events(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    notify: Callable[[str], None] | None = None,
    on_read: OnRead | None = None,
) -> Iterator[NumberedEvent]:
    """Read JSON Lines, JSON or a table. `-` is standard input, whose lines flow as they arrive.

    `notify` hears of each guess that the user may want to overrule. A bad row raises FileError.
    """
    options = options or ReadOptions()
    with open_text(path, options.encoding, notify, on_read) as source:
        chunks = source.chunks()
        start = _first_text(source, chunks)
        if not start.strip():
            return
        chunks = itertools.chain([start], chunks)
        if _format(source, start, options) == "csv":
            rows = read_table(source, chunks, options)
        elif options.table_flags:
            raise FileError(
                f"{source.name} is read as JSON, but {options.table_flags[0]} is for tables: "
                "leave it out, or pass --format csv"
            )
        else:
            rows = _noting_a_wrapper(source, read_json(source, chunks))
        yield from map(NumberedEvent._make, rows)


def _first_text(source: TextSource, chunks: Iterator[str]) -> str:
    """The chunks up to the first that is not blank."""
    pieces, length = [], 0
    for chunk in chunks:
        pieces.append(chunk)
        if not chunk.isspace():
            break
        if (length := length + len(chunk)) > MAX_LINE_LENGTH:
            raise source.error(1, f"this starts with over {MAX_LINE_LENGTH:,} blanks: remove them")
    return "".join(pieces)


def _format(source: TextSource, start: str, options: ReadOptions) -> str:
    """From the options, else the extension, else the first characters."""
    if options.format is not None:
        return FORMATS[options.format.lower()]
    if _LIKE_MARKUP.match(start):
        raise FileError(f"{source.name} is HTML or XML: save it as CSV or JSON")
    extension = os.path.splitext(source.name)[1]
    named = FORMATS.get(extension[1:].lower())
    opens_like_json = start.lstrip()[0] in "{["
    if named is None:
        return "json" if opens_like_json and not _LIKE_A_TITLE.match(start) else "csv"
    if named == "csv" and _LIKE_JSON.match(start):
        raise source.error(
            1, f"this looks like JSON, despite {extension}: pass --format json or --format csv"
        )
    if named == "json" and not opens_like_json:
        raise source.error(
            start.count("\n", 0, len(start) - len(start.lstrip())) + 1,
            f'expected an object such as {{"price": 5}}, but found {start.lstrip()[:20]!r}: '
            "remove what is not JSON, or for a table pass --format csv",
        )
    return named


def _noting_a_wrapper(
    source: TextSource, rows: Iterator[tuple[int, dict[str, Any]]]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Web services answer with {"data": [...]}, where the events are one level down."""
    yield from (first := list(itertools.islice(rows, 1)))
    yield from (second := list(itertools.islice(rows, 1)))
    yield from rows
    if first and not second:
        line, event = first[0]
        for name, value in event.items():
            if isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict):
                source.note(
                    line,
                    f"the whole file is one event. If the {len(value):,} items of {name[:40]!r} "
                    "are the events, save that list by itself",
                )
                return
