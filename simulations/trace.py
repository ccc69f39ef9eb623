"""A user's own events and filters, as a workload."""

import itertools
import logging
import os
import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from contrada.covering.filter import Filter
from contrada.errors import EventError, FileError, FilterError, InputError
from contrada.files.bounds import check_count, check_positive
from contrada.files.events import NumberedEvent, read_events
from contrada.files.read_options import ReadOptions
from contrada.files.spelling import suggest
from contrada.protocol.values import check_name, plain
from contrada.simulations.filter_file import read_filters
from contrada.simulations.filter_warnings import filter_warnings
from contrada.simulations.script import (
    MAX_COUNT,
    MAX_PUBLISHERS,
    MAX_SECONDS,
    Publication,
    Publisher,
    Script,
    Subscriber,
)
from contrada.simulations.synthetic import fork, spread
from contrada.topology.graph import Graph
from contrada.topology.measures import as_number

_log = logging.getLogger("contrada.simulations")
_FLAG = re.compile(
    r"(?<!\S)--(format|encoding|delimiter|decimal|header-line|missing|text)\b"
    r"( (?=['\"\d]|json|csv))?"
)


@dataclass(frozen=True)
class Trace:
    """A file of events, played to a file of filters."""

    events: str | os.PathLike[str]
    """CSV, JSON Lines or JSON."""
    filters: str | os.PathLike[str]
    _: KW_ONLY
    publishers: int = 1
    rate: float = 1000.0
    """Events per second, unless there is a `time_column`."""
    time_column: str | None = None
    speed: float = 1.0
    """How many times faster than its `time_column` the trace plays."""
    publish_at: str | None = None
    """The broker of every publisher. Otherwise they are placed at random."""
    partition_by: str | None = None
    """Each publisher owns, and advertises, a share of this attribute's values."""
    max_events: int | None = None
    subscriptions: int | None = None
    """How many of the filters to use, going round again if there are too few."""
    format: str | None = None
    """This and the rest are as `contrada pub` takes them."""
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    text_columns: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("events", "filters"):
            if not isinstance(path := getattr(self, name), str | os.PathLike):
                raise InputError(f"{name} must be the path of a file, not {path!r}")
            object.__setattr__(self, name, Path(path))
        for name in ("text_columns", "missing"):
            cells = getattr(self, name)
            object.__setattr__(self, name, (cells,) if isinstance(cells, str) else tuple(cells))
        check_count("publishers", self.publishers, 1, MAX_PUBLISHERS)
        check_positive("rate", self.rate)
        check_positive("speed", self.speed)
        for name, least in (("max_events", 1), ("subscriptions", 0), ("header_line", 1)):
            if (count := getattr(self, name)) is not None:
                check_count(name, count, least, MAX_COUNT)
        self._read_options()

    def script(self, graph: Graph, rng: random.Random) -> Script:
        """As `Workload.script`."""
        placing, subscribing = fork(rng, 2)
        brokers = sorted(graph)
        if self.publish_at is not None and self.publish_at not in graph:
            hint = suggest(str(self.publish_at), brokers)
            raise InputError(f"publish_at names no broker {self.publish_at!r}: {hint}")
        homes = spread([self.publish_at] if self.publish_at else brokers, self.publishers, placing)

        filters = read_filters(self.filters, graph)
        count = len(filters) if self.subscriptions is None else self.subscriptions
        subscribers = [
            Subscriber(broker or subscribing.choice(brokers), text)
            for _, broker, text in itertools.islice(itertools.cycle(filters), count)
        ]

        rows = self._read()
        events = [row.attributes for row in rows]
        if _log.isEnabledFor(logging.WARNING):  # A sweep's workers need not look again.
            for line, warning in filter_warnings(filters[:count], events):
                _log.warning("%s:%d: %s", self.filters, line, warning)
        owners = self._owners(rows)
        shares: list[list[dict[str, Any]]] = [[] for _ in homes]
        for owner, event in zip(owners, events, strict=True):
            shares[owner].append(event)
        publications = list(map(Publication, self._times(rows), owners, events))
        publications.sort(key=lambda publication: publication.at_seconds)
        return Script(list(map(self._publisher, homes, shares)), subscribers, publications)

    def _read_options(self) -> ReadOptions:
        try:
            return ReadOptions(
                **{each.name: getattr(self, each.name) for each in fields(ReadOptions)}
            )
        except InputError as error:
            raise InputError(_without_flags(str(error))) from None

    def _read(self) -> list[NumberedEvent]:
        source = read_events(
            self.events,
            self._read_options(),
            notify=lambda note: _log.warning(_without_flags(note)),
        )
        try:
            wanted = itertools.islice(source, self.max_events)
            rows = list(map(self._checked, at_most(MAX_COUNT, wanted, self.events)))
        except FileError as error:
            raise FileError(_without_flags(str(error))) from None
        if not rows:
            raise self._error(1, "there are no events")
        for key, column in (("time_column", self.time_column), ("partition_by", self.partition_by)):
            if column is not None and not any(column in row.attributes for row in rows):
                hint = suggest(str(column), rows[0].attributes)
                raise self._error(rows[0].line, f"{key} {column!r} names no attribute: {hint}")
        return rows

    def _checked(self, row: NumberedEvent) -> NumberedEvent:
        """The event as a client would send it. Better refused here, where it has a line."""
        event = {}
        try:
            for name, value in row.attributes.items():
                check_name(name)
                if (value := plain(value, name)) is not None:
                    event[name] = value
        except EventError as error:
            raise self._error(row.line, str(error)) from None
        return NumberedEvent(row.line, event)

    def _times(self, rows: list[NumberedEvent]) -> list[float]:
        if self.time_column is None:
            times, fix = [index / self.rate for index in range(len(rows))], "raise rate"
        else:
            moments = [self._moment(row, self.time_column) for row in rows]
            start = min(moments)
            times = [(moment - start) / self.speed for moment in moments]
            fix = f"raise speed (times 1000 if {self.time_column} is in milliseconds)"
        if (latest := max(times)) > MAX_SECONDS:
            raise self._error(
                rows[times.index(latest)].line,
                f"this event comes {latest:,.0f} s after the first, but a run lasts at most "
                f"{MAX_SECONDS:,} s: {fix}, or set max_events",
            )
        return times

    def _moment(self, row: NumberedEvent, column: str) -> float:
        value = row.attributes.get(column)
        if (seconds := as_number(value)) is not None:
            return seconds
        try:
            moment = datetime.fromisoformat(str(value))
        except ValueError:
            found = "missing" if value is None else repr(str(value)[:40])
            raise self._error(
                row.line,
                f"{column} is {found}: write seconds, or a time such as 2026-01-01T09:30:00Z",
            ) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _owners(self, rows: list[NumberedEvent]) -> list[int]:
        """Events, or else the values of `partition_by`, are dealt to the publishers in turn."""
        if self.partition_by is None:
            return [index % self.publishers for index in range(len(rows))]
        positions: dict[object, int] = {}
        owners = []
        for line, event in rows:
            if isinstance(value := event.get(self.partition_by), list | dict):
                raise self._error(
                    line, f"{self.partition_by} is a list or a map, which partition_by cannot use"
                )
            owners.append(positions.setdefault(value, len(positions)) % self.publishers)
        return owners

    def _publisher(self, broker: str, events: list[dict[str, Any]]) -> Publisher:
        attributes = frozenset(itertools.chain.from_iterable(events))
        if not events:
            return Publisher(broker, "FALSE", attributes)
        if self.partition_by is None:
            return Publisher(broker, None, attributes)
        return Publisher(broker, _advertisement(self.partition_by, events), attributes)

    def _error(self, line: int, message: str) -> FileError:
        return FileError(f"{self.events}:{line}: {message}")


