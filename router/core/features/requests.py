"""Request and reply: telling a caller at once that nobody listens, so that it need not time out.

A request is an ordinary event, and its reply an event that is addressed to the caller's mailbox.
All that a broker adds is this survey. The answer is "nobody" only if routing has converged.
"""

from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import LISTENERS, Survey
from contrada.protocol.limits import MAX_EXPLAINED_SIZE
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.surveys import PATIENCE_SECONDS, Asker
from contrada.router.core.sessions.clients import Client


class Requests(Feature):
    def handlers(self) -> Handlers:
        return Handlers(
            from_client={Survey: self._from_client}, from_link={Survey: self._from_link}
        )

    def _from_client(self, client: Client, survey: Survey) -> bool:
        if survey.topic != LISTENERS or survey.versions:
            return False
        client.begin_request()
        parts, survey = self.parts, Survey(survey.request, LISTENERS, 0, survey.event)
        names, rows, _ = _subject(survey)
        # It learns nothing of events that it may not publish.
        is_advertised = client.advertisements.admit(names, rows)

        def answer(is_known: bool = False) -> None:
            self._answer(client, survey, is_known, PATIENCE_SECONDS)

        if is_advertised and parts.clients.index.select(names, rows):
            answer()
        else:
            conclude = parts.propagation.with_timeout(
                lambda: answer(is_advertised and parts.convergence.is_confirmed), answer
            )
            parts.propagation.after_in_force(lambda: parts.convergence.check(conclude))
        return True

    def _from_link(self, link: TreeLink, survey: Survey) -> bool:
        if survey.topic == LISTENERS:
            self._answer(link.connection, survey, True, None)
        return survey.topic == LISTENERS

    def _answer(self, asker: Asker, survey: Survey, is_known: bool, seconds: float | None) -> None:
        """The table answers, but for links that take events whether or not they are wanted."""
        parts, (names, rows, _) = self.parts, _subject(survey)
        others = [each for each in parts.table.interfaces if each.link.connection is not asker]
        found = (
            parts.clients.index.select(names, rows)
            or parts.grace_periods.index.select(names, rows)
            or any(each.wanted.select(names, rows) for each in others)
        )
        nobody = is_known and not found and not any(each.link.closed for each in others)
        onward = [each.link for each in others if nobody and each.takes_all_events]
        facts = {"nobody": nobody, "onward": [link.neighbour for link in onward]}
        parts.surveys.answer(asker, survey, facts, links=onward, within_seconds=seconds)


def _subject(survey: Survey) -> Contents:
    if len(survey.event) > MAX_EXPLAINED_SIZE:
        raise ProtocolError(f"a survey's event is at most {MAX_EXPLAINED_SIZE:,} bytes")
    (batch := Batch(survey.event)).check_new()
    return batch.contents
