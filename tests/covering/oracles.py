"""The long way round each short cut, and events that tell filters apart."""

import math

from contrada.covering.algebra.normalization import normalize
from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.limits import check_limits
from contrada.covering.language.parser import parse
from contrada.errors import FilterError


def described(parts):
    return [
        (
            [(d, v.numbers, v.strings, v.flags, v.points, v.hull) for d, v in part.sets.items()],
            list(part.residuals),
        )
        for part in parts
    ]


def by_parser(text, params):
    tree = parse(text, params)
    canonical = syntax.render(tree)
    check_limits(canonical)
    term = syntax.render(syntax.And([tree]))
    return canonical, term, repr(tree), described(normalize(tree, len(canonical)))


def by_filter(text, params):
    filter, tree = Filter(text, params=params), Filter(text, params=params)._take_tree()
    return str(filter), filter._as_term(), repr(tree), described(filter._normal_form().parts)


def outcome(read, text, params):
    try:
        return read(text, params)
    except FilterError as error:
        return str(error)


def _constants(node):
    match node:
        case syntax.Literal(value):
            return [value]
        case syntax.In(_, values):
            return values[:8]
        case syntax.Like(_, pattern) | syntax.Matches(_, pattern):
            fillings = [("", "a", "", ""), ("b/a", "/", "a", "a/b"), ("$", "$", "$", "b")]
            return [pattern.translate(dict(zip(b"%_+#", each, strict=True))) for each in fillings]
    return []


def _neighbours(value):
    if isinstance(value, str):
        return [value, value, value + "\0", value + "/a", value[:-1], "a" + value]
    if isinstance(value, bool):
        return [value, int(value)]
    beside = [math.nextafter(value, end) for end in (-math.inf, math.inf)]
    return [value, value, float(value), value - 1, value + 1, -value, *beside]


def events_around(trees, rng, count):
    """With the trees' attributes at their constants, just beside them, or of some other kind."""
    odd = [None, math.nan, True, False, 0, 2, "", b"a", [1], {}]
    choices = {}
    for node in (node for tree in trees for node in syntax.walk(tree)):
        if isinstance(node, syntax.Attribute):
            choices.setdefault(node.path, [])
        elif not isinstance(node, syntax.And | syntax.Or | syntax.Not):
            within = list(syntax.walk(node))[:12]
            near = [v for each in within for c in _constants(each) for v in _neighbours(c)]
            for each in within:
                if isinstance(each, syntax.Attribute):
                    choices.setdefault(each.path, []).extend(near)
    events = [{} for _ in range(count)]
    for event in events:
        for path, near in choices.items():
            *parents, name = [path] if isinstance(path, str) else path
            place = event
            for parent in parents:
                place[parent] = dict(old) if isinstance(old := place.get(parent), dict) else {}
                place = place[parent]
            if rng.random() < 0.9:
                place[name] = rng.choice(near if near and rng.random() < 0.8 else odd)
    return events


def as_batch(events):
    names = tuple(dict.fromkeys(name for event in events for name in event))
    return names, [[event.get(name) for name in names] for event in events]
