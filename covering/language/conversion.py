"""The one conversion from Python's values to an event's, for publishing and for filters alike.

numpy and pandas are never imported. A program that holds one of their values has done that.
"""

import math
import numbers
import sys
from collections.abc import Mapping, Set
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from contrada.errors import EventError

INTEGERS = range(-(2**64), 2**64)
"""Those that CBOR carries without a tag."""


class UnfitError(ValueError):
    """A value that no event can hold. The caller knows its name, which goes before `problem`."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(f"{problem}: {hint}")
        self.problem = problem
        self.hint = hint


def convert(value: object) -> Any:
    """Return a built-in scalar, or None for an absent value. A collection is left as it is."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or kind is list or kind is dict or value is None:
        return value
    if kind is not float and isinstance(value, Enum):
        return convert(value.value)
    if isinstance(value, float):
        return None if value != value else float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, date):
        # The NaT of pandas is a datetime.
        return None if value != value else _date_text(value)
    if isinstance(value, (bytes, bytearray, memoryview, tuple, list, Mapping, Set)):
        return value
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Decimal):
        return None if value.is_nan() else _decimal_number(value)
    return _foreign(value)


def plain(value: object, *path: str) -> Any:
    """A value as it would be published, or EventError naming its path."""
    try:
        return convert(value)
    except UnfitError as error:
        raise EventError(f"{'.'.join(path)} {error}") from None


def _date_text(value: date) -> str:
    if not isinstance(value, datetime):
        return date.isoformat(value)
    if value.utcoffset() is None:
        raise UnfitError("is a datetime with no time zone", "give it one, as in datetime.now(UTC)")
    if getattr(value, "nanosecond", 0):
        raise UnfitError("is a time whose nanoseconds would be lost", "call .round('us') on it")
    try:
        moment = value.astimezone(UTC)
    except OverflowError:
        raise UnfitError("is outside the years 1 to 9999 in UTC", "send it as a string") from None
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def _decimal_number(value: Decimal) -> int | float:
    if INTEGERS.start <= value < INTEGERS.stop and value == (whole := int(value)):
        return whole
    # No float is exactly 19.99, but one is written so, and a filter's 19.99 is that one.
    if Decimal(repr(number := float(value))) == value:
        return number
    raise _inexact(value)


def _foreign(value: Any) -> Any:
    name = type(value).__name__
    numpy: Any = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.bool_):
        return bool(value)
    if numpy and isinstance(value, (numpy.datetime64, numpy.timedelta64)):
        if numpy.isnat(value):
            return None
        if type(day := value.item()) is date:
            return day.isoformat()
        if isinstance(value, numpy.datetime64):
            hint = "give it one, as in pandas.Timestamp(value, tz='UTC')"
            raise UnfitError("is a datetime64, which has no time zone", hint)
        # It calls itself an integer, but would lose its unit.
        raise UnfitError("is a timedelta64", "send a number, in a unit that its readers know")
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        try:
            number = float(value)
        except OverflowError:
            raise _inexact(value) from None
        if math.isnan(number):
            return None
        if number != value:
            raise _inexact(value)
        return number
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    hint = "an event holds only strings, numbers, booleans, bytes, times, lists and maps"
    raise UnfitError(f"is a {name}", "call .tolist() on it" if hasattr(value, "tolist") else hint)


def _inexact(value: object) -> UnfitError:
    problem = f"is a {type(value).__name__} that would lose precision as a float"
    return UnfitError(problem, "round it with float(), or send it as a string")
