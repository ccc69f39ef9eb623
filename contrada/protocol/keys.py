"""The key that an event has under attributes that a user names, as in `latest_by` and `same`.

Brokers and clients must agree on it. An event that lacks one of the attributes has no key.
"""

import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from contrada.covering.language.limits import MAX_PATH_NAMES
from contrada.covering.language.selection import Selection
from contrada.covering.language.tokens import path_of
from contrada.protocol.batch import Batch


class Key:
    def __init__(self, names: Sequence[str]) -> None:
        self._paths = {name: _path(name) for name in names}
        self.attributes = {top for name, path in self._paths.items() for top in (name, path[0])}
        """Those at the top of an event that it may read."""

    def of(self, event: Mapping[str, Any]) -> Hashable | None:
        values = [self.value(event, name) for name in self._paths]
        return None if None in values else tuple(map(_hashable, values))

    def of_rows(self, batch: Batch, positions: Iterable[int] | None = None) -> list[Hashable]:
        """The key, or None, of each of these rows, or of all."""
        names, rows, _ = batch.contents
        columns = [(name, at) for at, name in enumerate(names) if name in self.attributes]
        chosen = rows if positions is None else map(rows.__getitem__, positions)
        return [self.of({name: row[at] for name, at in columns}) for row in chosen]

    def value(self, event: Mapping[str, Any], name: str) -> Any:
        """The attribute of exactly that name, or else what the name means in a filter."""
        if (value := event.get(name)) is None:
            first, *rest = self._paths[name]
            value = event.get(first)
            for step in rest:
                value = value.get(step) if isinstance(value, dict) else None
        return value

    def outside(self, selection: Selection) -> str | None:
        """One of its names that is not selected, if there is one."""
        paths = self._paths.items()
        return next((n for n, path in paths if not (selection.has(n) or selection.has(path))), None)

    def missing_from(self, event: Mapping[str, Any]) -> str:
        return next(name for name in self._paths if self.value(event, name) is None)


def key_hash(key: Hashable) -> int:
    """Short, as a key may be large. Two brokers may differ on a map's, which only costs bytes."""
    return zlib.crc32(repr(key).encode())


def _path(name: str) -> tuple[str, ...]:
    path = path_of(name)
    if isinstance(path, str):
        return (path,)
    return path if 0 < len(path) <= MAX_PATH_NAMES else (name,)


def _hashable(value: Any) -> Hashable:
    """To Python, True is 1, and lists and maps have no hash."""
    if isinstance(value, dict):
        return frozenset((name, _hashable(each)) for name, each in value.items())
    if isinstance(value, list):
        return (list, *map(_hashable, value))
    return (bool, value) if type(value) is bool else value
