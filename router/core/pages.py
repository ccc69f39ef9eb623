"""An origin's answers to probes and fetches."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import count

from contrada.covering.filter import parse_shared
from contrada.covering.match_index import MatchIndex
from contrada.errors import FilterError
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Fetch, Loss, Page, Part, Position, Probe, Reading
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import MIB
from contrada.router.core.context import Context
from contrada.router.core.effects import Load
from contrada.router.core.log import ENTRY_OVERHEAD, Entry, Floor, Log

PAGE_SIZE = 256 * 1024
SCAN_SIZE = 1 * MIB
"""A page ends once this much of the log has been read, however little of it matched."""


class Pages:
    def __init__(
        self, context: Context, log: Log, answer: Callable[[Reading | Page], None]
    ) -> None:
        self._context = context
        self._log = log
        self._answer = answer
        self._loading: dict[int, Fetch] = {}
        self._numbers = count()

    def probe(self, probe: Probe) -> None:
        clock = max(microseconds(self._context.now.wall), self._log.last_microseconds)
        self._answer(Reading(probe.request, probe.path, self._context.name, clock))

    def fetch(self, fetch: Fetch) -> None:
        log = self._log
        sequence, since, _ = self._locate(fetch)
        if log.holds(sequence, since):
            self._send_page(fetch, log.entries_from(sequence, since), log.head)
        else:
            self._loading[number := next(self._numbers)] = fetch
            self._context.effects.append(Load(number, sequence, since))

    def loaded(self, request: int, floor: Floor, entries: list[Entry]) -> None:
        self._log.floor = floor
        end = entries[-1].end if entries else self._log.head
        self._send_page(self._loading.pop(request), entries, end)

    def _locate(self, fetch: Fetch) -> tuple[int, int, list[Loss]]:
        """The number and the time to read from, and what is missing there."""
        log, floor = self._log, self._log.floor
        if fetch.position:
            since = 0
            sequence, losses = log.follow(fetch.position)
            expired = sequence < floor.sequence
        else:
            sequence, since, losses = 0, fetch.since_microseconds, []
            if since < log.history.born_microseconds and not log.spans(fetch.running_epoch):
                losses.append(Loss(0, None, "restarted"))
            expired = floor.sequence > 0 and since <= floor.microseconds
        if expired:
            losses.append(Loss(sequence, floor.sequence, "expired"))
        return sequence, since, losses

    def _send_page(self, fetch: Fetch, entries: Iterable[Entry], end: int) -> None:
        """`end` is where the page ends if it takes in all of `entries`."""
        sequence, _, losses = self._locate(fetch)
        wanted = None if fetch.filters is None else _index(tuple(fetch.filters))
        parts = []
        size = scanned = 0
        for entry in entries:
            if size >= PAGE_SIZE or scanned >= SCAN_SIZE:
                end = entry.stamp.sequence
                break
            scanned += entry.size
            if part := _part(entry, sequence - entry.stamp.sequence, wanted):
                parts.append(part)
                size += len(part.body) + ENTRY_OVERHEAD
        log = self._log
        name, position = self._context.name, Position(log.epoch, end)
        self._answer(
            Page(fetch.request, fetch.path, name, losses, parts, position, end == log.head)
        )


def _part(entry: Entry, skipped: int, wanted: MatchIndex[None] | None) -> Part | None:
    if wanted is None and skipped <= 0:
        return Part(entry.stamp, None, entry.rows, entry.body)
    batch = Batch(entry.body)
    names, rows, _ = batch.contents
    matching = range(len(rows)) if wanted is None else wanted.select(names, rows)
    positions = [position for position in matching if position >= skipped]
    if not positions:
        return None
    offsets = None if len(positions) == len(rows) else positions
    return Part(entry.stamp, offsets, len(positions), batch.part(positions).body)


@lru_cache(maxsize=32)
def _index(texts: tuple[str, ...]) -> MatchIndex[None] | None:
    """A reader sends the same filters for page after page."""
    index: MatchIndex[None] = MatchIndex()
    try:
        for filter in dict.fromkeys(map(parse_shared, texts)):
            index.add(filter, None)
    except FilterError:
        # A later version's syntax. The reader's own broker filters the page anyway.
        return None
    return index
