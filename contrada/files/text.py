"""Text files as people save them: any common encoding, any line ending, read as they arrive."""

import codecs
import io
import os
import re
import select
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from contrada.errors import FileError, InputError
from contrada.protocol.limits import MIB

MAX_LINE_LENGTH = 32 * MIB
"""In characters. The largest event fits, even with its bytes written as base64."""

OnRead: TypeAlias = Callable[[int, int | None], None]
"""Hears how many bytes have been read, and how many there are if that is known."""

_CHUNK_SIZE = MIB
_FALLBACK_ENCODING = "windows-1252"
# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = (
    (b"PK\x03\x04", "a spreadsheet or a zip archive: save it as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet: save it as CSV"),
    (b"PAR1\x15", "a Parquet file: save it as CSV"),
    (b"\x1f\x8b", "compressed with gzip: unpack it first"),
    (b"BZh91AY", "compressed with bzip2: unpack it first"),
    (b"\xfd7zX", "compressed with xz: unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd: unpack it first"),
)
_WORD_BEYOND_ASCII = re.compile(r"[a-zA-Z]{0,20}[^\0-\x7f]\w{0,20}")
# Files joined end to end carry a mark at each seam.
_MARK_AT_SEAM = re.compile("\n\ufeff+")


class TextSource:
    """A file or a pipe, decoded, with every line ending turned into a newline."""

    def __init__(
        self,
        name: str,
        descriptor: int,
        encoding: str | None,
        notify: Callable[[str], None] | None,
        on_read: OnRead | None,
    ) -> None:
        self.name = name
        status = os.fstat(descriptor)
        self.is_file = stat.S_ISREG(status.st_mode)
        """Whether it can be read more than once."""
        self.position = 0
        """How many bytes the latest pass has read."""
        self._descriptor = descriptor
        self._encoding = encoding
        self._notify = notify
        self._on_read = on_read
        self._notes: set[str] = set()
        self._start = os.lseek(descriptor, 0, os.SEEK_CUR) if self.is_file else 0
        self._size = status.st_size - self._start if self.is_file else None

    def error(self, line: int, message: str) -> FileError:
        return FileError(f"{self.name}:{line}: {message}")

    def note(self, line: int, message: str) -> None:
        """Tell of a guess, once however often the file is read."""
        if self._notify and message not in self._notes:
            self._notes.add(message)
            self._notify(f"{self.name}:{line}: {message}")

    def has_more(self, within_seconds: float) -> bool:
        """Whether a read would return soon, if only to report the end."""
        return bool(select.select([self._descriptor], [], [], within_seconds)[0])

    def chunks(self) -> Iterator[str]:
        """The text from its start, in pieces that never wait for more than has arrived."""
        if self.is_file:
            os.lseek(self._descriptor, self._start, os.SEEK_SET)
        self.position = 0
        data = self._read()
        while 0 < len(data) < 4 and b"\n" not in data and (more := self._read()):
            data += more
        encoding = self._choose_encoding(data)
        decoder = _Decoder(encoding)
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        line, starts_line = 1, True
        while True:
            decoded, fault = decoder.decode(data)
            text = newlines.decode(decoded, final=bool(fault) or not data)
            if "\0" in text:
                text = text[: text.index("\0")]
                fault = "this holds a zero byte, so is not text: save the file as UTF-8"
            if "\ufeff" in text:
                text = _MARK_AT_SEAM.sub("\n", text.lstrip("\ufeff") if starts_line else text)
            if encoding is None and decoder.encoding == _FALLBACK_ENCODING:
                encoding = decoder.encoding
                self._note_fallback(line, text)
            line += text.count("\n")
            if text:
                starts_line = text[-1] == "\n"
                yield text
            if fault:
                raise self.error(line, fault)
            if not data:
                return
            data = self._read()

    def lines(self, chunks: Iterable[str]) -> Iterator[str]:
        """Cut `chunks` into lines, each with its newline."""
        unended: list[str] = []
        length = count = 0
        for chunk in chunks:
            *whole, rest = chunk.split("\n")
            length += len(whole[0] if whole else rest)
            if length > MAX_LINE_LENGTH:
                raise self.error(
                    count + 1,
                    f"this line is over {MAX_LINE_LENGTH:,} characters long, which is the most: "
                    "split it",
                )
            if whole:
                whole[0] = "".join([*unended, whole[0]])
                unended, length = [], len(rest)
            unended.append(rest)
            for line in whole:
                yield line + "\n"
            count += len(whole)
        if length:
            yield "".join(unended)

    def _read(self) -> bytes:
        try:
            data = os.read(self._descriptor, _CHUNK_SIZE)
        except OSError as error:
            raise FileError(f"cannot read {self.name}: {error.strerror}") from None
        self.position += len(data)
        if self._on_read:
            self._on_read(self.position, self._size)
        return data

    def _choose_encoding(self, start: bytes) -> str | None:
        """A byte-order mark leaves no doubt, so it overrules even an encoding that was named."""
        for signature, what in _NOT_TEXT:
            if start.startswith(signature):
                raise FileError(f"{self.name} is {what}")
        for mark, encoding in _MARKS:
            if start.startswith(mark):
                return encoding
        if self._encoding is not None:
            return self._encoding
        # Without a mark, UTF-16 shows itself by the zero half of each Latin letter and digit.
        even, odd = start[0:200:2], start[1:200:2]
        if odd.count(0) > len(odd) / 4 + even.count(0):
            return "utf-16-le"
        if even.count(0) > len(even) / 4 + odd.count(0):
            return "utf-16-be"
        return None

    def _note_fallback(self, line: int, text: str) -> None:
        """Nearly any bytes are Windows-1252, so only the user can see whether this is."""
        if found := _WORD_BEYOND_ASCII.search(text):
            self.note(
                line + text.count("\n", 0, found.start()),
                f"this is not UTF-8, so it is read as Windows-1252. If {found[0]!r} looks wrong, "
                "pass --encoding",
            )


