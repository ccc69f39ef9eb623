"""The events in a POST's body, read with a bound on the work that any one of them can cause."""

import json
from collections.abc import Iterator
from typing import Any

from contrada.errors import EventError, FileError
from contrada.files.json_events import read_json
from contrada.files.text import Source

MAX_VALUES = 100_000
"""In one event, nested ones too. The broker does nothing else while it reads and checks them."""

_TOO_MANY_VALUES = f"an event sent over HTTP holds at most {MAX_VALUES:,} values: split it"
_PIECE_LENGTH = 256 * 1024
_NESTING = frozenset({list, dict})
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[]{},"))

Attributes = dict[str, Any]


def check_values(event: Attributes) -> int:
    """Returns how many lists and maps it has, itself among them."""
    count, containers, unseen = 0, 0, list[Any]([event])
    while unseen:
        containers += 1
        each = unseen.pop()
        values = each.values() if isinstance(each, dict) else each
        if (count := count + len(values)) > MAX_VALUES:
            raise EventError(_TOO_MANY_VALUES)
        if not _NESTING.isdisjoint(map(type, values)):
            unseen += [value for value in values if type(value) in _NESTING]
    return containers


class Body(Source):
    def __init__(self, data: bytes) -> None:
        self.is_text = True
        self.line: int | None = None
        """The one that was read last, or is at fault."""
        self.data = data
        self._was_cut_short = False

    def error(self, line: int | str, message: str) -> FileError:
        self.line = int(line)
        return FileError(message)

    def events(self) -> Iterator[Attributes]:
        try:
            for line, event in read_json(self, self._pieces(self._text())):
                self.line = line
                yield event
        except FileError:
            if not self._was_cut_short:
                raise
        if self._was_cut_short:
            raise EventError(_TOO_MANY_VALUES)

    def _pieces(self, text: str) -> Iterator[str]:
        """They stop inside an event with far too many values. Those before it are still read."""
        tally = _Tally()
        for end in range(_PIECE_LENGTH, len(text) + _PIECE_LENGTH, _PIECE_LENGTH):
            yield (piece := text[end - _PIECE_LENGTH : end])
            if end < len(text) and not tally.admits(piece):
                self._was_cut_short = True
                return

    def _text(self) -> str:
        """Decode the body as `json` would, and turn each line ending into a newline."""
        encoding = json.detect_encoding(self.data)
        try:
            text = self.data.decode(encoding)
        except UnicodeDecodeError as error:
            self.is_text = False
            line = self.data[: error.start].decode(encoding, "replace").count("\n") + 1
            fault = f"byte {error.object[error.start]:#04x} cannot be read"
            raise self.error(line, f"{fault}: send JSON as UTF-8, and not compressed") from None
        # Files joined end to end carry a byte-order mark at each seam.
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


class _Tally:
    """Spots an event with too many values by its punctuation. Parsed, it takes 30 times the room.

    A value has at most one comma and one opening bracket. The event has a bracket of its own, and
    a comma or bracket before it.
    """

    def __init__(self) -> None:
        self._marks = self._depth = self._depth_of_events = 0
        self._is_in_string = self._is_escaped = False

    def admits(self, piece: str) -> bool:
        """False once an event is sure to have over `MAX_VALUES`."""
        marks, depth, most = self._marks, self._depth, 2 * MAX_VALUES + 2
        for mark in self._punctuation(piece):
            if mark in "]}":
                depth -= 1
                if depth == self._depth_of_events:
                    marks = 0
                continue
            if mark != ",":
                if depth == 0:
                    self._depth_of_events = 1 if mark == "[" else 0
                depth += 1
            if (marks := marks + 1) > most:
                return False
        self._marks, self._depth = marks, depth
        return True

    def _punctuation(self, piece: str) -> str:
        """The brackets and commas that lie outside strings."""
        piece = piece[self._is_escaped :].replace("\\\\", "")
        self._is_escaped = piece.endswith("\\")
        parts = piece.replace('\\"', "").split('"')
        outside = "".join(parts[self._is_in_string :: 2])
        self._is_in_string ^= len(parts) % 2 == 0
        return outside.encode().translate(None, _NOT_PUNCTUATION).decode()
