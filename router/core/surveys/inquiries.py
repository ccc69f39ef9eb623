"""The surveys that any user may make: who listens to an event, and what is on offer."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.covering.tables.clipping import clip
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.advertisements import REPLIES
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import ADVERTISEMENTS, LISTENERS, Survey
from contrada.protocol.limits import MAX_EXPLAINED_SIZE, MIB
from contrada.router.core.edge.absences import Absences
from contrada.router.core.edge.certainty import TREE, Certainty
from contrada.router.core.edge.clients import Client, Clients
from contrada.router.core.routing.peers import Peers
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table
from contrada.router.core.surveys.survey import Surveys
from contrada.router.core.transport.channel import Channel

CLIENTS_TOPICS = (LISTENERS, ADVERTISEMENTS)
TOPICS = (*CLIENTS_TOPICS, TREE)
MAX_OFFERS_EXAMINED = 2000


class Inquiries:
    def __init__(
        self,
        table: Table,
        propagation: Propagation,
        clients: Clients,
        absences: Absences,
        peers: Peers,
        surveys: Surveys,
        certainty: Certainty,
    ) -> None:
        self._table = table
        self._propagation = propagation
        self._clients = clients
        self._absences = absences
        self._peers = peers
        self._surveys = surveys
        self._certainty = certainty

    def from_client(self, client: Client, survey: Survey) -> None:
        if survey.topic == ADVERTISEMENTS:
            survey = Survey(survey.request, ADVERTISEMENTS, 0, within=str(client.user.subscribe))
            self._list_offers(client.channel, survey, client.end_request)
            return
        survey = Survey(survey.request, LISTENERS, 0, survey.event)
        names, rows, _ = _subject(survey)
        # It learns nothing of events that it may not publish.
        is_offered = client.offers.admit(names, rows)

        def answer(is_known: bool = False) -> None:
            self._find_listeners(client.channel, survey, is_known, client.end_request)

        if is_offered and self._clients.index.select(names, rows):
            answer()
            return
        conclude = self._propagation.limit_wait(
            lambda: answer(is_offered and self._certainty.is_sure), answer
        )
        self._propagation.once_in_force(lambda: self._certainty.check(conclude))

    def from_link(self, asker: Channel, survey: Survey) -> None:
        if survey.topic == TREE:
            self._certainty.answer(asker, survey)
        elif survey.topic == ADVERTISEMENTS:
            self._list_offers(asker, survey, None)
        else:
            self._find_listeners(asker, survey, True, None)

    def _find_listeners(
        self, asker: Channel, survey: Survey, is_known: bool, on_done: Callable[[], None] | None
    ) -> None:
        """The table answers, but for links that take events whether or not they are wanted."""
        names, rows, _ = _subject(survey)
        links = [link for link in self._table.links if link.channel is not asker]
        found = (
            self._clients.index.select(names, rows)
            or self._absences.index.select(names, rows)
            or any(link.wanted.select(names, rows) for link in links)
        )
        nobody = is_known and not found and not any(link.closed for link in links)
        onward = [link for link in links if nobody and link.takes_all_events]
        facts = {"nobody": nobody, "onward": [link.peer for link in onward]}
        self._surveys.start(asker, survey, facts, [link.channel for link in onward], on_done)

    def _list_offers(
        self, asker: Channel, survey: Survey, on_done: Callable[[], None] | None
    ) -> None:
        try:
            within = parse_shared(survey.within)
        except FilterError as error:
            raise ProtocolError(f"a survey's within is no filter: {error}") from None
        held = (
            offer
            for client in self._clients.connected
            for offer in client.offers.by_number.values()
        )
        listed: dict[tuple[str, frozenset[str] | None], None] = {}
        size = 0
        for offer in dict.fromkeys(islice(held, MAX_OFFERS_EXAMINED)):
            if size < MIB and not _is_for_replies(offer) and (text := _shown(offer, within)):
                listed[text, offer.attributes] = None
                size += len(text) + sum(map(len, offer.attributes or ()))
        offers = [(text, None if names is None else sorted(names)) for text, names in listed]
        facts: dict[str, Any] = {"offers": offers, "more": size >= MIB or any(held)}
        self._surveys.start(asker, survey, facts, self._peers.tree_channels(), on_done)


def _shown(offer: Advertisement, within: Filter) -> str | None:
    """What it says of the events that the asker may read, if it has any."""
    if within == EVERYTHING or within.covers(offer.filter):
        return str(offer.filter)
    if not offer.overlaps(within):
        return None
    try:
        return str(
            Filter(" OR ".join(f"({text})" for text in clip(offer.filter, Advertisement(within))))
        )
    except FilterError:
        return str(within)


def _is_for_replies(offer: Advertisement) -> bool:
    """A user's permission may have been joined to it."""
    return str(offer.filter).startswith(str(REPLIES.filter))


def _subject(survey: Survey) -> Contents:
    if len(survey.event) > MAX_EXPLAINED_SIZE:
        raise ProtocolError(f"a survey's event is at most {MAX_EXPLAINED_SIZE:,} bytes")
    (batch := Batch(survey.event)).check_new()
    return batch.contents
