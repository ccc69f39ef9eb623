"""Events from JSON: objects one after another, as in JSON Lines, or arrays of objects.

The `json` module decodes each event. Only the brackets and commas between events are read here,
so that a long array is never in memory whole, and each event has its line.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from contrada.files.text import MAX_LINE_LENGTH, Source
from contrada.protocol.limits import MIB

_NOT_SPACE = re.compile(r"\S")
_LONGEST_TOKEN = len("\\ud83d\\ude00")
# For each state, the punctuation that may come next, and the state that it leads to.
_PUNCTUATION = {
    "outside": {"[": "before an item"},
    "before an item": {"]": "outside"},
    "after an item": {",": "before an item", "]": "outside"},
}


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that raises ValueError where `json` would keep the last value."""
    result = dict(pairs)
    if len(result) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the name {name[:80]!r} is given twice")
    return result


_decode = json.JSONDecoder(object_pairs_hook=without_repeats).raw_decode


def read_json(source: Source, chunks: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each event, after the line on which it starts."""
    text, start, line, state = "", 0, 1, "outside"
    while True:
        found = _NOT_SPACE.search(text, start)
        line += text.count("\n", start, start := found.start() if found else len(text))
        if not found:
            text, start = next(chunks, ""), 0
            if text:
                continue
            if state == "outside":
                return
            raise source.error(line, "not valid JSON: expected ']', but found the end of the text")
        if found[0] in _PUNCTUATION[state]:
            start, state = start + 1, _PUNCTUATION[state][found[0]]
            continue
        if state == "after an item":
            raise source.error(line, f"not valid JSON: expected ',' or ']', but found {found[0]!r}")
        try:
            event, end = _decode(text, start)
        except (ValueError, RecursionError) as error:
            if not _may_be_cut_short(error):
                raise source.error(line, _explain(error, start)) from None
            _check_length(source, line, len(text) - start)
            if not (more := _read_more(chunks, len(text) - start)):
                raise source.error(line, _explain(error, start)) from None
            text, start = text[start:] + more, 0
            continue
        _check_length(source, line, end - start)
        if not isinstance(event, dict):
            shown = text[start:end][:40].partition("\n")[0]
            raise source.error(line, f'an event is an object such as {{"price": 5}}, not {shown}')
        yield line, event
        line += text.count("\n", start, end)
        start, state = end, "outside" if state == "outside" else "after an item"


def describe_bad_json(error: Exception) -> str:
    """Say why `json` raised this ValueError or RecursionError."""
    if isinstance(error, RecursionError):
        return "this JSON is nested too deeply"
    if not isinstance(error, json.JSONDecodeError):
        return str(error).partition("; use sys")[0]
    near = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    where = f"at {near!r}" if near else "where the text ends"
    return f"not valid JSON: {error.msg.removesuffix(' at').lower()} {where}"


def _explain(error: Exception, start: int) -> str:
    """The error names the event's first line, so that a line that was cut short gets the blame."""
    below = error.doc.count("\n", start, error.pos) if type(error) is json.JSONDecodeError else 0
    return describe_bad_json(error) + (f", {below} line{'s' * (below > 1)} down" if below else "")


def _may_be_cut_short(error: Exception) -> bool:
    """Whether more text could mend the error. No token spans lines, and only a string is long."""
    if not isinstance(error, json.JSONDecodeError) or error.doc.find("\n", error.pos) >= 0:
        return False
    return error.msg.startswith("Unterminated") or len(error.doc) - error.pos <= _LONGEST_TOKEN


def _read_more(chunks: Iterator[str], held: int) -> str:
    """A long event is decoded anew each time, so read as much again, unless it may have ended."""
    more, wanted = "", min(held, MAX_LINE_LENGTH - held) if held > MIB else 0
    for chunk in chunks:
        more += chunk
        if len(more) > wanted or chunk.endswith(("}\n", "},\n", "]\n")):
            break
    return more


def _check_length(source: Source, line: int, length: int) -> None:
    if length > MAX_LINE_LENGTH:
        raise source.error(
            line,
            f"this value is over {MAX_LINE_LENGTH:,} characters long, which is the most for one "
            "event: if the events are a list inside it, save that list by itself",
        )
