"""Checking and encoding an event as a row, under a list of names that its neighbours share.

Each event is encoded as it is published. That copies it, finds what is wrong with it while its
caller can still be told, and gives its size.
"""

import re
from collections.abc import Mapping
from typing import Any

import cbor2

from contrada.covering.reserved import IMPLICIT
from contrada.errors import EventError
from contrada.protocol import values
from contrada.protocol.batch import SCALARS
from contrada.protocol.values import Reserved

# An absent attribute costs a byte. So events may share a list with this many names that they lack.
_SPARE_NAMES = 64
# How a huge integer and a NaN are encoded. Other values may hold these bytes by chance.
_SUSPECT = re.compile(rb"[\xc2\xc3\xf9](?:(?<!\xf9)[\x49-\x5b]|(?<=\xf9)\x7e\x00)").search


class RowEncoder:
    _names_with_reserved: tuple[object, ...] | None
    """The names of the last event that had reserved attributes. All are among `names`."""

    def __init__(self) -> None:
        self.use_names(())

    def encode_usual(self, event: Mapping[str, Any]) -> bytes | None:
        """As `encode`, for a flat dict with the same names as the last. None for any other."""
        if type(event) is not dict or tuple(event) != self._plain_names:
            return None
        return _encode_scalars([*event.values()])

    def encode(
        self, event: Mapping[str, Any], reserved: Reserved | None = None
    ) -> tuple[list[Any], bytes]:
        """The event's plain values under `names`, which change if they must, and those encoded."""
        if type(event) is not dict and not isinstance(event, Mapping):
            raise EventError(f"an event is a mapping of names, not a {type(event).__name__}")
        if (names := tuple(event)) == self._plain_names and not reserved:
            row = list(event.values())
        elif reserved and (names, *reserved) == self._names_with_reserved:
            row = list(map({**event, **reserved}.get, self.names))
        else:
            for name in IMPLICIT.intersection(own_names := names):
                values.check_name(name)
            if reserved:
                event, names = {**event, **reserved}, (*names, *reserved)
            new = [name for name in names if name not in self._name_set]
            if len(self.names) + len(new) > len(names) + _SPARE_NAMES:
                self.use_names(names)
            elif new:
                self.use_names((*self.names, *new))
            row = list(map(event.get, self.names))
            if reserved:
                self._names_with_reserved = (own_names, *reserved)
        if encoded := _encode_scalars(row):
            return row, encoded
        row = values.plain_row(row, self.names)
        return row, cbor2.dumps(row)

    def use_names(self, names: tuple[str, ...]) -> None:
        encoded = _encode_usual_names(names)
        if encoded is None:
            for name in names:
                if name not in IMPLICIT:
                    values.check_name(name)
            encoded = cbor2.dumps([values.plain(name, name) for name in names])
        self.names, self._name_set, self.encoded_names = names, frozenset(names), encoded
        self._plain_names = names if IMPLICIT.isdisjoint(names) else None
        self._names_with_reserved = None


def _encode_scalars(row: list[Any]) -> bytes | None:
    """None if a value must be converted, or may be wrong."""
    if not SCALARS.issuperset(map(type, row)):
        return None
    try:
        encoded = cbor2.dumps(row)
    except UnicodeEncodeError:
        return None
    # Looking for single bytes is far quicker than the pattern, and mostly enough.
    is_suspect = (0xF9 in encoded or 0xC2 in encoded or 0xC3 in encoded) and _SUSPECT(encoded)
    return None if is_suspect else encoded


def _encode_usual_names(names: tuple[str, ...]) -> bytes | None:
    """None if they need a closer look. With events of many shapes, this runs for most of them."""
    if {str}.issuperset(map(type, names)):
        text = "".join(names)
        if text.isascii() and values.RESERVED_PREFIX not in text:
            return cbor2.dumps(names)
    return None
