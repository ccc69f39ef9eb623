"""Which conflating subscriptions have their filters tagged, and so are conflated at the origin.

Those with the same *terms* share their fetches. Others cannot, as a key's newest event depends on
the filter. So only some different terms are tagged, and any further ones are conflated only here.
"""

from collections.abc import Hashable, Iterable, Iterator

from contrada.covering.filter import Filter
from contrada.covering.tags import tag_for, tagged
from contrada.errors import FilterError
from contrada.router.core.sessions.clients import Subscription

MAX_TERMS = 64
# With their tags, they must fit in a fetch.
_MAX_TEXT = 12 * 1024


class Tagging:
    def __init__(self) -> None:
        self._sharing: dict[Hashable, dict[Subscription, None]] = {}
        self._terms: dict[Subscription, Hashable] = {}

    def __iter__(self) -> Iterator[Subscription]:
        return iter(self._terms)

    def terms_of(self, subscription: Subscription) -> Hashable:
        """None if it has no tag."""
        return self._terms.get(subscription)

    def admit(
        self, subscription: Subscription, filters: dict[Filter, None]
    ) -> tuple[dict[Filter, None], int]:
        """The filters to route in place of these new ones, and their tag or 0."""
        self.remove(subscription)
        if not subscription.conflation or subscription.mailbox:
            return filters, 0
        attributes, interval = subscription.conflation
        if not (routed := _tagged(filters, tag := tag_for(interval))):
            return filters, 0
        terms = frozenset(filters), tuple(attributes), interval
        if terms not in self._sharing and len(self._sharing) >= MAX_TERMS:
            return filters, 0
        self._sharing.setdefault(terms, {})[subscription] = None
        self._terms[subscription] = terms
        return routed, tag

    def remove(self, subscription: Subscription) -> None:
        if terms := self._terms.pop(subscription, None):
            del self._sharing[terms][subscription]
            if not self._sharing[terms]:
                del self._sharing[terms]


def _tagged(filters: Iterable[Filter], tag: int) -> dict[Filter, None] | None:
    """None if they are too long for it."""
    routed: dict[Filter, None] = {}
    size = 0
    for filter in filters:
        if size + len(str(filter)) > _MAX_TEXT:
            return None
        try:
            routed[longer := tagged(filter, tag)] = None
        except FilterError:
            return None
        size += len(str(longer))
    return routed
