"""Pydantic models, which serialise and validate themselves. Only their user imports pydantic."""

import sys
import typing
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from types import NoneType
from typing import Any

from contrada.covering.language.conversion import UnfitError, convert
from contrada.errors import EventError


def is_model(kind: object) -> bool:
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
    return isinstance(kind, type) and kind is not base and issubclass(kind, base)


def names(kind: Any) -> list[str]:
    """As they are sent."""
    return [each.serialization_alias or name for name, each in kind.model_fields.items()]


def dump(model: Any) -> Any:
    """In Python's mode, so that times and bytes are sent as a dataclass's are."""
    return _sendable(model.model_dump(by_alias=True, round_trip=True), type(model).__name__)


def build(kind: Any, attributes: Mapping[str, Any], path: str) -> Any:
    given = {
        # None travels as absence, so a default must not take its place.
        each.serialization_alias or name: None
        for name, each in kind.model_fields.items()
        if NoneType in typing.get_args(each.annotation) and not each.exclude
    } | dict(attributes)
    for name, each in kind.model_fields.items():
        read_as = each.validation_alias or name
        if isinstance(read_as, str) and (sent_as := each.serialization_alias or name) in given:
            given[read_as] = given.pop(sent_as)
    try:
        return kind.model_validate(given, strict=False)
    except sys.modules["pydantic_core"].ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, (path, *first["loc"])))
        raise EventError(f"{where} does not fit: {first['msg']}") from None


def _sendable(value: Any, path: str) -> Any:
    """What an event cannot hold, such as a URL or a duration, goes as it would in JSON."""
    if isinstance(value, dict):
        return {
            _sendable(key, path): _sendable(each, f"{path}.{key}") for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [_sendable(each, path) for each in value]
    if hasattr(value, "get_secret_value"):
        raise EventError(f"{path} is a secret, which would be sent as stars: exclude it")
    try:
        convert(value)
    except UnfitError:
        if not isinstance(value, datetime | Decimal):
            return sys.modules["pydantic_core"].to_jsonable_python(
                value, fallback=lambda _: _refuse(value, path)
            )
    return value


def _refuse(value: object, path: str) -> None:
    raise EventError(
        f"{path} is a {type(value).__name__}, which no event holds: give it a serialiser"
    )
