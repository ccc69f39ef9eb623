"""Checking what the application passes, so that a mistake is named where it is made."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from inspect import iscoroutinefunction
from pathlib import Path
from typing import TypeVar, get_args
from uuid import UUID

from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.client.core.typed import parse_lineage
from contrada.client.driving import clock
from contrada.client.driving.clock import unstepped
from contrada.covering.language.conversion import UnfitError, convert
from contrada.covering.reserved import EXPIRES, GIVEN_ID, KEY, TRACE, TYPE
from contrada.errors import InputError
from contrada.protocol import values
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import MAX_ATTRIBUTES_TEXT, MAX_KEY_LENGTH, MAX_NAME_LENGTH
from contrada.protocol.priorities import NAMES, Priority
from contrada.protocol.traces import packed, valid_trace
from contrada.protocol.values import Reserved

T = TypeVar("T")

Seconds = float | timedelta
Trace = Mapping[str, str] | None
Params = Mapping[str, object] | None
Names = str | Iterable[str] | None

_LONGEST_SECONDS = 100 * 365 * 86400
_LONGEST_PATH = 4096


def shown(value: object) -> str:
    """For a message, which stays short whatever it is about."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "a number that large"
    return text if len(text := repr(value)) <= 80 else f"{text[:77]}..."


def check_options(function: str, given: Mapping[str, object], allowed: type) -> None:
    if unknown := given.keys() - allowed.__annotations__.keys():
        known = ", ".join(allowed.__annotations__)
        raise InputError(f"{function} has no option {min(unknown)!r}: it takes {known}")


def name(what: str, text: object) -> str:
    if not (isinstance(text, str) and text.isprintable() and 0 < len(text) <= MAX_NAME_LENGTH):
        is_long = isinstance(text, str) and len(text) > MAX_NAME_LENGTH
        found = f"{len(str(text)):,}" if is_long else shown(text)
        raise InputError(f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters, not {found}")
    return str.__str__(text)


def _converted(value: object) -> object:
    """As an event's value is, so that a number from numpy will do. None if it cannot be."""
    try:
        return convert(value)
    except UnfitError:
        return None


def seconds(what: str, given: object) -> float:
    if isinstance(given, timedelta):
        return given.total_seconds()
    # `get(False)` is a habit from `queue.Queue`, where it means something else.
    if isinstance(value := _converted(given), bool) or not isinstance(value, int | float):
        raise InputError(f"{what} is a number of seconds, not {shown(given)}")
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def period(what: str, value: object) -> float:
    if not 0 < (length := seconds(what, value)) <= _LONGEST_SECONDS:
        raise InputError(f"{what} must be over 0 s and at most 100 years, not {shown(value)}")
    return length


def deadline_after(timeout: Seconds | None) -> float | None:
    """By `clock.steady`."""
    if timeout is None:
        return None
    # This runs for each `get`, so the usual values skip the checks.
    if (type(timeout) is int or type(timeout) is float) and 0 <= timeout <= _LONGEST_SECONDS:
        return clock.steady() + timeout
    return clock.steady() + seconds("timeout", timeout)


def flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{what} is True or False, not {shown(value)}")
    return value


def path(what: str, value: object) -> Path:
    if isinstance(value, str | os.PathLike):
        with suppress(TypeError, UnicodeEncodeError):
            if 0 < len(encoded := os.fsencode(value)) <= _LONGEST_PATH and 0 not in encoded:
                return Path(value)
    raise InputError(f"{what} is a path, not {shown(value)}")


def count(what: str, given: object, least: int, most: float = math.inf) -> int:
    value = _converted(given)
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        end = "up" if most == math.inf else f"to {most:,}"
        raise InputError(f"{what} must be a whole number from {least} {end}, not {shown(given)}")
    return int(value)


def choice(what: str, value: T, choices: object) -> T:
    if not isinstance(value, str) or value not in get_args(choices):
        listed = ", ".join(map(repr, get_args(choices)))
        raise InputError(f"{what} is one of {listed}, not {shown(value)}")
    return value


def callback(what: str, value: object, argument: str) -> None:
    if value is not None and (not callable(value) or iscoroutinefunction(value)):
        raise InputError(f"{what} must be a plain function that takes {argument}")


def several_filters(filters: Iterable[T]) -> Iterable[T]:
    if isinstance(filters, str | bytes | Mapping) or not isinstance(filters, Iterable):
        raise InputError("subscribe_many takes a list of filters: for one, use subscribe")
    return filters


def attribute_names(what: str, given: Iterable[str]) -> frozenset[str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InputError(f"{what} is a list of names: write {what}=[{shown(given)}]")
    names = list(given)
    for each in names:
        values.check_name(each)
    if (length := sum(map(len, names)) + len(names)) > MAX_ATTRIBUTES_TEXT:
        raise InputError(
            f"the names in {what} take {length:,} characters, and the limit is "
            f"{MAX_ATTRIBUTES_TEXT:,}: list fewer"
        )
    return frozenset(map(str.__str__, names))


def key_names(what: str, given: Names) -> list[str]:
    """The attributes on which events must agree, in order."""
    if not isinstance(given, Iterable | None) or isinstance(given, bytes):
        raise InputError(f"{what} is an attribute's name, or a list of them, not {shown(given)}")
    return sorted(attribute_names(what, [given] if isinstance(given, str) else given or ()))


def priority(value: Priority) -> int:
    return NAMES.index(choice("priority", value, Priority))


def key(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_KEY_LENGTH:
        found = f"{len(value):,}" if isinstance(value, str) else f"a {type(value).__name__}"
        raise InputError(f"a retain_key is text of 1 to {MAX_KEY_LENGTH:,} characters, not {found}")
    return str(values.plain(value, "retain_key"))


def reserved(
    ttl: Seconds | None,
    retain_key: str | None,
    id: str | None = None,
    trace: Trace = None,
    event_type: str | None = None,
) -> Reserved:
    found: Reserved = {} if retain_key is None else {KEY: key(retain_key)}
    if ttl is not None:
        found[EXPIRES] = microseconds(unstepped().steady + period("ttl", ttl))
    if id is not None:
        found[GIVEN_ID] = name("an event's id", str(id) if isinstance(id, UUID) else id)
    if trace is not None and not isinstance(trace, Mapping):
        raise InputError(f"trace is a mapping with a traceparent, not {shown(trace)}")
    if trace and (context := valid_trace(trace)):
        found[TRACE] = packed(context)
    if event_type is not None:
        found[TYPE] = parse_lineage(event_type)
    return found


@contextmanager
def transaction(urgency: Priority, ttl: Seconds | None) -> Iterator[TransactionBuffer]:
    """A transaction's events. Its time to live counts from its end."""
    gathered = TransactionBuffer(priority(urgency))
    lifetime = None if ttl is None else period("ttl", ttl)
    try:
        yield gathered
    finally:
        gathered.is_open = False
    gathered.reserved |= reserved(lifetime, None)