class _Decoder:
    """Given no encoding, lets the first character beyond ASCII choose UTF-8 or Windows-1252."""

    def __init__(self, encoding: str | None) -> None:
        self._is_settled = encoding is not None
        self._use(encoding or "utf-8")

    def _use(self, encoding: str) -> None:
        self.encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()

    def decode(self, data: bytes) -> tuple[str, str | None]:
        """The text up to the first fault, and that fault. No data means the end."""
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            good = error.object[: error.start]
            if not self._is_settled and good.isascii():
                self._is_settled = True
                self._use(_FALLBACK_ENCODING)
                return self.decode(error.object)
            return good.decode(self.encoding, "replace"), (
                f"byte 0x{error.object[error.start]:02x} is not {self.encoding} text: "
                "save the file as UTF-8"
            )
        except UnicodeError as error:
            return "", f"this is not {self.encoding} text: {error}"
        self._is_settled = self._is_settled or not text.isascii()
        return text, None


def source_name(path: str) -> str:
    return "standard input" if path == "-" else path


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"--encoding takes a name such as utf-8, utf-16 or windows-1252, not {name!r}"
        ) from None


@contextmanager
def open_text(
    path: str | os.PathLike[str],
    encoding: str | None = None,
    notify: Callable[[str], None] | None = None,
    on_read: OnRead | None = None,
) -> Iterator[TextSource]:
    """Open a file, or standard input for `-`. `notify` hears of each guess about it."""
    name = os.fspath(path)
    if name == "-":
        if sys.stdin is None:
            raise FileError("cannot read standard input: it is closed")
        yield TextSource(source_name(name), sys.stdin.fileno(), encoding, notify, on_read)
        return
    try:
        descriptor = os.open(name, os.O_RDONLY)
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror}") from None
    try:
        yield TextSource(name, descriptor, encoding, notify, on_read)
    finally:
        os.close(descriptor)


def read_text(path: str | os.PathLike[str], max_length: int) -> str:
    """All of a small file."""
    text = ""
    with open_text(path) as source:
        for chunk in source.chunks():
            text += chunk
            if len(text) > max_length:
                raise FileError(f"{source.name} is longer than {max_length:,} characters")
    return text
