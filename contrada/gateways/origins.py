"""Which sites' pages may reach a broker through their visitors' browsers."""

import ipaddress
from functools import lru_cache

from contrada.protocol.address import Address
from contrada.topology.model import Cluster


def is_foreign(origin: str | None, host: str | None) -> bool:
    """By the headers of those names. The scheme is left out, as a proxy may have taken TLS off."""
    return origin is not None and origin.partition("://")[2] != host


def host_refusal(cluster: Cluster, broker: str, header: str) -> str | None:
    """Any site can point its own name at this address, and so pass for the same origin.

    Raises InputError if the header names no host.
    """
    if cluster.users or cluster.tls:
        return None  # That site has no token, and this certificate is not for its name.
    entry = cluster.brokers[broker]
    own = (entry.address, entry.listen, *entry.gateways.values())
    names = {"localhost", *(address.host.lower() for address in own if address)}
    if (host := Address.parse(header).host.lower()) in names or _is_ip_address(host):
        return None
    return (
        f"with neither users nor tls, this broker does not answer to the name {host}: "
        "use its IP address, localhost, or its name in the cluster file"
    )


@lru_cache(maxsize=16)
def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
