"""Every durable subscription's last known cursor. Each broker has the whole table, in its log.

- A row's highest `claim` wins. An older cursor can only make events come again, so a copy may lag.
- News spreads along the tree, and stops at a broker that has had it.
- When a link joins the tree, each end sends the other all its rows. So a broker that is new, or has
  no disk, soon has them too.
- A deleted row stays, with no cursor, for `limits.forget_after`.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from contrada.protocol import cbor
from contrada.protocol.frames import Claim, Resume, Stamp, Survey
from contrada.protocol.layouts import unpacked
from contrada.protocol.priorities import NORMAL
from contrada.protocol.wire import chunks
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.surveys import PATIENCE_SECONDS, Poll
from contrada.router.core.parts import Parts
from contrada.router.core.storage import Value

SPREAD = "cursors"
"""The topic of the survey that carries rows."""

_USER = "/cursors"
_ROW_OVERHEAD = 500


class Key(NamedTuple):
    user: str
    name: str
    identity: str
    """Set for one that is in a state file, as many files may have the same name."""


class Terms(NamedTuple):
    """What it subscribes to, for measuring its lag."""

    filters: list[str] | None = None
    shown: str = ""
    mailbox: str | None = None
    conflates: bool = False


class Durable(NamedTuple):
    key: Key
    claim: Claim
    saved_at: float
    """By the wall clock of `broker`."""
    broker: str
    client: str = ""
    done: Resume | None = None
    """None once it is deleted. Its age is counted back from `saved_at`."""
    is_closed: bool = True
    record: bytes = b""
    terms: Terms = Terms()


class Table:
    def __init__(self, parts: Parts, on_news: Callable[[Durable], None]) -> None:
        self.rows: dict[Key, Durable] = {}
        self._parts = parts
        self._on_news = on_news
        self._sizes: Counter[tuple[str, bool]] = Counter()
        self._writer = parts.writers[NORMAL]
        # With one time for all, the last change wins, whatever the clock has done meanwhile.
        self._stamp = Stamp(self._writer.log.stream, 0, 0, "", 0, 0, 0)
        for value in self._writer.log.history.values:
            if value.user == _USER:
                self._set(unpacked(Durable, value.body))

    def size_with(self, row: Durable) -> int:
        """What its user's rows of that kind would take, with this in place of any of its key."""
        old = self.rows.get(row.key)
        return self._sizes[_account(row)] + _size(row) - (_size(old) if old else 0)

    def put(self, row: Durable) -> bool:
        """In memory, if it is news."""
        if is_news := row.key not in self.rows or row.claim > self.rows[row.key].claim:
            self._set(row)
            self._on_news(row)
        return is_news

    def store(self, rows: list[Durable], then: Callable[[bool], None] = lambda _: None) -> None:
        self._writer.save([self._value(row, cbor.encode(row)) for row in rows], [], then)

    def merge(self, arrived: Iterable[Any]) -> list[Durable]:
        """Take other brokers' rows, and return those that were news."""
        if news := list(filter(self.put, [unpacked(Durable, each) for each in arrived])):
            self.store(news)
        return news

    def drop(self, rows: list[Durable]) -> None:
        for row in rows:
            self._sizes[_account(row)] -= _size(self.rows.pop(row.key))
        if rows:
            self._writer.save([], [self._value(row, b"") for row in rows], lambda _: None)

    def spread(
        self,
        rows: Iterable[Durable],
        then: Callable[[], None] = lambda: None,
        links: list[TreeLink] | None = None,
    ) -> None:
        """`then` is called for each frame of them, once the brokers within reach have it."""
        for some in chunks(map(cbor.encode, rows), len):
            self._parts.surveys.answer(
                Poll(lambda _: None, then),
                Survey(0, SPREAD, 0, arguments=list(some)),
                None,
                links=links,
                within_seconds=PATIENCE_SECONDS,
            )

    def on_survey(self, link: TreeLink, survey: Survey) -> None:
        news = [cbor.encode(row) for row in self.merge(survey.arguments)]
        onward = Survey(survey.request, SPREAD, 0, arguments=list(news))
        self._parts.surveys.answer(link.connection, onward, None, links=None if news else [])

    def _set(self, row: Durable) -> None:
        self._sizes[_account(row)], self.rows[row.key] = self.size_with(row), row

    def _value(self, row: Durable, body: bytes) -> Value:
        return Value(repr(tuple(row.key)), _USER, self._stamp, 0, body)


def _account(row: Durable) -> tuple[str, bool]:
    return row.key.user, bool(row.key.identity)


def _size(row: Durable) -> int:
    positions = len(row.done.cursor) + len(row.done.clocks or ()) if row.done else 0
    return _ROW_OVERHEAD + len(row.record) + sum(map(len, row.terms.filters or ())) + 50 * positions
