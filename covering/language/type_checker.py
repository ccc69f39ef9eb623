"""The parser's checks that a node may stand where it does, such as a number in arithmetic.

Each takes the index of the node's first token, for its error. A predicate that names a list's
element becomes a condition only once it is bound to that list.
"""

import re
from collections.abc import Mapping

from contrada.covering.language import hints, syntax
from contrada.covering.language.functions import known_type
from contrada.covering.language.reader import Reader
from contrada.covering.language.syntax import Attribute, Literal, Node

# What no attribute's name is likely to hold, and most filters do.
_OPERATOR = re.compile(r"[=<>]|\s(?:AND|OR|IS|IN|LIKE|MATCHES|BETWEEN)[\s(]", re.IGNORECASE)


class TypeChecker(Reader):
    def __init__(self, text: str, params: Mapping[str, object]) -> None:
        super().__init__(text, params)
        self.elements: list[tuple[int, syntax.Element]] = []
        """Each ANY and ALL whose predicate has not yet ended, after the index of its token."""
        # Where the latest began. One within another would multiply the work.
        self.last_quantified = -1

    def as_condition(self, node: Node, start: int) -> Node:
        kind = known_type(node)
        if kind is None and self.elements and self.elements[-1][0] >= start:
            return self.quantify(syntax.Comparison("=", node, Literal(True)), start)
        if kind is bool or (kind is None and not _is_quoted_filter(node)):
            return node
        hint = "compare it with something, as in price * 2 < 100 or name = 'IBM'"
        if hints.for_token(self.tokens, self.at):
            raise self.unexpected("an operator", hint)
        if kind is None:
            hint = "drop the quotes around the condition; if it is an attribute's name, add = TRUE"
            raise self.error(start, "double quotes make this the name of one attribute", hint)
        if kind is str and len(self.tokens) == 2:
            hint = "drop the quotes around the filter"
        raise self.error(start, "this is a value, not a condition", hint)

    def as_number(self, node: Node, start: int) -> Node:
        if known_type(node) in (bool, str):
            raise self.error(start, "this is not a number", "arithmetic works only on numbers")
        return node

    def as_string(self, node: Node, start: int) -> Node:
        if known_type(node) in (bool, float):
            hint = 'patterns match only strings; a name with a dash needs quotes: "device-id"'
            raise self.error(start, "this is not a string", hint)
        return node

    def as_ordered(self, node: Node, start: int) -> Node:
        if known_type(node) is bool:
            raise self.error(start, "booleans have no order", "compare them with = or <>")
        return node

    def check_equatable(self, left: Node, right: Node, start: int) -> None:
        kinds = (known_type(left), known_type(right))
        if bool in kinds and (float in kinds or str in kinds):
            hint = "TRUE and FALSE are reserved; as attribute names they need double quotes"
            raise self.error(start, "a boolean is compared with a number or string", hint)

    def quantify(self, node: Node, start: int) -> Node:
        """Bind the predicate that began there to the list that it names, if it names any."""
        own = [each for each in self.elements if each[0] >= start]
        if not own:
            return node
        if self.last_quantified >= start:
            hint = "make two tests of it, and join them with AND or OR"
            raise self.error(start, "a test with ANY or ALL cannot hold another", hint)
        self.last_quantified = start
        del self.elements[-len(own) :]
        quantifier, source = own[0][1].quantifier, own[0][1].source
        for at, other in own:
            if (other.quantifier, other.source) != (quantifier, source):
                hint = "make two tests of it; for two lists that share a value, ANY(a) IN b"
                raise self.error(at, "one test cannot have both of these", hint)
        return syntax.Quantified(quantifier, source, node)


def _is_quoted_filter(node: Node) -> bool:
    return type(node) is Attribute and type(node.path) is str and bool(_OPERATOR.search(node.path))
