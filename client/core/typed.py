"""Dataclasses and pydantic models as events.

An instance travels as its fields. A reserved attribute has its *lineage*: the names of its class
and of those above it, the root first, as `Quote/Trade/`. Modules are left out, as scripts seldom
agree on them. Two programs mean the same class even if one has given it more bases than the other.
"""

import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeGuard, TypeVar, cast

from contrada.client.core import fields
from contrada.covering.filter import Filter
from contrada.covering.query import Query, query_text
from contrada.covering.reserved import TYPE
from contrada.errors import EventError, InputError
from contrada.protocol.event import Event
from contrada.protocol.limits import MAX_NAME_LENGTH
from contrada.protocol.values import Publishable as Publishable
from contrada.protocol.values import Reserved

T = TypeVar("T")

_SEPARATOR = "/"
_MAX_WRITTEN_LENGTH = 1024

# By id, since instances may be unhashable, or equal to each other.
_events: dict[int, tuple[weakref.ref[Any], Event]] = {}


class Marked(dict[str, Any]):
    """A gateway's event, with reserved attributes for which `publish` has no option."""

    def __init__(self, attributes: Mapping[str, Any], reserved: Reserved) -> None:
        super().__init__(attributes)
        self.reserved = reserved


def is_class(value: object) -> TypeGuard[type]:
    return isinstance(value, type) and fields.is_class(value)


def unwrap(event: Any, reserved: Reserved | None) -> tuple[Mapping[str, Any], Reserved | None]:
    """An instance's attributes, and its class as a reserved one. Other events are unchanged."""
    if type(event) is Marked:
        return event, {**event.reserved, **(reserved or {})}
    if not fields.is_instance(event):
        return event, reserved
    kind: type = type(event)
    if reserved and TYPE in reserved:
        raise InputError(f"event_type is for a mapping: a {kind.__name__} has its own")
    return fields.flatten(event), {**(reserved or {}), TYPE: lineage(kind)}


@lru_cache(fields.MAX_CACHED_CLASSES)
def lineage(kind: type) -> str:
    parents = list(filter(fields.is_class, kind.__bases__))
    if len(parents) > 1:
        raise InputError(
            f"{kind.__name__} inherits from {len(parents)} dataclasses or models, and an event's "
            "class may inherit from one: make the others fields"
        )
    name = _name(kind)
    if not _is_name(name):
        raise InputError(
            f"the __event_name__ of {kind.__name__} must be 1 to {MAX_NAME_LENGTH} printable "
            f"characters, with no {_SEPARATOR!r}"
        )
    return "".join([*map(lineage, parents), name, _SEPARATOR])


def parse_lineage(text: object) -> str:
    """From `Order` or `Document/Order`, as a program with no such class writes it."""
    names = text.removesuffix(_SEPARATOR).split(_SEPARATOR) if isinstance(text, str) else [text]
    if not (all(map(_is_name, names)) and len(str(text)) <= _MAX_WRITTEN_LENGTH):
        raise InputError(f"event_type is a class's name, as Order or Sale/Order, not {text!r:.80}")
    return str(text).removesuffix(_SEPARATOR) + _SEPARATOR


def class_filter(kind: type | str) -> Filter:
    """What a subscriber to a class or a lineage wants."""
    names = kind if isinstance(kind, str) else lineage(kind)
    return Filter(f"{TYPE} REGEXP :pattern", params={"pattern": _pattern(names)})


def of_class(query: Query, written: str | None) -> Query:
    """Narrowed to the class whose name a user has written, if any."""
    if written is None:
        return query
    return Query(query_text(query._asked, query.where & class_filter(parse_lineage(written))))


def exact_filter(kind: type) -> Filter:
    """What a publisher of a class sends. As a prefix, it covers its subclasses'."""
    prefix = re.sub("[!%_]", r"!\g<0>", lineage(kind))
    return Filter(f"{TYPE} LIKE :prefix ESCAPE '!'", params={"prefix": prefix + "%"})


