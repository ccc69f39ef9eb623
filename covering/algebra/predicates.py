"""From one predicate to the boxes in which it has a wanted truth value.

Most predicates ask whether a *subject* lies in a value set. The set is pushed down through the
subject until it reaches a dimension, which gives boxes that hold just the right events. Where that
fails, the predicate stays as a residual, inside a box of whatever bounds it implies:

    t > '2026-03-01T12:00:00Z'       a range along the instant of t
    IN_NETWORK(ip, '10.0.0.0/8')     a range along the address in ip
    ABS(x) < 5                       a range along x
    s REGEXP '^err[0-9]'             a prefix of s, and a residual
    DISTANCE(lat, lon, 43, 11) < 9   a range of lat and of lon, and a residual with a circle
"""

from typing import TypeAlias

from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import REVERSED, Conjunction, Dimension, Part, conjoin
from contrada.covering.algebra.normal_form import NormalForm
from contrada.covering.algebra.residual import Residual
from contrada.covering.algebra.value_set import (
    ABSENT,
    ANY_NUMBER,
    ANY_STRING,
    ONLY_ABSENT,
    ONLY_OTHER,
    PRESENT,
    ValueSet,
)
from contrada.covering.language import functions, syntax
from contrada.covering.language.comparisons import MIRRORED, NUMBERS, instant, sort_key
from contrada.covering.language.evaluation import compile_condition, compile_value
from contrada.covering.language.functions import FUNCTIONS, folded, known_type, without_case
from contrada.covering.language.geometry import Area, Circle
from contrada.covering.language.patterns import fixed_start, like_runs, plain_prefix, topic_levels
from contrada.covering.language.syntax import ELEMENT, Attribute, Call, Literal, Node

Sets: TypeAlias = dict[Dimension, ValueSet]

_MAX_TOPIC_LEVELS = 32
_MAX_COALESCED = 8
_ORDINARY_TOPICS = value_set.intersection([ANY_STRING, value_set.starting_with("$").complement()])


def boxes_of(node: Node, wanted: bool) -> list[Conjunction]:
    """The events on which a predicate that is not quantified has the truth value `wanted`."""
    if known_type(node) is None:
        node = syntax.Comparison("=", node, Literal(True))
    if _is_constant(node):
        return [Conjunction({})] if compile_condition(node)({}) is wanted else []
    match node:
        case syntax.Comparison(operator, subject, other) if _is_constant(other):
            return _comparison(node, subject, operator, other, wanted)
        case syntax.Comparison(operator, other, subject) if _is_constant(other):
            return _comparison(node, subject, MIRRORED[operator], other, wanted)
        case syntax.In(subject, values, negated):
            if any(map(instant, values)):
                subject, values = Call("instant", [subject]), list(map(sort_key, values))
            listed = value_set.one_of(values)
            return _test(node, subject, listed.others_of_its_types() if negated else listed, wanted)
        case syntax.IsNull(subject):
            return _confine(node, subject, ONLY_ABSENT if wanted else PRESENT, wanted)
        case syntax.Like() | syntax.Matches():
            return _pattern(node, wanted)
        case Call("IN_NETWORK", [subject, _]):
            return _test(
                node, Call("address", [subject]), value_set.between(*node.prepared), wanted
            )
        case Call(functions.NEEDS):
            return [_box({}, Residual(node, syntax.render(node), "?", node.prepared))] * wanted
        case Call("REGEXP") if wanted:
            return _regexp(node)
        case Call("WITHIN", [Attribute() as latitude, Attribute() as longitude, _]) if wanted:
            return [_place(node, wanted, latitude, longitude, node.prepared)]
    return [opaque(node, wanted, _present(node))]


def opaque(
    node: Node, wanted: bool, bounds: Sets, printed: dict[int, str] | None = None
) -> Conjunction:
    """A box with a residual that only an identical one implies."""
    node = _as_wanted(node, wanted)
    return _box(bounds, Residual(node, syntax.render(node, printed)))


def quantified(
    node: Node, test: syntax.Quantified, elements: list[Conjunction], wanted: bool
) -> Conjunction:
    """The box for `node`, which means `test`. In `elements`, its predicate has the wanted value."""
    family = f"?{wanted} {test.quantifier} {syntax.render(test.source)}"
    text = syntax.render(_as_wanted(test, wanted))
    residual = Residual(_as_wanted(node, wanted), text, family, NormalForm(elements), test)
    match test:
        case syntax.Quantified("ANY", _, syntax.Comparison("=", syntax.Element(), Literal())):
            residual.is_point = wanted
    return _box({test.source.path: ONLY_OTHER if wanted else PRESENT}, residual)


def along(path: Dimension, true_for: ValueSet, wanted: bool) -> list[Conjunction]:
    """A test of one attribute, which is unknown if that is absent."""
    values = true_for if wanted else true_for.complement(PRESENT.flags)
    return [Conjunction({path: values})] if values else []