def at_most(most: int, rows: Iterable[NumberedEvent], path: object) -> Iterator[NumberedEvent]:
    """Yield the rows, and raise FileError at the first that is one too many."""
    for count, row in enumerate(rows):
        if count == most:
            problem = f"a trace holds at most {most:,} events: set max_events"
            raise FileError(f"{path}:{row.line}: {problem}")
        yield row


def _advertisement(column: str, events: list[dict[str, Any]]) -> str | None:
    # Keyed by repr, since True and 1 are one key to Python but two values to a filter.
    values = {repr(event[column]): event[column] for event in events if column in event}
    name = '"' + column.replace('"', '""') + '"'
    terms = [f"{name} IN :values"] if values else []
    if any(column not in event for event in events):
        terms.append(f"{name} IS NULL")
    parameters = {"values": list(values.values())} if values else None
    try:
        return str(Filter(" OR ".join(terms), params=parameters))
    except FilterError:
        _log.warning("no filter can list a publisher's values of %s, so it advertises all", column)
        return None


def _without_flags(message: str) -> str:
    """The readers name the flags of `pub`, which here are the workload's keys."""

    def key(flag: re.Match[str]) -> str:
        name = "text_columns" if flag[1] == "text" else flag[1].replace("-", "_")
        return name + (": " if flag[2] else "")

    return _FLAG.sub(key, message)
