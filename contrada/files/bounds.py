"""Checks on a named number. Each message starts with the name, so that a file can find its line."""

import math

from contrada.errors import InputError


def check_count(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def check_number(name: str, value: object, least: float, most: float = math.inf) -> None:
    if not (least <= _finite(name, value) <= most):
        span = f"{least:g} or more" if most == math.inf else f"from {least:g} to {most:,g}"
        raise InputError(f"{name} must be {span}, not {value!r}")


def check_positive(name: str, value: object) -> None:
    if _finite(name, value) <= 0:
        raise InputError(f"{name} must be above 0, not {value!r}")


def _finite(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return value
