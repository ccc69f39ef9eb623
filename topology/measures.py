"""Delay, bandwidth and position, from whatever attributes a node or an edge carries."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from contrada.errors import InputError

FIBRE_KILOMETRES_PER_MS = 299.792458 * 2 / 3
LEAST_DELAY_MS = 0.01
"""What a link of no length takes, such as one between two routers in a city."""

_EARTH_RADIUS_KILOMETRES = 6371.0
_UNIT = re.compile(r"(.*?) ?(ns|us|µs|ms|s)")
_UNITS_IN_MS = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}
_GEOGRAPHIC = (("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"), ("long", "lat"))


class Position(NamedTuple):
    x: float
    y: float
    is_geographic: bool


def as_number(value: Any) -> float | None:
    """A finite number, or text that spells one."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None


def given_delay_ms(attributes: Mapping[Any, Any]) -> float | None:
    folded = _folded(attributes)
    for key in ("delay_ms", "delay", "latency"):
        if key in folded:
            value, scale = folded[key], 1.0
            if isinstance(value, str) and (found := _UNIT.fullmatch(value.strip())):
                value, scale = found[1], _UNITS_IN_MS[found[2]]
            number = as_number(value)
            if number is None or not 0 <= number < 1e300:
                raise InputError(
                    f"{key} is {str(folded[key])[:40]!r}: write milliseconds from 0 up, "
                    "such as 2.5, or add a unit, as in 800us"
                )
            return number * scale or LEAST_DELAY_MS
    return None


def given_bandwidth_mbps(attributes: Mapping[Any, Any]) -> float | None:
    """Only this one key counts, since files give `bandwidth` in any unit and do not say which."""
    value = _folded(attributes).get("bandwidth_mbps")
    if value is None:
        return None
    number = as_number(value)
    if number is None or number <= 0:
        raise InputError(f"bandwidth_mbps is {str(value)[:40]!r}: write a number above 0")
    return number


def position(attributes: Mapping[Any, Any]) -> Position | None:
    folded = _folded(attributes)
    for keys in (*_GEOGRAPHIC, ("x", "y")):
        x, y = (as_number(folded.get(key)) for key in keys)
        if x is not None and y is not None:
            return Position(x, y, keys in _GEOGRAPHIC and abs(x) <= 360 and abs(y) <= 90)
    try:
        x, y = map(as_number, folded["pos"])
    except (KeyError, TypeError, ValueError):
        return None
    return None if x is None or y is None else Position(x, y, is_geographic=False)


def fibre_delay_ms(kilometres: float) -> float:
    return max(kilometres / FIBRE_KILOMETRES_PER_MS, LEAST_DELAY_MS)


def great_circle_delay_ms(first: Position | None, second: Position | None) -> float | None:
    if not (first and second and first.is_geographic and second.is_geographic):
        return None
    haversine = (
        math.sin(math.radians(first.y - second.y) / 2) ** 2
        + math.cos(math.radians(first.y))
        * math.cos(math.radians(second.y))
        * math.sin(math.radians(first.x - second.x) / 2) ** 2
    )
    return fibre_delay_ms(2 * _EARTH_RADIUS_KILOMETRES * math.asin(min(1, math.sqrt(haversine))))


def _folded(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that hold a value, by their names in lower case."""
    return {
        str(key).lower(): value
        for key, value in attributes.items()
        if not (
            value is None
            or (isinstance(value, str) and not value.strip())
            or (isinstance(value, float) and math.isnan(value))
        )
    }
