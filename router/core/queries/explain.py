"""What one broker would do with an event. Nothing is published."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import islice
from typing import Any, cast

from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.selection import Selection, united
from contrada.covering.mismatches import Mismatch, Miss, miss_of
from contrada.covering.query import query_text, without_needs
from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Survey
from contrada.protocol.limits import MAX_EXPLAINED_SIZE
from contrada.router.core.feature import Feature
from contrada.router.core.parts import Parts
from contrada.router.core.queries.status import interface_of, link_state
from contrada.router.core.sessions.clients import Client, Subscription

# Misses are worked out filter by filter, while events wait. This is about 50 ms of that.
_MAX_EXAMINED_TEXT = 30_000
_MAX_SKIMMED_FILTERS = 10_000
_MAX_SKIMMED_ATTRIBUTES = 32
_MAX_SKIMMED_VALUE_TEXT = 100
_MAX_LISTED = 1000
_MAX_SHOWN_TEXT = 500
_MAX_SHOWN_ITEMS = 8


def explain(parts: Parts, features: Sequence[Feature], survey: Survey) -> dict[str, Any]:
    """The links that it would cross, the subscriptions that it matches, and the nearest misses."""
    if len(survey.event) > MAX_EXPLAINED_SIZE:
        raise ProtocolError(f"explain takes an event of at most {MAX_EXPLAINED_SIZE:,} bytes")
    (batch := Batch(survey.event)).check_new()
    names, rows, _ = batch.contents
    if len(rows) != 1:
        raise ProtocolError("explain takes one event")
    event = dict(zip(names, rows[0], strict=True))
    limit = min(survey.limit, _MAX_LISTED)
    clients = [each for each in parts.clients if survey.client in ("", each.name)]
    matching = {each: None for each in parts.clients.index.match(names, rows) if each.active}
    listed = [each for each in matching if survey.client in ("", each.client.name)]
    # These attract no events, and so are in no index.
    totalled = (s for client in parts.clients for s in client.subscriptions.values() if s.totals)
    counting = {s: None for s in totalled if any(each.matches(event) for each in s.filters)}
    counted_by = [each for each in counting if survey.client in ("", each.client.name)]
    wanting = matching | counting
    missing = _near_misses(_skim(clients, wanting, event), event)
    behind, neighbours = [stream.behind for stream in parts.readers], parts.neighbours.by_name
    return {
        "advertised": any(each.advertisements.admit(names, rows) for each in parts.clients),
        "links": {name: {"state": link_state(parts, each)} for name, each in neighbours.items()},
        "onward": {
            name: interface.takes_all_events or bool(interface.wanted.select(names, rows))
            for name, each in neighbours.items()
            if (interface := interface_of(parts, each))
        },
        "matching": len(matching),
        "conflating": sum(bool(each.tag) for each in matching),
        "flooded": [
            name
            for name, each in neighbours.items()
            if (interface := interface_of(parts, each)) and interface.takes_all_events
        ],
        "needs": _needed(matching),
        "missing": sum(len(_ordinary(each)) for each in parts.clients) - len(wanting),
        "counting": len(counting),
        "counted_by": list(map(_identity, counted_by[:limit])),
        "matches": [
            {**_identity(each), "catching_up": any(each in those for those in behind)}
            for each in listed[:limit]
        ],
        "misses": [_describe_miss(*each, event) for each in missing[:limit]],
        **{name: fact for each in features for name, fact in each.explain(event).items()},
    }


def _ordinary(client: Client) -> list[Subscription]:
    """No published event is for a mailbox, and its name is its owner's secret."""
    return [each for each in client.subscriptions.values() if not each.mailbox]


def _skim(
    clients: list[Client], matching: dict[Subscription, None], event: dict[str, Any]
) -> list[list[tuple[Subscription, Filter]]]:
    """Each client's filters that miss. There may be too many to examine, so the likely go first.

    Those are the filters whose text has most of the event's values, such as `shop = 17`.
    """
    values = (
        f"{syntax.render(syntax.Attribute(name))} = {syntax.render_scalar(value)}"
        for name, value in islice(event.items(), _MAX_SKIMMED_ATTRIBUTES)
        if isinstance(value, syntax.Scalar) and len(f"{name}{value}") < _MAX_SKIMMED_VALUE_TEXT
    )
    find = re.compile("|".join(rf"{re.escape(text)}(?![\w.])" for text in values) or "^").findall

    def likeness(pair: tuple[Subscription, Filter]) -> int:
        return len(find(str(pair[1]), 0, _MAX_SHOWN_TEXT))

    clients = [client for client in clients if _ordinary(client)]
    skimmed = []
    for client in clients:
        pairs = ((s, each) for s in _ordinary(client) if s not in matching for each in s.filters)
        if first := list(islice(pairs, 1 + _MAX_SKIMMED_FILTERS // len(clients))):
            skimmed.append(sorted(first, key=likeness, reverse=True))
    return sorted(skimmed, key=lambda pairs: likeness(pairs[0]), reverse=True)


def _near_misses(
    by_client: list[list[tuple[Subscription, Filter]]], event: dict[str, Any]
) -> list[tuple[Subscription, Filter, Miss]]:
    """Nearest first. Each client gets a share of the work, so that none hides the others."""
    examined, room = [], _MAX_EXAMINED_TEXT
    for position, pairs in enumerate(by_client):
        share = max(room // (len(by_client) - position), min(room, _MAX_SHOWN_TEXT))
        for subscription, filter in pairs:
            if share <= 0 or (size := len(str(filter)) + 20) > room:
                break
            share, room = share - size, room - size
            examined.append((subscription, filter, miss_of(without_needs(filter), event)))
    nearest: dict[Subscription, tuple[Subscription, Filter, Miss]] = {}
    for each in sorted(examined, key=lambda each: each[2].distance):
        nearest.setdefault(each[0], each)
    return list(nearest.values())


def _describe_miss(
    subscription: Subscription, filter: Filter, miss: Miss, event: dict[str, Any]
) -> dict[str, Any]:
    return {
        **_identity(subscription),
        "filter": _shown(subscription, filter),
        "forbidden": not subscription.client.user.subscribe.matches(event),
        "met": miss.met,
        "unmet": len(miss.mismatches),
        "fails": list(map(_describe, miss.mismatches[:_MAX_SHOWN_ITEMS])),
    }


def _identity(subscription: Subscription) -> dict[str, Any]:
    client, filters = subscription.client, subscription.filters
    return {
        "client": client.name,
        "user": client.user.name or None,
        "filter": _shown(subscription, filters[0]) if len(filters) == 1 else None,
        "filters": len(filters),
    }


def _shown(subscription: Subscription, filter: Filter) -> str:
    return _short(query_text(subscription.totals or subscription.selection, without_needs(filter)))


def _needed(subscriptions: Iterable[Subscription]) -> list[str] | None:
    """What a link must carry of the event for these. None is all."""
    needs = reduce(
        united, (each.needs for each in subscriptions), cast(Selection | None, Selection())
    )
    return None if needs is None else needs.names()


def _describe(miss: Mismatch) -> dict[str, Any]:
    found = list(miss.found.items())[:_MAX_SHOWN_ITEMS]
    return {
        "condition": _short(miss.condition),
        "found": {_short(name): _short(v) if isinstance(v, str) else v for name, v in found},
        "notes": list(map(_short, miss.notes[:_MAX_SHOWN_ITEMS])),
    }


def _short(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN_TEXT else text[:_MAX_SHOWN_TEXT] + "..."
