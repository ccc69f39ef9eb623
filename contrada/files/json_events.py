"""Events from JSON: one object a line, objects spread over lines, or arrays of objects."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from contrada.errors import FileError
from contrada.files.text import MAX_LINE_LENGTH, TextSource
from contrada.protocol.limits import MIB

_LONGEST_WORD = len("\\ud83d\\ude00")
_NOT_SPACE = re.compile(r"\S")
_WHOLE_FIRST_LINE = re.compile(r"\s*\{[^\n]*\}[ \t]*\n")


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(f"the name {name!r} is given twice")
            seen.add(name)
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=without_repeats)


def read_json(source: TextSource, chunks: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    start = next(chunks, "")
    chunks = itertools.chain([start], chunks)
    # Line by line, a row that is cut short is blamed itself, rather than the row after it.
    values = _by_line(source, chunks) if _is_json_lines(start) else _Scanner(source, chunks).all()
    for line, value in values:
        if not isinstance(value, dict):
            raise source.error(
                line, f'an event is an object such as {{"price": 5}}, not {json.dumps(value)[:40]}'
            )
        yield line, value


def _is_json_lines(start: str) -> bool:
    first = _WHOLE_FIRST_LINE.match(start)
    if first is None:
        return False
    try:
        json.loads(first[0])
    except (ValueError, RecursionError):
        return False
    return True


def _by_line(source: TextSource, chunks: Iterator[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(source.lines(chunks), 1):
        if text := line.rstrip():
            try:
                value = _DECODER.decode(text)
            except (ValueError, RecursionError) as error:
                raise _refusal(source, number, error) from None
            yield number, value


def _refusal(source: TextSource, line: int, error: Exception) -> FileError:
    if isinstance(error, RecursionError):
        return source.error(line, "this JSON is nested too deeply")
    if not isinstance(error, json.JSONDecodeError):
        return source.error(line, str(error).partition("; use sys")[0])
    return source.error(line, describe_bad_json(error))


def describe_bad_json(error: json.JSONDecodeError) -> str:
    near = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    where = f"at {near!r}" if near else "where the text ends"
    return f"not valid JSON: {error.msg.removesuffix(' at').lower()} {where}"


def _may_be_cut_short(error: json.JSONDecodeError) -> bool:
    """Whether more text could mend it. No token spans lines, and only a string is long."""
    if error.doc.find("\n", error.pos) >= 0:
        return False
    return error.msg.startswith("Unterminated") or len(error.doc) - error.pos <= _LONGEST_WORD


class _Scanner:
    """Takes values off the front of the text, so that an array is never in memory whole."""

    def __init__(self, source: TextSource, chunks: Iterator[str]) -> None:
        self._source = source
        self._chunks = chunks
        self._text = ""
        self._position = 0
        self._line = 1

    def all(self) -> Iterator[tuple[int, Any]]:
        while character := self._peek():
            if character == "[":
                yield from self._array()
            else:
                yield self._value()

    def _array(self) -> Iterator[tuple[int, Any]]:
        self._position += 1
        while self._peek() != "]":
            yield self._value()
            following = self._peek()
            if following == ",":
                self._position += 1
            elif following != "]":
                found = repr(following) if following else "the end of the text"
                raise self._source.error(
                    self._line, f"not valid JSON: expected ',' or ']', but found {found}"
                )
        self._position += 1

    def _value(self) -> tuple[int, Any]:
        line = self._line
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                fault_line = line + self._text.count("\n", self._position, error.pos)
                if not (_may_be_cut_short(error) and self._read_more_of_a_value()):
                    raise _refusal(self._source, fault_line, error) from None
            except (ValueError, RecursionError) as error:
                raise _refusal(self._source, line, error) from None
            else:
                self._check_length(end - self._position)
                self._advance(end)
                return line, value

    def _peek(self) -> str:
        """Move to the next character that is not space, and return it. Empty at the end."""
        while (found := _NOT_SPACE.search(self._text, self._position)) is None:
            self._advance(len(self._text))
            self._text, self._position = next(self._chunks, ""), 0
            if not self._text:
                return ""
        self._advance(found.start())
        return found[0]

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more_of_a_value(self) -> bool:
        """A long one is parsed anew each time, so read as much again, unless it may have ended."""
        pieces = [self._text[self._position :]]
        self._check_length(held := len(pieces[0]))
        wanted = min(held, MAX_LINE_LENGTH - held) if held > MIB else 0
        for chunk in self._chunks:
            pieces.append(chunk)
            wanted -= len(chunk)
            if wanted < 0 or chunk.endswith(("}\n", "},\n", "]\n")):
                break
        self._text, self._position = "".join(pieces), 0
        return len(pieces) > 1

    def _check_length(self, length: int) -> None:
        if length > MAX_LINE_LENGTH:
            raise self._source.error(
                self._line,
                f"this value is over {MAX_LINE_LENGTH:,} characters long, which is the most for "
                "one event: if the events are a list inside it, save that list by itself",
            )
