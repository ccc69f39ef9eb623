"""Packing the rows that subscriptions have matched into `Deliver` frames.

Clients that want the same rows share one part of the batch, and mostly one frame too, so that it is
encoded once.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from contrada.protocol.frames import Deliver, Events
from contrada.router.core.context import Context
from contrada.router.core.scheduler import Matching
from contrada.router.core.sessions.clients import Client
from contrada.router.core.transport.send_queue import SendQueue

Matches = list[tuple[int, list[int]]]
"""One client's subscriptions by number, each with the rows that it matches."""

MATCHES_PER_UNIT = 8  # Of the budget for matching.
# Keeps a delivery within a frame, however many of one client's subscriptions match.
_MAX_MATCHES_PER_FRAME = 250_000
_BYTES_PER_MATCH = 8
# Where each has only an event or so. A client then wakes its readers a few at a time, while what it
# has decoded is still in its cache, and is freed before its garbage collector has looked at it.
_SUBSCRIPTIONS_PER_SPARSE_FRAME = 48


def send_matches(
    context: Context,
    events: Events,
    by_client: dict[Client, Matches],
    source: SendQueue | None,
    since: float | None,
    end: int,
    retained: bool = False,
) -> Matching:
    """Queue each client's rows, and move its cursor to `end`. A full queue holds `source` back."""
    parts: dict[tuple[int, ...], Events] = {}
    frames: dict[tuple[int, int], Deliver] = {}
    stream, budget = events.stamp.stream, context.scheduler.budget
    rows = len(events.batch.contents.rows)
    for client, matches in by_client.items():
        pieces = _split(matches, rows) if len(matches) > 1 else [(matches, len(matches[0][1]))]
        for some, count in pieces:
            if len(some) > 1:
                frame = _pack(events, some, parts, end, retained)
            elif (key := (some[0][0], id(some[0][1]))) in frames:
                frame = frames[key]
            else:
                frame = frames[key] = _pack(events, some, parts, end, retained)
            if client.is_restricted:
                frame = replace(frame, batch=frame.batch.without_unused_names())
            client.events_delivered += count
            size = len(frame.batch.body) + count * _BYTES_PER_MATCH
            client.connection.queue_for(stream).enqueue(frame, size, source, since)
            budget.left -= 1 + count // MATCHES_PER_UNIT
            if budget.left < 0:
                yield


def _pack(
    events: Events, matches: Matches, parts: dict[tuple[int, ...], Events], end: int, retained: bool
) -> Deliver:
    targets: list[tuple[int, list[int] | None]]
    if len(matches) == 1:
        number, positions = matches[0]
        targets = [(number, None)]
    else:
        positions = sorted(set(chain.from_iterable(rows for _, rows in matches)))
        renumber = {old: new for new, old in enumerate(positions)}.__getitem__
        targets = [
            (number, None if len(rows) == len(positions) else list(map(renumber, rows)))
            for number, rows in matches
        ]
    if (part := parts.get(key := tuple(positions))) is None:
        part = parts[key] = events.part(positions)
    age = events.age_microseconds
    return Deliver(events.stamp, part.offsets, part.batch, targets, end, age, retained)


def _split(matches: Matches, rows: int) -> Iterator[tuple[Matches, int]]:
    """Pieces, each with the number of its matches."""
    counts = [len(matched) for _, matched in matches]
    total = sum(counts)
    is_sparse = total <= 2 * min(len(matches), rows)
    most = _SUBSCRIPTIONS_PER_SPARSE_FRAME if is_sparse else len(matches)
    start = count = 0
    for end, more in enumerate(counts, 1):
        count += more
        if count >= _MAX_MATCHES_PER_FRAME or end - start == most or end == len(matches):
            yield matches[start:end], count
            start, count = end, 0
