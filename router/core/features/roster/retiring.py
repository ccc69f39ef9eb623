"""Taking a broker out of the cluster, in two steps.

While it is *retiring* it has no clients, so its log stops growing, but it still serves that log.
Once it is *retired* it drains and stops, and the others forget it.
"""

from collections.abc import Container
from typing import Any

from contrada.protocol.client_list import CHORES
from contrada.protocol.commands import Retire
from contrada.protocol.frames import IN_SERVICE, RETIRED, RETIRING, Retirement, Roster
from contrada.router.core.features.roster.gossip import Gossip
from contrada.router.core.overlay import derived
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client
from contrada.topology.model import Cluster
from contrada.topology.shape import partitions

_WORDS = {IN_SERVICE: "is back in service", RETIRING: "is retiring", RETIRED: "is retired"}


def on_retire(
    parts: Parts, gossip: Gossip, client: Client, command: Retire
) -> dict[str, Any] | str:
    """The state that it was in, and who must first link elsewhere. Or else why it is refused."""
    context, (name, state) = parts.context, command
    before = context.cluster.retirement_of(name)
    if state not in _WORDS:
        return f"a broker cannot be {state[:20]!r}"
    if name not in context.cluster.brokers and not before:
        return f"there is no broker {name!r}"
    if state == before or (state, before) == (RETIRING, RETIRED):
        return {"was": before, "stranded": []}
    if state and (obstacle := _obstacle(context.cluster, name, parts.membership.tree.members)):
        return obstacle
    if not (stranded := _stranded(parts, name) if state == RETIRED else []):
        last = max((each.version for each in gossip.roster.retirements), default=0)
        entry = Retirement(name, gossip.next_version(last), state, client.label)
        gossip.hear(Roster(retirements=[entry]))
    return {"was": before, "stranded": stranded}


def follow(parts: Parts, before: Cluster) -> None:
    """Log each decision, and send the clients away if it is about this broker."""
    context = parts.context
    if (entries := context.cluster.roster.retirements) == before.roster.retirements:
        return
    for each in sorted(set(entries) - set(before.roster.retirements)):
        context.log("info", f"broker {each.name} {_WORDS.get(each.state)}, by {each.by}")
    for client in list(parts.clients):
        turn_away(parts, client)


def turn_away(parts: Parts, client: Client) -> None:
    """A new one has had its `Welcome`, and so knows of other brokers by now.

    An admin's commands may stay, as there may be no other broker at which to undo this.
    """
    is_chore = client.connection.is_own and client.connection.address in CHORES
    is_exempt = client.is_insider or client.is_operator or is_chore
    if parts.context.cluster.retirement_of(name := parts.context.name) and not is_exempt:
        parts.connections.dismiss(client.connection, f"broker {name} is being retired")


def _obstacle(cluster: Cluster, name: str, reached: Container[str]) -> str | None:
    """What only the cluster file can move elsewhere."""
    rest = [each for each in cluster.brokers.values() if each.name != name]
    queues = [each for each in cluster.queues.values() if each.broker == name]
    duties = [
        *(f"keeps {'webhook' if each.is_webhook else 'queue'} {each.name}" for each in queues),
        *(f"is the border to peer {peer}" for peer in cluster.peers_of(name)),
        *(f"mirrors {b.name}" for b in rest if any(each.broker == name for each in b.mirrors)),
    ]
    if duties:
        return f"{name} {' and '.join(duties)}: change that in the cluster file first"
    if all(cluster.retirement_of(each.name) for each in rest if each.name in reached):
        return f"{name} is the last broker in reach that takes clients: just stop it"
    # Members find other links by themselves, but the file's brokers never dial them.
    groups = partitions([each for each in rest if not each.has_joined], cluster.links)
    if groups[1:]:
        return f"{name} joins {groups[1][0]} to {groups[0][0]}: first add a link around it"
    return None


def _stranded(parts: Parts, name: str) -> list[str]:
    """Those whom it alone joins to the others at this moment."""
    records = parts.membership.records
    # The tree in use may still have a broker whose last link has just gone.
    ours = next(t for t in derived.trees(list(records.values())) if parts.context.name in t.members)
    rest = [records[each] for each in ours.members if each != name]
    trees = sorted(derived.trees(rest), key=lambda tree: len(tree.members))
    return [member for tree in trees[:-1] for member in tree.members]
