"""Text from a file or a pipe, as it arrives. It is UTF-8 unless the user names another encoding."""

import codecs
import io
import os
import select
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from contrada.errors import FileError
from contrada.protocol.limits import MIB

MAX_LINE_LENGTH = 32 * MIB
"""In characters. The largest event fits, even with its bytes written as base64."""

_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)

OnRead: TypeAlias = Callable[[int, int | None], None]
"""Is told how many bytes have been read, and how many there are if that is known."""


class Source:
    """Words the errors and warnings about one file, each with its line."""

    def __init__(self, name: str, notify: Callable[[str], None] | None = None) -> None:
        self.name = "standard input" if name == "-" else name
        self._notify = notify
        self._warnings: set[str] = set()

    def error(self, line: int | str, message: str) -> FileError:
        return FileError(f"{self.name}:{line}: {message}")

    def warn(self, line: int | str, message: str) -> None:
        """Report a reading that the user may want to overrule. Each message is given once."""
        if self._notify and message not in self._warnings:
            self._warnings.add(message)
            self._notify(f"{self.name}:{line}: {message}")

    def lines(self, chunks: Iterable[str], max_length: int = MAX_LINE_LENGTH) -> Iterator[str]:
        """Cut `chunks` into lines, each with its newline."""
        count, rest = 0, ""
        for chunk in chunks:
            lines = chunk.split("\n")
            lines[0] = rest + lines[0]
            if max(map(len, lines)) > max_length:
                count += next(n for n, line in enumerate(lines, 1) if len(line) > max_length)
                raise self.error(count, f"this line is over {max_length:,} characters: split it")
            rest = lines.pop()
            count += len(lines)
            for line in lines:
                yield line + "\n"
        if rest:
            yield rest


class TextFile(Source):
    """An open file or pipe."""

    def __init__(self, name: str, descriptor: int, notify: Callable[[str], None] | None) -> None:
        super().__init__(name, notify)
        self._descriptor = descriptor
        status = os.fstat(descriptor)
        self.is_pipe = not stat.S_ISREG(status.st_mode)
        """A pipe can be read only once."""
        self._start = 0 if self.is_pipe else os.lseek(descriptor, 0, os.SEEK_CUR)
        self._size = None if self.is_pipe else status.st_size - self._start

    def has_more(self, within_seconds: float) -> bool:
        """Whether a read would return soon, if only to report the end."""
        try:
            return bool(select.select([self._descriptor], [], [], within_seconds)[0])
        except OSError:  # Windows can wait only for a socket.
            return False

    def chunks(
        self,
        encoding: str | None = None,
        advice: str = "save it as UTF-8",
        on_read: OnRead | None = None,
        chunk_size: int = MIB,
    ) -> Iterator[str]:
        """Yield the text from its start, with every line ending turned into a newline.

        No chunk waits for more than has arrived. `advice` ends the error for bytes that are no
        text in this encoding.
        """
        if not self.is_pipe:
            os.lseek(self._descriptor, self._start, os.SEEK_SET)
        decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(encoding or "utf-8-sig")(), translate=True
        )
        fault = f"this is not {encoding or 'UTF-8'} text"
        line, position, starts_line = 1, 0, True
        while True:
            try:
                data = os.read(self._descriptor, chunk_size)
                text = decoder.decode(data, final=not data)
            except OSError as error:
                raise FileError(f"cannot read {self.name}: {error.strerror}") from None
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    line += error.object.count(b"\n", 0, error.start)
                    fault += f" (byte {error.object[error.start]:#04x})"
                raise self.error(line, f"{fault}: {advice}") from None
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise self.error(line, f"{fault} (a zero byte): {advice}")
            line, position = line + text.count("\n"), position + len(data)
            if on_read:
                on_read(position, self._size)
            # Files that were joined end to end have a byte-order mark at each seam.
            text = text.replace("\n\ufeff", "\n").removeprefix("\ufeff" if starts_line else "")
            if text:
                starts_line = text.endswith("\n")
                yield text
            if not data:
                return


@contextmanager
def open_text(
    path: str | os.PathLike[str], notify: Callable[[str], None] | None = None
) -> Iterator[TextFile]:
    """Open a file, or standard input for `-`. `notify` is given each warning about it."""
    name = os.fspath(path)
    if name == "-" and sys.stdin is None:
        raise FileError("cannot read standard input: it is closed")
    try:
        descriptor = os.dup(sys.stdin.fileno()) if name == "-" else os.open(name, _READ_BYTES)
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror}") from None
    try:
        yield TextFile(name, descriptor, notify)
    finally:
        os.close(descriptor)


def read_text(path: str | os.PathLike[str], max_length: int) -> str:
    """Read all of a small file."""
    text = ""
    with open_text(path) as file:
        for chunk in file.chunks():
            text += chunk
            if len(text) > max_length:
                raise FileError(f"{file.name} is longer than {max_length:,} characters")
    return text
