"""Answering a fetch with retained values.

A subscription to current state first reads the values from before its start, oldest first.
An empty page then gives its position in the log, so the two meet with no hole and no overlap.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from contrada.covering.algebra.conjunction import Conjunction
from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.errors import FilterError
from contrada.protocol.batch import Batch
from contrada.protocol.frames import IN_STATE, Fetch, Loss, Page, Part, Position
from contrada.router.core.features.state.read_repair import ReadRepair
from contrada.router.core.features.state.retained import Retained
from contrada.router.core.parts import Parts
from contrada.router.core.scheduler import Matching
from contrada.router.core.storage import ENTRY_OVERHEAD, Value
from contrada.router.core.streams.pages import SCAN_SIZE

_COMMIT_SECONDS = 0.005
_MAX_COMPARED = 256


class Snapshots:
    def __init__(self, parts: Parts, retained: Retained, read_repair: ReadRepair) -> None:
        self._scheduler = parts.context.scheduler
        self._tuning = parts.context.tuning
        self._logs = parts.feeds.logs
        self._publishing = parts.publishing
        self._pages = parts.pages
        self._retained = retained
        self._read_repair = read_repair

    def read(self, fetch: Fetch) -> None:
        """Send the next page of values. The fetch's position is the time to go on from."""
        self._scheduler.match(self._read(fetch))

    def _read(self, fetch: Fetch) -> Matching:
        assert fetch.position
        start, until = fetch.position.sequence, fetch.since_microseconds
        log = self._logs[stream := fetch.stream]
        if log.history.head is not None:
            # A mirror's copy may lack later values, which then come from the log.
            until = min(until, max(log.last_microseconds + 1, log.history.born_microseconds))
        elif log.uncommitted_since and log.uncommitted_since < until:
            if not self._publishing.lack_of_mirror:
                self._scheduler.after(_COMMIT_SECONDS, partial(self.read, fetch))
                return
            until = log.uncommitted_since
        # A reader that reconnects may reckon its start later, and so would skip some removals.
        is_pinned = until < fetch.since_microseconds or (fetch.removals and not start)
        as_of = until if is_pinned else 0
        wanted: list[Value] = []
        size = scanned = examined = 0
        values = self._retained.candidates(stream, _boxes(fetch.filters), start, until)
        if values is None:
            # An empty page, so that other work goes on before its reader asks again.
            until, as_of = start, 0
        for stamp, together in groupby(values or (), lambda value: value.stamp):
            is_full = size >= self._tuning.page_size or scanned >= SCAN_SIZE
            if is_full or examined >= self._tuning.values_per_slice:
                until = stamp.microseconds
                break
            for value in together:
                scanned, examined = scanned + len(value.body), examined + 1
                if value.body and (yield from self._pages.select(fetch, stamp, Batch(value.body))):
                    wanted.append(value)
                    size += len(value.body) + ENTRY_OVERHEAD
        if values is not None and not examined:
            changes = replace(fetch, position=None, since_microseconds=max(start, until))
            has_lost = _may_overlap(self._retained.evicted[stream], fetch.filters)
            losses = [Loss(0, None, "evicted")] if has_lost else []
            yield from self._pages.seek(changes, losses)
            return
        send = partial(self._send, fetch, wanted, Position(IN_STATE, until), as_of)
        # A survey may end amid other work, as when a link is lost, and delivering is a job.
        self._read_repair.check(self._retained, wanted, lambda: self._scheduler.after(0, send))

    def _send(self, fetch: Fetch, values: list[Value], end: Position, as_of: int) -> None:
        newest = groupby(filter(self._retained.__contains__, values), lambda each: each.stamp)
        parts = [self._joined(fetch, list(together)) for _, together in newest]
        page = Page(fetch.request, fetch.path, fetch.stream, [], parts, end, False)
        page.state_microseconds = as_of
        self._pages.send(page)

    def _joined(self, fetch: Fetch, values: list[Value]) -> Part:
        """Those of one published batch, as a part of it."""
        batch = self._pages.trimmed(fetch, Batch.joined([Batch(value.body) for value in values]))
        return Part(values[0].stamp, [value.offset for value in values], len(values), batch.body)


def _parsed(texts: list[str] | None) -> list[Filter]:
    try:
        return [EVERYTHING] if texts is None else list(map(parse_shared, texts))
    except FilterError:
        return [EVERYTHING]


def _boxes(texts: list[str] | None) -> Sequence[Conjunction]:
    """Their union holds all that the filters match."""
    return [box for filter in _parsed(texts) for box in filter._normal_form().parts]


def _may_overlap(evicted: set[Filter], texts: list[str] | None) -> bool:
    if EVERYTHING in evicted or len(evicted) * len(texts or ()) > _MAX_COMPARED:
        return True
    return any(bound.overlaps(filter) for bound in evicted for filter in _parsed(texts))
