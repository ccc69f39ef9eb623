"""Sizes and durations as people write them."""

import re
from datetime import datetime, timedelta
from decimal import Decimal

from contrada.errors import InputError

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmgt])(i?)b|b|bytes?)?")
_DURATION_PART = re.compile(_NUMBER + r"\s*([a-z]+)\s*")
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
        ("d day days", 86_400),
    )
    for name in names.split()
}


def parse_size(text: str) -> int:
    """Bytes in `4096`, `64KiB` or `1.5 MB`."""
    found = _SIZE.fullmatch(text.strip().lower())
    if found is None:
        raise InputError(f"{text!r} is not a size: write it like 4096, 64KiB, 8MiB or 1GB")
    number, prefix, binary = found.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def parse_duration(text: str) -> float:
    """Seconds in `30`, `500ms`, `10m` or `1h30m`."""
    plain = text.strip().lower()
    if re.fullmatch(_NUMBER, plain):
        return float(plain)
    parts = _DURATION_PART.findall(plain)
    if not parts or _DURATION_PART.sub("", plain) or any(unit not in _SECONDS for _, unit in parts):
        raise InputError(f"{text!r} is not a duration: write it like 500ms, 30s, 10m, 2h or 7d")
    return float(sum(float(number) * _SECONDS[unit] for number, unit in parts))


def format_size(size: int) -> str:
    for power, unit in ((3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{size / 1024**power:.4g}{unit}"
    return f"{size}B"


def parse_since(text: str, what: str) -> timedelta | datetime:
    """Read `10m`, or an ISO time, which is local unless it says otherwise."""
    try:
        try:
            return timedelta(seconds=parse_duration(text))
        except InputError:
            return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise InputError(
            f"{what} takes how long ago, such as 10m, or a time, such as 2026-01-31T09:00:00Z, "
            f"not {text!r}"
        ) from None
