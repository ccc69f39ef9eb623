"""From text to a tree, by recursive descent.

    condition  = NOT* predicate, joined by AND, joined by OR
    predicate  = arithmetic [ comparison | [NOT] (BETWEEN | IN | LIKE | MATCHES) | IS [NOT] NULL ]
    arithmetic = operand, joined by * / %, joined by + -
    operand    = (+ | -)* ( literal | :parameter | attribute | "(" condition ")" )

Only parentheses recurse, and their depth is checked first. Everything else that repeats is a
loop that builds a flat node, so no later walk of the tree can exhaust the stack either.
"""

import re
from collections.abc import Mapping, Set

from contrada.covering.language import hints, limits, patterns, syntax, tokens
from contrada.covering.language.conversion import INTEGERS, UnfitError, convert
from contrada.covering.language.syntax import Attribute, Literal, Node, Scalar
from contrada.covering.language.tokens import describe
from contrada.errors import FilterError

_COMPARISONS = {"==": "=", "!=": "<>"} | {s: s for s in ("=", "<>", "<", "<=", ">", ">=")}
_ARITHMETIC = frozenset("+-*/%")
_ENDS_OF_PREDICATE = frozenset(("AND", "OR", ")", ""))
_DIGITS = frozenset("0123456789")
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|[0-9]+)[lL]?")
_DECIMAL = re.compile(r"((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)[fFdD]?")
# What no attribute's name is likely to hold, and most filters do.
_OPERATOR = re.compile(r"[=<>]|\s(?:AND|OR|IS|IN|LIKE|MATCHES|BETWEEN)[\s(]", re.IGNORECASE)

# A million filters use the same few names. They need not each read or hold a copy.
_short_operands: dict[str, Node] = {}
_MAX_REMEMBERED_OPERANDS = 16384


def parse(text: str, params: Mapping[str, object] | None = None) -> Node:
    limits.check_limits(text)
    if not text or text.isspace():
        return Literal(True)
    parser = _Parser(text, params or {})
    try:
        return parser.whole()
    except FilterError:
        # WHERE is not reserved, so it is blamed only if a condition seems to follow it.
        if parser.starts_with_where():
            hint = "drop WHERE, and write only the condition, as in price < 100"
            raise parser.error(0, "a filter does not start with WHERE", hint) from None
        raise


