"""Who is sent a removal: a reader that asks for them, matches the old value, and not the new.

A *removal* says that a retained value is gone. It is a row of a routed notice in its origin's log,
with the old value's attributes. Its payload has those that the key's next value has changed.

The routing table cannot say who had the value, as a wider filter hides those that it covers, and as
a value outlives its advertisement. So readers that want removals give their own filters.
"""

from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import TypeVar

from contrada.covering.filter import parse_shared
from contrada.covering.matching.match_index import Budget, MatchIndex
from contrada.covering.reserved import KEY, REMOVED
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import Events
from contrada.protocol.limits import MIB

K = TypeVar("K")

# A link that has more is sent every removal.
MAX_FILTERS = 1000
MAX_TEXT = MIB // 4


def bare(removals: Events) -> Events:
    """As a client sees them: only the key and the version of the value that it had."""
    batch = removals.batch
    rows = list(map(list, zip(batch.column(KEY), batch.column(REMOVED), strict=True)))
    return Events(
        removals.stamp, removals.offsets, Batch(contents=Contents((KEY, REMOVED), rows, None))
    )


def owed_to_any(
    budget: Budget, index: MatchIndex[str] | None, batch: Batch
) -> Generator[None, None, list[int]]:
    """The rows that are owed to some target of the index. With no index, all are."""
    if index is None:
        return list(range(len(batch.contents.rows)))
    return sorted(set().union(*(yield from owed(budget, index, batch)).values()))


def owed(
    budget: Budget, index: MatchIndex[K], batch: Batch
) -> Generator[None, None, dict[K, list[int]]]:
    """For each target of the index, the rows that it matched and does not match now."""
    names, rows, payloads = batch.contents
    if not (had := (yield from index.match_within(budget, names, rows))):
        return {}
    replaced = {
        at: dict(zip(names, rows[at], strict=True)) | changes
        for at in set().union(*had.values())
        if payloads and (changes := _changes(payloads[at]))
    }
    if not replaced:
        return had
    names = tuple({name: None for each in replaced.values() for name in each})
    rows = [list(map(each.get, names)) for each in replaced.values()]
    has, positions = (yield from index.match_within(budget, names, rows)), list(replaced)
    return {
        target: sorted(set(matched).difference(positions[at] for at in has.get(target, ())))
        for target, matched in had.items()
    }


def _changes(payload: bytes | None) -> dict[str, object]:
    """A matching job must not fail, so one that makes no sense counts as having no next value."""
    with suppress(ProtocolError):
        if payload:
            names, rows, _ = Batch(payload).contents
            return dict(zip(names, rows[0], strict=True))
    return {}


class Asked:
    """The filters of the readers beyond one link."""

    def __init__(self) -> None:
        self.index: MatchIndex[str] | None = MatchIndex()
        """None if they are too many, or not known."""
        self.texts: set[str] = set()
        self._size = 0

    def add(self, texts: Iterable[str] | None) -> None:
        if self.index is None:
            return
        if texts is not None:
            new = [text for text in dict.fromkeys(texts) if text not in self.texts]
            self.texts.update(new)
            self._size += sum(map(len, new))
            with suppress(FilterError):
                if len(self.texts) <= MAX_FILTERS and self._size <= MAX_TEXT:
                    for text in new:
                        self.index.add(parse_shared(text), text)
                    return
        self.index, self.texts = None, set()
