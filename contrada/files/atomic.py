"""Replacing files so that a reader finds the old version or the new one, and never a part."""

import os
import secrets
from functools import partial
from pathlib import Path


def write_atomically(*files: tuple[Path, bytes, int | None]) -> None:
    """Write each path with its content and mode, or with None the umask's. Raises OSError.

    All are on disk before any takes its place, so a full disk changes none of them.
    """
    written: dict[Path, Path] = {}
    try:
        for path, content, mode in files:
            written[path] = path.with_name(f".partial-{secrets.token_hex(8)}")
            with open(written[path], "xb", opener=partial(os.open, mode=mode or 0o666)) as file:
                file.write(content)
                file.flush()
                if mode:
                    written[path].chmod(mode)
                os.fsync(file.fileno())
        for path, draft in written.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for draft in written.values():
            draft.unlink(missing_ok=True)