class _Parser:
    def __init__(self, text: str, params: Mapping[str, object]) -> None:
        self.text = text
        self.params = params
        self.tokens = tokens.split_tokens(text)
        # Only ASCII is folded, since some other letters have ASCII capitals.
        self.words = [token.upper() if token.isascii() else token for token in self.tokens]
        self.at = 0
        self.bound_characters = 0

    def whole(self) -> Node:
        node = self.condition()
        if self.tokens[self.at]:
            hint = hints.after_condition(self.tokens, self.at) or "join conditions with AND or OR"
            if self.tokens[self.at] == ")":
                hint = "this has no opening parenthesis"
            raise self.unexpected("an operator or the end of the filter", hint)
        return self.as_condition(node, 0)

    def starts_with_where(self) -> bool:
        """Whether parsing stopped at a leading WHERE, rather than using it as a name."""
        if self.words[0] != "WHERE":
            return False
        following = self.words[1]
        if following == "NOT":
            return self.words[2] not in ("BETWEEN", "IN", "LIKE", "MATCHES")
        return self.at == 1 and not hints.for_token(self.tokens, 1)

    def condition(self) -> Node:
        words = self.words
        alternatives: list[Node] = []
        terms: list[Node] = []
        while True:
            negations = 0
            while words[self.at] == "NOT":
                self.at += 1
                negations += 1
            start = self.at
            node = self.predicate()
            joiner = words[self.at]
            last = joiner != "AND" and joiner != "OR"
            if last and not (negations or terms or alternatives):
                return node  # Perhaps a number in parentheses, which is the caller's to judge.
            if type(node) is not syntax.Comparison:
                self.as_condition(node, start)
            for _ in range(negations):
                node = _negate(node)
            terms += node.terms if isinstance(node, syntax.And) else [node]
            if joiner != "AND":
                node = terms[0] if len(terms) == 1 else syntax.And(terms)
                alternatives += node.terms if isinstance(node, syntax.Or) else [node]
                terms = []
            if last:
                return alternatives[0] if len(alternatives) == 1 else syntax.Or(alternatives)
            self.at += 1

    def predicate(self) -> Node:
        start = self.at
        left = self.arithmetic()
        if operator := _COMPARISONS.get(self.words[self.at]):
            return self.comparison(left, start, operator)
        if self.words[self.at] in _ENDS_OF_PREDICATE:
            return left
        if self.take("IS"):
            negated = self.take("NOT")
            self.expect("NULL", "IS goes only with NULL and NOT NULL; compare values with =")
            node = syntax.IsNull(left)
            return _negate(node) if negated else node
        negated = self.take("NOT")
        if self.take("BETWEEN"):
            return self.between(self.as_ordered(left, start), negated)
        if self.take("IN"):
            values = self.value_list()
            return syntax.In(left, values, negated) if values else Literal(negated)
        if self.take("LIKE"):
            return self.like(self.as_string(left, start), negated)
        if self.take("MATCHES"):
            return self.topic(self.as_string(left, start), negated)
        if negated:
            hint = "to negate anything else, put NOT in front of it"
            raise self.unexpected("BETWEEN, IN, LIKE or MATCHES", hint)
        return left

    def comparison(self, left: Node, left_start: int, operator: str) -> Node:
        start = self.at = self.at + 1
        right = self.compared_with(left)
        if operator not in ("=", "<>"):
            self.as_ordered(left, left_start)
            self.as_ordered(right, start)
        elif not isinstance(left, Attribute):
            self.check_equatable(left, right, left_start)
        if (
            type(right) is Attribute
            and start == left_start + 2
            and self.has_needless_quotes(left_start)
        ):
            raise self.string_in_double_quotes(left_start, "drop the quotes")
        if self.words[self.at] in _COMPARISONS:
            hint = "write a < x AND x < b, or x BETWEEN a AND b"
            raise self.error(self.at, "comparisons cannot be chained", hint)
        return syntax.Comparison(operator, left, right)

    def compared_with(self, left: Node) -> Node:
        """`symbol = "IBM"` would compare two attributes, and so silently match nothing."""
        start = self.at
        node = self.arithmetic()
        if (
            type(node) is Attribute
            and type(left) is not Literal
            and tokens.is_quoted_name(self.tokens[start])
        ):
            raise self.string_in_double_quotes(start, "put it in parentheses")
        return node

    def between(self, operand: Node, negated: bool) -> Node:
        start = self.at
        low = self.as_ordered(self.compared_with(operand), start)
        self.expect("AND", "write x BETWEEN low AND high")
        start = self.at
        high = self.as_ordered(self.compared_with(operand), start)
        return syntax.Between(operand, low, high, negated)

    def value_list(self) -> list[Scalar]:
        if self.at_parameter():
            return self.bound_values()
        hint = "write x IN ('a', 'b'), with constants only; strings go in single quotes"
        self.expect("(", hint)
        values: list[Scalar] = []
        while True:
            start = self.at
            if (value := tokens.plain_constant(self.tokens[start])) is not None:
                values.append(value)
                self.at += 1
            elif self.tokens[start] == "-" and self.tokens[start + 1][:1] in _DIGITS:
                self.at += 1
                values.append(self.number(self.tokens[self.at], negative=True))
                self.at += 1
            elif self.at_parameter():
                values += self.bound_values()
            elif isinstance(node := self.operand(), Literal):
                values.append(node.value)
            else:
                raise self.not_constant(start, "this is not a constant", hint)
            if not self.take(","):
                self.expect(")", hint)
                return values

    def like(self, operand: Node, negated: bool) -> Node:
        start = self.at
        pattern = self.pattern()
        escape = self.pattern() if self.take("ESCAPE") else None
        if escape is not None and len(escape) != 1:
            raise self.error(self.at - 1, "ESCAPE takes one character", "write ESCAPE '!'")
        try:
            patterns.check_like(pattern, escape)
        except ValueError as error:
            raise self.error(start, *error.args) from None
        return syntax.Like(operand, pattern, escape, negated)

    def topic(self, operand: Node, negated: bool) -> Node:
        pattern = self.pattern()
        try:
            patterns.topic_levels(pattern)
        except ValueError as error:
            hint = "+ stands for one level and # for all that remain, as in 'stocks/+/nyse/#'"
            raise self.error(self.at - 1, str(error), hint) from None
        return syntax.Matches(operand, pattern, negated)

    def pattern(self) -> str:
        start = self.at
        node = self.operand()
        if not isinstance(node, Literal) or not isinstance(node.value, str):
            raise self.not_constant(
                start, "this must be a string constant", "put it in single quotes"
            )
        if len(node.value) > patterns.MAX_LENGTH:
            problem = f"the pattern has {len(node.value):,} characters"
            hint = f"the limit is {patterns.MAX_LENGTH:,}; shorten it, or compare with ="
            raise self.error(start, problem, hint)
        return node.value

    def arithmetic(self) -> Node:
        start = self.at
        node = self.operand()
        if self.words[self.at] not in _ARITHMETIC:
            return node
        # Each product: the sign before it, its first factor, and its further steps.
        products: list[tuple[str, Node, list[tuple[str, Node]]]] = []
        products.append(("+", self.as_number(node, start), []))
        while (symbol := self.words[self.at]) in _ARITHMETIC:
            start = self.at = self.at + 1
            node = self.as_number(self.operand(), start)
            if symbol in "+-":
                products.append((symbol, node, []))
            else:
                products[-1][2].append((symbol, node))
        (_, first), *steps = [
            (sign, syntax.Arithmetic(factor, further) if further else factor)
            for sign, factor, further in products
        ]
        return syntax.Arithmetic(first, steps) if steps else first

    def operand(self) -> Node:
        if known := _short_operands.get(token := self.tokens[self.at]):
            self.at += 1
            return known
        start = self.at
        if (value := tokens.plain_constant(token)) is not None:
            self.at += 1
            return Literal(value)
        node = self.new_operand()
        if self.at == start + 1 and len(token) < 100 and not token.startswith(":"):
            if len(_short_operands) >= _MAX_REMEMBERED_OPERANDS:
                _short_operands.clear()
            _short_operands[token] = node
        return node

    def new_operand(self) -> Node:
        sign = ""
        while (word := self.words[self.at]) in ("+", "-"):
            sign = "-" if (word == "-") != (sign == "-") else "+"
            self.at += 1
        start = self.at
        token = self.tokens[start]
        first = token[:1]
        node: Node
        if first in _DIGITS or (first == "." and token != "."):
            value = self.number(token, negative=sign == "-")
            self.at += 1
            return Literal(value)
        if first == "'" and token != "'":
            node = Literal(tokens.unquote(token))
        elif word in ("TRUE", "FALSE"):
            node = Literal(word == "TRUE")
        elif token == "(":
            self.at += 1
            node = self.condition()
            if self.tokens[self.at] != ")":
                hint = hints.after_condition(self.tokens, self.at)
                raise self.unexpected("`)`", hint or "close each parenthesis that you open")
        elif first == ":" and token != ":":
            node = Literal(self.bound_scalar(self.bound()))
        elif word in syntax.RESERVED_WORDS:
            hint = f'if this is the name of an attribute, write "{token}"'
            raise self.unexpected("a value", hint)
        elif tokens.NAME.match(token):
            node = self.attribute(token)
        else:
            raise self.unexpected("a value", "a condition reads like price < 100; " + hints.QUOTES)
        self.at += 1
        return syntax.Signed(sign, self.as_number(node, start)) if sign else node

    def attribute(self, token: str) -> Attribute:
        node = Attribute(tokens.path_of(token))
        if not isinstance(node.path, str) and len(node.path) > limits.MAX_PATH_NAMES:
            problem = f"the path has {len(node.path):,} names"
            hint = f"the limit is {limits.MAX_PATH_NAMES}; publish the value nearer the top"
            raise self.error(self.at, problem, hint)
        return node

    def number(self, token: str, negative: bool) -> int | float:
        if isinstance(value := tokens.plain_constant(token), (int, float)):
            return -value if negative else value
        if found := _INTEGER.fullmatch(token):
            digits = found[1]
            if digits[0] == "0" and digits[1:].isdigit():
                hint = "drop the leading zeros for a number, or put it in single quotes for text"
                raise self.error(self.at, f"{describe(token)} could be decimal or octal", hint)
            # The length comes first, as Python refuses to convert a very long integer.
            if len(digits) > 40:
                raise self.out_of_range()
            integer = -int(digits, 0) if negative else int(digits, 0)
            if integer not in INTEGERS:
                raise self.out_of_range()
            return integer
        if found := _DECIMAL.fullmatch(token):
            return -float(found[1]) if negative else float(found[1])
        raise self.error(self.at, f"{describe(token)} is not a number", hints.QUOTES)

    def at_parameter(self) -> bool:
        token = self.tokens[self.at]
        return token.startswith(":") and token != ":"

    def bound(self) -> object:
        token = self.tokens[self.at]
        if token[1:] in self.params:
            return self.params[token[1:]]
        given = ", ".join(describe(str(name)) for name in list(self.params)[:10])
        hint = f"params holds {given}" if given else "pass its value in params={...}"
        raise self.error(self.at, f"the parameter {describe(token)} has no value", hint)

    def bound_values(self) -> list[Scalar]:
        bound = self.bound()
        items = bound if isinstance(bound, list | tuple | Set | range) else [bound]
        values = [self.bound_scalar(item) for item in items]
        if isinstance(bound, Set):
            values.sort(key=lambda value: (isinstance(value, str), value))
        self.at += 1
        return values

    def bound_scalar(self, bound: object) -> Scalar:
        try:
            value = convert(bound)
        except UnfitError as error:
            raise self.bad_parameter(error.problem, error.hint) from None
        if value is None:
            raise self.bad_parameter("is None or NaN", hints.NULL)
        if not isinstance(value, str | int | float):
            hint = "bind a string, number, boolean or time; lists go after IN"
            raise self.bad_parameter(f"is of type {type(value).__name__}", hint)
        if isinstance(value, int) and value not in INTEGERS:
            raise self.out_of_range()
        # Counted as we go, since one large value may be named many times.
        self.bound_characters += len(value) + 2 if isinstance(value, str) else 2
        if self.bound_characters > limits.MAX_LENGTH:
            problem = f"takes the filter past the limit of {limits.MAX_LENGTH:,} characters"
            raise self.bad_parameter(problem, "split it into several filters")
        return value

    def as_condition(self, node: Node, start: int) -> Node:
        kind = _known_type(node)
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
        if _known_type(node) in (bool, str):
            raise self.error(start, "this is not a number", "arithmetic works only on numbers")
        return node

    def as_string(self, node: Node, start: int) -> Node:
        if _known_type(node) in (bool, float):
            hint = 'patterns match only strings; a name with a dash needs quotes: "device-id"'
            raise self.error(start, "this is not a string", hint)
        return node

    def as_ordered(self, node: Node, start: int) -> Node:
        if _known_type(node) is bool:
            raise self.error(start, "booleans have no order", "compare them with = or <>")
        return node

    def check_equatable(self, left: Node, right: Node, start: int) -> None:
        kinds = (_known_type(left), _known_type(right))
        if bool in kinds and (float in kinds or str in kinds):
            hint = "TRUE and FALSE are reserved; as attribute names they need double quotes"
            raise self.error(start, "a boolean is compared with a number or string", hint)

    def has_needless_quotes(self, index: int) -> bool:
        token = self.tokens[index]
        return bool(tokens.is_quoted_name(token)) and not syntax.needs_quotes(tokens.unquote(token))

    def take(self, word: str) -> bool:
        if self.words[self.at] != word:
            return False
        self.at += 1
        return True

    def expect(self, word: str, hint: str) -> None:
        if not self.take(word):
            raise self.unexpected(f"`{word}`", hint)

    def bad_parameter(self, problem: str, hint: str) -> FilterError:
        return self.error(self.at, f"{describe(self.tokens[self.at])} {problem}", hint)

    def out_of_range(self) -> FilterError:
        hint = "integers run from -2**64 to 2**64 - 1; use a float or a string"
        return self.error(self.at, "this integer is too large", hint)

    def unexpected(self, wanted: str, hint: str) -> FilterError:
        problem = f"expected {wanted}, but found {describe(self.tokens[self.at])}"
        return self.error(self.at, problem, hints.for_token(self.tokens, self.at) or hint)

    def not_constant(self, index: int, problem: str, hint: str) -> FilterError:
        token = self.tokens[index]
        if tokens.is_quoted_name(token):
            return self.error(index, _names_an_attribute(token), hints.as_string(token))
        return self.error(index, problem, f"{hint}; {hints.SHELL}")

    def string_in_double_quotes(self, index: int, otherwise: str) -> FilterError:
        token = self.tokens[index]
        hint = f"{hints.as_string(token)}; if you do mean an attribute, {otherwise}"
        return self.error(index, _names_an_attribute(token), hint)

    def error(self, index: int, problem: str, hint: str) -> FilterError:
        return tokens.error_at_token(self.text, index, problem, hint)


def _known_type(node: Node) -> type | None:
    """bool, str, float for any number, or None if only the event can tell."""
    if isinstance(node, Attribute):
        return None
    if isinstance(node, Literal):
        return float if type(node.value) is int else type(node.value)
    return float if isinstance(node, syntax.Value) else bool


def _is_quoted_filter(node: Node) -> bool:
    return type(node) is Attribute and type(node.path) is str and bool(_OPERATOR.search(node.path))


def _names_an_attribute(token: str) -> str:
    return f"in double quotes, {describe(token)} names an attribute"


def _negate(node: Node) -> Node:
    if not isinstance(node, syntax.Not):
        return syntax.Not(node)
    if isinstance(node.operand, Attribute):
        # Still a condition: the bare attribute could be any kind of value.
        return syntax.Comparison("=", node.operand, Literal(True))
    return node.operand
