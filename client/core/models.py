"""Pydantic models, which serialise and validate themselves. Only their user imports pydantic."""

import sys
import typing
from collections.abc import Mapping, Set
from datetime import datetime
from decimal import Decimal
from functools import lru_cache, reduce
from itertools import cycle
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar

from contrada.covering.language.conversion import UnfitError, convert
from contrada.errors import EventError
from contrada.protocol.batch import SCALARS

MAX_CACHED_CLASSES = 1024


class _Field(NamedTuple):
    sent_as: str
    read_at: list[str | int]
    hint: Any
    may_be_none: bool


def is_model(kind: object) -> bool:
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
    return isinstance(kind, type) and kind is not base and issubclass(kind, base)


def names(kind: Any) -> list[str]:
    """As they are sent."""
    return [each.sent_as for each in _fields(kind).values()]


def dump(model: Any) -> Any:
    """In Python's mode, so that times and bytes are sent as a dataclass's are."""
    return _sendable(model.model_dump(by_alias=True, round_trip=True), type(model).__name__)


def build(kind: Any, attributes: Any, path: str) -> Any:
    if not (isinstance(attributes, dict) or _is_root(kind)):
        raise EventError(f"{path} should be a map, not {attributes!r:.60}")
    # None travels as absence, so a default must not take its place.
    absent = {
        each.sent_as: None
        for each in _fields(kind).values()
        if each.may_be_none and each.read_at[0] not in attributes
    }
    try:
        given = _as_read(kind, absent | attributes if absent else attributes)
        return kind.model_validate(given, strict=False)
    except sys.modules["pydantic_core"].ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, (path, *first["loc"])))
        raise EventError(f"{where} does not fit: {first['msg']}") from None


def by_aliases(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Each field's value, put where the class looks for it. It would ignore it elsewhere."""
    if not (fields := _fields(kind)):
        return values
    placed: dict[Any, Any] = {}
    for name, value in values.items():
        *above, last = fields[name].read_at
        reduce(lambda within, key: within.setdefault(key, {}), above, placed)[last] = value
    return placed


@lru_cache(MAX_CACHED_CLASSES)
def _fields(kind: Any) -> dict[str, _Field]:
    """Of a model, or of one of pydantic's dataclasses. Other classes have none."""
    found, config = {}, getattr(kind, "model_config", {})
    if is_model(kind):
        kind.model_rebuild(raise_errors=False)  # It may name a class that came after it.
    infos = kind.model_fields if is_model(kind) else getattr(kind, "__pydantic_fields__", {})
    for name, each in infos.items():
        alias = each.validation_alias if config.get("validate_by_alias", True) else None
        alias = getattr(alias, "choices", [alias])[0] or name
        hint = each.annotation
        is_open = hint in (Any, object, NoneType) or isinstance(hint, TypeVar)
        may_be_none = (is_open and each.is_required()) or NoneType in _members(hint)
        found[name] = _Field(
            each.serialization_alias or name,
            getattr(alias, "path", [alias]),
            hint,
            may_be_none and not each.exclude and not _is_root(kind),
        )
    return found


def _is_root(kind: Any) -> bool:
    return getattr(kind, "__pydantic_root_model__", False)


def _members(hint: Any) -> list[Any]:
    """The types that it stands for."""
    origin, parameters = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return [member for each in parameters for member in _members(each)]
    if origin is typing.Annotated or hasattr(hint, "__value__"):  # The latter is `type X = ...`.
        return _members(parameters[0] if origin is typing.Annotated else hint.__value__)
    return [hint]


def _as_read(hint: Any, value: Any) -> Any:
    """At any depth, a model may read a field under another name than it was sent by."""
    if not isinstance(value, dict | list):
        return value
    members = _members(hint)
    classes = [each for each in members if isinstance(each, type) and _fields(each)]
    if roots := list(filter(_is_root, classes)):
        return _as_read(_fields(roots[0])["root"].hint, value)
    if classes and isinstance(value, dict):
        kind = min(
            classes, key=lambda c: len(value.keys() ^ {f.sent_as for f in _fields(c).values()})
        )
        others = dict(value)
        known = {
            name: _as_read(each.hint, others.pop(each.sent_as))
            for name, each in _fields(kind).items()
            if each.sent_as in others
        }
        return others | by_aliases(kind, known)
    for member in members:
        origin, items = typing.get_origin(member), typing.get_args(member)
        if items and isinstance(origin, type):
            if isinstance(value, dict) and issubclass(origin, Mapping):
                return {key: _as_read(items[-1], each) for key, each in value.items()}
            if isinstance(value, list) and not issubclass(origin, Mapping):
                hints = cycle(each for each in items if each is not Ellipsis)
                return list(map(_as_read, hints, value))
    return value


def _sendable(value: Any, path: str) -> Any:
    """What an event cannot hold, such as a URL or a number as a key, goes as it would in JSON."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        items = ((key, _sendable(each, f"{path}.{key}")) for key, each in value.items())
        return {
            key if type(key) is str else next(iter(_as_json({key: None}, path))): each
            for key, each in items
        }
    if isinstance(value, list | tuple | Set):
        members = tuple(_sendable(each, path) for each in value)
        return frozenset(members) if isinstance(value, Set) else members
    if hasattr(value, "get_secret_value"):
        raise EventError(f"{path} is a secret, which would be sent as stars: exclude it")
    try:
        convert(value)
    except UnfitError:
        if not isinstance(value, datetime | Decimal):
            return _as_json(value, path)
    return value


def _as_json(value: object, path: str) -> Any:
    convert = sys.modules["pydantic_core"].to_jsonable_python
    return convert(value, fallback=lambda _: _refuse(value, path))


def _refuse(value: object, path: str) -> None:
    raise EventError(
        f"{path} is a {type(value).__name__}, which no event holds: give it a serialiser"
    )
