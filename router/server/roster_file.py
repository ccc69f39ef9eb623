"""The roster in a broker's folder, so that it knows its cluster even if it restarts cut off."""

import logging
import zlib
from pathlib import Path

from contrada.errors import FileError, ProtocolError
from contrada.files.atomic import write_atomically
from contrada.protocol import wire
from contrada.protocol.frames import Roster
from contrada.protocol.reasons import os_reason

logger = logging.getLogger("contrada.broker")

ROSTER_FILE = "roster.cbor"
_CHECKSUM_SIZE = 4


def read_roster(folder: Path | None) -> Roster:
    """An empty one if there is none. Raises FileError if it is damaged."""
    if folder is None or not (path := folder / ROSTER_FILE).exists():
        return Roster()
    data = path.read_bytes()
    try:
        if data != _sealed(frame := data[_CHECKSUM_SIZE:]):
            raise ProtocolError("its checksum is wrong")
        return decode_roster(frame)
    except ProtocolError as error:
        fix = "delete it, and the broker learns it again from the others"
        raise FileError(f"{path} is damaged, as {error}: {fix}") from None


def write_roster(folder: Path, roster: Roster) -> None:
    """A failure is only logged, as the other brokers have the roster too."""
    try:
        write_atomically((folder / ROSTER_FILE, _sealed(wire.encode(roster)), 0o600))
    except OSError as error:
        logger.error("%s cannot be written: %s", folder / ROSTER_FILE, os_reason(error))


def decode_roster(frame: bytes) -> Roster:
    match list(wire.FrameReader().feed(frame)):
        case [Roster() as roster]:
            return roster
    raise ProtocolError("it holds no roster")


def _sealed(frame: bytes) -> bytes:
    return zlib.crc32(frame).to_bytes(_CHECKSUM_SIZE) + frame
