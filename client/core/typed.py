"""Dataclasses as events.

An instance travels as its fields. A reserved attribute names its class and those above it, the root
first: `Quote/Trade/`. So a class is a filter on a prefix, and covers its subclasses as any prefix
covers a longer one. Modules are left out of the names, as scripts seldom agree on them.
"""

import dataclasses
import re
import weakref
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeGuard, TypeVar, cast

from contrada.client.core import fields
from contrada.covering.filter import Filter
from contrada.covering.reserved import TYPE
from contrada.errors import EventError, InputError
from contrada.protocol.event import Event
from contrada.protocol.limits import MAX_NAME_LENGTH
from contrada.protocol.values import Publishable as Publishable
from contrada.protocol.values import Reserved

T = TypeVar("T")

_SEPARATOR = "/"

# By id, since instances may be unhashable, or equal to each other.
_events: dict[int, tuple[weakref.ref[Any], Event]] = {}


def is_class(value: object) -> TypeGuard[type]:
    return isinstance(value, type) and dataclasses.is_dataclass(value)


def unwrap(event: Any, reserved: Reserved | None) -> tuple[Mapping[str, Any], Reserved | None]:
    """An instance's attributes, and its class as a reserved one. Other events are unchanged."""
    if not fields.is_instance(event):
        return event, reserved
    kind: type = type(event)
    return fields.flatten(event), {**(reserved or {}), TYPE: lineage(kind)}


@lru_cache(fields.MAX_CACHED_CLASSES)
def lineage(kind: type) -> str:
    parents = list(filter(dataclasses.is_dataclass, kind.__bases__))
    if len(parents) > 1:
        raise InputError(
            f"{kind.__name__} inherits from {len(parents)} dataclasses, and an event's class may "
            "inherit from one: make the others fields"
        )
    name = _name(kind)
    is_text = isinstance(name, str) and name.isprintable() and _SEPARATOR not in name
    if not (is_text and 0 < len(name) <= MAX_NAME_LENGTH):
        raise InputError(
            f"the __event_name__ of {kind.__name__} must be 1 to {MAX_NAME_LENGTH} printable "
            f"characters, with no {_SEPARATOR!r}"
        )
    return "".join([*map(lineage, parents), name, _SEPARATOR])


def class_filter(kind: type) -> Filter:
    prefix = re.sub("[!%_]", r"!\g<0>", lineage(kind))
    return Filter(f"{TYPE} LIKE :prefix ESCAPE '!'", params={"prefix": prefix + "%"})


def field_names(kind: type) -> list[str]:
    """Its own, and those of the subclasses that are known here."""
    names = [field.name for field in dataclasses.fields(kind)]
    subclasses: list[type] = type.__subclasses__(kind)
    return list(dict.fromkeys([*names, *(n for each in subclasses for n in field_names(each))]))


def rebuild(event: Event, wanted: Iterable[type]) -> Any:
    """An instance of the nearest class below those wanted that is known here, and fits."""
    chain = event._reserved(TYPE)
    # The brokers have matched it against one of them.
    kind = max((each for each in wanted if chain.startswith(lineage(each))), key=lineage)
    known = [kind]
    for name in chain.removeprefix(lineage(kind)).split(_SEPARATOR)[:-1]:
        if (subclass := _subclass(known[-1], name)) is None:
            break
        known.append(subclass)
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
        raise InputError("instance_of takes a dataclass, and then an event that was received")
    fields.check(kind)
    chain = event._reserved(TYPE)
    if not (isinstance(chain, str) and chain.startswith(lineage(cast(type, kind)))):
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


def _name(kind: type) -> Any:
    return vars(kind).get("__event_name__", kind.__name__)


def _subclass(parent: type, name: str) -> type | None:
    subclasses: list[type] = type.__subclasses__(parent)
    # A class that was defined again, as `slots=True` does, gives way to its successor.
    found = {
        (each.__module__, each.__name__): each
        for each in subclasses
        if _name(each) == name and sum(map(dataclasses.is_dataclass, each.__bases__)) == 1
    }
    return found.popitem()[1] if len(found) == 1 else None


def _remember(instance: object, event: Event) -> object:
    if hasattr(instance, "__weakref__"):
        key, events = id(instance), _events
        events[key] = weakref.ref(instance, lambda _: events.pop(key, None)), event
    return instance
