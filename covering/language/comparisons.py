"""How two values compare.

- Numbers compare with numbers, strings with strings, and booleans with booleans for equality.
  Every other comparison of present values is False, `<>` included.
- A *time* is a string in the form of RFC 3339, with a zone. Two times compare as instants.
- Other text compares with a constant time as if that were spelt in UTC. So one order holds for all
  strings, which is what lets a range of times cover another.
"""

import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from contrada.covering.language import syntax

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
NUMBERS = frozenset({int, float})
FAMILIES: dict[type, type] = {int: float, float: float, str: str, bool: bool}

_SHORTEST_TIME = len("2026-03-01T12:00:00Z")
_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ]((?:[01]\d|2[0-3]):\d\d)(:[0-5]\d|:60)(\.\d++)?"
    r"(?:[Zz]|([+-](?:[01]\d|2[0-3]):[0-5]\d))",
    re.ASCII,
)


def compare(symbol: str, left: object, right: object) -> bool | None:
    """`left symbol right`, for any two values of an event. None is unknown."""
    if left is None or right is None:
        return None
    family = FAMILIES.get(type(left))
    if family is None or family is not FAMILIES.get(type(right)):
        return False
    if family is bool and symbol not in ("=", "<>"):
        return False
    if family is str and (first := instant(left)) and (second := instant(right)):
        left, right = first, second
    return bool(COMPARISONS[symbol](left, right))


def instant(value: object) -> str | None:
    """If it is a time, the one spelling of its instant whose order as text is its order in time.

    That is in UTC, with no trailing zeros. It ends in +00:00, which sorts before any digit.
    """
    if type(value) is not str or len(value) < _SHORTEST_TIME or value[4] != "-":
        return None
    if not (found := _TIME.fullmatch(value)):
        return None
    day, minute, second, fraction, offset = found.groups()
    start = _minute_in_utc(day, minute, offset or "+00:00")
    return start and f"{start}{second}{(fraction or '').rstrip('0').rstrip('.')}+00:00"


def has_time(root: syntax.Node) -> bool:
    """Whether one of its constants is a time."""
    return any(
        any(map(instant, node.values)) if isinstance(node, syntax.In) else instant(node.value)
        for node in syntax.walk(root)
        if isinstance(node, syntax.In | syntax.Literal)
    )


def sort_key(value: object) -> Any:
    """What is compared with a constant time: its instant if it is a time, or else itself."""
    return instant(value) or value


@lru_cache(maxsize=1024)
def _minute_in_utc(day: str, minute: str, offset: str) -> str | None:
    """The seconds stay text, so that leap seconds and nanoseconds are kept."""
    try:
        return datetime.fromisoformat(f"{day}T{minute}{offset}").astimezone(UTC).isoformat()[:16]
    except (ValueError, OverflowError):
        return None
