"""Cutting a filter down to what it says of one advertisement's events."""

from contrada.covering.advertisement import Advertisement
from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import Conjunction, Part
from contrada.covering.algebra.printing import is_printable, print_term
from contrada.covering.filter import Filter
from contrada.errors import FilterError

_MAX_PAIRS = 256


def clip(filter: Filter, advertisement: Advertisement) -> list[str]:
    """Return filters that match all the advertised events that this one does.

    They hold none of its constants that lie outside the advertisement. Residual predicates are left
    out, so they may match more.
    """
    ours, theirs = filter._normal_form().parts, advertisement._normal_form().parts
    if len(ours) * len(theirs) > _MAX_PAIRS:
        return [str(advertisement.filter)]
    texts = [_print(part, within) for part in ours for within in theirs if part.overlaps(within)]
    try:
        return [str(Filter(text)) for text in texts]
    except FilterError:
        return [str(advertisement.filter)]


def _print(part: Conjunction, within: Conjunction) -> str:
    terms = []
    for path, values in part.sets.items():
        if not isinstance(path, Part):
            shared = value_set.intersection([values, within.along(path)])
            if shared and not shared.is_everything() and is_printable(path, shared):
                terms.append(print_term(path, shared))
    return " AND ".join(terms)
