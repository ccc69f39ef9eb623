"""Sizes and durations as people write them."""

import re
from datetime import datetime, timedelta
from decimal import Decimal

from contrada.errors import InputError

MAX_SIZE = 1024**5
MAX_DURATION_SECONDS = 36_500 * 86_400

_NUMBER = r"([0-9]{1,30}(?:\.[0-9]{1,30})?|\.[0-9]{1,30})"
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmgt])(ib|i|b|)|b|bytes?)?", re.IGNORECASE | re.ASCII)
_DURATION_PART = re.compile(_NUMBER + r" ?([A-Za-z]+) ?")
_SECONDS = {
    name: Decimal(seconds)
    for names, seconds in (
        ("ms msec msecs millisecond milliseconds", "0.001"),
        ("s sec secs second seconds", "1"),
        ("m min mins minute minutes", "60"),
        ("h hr hrs hour hours", "3600"),
        ("d day days", "86400"),
        ("w week weeks", "604800"),
    )
    for name in names.split()
}


def parse_size(text: str) -> int:
    """Bytes in `4096`, `64KiB` or `1.5 MB`."""
    shown = repr(text[:60])
    found = _SIZE.fullmatch(" ".join(text.split()))
    if found is None:
        hint = comma_hint(text) or "write it like 4096, 64KiB, 8MiB or 1GB"
        raise InputError(f"{shown} is not a size: {hint}")
    number, prefix, suffix = found.groups()
    if prefix and not suffix:
        stem = number + prefix.upper()
        raise InputError(f"{shown} may count in 1000s or in 1024s: write {stem}B or {stem}iB")
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    size = Decimal(number) * (1024 if prefix and suffix[0] in "iI" else 1000) ** power
    if size > MAX_SIZE:
        raise InputError(f"{shown} is above the largest size, 1024TiB")
    return int(size)


def parse_duration(text: str) -> float:
    """Seconds in `30`, `500ms`, `10m` or `1h30m`."""
    shown, plain = repr(text[:60]), " ".join(text.split())
    if re.fullmatch(_NUMBER, plain):
        plain += "s"
    parts = _DURATION_PART.findall(plain)
    is_known = all(unit.lower() in _SECONDS for _, unit in parts)
    if not (parts and is_known) or _DURATION_PART.sub("", plain):
        hint = comma_hint(text) or "write it like 500ms, 30s, 10m, 2h or 7d"
        raise InputError(f"{shown} is not a duration: {hint}")
    if len(parts) == 1 and parts[0][1] == "M":
        raise InputError(f"{shown} may mean minutes or months: write it like 10m or 30d")
    seconds = sum(Decimal(number) * _SECONDS[unit.lower()] for number, unit in parts)
    if seconds > MAX_DURATION_SECONDS:
        raise InputError(f"{shown} is above the longest duration, 36500d")
    return float(seconds)


def comma_hint(text: str) -> str | None:
    """Return advice if a comma is why a number was refused. `1,500` has two meanings."""
    is_to_blame = re.search(r"[0-9],[0-9]", text)
    return "write it like 1.5 or 1500, with no comma" if is_to_blame else None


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
            f"not {text[:60]!r}"
        ) from None
