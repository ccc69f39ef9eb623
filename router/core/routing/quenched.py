"""Whether some filters may have matched any of the events that a notice says were quenched."""

from collections.abc import Generator, Iterable

from contrada.covering.filter import Filter, parse_shared
from contrada.covering.matching.match_index import Budget
from contrada.covering.tables.clipping import clip
from contrada.errors import FilterError
from contrada.protocol.frames import Quenched
from contrada.router.core.routing.rounds import parse_advertisement

_COST_OF_A_COMPARISON = 50


def may_have_wanted(
    notice: Quenched, filters: Iterable[Filter], budget: Budget
) -> Generator[None, None, bool]:
    try:
        advertised = parse_advertisement(notice.advertisement, notice.attributes)
        wanted = dict.fromkeys(map(parse_shared, notice.wanted))
    except FilterError:
        return True  # A later version's syntax.

    def is_covered(filter: Filter) -> bool:
        budget.left -= _COST_OF_A_COMPARISON * len(wanted)
        return any(each.covers(filter) for each in wanted)

    for filter in filters:
        budget.left -= _COST_OF_A_COMPARISON
        is_unwanted = (
            filter not in wanted and advertised.overlaps(filter) and not is_covered(filter)
        )
        # A restricted publisher is told only what a filter says of its own events.
        if is_unwanted and not all(is_covered(Filter(part)) for part in clip(filter, advertised)):
            return True
        if budget.left < 0:
            yield
    return False
