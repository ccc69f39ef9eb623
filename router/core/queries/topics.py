"""Who may make which survey, and what this broker answers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol.commands import MAX_SECONDS
from contrada.protocol.federation import NOTHING
from contrada.protocol.frames import (
    ADVERTISEMENTS,
    CLOCK,
    EXPLAIN,
    ROUTES,
    STATUS,
    WATERMARK,
    Survey,
)
from contrada.protocol.layouts import cached_reader, wire_name
from contrada.router.core.drain import DRAIN, drain_facts
from contrada.router.core.feature import Feature
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.surveys import PATIENCE_SECONDS, Asker, Facts, joined
from contrada.router.core.parts import Parts
from contrada.router.core.queries.explain import explain
from contrada.router.core.queries.routes import advertisements, routes
from contrada.router.core.queries.status import status
from contrada.router.core.routing.convergence import TREE
from contrada.router.core.sessions.clients import Client

_Commands = dict[type, list[Callable[[Any, str], Facts]]]


class Queries:
    def __init__(self, parts: Parts, features: Sequence[Feature], commands: _Commands) -> None:
        self._parts = parts
        self._features = features
        self._commands = {
            wire_name(kind): (cached_reader(kind), each) for kind, each in commands.items()
        }

    def from_client(self, client: Client, survey: Survey) -> None:
        """Only admins may ask about other clients."""
        client.begin_request()
        if survey.versions:
            raise ProtocolError("only a broker may send versions of retained keys")
        # Any user may ask these, so nothing else that it sent may travel to every broker.
        if survey.topic == ADVERTISEMENTS:
            # An advertisement may give the names and values of hidden attributes.
            within = NOTHING if client.user.visible else client.user.subscribe
            survey = Survey(survey.request, survey.topic, 0, within=str(within))
        elif survey.topic in (CLOCK, WATERMARK):
            survey = Survey(survey.request, survey.topic, survey.limit)
        elif not client.user.admin:
            reason = f"this is for admins, and user {client.user.name} is not one"
            self._parts.clients.refuse(client, survey.request, reason)
            return
        else:
            survey = replace(survey, by=client.label)
        # So that it can tell who has not answered.
        members = {"members": list(self._parts.context.cluster.brokers)}
        seconds = self._patience(survey)
        self._answer(client, survey, {} if survey.topic == ADVERTISEMENTS else members, seconds)

    def from_link(self, link: TreeLink, survey: Survey) -> None:
        """A neighbour has already checked who asks."""
        if survey.topic == TREE:
            self._parts.convergence.answer(link.connection, survey)
        else:
            self._answer(link.connection, survey, {}, None)

    def _patience(self, survey: Survey) -> float | None:
        if survey.topic in self._commands:
            command = self._commands[survey.topic][0](survey.arguments)
            return PATIENCE_SECONDS + min(max(0.0, getattr(command, "seconds", 0.0)), MAX_SECONDS)
        return PATIENCE_SECONDS if survey.topic == STATUS else None

    def _answer(
        self, asker: Asker, survey: Survey, more: dict[str, Any], seconds: float | None
    ) -> None:
        # A log that waits for its mirrors vouches for no time, as if it were out of reach.
        is_silent = survey.topic in (CLOCK, WATERMARK) and self._parts.membership.own.is_syncing
        facts = None if is_silent else joined([self._facts(survey), more], dict)
        behind = survey.topic in (DRAIN, WATERMARK)
        self._parts.surveys.answer(
            asker, survey, facts, behind_events=behind, within_seconds=seconds
        )

    def _facts(self, survey: Survey) -> Facts:
        """A topic from a later version gets none, and is still passed on."""
        parts, context = self._parts, self._parts.context
        if survey.topic in self._commands:
            read, handlers = self._commands[survey.topic]
            command = read(survey.arguments)
            return joined((handler(command, survey.by) for handler in handlers), dict)
        if survey.topic == STATUS:
            waits = (feature.before_status() for feature in self._features)
            return joined(waits, lambda _: status(parts, self._features))
        if survey.topic == ROUTES:
            return routes(parts, self._features, survey.limit)
        if survey.topic == ADVERTISEMENTS:
            return advertisements(parts, survey.within)
        if survey.topic == EXPLAIN:
            return explain(parts, self._features, survey)
        if survey.topic == DRAIN:
            return drain_facts(parts)
        if survey.topic == CLOCK:
            clock = context.stamp_time()
            earlier = context.clock.before(context.pin_time(), survey.limit)
            return {"clock": clock, "epoch": context.epoch, "earlier": earlier}
        if survey.topic == WATERMARK:
            unsent = filter(None, (log.uncommitted_since for log in parts.logs.values()))
            return {"clock": min(unsent, default=context.stamp_time())}
        return {}
