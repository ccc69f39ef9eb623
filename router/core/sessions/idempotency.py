"""Dropping, at the origin, the events whose id was given to an earlier one. See `given_ids.py`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from contrada.covering.reserved import GIVEN_ID, GROUP, TOKEN
from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import Publish
from contrada.protocol.given_ids import RecentTokens, token_for
from contrada.protocol.limits import MAX_NAME_LENGTH
from contrada.router.core.context import Context
from contrada.router.core.streams.writer import Writer

_MOST_REMEMBERED = 100_000


def check_ids(batch: Batch) -> None:
    """Raise ProtocolError unless they are as a client may send them."""
    if TOKEN in batch.contents.names or GROUP in batch.contents.names:
        raise ProtocolError(f"an event with an id has no {TOKEN}, and is in no transaction")
    for id in batch.column(GIVEN_ID):
        if id is not None and not (type(id) is str and len(id) <= MAX_NAME_LENGTH):
            raise ProtocolError(f"an event's id is text of at most {MAX_NAME_LENGTH} characters")


class Idempotency:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._recent = RecentTokens[tuple[str, int]](_MOST_REMEMBERED)

    def new_parts(self, user: str, frame: Publish, writer: Writer) -> Iterator[Publish]:
        """Each run of events that are no repeats, with their tokens and their own numbers.

        A resend of the first event is no repeat: the writer knows whether that was logged.
        """
        context, (names, rows, payloads) = self._context, frame.batch.contents
        tokens = [id and token_for(user, id) for id in frame.batch.column(GIVEN_ID)]
        if not any(tokens):  # A publisher's later batches keep the name.
            yield frame
            return
        now, is_repeat = context.read_clock(), self._recent.is_repeat
        repeats = [
            bool(token) and is_repeat(token, now, (frame.publisher, frame.number + at))
            for at, token in enumerate(tokens)
        ]
        context.counters["repeats_dropped"] += sum(repeats)
        if context.is_durable:
            new = [
                each for each, repeat in zip(tokens, repeats, strict=True) if each and not repeat
            ]
            writer.gathering.outcomes.append(partial(self._on_commit, new))
        rows = [[*row, token or None] for row, token in zip(rows, tokens, strict=True)]
        batch = Batch(contents=Contents((*names, TOKEN), rows, payloads))
        for is_repeated, run in groupby(range(len(rows)), repeats.__getitem__):
            if not is_repeated:
                positions = list(run)
                yield replace(
                    frame, number=frame.number + positions[0], batch=batch.part(positions)
                )

    def _on_commit(self, tokens: list[bytes], has_worked: bool) -> None:
        for token in () if has_worked else tokens:
            self._recent.forget(token)
