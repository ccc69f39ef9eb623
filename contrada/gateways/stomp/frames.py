"""STOMP's frames, from bytes and to bytes."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from contrada.errors import Error
from contrada.protocol.limits import MAX_HANDSHAKE_SIZE
from contrada.protocol.tls import FIRST_BYTE

VERSIONS = ("1.2", "1.1", "1.0")
MAX_HEAD_SIZE = 128 * 1024
MAX_HEADERS = 1000

_HEARTBEATS = re.compile(rb"[\r\n]*+")
_END_OF_HEAD = re.compile(rb"\n\r?\n|\0")
_ESCAPE = re.compile(r"\\.?", re.DOTALL)
_WHOLE_NUMBER = re.compile(r" *(-?[0-9]{1,19}) *")
_UNESCAPED = {"\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\c": ":"}
# No version can escape a NUL, and 1.0 can escape nothing. Neither may end a header early.
_ESCAPED = {
    "1.0": str.maketrans({"\n": " ", "\0": "\ufffd"}),
    "1.1": str.maketrans({"\\": "\\\\", "\n": "\\n", ":": "\\c", "\0": "\ufffd"}),
    "1.2": str.maketrans({"\\": "\\\\", "\n": "\\n", ":": "\\c", "\0": "\ufffd", "\r": "\\r"}),
}


class StompError(Error):
    """What an ERROR frame says."""


class Frame(NamedTuple):
    command: str
    headers: dict[str, str]
    body: bytes = b""

    def need(self, name: str) -> str:
        if not (value := self.headers.get(name)):
            raise StompError(f"{self.command} needs the header {name}")
        return value

    def number(self, name: str, default: int) -> int:
        if (text := self.headers.get(name)) is None:
            return default
        if not (found := _WHOLE_NUMBER.fullmatch(text)):
            raise StompError(f"the header {name} is a whole number, not {text[:40]!r}")
        return int(found[1])

    def flag(self, name: str) -> bool:
        return self.headers.get(name, "").lower() == "true"


class Parser:
    """It looks at each byte only once or twice, however the stream is cut."""

    def __init__(self) -> None:
        self._version = "1.0"  # CONNECT has no escapes.
        self._max_head_size = self._max_body_size = MAX_HANDSHAKE_SIZE
        self._buffer = bytearray()
        self._searched = 0
        self._head: Frame | None = None
        self._length: int | None = None

    def on_connected(self, version: str, max_body_size: int) -> None:
        self._version = version
        self._max_head_size, self._max_body_size = MAX_HEAD_SIZE, max_body_size

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take(self) -> Frame | None:
        """The next whole frame. Raises StompError."""
        if not (head := self._head or self._take_head()):
            return None
        self._head, buffer = head, self._buffer
        end = buffer.find(0, self._searched) if self._length is None else self._length
        if end < 0:
            end = self._searched = len(buffer)
        if end > self._max_body_size:
            limit = self._max_body_size
            raise StompError(f"the body is over the limit of {limit:,} bytes (max_event_size)")
        if end >= len(buffer):
            return None
        if buffer[end]:
            raise StompError("the body is longer than its content-length, which counts bytes")
        body, self._head, self._searched = bytes(buffer[:end]), None, 0
        del buffer[: end + 1]
        return Frame(head.command, head.headers, body)

    def _take_head(self) -> Frame | None:
        buffer = self._buffer
        if heartbeats := _HEARTBEATS.match(buffer):
            del buffer[: heartbeats.end()]
        if buffer and buffer[0] == FIRST_BYTE:
            raise StompError("this looks like TLS, where a frame was expected")
        found = _END_OF_HEAD.search(buffer, self._searched, self._max_head_size)
        if found is None:
            if len(buffer) >= self._max_head_size:
                raise StompError(f"the headers are over the limit of {self._max_head_size:,} bytes")
            self._searched = max(0, len(buffer) - 2)
            return None
        if found[0] == b"\0":
            raise StompError("a NUL comes before the blank line that ends the headers")
        head, self._searched = self._read_head(bytes(buffer[: found.start()])), 0
        del buffer[: found.end()]
        self._length = None
        if "content-length" in head.headers:
            if (length := head.number("content-length", 0)) < 0:
                raise StompError("content-length is negative")
            self._length = length
        return head

    def _read_head(self, data: bytes) -> Frame:
        try:
            command, *lines = data.decode().split("\n")
        except UnicodeDecodeError:
            raise StompError("the headers are not UTF-8") from None
        if len(lines) > MAX_HEADERS:
            raise StompError(f"a frame has at most {MAX_HEADERS:,} headers")
        headers: dict[str, str] = {}
        for number, line in enumerate(lines, 1):
            # In 1.1 a carriage return is part of the value, unless it ends every line.
            if self._version != "1.1" or command.endswith("\r"):
                line = line.removesuffix("\r")
            name, colon, value = line.partition(":")
            if not (name and colon):
                raise StompError(f"header {number} is not written as name:value")
            if self._version != "1.0" and "\\" in line:
                name, value = _ESCAPE.sub(_unescape, name), _ESCAPE.sub(_unescape, value)
            headers.setdefault(name, value)
        return Frame(command.removesuffix("\r"), headers)


def _unescape(found: re.Match[str]) -> str:
    if found[0] not in _UNESCAPED:
        raise StompError("a header has an unknown escape: write each backslash twice")
    return _UNESCAPED[found[0]]


def encode(version: str, command: str, headers: Mapping[str, str], body: bytes = b"") -> bytes:
    escaped = _ESCAPED[version]
    lines = [
        f"{name.translate(escaped).replace(':', '_')}:{value.translate(escaped)}\n"
        for name, value in headers.items()
        if name.strip()
    ]
    return b"%b\n%b\n%b\0" % (command.encode(), "".join(lines).encode(errors="replace"), body)
