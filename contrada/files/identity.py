"""Telling a file from its copies, whatever has become of its name, owner, mode and labels."""

import ctypes
import os
import struct
import sys
from pathlib import Path

# From Linux's statx(2), which Python 3.13 does not offer.
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX = struct.Struct("=I76xqI164x")


def identity(path: Path) -> int:
    """Return a file's time of birth or else its inode, which ext4 and XFS may give out again."""
    return birth_nanoseconds(path) or path.stat().st_ino % 2**63


def birth_nanoseconds(path: Path) -> int | None:
    """Return None where the system does not say, or lets a copy keep the time, as macOS does."""
    statx = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
    answer = ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer):
        return None
    known, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return seconds * 10**9 + nanoseconds if known & _STATX_BTIME else None