def dimension_of(node: Node) -> Dimension | None:
    """An attribute is a dimension, and so is a function of one dimension."""
    if isinstance(node, Attribute):
        return node.path
    if isinstance(node, Call) and len(node.arguments) == 1:
        inner = dimension_of(node.arguments[0])
        return None if inner is None else Part(inner, FUNCTIONS[node.name])
    return None


def _is_constant(node: Node) -> bool:
    return isinstance(node, Literal) or not any(isinstance(n, Attribute) for n in syntax.walk(node))


def _as_wanted(node: Node, wanted: bool) -> Node:
    return node if wanted else syntax.Not(node)


def _box(bounds: Sets, residual: Residual) -> Conjunction:
    return Conjunction(bounds, {residual.text: residual})


def _present(node: Node) -> Sets:
    """The attributes whose absence would make a predicate unknown, which is neither truth value."""
    first, *inner = syntax.walk(node)
    if isinstance(first, syntax.IsNull) or not all(map(_is_strict, inner)):
        return {}
    return {each.path: PRESENT for each in inner if isinstance(each, Attribute)}


def _is_strict(node: Node) -> bool:
    return (
        node.name not in ("COALESCE", functions.NEEDS)
        if isinstance(node, Call)
        else isinstance(node, syntax.Value)
    )


# A subject in a value set


def _comparison(
    node: Node, subject: Node, operator: str, other: Node, wanted: bool
) -> list[Conjunction]:
    value = other.value if isinstance(other, Literal) else compile_value(other)({})
    if value is None:
        return []
    time = instant(value)
    if (time and type(other) is not Literal) or (
        type(value) is bool and operator not in ("=", "<>")
    ):
        return [opaque(node, wanted, _present(node))]
    if time:
        subject, value = Call("instant", [subject]), time
    return _test(node, subject, value_set.compared(operator, value), wanted)


def _test(node: Node, subject: Node, true_for: ValueSet, wanted: bool) -> list[Conjunction]:
    """A test that is unknown for an absent subject, and false wherever else it is not true."""
    return _confine(
        node, subject, true_for if wanted else true_for.complement(PRESENT.flags), wanted
    )


def _confine(node: Node, subject: Node, values: ValueSet, wanted: bool) -> list[Conjunction]:
    """The boxes for a predicate that has the wanted value just when its subject is in `values`."""
    if (boxes := _preimage(subject, values)) is not None:
        return boxes
    bounds = _present(node)
    if around := _circle(subject, values):
        latitude, longitude, circle, is_exact = around
        place = _place(node, wanted, latitude, longitude, circle)
        if is_exact:
            return [place]
        bounds = place.sets
    node, region = _as_wanted(node, wanted), NormalForm([Conjunction({ELEMENT: values})])
    if known_type(subject) is bool:
        # As a subject, a quantified condition would be taken for one that is wanted to hold.
        return [opaque(node, True, bounds)]
    family = f"?{syntax.render(subject)}"
    return [_box(bounds, Residual(node, syntax.render(node), family, region, subject))]


def _preimage(subject: Node, values: ValueSet) -> list[Conjunction] | None:
    """The boxes in which the subject is in `values`, or None if boxes cannot say that."""
    if not values:
        return []
    match subject:
        case Literal(value):
            return [Conjunction({})] if value in values else []
        case Call("ABS", [Call("ABS") as inner]):
            return _preimage(inner, values)
        case Call("ABS", [operand]):
            numbers = value_set.with_absolute_value_in(values)
            others = [ANY_NUMBER.complement()] if values.flags & ABSENT else []
            return _preimage(operand, value_set.union([numbers, *others]))
        case Call("COALESCE", choices) if len(choices) <= _MAX_COALESCED:
            return _coalesced(choices, values)
    dimension = dimension_of(subject)
    return None if dimension is None else [Conjunction(_with_arguments(dimension, values))]


def _coalesced(choices: list[Node], values: ValueSet) -> list[Conjunction] | None:
    """One box for each choice that may be the first to be present."""
    if not all(isinstance(choice, Attribute | Literal) for choice in choices):
        return None
    present = value_set.intersection([values, PRESENT])
    boxes: list[Conjunction | None] = []
    absent: list[Conjunction] = []
    for choice in choices:
        wanted = values if len(absent) == len(choices) - 1 else present
        boxes += (conjoin([*absent, box]) for box in _preimage(choice, wanted) or ())
        if not isinstance(choice, Attribute):
            break
        absent.append(Conjunction({choice.path: ONLY_ABSENT}))
    return [box for box in boxes if box is not None]


def _with_arguments(dimension: Dimension, values: ValueSet) -> Sets:
    """A function has a value only if its argument has one, and gives text only for text."""
    sets = {dimension: values}
    while isinstance(dimension, Part) and not values.flags & ABSENT:
        dimension = dimension.path
        values = sets[dimension] = PRESENT if values.numbers or values.flags else ANY_STRING
    return sets


