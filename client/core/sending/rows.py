"""Checking and encoding an event as a row, under a list of names that its neighbours share.

Each event is encoded as it is published. That copies it, finds what is wrong with it while its
caller can still be told, and gives its size.
"""

import re
from collections.abc import Callable, Container, Mapping
from functools import partial
from itertools import filterfalse
from typing import Any

from contrada.covering.reserved import IMPLICIT
from contrada.errors import EventError
from contrada.native import twinned
from contrada.protocol import cbor, values
from contrada.protocol.batch import SCALARS
from contrada.protocol.values import Reserved

# An absent attribute costs a byte. So events may share a list with this many names that they lack.
_SPARE_NAMES = 64
# How a huge integer and a NaN are encoded. Other values may hold these bytes by chance.
_SUSPECT = re.compile(rb"[\xc2\xc3\xf9](?:(?<!\xf9)[\x49-\x5b]|(?<=\xf9)\x7e\x00)").search


class RowEncoder:
    names: tuple[str, ...]
    encoded_names: bytes
    encode_usual: Callable[[Mapping[str, Any]], bytes | None]
    """As `encode`, for a dict that needs no change of `names`. None for any other."""

    def __init__(self) -> None:
        self.forget_names()

    def forget_names(self) -> None:
        """The next event gets a list of its own names."""
        self._columns: dict[str, int] = {}
        self._users_columns: dict[str, int] = {}
        self.names = ()
        self._add_names([])

    def encode(self, event: Mapping[str, Any], reserved: Reserved | None = None) -> bytes:
        """The event as a row under `names`, which change if they must."""
        if type(event) is not dict and not isinstance(event, Mapping):
            raise EventError(f"an event is a mapping of names, not a {type(event).__name__}")
        if not {str}.issuperset(map(type, event)):
            event = _with_plain_names(event)
        for name in IMPLICIT.intersection(event):
            values.check_name(name)
        event = {**event, **(reserved or {})}
        if row := encode_row(self.names, self._columns, len(self.names) - _SPARE_NAMES, event):
            return row
        self.add_names_of(event, IMPLICIT)
        row = encode_row(self.names, self._columns, 0, event)
        assert row
        return row

    def add_names_of(self, event: dict[str, Any], allowed: Container[str] = ()) -> bool:
        """Whether they now follow the old names. Reserved ones are refused, unless allowed."""
        new = list(filterfalse(self._columns.__contains__, event))
        if not (are_kept := len(self.names) + len(new) <= len(event) + _SPARE_NAMES):
            self.forget_names()
            new = list(event)
        for name in new:
            if type(name) is not str:
                return False  # It is for `encode` to convert or to refuse.
            if (name[:1] == "$" or not name.isascii()) and name not in allowed:
                values.check_name(name)
        if new:
            self._add_names(new)
        return are_kept

    def plain_values(self, event: Mapping[str, Any], reserved: Reserved | None) -> list[Any]:
        """As `encode`, but gives the values that a subscriber would get."""
        row: list[Any] = cbor.decode(self.encode(event, reserved))
        return row

    def _add_names(self, new: list[str]) -> None:
        for column, name in enumerate(new, len(self.names)):
            self._columns[name] = column
            if name not in IMPLICIT:
                self._users_columns[name] = column
        self.names += tuple(new)
        self.encoded_names = cbor.encode(self.names)
        fewest = len(self.names) - _SPARE_NAMES
        self.encode_usual = partial(encode_row, self.names, self._users_columns, fewest)


def _with_plain_names(event: Mapping[str, Any]) -> dict[str, Any]:
    """A subclass of str may not equal its own text, and a batch must not list one name twice."""
    for name in event:
        values.check_name(name)
    plain = {str.__str__(name): value for name, value in event.items()}
    if len(plain) < len(event):
        raise EventError("the event has two attributes whose names have the same text")
    return plain


@twinned
def encode_row(
    names: tuple[str, ...], columns: dict[str, int], fewest: int, event: Mapping[str, Any]
) -> bytes | None:
    """Its plain values under `names`, or EventError.

    None unless it is a dict of at least `fewest` names, which are all among `columns`.
    """
    if type(event) is not dict or len(event) < fewest:
        return None
    if len(columns) == len(names) and tuple(event) == names:
        row = [*event.values()]
    elif columns.keys() >= event.keys():
        row = list(map(event.get, names))
    else:
        return None
    return _encode_scalars(row) or cbor.encode(values.plain_row(row, names))


def _encode_scalars(row: list[Any]) -> bytes | None:
    """None if a value must be converted, or may be wrong."""
    if not SCALARS.issuperset(map(type, row)):
        return None
    try:
        encoded = cbor.encode(row)
    except UnicodeEncodeError:
        return None
    # Looking for single bytes is far quicker than the pattern, and mostly enough.
    is_suspect = (0xF9 in encoded or 0xC2 in encoded or 0xC3 in encoded) and _SUSPECT(encoded)
    return None if is_suspect else encoded
