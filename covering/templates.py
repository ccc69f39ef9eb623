"""A shortcut past the parser, for filters that differ from earlier ones only in their constants.

One regular expression cuts the constants out of a text, and the pieces between them are its
*shape*. A shape that recurs is parsed once, with a numbered string in each hole. That gives a
`Template`, which turns any constants into the canonical text, the tree or the normal form.

The shortcut reports no errors. Whatever is unusual is left to the parser, which defines the result.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.normalization import equalities_last, normalize
from contrada.covering.algebra.value_set import ValueSet
from contrada.covering.language import limits, syntax, tokens
from contrada.covering.language.comparisons import MIRRORED, instant
from contrada.covering.language.conversion import INTEGERS
from contrada.covering.language.parser import parse
from contrada.covering.language.patterns import check_like, plain_prefix, topic_levels
from contrada.covering.language.syntax import Attribute, Literal, Node, render_scalar
from contrada.errors import FilterError

Constants: TypeAlias = list[Any]
# The values that one term is true for, or None if these constants need the general treatment.
_SetMaker: TypeAlias = Callable[[Constants], ValueSet | None]

# Of a text and of a bound string: so short that no limit on length can be reached.
_MAX_CHARACTERS = 1000
_MAX_SHAPES = 1024
# A string, a parameter, or what may be a plain number. The leading class makes the search quick.
_CONSTANT = re.compile(
    r"([-0-9':](?:(?<=')[^']*(?:''[^']*)*'|(?<=:)\w+|(?<![':])(?<![\w$.].)[0-9.]{0,30}(?![\w.])))"
)
_HOLE = re.compile("'[0-9]+'")

# A shape that was seen only once maps to True, and one that can have no template to False.
_shapes: dict[tuple[str, ...], Template | bool] = {}


def recognize(
    text: str, params: Mapping[str, object] | None
) -> tuple[str, Template, Constants] | None:
    """The canonical text with its template and constants, or None if the text must be parsed."""
    if len(text) > _MAX_CHARACTERS:
        return None
    pieces = _CONSTANT.split(text)
    shape = tuple(pieces[::2])
    template = _shapes.get(shape)
    if type(template) is not Template:
        template = _learn(shape, template)
        if template is None:
            return None
    constants: Constants = []
    printed = []
    value: Any
    try:
        for token in pieces[1::2]:
            first = token[0]
            if first == "'":
                value = tokens.unquote(token)
            elif first == ":":
                value = params[token[1:]] if params and token[1:] in params else None
                token = _print_bound(value)
            elif "." in token:
                value = float(token)
                token = repr(value)
            else:
                value = int(token)
                if (len(token) > 18 or first in "-0") and _print_bound(value) != token:
                    return None
            constants.append(value)
            printed.append(token)
        for hole, check in template.checks:
            if type(constants[hole]) is not str:
                return None
            check(constants[hole])
        canonical = template.text % tuple(printed)
        if len(canonical) > limits.MAX_TOKENS or not canonical.isascii():
            limits.check_limits(canonical)
    except (ValueError, FilterError):
        return None
    return canonical, template, constants


def _print_bound(value: Any) -> str:
    """Raises ValueError unless the value may stand in any hole, just as it is."""
    kind = type(value)
    if (kind is int and value in INTEGERS) or (kind is float and math.isfinite(value)):
        return repr(value)
    if kind is str and len(value) <= _MAX_CHARACTERS:
        return render_scalar(value)
    raise ValueError("not a plain constant")


def _learn(shape: tuple[str, ...], known: object) -> Template | None:
    if known is None:
        if len(_shapes) >= _MAX_SHAPES:
            _shapes.clear()
        _shapes[shape] = True
    elif known:
        template = _template_of(shape)
        _shapes[shape] = template or False
        return template
    return None


def _template_of(shape: tuple[str, ...]) -> Template | None:
    holes = [f"'{number}'" for number in range(len(shape) - 1)]
    text = shape[0] + "".join(
        f" {hole} {piece}" for hole, piece in zip(holes, shape[1:], strict=True)
    )
    # What looked like a constant may have been part of a quoted name.
    if [token for token in tokens.split_tokens(text) if token.startswith("'")] != holes:
        return None
    try:
        tree = parse(text)
        limits.check_limits(syntax.render(tree))
    except FilterError:
        return None
    return Template(tree) if _takes_any_constants(tree) else None


def _takes_any_constants(node: Node) -> bool:
    """Whether the parser would build the same tree whatever numbers and strings it found."""
    match node:
        case syntax.And(terms) | syntax.Or(terms):
            return all(map(_takes_any_constants, terms))
        case syntax.Not(operand):
            return _takes_any_constants(operand)
        case (
            Attribute()
            | syntax.Comparison(_, Attribute(), Literal() | Attribute())
            | syntax.Comparison(_, Literal(), Attribute())
            | syntax.Between(Attribute(), Literal(), Literal())
            | syntax.In(Attribute())
            | syntax.IsNull(Attribute())
            | syntax.Like(Attribute(), _, None)
            | syntax.Matches(Attribute())
        ):
            return True
    return False


class Template:
    """A tree in which each string is a hole, holding the index of its constant. Immutable."""

    __slots__ = ("_makers", "_tree", "checks", "is_disjunction", "text")

    def __init__(self, tree: Node) -> None:
        self._tree = tree
        self.text = _HOLE.sub("%s", syntax.render(tree).replace("%", "%%"))
        self.is_disjunction = isinstance(tree, syntax.Or)
        # The holes that must be strings, each with what raises ValueError for a bad one.
        self.checks: list[tuple[int, Callable[[str], object]]] = [
            (int(node.pattern), topic_levels if isinstance(node, syntax.Matches) else check_like)
            for node in syntax.walk(tree)
            if isinstance(node, syntax.Like | syntax.Matches)
        ]
        terms = tree.terms if isinstance(tree, syntax.And) else [tree]
        makers = [maker for term in terms if (maker := _set_maker(term))]
        self._makers = makers if len(makers) == len(terms) else None

    def tree(self, constants: Constants) -> Node:
        return _filled(self._tree, constants)

    def normalize(self, constants: Constants, text_length: int) -> list[Conjunction]:
        """What `normalize` makes of the tree, which a plain conjunction does without."""
        if self._makers is None or any(map(instant, constants)):
            return normalize(self.tree(constants), text_length)
        sets: dict[Dimension, ValueSet] = {}
        for name, make in self._makers:
            values = make(constants)
            if values is None:
                return normalize(self.tree(constants), text_length)
            if name in sets:
                values = value_set.intersection((sets[name], values))
            if not (values.numbers or values.strings or values.flags):
                return []
            sets[name] = values
        return [Conjunction(equalities_last(sets))]


def _set_maker(term: Node) -> tuple[str, _SetMaker] | None:
    """For a term that confines one top-level attribute to a value set."""
    match term:
        case syntax.Comparison(operator, Attribute(str(name)), Literal(str(hole))):
            return name, _comparison_maker(operator, int(hole))
        case syntax.Comparison(operator, Literal(str(hole)), Attribute(str(name))):
            return name, _comparison_maker(MIRRORED[operator], int(hole))
        case syntax.Between(Attribute(str(name)), Literal(str(hole)), Literal(str()), False):
            return name, _range_maker(int(hole))
        case syntax.In(Attribute(str(name)), holes, False) if all(type(h) is str for h in holes):
            listed = slice(int(holes[0]), int(holes[-1]) + 1)
            return name, lambda constants: value_set.one_of(constants[listed])
        case syntax.Like(Attribute(str(name)), hole, None, False, False):
            return name, _prefix_maker(int(hole))
    if _HOLE.search(text := syntax.render(term)):
        return None
    match normalize(term, len(text)):
        case [Conjunction() as box] if len(box.sets) == 1 and not box.residuals:
            [(dimension, values)] = box.sets.items()
            if isinstance(dimension, str):
                return dimension, lambda constants: values
    return None


def _comparison_maker(operator: str, hole: int) -> _SetMaker:
    return lambda constants: value_set.compared(operator, constants[hole])


def _range_maker(hole: int) -> _SetMaker:
    def make(constants: Constants) -> ValueSet | None:
        low, high = constants[hole], constants[hole + 1]
        if type(low) is not str and type(high) is not str:
            return value_set.shared_range(low, high)
        return value_set.between(low, high) if type(low) is type(high) else None

    return make


def _prefix_maker(hole: int) -> _SetMaker:
    def make(constants: Constants) -> ValueSet | None:
        prefix = plain_prefix(constants[hole])
        return None if prefix is None else value_set.starting_with(prefix)

    return make


def _filled(node: Node, constants: Constants) -> Node:
    if type(node) is Literal:
        return Literal(constants[int(node.value)]) if type(node.value) is str else node
    if type(node) is syntax.Comparison:
        left, right = _filled(node.left, constants), _filled(node.right, constants)
        return syntax.Comparison(node.operator, left, right)
    if type(node) is Attribute:
        return node
    match node:
        case syntax.And() | syntax.Or():
            return type(node)([_filled(term, constants) for term in node.terms])
        case syntax.Not():
            return syntax.Not(_filled(node.operand, constants))
        case syntax.Between():
            low, high = _filled(node.low, constants), _filled(node.high, constants)
            return syntax.Between(node.operand, low, high, node.negated)
        case syntax.In():
            values = [constants[int(v)] if type(v) is str else v for v in node.values]
            return syntax.In(node.operand, values, node.negated)
        case syntax.Like():
            pattern = constants[int(node.pattern)]
            return syntax.Like(node.operand, pattern, None, node.negated, node.ignores_case)
        case syntax.Matches():
            return syntax.Matches(node.operand, constants[int(node.pattern)], node.negated)
    return node
