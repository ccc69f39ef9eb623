"""`publish_many`: cutting a list or a table into runs, each of which takes the client's lock once.

pandas and pyarrow are never imported. A program that holds one of their tables has done that.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from contrada.client.core.typed import Publishable
from contrada.client.driving.driver import Driver
from contrada.errors import BufferFullError, EventError, InputError, RefusedError
from contrada.protocol.limits import MAX_NESTING

_RUN_LENGTH = 512
# Each slice of a table is costly, so one serves many runs.
_PART_LENGTH = 32 * _RUN_LENGTH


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
        frame = _with_index(events)
        parts = (frame.iloc[at : at + _PART_LENGTH] for at in range(0, len(frame), _PART_LENGTH))
        return _runs_of_parts((len(part), part.items()) for part in parts)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(
        events, arrow.Table | arrow.RecordBatch
    ):
        _check_distinct(names := events.schema.names)
        parts = (events.slice(at, _PART_LENGTH) for at in range(0, len(events), _PART_LENGTH))
        return _runs_of_parts((len(part), zip(names, part.columns, strict=True)) for part in parts)
    if hasattr(kind := type(events), "columns"):
        raise InputError(
            f"publish_many takes a pandas or Arrow table, not a {kind.__module__}.{kind.__name__}: "
            "convert it, as with to_arrow()"
        )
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


def _runs_of_parts(parts: Iterable[tuple[int, Iterable[tuple[Any, Any]]]]) -> Iterator[Any]:
    """Each part of a table is its length, and its columns with their names."""
    for length, named in parts:
        columns = {name: _values(name, column) for name, column in named}
        rows = zip(*columns.values(), strict=True) if columns else [()] * length
        yield from _runs_of([dict(zip(columns, row)) for row in rows])  # noqa: B905


def _values(name: object, column: Any) -> list[Any]:
    if not hasattr(column, "dtype"):
        return _arrow_values(name, column)
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _arrow_values(name, sys.modules["pyarrow"].array(column))
    values: list[Any] = column.tolist()
    array = sys.modules["numpy"].ndarray
    if column.dtype.kind == "O" and not {array, dict}.isdisjoint(map(type, values)):
        return [_with_lists(each, array, MAX_NESTING) for each in values]
    return values


def _arrow_values(name: object, column: Any) -> list[Any]:
    # A map would be a list of pairs. The option is slower, and pyarrow has it from version 20 on.
    options = {"maps_as_pydicts": "strict"} if "map<" in str(column.type) else {}
    try:
        values: list[Any] = column.to_pylist(**options)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise EventError(f"the column {name!r} cannot be read: {error}") from None
    return values


def _with_lists(value: Any, array: Any, depth: int) -> Any:
    """A list that pandas has read from Arrow or Parquet is a numpy array, at any depth."""
    if depth and type(value) is array and value.ndim:
        return [_with_lists(each, array, depth - 1) for each in value]
    if depth and type(value) is dict:
        return {key: _with_lists(each, array, depth - 1) for key, each in value.items()}
    return value
