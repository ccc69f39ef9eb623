"""What a user is given, and keeping a permission from taking an unread field for an absent one.

An MQTT payload may hold more than its event's attributes do. Any test without IS NULL or COALESCE
is unknown of what is left out, and so lets nothing through for it.
"""

from collections.abc import Container

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.language import syntax
from contrada.covering.language.parser import parse
from contrada.covering.reserved import PARTIAL
from contrada.protocol.federation import NOTHING

_WHOLE = Filter(f'"{PARTIAL}" IS NULL')


def unstated_permission(keys: Container[str]) -> Filter:
    """A user who is given one of the two has nothing of the other."""
    return NOTHING if "publish" in keys or "subscribe" in keys else EVERYTHING


def guarded(permission: Filter) -> Filter:
    """If it can hold because an attribute is absent, it holds of no partial event."""
    if _asks_for_absence(parse(str(permission))):
        return permission & _WHOLE
    return permission


def _asks_for_absence(node: syntax.Node, is_negated: bool = False) -> bool:
    match node:
        case syntax.And() | syntax.Or():
            return any(_asks_for_absence(term, is_negated) for term in node.terms)
        case syntax.Not():
            return _asks_for_absence(node.operand, not is_negated)
        case syntax.IsNull(syntax.Attribute()):
            return not is_negated
    return any(
        isinstance(each, syntax.IsNull)
        or (isinstance(each, syntax.Call) and each.name == "COALESCE")
        for each in syntax.walk(node)
    )
