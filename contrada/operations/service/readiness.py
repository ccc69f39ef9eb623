"""Knowing when the brokers of this host have agreed on their tree, and found their mirrors."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import trio

import contrada
from contrada.client.api.connect_options import ConnectOptions
from contrada.errors import Error
from contrada.operations.service.logs import logger
from contrada.protocol.address import Address
from contrada.protocol.client_list import OPERATOR
from contrada.topology.credentials import load_credentials
from contrada.topology.model import Cluster
from contrada.topology.shape import partitions

_POLL_SECONDS = 0.05
_COMPLAIN_SECONDS = 10.0

_Judge = Callable[[Mapping[str, Any], list[str], Collection[str]], str | None]


async def wait_until_linked(cluster: Cluster, addresses: Mapping[str, Address]) -> None:
    """Wait for the links among these brokers only, since other hosts may start much later."""
    complain_at = trio.current_time() + _COMPLAIN_SECONDS
    groups = partitions([cluster.brokers[name] for name in addresses], cluster.links)
    for group in groups:
        while awaited := await _ask(cluster, addresses, group, what_is_awaited):
            if trio.current_time() >= complain_at:
                complain_at = trio.current_time() + _COMPLAIN_SECONDS
                logger.warning("waiting for %s", awaited)
            await trio.sleep(_POLL_SECONDS)
    # Copying a log may take long, or fail until a reload, which is taken up only after this.
    with trio.move_on_after(_COMPLAIN_SECONDS):
        for group in groups:
            while any(cluster.brokers[name].mirrors for name in group) and await _ask(
                cluster, addresses, group, awaited_mirror
            ):
                await trio.sleep(_POLL_SECONDS)


def as_insider(cluster: Cluster, broker: str) -> ConnectOptions:
    """How one who holds a broker's own secrets connects. The environment has no say in it."""
    tls = load_credentials(cluster.tls, broker).dialling if cluster.tls else False
    return {"name": OPERATOR, "tls": tls, "token": cluster.insider_token, "learn_brokers": False}


async def _ask(
    cluster: Cluster, addresses: Mapping[str, Address], group: list[str], judge: _Judge
) -> str | None:
    try:
        options = as_insider(cluster, group[0])
        with trio.move_on_after(_COMPLAIN_SECONDS):
            async with contrada.connect(addresses[group[0]].url, **options) as client:
                return judge((await client.status())["brokers"], group, addresses)
    except Error as error:
        return f"broker {group[0]}: {error}"
    return f"broker {group[0]}: no answer"


def what_is_awaited(
    reports: Mapping[str, Any], group: list[str], local: Collection[str]
) -> str | None:
    """Judged on one answer, since a link that was up in an earlier one may have lost its place."""
    for name in group:
        for neighbour, link in reports[name]["links"].items() if name in reports else ():
            if neighbour in local and link["state"] == "down":
                return f"the link {name} - {neighbour}: {link['last_error'] or 'not agreed yet'}"
    trees = {reports[name]["tree"] if name in reports else None for name in group}
    if None in trees or len(trees) > 1:
        return f"{', '.join(group)} to agree on the tree"
    return None


def awaited_mirror(
    reports: Mapping[str, Any], group: list[str], local: Collection[str]
) -> str | None:
    """A broker with a mirror on another host may need that one, so it is not waited for."""
    for name in group:
        if name not in reports:
            return f"broker {name}"
        mirrors = reports[name]["mirrors"]
        for mirror, facts in mirrors.items() if set(mirrors) <= set(local) else ():
            if facts["state"] != "in sync":
                return f"{mirror}, the mirror of {name}"
    return None
