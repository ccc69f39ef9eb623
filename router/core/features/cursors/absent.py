"""Readers whose cursors a gateway keeps, and that have no connection to say where they are."""

from collections.abc import Iterable
from typing import NamedTuple

from contrada.covering.filter import Filter
from contrada.protocol.frames import Held, Resume
from contrada.router.core.context import Context
from contrada.router.core.features.cursors.counting import Reader
from contrada.router.core.features.cursors.lag import Subject, filter_texts, pared, shown
from contrada.router.core.queries.status import timestamp


class Absent(NamedTuple):
    kind: str
    name: str | None
    client: str
    user: str
    filters: tuple[Filter, ...]
    done: Resume
    """Its age is counted back from now."""
    held: int = 0
    """The events before `done` that the gateway has stored for it."""
    left_at: float | None = None
    """By the wall clock."""


class Absentees(NamedTuple):
    total: int
    first: Iterable[Absent]
    """Those to measure. They are made only as they are needed."""
    sessions: int = 0
    """How many sessions the gateway keeps, away or not."""


def subject_of(absent: Absent, context: Context) -> Subject:
    row = {
        "kind": absent.kind,
        "name": absent.name,
        "cursor": None,
        "client": absent.client,
        "user": absent.user or None,
        "broker": context.name,
        "filter": shown(absent.filters),
        "state": "away",
        "last_seen_at": absent.left_at and timestamp(absent.left_at),
        "queued_bytes": 0,
    }
    reader = Reader(filter_texts(absent.filters), None, pared(absent.done, context.cluster))
    held = [Held(context.name, absent.held, 0)] if absent.held else []
    # No filter can tell a message's QoS, or that a group's members have done it out of turn.
    return Subject(row, reader, held=held, may_have_fewer=True)
