"""A dataclass's fields as an event's plain values, and back.

The way out follows the values. The way back follows the subscriber's own annotations, so a sender
never chooses what is built.
"""

import contextlib
import dataclasses
import typing
from collections import abc
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from types import NoneType, UnionType
from typing import Any, NamedTuple
from uuid import UUID

from contrada.client.core import models
from contrada.client.core.models import MAX_CACHED_CLASSES as MAX_CACHED_CLASSES
from contrada.errors import EventError, InputError
from contrada.protocol.batch import SCALARS
from contrada.protocol.limits import MAX_NESTING
from contrada.protocol.values import Members, plain

_Reader = Callable[[Any, str], Any]
"""Takes a plain value, and its path for the error."""


class _Field(NamedTuple):
    name: str
    read: _Reader
    is_optional: bool
    is_required: bool
    is_argument: bool


def is_class(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or models.is_model(kind)


def is_instance(value: object) -> bool:
    return is_class(type(value))


def names(kind: type) -> list[str]:
    return (
        models.names(kind) if models.is_model(kind) else [f.name for f in dataclasses.fields(kind)]
    )


def flatten(value: Any, depth: int = 0) -> Any:
    """With no dataclass or enum left in it. Whatever else an event cannot hold is refused later."""
    if type(value) in SCALARS:
        return value
    if depth > MAX_NESTING:
        raise EventError(f"a {type(value).__name__} is nested more than {MAX_NESTING} deep")
    if isinstance(value, Enum):
        return flatten(value.value, depth)
    if dataclasses.is_dataclass(kind := type(value)):
        return {name: flatten(getattr(value, name, None), depth + 1) for name in names(kind)}
    if models.is_model(kind):
        return flatten(models.dump(value), depth)
    if isinstance(value, Mapping):
        return {flatten(key): flatten(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | abc.Set):
        items = [flatten(item, depth + 1) for item in value]
        return Members(items) if isinstance(value, abc.Set) else items
    return value


def build(kind: type, attributes: Any, path: str) -> Any:
    """An instance, or EventError naming the field at fault. The class's own code may raise too."""
    if models.is_model(kind):
        return models.build(kind, flatten(attributes), path)
    if not isinstance(attributes, Mapping):
        raise _misfit(attributes, path, "a map")
    arguments: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for name, read, is_optional, is_required, is_argument in _fields(kind):
        value = attributes.get(name)
        if value is not None:
            (arguments if is_argument else others)[name] = read(value, f"{path}.{name}")
        elif is_optional and is_argument:
            # None travels as absence, so a default must not take its place.
            arguments[name] = None
        elif is_required:
            raise EventError(f"{path}.{name} is missing, and has no default")
    instance = kind(**models.by_aliases(kind, arguments))
    for name, value in others.items():
        object.__setattr__(instance, name, value)
    return instance


def check(kind: type) -> None:
    """Raises InputError if no event could be built into this class."""
    seen, waiting = set(), [kind]
    while waiting:
        hint = waiting.pop()
        if not (isinstance(hint, type) and dataclasses.is_dataclass(hint)):
            waiting += typing.get_args(hint)
        elif hint not in seen:
            seen.add(hint)
            waiting += [_hints(hint)[field.name] for field in _fields(hint)]


@lru_cache(MAX_CACHED_CLASSES)
def _hints(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind)
    except (NameError, TypeError, AttributeError, SyntaxError) as error:
        raise InputError(
            f"the annotations of {kind.__name__} cannot be read ({error}): "
            "define or import what they name at the top of its module"
        ) from None


@lru_cache(MAX_CACHED_CLASSES)
def _fields(kind: type) -> list[_Field]:
    found = []
    for field in dataclasses.fields(kind):
        hint = _hints(kind)[field.name]
        has_default = not (field.default is field.default_factory is dataclasses.MISSING)
        is_optional = _is_union(hint) and NoneType in typing.get_args(hint)
        is_optional |= hint in (Any, object) and not has_default
        read = _reader(hint, f"{kind.__name__}.{field.name}")
        is_required = field.init and not has_default
        found.append(_Field(field.name, read, is_optional, is_required, field.init))
    return found


def _is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Union, UnionType)


def _reader(hint: Any, field: str) -> _Reader:
    kind, parameters = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (Any, object) or isinstance(hint, typing.TypeVar):
        # A copy, since lists and maps are shared with the client's other subscriptions.
        return lambda value, _: flatten(value)
    if isinstance(hint, typing.NewType):
        return _reader(hint.__supertype__, field)
    if kind is typing.Literal:
        return partial(_read_choice, parameters)
    if _is_union(hint):
        return partial(_read_union, parameters, [_reader(each, field) for each in parameters])
    if kind in (str, int, float, bool, bytes, NoneType):
        return partial(_read_scalar, kind)
    if kind is datetime:
        return _read_datetime
    if kind is Decimal:
        return _read_decimal
    if kind in (date, UUID):
        return partial(_read_text, kind, date.fromisoformat if kind is date else UUID)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return partial(_read_enum, kind)
    if isinstance(kind, type) and is_class(kind):
        return partial(build, kind)
    if kind is tuple and parameters and parameters[-1] is not Ellipsis:
        return partial(_read_tuple, [_reader(each, field) for each in parameters])
    if kind in (list, tuple, set, frozenset, abc.Sequence):
        item = _reader(parameters[0] if parameters else Any, field)
        return partial(_read_list, list if kind is abc.Sequence else kind, item)
    if kind in (dict, abc.Mapping):
        keys, items = parameters or (str, Any)
        if keys not in (int, float, bool, bytes, Decimal, date, UUID):
            return partial(_read_map, _reader(keys, field), _reader(items, field))
    raise InputError(
        f"{field} cannot be a {hint!r}: a field is a str, int, float, bool, bytes, datetime, "
        "date, Decimal, UUID, enum or dataclass, or an optional, list or str-keyed dict of those"
    )


def _misfit(value: object, path: str, wanted: str) -> EventError:
    return EventError(f"{path} should be {wanted}, not {value!r:.60}")


def _read_scalar(kind: type, value: Any, path: str) -> Any:
    if type(value) is kind:
        return value
    # Numbers are one line, as they are to filters.
    if (kind, type(value)) == (float, int):
        return float(value)
    if (kind, type(value)) == (int, float) and value.is_integer():
        return int(value)
    raise _misfit(value, path, f"of type {kind.__name__}")


def _read_datetime(value: Any, path: str) -> datetime:
    try:
        if (moment := datetime.fromisoformat(value)).tzinfo:
            return moment
    except (TypeError, ValueError):
        pass
    raise _misfit(value, path, "a time with a time zone")


def _read_decimal(value: Any, path: str) -> Decimal:
    if type(value) not in (int, float):
        raise _misfit(value, path, "a number")
    return Decimal(repr(value))


def _read_text(kind: type, parse: Callable[[str], Any], value: Any, path: str) -> Any:
    with contextlib.suppress(ValueError):
        # Only our own spelling, so that in a union with str other text stays text.
        if type(value) is str and str(parsed := parse(value)) == value:
            return parsed
    raise _misfit(value, path, f"a {kind.__name__}")


def _read_enum(kind: type[Enum], value: Any, path: str) -> Any:
    try:
        return kind(tuple(value) if type(value) is list else value)
    except (TypeError, ValueError):
        # A member's own value may have been converted, as a Decimal or a date is.
        for member in kind:
            with contextlib.suppress(EventError):
                if plain(flatten(member), path) == value:
                    return member
        raise _misfit(value, path, f"a {kind.__name__}") from None


def _read_choice(choices: tuple[Any, ...], value: Any, path: str) -> Any:
    for choice in choices:
        if type(flat := flatten(choice)) is type(value) and flat == value:
            return choice
    raise _misfit(value, path, f"one of {choices}")


def _read_union(kinds: tuple[Any, ...], readers: list[_Reader], value: Any, path: str) -> Any:
    if type(value) in kinds and type(value) in (int, float, NoneType):
        return value
    errors = []
    for read in readers:
        try:
            return read(value, path)
        except EventError as error:
            errors.append(error)
    raise errors[0]


def _read_list(kind: type, read: _Reader, value: Any, path: str) -> Any:
    if type(value) is not list:
        raise _misfit(value, path, "a list")
    return kind(read(item, f"{path}[{index}]") for index, item in enumerate(value))


def _read_tuple(readers: list[_Reader], value: Any, path: str) -> Any:
    if type(value) is not list or len(value) != len(readers):
        raise _misfit(value, path, f"a list of {len(readers)}")
    return tuple(read(value[index], f"{path}[{index}]") for index, read in enumerate(readers))


def _read_map(read_key: _Reader, read: _Reader, value: Any, path: str) -> Any:
    if type(value) is not dict:
        raise _misfit(value, path, "a map")
    return {read_key(k, path): read(item, f"{path}[{k!r:.60}]") for k, item in value.items()}
