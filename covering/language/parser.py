"""From text to a tree, by recursive descent.

    condition  = NOT* predicate, joined by AND, joined by OR
    predicate  = arithmetic [ comparison | IS [NOT] NULL | [NOT] test ]
    test       = BETWEEN | IN | LIKE | ILIKE | MATCHES | REGEXP, with what each takes
    arithmetic = operand, joined by * / %, joined by + -
    operand    = (+ | -)* ( literal | :parameter | attribute | call | element | "(" condition ")" )
    element    = (ANY | ALL) "(" attribute ")" [ "." path ], which quantifies its predicate

Only parentheses recurse, and their depth is checked first. Everything else that repeats is a
loop that builds a flat node, so no later walk of the tree can exhaust the stack either.
"""

from collections.abc import Mapping

from contrada.covering.language import hints, limits, patterns, syntax, tokens
from contrada.covering.language.comparisons import NUMBERS, instant
from contrada.covering.language.functions import CALLABLE, FUNCTIONS, NEEDS, known_type
from contrada.covering.language.geometry import is_place
from contrada.covering.language.regexps import MAX_PROGRAM_SIZE
from contrada.covering.language.selection import Selection
from contrada.covering.language.syntax import Attribute, Literal, Node, Scalar
from contrada.covering.language.type_checker import TypeChecker
from contrada.errors import FilterError

_COMPARISONS = {"==": "=", "!=": "<>"} | {s: s for s in ("=", "<>", "<", "<=", ">", ">=")}
_ARITHMETIC = frozenset("+-*/%")
_ENDS_OF_PREDICATE = frozenset(("AND", "OR", ")", ""))
_TESTS = ("BETWEEN", "IN", "LIKE", "ILIKE", "MATCHES", "REGEXP")
# Each is an ordinary name, unless a parenthesis or a string follows it.
_SPECIAL_WORDS = frozenset({*CALLABLE, "ANY", "ALL", "TIMESTAMP", NEEDS})
_DIGITS = frozenset("0123456789")


# A million filters use the same few names. They need not each read or hold a copy.
_short_operands: dict[str, Node] = {}
_MAX_REMEMBERED_OPERANDS = 16384


def parse(text: str, params: Mapping[str, object] | None = None) -> Node:
    limits.check_limits(text)
    if not text or text.isspace():
        return Literal(True)
    parser = Parser(text, params or {})
    try:
        return parser.whole()
    except FilterError:
        # WHERE is not reserved, so it is blamed only if a condition seems to follow it.
        if parser.starts_with_where():
            hint = "drop WHERE, and write only the condition, as in price < 100"
            raise parser.error(0, "a filter does not start with WHERE", hint) from None
        if parser.starts_with_select():
            hint = "write only the condition; SELECT is for subscriptions, and Query takes it"
            raise parser.error(0, "this is a query, and only a filter fits here", hint) from None
        raise


