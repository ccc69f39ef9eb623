"""Joining and widening filters, by way of their outlines.

An outline reads a filter as a chain of ANDs. The terms that test one attribute against constants
become value sets, which can be united. The rest stay as text, which can only be kept or dropped.
The limits here keep whatever an outline prints well within the limits of a filter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import Conjunction, Part
from contrada.covering.algebra.normal_form import NormalForm
from contrada.covering.algebra.normalization import enclose, expand, with_implied
from contrada.covering.algebra.printing import is_printable, print_term
from contrada.covering.algebra.value_set import ANY_VALUE, OTHER, Cuts, ValueSet
from contrada.covering.filter import Filter, parse_shared, share_printed
from contrada.covering.language import syntax
from contrada.covering.language.limits import MAX_NESTING
from contrada.covering.language.parser import parse
from contrada.covering.language.syntax import Path

# A merger is sent again whenever a member comes or goes, so it must stay small.
MAX_RANGES = 64
_MAX_PATHS = 12
_MAX_REST_LENGTH = 4096


class Outline(NamedTuple):
    """A filter as value sets and other terms. Both are sorted, so the order typed is lost."""

    sets: dict[Path, ValueSet]
    rest: tuple[str, ...]

    def to_filter(self) -> Filter:
        sets = {path: values for path, values in self.sets.items() if not values.covers(ANY_VALUE)}
        terms = [print_term(path, values) for path, values in sets.items()]
        text = " AND ".join((*terms, *self.rest)) or "TRUE"
        # A negation may not be printed in its canonical form.
        is_simple = not self.rest and not any(values.flags & OTHER for values in sets.values())
        box = with_implied(Conjunction(dict(sets.items()))) if is_simple else None
        if box is None:
            return parse_shared(text)
        is_disjunction = len(terms) == 1 and text.startswith("(")
        text = text[1:-1] if is_disjunction else text
        return share_printed(text, is_disjunction, NormalForm([box]))


def exact_outline(filter: Filter) -> Outline | None:
    """Return an outline that matches the same events, or None if the filter cannot be joined."""
    sets, rest = _read(filter, with_bounds=False)
    if len(sets) > _MAX_PATHS or not _is_modest(rest):
        return None
    for path, values in sets.items():
        if not values or not is_printable(path, values):
            return None
    # A long list may come through unchanged, but only from a filter of modest length.
    if len(str(filter)) > _MAX_REST_LENGTH and any(size(v) > MAX_RANGES for v in sets.values()):
        return None
    return Outline(sets, rest)


def loose_outline(filter: Filter) -> Outline:
    """Return an outline that matches at least the same events."""
    sets, rest = _read(filter, with_bounds=True)
    usable = [item for item in sets.items() if item[1] and is_printable(*item)]
    sets = {path: _coarsened(values) for path, values in usable[:_MAX_PATHS]}
    return Outline(sets, rest if _is_modest(rest) else ())


def join(outlines: Sequence[Outline], axis: Path) -> Outline | None:
    """The exact union of outlines that differ only along the axis. None if it is too large."""
    united = value_set.union([outline.sets[axis] for outline in outlines])
    if size(united) > MAX_RANGES:
        return None
    return Outline(outlines[0].sets | {axis: united}, outlines[0].rest)


def widen(outlines: Sequence[Outline]) -> Outline:
    """An outline around them all. It keeps the constraints that every one of them has."""
    first = outlines[0]
    sets = {
        path: _coarsened(value_set.union([outline.sets[path] for outline in outlines]))
        for path in first.sets
        if all(path in outline.sets for outline in outlines)
    }
    rest = (term for term in first.rest if all(term in outline.rest for outline in outlines))
    return Outline(sets, tuple(rest))


def size(values: ValueSet) -> int:
    """How many ranges and single values it has."""
    return (len(values.numbers) + 1) // 2 + (len(values.strings) + 1) // 2


def distance(low: Any, high: Any) -> float:
    """How far apart two numbers, or two strings, are. Only good for ranking."""
    if isinstance(low, str):
        differences = (at for at, (a, b) in enumerate(zip(low, high, strict=False)) if a != b)
        return 1 / (1 + next(differences, min(len(low), len(high))))
    return 0.0 if low == high else float(abs(high - low))


def names_of(path: Path) -> tuple[str, ...]:
    return (path,) if isinstance(path, str) else path


def _read(filter: Filter, with_bounds: bool) -> Outline:
    """`with_bounds` adds what the rest implies, which outlasts it if it has to be dropped."""
    parts = filter._normal_form().parts
    if len(parts) == 1 and not parts[0].residuals:
        plain = {name: values for name, values in parts[0].sets.items() if isinstance(name, str)}
        if len(plain) == len(parts[0].sets):
            return Outline({name: plain[name] for name in sorted(plain)}, ())
    tree = parse(str(filter))
    grouped: dict[Path, list[ValueSet]] = {}
    rest = set()
    for term in tree.terms if isinstance(tree, syntax.And) else [tree]:
        text = syntax.render(syntax.And([term]))
        boxes = expand(term, len(text))
        is_plain = _is_plain(boxes)
        if not is_plain:
            rest.add(text)
        if boxes and (is_plain or with_bounds):
            for dimension, values in enclose(boxes).items():
                if not isinstance(dimension, Part):
                    grouped.setdefault(dimension, []).append(values)
    sets = {path: value_set.intersection(grouped[path]) for path in sorted(grouped, key=names_of)}
    return Outline(sets, tuple(sorted(rest)))


def _is_plain(boxes: list[Conjunction]) -> bool:
    if len(boxes) != 1 or boxes[0].residuals:
        return False
    return not any(isinstance(dimension, Part) for dimension in boxes[0].sets)


def _is_modest(rest: tuple[str, ...]) -> bool:
    is_shallow = all(term.count("(") <= MAX_NESTING for term in rest)
    return is_shallow and sum(map(len, rest)) <= _MAX_REST_LENGTH


def _coarsened(values: ValueSet) -> ValueSet:
    if size(values) <= MAX_RANGES:
        return values
    limit = MAX_RANGES // 2 if values.numbers and values.strings else MAX_RANGES
    return ValueSet(_bridged(values.numbers, limit), _bridged(values.strings, limit), values.flags)


def _bridged(cuts: Cuts, limit: int) -> Cuts:
    """At most `limit` ranges, with the narrowest gaps filled in."""
    gaps = sorted(range(1, len(cuts) - 1, 2), key=lambda at: -distance(cuts[at], cuts[at + 1]))
    filled = {at + side for at in gaps[limit - 1 :] for side in (0, 1)}
    return tuple(cut for at, cut in enumerate(cuts) if at not in filled)
