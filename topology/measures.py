"""Delay, bandwidth and position, from whatever attributes a node or an edge carries."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from contrada.errors import InputError
from contrada.files.numbers import BLANKS, Shape, shape_of

FIBRE_KILOMETRES_PER_MS = 299.792458 * 2 / 3
LEAST_DELAY_MS = 0.01
"""What a link of no length takes, such as one between two routers in a city."""
MOST_DELAY_MS = 2000
"""Over much slower links, brokers give up before a handshake ends."""
LEAST_BANDWIDTH_MBPS, MOST_BANDWIDTH_MBPS = 0.001, 1e9

_EARTH_RADIUS_KILOMETRES = 6371.0
_UNITS_IN_MS = {
    name: scale
    for names, scale in (
        ("ns", 1e-6),
        ("us \xb5s \u03bcs usec microseconds", 1e-3),
        ("ms msec millis milliseconds", 1.0),
        ("s sec seconds", 1e3),
    )
    for name in names.split()
}
_UNIT = "|".join(_UNITS_IN_MS)
_WITH_UNIT = re.compile(rf"(.*[0-9.])\s?({_UNIT})")
_DELAY_KEY = re.compile(rf"(?:link_)?(delay|latency)(?:_in)?(?:_?({_UNIT}))?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")
_ABSENT = BLANKS | {""}
_GEOGRAPHIC = (("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"), ("long", "lat"))
_OTHER_KEYS = frozenset({"x", "y", "pos", "label", "name"}).union(*_GEOGRAPHIC)


class Position(NamedTuple):
    x: float
    y: float
    is_geographic: bool

    def as_attributes(self) -> dict[str, float]:
        return dict(zip(_GEOGRAPHIC[0] if self.is_geographic else "xy", self[:2], strict=True))


def as_number(value: Any) -> float | None:
    """A finite number, or text that spells one."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None


def as_written_number(value: Any) -> float | None:
    """Do as `as_number` does, but take a decimal comma too."""
    is_comma = isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value.strip())
    return as_number(value.replace(",", ".") if is_comma else value)


def is_delay_key(key: str) -> bool:
    return bool(_DELAY_KEY.fullmatch(fold(key)))


def is_measure_key(key: str) -> bool:
    """Whether an edge's attribute of this name is its delay or its bandwidth."""
    return fold(key) == "bandwidth_mbps" or is_delay_key(key)


def is_read(key: str) -> bool:
    """Whether an attribute of this name makes any difference to a node or an edge."""
    return is_measure_key(key) or fold(key) in _OTHER_KEYS


def given(attributes: Mapping[Any, Any]) -> dict[str, float]:
    """An edge's `delay_ms` and `bandwidth_mbps`, as far as it states them. Raises InputError."""
    folded, found = _folded(attributes), {}
    if delays := [key for key in map(_DELAY_KEY.fullmatch, folded) if key]:
        key = min(delays, key=lambda key: (key[1], key[2] != "ms"))
        found["delay_ms"] = _delay_ms(key[0], folded[key[0]], key[2] or "ms")
    # Only this one key counts, since files give `bandwidth` in any unit and do not say which.
    if (value := folded.get("bandwidth_mbps")) is not None:
        number = _unambiguous("bandwidth_mbps", value)
        if number is None or not LEAST_BANDWIDTH_MBPS <= number <= MOST_BANDWIDTH_MBPS:
            raise InputError(
                f"bandwidth_mbps is {_shown(value)}: write a number from {LEAST_BANDWIDTH_MBPS} "
                f"to {MOST_BANDWIDTH_MBPS:,.0f}"
            )
        found["bandwidth_mbps"] = number
    return found


def _delay_ms(key: str, written: Any, unit: str) -> float:
    value = written
    if isinstance(value, str) and (found := _WITH_UNIT.fullmatch(value.strip().lower())):
        value, unit = found.groups()
    number = _unambiguous(key, value)
    if number is None or not 0 <= number * _UNITS_IN_MS[unit] <= MOST_DELAY_MS:
        raise InputError(
            f"{key} is {_shown(written)}: write milliseconds from 0 to {MOST_DELAY_MS:,}, "
            "such as 2.5, or add a unit, as in 800us"
        )
    return number * _UNITS_IN_MS[unit] or LEAST_DELAY_MS


def _unambiguous(key: str, value: Any) -> float | None:
    if isinstance(value, str) and shape_of(text := value.strip()) is Shape.UNCLEAR_COMMA:
        readings = f"{float(text.replace(',', '.'))} or {text.replace(',', '')}"
        raise InputError(f"{key} is {text!r}, which can be read two ways: write {readings}")
    return as_written_number(value)


def _shown(value: Any) -> str:
    is_small = isinstance(value, str) or as_number(value) is not None or isinstance(value, float)
    return repr(str(value)[:40]) if is_small else f"of no use ({type(value).__name__})"


def position(attributes: Mapping[Any, Any]) -> Position | None:
    """Read a node's position. Raises InputError for a longitude or latitude that is no number."""
    folded = _folded(attributes)
    for keys in (*_GEOGRAPHIC, ("x", "y")):
        x, y = (as_written_number(folded.get(key)) for key in keys)
        if x is not None and y is not None:
            return Position(x, y, keys in _GEOGRAPHIC and abs(x) <= 360 and abs(y) <= 90)
        if keys in _GEOGRAPHIC and all(key in folded for key in keys):
            key = keys[x is not None]
            raise InputError(f"{key} is {_shown(folded[key])}: write degrees, such as -73.97")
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


@functools.lru_cache(maxsize=256)
def fold(key: str) -> str:
    """`Delay (ms)` becomes `delay_ms`."""
    return "_".join(re.findall(r"[^\W_]+", key[:100].lower()))


def _folded(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that hold a value, by their folded names."""
    return {
        fold(str(key)): value
        for key, value in attributes.items()
        if not (
            value is None
            or (isinstance(value, str) and value.strip().lower() in _ABSENT)
            or (isinstance(value, float) and math.isnan(value))
        )
    }