class Parser(TypeChecker):
    def __init__(self, text: str, params: Mapping[str, object]) -> None:
        super().__init__(text, params)
        self.regexp_size = 0
        self.open_calls = 0
        # Where the latest began. One within another would multiply the work.
        self.last_between = -1

    def whole(self, ends: tuple[str, ...] = ()) -> Node:
        """The condition from here to the end of the text, or to one of these words."""
        node = self.condition()
        if self.tokens[self.at] and self.words[self.at] not in ends:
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
            return self.words[2] not in _TESTS
        return self.at == 1 and not hints.for_token(self.tokens, 1)

    def starts_with_select(self) -> bool:
        """Whether a list of attributes seems to follow a leading SELECT."""
        if self.words[0] != "SELECT" or self.words[1] in syntax.RESERVED_WORDS:
            return False
        if self.words[1] == "*" or self.words[1] in _TESTS:
            return self.words[2] in ("", ",", "WHERE", "FROM", "GROUP", "EVERY")
        return bool(tokens.NAME.match(self.tokens[1]))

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
            if self.elements and known_type(node) is bool:
                node = self.quantify(node, start)
            joiner = words[self.at]
            last = joiner != "AND" and joiner != "OR"
            if last and not (negations or terms or alternatives):
                return node  # Perhaps a number in parentheses, which is the caller's to judge.
            if type(node) is not syntax.Comparison:
                node = self.as_condition(node, start)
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
            if self.last_between >= start:
                hint = "write the inner one with >= and <="
                raise self.error(start, "BETWEEN cannot test a value that has a BETWEEN", hint)
            self.last_between = start
            return self.between(self.as_ordered(left, start), negated)
        if self.take("IN"):
            return self.membership(left, start, negated)
        if (ignores_case := self.take("ILIKE")) or self.take("LIKE"):
            return self.like(self.as_string(left, start), negated, ignores_case)
        if self.take("REGEXP"):
            return self.regexp(self.as_string(left, start), negated)
        if self.take("MATCHES"):
            return self.topic(self.as_string(left, start), negated)
        if negated:
            hint = "to negate anything else, put NOT in front of it"
            raise self.unexpected(f"{', '.join(_TESTS[:-1])} or {_TESTS[-1]}", hint)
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

    def membership(self, left: Node, start: int, negated: bool) -> Node:
        if self.at_attribute():
            return syntax.Call("NOT IN" if negated else "IN", [left, self.list_name()])
        if self.words[self.at] in ("ANY", "ALL"):
            hint = "IN takes the name of a list, or constants in parentheses"
            raise self.error(self.at, "a list within a list's element cannot be searched", hint)
        if values := self.value_list():
            return syntax.In(left, values, negated)
        if self.elements and self.elements[-1][0] >= start:
            # The quantifier must stay, as ALL is true of an empty list.
            return _negate(syntax.IsNull(left)) if negated else syntax.Comparison("<>", left, left)
        return Literal(negated)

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

    def like(self, operand: Node, negated: bool, ignores_case: bool) -> Node:
        start = self.at
        pattern = self.pattern()
        escape = self.pattern() if self.take("ESCAPE") else None
        if escape is not None and len(escape) != 1:
            raise self.error(self.at - 1, "ESCAPE takes one character", "write ESCAPE '!'")
        try:
            patterns.check_like(pattern, escape)
        except ValueError as error:
            raise self.error(start, *error.args) from None
        return syntax.Like(operand, pattern, escape, negated, ignores_case)

    def regexp(self, operand: Node, negated: bool) -> Node:
        start = self.at
        node = self.prepare("NOT REGEXP" if negated else "REGEXP", [operand], self.pattern(), start)
        self.regexp_size += node.prepared.size
        if self.regexp_size > MAX_PROGRAM_SIZE:
            problem = f"the regular expressions pass the limit of {MAX_PROGRAM_SIZE:,} instructions"
            raise self.error(start, problem, "use fewer of them, or lower counts than x{1000}")
        return node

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
        if self.words[self.at] in _SPECIAL_WORDS and (special := self.special_operand()):
            return special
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
        if sign and word in _SPECIAL_WORDS and (special := self.special_operand()):
            return syntax.Signed(sign, self.as_number(special, start))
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

    # Functions and lists

    def special_operand(self) -> Node | None:
        """None if the word is only the name of an attribute."""
        word, following = self.words[self.at : self.at + 2]
        if word == "TIMESTAMP":
            return self.timestamp() if following[:1] in ("'", ":") and following[1:] else None
        if following != "(":
            return None
        self.at += 2
        if word == NEEDS:
            return self.needs()
        return self.element(word) if word in ("ANY", "ALL") else self.call(word)

    def needs(self) -> Node:
        paths = list[syntax.Path]()
        while not paths or self.take(","):
            if not self.at_attribute():
                raise self.unexpected("the name of an attribute", hints.QUERY)
            paths.append(self.list_name().path)
        self.expect(")", hints.QUERY)
        return syntax.Call(NEEDS, [*(needs := Selection.of(paths)).attributes()], needs)

    def timestamp(self) -> Node:
        start = self.at = self.at + 1
        node = self.operand()
        if not (isinstance(node, Literal) and instant(node.value)):
            hint = "write it as in RFC 3339, such as '2026-03-01T12:00:00Z' or '...+02:00'"
            raise self.error(start, "this is not a time with a zone", hint)
        return node

    def call(self, name: str) -> Node:
        function, start = FUNCTIONS[name], self.at
        hint = f"write it as in {function.usage}"
        arguments: list[Node] = []
        for index, kind in enumerate(function.takes):
            if index:
                self.expect(",", hint)
            if function.prepare and index == len(function.takes) - 1:
                at = self.at
                node = self.prepare(name, arguments, self.constant(hint), at)
                break
            arguments.append(self.argument(kind, hint))
        else:
            while name == "COALESCE" and self.take(","):
                arguments.append(self.argument(None, hint))
            node = syntax.Call(name, arguments)
        self.expect(")", hint)
        if name == "DISTANCE" and not all(map(_may_be_place, (arguments[:2], arguments[2:]))):
            hint = "the latitude comes first, from -90 to 90, and then the longitude, to 180"
            raise self.error(start, "this place is not on the Earth", hint)
        return node

    def argument(self, kind: type | None, hint: str) -> Node:
        start = self.at
        if self.tokens[start] == ")":
            raise self.unexpected("a value", hint)
        if self.open_calls == limits.MAX_CALL_NESTING:
            problem = f"functions nest deeper than the limit of {limits.MAX_CALL_NESTING}"
            raise self.error(start, problem, "COALESCE takes any number of arguments")
        self.open_calls += 1
        node = self.condition()
        self.open_calls -= 1
        if kind is None:
            return node
        return self.as_string(node, start) if kind is str else self.as_number(node, start)

    def constant(self, hint: str) -> object:
        """A string, or a parameter of any type."""
        start = self.at
        if self.at_parameter():
            value = self.bound()
            self.at += 1
            return value
        if isinstance(node := self.operand(), Literal) and isinstance(node.value, str):
            return node.value
        raise self.not_constant(start, "this must be a string constant or a parameter", hint)

    def prepare(self, name: str, arguments: list[Node], last: object, at: int) -> syntax.Call:
        prepare = FUNCTIONS[name].prepare
        assert prepare
        try:
            prepared, text = prepare(last)
        except ValueError as error:
            raise self.error(at, *error.args) from None
        self.count_characters(text, at)
        return syntax.Call(name, [*arguments, Literal(text)], prepared)

    def element(self, quantifier: str) -> Node:
        start = self.at - 2
        hint = f"write {quantifier}(readings) > 30; for a list of constants, write x IN (1, 2)"
        if not self.at_attribute():
            raise self.unexpected("the name of a list", hint)
        source = self.list_name()
        self.expect(")", hint)
        path: syntax.Path = syntax.ELEMENT
        if self.take("."):
            if not tokens.NAME.match(self.tokens[self.at]):
                raise self.unexpected("a name", f"write {quantifier}(items).sku = 'x'")
            member = self.attribute(self.tokens[self.at]).path
            path = (syntax.ELEMENT, *((member,) if isinstance(member, str) else member))
            self.at += 1
        self.elements.append((start, element := syntax.Element(path, quantifier, source)))
        return element

    def at_attribute(self) -> bool:
        is_name = tokens.NAME.match(self.tokens[self.at]) and self.tokens[self.at + 1] != "("
        return bool(is_name) and self.words[self.at] not in syntax.RESERVED_WORDS

    def list_name(self) -> Attribute:
        node = self.attribute(self.tokens[self.at])
        self.at += 1
        return node

    def has_needless_quotes(self, index: int) -> bool:
        token = self.tokens[index]
        return bool(tokens.is_quoted_name(token)) and not syntax.needs_quotes(tokens.unquote(token))


def _may_be_place(pair: list[Node]) -> bool:
    degrees = [n.value if isinstance(n, Literal) and type(n.value) in NUMBERS else 0 for n in pair]
    return is_place(float(degrees[0]), float(degrees[1]))


def _negate(node: Node) -> Node:
    if not isinstance(node, syntax.Not):
        return syntax.Not(node)
    if known_type(node.operand) is None:
        # Still a condition: the bare attribute could be any kind of value.
        return syntax.Comparison("=", node.operand, Literal(True))
    return node.operand
