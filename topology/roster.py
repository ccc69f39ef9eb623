"""The cluster as it runs: its file, plus the brokers that have joined, less those that are retired.

Every broker keeps the whole roster, and the newest version of each entry wins. So brokers agree in
whatever order they hear of changes, and two groups that meet become one.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from contrada.protocol.address import Address
from contrada.protocol.frames import RETIRED, Member, Retirement, Roster
from contrada.protocol.hosts import is_loopback
from contrada.protocol.limits import DISK_RETENTION, MEMORY_RETENTION
from contrada.topology.model import Broker, Cluster, Link
from contrada.topology.shared_settings import decode_settings

Entry = TypeVar("Entry", Member, Retirement)

# Above any that a file can give, so that the file's brokers take no short cut through a member.
_STANDBY_COST = 2e9
_MAX_DEPARTED = 5000


def news_in(theirs: Roster, ours: Roster) -> Roster:
    """What would change ours."""
    is_newer = (theirs.loaded_at, theirs.settings) > (ours.loaded_at, ours.settings)
    return Roster(
        _newer(theirs.members, ours.members),
        _newer(theirs.retirements, ours.retirements),
        *((theirs.settings, theirs.loaded_at) if is_newer and theirs.settings else ("", 0)),
    )


def with_news(ours: Roster, news: Roster) -> Roster:
    members = {each.name: each for each in (*ours.members, *news.members)}
    for each in sorted(filter(lambda m: m.has_left, members.values()), key=_age)[:-_MAX_DEPARTED]:
        del members[each.name]
    retirements = {each.name: each for each in (*ours.retirements, *news.retirements)}
    latest = news if news.settings else ours
    return Roster(
        sorted(members.values()), sorted(retirements.values()), latest.settings, latest.loaded_at
    )


def with_roster(
    cluster: Cluster, name: str, roster: Roster, lingering: Container[str] = ()
) -> Cluster:
    """The cluster as broker `name` runs it. Those `lingering` stay, as they have yet to drain."""
    base = as_filed = cluster.as_filed or cluster
    if roster == Roster():
        return as_filed
    if (own := as_filed.brokers[name]).has_joined:
        base = replace(decode_settings(roster.settings), tls=as_filed.tls)
        usual = DISK_RETENTION if own.data_dir else MEMORY_RETENTION
        own = replace(own, limits=base.limits, retention=replace(usual, **base.retention))
    members = [each for each in roster.members if each.name not in base.brokers]
    departed = {each.name for each in members if each.has_left}
    departed.update(each.name for each in roster.retirements if each.state == RETIRED)
    brokers = {**base.brokers, **{each.name: _broker_of(each) for each in members}}
    brokers = {
        key: each for key, each in brokers.items() if key not in departed or key in lingering
    }
    brokers[name] = own
    links: dict[frozenset[str], Link] = {}
    for link in (*base.links, *_links_of(members, brokers)):
        if link.dialler in brokers and link.listener in brokers:
            links.setdefault(frozenset((link.dialler, link.listener)), link)
    return replace(
        base, brokers=brokers, links=tuple(links.values()), roster=roster, as_filed=as_filed
    )


def exposure(cluster: Cluster, addresses: Iterable[Address | None]) -> str | None:
    """Why a member may not bind these. It is the rule of the cluster file."""
    for address in filter(None, addresses):
        if not (is_loopback(address.host) or cluster.insecure or (cluster.tls and cluster.users)):
            return (
                f"{address} is beyond loopback, and cluster {cluster.name} has neither TLS and "
                "users nor insecure: true"
            )
    return None


def _newer(theirs: list[Entry], ours: list[Entry]) -> list[Entry]:
    known = {each.name: each for each in ours}
    return [each for each in theirs if each.name not in known or each > known[each.name]]


def _age(member: Member) -> tuple[int, str]:
    return member.version, member.name


def _broker_of(member: Member) -> Broker:
    address = Address.parse(member.address) if member.address else None
    return Broker(member.name, address, transit=member.transit, has_joined=True)


def _links_of(members: list[Member], brokers: dict[str, Broker]) -> Iterator[Link]:
    """Juniors first, so that of two who dial each other it is the junior that does."""
    for member in sorted(members, key=lambda each: (each.joined_at, each.name), reverse=True):
        dials = [each for each in member.dials if each[0] in brokers and each[0] != member.name]
        for rank, (name, text) in enumerate(dials):
            via = None if (address := Address.parse(text)) == brokers[name].address else address
            yield Link(member.name, name, _STANDBY_COST if rank else 1.0, via)
