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
    NO_RESIDUALS,
    REVERSED,
    Conjunction,
    Dimension,
    Part,
    Residual,
    parents,
)
from contrada.covering.algebra.value_set import ABSENT, ANY_STRING, ANY_VALUE, PRESENT, ValueSet
from contrada.covering.language import syntax
from contrada.covering.language.evaluation import compile_condition, compile_value
from contrada.covering.language.patterns import fixed_start, like_runs, plain_prefix, topic_levels
from contrada.covering.language.syntax import Attribute, Literal, Node, Path

_MAX_PRODUCT = 256
# Of all that multiplying makes, in ranges and residuals.
_SPARE_WEIGHT = 8192
_MAX_WEIGHT = 32_768
_MAX_TOPIC_LEVELS = 32
MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ORDINARY_TOPICS = value_set.intersection([ANY_STRING, value_set.starting_with("$").complement()])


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


def conjoin(parts: list[Conjunction]) -> Conjunction | None:
    """Return the AND of the parts, or None if nothing matches it."""
    if len(parts) == 1:
        return parts[0]
    if len(parts) == 2:
        return _conjoin_pair(*parts)
    sets: dict[Dimension, ValueSet] = {}
    repeated: dict[Dimension, list[ValueSet]] = {}
    residuals: dict[str, Residual] = {}
    for part in parts:
        if part.residuals:
            residuals.update(part.residuals)
        for dimension, values in part.sets.items():
            if dimension in sets:
                repeated.setdefault(dimension, [sets[dimension]]).append(values)
            else:
                sets[dimension] = values
    for dimension, group in repeated.items():
        sets[dimension] = values = value_set.intersection(group)
        if not values:
            return None
    return Conjunction(sets, residuals or NO_RESIDUALS)


def _conjoin_pair(left: Conjunction, right: Conjunction) -> Conjunction | None:
    sets = left.sets | right.sets
    if len(sets) < len(left.sets) + len(right.sets):
        for dimension in left.sets.keys() & right.sets.keys():
            values = value_set.intersection((left.sets[dimension], right.sets[dimension]))
            if not values:
                return None
            sets[dimension] = values
    if left.residuals or right.residuals:
        return Conjunction(sets, {**left.residuals, **right.residuals})
    return Conjunction(sets)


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
            if type(left) is Attribute and type(right) is Literal:
                return _test(left.path, value_set.compared(node.operator, right.value), wanted)
            if type(left) is Attribute and type(right) is Attribute:
                return [_opaque(node, wanted, {left.path: PRESENT, right.path: PRESENT})]
            return _predicate(node, wanted)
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
                ):
                    return _test(path, value_set.between(low, high), wanted)
            return self.expand(node.spelled_out(), wanted)
        return _predicate(node, wanted)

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
                    common.append(_opaque(term, wanted, enclose(factor), self.printed))
                    weight += count * _weight(common[-1:])
            if chosen and weight > 2 * self.budget + _SPARE_WEIGHT:
                # What was left whole would itself be copied into too many alternatives.
                whole = syntax.And(terms) if wanted else syntax.Or(terms)
                common += [Conjunction(enclose(factor)) for factor in chosen]
                common.append(_opaque(whole, wanted, {}, self.printed))
                chosen = []
            elif chosen:
                self.budget = max(0, self.budget - weight)
        base = conjoin(common)
        product = [] if base is None else [base]
        for factor in chosen:
            pairs = (_conjoin_pair(left, right) for left in product for right in factor)
            product = [pair for pair in pairs if pair is not None]
        return product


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


