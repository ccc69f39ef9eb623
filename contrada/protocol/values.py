"""What an event may hold, and how Python's values become that."""

import math
import numbers
from collections.abc import Hashable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, Protocol

from contrada.errors import EventError
from contrada.protocol.limits import MAX_NESTING

RESERVED_PREFIX = "$contrada"

_LONGEST_PATH = 400


class Instance(Protocol):
    """Of any dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


Publishable = Mapping[str, Any] | Instance


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise EventError(f"the attribute name {name!r} is not a string")
    if name.startswith(RESERVED_PREFIX):
        raise EventError(f"the attribute name {name!r} is reserved: it starts with $contrada")
    _text(name, "an attribute name")


def plain(value: object, path: str, depth: int = 0) -> object:
    """`value` as CBOR carries it without tags, or EventError naming `path`."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return _text(value, path)
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, numbers.Integral):
        if not -(2**64) <= int(value) < 2**64:
            raise EventError(f"{path} is an integer of more than 64 bits: send it as a string")
        return int(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime):
        return _timestamp(value, path)
    if not isinstance(value, list | tuple | Mapping):
        raise EventError(
            f"{path} is a {type(value).__name__}: an event holds only strings, numbers, "
            "booleans, bytes, aware datetimes, lists and maps"
        )
    if depth == MAX_NESTING:
        raise EventError(f"{path} is nested more than {MAX_NESTING} deep")
    if len(path) > _LONGEST_PATH:
        # It is copied for each value below.
        path = f"{path[: _LONGEST_PATH // 2]}...{path[-_LONGEST_PATH // 2 :]}"
    if not isinstance(value, Mapping):
        return [plain(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
    for key in value:
        if not isinstance(key, str):
            raise EventError(f"{path} has the key {key!r}: the keys of a map must be strings")
    return {_text(k, path): plain(item, f"{path}.{k}", depth + 1) for k, item in value.items()}


def identity(values: Iterable[object]) -> Hashable:
    """A key for these values. To Python, True is 1 and a list has no hash."""
    return tuple([(repr(v),) if type(v) in (bool, list, dict) else v for v in values])


def payload(value: object) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise EventError(f"a payload is bytes, not a {type(value).__name__}: encode it first")
    return bytes(value)


def _text(value: str, path: str) -> str:
    try:
        # Through bytes, so that a member of a str enum becomes its value.
        return value.encode().decode()
    except UnicodeEncodeError:
        raise EventError(f"{path} is not valid Unicode: it holds a lone surrogate") from None


def _timestamp(value: datetime, path: str) -> str:
    if value.utcoffset() is None:
        raise EventError(f"{path} is a datetime with no time zone: use datetime.now(UTC)")
    try:
        moment = value.astimezone(UTC)
    except OverflowError:
        raise EventError(f"{path} is outside the years 1 to 9999 in UTC") from None
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
