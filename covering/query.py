"""Queries, which say what is wanted of an event as well as which events are.

Only a subscriber's own broker sees a query. It routes it as a filter with one more term:

    SELECT id WHERE celsius > 90        celsius > 90 AND $NEEDS(celsius, id)

The term is true of every event. It lists what a link must carry for this filter, which is all that
is selected or has yet to be tested. It covers another such term if it lists all that the other
does. So covering, merging and the indexes take the attributes into account with no case for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from contrada.covering.algebra.conjunction import Conjunction, Part, top_name
from contrada.covering.algebra.value_set import ABSENT
from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.covering.language import syntax
from contrada.covering.language.functions import NEEDS
from contrada.covering.language.limits import MAX_SELECTION_LENGTH
from contrada.covering.language.parser import parse
from contrada.covering.language.query_parser import Asked, parse_query
from contrada.covering.language.selection import NO_EVENTS as NO_EVENTS
from contrada.covering.language.selection import PAYLOAD, Selection
from contrada.covering.matching.derived import Memo, holds, is_within
from contrada.covering.reserved import MQTT, PREFIX
from contrada.covering.tags import is_tag, may_be_tagged
from contrada.covering.totals import Totals
from contrada.errors import FilterError


class Query:
    """What a subscription wants, such as `SELECT id, pos.lat WHERE celsius > :limit`.

    It may ask for totals instead, as in `SELECT site, AVG(celsius) GROUP BY site EVERY 1m`.
    Any filter is a query too, for whole events. Raises FilterError, as `Filter` does.
    """

    __slots__ = ("_asked", "_where")

    def __init__(
        self, text: str | None = None, *, params: Mapping[str, object] | None = None
    ) -> None:
        parsed = parse_query(text, params) if isinstance(text, str) else None
        self._asked = parsed[0] if parsed else None
        self._where = Filter(syntax.render(parsed[1])) if parsed else Filter(text, params=params)

    @property
    def where(self) -> Filter:
        """The condition, which is tested on the whole event."""
        return self._where

    @property
    def _selection(self) -> Selection | None:
        return self._asked if isinstance(self._asked, Selection) else None

    @property
    def _totals(self) -> Totals | None:
        return self._asked if isinstance(self._asked, Totals) else None

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, Query) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return query_text(self._asked, self._where)

    def __repr__(self) -> str:
        return f"Query({str(self)!r})"


def as_permission(query: Query) -> Query:
    """Raises FilterError unless it says which events, and which attributes, a user may see."""
    if query._totals:
        raise FilterError("a permission lists attributes, and cannot have totals or EVERY")
    return query


def split_query(text: str, read: Callable[[str], Filter] = parse_shared) -> tuple[Asked, Filter]:
    """What a query asks for, and its condition, as `read` gives it."""
    parsed = parse_query(text, None)
    return (parsed[0], read(syntax.render(parsed[1]))) if parsed else (None, read(text))


def query_text(asked: Asked, where: Filter) -> str:
    if asked is None:
        return str(where)
    clause = "" if where == EVERYTHING else f" WHERE {where}"
    return asked.text(clause) if isinstance(asked, Totals) else f"SELECT {asked}{clause}"


def tested_by(filter: Filter) -> Selection:
    """The attributes that it names. Reserved ones are left out, as they always travel."""
    return _unreserved(_named_by(filter))


def hidden_in(selection: Selection | None, where: Filter, visible: Selection) -> Selection:
    """What a query selects or tests that is not visible. MQTT properties count as the payload."""
    named = _named_by(where)
    asked = set(_unreserved(named).union(selection or ()))
    if any(path[0] == MQTT for path in named):
        asked.add((PAYLOAD,))
    return Selection(path for path in asked if not visible.has(path))


def _named_by(filter: Filter) -> Selection:
    return Selection.of(each.path for each in syntax.attributes(parse(str(filter))))


def _unreserved(paths: Selection) -> Selection:
    return Selection(path for path in paths if not path[0].startswith(PREFIX))


def needs_for(selection: Selection, tested: Iterable[Selection]) -> Selection | None:
    """What links must carry. None is the whole event, if the list would be too long to repeat."""
    needs = Selection.of(selection.union(*tested))
    return needs if len(str(needs)) <= 2 * MAX_SELECTION_LENGTH else None


def with_needs(filter: Filter, needs: Selection) -> Filter:
    return parse_shared(str(filter & _needs_term(needs)))


@lru_cache(maxsize=16)  # All the filters of a subscription have the same.
def _needs_term(needs: Selection) -> Filter:
    return parse_shared(syntax.render(syntax.Call(NEEDS, [*needs.attributes()])))


def needs_of(filter: Filter) -> Selection | None:
    """What its `$NEEDS` lists, or None if it needs whole events."""
    if NEEDS not in str(filter):
        return None
    terms = filter._normal_form().parts[:1]
    regions = (each.region for part in terms for each in part.residuals.values())
    return next((region for region in regions if isinstance(region, Selection)), None)


def matches_trimmed(
    filter: Filter, names: Sequence[str], row: Sequence[object], kept: Selection
) -> bool:
    """Whether some alternative holds of a row that has only `kept`, whatever else its event had."""
    columns, memo = {name: at for at, name in enumerate(names)}, Memo()
    return any(
        is_within(box, columns, row, memo)
        and holds(box, columns, row, memo)
        and all(kept.has(path) or top_name(path).startswith(PREFIX) for path in _may_be_absent(box))
        for box in filter._normal_form().parts
    )


def _may_be_absent(box: Conjunction) -> Iterator[syntax.Path]:
    """The attributes whose absence may be why it holds."""
    for dimension, values in box.sets.items():
        if values.flags & ABSENT and not values.is_everything():
            while isinstance(dimension, Part):
                dimension = dimension.path
            yield dimension
    for residual in box.residuals.values():
        if not isinstance(residual.region, Selection):
            yield from (each.path for each in syntax.attributes(residual.node))


def without_needs(filter: Filter) -> Filter:
    """For those who are told which events are wanted, and send them whole. Any tag goes too."""
    if NEEDS not in str(filter) and not may_be_tagged(filter):
        return filter
    tree = parse(str(filter))
    terms = tree.terms if isinstance(tree, syntax.And) else [tree]
    if not (terms := [each for each in terms if not (_is_needs(each) or is_tag(each))]):
        return EVERYTHING
    return parse_shared(syntax.render(terms[0] if len(terms) == 1 else syntax.And(terms)))


def names_needs(filter: Filter) -> bool:
    return NEEDS in str(filter) and any(map(_is_needs, syntax.walk(parse(str(filter)))))


def _is_needs(node: syntax.Node) -> bool:
    return isinstance(node, syntax.Call) and node.name == NEEDS
