"""Reading a page of a log that this broker serves, in answer to a fetch.

A page has the events after the reader's position that match its filters, and says what the log no
longer has. A reader with no position starts at a time. The page that reaches the head is a fence.

A conflated page covers a far longer stretch, and has only each key's last event (`latest.py`).
"""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from contrada.covering.filter import parse_shared
from contrada.covering.reserved import GROUP
from contrada.covering.tags import PACED, tag_for
from contrada.protocol.batch import Batch
from contrada.protocol.expiry import unexpired
from contrada.protocol.frames import (
    FROM_THE_OLDEST,
    Events,
    Fetch,
    Loss,
    Page,
    Part,
    Position,
    Stamp,
)
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import origin_of, priority_of
from contrada.protocol.trimming import trimmed_for
from contrada.router.core.context import Context
from contrada.router.core.effects import Load
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.scheduler import Matching, Signal
from contrada.router.core.storage import ENTRY_OVERHEAD, Entry, Floor
from contrada.router.core.streams.fetch_filters import index_of, needs_in
from contrada.router.core.streams.holding import Holding, OpenPage
from contrada.router.core.streams.latest import Latest
from contrada.router.core.streams.log import Log
from contrada.router.core.streams.pacing import Pacing
from contrada.router.core.streams.removals import owed_to_any

SCAN_SIZE = 1 * MIB
"""A page ends once this much of the log has been read, however little of it matched."""
_CONFLATED_SCAN_SIZE = 256 * MIB


@dataclass(slots=True)
class PageRead(Signal):
    """It is ready to be sent. `notices` are the broker's own entries in that stretch of the log."""

    page: Page
    notices: Sequence[Entry]


class RawFetch(Fetch):
    """For a part of this broker that reads its log whole, with the events that have expired."""

    __slots__ = ()


@dataclass(slots=True)
class _Scan:
    """A page in the making."""

    fetch: Fetch
    """Its position moves on with each step."""
    only_seeks: bool = False
    losses: list[Loss] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    notices: list[Entry] = field(default_factory=list)
    size: int = 0
    scanned: int = 0
    step_end: int = 0
    """What `scanned` may reach in this step."""
    latest: Latest | None = None
    """In place of `parts`, if it is conflated."""

    @property
    def most_scanned(self) -> int:
        return SCAN_SIZE if self.latest is None else _CONFLATED_SCAN_SIZE


