"""What an event may hold, and how Python's values become that."""

from collections.abc import Mapping, Sequence, Set
from itertools import repeat
from typing import Any, ClassVar, Protocol

from contrada.covering.language.conversion import INTEGERS, UnfitError, convert
from contrada.covering.reserved import PREFIX
from contrada.errors import EventError
from contrada.protocol.limits import MAX_CONTAINERS, MAX_NESTING, MAX_VALUES

RESERVED_PREFIX = PREFIX

_LONGEST_PATH = 400


class Instance(Protocol):
    """Of any dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


class Model(Protocol):
    """An instance of any pydantic model."""

    __pydantic_fields_set__: set[str]


Publishable = Mapping[str, Any] | Instance | Model
Reserved = dict[str, object]
"""Attributes of Contrada's own, such as a retain key, that travel hidden in an event."""


class Members(list[Any]):
    """What was a set, before its members became maps or lists, which have no hash."""


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise EventError(f"the attribute name {name!r} is not a string")
    if name.startswith(RESERVED_PREFIX):
        raise EventError(f"the attribute name {name!r} is reserved: it starts with $contrada")
    _text(name, "an attribute name")


class _Room:
    """How much more an event may hold. Counting ahead refuses a huge one before it is copied."""

    __slots__ = ("containers", "values")

    def __init__(self) -> None:
        self.containers, self.values = MAX_CONTAINERS, MAX_VALUES

    def take(self, path: str, values: int) -> None:
        self.containers -= 1
        self.values -= values
        if self.values < 0 or self.containers < 0:
            limit = f"{MAX_VALUES:,} values"
            if self.containers < 0:
                limit = f"{MAX_CONTAINERS:,} lists and maps"
            raise EventError(
                f"{path} takes the event past the limit of {limit}: split it, or send that part "
                "as its payload"
            )


def plain_row(row: Sequence[object], names: Sequence[str]) -> list[Any]:
    (room := _Room()).values -= 2 * len(names)
    return list(map(_plain, row, names, repeat(0), repeat(room)))


def plain(value: object, path: str) -> object:
    """`value` as CBOR carries it without tags, or EventError naming `path`."""
    return _plain(value, path, 0, _Room())


def _plain(value: Any, path: str, depth: int, room: _Room) -> object:
    try:
        value = convert(value)
    except UnfitError as error:
        raise EventError(f"{path} {error}") from None
    if type(value) is str:
        return _text(value, path)
    if type(value) is int and value not in INTEGERS:
        raise EventError(f"{path} is an integer of more than 64 bits: send it as a string")
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if depth == MAX_NESTING:
        raise EventError(f"{path} is nested more than {MAX_NESTING} deep")
    if len(path) > _LONGEST_PATH:
        # It is copied for each value below.
        path = f"{path[: _LONGEST_PATH // 2]}...{path[-_LONGEST_PATH // 2 :]}"
    depth += 1
    is_list = type(value) is list
    if is_list or not isinstance(value, Mapping):
        room.take(path, len(value))
        items = [_plain(item, f"{path}[{index}]", depth, room) for index, item in enumerate(value)]
        return (
            sorted(items, key=_order) if not is_list and isinstance(value, Set | Members) else items
        )
    room.take(path, 2 * len(value))
    for key in value:
        if not isinstance(key, str):
            raise EventError(f"{path} has the key {key!r}: the keys of a map must be strings")
    return {_text(k, path): _plain(item, f"{path}.{k}", depth, room) for k, item in value.items()}


def _order(item: Any) -> tuple[int, Any]:
    """Equal sets become equal lists, whatever the process's hashes."""
    if isinstance(item, (int, float)):
        return 0, item
    return (1, item) if type(item) is str else (2, repr(item))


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
