"""What brokers forward. The router is the mechanism, and a strategy is its policy."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Protocol, TypeVar

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.plain_sets import DistinctSet, VerbatimSet
from contrada.errors import InputError
from contrada.files.spelling import suggest

T = TypeVar("T", Filter, Advertisement)


class Summary(Protocol[T]):
    """Decides which filters to forward on one link, in place of all that are due there.

    Delivery is exact as long as the forwarded filters match every event that the due ones do.
    """

    def add(self, value: T, /) -> None:
        """One more is due. An equal one may be there already."""

    def remove(self, value: T, /) -> None:
        """One that was added is no longer due."""

    def settle(self, budget: int, /) -> bool:
        """Do some of any work put off, about `budget` filters' worth. True if none is left."""

    def changes(self) -> tuple[list[T], list[T]]:
        """What to send, and what to take back, since this was last called."""


@dataclass(frozen=True, slots=True)
class Strategy:
    """A routing policy: which filters go on which links."""

    name: str
    summary: Callable[[], Summary[Filter]] | None
    """Makes the summary of one link. With None, no filter is sent, and events go everywhere."""
    _: KW_ONLY
    advertisements: bool = False
    """Filters go only toward advertisements that may overlap them."""
    hierarchical: bool = False
    """Filters go only toward the root, and every event goes there too."""
    centralized: bool = False
    """A simulation attaches every client to the root."""


def _merging_set(budget: int | None) -> Summary[Filter]:
    from contrada.covering.tables.merging_set import MergingSet

    return MergingSet(budget)


_PEER_TO_PEER = [
    Strategy("simple", VerbatimSet),
    Strategy("identity", DistinctSet),
    Strategy("covering", CoveringSet),
    Strategy("merging", partial(_merging_set, None)),
]
STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy("flooding", None),
        *_PEER_TO_PEER,
        *(
            Strategy(f"{each.name}+advertisements", each.summary, advertisements=True)
            for each in _PEER_TO_PEER
        ),
        Strategy("hierarchical", CoveringSet, hierarchical=True),
        Strategy("centralized", VerbatimSet, hierarchical=True, centralized=True),
    )
}
DEFAULT_STRATEGY = STRATEGIES["covering+advertisements"]


def parse_strategy(text: str) -> Strategy:
    """A strategy by name. Merging takes a budget of filters per link, as in `merging:50`."""
    name = "".join(text.split()).lower()
    base, plus, rest = name.partition("+")
    base, colon, budget = base.partition(":")
    strategy = STRATEGIES.get(base + plus + rest)
    if strategy is None:
        raise InputError(f"there is no strategy {text[:60]!r}: {suggest(name, STRATEGIES)}")
    if not colon:
        return strategy
    if base != "merging" or not (budget.isdecimal() and len(budget) < 10 and int(budget) > 0):
        raise InputError(
            f"{text[:60]!r} has a bad budget: only merging takes one, a number from 1 up, as in "
            "merging:50 or merging:50+advertisements"
        )
    return dataclasses.replace(strategy, name=name, summary=partial(_merging_set, int(budget)))
