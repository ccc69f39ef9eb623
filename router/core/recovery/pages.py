"""An origin's answers to fetches.

A subscription to current state first reads the retained values from before its start, by their
times. An empty page then gives its place in the log, so the two meet with no hole and no overlap.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import count, groupby

from contrada.covering.algebra.conjunction import Conjunction
from contrada.covering.filter import EVERYTHING, parse_shared
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.reserved import GROUP
from contrada.errors import FilterError
from contrada.protocol.batch import Batch
from contrada.protocol.expiry import unexpired
from contrada.protocol.frames import (
    FROM_THE_OLDEST,
    IN_STATE,
    Fetch,
    Loss,
    Page,
    Part,
    Position,
    Quenched,
    Stamp,
)
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import NORMAL, priority_of
from contrada.router.core.context import Context
from contrada.router.core.effects import Load
from contrada.router.core.logs.claims import Claims
from contrada.router.core.logs.log import ENTRY_OVERHEAD, Entry, Floor, Log, Value
from contrada.router.core.logs.quenched import QuenchLog
from contrada.router.core.logs.retained import Retained
from contrada.router.core.logs.value_index import SLICE
from contrada.router.core.recovery.pacing import Pacing
from contrada.router.core.routing.membership import Membership
from contrada.router.core.turns import Steps

PAGE_SIZE = 256 * 1024
SCAN_SIZE = 1 * MIB
"""A page ends once this much of the log has been read, however little of it matched."""

_COMMIT_SECONDS = 0.005


@dataclass(slots=True)
class _Scan:
    """A page of the log in the making."""

    fetch: Fetch
    """Its position moves on with each step."""
    ends_state: bool = False
    """It only gives a reader of retained values its place, and so reads nothing."""
    losses: list[Loss] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    notices: list[Entry] = field(default_factory=list)
    size: int = 0
    scanned: int = 0
    step_end: int = 0
    """What `scanned` may reach in this step."""


class Pages:
    answer: Callable[[Page], None]
    quench_log: QuenchLog

    def __init__(
        self,
        context: Context,
        logs: list[Log],
        retained: Retained,
        claims: Claims,
        membership: Membership,
        pacing: Pacing,
    ) -> None:
        self._context = context
        self._logs = logs
        self._retained = retained
        self._claims = claims
        self._membership = membership
        self._pacing = pacing
        self._loading: dict[int, _Scan] = {}
        self._numbers = count()

    def fetch(self, fetch: Fetch) -> None:
        fetch = replace(fetch, since_microseconds=self._start_of(fetch), reading=0)
        self.quench_log.when_settled(lambda: self._read(fetch))

    def _start_of(self, fetch: Fetch) -> int:
        """When its reader began, by a clock that may have been stepped since."""
        clock, since = self._context.clock, fetch.since_microseconds
        if fetch.reading:
            # The time that we were down may have been a step, and so is not trusted if it need not.
            downtime = clock.downtime_since(fetch.running_epoch) if fetch.was_running else 0
            since = clock.before(fetch.reading, fetch.reading - since + downtime)
        if not fetch.was_running:
            return since
        # All that later runs have logged came after its start, whatever their clocks said.
        if (log := self._log(fetch)).spans(fetch.running_epoch):
            return min(since, clock.end_of(fetch.running_epoch))
        return min(since, log.history.born_microseconds)

    def _read(self, fetch: Fetch) -> None:
        if fetch.position and fetch.position.epoch == IN_STATE:
            self._context.turns.run(self._read_state(fetch, fetch.position.sequence))
        else:
            self._pacing.begin(self._log(fetch), partial(self._step, _Scan(fetch)))

    def loaded(self, request: int, floor: Floor, entries: list[Entry]) -> None:
        scan = self._loading.pop(request)
        (log := self._log(scan.fetch)).floor = floor
        end = entries[-1].end if entries else log.head
        self._context.turns.run(self._scan(scan, entries, end))

    # The log

    def _step(self, scan: _Scan, size: int) -> None:
        scan.step_end = min(scan.scanned + size, SCAN_SIZE)
        self.quench_log.when_settled(lambda: self._context.turns.run(self._read_log(scan)))

    def _read_log(self, scan: _Scan) -> Steps:
        log = self._log(scan.fetch)
        sequence, since, _ = self._locate(scan.fetch)
        if log.holds(sequence, since):
            yield from self._scan(scan, log.entries_from(sequence, since), log.head)
        else:
            self._loading[number := next(self._numbers)] = scan
            size = max(1, scan.step_end - scan.scanned)
            load = Load(number, sequence, since, priority_of(log.stream), size)
            self._context.effects.append(load)

    def _locate(self, fetch: Fetch) -> tuple[int, int, list[Loss]]:
        """The number and the time to read from, and what is missing there."""
        floor = (log := self._log(fetch)).floor
        if fetch.position:
            since = 0
            sequence, losses = log.follow(fetch.position)
            expired = sequence < floor.sequence
        else:
            sequence, since, losses = 0, fetch.since_microseconds, []
            if self._follows_lost_log(fetch):
                losses.append(Loss(0, None, "restarted"))
            expired = floor.sequence > 0 and since <= floor.microseconds
        if expired:
            losses.append(Loss(sequence, floor.sequence, "expired"))
        return sequence, since, losses

    def _follows_lost_log(self, fetch: Fetch) -> bool:
        """Whether an earlier log may have held events from after the reader's start."""
        log, since = self._log(fetch), fetch.since_microseconds
        if since == FROM_THE_OLDEST or log.spans(fetch.running_epoch):
            return False
        if fetch.was_running:
            return True
        if since >= log.history.born_microseconds:
            return False
        if fetch.running_epoch or log.was_restored or self._membership.own.lost_log:
            return True
        if fetch.first_epoch:
            return not log.spans(fetch.first_epoch)
        # With no witness, a log in memory cannot tell a first start from a restart.
        return not log.history.durable

    def _scan(self, scan: _Scan, entries: Iterable[Entry], end: int) -> Steps:
        """`end` is where this step ends if it takes in all of `entries`."""
        fetch = scan.fetch
        log, (sequence, _, losses) = self._log(fetch), self._locate(fetch)
        if losses and scan.scanned:
            # The log has dropped what came next. That belongs at the top of another page.
            self._send_scanned(scan, sequence, False)
            return
        scan.losses += losses
        if scan.ends_state and self._retained.has_evicted[priority_of(log.stream)]:
            scan.losses.append(Loss(0, None, "evicted"))
        for entry in entries:
            if scan.size >= PAGE_SIZE or scan.scanned >= scan.step_end:
                end = entry.stamp.sequence
                break
            scan.scanned += entry.size
            if entry.is_notice:
                scan.notices.append(entry)
                scan.size += entry.size
            elif part := (yield from self._part(fetch, entry, sequence - entry.stamp.sequence)):
                scan.parts.append(part)
                scan.size += len(part.body) + ENTRY_OVERHEAD
        if scan.ends_state or end == log.head:
            self._send_scanned(scan, end, not scan.ends_state)
            return
        self._pacing.note_step(log)
        # A reader here has no round trip to save, and its page is matched all at once.
        if (scan.parts and not fetch.path) or scan.size >= PAGE_SIZE or scan.scanned >= SCAN_SIZE:
            self._send_scanned(scan, end, False)
        else:
            scan.fetch = replace(fetch, position=Position(log.epoch, end))
            self._pacing.go_on(log, partial(self._step, scan))

    def _send_scanned(self, scan: _Scan, end: int, is_fence: bool) -> None:
        log = self._log(scan.fetch)
        head = end if is_fence and priority_of(log.stream) == NORMAL else None
        place, quenched = Position(log.epoch, end), self.quench_log.read(scan.notices, head)
        self._send(scan.fetch, scan.losses, scan.parts, place, is_fence, quenched)

    def _part(self, fetch: Fetch, entry: Entry, skipped: int) -> Generator[None, None, Part | None]:
        if fetch.filters is None and skipped <= 0 and not entry.stamp.sent_microseconds:
            return Part(entry.stamp, None, entry.rows, entry.body)
        batch = Batch(entry.body)
        # A cursor stops inside a transaction only after all of it that was wanted at the time.
        if skipped > 0 and all(batch.column(GROUP)):
            return None
        selected = yield from self._select(fetch, entry.stamp, batch)
        positions = [each for each in selected if each >= skipped]
        if not positions:
            return None
        offsets = None if len(positions) == entry.rows else positions
        return Part(entry.stamp, offsets, len(positions), batch.part(positions).body)

    # Retained values

    def _read_state(self, fetch: Fetch, start: int) -> Steps:
        log, until = self._log(fetch), fetch.since_microseconds
        if log.uncommitted_since and log.uncommitted_since < until:
            self._context.after(_COMMIT_SECONDS, lambda: self._read(fetch))
            return
        wanted: list[Value] = []
        size = scanned = examined = 0
        boxes = _boxes(fetch.filters)
        values = self._retained.candidates(priority_of(log.stream), boxes, start, until)
        if values is None:
            # An empty page, so that other work goes on before its reader asks again.
            until = start
        for stamp, together in groupby(values or (), lambda value: value.stamp):
            if size >= PAGE_SIZE or scanned >= SCAN_SIZE or examined >= SLICE:
                until = stamp.microseconds
                break
            for value in together:
                scanned, examined = scanned + len(value.body), examined + 1
                if value.body and (yield from self._select(fetch, stamp, Batch(value.body))):
                    wanted.append(value)
                    size += len(value.body) + ENTRY_OVERHEAD
        if values is not None and not examined:
            changes = replace(fetch, position=None, since_microseconds=max(start, until))
            yield from self._read_log(_Scan(changes, ends_state=True))
            return

        def send() -> None:
            newest = groupby(filter(self._retained.__contains__, wanted), lambda each: each.stamp)
            parts = [_joined(list(together)) for _, together in newest]
            self._send(fetch, [], parts, Position(IN_STATE, until), False)

        # A survey may end amid other work, as when a link is lost, and delivering is a job.
        self._claims.settle(wanted, lambda: self._context.after(0, send))

    # Both

    def _select(
        self, fetch: Fetch, stamp: Stamp, batch: Batch
    ) -> Generator[None, None, Sequence[int]]:
        names, rows, _ = batch.contents
        index = None if fetch.filters is None else _index(tuple(fetch.filters))
        matching: Sequence[int] = range(len(rows))
        if index is not None:
            matching = yield from index.select_within(self._context.turns.budget, names, rows)
        if not stamp.sent_microseconds:
            return matching
        age = self._context.age_of(stamp.microseconds)
        good = sorted(set(unexpired(batch, stamp.sent_microseconds + age)).intersection(matching))
        self._context.counters["events_expired"] += len(matching) - len(good)
        return good

    def _send(
        self,
        fetch: Fetch,
        losses: list[Loss],
        parts: list[Part],
        end: Position,
        is_fence: bool,
        quenched: Iterable[Quenched] = (),
    ) -> None:
        page = Page(fetch.request, fetch.path, fetch.stream, losses, parts, end, is_fence)
        page.microseconds = page.read_at_microseconds = self._context.read_clock()
        page.quenched = list(quenched)
        for at, part in enumerate(parts):
            if part.stamp.sent_microseconds:
                age = self._context.age_of(part.stamp.microseconds)
                parts[at] = part._replace(age_microseconds=age)
        self.answer(page)

    def _log(self, fetch: Fetch) -> Log:
        return self._logs[priority_of(fetch.stream)]


def _joined(values: list[Value]) -> Part:
    """Those of one published batch, as a part of it."""
    batch = Batch.joined([Batch(value.body) for value in values])
    return Part(values[0].stamp, [value.offset for value in values], len(values), batch.body)


def _boxes(texts: list[str] | None) -> Sequence[Conjunction]:
    """Their union holds all that the filters match."""
    try:
        filters = [EVERYTHING] if texts is None else list(map(parse_shared, texts))
    except FilterError:
        filters = [EVERYTHING]
    return [box for filter in filters for box in filter._normal_form().parts]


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
