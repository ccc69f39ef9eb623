"""From a value set back to filter text that is true for exactly its members."""

import math
from functools import lru_cache
from typing import Any

from contrada.covering.algebra import value_set
from contrada.covering.algebra.value_set import ABSENT, OTHER, Cuts, ValueSet
from contrada.covering.language.comparisons import instant
from contrada.covering.language.syntax import Attribute, Path, render, render_scalar

_MAX_CHARACTERS = 100


def is_printable(path: Path, values: ValueSet) -> bool:
    """Whether every cut has a short literal. That carries over to unions, which add no cuts."""
    if len(path if isinstance(path, str) else '"."'.join(path)) > _MAX_CHARACTERS:
        return False
    for text in values.strings:
        # The end of a prefix's range can be a surrogate, which no filter may hold.
        if len(text) > _MAX_CHARACTERS or text[-1:] == "\ud800":
            return False
        # This cut is between texts, but as a literal it would be an instant.
        if instant(text.removesuffix("\0")):
            return False
    return all(type(cut) is float or -(2**63) <= cut < 2**63 for cut in values.numbers)


def print_term(path: Path, values: ValueSet) -> str:
    """Text that can stand beside AND. The set must be printable, and not empty."""
    name = _name(path)
    if values.flags & OTHER:
        # No comparison is true of a list or a map, so only a negation lets them in.
        excluded = _tests(name, values.complement())
        tests = [f"NOT ({' OR '.join(excluded)})" if excluded else f"{name} IS NOT NULL"]
    else:
        tests = _tests(name, values)
    if values.flags & ABSENT:
        tests.append(f"{name} IS NULL")
    return tests[0] if len(tests) == 1 else f"({' OR '.join(tests)})"


@lru_cache(maxsize=1024)
def _name(path: Path) -> str:
    return render(Attribute(path))


def _tests(name: str, values: ValueSet) -> list[str]:
    """Alternatives that together take the numbers, strings and booleans of the set."""
    singles: list[Any] = []
    tests = []
    for cuts in (*value_set.ranges(values.numbers), *value_set.ranges(values.strings)):
        if value_set.after(cuts[0]) == cuts[1:]:
            singles.append(cuts[0])
        else:
            tests.append(_range(name, cuts))
    singles += [value for (value,) in value_set.boolean_points(values.flags)]
    if len(singles) == 1:
        tests.append(f"{name} = {_literal(singles[0])}")
    elif singles:
        tests.append(f"{name} IN ({', '.join(map(_literal, singles))})")
    return tests


# A merger is printed again for each range that it gains or loses.
@lru_cache(maxsize=8192)
def _range(name: str, cuts: Cuts) -> str:
    low, is_above = _bound(cuts[0])
    lower = f"{name} {'>' if is_above else '>='} {low}"
    if len(cuts) == 1:
        return lower
    high, is_included = _bound(cuts[1])
    upper = f"{name} {'<=' if is_included else '<'} {high}"
    if cuts[0] in ("", -math.inf):
        return upper
    if is_included and not is_above:
        return f"{name} BETWEEN {low} AND {high}"
    if _is_plain_prefix(cuts):
        return f"{name} LIKE {_literal(cuts[0] + '%')}"
    return f"{lower} AND {upper}"


def _is_plain_prefix(cuts: Cuts) -> bool:
    low = cuts[0]
    if not isinstance(low, str) or "%" in low or "_" in low:
        return False
    return value_set.starting_with(low).strings == cuts


def _bound(cut: Any) -> tuple[str, bool]:
    """The cut, or with True the value just before it, whichever is shorter to write."""
    if isinstance(cut, str):
        return (_literal(cut[:-1]), True) if cut.endswith("\0") else (_literal(cut), False)
    text = _literal(cut)
    if type(cut) is float and abs(cut) < 2**53:
        before = _literal(math.nextafter(cut, -math.inf))
        if len(before) < len(text):
            return before, True
    return text, False


def _literal(value: Any) -> str:
    # 5 and 5.0 are one cut, and should be one text.
    whole = type(value) is float and value.is_integer() and -(2**63) <= value < 2**63
    return render_scalar(int(value) if whole else value)
