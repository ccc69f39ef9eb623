"""From a tree to a union of conjunctions that matches exactly the same events.

- Logic has three values, so NOT is no complement. Each node is expanded for the truth value
  wanted of it, and NOT only swaps that.
- OR adds alternatives and AND multiplies them. A factor that would multiply past the cap stays
  whole, as a residual inside the one box that holds all its alternatives.
"""

from collections.abc import Iterable
from itertools import chain

from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import (
    Conjunction,
    Dimension,
    Part,
    conjoin,
    conjoin_pair,
    parents,
)
from contrada.covering.algebra.predicates import along, boxes_of, opaque, quantified
from contrada.covering.algebra.value_set import ABSENT, ANY_VALUE, PRESENT, ValueSet
from contrada.covering.language import syntax
from contrada.covering.language.comparisons import instant
from contrada.covering.language.syntax import Attribute, Literal, Node

_MAX_PRODUCT = 256
# Of all that multiplying makes, in ranges and residuals.
_SPARE_WEIGHT = 8192
_MAX_WEIGHT = 32_768


def normalize(tree: Node, text_length: int) -> list[Conjunction]:
    return [done for box in expand(tree, text_length) if (done := with_implied(box)) is not None]


def expand(tree: Node, text_length: int) -> list[Conjunction]:
    """The alternatives, naming only the paths that the tree does."""
    # Work in proportion to the text, whatever its shape, and never more than a broker can spare.
    return _Expansion(budget=min(_SPARE_WEIGHT + 2 * text_length, _MAX_WEIGHT)).expand(tree, True)


def with_implied(box: Conjunction, attributes: frozenset[str] | None = None) -> Conjunction | None:
    """A new conjunction with the ties between paths spelled out, or None if nothing matches it."""
    sets = equalities_last(box.sets)
    result = Conjunction(sets, box.residuals, attributes)
    paths = []
    for path, values in box.sets.items():
        if (attributes is not None or type(path) is not str) and not isinstance(path, Part):
            paths.append((path, values))
    for path, values in paths:
        if not isinstance(path, str) and not values.flags & ABSENT:
            for parent in parents(path):
                if not sets.get(parent, ANY_VALUE).flags & value_set.OTHER:
                    return None
                sets[parent] = value_set.ONLY_OTHER
    for path, _ in paths:
        if result.rules_out(path):
            if not sets[path].flags & ABSENT:
                return None
            sets[path] = value_set.ONLY_ABSENT
    return result


def equalities_last(sets: dict[Dimension, ValueSet]) -> dict[Dimension, ValueSet]:
    """A reordered copy. An index has usually checked them on the way to the conjunction."""
    ordered = {}
    for dimension, values in sets.items():
        if values.points is None:
            ordered[dimension] = values
    ordered.update(sets)
    return ordered


def enclose(parts: list[Conjunction]) -> dict[Dimension, ValueSet]:
    """The smallest box around all the parts."""
    return {
        dimension: value_set.union([part.sets[dimension] for part in parts])
        for dimension in parts[0].sets
        if all(dimension in part.sets for part in parts)
    }


