"""Frames as arrays of plain values, each checked against its field's annotation.

So no handler sees a wrong type, or a number out of bounds. Wherever an array stands for a frame or
a tuple, values beyond those known here come from a later version, and are ignored.
"""

import math
import types
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import attrgetter
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from contrada.errors import ProtocolError
from contrada.native import twinned
from contrada.protocol import cbor
from contrada.protocol.batch import Batch
from contrada.protocol.bounds import MAX_COUNT
from contrada.protocol.frames import Frame

T = TypeVar("T")
_Reader = Callable[[Any], Any]


def wire_name(kind: type) -> str:
    return getattr(kind, "wire_name", kind.__name__)


def to_array(frame: Frame) -> tuple[Any, ...]:
    layout = _BY_TYPE[type(frame)]
    return (layout.name, *layout.values_of(frame))


def from_array(array: Any) -> Frame:
    if type(array) is not list or not array or type(array[0]) is not str:
        raise ProtocolError("a frame must be an array that starts with its name")
    layout = _BY_NAME.get(name := array.pop(0))
    if layout is None:
        raise ProtocolError(f"there is no frame called {name[:40]!r}")
    frame: Frame = layout.read(array)
    return frame


def unpacked(kind: type[T], data: Any) -> T:
    """A named tuple that was encoded by itself, to be stored or to travel in a survey."""
    record: T = cached_reader(kind)(cbor.decode(_exactly(bytes, data)))
    return record


class _Layout:
    """The fields of a frame, or of a named tuple inside one."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self.name = wire_name(kind)
        hints = get_type_hints(kind, include_extras=True)
        self._fields = tuple(_field(f"{self.name}.{name}", hint) for name, hint in hints.items())
        paths = [f"{name}.body" if hint is Batch else name for name, hint in hints.items()]
        self.values_of: Callable[[Any], Iterable[Any]] = (
            attrgetter(*paths)
            if len(paths) > 1
            else lambda frame: [getattr(frame, name) for name in paths]
        )

    def read(self, array: Any) -> Any:
        values = read_fields(self._fields, array)
        try:
            return self._kind(*values)
        except TypeError:
            raise ProtocolError(f"{self._fields[len(values)].name} is missing") from None


class Field(NamedTuple):
    name: str
    kinds: tuple[type, ...]
    """A value of one of these types needs no reading, if it is within the limit."""
    limit: int
    read: _Reader


def _field(name: str, hint: Any) -> Field:
    kind, limit = _bounded(hint)
    kinds: tuple[type, ...] = (kind,) if kind in (int, str, bool, bytes) else ()
    if get_origin(kind) in (types.UnionType, Union) and types.NoneType in get_args(kind):
        kinds = (types.NoneType,)
    return Field(name, kinds, limit, reader(hint))


@twinned
def read_fields(fields: tuple[Field, ...], array: Any) -> list[Any]:
    values = []
    for (name, kinds, limit, read), value in zip(fields, _exactly(list, array), strict=False):
        if (kind := type(value)) in kinds and (
            0 <= value <= limit if kind is int else kind is not str or len(value) <= limit
        ):
            values.append(value)
            continue
        try:
            values.append(read(value))
        except ProtocolError as error:
            raise ProtocolError(f"{name}: {error}") from None
    return values


def _bounded(hint: Any) -> tuple[Any, int]:
    """The type without its bound, and the bound."""
    if get_origin(hint) is Annotated:
        kind, bound = get_args(hint)
        return kind, bound.limit
    return hint, MAX_COUNT


def reader(hint: Any) -> _Reader:
    """A function that checks a decoded value against this annotation, or raises ProtocolError."""
    kind, limit = _bounded(hint)
    if kind in (int, str):
        return partial(_count if kind is int else _text, limit)
    if kind is float:
        return _finite
    if kind is Batch:
        return lambda value: Batch(_exactly(bytes, value))
    if kind is Any:
        return lambda value: value
    if get_origin(kind):
        return _compound_reader(get_origin(kind), get_args(kind))
    return _Layout(kind).read if issubclass(kind, tuple) else partial(_exactly, kind)


def _compound_reader(origin: Any, parts: tuple[Any, ...]) -> _Reader:
    first, *others = readers = list(map(reader, parts))
    if origin is list and (item := _bounded(parts[0]))[0] is int:
        return partial(_counts, item[1])
    if origin is list:
        return lambda value: list(map(first, _exactly(list, value)))
    if origin is tuple:
        return partial(_tuple, tuple(_field(f"value {n}", part) for n, part in enumerate(parts, 1)))
    if origin is dict:
        return lambda value: {first(k): others[0](v) for k, v in _exactly(dict, value).items()}
    if parts[1:] == (types.NoneType,):
        return lambda value: None if value is None else first(value)
    # A union of plain types. What is none of them is refused as not being the first.
    by_type = dict(zip(parts, readers, strict=True))
    return lambda value: by_type.get(type(value), first)(value)


def _exactly(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise ProtocolError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _count(limit: int, value: Any) -> int:
    if type(value) is int and 0 <= value <= limit:
        return value
    raise ProtocolError(f"{_exactly(int, value):,} is not between 0 and {limit:,}")


def _counts(limit: int, value: Any) -> list[int]:
    """As reading each with `_count`, without a call per event."""
    counts: list[int] = _exactly(list, value)
    if len(counts) == 1 and type(counts[0]) is int and 0 <= counts[0] <= limit:
        return counts
    if set(map(type, counts)) == {int} and min(counts) >= 0 and max(counts) <= limit:
        return counts
    return [_count(limit, item) for item in counts]


def _text(limit: int, value: Any) -> str:
    if type(value) is str and len(value) <= limit:
        return value
    length = len(_exactly(str, value))
    raise ProtocolError(f"a text of {length:,} characters is over the limit of {limit:,}")


def _finite(value: Any) -> float:
    # Many languages write 2.0 as 2.
    number = float(value) if type(value) is int else _exactly(float, value)
    if not math.isfinite(number):
        raise ProtocolError(f"{number} is not a finite number")
    return number


def _tuple(fields: tuple[Field, ...], value: Any) -> tuple[Any, ...]:
    if len(values := read_fields(fields, value)) < len(fields):
        raise ProtocolError(f"expected {len(fields)} values, found {len(value)}")
    return tuple(values)


# A simulation makes thousands of routers, and each reads the same commands.
cached_reader: Callable[[type], _Reader] = cache(reader)
_BY_TYPE: dict[type, _Layout] = {kind: _Layout(kind) for kind in get_args(Frame)}
_BY_NAME = {layout.name: layout for layout in _BY_TYPE.values()}
