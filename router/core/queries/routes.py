"""What one broker has forwarded on each link, and what its own clients have advertised."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.covering.query import NO_EVENTS, needs_of, without_needs
from contrada.covering.tables.clipping import clip
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.advertisements import REPLIES
from contrada.protocol.limits import MIB
from contrada.router.core.feature import Feature
from contrada.router.core.parts import Parts
from contrada.router.core.queries.status import interface_of, link_state

T = TypeVar("T")

MAX_ADVERTISEMENTS_EXAMINED = 2000
# Lists of routes are cut short, to keep a report within a frame.
_MAX_ROUTES_TEXT = 8_000_000


def routes(parts: Parts, features: Sequence[Feature], limit: int) -> dict[str, Any]:
    """For each link, the first `limit` subscriptions and advertisements that were forwarded."""
    room = _MAX_ROUTES_TEXT

    def first(entries: Iterable[T]) -> Iterator[T]:
        nonlocal room
        for entry in islice(entries, limit):
            room -= len(str(entry))
            if room < 0:
                return
            yield entry

    links = {}
    for name, neighbour in parts.neighbours.by_name.items():
        interface = interface_of(parts, neighbour)
        filters = interface.subscriptions_out.forwarded.values() if interface else ()
        advertised = interface.advertisements_out.forwarded.values() if interface else ()
        described = (
            {"filter": str(each.filter), "attributes": _names(each.attributes)}
            for each in advertised
        )
        listed = list(first(filters))
        for_totals = dict.fromkeys(each for each in listed if needs_of(each) == NO_EVENTS)
        links[name] = {
            "state": link_state(parts, neighbour),
            "subscriptions": [str(each) for each in listed if each not in for_totals],
            "subscriptions_total": len(filters) - len(for_totals),
            "for_totals": [str(without_needs(each)) for each in for_totals],
            "advertisements": list(first(described)),
            "advertisements_total": len(advertised),
        }
    more = {name: fact for each in features for name, fact in each.routes(limit).items()}
    return {"links": links, **more}


def advertisements(parts: Parts, readable: str) -> dict[str, Any]:
    """What clients here have advertised, of the events that the asker may read."""
    try:
        within = parse_shared(readable)
    except FilterError as error:
        raise ProtocolError(f"a survey's within is no filter: {error}") from None
    held = (each for client in parts.clients for each in client.advertisements.by_number.values())
    listed: dict[tuple[str, frozenset[str] | None], None] = {}
    size = 0
    for each in dict.fromkeys(islice(held, MAX_ADVERTISEMENTS_EXAMINED)):
        if size < MIB and not _is_for_replies(each) and (text := _shown(each, within)):
            listed[text, each.attributes] = None
            size += len(text) + sum(map(len, each.attributes or ()))
    entries = [(text, _names(names)) for text, names in listed]
    return {"offers": entries, "more": size >= MIB or any(held)}


def _names(attributes: frozenset[str] | None) -> list[str] | None:
    return None if attributes is None else sorted(attributes)


def _shown(advertisement: Advertisement, within: Filter) -> str | None:
    """What it says of the events that the asker may read, if it has any."""
    if within == EVERYTHING or within.covers(advertisement.filter):
        return str(advertisement.filter)
    if not advertisement.overlaps(within):
        return None
    try:
        texts = clip(advertisement.filter, Advertisement(within))
        return str(Filter(" OR ".join(f"({text})" for text in texts)))
    except FilterError:
        return str(within)


def _is_for_replies(advertisement: Advertisement) -> bool:
    """A user's permission may have been joined to it."""
    return str(advertisement.filter).startswith(str(REPLIES.filter))
