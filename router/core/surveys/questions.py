"""Who may make which survey, and what this broker answers."""

from collections.abc import Callable
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol.frames import CLOCK, EXPLAIN, ROUTES, STATUS, WATERMARK, Survey
from contrada.router.core.drain import drain_facts
from contrada.router.core.edge.clients import Client
from contrada.router.core.parts import Parts
from contrada.router.core.surveys import inquiries, reports
from contrada.router.core.surveys.explain import explain
from contrada.router.core.surveys.survey import DRAIN
from contrada.router.core.transport.channel import Channel


def from_client(parts: Parts, client: Client, survey: Survey) -> None:
    client.begin_request()
    if survey.versions:
        raise ProtocolError("a client may not make claims")
    if survey.topic in inquiries.CLIENTS_TOPICS:
        parts.inquiries.from_client(client, survey)
    elif survey.topic in (CLOCK, WATERMARK):
        # Any user may ask, so nothing else that it sent may travel to every broker.
        bare = Survey(survey.request, survey.topic, survey.limit)
        _answer(parts, client.channel, bare, client.end_request)
    elif client.user.admin:
        _answer(parts, client.channel, survey, client.end_request)
    else:
        reason = f"this is for admins, and user {client.user.name} is not one"
        parts.clients.refuse(client, survey.request, reason)


def from_link(parts: Parts, asker: Channel, survey: Survey) -> None:
    if survey.topic in inquiries.TOPICS:
        parts.inquiries.from_link(asker, survey)
    else:
        _answer(parts, asker, survey, None)


def _answer(
    parts: Parts, asker: Channel, survey: Survey, on_done: Callable[[], None] | None
) -> None:
    facts = _facts(parts, asker, survey)
    if on_done:
        # A client asks, and should learn who has not answered.
        facts["members"] = list(parts.context.cluster.brokers)
    links, claims = parts.peers.tree_channels(), parts.retained.hear(survey.versions)
    parts.surveys.start(asker, survey, facts, links, on_done, claims)


def _facts(parts: Parts, asker: Channel, survey: Survey) -> dict[str, Any]:
    """A topic from a later version gets none, and is still passed on."""
    if survey.topic == STATUS:
        return reports.status(parts)
    if survey.topic == ROUTES:
        return reports.routes(parts.peers, survey.limit)
    if survey.topic == EXPLAIN:
        return explain(parts, survey, asker)
    if survey.topic == DRAIN:
        return drain_facts(parts)
    if survey.topic == CLOCK:
        clock = parts.context.stamp_time()
        earlier = parts.context.clock.before(parts.context.pin_time(), survey.limit)
        return {"clock": clock, "epoch": parts.context.epoch, "earlier": earlier}
    if survey.topic == WATERMARK:
        unsent = filter(None, (log.uncommitted_since for log in parts.logs))
        return {"clock": min(unsent, default=parts.context.stamp_time())}
    return {}
