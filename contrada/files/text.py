"""Text files as people save them: any common encoding, any line ending, read as they arrive."""

import codecs
import io
import os
import select
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from contrada.errors import FileError, InputError
from contrada.protocol.limits import MIB

MAX_LINE_LENGTH = 64 * MIB

_CHUNK_SIZE = MIB
# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = (
    (b"PK\x03\x04", "a spreadsheet or a zip archive: save it as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet: save it as CSV"),
    (b"\x1f\x8b", "compressed with gzip: unpack it first"),
)


class TextSource:
    """A file or a pipe, decoded, with every line ending turned into a newline."""

    def __init__(self, name: str, descriptor: int, encoding: str | None) -> None:
        self.name = name
        self.is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        """Whether it can be read more than once."""
        self._descriptor = descriptor
        self._encoding = encoding
        self._start = os.lseek(descriptor, 0, os.SEEK_CUR) if self.is_file else 0

    def error(self, line: int, message: str) -> FileError:
        return FileError(f"{self.name}:{line}: {message}")

    def has_more(self, within_seconds: float) -> bool:
        """Whether a read would return soon, if only to report the end."""
        return bool(select.select([self._descriptor], [], [], within_seconds)[0])

    def chunks(self) -> Iterator[str]:
        """The text from its start, in pieces that never wait for more than has arrived."""
        if self.is_file:
            os.lseek(self._descriptor, self._start, os.SEEK_SET)
        data = self._read()
        while 0 < len(data) < 4 and b"\n" not in data and (more := self._read()):
            data += more
        decoder = _Decoder(self._encoding or self._announced_encoding(data))
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        line = 1
        while True:
            decoded, fault = decoder.decode(data)
            text = newlines.decode(decoded, final=not data)
            if "\0" in text:
                text, fault = text[: text.index("\0")], "this is binary data, not text"
            # Files joined end to end carry a mark at each seam.
            text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
            line += text.count("\n")
            if text:
                yield text
            if fault:
                raise self.error(line, fault)
            if not data:
                return
            data = self._read()

    def lines(self, chunks: Iterable[str]) -> Iterator[str]:
        """Cut `chunks` into lines, each with its newline."""
        rest = ""
        count = 0
        for chunk in chunks:
            *whole, rest = (rest + chunk).split("\n")
            for line in whole:
                yield line + "\n"
            count += len(whole)
            if len(rest) > MAX_LINE_LENGTH:
                raise self.error(count + 1, f"this line is over {MAX_LINE_LENGTH // MIB} MiB long")
        if rest:
            yield rest

    def _read(self) -> bytes:
        try:
            return os.read(self._descriptor, _CHUNK_SIZE)
        except OSError as error:
            raise FileError(f"cannot read {self.name}: {error.strerror}") from None

    def _announced_encoding(self, start: bytes) -> str | None:
        for signature, what in _NOT_TEXT:
            if start.startswith(signature):
                raise FileError(f"{self.name} is {what}")
        for mark, encoding in _MARKS:
            if start.startswith(mark):
                return encoding
        # Without a mark, UTF-16 shows itself by the zero half of each Latin letter.
        even, odd = start[0:200:2], start[1:200:2]
        if odd.count(0) > len(odd) / 2 and 0 not in even:
            return "utf-16-le"
        if even.count(0) > len(even) / 2 and 0 not in odd:
            return "utf-16-be"
        return None


class _Decoder:
    """Given no encoding, lets the first character beyond ASCII choose UTF-8 or Windows-1252."""

    def __init__(self, encoding: str | None) -> None:
        self._is_settled = encoding is not None
        self._use(encoding or "utf-8")

    def _use(self, encoding: str) -> None:
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()

    def decode(self, data: bytes) -> tuple[str, str | None]:
        """The text up to the first fault, and that fault. No data means the end."""
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            good = error.object[: error.start]
            if not self._is_settled and good.isascii():
                self._is_settled = True
                self._use("windows-1252")
                return self.decode(error.object)
            return good.decode(self._encoding, "replace"), (
                f"byte 0x{error.object[error.start]:02x} is not {self._encoding} text: "
                "save the file as UTF-8"
            )
        except UnicodeError as error:
            return "", f"this is not {self._encoding} text: {error}"
        self._is_settled = self._is_settled or not text.isascii()
        return text, None


@contextmanager
def open_text(path: str | os.PathLike[str], encoding: str | None = None) -> Iterator[TextSource]:
    """Open a file, or standard input for `-`."""
    name = os.fspath(path)
    if encoding is not None:
        try:
            "a".encode(encoding)
        except (LookupError, UnicodeError):
            raise InputError(
                f"{encoding!r} is not an encoding: try utf-8, utf-16 or windows-1252"
            ) from None
    if name == "-":
        if sys.stdin is None:
            raise FileError("cannot read standard input: it is closed")
        yield TextSource("standard input", sys.stdin.fileno(), encoding)
        return
    try:
        descriptor = os.open(name, os.O_RDONLY)
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror}") from None
    try:
        yield TextSource(name, descriptor, encoding)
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
