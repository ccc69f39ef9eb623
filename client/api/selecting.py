"""All the ways to say which events are meant: text, a Filter, a template, or a class."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from contrada.client.api.arguments import Params, shown
from contrada.client.core import fields, typed
from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.parser import parse
from contrada.covering.query import Query
from contrada.errors import EventError, FilterError, InputError
from contrada.files.spelling import suggest
from contrada.protocol import values

logger = logging.getLogger("contrada.client")

T = TypeVar("T", covariant=True)
S = TypeVar("S")

Condition = Filter | str | Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Instances(Generic[T]):
    """Those of a class, and of its subclasses, that meet a condition. `instances` makes one."""

    _kind: type[T]
    _where: Filter


FilterLike = Condition | type | Instances[Any]


def instances(kind: type[T], *, where: Condition = None, params: Params = None) -> Instances[T]:
    """A class with a condition, for where there is no `where=`: in a pattern, or in a list."""
    if not typed.is_class(kind):
        raise InputError(
            f"where= narrows a dataclass or a model, not {kind!r:.60}: join filters with &"
        )
    _question_names(kind, condition := as_filter(bound(where, params)))
    return Instances(kind, condition)


def _question_names(kind: type, condition: Filter) -> None:
    """Only a warning, as a publisher may have a subclass that is not known here."""
    known = typed.field_names(kind)
    paths = (
        node.path for node in syntax.walk(parse(str(condition))) if type(node) is syntax.Attribute
    )
    for name in dict.fromkeys(path if isinstance(path, str) else path[0] for path in paths):
        if name not in known:
            logger.warning("%s has no field %.60r: %s", kind.__name__, name, suggest(name, known))


def narrowed(filter: S, where: Condition, params: Params) -> S | Instances[Any] | Query:
    if where is None:
        return bound(filter, params)
    return instances(cast(type, filter), where=where, params=params)


def bound(filter: S, params: Params) -> S | Query:
    """With the values of its parameters in place."""
    if params is None:
        return filter
    if not isinstance(filter, str):
        raise InputError(f"params= fills in the text of a filter, not {shown(filter)}")
    return Query(filter, params=params)


def as_advertised(filter: FilterLike | Query) -> Filter:
    """A publisher knows its own class's bases, and so can promise more than a subscriber asks."""
    if kind := class_of(filter):
        return typed.exact_filter(kind) & (
            filter._where if isinstance(filter, Instances) else Filter()
        )
    return as_filter(filter)


def class_of(filter: object) -> type | None:
    if isinstance(filter, Instances):
        return filter._kind
    return filter if typed.is_class(filter) else None


def as_filter(filter: FilterLike | Query) -> Filter:
    if isinstance(filter, Query):
        return Filter(str(filter))  # This refuses one that selects.
    if isinstance(filter, str):
        return Filter(filter)
    if isinstance(filter, Filter):
        return filter
    if isinstance(filter, Instances):
        return typed.class_filter(filter._kind) & filter._where
    if isinstance(filter, Mapping):
        return _template_filter(filter)
    if isinstance(filter, type):
        if not typed.is_class(filter):
            raise FilterError(
                f"{filter.__name__} is not a dataclass or a pydantic model: give it @dataclass"
            )
        return typed.class_filter(filter)
    return Filter(filter)


def as_query(wanted: FilterLike | Query) -> Query | Filter:
    """Where a subscription takes a filter, it takes a query."""
    if isinstance(wanted, str):
        return query if (query := Query(wanted))._asked else query.where
    return wanted if isinstance(wanted, Query) else as_filter(wanted)


def _template_filter(template: Mapping[str, Any]) -> Filter:
    spec, params = [], dict[str, object]()
    try:
        for name in template:
            values.check_name(name)
        plain = {name: values.plain(fields.flatten(v), name) for name, v in template.items()}
    except EventError as error:
        raise FilterError(f"in a template, {error}") from None
    for path, value in _leaves(plain, ()):
        name = syntax.render(syntax.Attribute(path if len(path) > 1 else path[0]))
        if isinstance(value, bytes | list | dict):
            raise FilterError(
                f"a template cannot compare {name} with {value!r:.60}: "
                "write a filter with IN for a choice of values, or use accept="
            )
        params[parameter := f"value{len(params)}"] = value
        spec.append(f"{name} IS NULL" if value is None else f"{name} = :{parameter}")
    return Filter(" AND ".join(spec), params=params)


def _leaves(
    template: Mapping[str, Any], above: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], object]]:
    # Sorted, so that equal templates are one entry in the routing tables.
    for name, value in sorted(template.items()):
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), value