# Places


def _circle(subject: Node, values: ValueSet) -> tuple[Attribute, Attribute, Circle, bool] | None:
    """A position, a circle that it must be in, and whether anywhere in that will do."""
    cuts = values.numbers
    if not cuts or len(cuts) & 1 or values.flags & ABSENT:
        return None
    radius, is_exact = max(0, cuts[-1]), len(cuts) == 2 and cuts[0] <= 0
    match subject:
        case syntax.Arithmetic(distance, [("/", Literal(int() | float() as unit))]):
            if not 0 < unit < 1e100:
                return None
            subject, radius, is_exact = distance, radius * unit * (1 + 1e-12), False
    match subject:
        case Call(
            "DISTANCE", [Attribute() as lat, Attribute() as lon, Literal(y), Literal(x)]
        ) | Call("DISTANCE", [Literal(y), Literal(x), Attribute() as lat, Attribute() as lon]) if (
            type(y) in NUMBERS and type(x) in NUMBERS
        ):
            return lat, lon, Circle(float(y), float(x), radius), is_exact
    return None


def _place(
    node: Node, wanted: bool, latitude: Attribute, longitude: Attribute, region: Circle | Area
) -> Conjunction:
    latitudes, longitudes = region.box()
    bounds: Sets = {
        latitude.path: value_set.between(*latitudes),
        longitude.path: value_set.union([value_set.between(*each) for each in longitudes]),
    }
    node, family = (
        _as_wanted(node, wanted),
        f"?{syntax.render(latitude)}, {syntax.render(longitude)}",
    )
    return _box(bounds, Residual(node, syntax.render(node), family, region))


# Text


def _regexp(node: Call) -> list[Conjunction]:
    subject, regexp = node.arguments[0], node.prepared
    prefixes = [each.prefix for each in regexp.literals()]
    starts = value_set.union(list(map(value_set.starting_with, prefixes)))
    if regexp.pattern == "|".join(f"^{prefix}" for prefix in prefixes):
        return _test(node, subject, starts, True)
    dimension = dimension_of(folded(subject) if regexp.ignores_case else subject)
    return [opaque(node, True, {} if dimension is None else _with_arguments(dimension, starts))]


def _pattern(node: syntax.Like | syntax.Matches, wanted: bool) -> list[Conjunction]:
    test = without_case(node) if isinstance(node, syntax.Like) else node
    dimension = dimension_of(test.operand)
    path = ELEMENT if dimension is None else dimension
    box, exact = _like_box(path, test) if isinstance(test, syntax.Like) else _topic_box(path, test)
    if exact and len(box) == 1:
        true_for = box[path].others_of_its_types() if node.negated else box[path]
        return _test(node, test.operand, true_for, wanted)
    if dimension is None:
        return [opaque(node, wanted, {})]
    if not wanted or node.negated:
        return [opaque(node, wanted, _with_arguments(path, ANY_STRING if wanted else PRESENT))]
    box = _with_arguments(path, box[path]) | box
    return [Conjunction(box) if exact else opaque(node, wanted, box)]


def _like_box(path: Dimension, node: syntax.Like) -> tuple[Sets, bool]:
    """A box around what the pattern matches, and whether it holds nothing else."""
    if node.escape is None and (prefix := plain_prefix(node.pattern)) is not None:
        return {path: value_set.starting_with(prefix)}, True
    runs = like_runs(node.pattern, node.escape)
    prefix, reversed_suffix = fixed_start(runs[0]), fixed_start(runs[-1][::-1])
    fixed = not any(None in run for run in runs)
    if fixed and len(runs) == 1:
        return {path: value_set.compared("=", prefix)}, True
    box: Sets = {path: value_set.starting_with(prefix)}
    if reversed_suffix:
        box[Part(path, REVERSED)] = value_set.starting_with(reversed_suffix)
    return box, fixed and len(runs) == 2 and not (prefix and reversed_suffix)


def _topic_box(path: Dimension, node: syntax.Matches) -> tuple[Sets, bool]:
    levels, open_ended = topic_levels(node.pattern)
    fixed = levels[: levels.index("+")] if "+" in levels else levels
    stem = "/".join(fixed)
    whole = value_set.starting_with(stem + "/") if fixed else _ORDINARY_TOPICS
    if "+" not in levels:
        if fixed:
            itself = value_set.compared("=", stem)
            whole = value_set.union([itself, whole]) if open_ended else itself
        return {path: whole}, True
    box: Sets = {path: whole}
    for index, level in enumerate(levels[:_MAX_TOPIC_LEVELS]):
        box[Part(path, index)] = ANY_STRING if level == "+" else value_set.compared("=", level)
    if not open_ended:
        box[Part(path, len(levels))] = ONLY_ABSENT
    return box, len(levels) <= _MAX_TOPIC_LEVELS