def _predicate(node: Node, wanted: bool) -> list[Conjunction]:
    if type(node) is Attribute:
        return _test(node.path, value_set.compared("=", True), wanted)
    match node:
        case syntax.Comparison(operator, Attribute(path), other) if _is_constant(other):
            return _comparison(path, operator, other, wanted)
        case syntax.Comparison(operator, other, Attribute(path)) if _is_constant(other):
            return _comparison(path, MIRRORED[operator], other, wanted)
        case syntax.In(Attribute(path), values, negated):
            listed = value_set.one_of(values)
            return _test(path, listed.others_of_its_types() if negated else listed, wanted)
        case syntax.IsNull(Attribute(path)):
            return [Conjunction({path: value_set.ONLY_ABSENT if wanted else PRESENT})]
        case syntax.Like(Attribute(path)):
            return _pattern(node, path, *_like_box(path, node), wanted)
        case syntax.Matches(Attribute(path)):
            return _pattern(node, path, *_topic_box(path, node.pattern), wanted)
    if _is_constant(node):
        return [Conjunction({})] if compile_condition(node)({}) is wanted else []
    first, *inner = syntax.walk(node)
    if isinstance(first, syntax.IsNull) or not all(isinstance(n, syntax.Value) for n in inner):
        return [_opaque(node, wanted, {})]
    # One absent attribute would make it unknown, which is neither truth value.
    return [_opaque(node, wanted, {n.path: PRESENT for n in inner if isinstance(n, Attribute)})]


def _is_constant(node: Node) -> bool:
    return isinstance(node, Literal) or not any(isinstance(n, Attribute) for n in syntax.walk(node))


def _comparison(path: Path, operator: str, other: Node, wanted: bool) -> list[Conjunction]:
    value = other.value if isinstance(other, Literal) else compile_value(other)({})
    if value is None:
        return []
    return _test(path, value_set.compared(operator, value), wanted)


def _test(path: Path, true_for: ValueSet, wanted: bool) -> list[Conjunction]:
    """A test that is unknown for an absent attribute, and false wherever else it is not true."""
    values = true_for if wanted else true_for.complement(PRESENT.flags)
    return [Conjunction({path: values})] if values else []


def _opaque(
    node: Node,
    wanted: bool,
    bounds: dict[Dimension, ValueSet],
    printed: dict[int, str] | None = None,
) -> Conjunction:
    node = node if wanted else syntax.Not(node)
    residual = Residual(node, syntax.render(node, printed))
    return Conjunction(bounds, {residual.text: residual})


def _pattern(
    node: syntax.Like | syntax.Matches,
    path: Path,
    box: dict[Dimension, ValueSet],
    exact: bool,
    wanted: bool,
) -> list[Conjunction]:
    if exact and len(box) == 1:
        return _test(path, box[path].others_of_its_types() if node.negated else box[path], wanted)
    if not wanted or node.negated:
        return [_opaque(node, wanted, {path: ANY_STRING if wanted else PRESENT})]
    return [Conjunction(box) if exact else _opaque(node, wanted, box)]


def _like_box(path: Path, node: syntax.Like) -> tuple[dict[Dimension, ValueSet], bool]:
    """A box around what the pattern matches, and whether it holds nothing else."""
    if node.escape is None and (prefix := plain_prefix(node.pattern)) is not None:
        return {path: value_set.starting_with(prefix)}, True
    runs = like_runs(node.pattern, node.escape)
    prefix, reversed_suffix = fixed_start(runs[0]), fixed_start(runs[-1][::-1])
    fixed = not any(None in run for run in runs)
    if fixed and len(runs) == 1:
        return {path: value_set.compared("=", prefix)}, True
    box: dict[Dimension, ValueSet] = {path: value_set.starting_with(prefix)}
    if reversed_suffix:
        box[Part(path, REVERSED)] = value_set.starting_with(reversed_suffix)
    return box, fixed and len(runs) == 2 and not (prefix and reversed_suffix)


def _topic_box(path: Path, pattern: str) -> tuple[dict[Dimension, ValueSet], bool]:
    levels, open_ended = topic_levels(pattern)
    fixed = levels[: levels.index("+")] if "+" in levels else levels
    stem = "/".join(fixed)
    whole = value_set.starting_with(stem + "/") if fixed else _ORDINARY_TOPICS
    if "+" not in levels:
        if fixed:
            itself = value_set.compared("=", stem)
            whole = value_set.union([itself, whole]) if open_ended else itself
        return {path: whole}, True
    box: dict[Dimension, ValueSet] = {path: whole}
    for index, level in enumerate(levels[:_MAX_TOPIC_LEVELS]):
        box[Part(path, index)] = ANY_STRING if level == "+" else value_set.compared("=", level)
    if not open_ended:
        box[Part(path, len(levels))] = value_set.ONLY_ABSENT
    return box, len(levels) <= _MAX_TOPIC_LEVELS
