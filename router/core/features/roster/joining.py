"""Letting a broker in, or letting a member dial this one.

It must be an admin, which a broker that is already in counts as. With TLS it must also show a
certificate in the name that it asks for.
"""

from typing import Any

from contrada.errors import InputError
from contrada.protocol import wire
from contrada.protocol.address import Address
from contrada.protocol.commands import JoinCluster
from contrada.protocol.frames import RETIRED, Member, Roster
from contrada.router.core.features.roster.gossip import Gossip
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client
from contrada.topology.model import MAX_BROKERS, NAME


def on_join(
    parts: Parts, gossip: Gossip, client: Client, command: JoinCluster
) -> dict[str, Any] | str:
    """The roster with the settings, or why it is refused."""
    context, member = parts.context, command.member
    if refusal := _refusal(parts, client, command):
        return refusal
    if command.epoch and not context.cluster.retirement_of(member.name):
        old = next((each for each in gossip.roster.members if each.name == member.name), None)
        version = gossip.next_version(max(member.version, old.version if old else 0))
        if member.name not in context.cluster.brokers:
            context.log("info", f"broker {member.name} joins, by {client.label}")
        joined_at = member.joined_at or version
        gossip.hear(Roster([member._replace(version=version, joined_at=joined_at)]))
    return {"roster": wire.encode(gossip.for_member())}


def _refusal(parts: Parts, client: Client, command: JoinCluster) -> str | None:
    cluster, name = parts.context.cluster, command.member.name
    known, record = cluster.brokers.get(name), parts.membership.records.get(name)
    if cluster.tls and client.connection.certified != name:
        return f"{name} needs a certificate: run contrada certs FILE --join {name}"
    if known and not known.has_joined:
        return f"the cluster file has a broker {name}: start it from the file, or pick another name"
    if cluster.retirement_of(name) == RETIRED and not command.epoch:
        return f"{name} was retired: pick another name, or run contrada retire --undo {name}"
    if name in parts.membership.tree.members and record and record.epoch != command.epoch:
        return f"a broker is running as {name}: pick another name, or wait if it has just crashed"
    if not known and len(cluster.brokers) >= MAX_BROKERS:
        return f"the cluster has {MAX_BROKERS:,} brokers, which is the most: retire some"
    return _mistake_in(command.member)


def _mistake_in(member: Member) -> str | None:
    try:
        for text in (member.address or "nowhere", *(text for _, text in member.dials)):
            Address.parse(text)
    except InputError as error:
        return str(error)
    return None if NAME.fullmatch(member.name) else f"{member.name!r} is not a name for a broker"
