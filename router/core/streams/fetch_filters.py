"""What an origin makes of the filters in a fetch."""

from functools import lru_cache, reduce

from contrada.covering.filter import parse_shared
from contrada.covering.language.selection import Selection, united
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.query import needs_of
from contrada.errors import FilterError
from contrada.protocol.federation import TO_GAPS
from contrada.protocol.frames import Fetch


@lru_cache(maxsize=32)
def index_of(*texts: str) -> MatchIndex[str] | None:
    """A reader sends the same filters for page after page. Each has its text as its target."""
    index: MatchIndex[str] = MatchIndex()
    try:
        for text in texts:
            index.add(parse_shared(text), text)
    except FilterError:
        # A later version's syntax. The reader's own broker filters the page anyway.
        return None
    return index


def needs_in(fetch: Fetch) -> Selection | None:
    """What its page must carry of each event. None is all."""
    return _needs(tuple(fetch.filters)) if fetch.filters and fetch.path else None


@lru_cache(maxsize=32)
def _needs(texts: tuple[str, ...]) -> Selection | None:
    # In a cluster with peers, every subscription has a filter for gaps, which go whole.
    filters = [text for text in texts if text != str(TO_GAPS)]
    if not filters or index_of(*texts) is None:
        return None
    return reduce(united, map(needs_of, map(parse_shared, filters)))