class _Expansion:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        # A term left whole may lie within another, and is printed only once.
        self.printed: dict[int, str] = {}

    def expand(self, node: Node, wanted: bool) -> list[Conjunction]:
        """The events on which `node` has the truth value `wanted`."""
        if type(node) is syntax.Comparison:
            left, right = node.left, node.right
            if type(left) is Attribute and type(right) is Literal and not instant(right.value):
                return along(left.path, value_set.compared(node.operator, right.value), wanted)
            if type(left) is Attribute and type(right) is Attribute:
                return [opaque(node, wanted, {left.path: PRESENT, right.path: PRESENT})]
            return boxes_of(node, wanted)
        if isinstance(node, syntax.Not):
            return self.expand(node.operand, not wanted)
        if isinstance(node, (syntax.And, syntax.Or)):
            expanded = [self.expand(term, wanted) for term in node.terms]
            if isinstance(node, syntax.And) == wanted:
                return self.multiply(node.terms, expanded, wanted)
            return _add(chain.from_iterable(expanded))
        if isinstance(node, syntax.Between):
            match node:
                case syntax.Between(Attribute(path), Literal(low), Literal(high), False) if (
                    isinstance(low, str) == isinstance(high, str)
                    and not (instant(low) or instant(high))
                ):
                    return along(path, value_set.between(low, high), wanted)
            return self.expand(node.spelled_out(), wanted)
        if test := _as_quantified(node):
            return [quantified(node, test, self.expand(test.operand, wanted), wanted)]
        return boxes_of(node, wanted)

    def multiply(
        self, terms: list[Node], factors: list[list[Conjunction]], wanted: bool
    ) -> list[Conjunction]:
        """Distribute an AND over the alternatives of its terms, as far as the budget allows."""
        if not all(factors):
            return []
        common = [factor[0] for factor in factors if len(factor) == 1]
        chosen: list[list[Conjunction]] = []
        if len(common) < len(factors):
            count, weight = 1, _weight(common)
            for term, factor in zip(terms, factors, strict=True):
                if len(factor) == 1:
                    continue
                grown = weight * len(factor) + _weight(factor) * count
                if (count == 1 or count * len(factor) <= _MAX_PRODUCT) and grown <= self.budget:
                    chosen.append(factor)
                    count, weight = count * len(factor), grown
                else:
                    self.printed[id(term)] = syntax.render(term, self.printed)
                    common.append(opaque(term, wanted, enclose(factor), self.printed))
                    weight += count * _weight(common[-1:])
            if chosen and weight > 2 * self.budget + _SPARE_WEIGHT:
                # What was left whole would itself be copied into too many alternatives.
                whole = syntax.And(terms) if wanted else syntax.Or(terms)
                common += [Conjunction(enclose(factor)) for factor in chosen]
                common.append(opaque(whole, wanted, {}, self.printed))
                chosen = []
            elif chosen:
                self.budget = max(0, self.budget - weight)
        base = conjoin(common)
        product = [] if base is None else [base]
        for factor in chosen:
            pairs = (conjoin_pair(left, right) for left in product for right in factor)
            product = [pair for pair in pairs if pair is not None]
        return product


def _as_quantified(node: Node) -> syntax.Quantified | None:
    """`'a' IN tags` means `ANY(tags) = 'a'`."""
    match node:
        case syntax.Call("IN", [Literal() as value, Attribute() as source]):
            element = syntax.Element(syntax.ELEMENT, "ANY", source)
            return syntax.Quantified("ANY", source, syntax.Comparison("=", element, value))
    return node if isinstance(node, syntax.Quantified) else None


def _weight(parts: list[Conjunction]) -> int:
    weight = 0
    for part in parts:
        weight += len(part.residuals)
        for values in part.sets.values():
            weight += 1 + (len(values.numbers) + len(values.strings)) // 2
    return weight


def _add(parts: Iterable[Conjunction]) -> list[Conjunction]:
    """Alternatives that test the same lone attribute become one value set."""
    lone: dict[Dimension, Conjunction] = {}
    repeated: dict[Dimension, list[ValueSet]] = {}
    others = []
    for part in parts:
        if part.residuals or len(part.sets) > 1:
            others.append(part)
        elif not part.sets:
            return [part]
        else:
            [dimension] = part.sets
            if dimension in repeated:
                repeated[dimension].append(part.sets[dimension])
            elif dimension in lone:
                repeated[dimension] = [lone[dimension].sets[dimension], part.sets[dimension]]
            else:
                lone[dimension] = part
    for dimension, group in repeated.items():
        lone[dimension] = Conjunction({dimension: value_set.union(group)})
    for dimension, part in lone.items():
        if part.sets[dimension].is_everything():
            return [Conjunction({})]
    return [*lone.values(), *others]
