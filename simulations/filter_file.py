"""A file of filters, one a line, each perhaps pinned to a broker, as in `@hub: price < 100`."""

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from contrada.covering.query import Query
from contrada.errors import FileError, FilterError
from contrada.files.spelling import suggest
from contrada.files.text import open_text
from contrada.simulations.script import MAX_COUNT

_MAX_MISTAKES = 20
_LONGEST_NAME = 1000
_COLON = re.compile(r":\s*")


class FilterLine(NamedTuple):
    line: int
    broker: str | None
    text: str
    """In canonical form."""


def read_filters(
    path: str | os.PathLike[str], brokers: Collection[str], most: int = MAX_COUNT
) -> list[FilterLine]:
    """Read the filters. Raises FileError with the first few mistakes."""
    filters: list[FilterLine] = []
    mistakes = []
    for number, place, line in _lines(path):
        if len(filters) == most:
            raise FileError(f"{place}: a file holds at most {most:,} filters: cut it here")
        try:
            filters.append(FilterLine(number, *_parse(place, line, brokers)))
        except FileError as error:
            mistakes.append(str(error))
            if len(mistakes) == _MAX_MISTAKES:
                break
    if mistakes:
        raise FileError("\n".join(mistakes))
    if not filters:
        raise FileError(f"{path}:1: there are no filters: write one a line, such as price < 100")
    return filters


def _lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str, str]]:
    with open_text(path) as source:
        for number, line in enumerate(source.lines(source.chunks()), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                yield number, f"{source.name}:{number}", line.rstrip()


def _parse(place: str, line: str, brokers: Collection[str]) -> tuple[str | None, str]:
    broker, start = None, 0
    if line.lstrip().startswith("@"):
        broker, start = _pin(place, line, brokers)
    try:
        return broker, str(Query(line[start:]))
    except FilterError as error:
        # The message counts from where the filter starts, and the user from where the line does.
        column = start + (error.column or 1)
        message = str(error).replace(f"column {error.column}", f"column {column}", 1)
        raise FileError(f"{place}:{column}: {message}") from None


def _pin(place: str, line: str, brokers: Collection[str]) -> tuple[str, int]:
    """The broker that a line names, and where its filter starts. A name may hold colons too."""
    start = line.index("@") + 1
    colons = _COLON.finditer(line, start, start + _LONGEST_NAME)
    splits = [(line[start : colon.start()].strip(), colon.end()) for colon in colons]
    if not splits:
        raise FileError(f"{place}:{start}: put a colon after the broker, as in @hub: price < 100")
    for name, filter_start in reversed(splits):
        if name in brokers:
            return name, filter_start
    name = splits[0][0][:80]
    raise FileError(f"{place}:{start + 1}: there is no broker {name!r}: {suggest(name, brokers)}")
