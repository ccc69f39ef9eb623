"""Asking one broker of a cluster to let this one in."""

import ssl

from contrada.client.api.asynchronous import connect
from contrada.errors import ConnectError
from contrada.protocol.address import Address
from contrada.protocol.commands import JoinCluster
from contrada.protocol.frames import Member, Roster
from contrada.router.server.roster_file import decode_roster


async def ask_to_join(
    address: Address,
    member: Member,
    *,
    epoch: int,
    cluster: str | None,
    tls: ssl.SSLContext | None,
    token: str,
) -> tuple[str, Roster]:
    """That broker's name and roster. With an `epoch`, it takes the member in, with a link to it."""
    name = f"broker {member.name}"
    async with connect(
        address.url, name=name, tls=tls or False, token=token, learn_brokers=False
    ) as client:
        if (welcome := client._driver.session.welcome) is None:
            raise ConnectError(f"the broker at {address} has closed the connection")
        if cluster not in (None, welcome.cluster):
            raise ConnectError(f"{address} is of cluster {welcome.cluster}, not of {cluster}")
        dials = dict(member.dials) | {welcome.broker: str(address)}
        report = await client._give(JoinCluster(member._replace(dials=[*dials.items()]), epoch))
        return welcome.broker, decode_roster(report["brokers"][welcome.broker]["roster"])
