"""Replacing files so that a reader finds the old version or the new one, and never a part."""

import os
import secrets
from pathlib import Path


def write_atomically(*files: tuple[Path, bytes, int | None]) -> None:
    """Write each path with its content and mode, or with None the umask's. Raises OSError.

    All are on disk before any takes its place, so a full disk changes none of them.
    """
    written: dict[Path, Path] = {}
    try:
        for path, content, mode in files:
            written[path] = path.with_name(f".partial-{secrets.token_hex(8)}")
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(written[path], flags, mode or 0o666), "wb") as file:
                file.write(content)
                file.flush()
                if mode:
                    os.fchmod(file.fileno(), mode)
                os.fsync(file.fileno())
        for path, partial in written.items():
            partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for partial in written.values():
            partial.unlink(missing_ok=True)