@lru_cache(fields.MAX_CACHED_CLASSES)
def _pattern(names: str) -> str:
    """A lineage with all of these names in order, or else one that lacks only some of the bases."""
    *bases, own = (re.sub(r"[!-.:-@\[-^`{-~]", r"\\\g<0>", n) for n in names.split(_SEPARATOR)[:-1])
    more = "".join(f"(?:[^/]+/)*{name}/" for name in (*bases, own))
    fewer = "".join(f"(?:{name}/)?" for name in bases) + f"{own}/"
    return f"^(?:{more}|{fewer})" if bases else f"^{more}"


def _below(kind: type, names: object) -> list[str] | None:
    """The rest of a lineage, from this class on down. None if it is not of this class."""
    theirs = names.split(_SEPARATOR)[:-1] if type(names) is str else []
    ours = lineage(kind).split(_SEPARATOR)[:-1]
    if _is_within(ours, rest := iter(theirs)):
        return list(rest)
    end = theirs.index(ours[-1]) if ours[-1] in theirs else -1
    return theirs[end + 1 :] if end >= 0 and _is_within(theirs[:end], iter(ours[:-1])) else None


def _is_within(names: list[str], others: Iterator[str]) -> bool:
    """Whether they all come among the others, in order. It uses those up to the last."""
    return all(name in others for name in names)


def field_names(kind: type) -> list[str]:
    """Its own, and those of the subclasses that are known here."""
    names = fields.names(kind)
    subclasses: list[type] = type.__subclasses__(kind)
    return list(dict.fromkeys([*names, *(n for each in subclasses for n in field_names(each))]))


def rebuild(event: Event, wanted: Iterable[type]) -> Any:
    """An instance of the nearest class below those wanted that is known here, and fits."""
    chain = event._reserved(TYPE)
    # The brokers have matched it against one of them.
    matched = {each: rest for each in wanted if (rest := _below(each, chain)) is not None}
    if not matched:
        raise EventError(f"the class {chain!r:.80} is none of those that were subscribed to")
    known = [kind := min(matched, key=lambda each: (len(matched[each]), -len(lineage(each))))]
    for name in matched[kind]:
        # One that is not known here may be a base that its publisher has put in between.
        known += filter(None, [_subclass(known[-1], name)])
    while True:
        kind = known.pop()
        try:
            return _remember(fields.build(kind, event, kind.__name__), event)
        except Exception:
            if not known:
                raise


def instance_of(kind: type[T], event: Event) -> T:
    """Build a queue's event, or a reply, as a subscription to the class would. Or EventError."""
    if not (is_class(kind) and isinstance(event, Event)):
        raise InputError(
            "instance_of takes a dataclass or a model, and then an event that was received"
        )
    fields.check(kind)
    chain = event._reserved(TYPE)
    if _below(kind, chain) is None:
        found = f"{chain!r:.80}" if chain else "a plain event"
        raise EventError(f"this is no {kind.__name__}: it was published as {found}")
    return cast(T, rebuild(event, [kind]))


def event_of(instance: object) -> Event:
    """The event that a subscription built this instance from: for its id, payload or `ack`."""
    if isinstance(instance, Event):
        return instance
    if found := _events.get(id(instance)):
        return found[1]
    name = type(instance).__name__
    if fields.is_instance(instance) and not hasattr(instance, "__weakref__"):
        raise InputError(f"event_of needs {name} to have weakref_slot=True beside slots=True")
    raise InputError(f"this {name} did not come from a subscription, so it has no event")


def _is_name(name: object) -> bool:
    is_text = isinstance(name, str) and name.isprintable() and _SEPARATOR not in name
    return is_text and 0 < len(str(name)) <= MAX_NAME_LENGTH


def _name(kind: type) -> Any:
    return vars(kind).get("__event_name__", kind.__name__)


def _subclass(parent: type, name: str) -> type | None:
    subclasses: list[type] = type.__subclasses__(parent)
    # A class that was defined again, as `slots=True` does, gives way to its successor.
    found = {
        (each.__module__, each.__name__): each
        for each in subclasses
        if _name(each) == name and sum(map(fields.is_class, each.__bases__)) == 1
    }
    return found.popitem()[1] if len(found) == 1 else None


def _remember(instance: object, event: Event) -> object:
    if hasattr(instance, "__weakref__"):
        key, events = id(instance), _events
        events[key] = weakref.ref(instance, lambda _: events.pop(key, None)), event
    return instance
