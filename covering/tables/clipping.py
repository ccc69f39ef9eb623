"""Cutting a filter down to what it says of one advertisement's events."""

from contrada.covering.advertisement import Advertisement
from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import Conjunction, Dimension, Part, top_name
from contrada.covering.algebra.printing import is_printable, print_term
from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.parser import parse
from contrada.covering.tables.merging import loose_outline
from contrada.errors import FilterError

_MAX_PAIRS = 256
_MAX_TERMS = 8
_MAX_RULES_LENGTH = 4096


def clip(filter: Filter, advertisement: Advertisement) -> list[str]:
    """Return filters that match all the advertised events that this one does.

    They hold none of its constants that lie outside the advertisement. A term that is no value set
    cannot be cut, so it is left out unless it lies wholly inside. They may therefore match more.
    """
    ours, theirs = filter._normal_form().parts, advertisement._normal_form().parts
    if len(ours) * len(theirs) > _MAX_PAIRS:
        return [str(advertisement.filter)]
    boxes = [_print(part, within) for part in ours for within in theirs if part.overlaps(within)]
    try:
        rest = loose_outline(filter).rest if advertisement._length() <= _MAX_RULES_LENGTH else ()
        kept = [term for term in rest[:_MAX_TERMS] if _is_inside(term, advertisement)]
        return [str(Filter(" AND ".join(terms + kept))) for terms in boxes]
    except FilterError:
        return [str(advertisement.filter)]


def _is_inside(term: str, advertisement: Advertisement) -> bool:
    """Whether it keeps to all that the advertisement says of the attributes that it names."""
    names, tree = _names(parse(term)), parse(str(advertisement.filter))
    if advertisement.attributes is not None and not names <= advertisement.attributes:
        return False
    rules = tree.terms if isinstance(tree, syntax.And) else [tree]
    return all(
        Filter(syntax.render(rule)).covers(Filter(term)) for rule in rules if names & _names(rule)
    )


def _names(node: syntax.Node) -> set[str]:
    return {top_name(attribute.path) for attribute in syntax.attributes(node)}


def _print(part: Conjunction, within: Conjunction) -> list[str]:
    terms = []
    for path, values in part.sets.items():
        if not isinstance(path, Part):
            shared = value_set.intersection([values, within.along(path)])
            is_telling = shared and not shared.is_everything() and is_printable(path, shared)
            if is_telling and _suits_functions(Conjunction({path: shared}), within):
                terms.append(print_term(path, shared))
    return terms


def _suits_functions(term: Conjunction, within: Conjunction) -> bool:
    """Whether it keeps to what the box asks of its attribute through a function or a time."""
    [name] = map(top_name, term.sets)
    return all(
        values.covers(term.along(dimension))
        for dimension, values in within.sets.items()
        if _is_function(dimension) and top_name(dimension) == name
    ) and not any(
        name in _names(each.node) and any(map(syntax.is_function, syntax.walk(each.node)))
        for each in within.residuals.values()
    )


def _is_function(dimension: Dimension) -> bool:
    return isinstance(dimension, Part) and (
        not isinstance(dimension.level, int) or _is_function(dimension.path)
    )
