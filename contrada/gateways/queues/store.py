"""All that a queue keeps, as rows of its broker's key-value table. Each value is CBOR.

- `cursor/NAME` is one of its session's cursors.
- `events/N` is a *chunk* of the events that it has collected, and `tries/N` has the tries of each,
  or null for one that is done. A chunk is written anew once half of it is done.
- `outgoing/PRIORITY/N` has events to publish, from that number on, with their publisher's id.

Changes gather in memory, and are saved all together. So the cursor never passes an event that is
not stored, and an event is never done without the outputs of its transaction.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

import cbor2

from contrada.client.core.state import Outgoing
from contrada.gateways.queues.backlog import Backlog, Item
from contrada.protocol import cbor
from contrada.protocol.frames import Stamp
from contrada.protocol.instant import Instant
from contrada.protocol.priorities import PRIORITIES

_CHUNK_SIZE = 256 * 1024
_NUMBER = attrgetter("number")


@dataclass(eq=False, slots=True)
class _Chunk:
    number: int
    items: list[Item]


@dataclass(slots=True)
class _Sending:
    """A row of outgoing events."""

    events: list[Outgoing]
    left: int


class QueueStore:
    """It is also the `State` of the dispatcher's session."""

    def __init__(self, rows: Mapping[str, bytes]) -> None:
        self.is_new = not rows
        self._changes: dict[str, bytes | None] = {}
        self._saving: dict[str, bytes | None] = {}
        self._cursors = _under("cursor/", rows)
        self._unloaded = _under("events/", rows), _under("tries/", rows)
        self._next_chunk = max(map(int, self._unloaded[0]), default=-1) + 1
        self._chunks: dict[Item, _Chunk] = {}
        self._added: list[dict[int, Outgoing]] = [{} for _ in PRIORITIES]
        self._outgoing: list[dict[int, _Sending]] = [{} for _ in PRIORITIES]
        for priority, sending in enumerate(self._outgoing):
            own = _under(f"outgoing/{priority}/", rows)
            for first in sorted(own, key=int):
                events = list(map(Outgoing._make, cbor2.loads(own[first])))
                sending[int(first)] = _Sending(events, len(events))

    def load_events(self, backlog: Backlog, now: Instant) -> Iterator[Item]:
        """Put the stored events into the backlog, oldest first. Call this once."""
        (chunks, all_tries), self._unloaded = self._unloaded, ({}, {})
        for number in sorted(chunks, key=int):
            stamps, events = cbor2.loads(chunks.pop(number))
            stamps, chunk = list(map(Stamp._make, stamps)), _Chunk(int(number), [])
            tries = cbor.decode(all_tries[number]) if number in all_tries else [0] * len(events)
            for (id, stamp, offset, body, deadline), tried in zip(events, tries, strict=True):
                expires_at = math.inf if deadline is None else deadline - now.wall + now.steady
                item = Item(id, stamps[stamp], offset, body, expires_at, tried or 0)
                chunk.items.append(item)
                if tried is None:
                    item.is_done = True
                else:
                    self._chunks[item] = chunk
                    backlog.hold(item)
                    yield item

    # Saving

    def take_changes(self, changed: Iterable[Item], now: Instant) -> dict[str, bytes | None]:
        """The rows to save, with those of an earlier call if `on_saved` has not followed it."""
        touched: dict[_Chunk, None] = {}
        new, size = [], 0
        for item in changed:
            if chunk := self._chunks.pop(item, None) if item.is_done else self._chunks.get(item):
                touched[chunk] = None
            elif not item.is_done:
                new.append(item)
                if (size := size + item.size) >= _CHUNK_SIZE:
                    self._add_chunk(new, now)
                    new, size = [], 0
        if new:
            self._add_chunk(new, now)
        for chunk in touched:
            self._update(chunk, now)
        for priority, added in enumerate(self._added):
            if events := list(added.values()):
                self._outgoing[priority][events[0].number] = _Sending(events, len(events))
                self._changes[f"outgoing/{priority}/{events[0].number}"] = cbor.encode(events)
                added.clear()
        self._saving, self._changes = self._saving | self._changes, {}
        return self._saving

    def on_saved(self) -> None:
        self._saving = {}

    def _add_chunk(self, items: list[Item], now: Instant) -> None:
        chunk = _Chunk(self._next_chunk, items)
        self._next_chunk += 1
        self._chunks.update(dict.fromkeys(items, chunk))
        self._write_events(chunk, now)
        if any(item.tries for item in items):
            self._write_tries(chunk)

    def _update(self, chunk: _Chunk, now: Instant) -> None:
        left = [item for item in chunk.items if not item.is_done]
        if not left:
            self._changes[f"events/{chunk.number}"] = self._changes[f"tries/{chunk.number}"] = None
            return
        if 2 * sum(item.size for item in left) < sum(item.size for item in chunk.items):
            chunk.items = left
            self._write_events(chunk, now)
        self._write_tries(chunk)

    def _write_events(self, chunk: _Chunk, now: Instant) -> None:
        stamps: dict[Stamp, int] = {}
        events = [
            (
                item.id,
                stamps.setdefault(item.stamp, len(stamps)),
                item.offset,
                item.body,
                None if item.expires_at == math.inf else item.expires_at - now.steady + now.wall,
            )
            for item in chunk.items
        ]
        self._changes[f"events/{chunk.number}"] = cbor.encode([list(stamps), events])

    def _write_tries(self, chunk: _Chunk) -> None:
        tries = [None if item.is_done else item.tries for item in chunk.items]
        self._changes[f"tries/{chunk.number}"] = cbor.encode(tries)

    # For the session

    def load_cursor(self, name: str) -> bytes | None:
        return self._cursors.get(name)

    def save_cursor(self, name: str, data: bytes) -> None:
        if data != self._cursors.get(name):
            self._cursors[name] = self._changes[f"cursor/{name}"] = data

    def delete_cursor(self, name: str) -> bool:
        self._changes[f"cursor/{name}"] = None
        return self._cursors.pop(name, None) is not None

    def events(self, priority: int) -> Iterable[Outgoing]:
        stored = [event for row in self._outgoing[priority].values() for event in row.events]
        return [*stored, *self._added[priority].values()]

    def add_events(
        self, priority: int, events: list[Outgoing], cursors: Mapping[str, bytes] | None = None
    ) -> None:
        self._added[priority].update((event.number, event) for event in events)
        for cursor in (cursors or {}).items():
            self.save_cursor(*cursor)

    def remove_events(self, priority: int, first: int, last: int) -> None:
        """A row stays until all of it is logged. The broker drops what is then sent twice."""
        rows, added = self._outgoing[priority], self._added[priority]
        for number in range(first, last + 1) if added else ():
            added.pop(number, None)
        for start, row in list(rows.items()):
            if start > last:
                break
            row.left -= bisect_right(row.events, last, key=_NUMBER)
            row.left += bisect_left(row.events, first, key=_NUMBER)
            if not row.left:
                del rows[start]
                self._changes[f"outgoing/{priority}/{start}"] = None


def owner_of(queue: str) -> str:
    """Whose rows they are, among the gateways'."""
    return f"queue/{queue}"


def _under(prefix: str, rows: Mapping[str, bytes]) -> dict[str, bytes]:
    return {key.removeprefix(prefix): row for key, row in rows.items() if key.startswith(prefix)}
