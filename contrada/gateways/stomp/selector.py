"""A selector as a filter.

Headers are text. As in ActiveMQ, the selector says how to read one: as a number where it stands
beside a number, and as a boolean beside TRUE or FALSE.
"""

from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.functions import FUNCTIONS, known_type
from contrada.covering.language.parser import parse
from contrada.covering.language.syntax import Attribute, Call, In, Literal, Node
from contrada.gateways.stomp.frames import StompError

_SPELLINGS: dict[object, list[syntax.Scalar]] = {
    True: [True, "true", "True", "TRUE"],
    False: [False, "false", "False", "FALSE"],
}
_DEFAULTS: dict[object, syntax.Scalar] = {
    "JMSPriority": 4,
    "JMSExpiration": 0,
    "JMSDeliveryMode": "NON_PERSISTENT",
}
_NOT_ATTRIBUTES = ("JMSDestination", "JMSMessageID", "JMSRedelivered", "JMSTimestamp")


def filter_of(selector: str) -> Filter:
    """Raises FilterError, or StompError."""
    tree = _condition(parse(selector.removeprefix("convert_string_expressions:")))
    return Filter(syntax.render(tree))


def _condition(node: Node) -> Node:
    match node:
        case syntax.And(terms) | syntax.Or(terms):
            return type(node)(list(map(_condition, terms)))
        case syntax.Not(operand):
            return syntax.Not(_condition(operand))
        case Attribute():
            return In(_value(node), _SPELLINGS[True])
        case syntax.Comparison("=" | "<>" as symbol, left, Literal(bool(truth))) | (
            syntax.Comparison("=" | "<>" as symbol, Literal(bool(truth)), left)
        ) if type(left) is Attribute:
            return In(_value(left), _SPELLINGS[truth], negated=symbol == "<>")
        case syntax.Comparison(symbol, left, right):
            return syntax.Comparison(symbol, *_alike(left, right))
        case syntax.Between(operand, low, high, negated):
            operand, low, high = _alike(operand, low, high)
            return syntax.Between(operand, low, high, negated)
        case In(operand, values):
            node.operand = _value(operand, all(type(each) in (int, float) for each in values))
        case syntax.Like(operand) | syntax.Matches(operand) | syntax.IsNull(operand):
            node.operand = _value(operand)
        case Call():
            return _value(node)
    return node


def _alike(*nodes: Node) -> list[Node]:
    are_numbers = float in map(known_type, nodes)
    return [_value(node, are_numbers) for node in nodes]


def _value(node: Node, is_number: bool = False) -> Node:
    match node:
        case Attribute(path) if path in _NOT_ATTRIBUTES:
            raise StompError(
                f"a selector cannot test {path}: send a header of your own, and test it"
            )
        case Attribute(path) if path in _DEFAULTS:
            node = Call("COALESCE", [node, Literal(_DEFAULTS[path])])
        case syntax.Signed(sign, operand):
            return syntax.Signed(sign, _value(operand, True))
        case syntax.Arithmetic(first, steps):
            return syntax.Arithmetic(_value(first, True), [(s, _value(n, True)) for s, n in steps])
        case Call(name, arguments):
            numbers = [at for at, kind in enumerate(FUNCTIONS[name].takes) if kind is float]
            node.arguments = [_value(each, at in numbers) for at, each in enumerate(arguments)]
    return Call("NUMBER", [node]) if is_number and known_type(node) is None else node
