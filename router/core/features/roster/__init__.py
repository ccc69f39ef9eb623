"""Brokers that join and retire while the cluster runs.

A change to the roster is taken up as a reload, so no other part can tell a member from a broker of
the file. `contrada/topology/roster.py` says what a roster means.
"""

from typing import Any

from contrada.protocol.commands import JoinCluster, Retire
from contrada.protocol.frames import RETIRED, Done, Report, Roster, Survey
from contrada.protocol.layouts import reader, wire_name
from contrada.router.core.context import Reloaded
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.roster import joining, retiring
from contrada.router.core.features.roster.directory import Directory
from contrada.router.core.features.roster.gossip import Gossip
from contrada.router.core.inputs import Heard, Reload
from contrada.router.core.overlay.membership import LinksChanged, TreeChanged
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client, ClientJoined

_COMMANDS: dict[str, tuple[Any, Any]] = {
    wire_name(JoinCluster): (reader(JoinCluster), joining.on_join),
    wire_name(Retire): (reader(Retire), retiring.on_retire),
}


class Members(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._gossip = Gossip(parts)
        self._directory = Directory(parts)

    def handlers(self) -> Handlers:
        gossip = self._gossip
        return Handlers(
            from_client={Survey: self._on_survey},
            from_neighbour={Roster: lambda neighbour, roster: gossip.hear(roster, neighbour)},
            signals={
                Heard: lambda signal: gossip.hear(signal.roster),
                Reload: lambda signal: gossip.on_new_file(signal.cluster),
                Reloaded: self._on_reloaded,
                LinksChanged: lambda _: gossip.greet_neighbours(),
                TreeChanged: lambda _: gossip.drop_departed(),
                ClientJoined: lambda signal: self._on_client(signal.client),
            },
        )

    def status(self) -> dict[str, Any]:
        cluster = self.context.cluster
        filed = (cluster.as_filed or cluster).brokers
        return {
            "joined": self.context.broker.has_joined,
            "retiring": bool(cluster.retirement_of(self.context.name)),
            "retired_but_in_file": [n for n in filed if cluster.retirement_of(n) == RETIRED],
        }

    def _on_survey(self, client: Client, survey: Survey) -> bool:
        """Unlike other commands, these are decided by one broker, and spread by gossip."""
        if survey.topic not in _COMMANDS or not client.user.admin:
            return False
        client.begin_request()
        read, handle = _COMMANDS[survey.topic]
        match handle(self.parts, self._gossip, client, read(survey.arguments)):
            case str(refusal):
                self.parts.clients.refuse(client, survey.request, refusal)
            case facts:
                client.send(Report(survey.request, self.context.name, facts))
                client.send(Done(survey.request))
        return True

    def _on_reloaded(self, signal: Reloaded) -> None:
        self._directory.update()
        retiring.follow(self.parts, signal.before)

    def _on_client(self, client: Client) -> None:
        self._directory.tell(client)
        retiring.turn_away(self.parts, client)
