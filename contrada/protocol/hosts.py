"""What the host in an address says about who can reach it."""

import ipaddress

from contrada.protocol.address import Address


def own_way_to(bound: str) -> str:
    """The host that this machine dials for a listener of its own."""
    if not is_wildcard(bound):
        return bound
    return "::1" if ":" in bound else "127.0.0.1"


def is_wildcard(host: str) -> bool:
    """Whether binding it listens on every interface."""
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False


def can_be_dialled(address: Address) -> bool:
    return address.port != 0 and not is_wildcard(address.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def canonical(host: str) -> str:
    """One spelling for each host, as far as that is known without looking it up."""
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return "127.0.0.1" if host.lower() == "localhost" else host.lower()
