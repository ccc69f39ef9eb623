"""The table of functions, and what each gives. `algebra/predicates.py` derives bounds from it.

An absent argument makes any function but COALESCE unknown. An argument of the wrong type makes a
value unknown, as it does arithmetic, and makes a condition false, as it does LIKE.
"""

import ipaddress
import re
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from contrada.covering.language import geometry, syntax
from contrada.covering.language.areas import read_area
from contrada.covering.language.comparisons import NUMBERS, compare, instant, sort_key
from contrada.covering.language.conversion import INTEGERS, plain
from contrada.covering.language.patterns import like_runs
from contrada.covering.language.regexps import Regexp

LISTS = (list, tuple, Set)
NEEDS = "$NEEDS"
_LONGEST_ADDRESS = 100
_LONGEST_NUMBER = 100
_DECIMAL = re.compile(r"(?P<whole>[-+]?\d+)|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


@dataclass(frozen=True, eq=False, slots=True)
class Function:
    usage: str
    """An example, for error messages."""
    takes: tuple[type | None, ...]
    """For each argument: str, float for any number, or None for anything."""
    gives: type | None
    evaluate: Callable[..., Any]
    prepare: Callable[[Any], tuple[Any, str]] | None = None
    """If the last argument must be a constant: it as `evaluate` takes it, and its canonical text.

    It raises ValueError, with a problem and a hint.
    """


class Network(NamedTuple):
    """The first and the last of its addresses, as `ADDRESS` gives them."""

    first: str
    last: str


def _of_text(change: Callable[[str], str], value: object) -> str | None:
    return change(value) if type(value) is str else None


def _length(value: object) -> int | None:
    has_length = isinstance(value, (str, bytes, bytearray, memoryview, Mapping, *LISTS))
    return len(value) if has_length else None  # type: ignore[arg-type]


def _absolute(value: Any) -> Any:
    return abs(value) if type(value) in NUMBERS else None


def _number(value: Any) -> Any:
    if type(value) is not str:
        return value if type(value) in NUMBERS else None
    if len(value) > _LONGEST_NUMBER or not (found := _DECIMAL.fullmatch(value.strip(" "))):
        return None
    return int(value) if found["whole"] and int(value) in INTEGERS else float(value)


def _coalesce(*values: object) -> object:
    return next((value for value in values if value is not None), None)


def _distance(*degrees: Any) -> float | None:
    if not NUMBERS.issuperset(map(type, degrees)):
        return None
    # In one order, so that rounding is the same whichever is written first.
    one, other = sorted((degrees[:2], degrees[2:]))
    are_places = geometry.is_place(*one) and geometry.is_place(*other)
    return geometry.distance(*one, *other) if are_places else None


def _within(latitude: Any, longitude: Any, area: geometry.Area) -> bool:
    are_numbers = type(latitude) in NUMBERS and type(longitude) in NUMBERS
    return are_numbers and area.holds(latitude, longitude)


def _address(value: object) -> str | bool:
    """Text that sorts as IP addresses do, with each version apart. False if it is no address."""
    if type(value) is not str or len(value) > _LONGEST_ADDRESS:
        return False
    try:
        address = ipaddress.IPv6Address(value) if ":" in value else ipaddress.IPv4Address(value)
    except ValueError:
        return False
    return f"{address.version}{address.packed.hex()}"


def _in_network(value: object, network: Network) -> bool:
    return type(address := _address(value)) is str and network.first <= address <= network.last


def _read_network(value: object) -> tuple[Network, str]:
    hint = "write a network such as '10.0.0.0/8' or '2001:db8::/32'"
    try:
        interface = ipaddress.ip_interface(text := str(value)[:_LONGEST_ADDRESS].strip())
    except ValueError:
        raise ValueError("this is not an IP network", hint) from None
    network = interface.network
    if int(interface) != int(network.network_address):
        raise ValueError(f"{text!r} has bits set past its prefix", f"write '{network}'")
    first, last = (f"{network.version}{network[end].packed.hex()}" for end in (0, -1))
    return Network(first, last), str(network)


def _searches(wanted: bool, value: object, regexp: Regexp) -> bool:
    return type(value) is str and regexp.is_found_in(value) is wanted


def _read_regexp(pattern: str) -> tuple[Regexp, str]:
    return Regexp(pattern), pattern


def _is_listed(wanted: bool, value: object, items: Any) -> bool | None:
    """As in SQL, an absent element makes it unknown if no other is equal."""
    if not isinstance(items, LISTS):
        return False
    if type(value) is str and set(map(type, items)) == {str} and not instant(value):
        return (value in items) is wanted
    truths = {compare("=", value, plain(item, "a list's element")) for item in items}
    return wanted if True in truths else None if None in truths else not wanted


def fold(value: Any) -> Any:
    """Text without its case. Each character stays one, whatever is beside it."""
    if type(value) is not str:
        return value
    if value.isascii():
        return value.lower()
    # The dotted capital I, the final sigma and the long s.
    return value.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3").replace("\u017f", "s")


def without_case(node: syntax.Like) -> syntax.Like:
    """The LIKE that an ILIKE amounts to."""
    if not node.ignores_case:
        return node
    runs = (
        "".join("_" if c is None else "!" * (c in "%_!") + fold(c) for c in run)
        for run in like_runs(node.pattern, node.escape)
    )
    return syntax.Like(folded(node.operand), "%".join(runs), "!", node.negated)


def folded(node: syntax.Node) -> syntax.Call:
    return syntax.Call("fold", [node])


def known_type(node: syntax.Node) -> type | None:
    """bool, str, float for any number, or None if only the event can tell."""
    if isinstance(node, syntax.Attribute):
        return None
    if isinstance(node, syntax.Literal):
        return float if type(node.value) is int else type(node.value)
    if isinstance(node, syntax.Call):
        return FUNCTIONS[node.name].gives
    return float if isinstance(node, syntax.Value) else bool


_PLACE = (float, float)
FUNCTIONS = {
    "LOWER": Function("LOWER(name)", (str,), str, partial(_of_text, str.lower)),
    "UPPER": Function("UPPER(name)", (str,), str, partial(_of_text, str.upper)),
    "LENGTH": Function("LENGTH(tags)", (None,), float, _length),
    "ABS": Function("ABS(change)", (float,), float, _absolute),
    "NUMBER": Function("NUMBER(price)", (None,), float, _number),
    "COALESCE": Function("COALESCE(retries, 0)", (None, None), None, _coalesce),
    "DISTANCE": Function("DISTANCE(lat, lon, 43.32, 11.33)", _PLACE * 2, float, _distance),
    "WITHIN": Function(
        "WITHIN(lat, lon, 'POLYGON((...))')", (*_PLACE, str), bool, _within, read_area
    ),
    "IN_NETWORK": Function(
        "IN_NETWORK(ip, '10.0.0.0/8')", (str, str), bool, _in_network, _read_network
    ),
    # Written between their arguments
    "REGEXP": Function("", (str, str), bool, partial(_searches, True), _read_regexp),
    "NOT REGEXP": Function("", (str, str), bool, partial(_searches, False), _read_regexp),
    "IN": Function("", (None, None), bool, partial(_is_listed, True)),
    "NOT IN": Function("", (None, None), bool, partial(_is_listed, False)),
    # Between brokers only. See `query.py`.
    NEEDS: Function("", (), bool, lambda: True),
    # What other forms are rewritten to. No filter can name them.
    "fold": Function("", (None,), None, fold),
    "instant": Function("", (None,), None, sort_key),
    "address": Function("", (None,), None, _address),
}
CALLABLE = [name for name, function in FUNCTIONS.items() if function.usage]
