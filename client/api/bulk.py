"""`publish_many`: cutting a list or a table into runs, each of which takes the client's lock once.

pandas and pyarrow are never imported. A program that holds one of their tables has done that.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from contrada.client.core.typed import Publishable
from contrada.client.driving.driver import Driver
from contrada.errors import BufferFullError, EventError, InputError, RefusedError

_RUN_LENGTH = 512


class Table(Protocol):
    """A pandas DataFrame, or an Arrow Table or RecordBatch."""

    @property
    def columns(self) -> Any: ...


class Bulk:
    """Iterating publishes all that can take the shortcut, and yields each other event.

    The caller must `publish` that one before it goes on. None is a chance to let other tasks run.
    """

    def __init__(self, driver: Driver, events: Any, priority: int, is_plain: bool) -> None:
        self.count = 0
        self._driver = driver
        self._runs = _runs_of(events)
        self._priority = priority
        self._is_plain = is_plain

    def __iter__(self) -> Iterator[tuple[Publishable] | None]:
        for run in self._runs:
            done = 0
            while done < len(run):
                may_run = self._is_plain and len(run) > 1
                taken = may_run and self._driver.publish_run(run[done:], self._priority)
                yield None if taken else (run[done],)
                done += taken or 1
                self.count += taken or 1

    def __enter__(self) -> "Bulk":
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        if self.count and isinstance(failure, EventError | BufferFullError | RefusedError):
            # One refusal may be raised to several callers.
            notes = getattr(failure, "__notes__", [])
            failure.__notes__ = [each for each in notes if not each.startswith("publish_many")]
            failure.add_note(f"publish_many had queued {self.count:,} events, and queued no more")


def _runs_of(events: Any) -> Iterator[Sequence[Any]]:
    if type(events) in (list, tuple):
        return (events[at : at + _RUN_LENGTH] for at in range(0, len(events), _RUN_LENGTH))
    if (pandas := sys.modules.get("pandas")) and isinstance(events, pandas.DataFrame):
        return _runs_of_frame(_with_index(events))
    if (arrow := sys.modules.get("pyarrow")) and isinstance(
        events, arrow.Table | arrow.RecordBatch
    ):
        _check_distinct(events.schema.names)
        starts = range(0, events.num_rows, _RUN_LENGTH)
        return (events.slice(at, _RUN_LENGTH).to_pylist() for at in starts)
    if isinstance(events, Mapping | str | bytes) or not isinstance(events, Iterable):
        raise InputError(
            f"publish_many takes several events or a table, not a {type(events).__name__}: "
            "use publish for one event"
        )
    # Its next event may be slow to come, or be the last one changed. So none waits for another.
    return ([event] for event in events)


def _with_index(frame: Any) -> Any:
    """The index becomes columns, unless it only numbers the rows."""
    names = list(frame.index.names)
    _check_distinct([*frame.columns, *(name for name in names if name is not None)], frame)
    if None not in names:
        return frame.reset_index()
    if len(names) > 1 or not (frame.empty or frame.index.dtype.kind in "iu"):
        raise EventError(
            "the table's index has no name: give it one with rename_axis(), or leave it out with "
            "reset_index(drop=True)"
        )
    return frame


def _check_distinct(names: list[Any], frame: object = None) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        where = "columns" if frame is None else "columns or levels of its index"
        raise EventError(f"the table has two {where} named {repeated[0]!r}: rename or drop one")


def _runs_of_frame(frame: Any) -> Iterator[Sequence[Any]]:
    # Each slice of a frame is costly, so one serves many runs.
    names, step = frame.columns.tolist(), 32 * _RUN_LENGTH
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        columns = [_values(column) for _, column in part.items()]
        rows = zip(*columns, strict=True) if names else [()] * len(part)
        yield from _runs_of([dict(zip(names, row)) for row in rows])  # noqa: B905


def _values(column: Any) -> list[Any]:
    """A list that was read from Arrow or Parquet is in its cell as a numpy array."""
    values: list[Any] = column.tolist()
    array = sys.modules["numpy"].ndarray
    if column.dtype.kind == "O" and array in set(map(type, values)):
        return [list(each) if type(each) is array else each for each in values]
    return values
