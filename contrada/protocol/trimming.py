"""Trimming: leaving out of events what nobody further on needs.

- A trimmed row says what it has kept (`Batch.kept`). An attribute that is not there might otherwise
  be taken for an absent one, and `x IS NULL` would match.
- So a subscription gets a trimmed row only if that has kept all that it needs. No event is lost by
  this: had its filter matched the whole event, the row would have kept what it needs.
- A link's filter may be newer than the row, and stand for an older one that it covers and that
  needs less. So it takes the row if what has been kept is enough to show that it matches.
- Reserved attributes are never trimmed.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from contrada.covering.filter import Filter
from contrada.covering.language.selection import PAYLOAD, Selection, pruned
from contrada.covering.query import matches_trimmed
from contrada.covering.reserved import MQTT, MQTT_HEAD_SIZE, PREFIX, TRIMMED
from contrada.protocol.batch import Batch, Contents, kept_name
from contrada.protocol.federation import GAP

_MAX_SELECTIONS = 16

_covers = lru_cache(maxsize=1024)(Selection.covers)


def sufficient(batch: Batch, positions: list[int], needs: Selection | None) -> list[int]:
    """Those of these rows that have all that is needed. None needs the whole event."""
    if (kept := batch.kept) is None:
        return positions
    return [at for at in positions if (has := kept[at]) is None or (needs and _covers(has, needs))]


def to_forward(
    batch: Batch, positions: list[int], filter: Filter, needs: Selection | None
) -> Iterator[tuple[int, Selection | None]]:
    """Of the rows that a link's filter seems to match, those that it does, and what to keep."""
    (names, rows, _), kept = batch.contents, batch.kept
    for at in positions:
        if not (has := kept and kept[at]) or (needs and _covers(has, needs)):
            yield at, needs
        elif matches_trimmed(filter, names, rows[at], has):
            yield at, None


def trim(batch: Batch, needs: Sequence[Selection | None]) -> Batch:
    """For a link. Each row keeps what is needed of it, which it must have. None keeps all."""
    listed = list(filter(None, dict.fromkeys(needs)))[:_MAX_SELECTIONS]
    if not listed or batch.forgets:
        return batch
    before = batch.kept or [None] * len(needs)
    kept = [new if new in listed else old for new, old in zip(needs, before, strict=True)]
    numbers = {each: number for number, each in enumerate(filter(None, dict.fromkeys(kept)))}
    names, rows, payloads = _select(batch, kept)
    for row, each in zip(rows, kept, strict=True):
        row.append(numbers[each] if each else None)
    return Batch(contents=Contents((*names, kept_name(list(numbers))), rows, payloads))


def trimmed_for(batch: Batch, needs: Selection | None) -> Batch:
    """For a page. Word of a peer's gap goes whole."""
    names, rows, _ = batch.contents
    return trim(batch, [needs] * len(rows)) if needs and GAP not in names else batch


def select(batch: Batch, selection: Selection, hides_payload: bool) -> Batch:
    """For a subscriber, who tests nothing more."""
    contents = _select(batch, [selection] * len(batch.contents.rows))
    # An MQTT message's properties become attributes, as its payload does.
    if hides_payload and MQTT in contents.names:
        at = contents.names.index(MQTT)
        for row in contents.rows:
            row[at] = row[at][:MQTT_HEAD_SIZE] if type(row[at]) is bytes else None
    return Batch(contents=contents)


def _select(batch: Batch, kept: Sequence[Selection | None]) -> Contents:
    names, rows, payloads = batch.contents
    distinct = set(kept)
    columns = [
        (at, name)
        for at, name in enumerate(names)
        if not name.startswith(TRIMMED)
        if name.startswith(PREFIX) or any(not each or name in each.tree for each in distinct)
    ]
    # For each column: where it is, and what to keep of it. An empty tree keeps nothing.
    plans: dict[Selection | None, list[tuple[int, Any]]] = {
        each: [
            (at, each.tree.get(name, {}) if each and not name.startswith(PREFIX) else None)
            for at, name in columns
        ]
        for each in distinct
    }
    cut = [
        [row[at] if tree is None else pruned(row[at], tree) for at, tree in plans[each]]
        for row, each in zip(rows, kept, strict=True)
    ]
    asked = [
        payload if not each or PAYLOAD in each.tree else None
        for payload, each in zip(payloads or (), kept, strict=False)
    ]
    has_payloads = asked.count(None) < len(asked)
    return Contents(tuple(name for _, name in columns), cut, asked if has_payloads else None)