class Pages:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        logs: dict[str, Log],
        pacing: Pacing,
        holding: Holding,
    ) -> None:
        self._context = context
        self._membership = membership
        self._logs = logs
        self._pacing = pacing
        self._holding = holding
        self._loading: dict[int, _Scan] = {}
        self._numbers = count()

    def read(self, fetch: Fetch) -> None:
        """Read a page, a step at a time. `PageRead` follows."""
        if fetch.hold and fetch.hold.cancels:
            self._holding.cancel(fetch)
            return
        scan = _Scan(self.with_exact_start(fetch))
        # With filters that cannot be read, an unwanted event could replace a wanted one.
        if fetch.conflation and fetch.filters and index_of(*fetch.filters) is not None:
            scan.latest = Latest(fetch.conflation.attributes)
        self._pacing.begin(self._logs[fetch.stream], partial(self._step, scan))

    def seek(self, fetch: Fetch, losses: list[Loss]) -> Matching:
        """Answer with an empty page, which only gives the reader its position."""
        return self._read_step(_Scan(fetch, only_seeks=True, losses=losses))

    def with_exact_start(self, fetch: Fetch) -> Fetch:
        """Work out when its reader began, by a clock that may have been stepped since."""
        clock, since = self._logs[fetch.stream].time.clock, fetch.since_microseconds
        if fetch.reading:
            # The time that we were down may have been a step, and so is not trusted if it need not.
            downtime = clock.downtime_since(fetch.running_epoch) if fetch.was_running else 0
            since = clock.before(fetch.reading, fetch.reading - since + downtime)
        if fetch.was_running:
            # All that later runs have logged came after its start, whatever their clocks said.
            history, epoch = self._logs[fetch.stream].history, fetch.running_epoch
            end = clock.end_of(epoch) if history.spans(epoch) else history.born_microseconds
            since = min(since, end)
        return replace(fetch, since_microseconds=since, reading=0)

    def select(
        self, fetch: Fetch, stamp: Stamp, batch: Batch
    ) -> Generator[None, None, Sequence[int]]:
        """The rows that match the reader's filters and have not expired."""
        names, rows, _ = batch.contents
        index = None if fetch.filters is None else index_of(*fetch.filters)
        matching: Sequence[int] = range(len(rows))
        if index is not None:
            matching = yield from index.select_within(self._context.scheduler.budget, names, rows)
        if not stamp.sent_microseconds:
            return matching
        age = self._logs[fetch.stream].time.age_of(stamp.microseconds)
        good = sorted(set(unexpired(batch, stamp.sent_microseconds + age)).intersection(matching))
        self._context.counters["events_expired"] += len(matching) - len(good)
        return good

    def trimmed(self, fetch: Fetch, batch: Batch) -> Batch:
        """Without what none of the reader's filters needs, if it has a link to cross."""
        return trimmed_for(batch, needs_in(fetch))

    def send(self, page: Page, notices: Sequence[Entry] = ()) -> None:
        """Date a finished page, and emit `PageRead`."""
        time = self._logs[page.stream].time
        page.microseconds = page.read_at_microseconds = time.read_clock()
        for at, part in enumerate(page.parts):
            if part.stamp.sent_microseconds:
                age = time.age_of(part.stamp.microseconds)
                page.parts[at] = part._replace(age_microseconds=age)
        self._context.emit(PageRead(page, notices))

    def on_loaded(self, request: int, floor: Floor, entries: list[Entry]) -> None:
        """Go on with a page whose entries had to come from the disk."""
        scan = self._loading.pop(request)
        (log := self._logs[scan.fetch.stream]).floor = floor
        # The disk may have a commit that waits for a mirror.
        entries = [each for each in entries if each.end <= log.head]
        end = entries[-1].end if entries else log.head
        self._context.scheduler.match(self._scan(scan, entries, end))

    def forget(self, request: int) -> None:
        """Give up a page whose entries cannot be loaded."""
        del self._loading[request]

    def _step(self, scan: _Scan, size: int) -> None:
        scan.step_end = min(scan.scanned + min(size, SCAN_SIZE), scan.most_scanned)
        self._context.scheduler.match(self._read_step(scan))

    def _read_step(self, scan: _Scan) -> Matching:
        log = self._logs[scan.fetch.stream]
        sequence, since, _ = self._locate(log, scan.fetch)
        if log.holds(sequence, since):
            yield from self._scan(scan, log.entries_from(sequence, since), log.head)
        else:
            self._loading[number := next(self._numbers)] = scan
            size = max(1, scan.step_end - scan.scanned)
            load = Load(number, sequence, since, priority_of(log.stream), size)
            if (origin := origin_of(log.stream)) != self._context.name:
                load.origin = origin
            self._context.effects.append(load)

    def _locate(self, log: Log, fetch: Fetch) -> tuple[int, int, list[Loss]]:
        """The number and the time to read from, and what is missing there."""
        floor = log.floor
        if fetch.position:
            since = 0
            sequence, losses = log.follow(fetch.position)
            expired = sequence < floor.sequence
        else:
            sequence, since, losses = 0, fetch.since_microseconds, []
            if self._follows_lost_log(log, fetch):
                losses.append(Loss(0, None, "restarted"))
            expired = floor.sequence > 0 and since <= floor.microseconds
        if expired:
            losses.append(Loss(sequence, floor.sequence, "expired"))
        return sequence, since, losses

    def _follows_lost_log(self, log: Log, fetch: Fetch) -> bool:
        """Whether an earlier log may have held events from after the reader's start."""
        history, since = log.history, fetch.since_microseconds
        if since == FROM_THE_OLDEST or history.spans(fetch.running_epoch):
            return False
        if fetch.was_running:
            return True
        if since >= history.born_microseconds:
            return False
        record = self._membership.records.get(origin_of(log.stream))
        if fetch.running_epoch or log.was_restored or (record and record.lost_log):
            return True
        if fetch.first_epoch:
            return not history.spans(fetch.first_epoch)
        # With no witness, a log in memory cannot tell a first start from a restart.
        return not history.durable

    def _scan(self, scan: _Scan, entries: Iterable[Entry], end: int) -> Matching:
        """`end` is where this step ends if it takes in all of `entries`."""
        fetch = scan.fetch
        sequence, _, losses = self._locate(log := self._logs[fetch.stream], fetch)
        if losses and scan.scanned:
            # The log has dropped what came next. That belongs at the top of another page.
            self._finish(scan, Position(log.epoch, sequence), False)
            return
        scan.losses[:0] = losses
        for entry in entries:
            if self._is_full(scan) or scan.scanned >= scan.step_end:
                end = entry.stamp.sequence
                break
            scan.scanned += entry.size
            if entry.is_notice and not entry.is_routed_notice:
                scan.notices.append(entry)
                scan.size += entry.size
            elif wanted := (yield from self._wanted(fetch, entry, sequence - entry.stamp.sequence)):
                _add(scan, wanted, entry)
        position = Position(log.epoch, end)
        if end == log.head and fetch.hold and scan.latest is not None and not scan.losses:
            self._hold(scan, scan.latest, log)
            return
        if scan.only_seeks or end == log.head:
            self._finish(scan, position, not scan.only_seeks)
            return
        self._pacing.note_step(log)
        # A reader here has no round trip to save, and its page is matched all at once.
        if (scan.parts and not fetch.path) or self._is_full(scan):
            self._finish(scan, position, False)
        else:
            scan.fetch = replace(fetch, position=position)
            self._pacing.go_on(log, partial(self._step, scan))

    def _is_full(self, scan: _Scan) -> bool:
        tuning = self._context.tuning
        if scan.latest is not None and scan.latest.size >= tuning.conflated_page_size:
            return True
        return scan.size >= tuning.page_size or scan.scanned >= scan.most_scanned

    def _hold(self, scan: _Scan, latest: Latest, log: Log) -> None:
        fetch = scan.fetch

        def send() -> None:
            self._finish(scan, Position(log.epoch, log.head), True)

        def send_ahead(parts: list[Part]) -> None:
            page = Page(fetch.request, fetch.path, fetch.stream, [], parts, fetch.position, False)
            self.send(replace(page, tag=PACED, was_held=True, is_ahead=True))

        filters = list(dict.fromkeys(map(parse_shared, fetch.filters or ())))
        page = OpenPage(fetch, filters, needs_in(fetch), latest, log.head, send, send_ahead)
        self._holding.hold(page)

    def _finish(self, scan: _Scan, end: Position, is_fence: bool) -> None:
        fetch = scan.fetch
        page = Page(fetch.request, fetch.path, fetch.stream, scan.losses, scan.parts, end, is_fence)
        if scan.latest is not None:
            page.parts, page.spared_bytes = scan.latest.parts(), scan.latest.spared_bytes
        if fetch.conflation:
            page.tag, page.was_held = tag_for(fetch.conflation.interval_seconds), bool(fetch.hold)
        self.send(page, scan.notices)

    def _wanted(
        self, fetch: Fetch, entry: Entry, skipped: int
    ) -> Generator[None, None, Events | None]:
        if entry.is_notice and not fetch.removals:
            return None
        is_unfiltered = fetch.filters is None and not entry.stamp.sent_microseconds
        if (is_unfiltered or isinstance(fetch, RawFetch)) and skipped <= 0:
            return Events(entry.stamp, None, Batch(entry.body))
        batch = Batch(entry.body)
        # A cursor stops inside a transaction only after all of it that was wanted at the time.
        if skipped > 0 and all(batch.column(GROUP)):
            return None
        selected: Sequence[int]
        if entry.is_notice:
            index = None if fetch.filters is None else index_of(*fetch.filters)
            selected = yield from owed_to_any(self._context.scheduler.budget, index, batch)
        else:
            selected = yield from self.select(fetch, entry.stamp, batch)
        positions = [each for each in selected if each >= skipped]
        if not positions:
            return None
        offsets = None if len(positions) == entry.rows else positions
        batch = batch.part(positions)
        return Events(
            entry.stamp, offsets, batch if entry.is_notice else self.trimmed(fetch, batch)
        )


def _add(scan: _Scan, events: Events, entry: Entry) -> None:
    if scan.latest is not None:
        scan.latest.add(events)
        return
    rows, body = len(events.offsets) if events.offsets else entry.rows, events.batch.body
    scan.parts.append(Part(entry.stamp, events.offsets, rows, body))
    scan.size += len(body) + ENTRY_OVERHEAD
