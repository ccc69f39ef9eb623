"""Finding brokers on the local network, by DNS-SD over mDNS (RFC 6763, RFC 6762).

Anybody there can announce anything. So what is found is only an address to try, and is trusted no
more than one that was typed.
"""

import contextlib
import ipaddress
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from contrada.errors import ConnectError, InputError
from contrada.operations.ports import is_this_host
from contrada.protocol.address import Address

if TYPE_CHECKING:
    from zeroconf import Zeroconf

_SERVICE = "_contrada._tcp.local."
_SEARCH_SECONDS = 3.0
# A responder may delay its answer by 120 ms, and another cluster's may be on its way.
_STRAGGLER_SECONDS = 0.5
_MOST_FOUND = 1000
_TYPE_PTR, _CLASS_IN = 12, 1


class Found(NamedTuple):
    cluster: str
    broker: str
    address: Address


class Browser:
    """Who is announced at the moment."""

    def __init__(self, zeroconf: "Zeroconf") -> None:
        self._zeroconf, self._asked_at = zeroconf, time.monotonic()
        self._found: dict[str, Found] = {}
        self._has_found = threading.Event()

    def found(self) -> list[Found]:
        """It also asks again now and then, as a broker that has come within reach says nothing."""
        from zeroconf import DNSOutgoing, DNSQuestion  # type: ignore[attr-defined]

        if time.monotonic() > self._asked_at + _SEARCH_SECONDS:
            self._asked_at, query = time.monotonic(), DNSOutgoing(0)
            query.add_question(DNSQuestion(_SERVICE, _TYPE_PTR, _CLASS_IN))
            self._zeroconf.send(query)
        return sorted(self._found.copy().values())

    def search(self, cluster: str | None) -> list[Found]:
        """Wait for the brokers of that cluster, or of the only one. There may be none."""
        deadline = time.monotonic() + _SEARCH_SECONDS
        while self._has_found.wait(deadline - time.monotonic()) and time.monotonic() < deadline:
            self._has_found.clear()
            if any(cluster in (None, each.cluster) for each in self.found()):
                time.sleep(0 if cluster else _STRAGGLER_SECONDS)
                break
        found = [each for each in self.found() if cluster in (None, each.cluster)]
        if len(clusters := {each.cluster: each.address for each in found}) > 1:
            listed = ", ".join(f"{name!r} at {address}" for name, address in clusters.items())
            raise InputError(f"this network has several clusters, so name one: {listed}")
        return found

    def _on_change(self, zeroconf: "Zeroconf", name: str, state_change: object, **_: str) -> None:
        from zeroconf import ServiceStateChange

        if state_change is ServiceStateChange.Removed:
            self._found.pop(name, None)
        elif len(self._found) < _MOST_FOUND and (info := zeroconf.get_service_info(_SERVICE, name)):
            cluster, broker, address = map(info.decoded_properties.get, Found._fields)
            with contextlib.suppress(InputError):
                if cluster and broker and address:
                    self._found[name] = Found(cluster, broker, Address.parse(address))
                    self._has_found.set()


@contextlib.contextmanager
def browsing() -> Iterator[Browser]:
    with _responder(None) as zeroconf:
        from zeroconf import ServiceBrowser

        browser = Browser(zeroconf)
        with ServiceBrowser(zeroconf, _SERVICE, handlers=[browser._on_change]):
            yield browser


@contextlib.contextmanager
def announcing(broker: Found) -> Iterator[None]:
    """Only on the network of its address, if that is this host's own."""
    try:
        host = socket.gethostbyname(broker.address.host)
    except OSError:
        raise InputError(
            f"discovery needs an IPv4 address, and {broker.address} has none"
        ) from None
    with _responder(host) as zeroconf:
        from zeroconf import ServiceInfo

        # A label has 63 bytes and no dot. With a random one, there is no rival to probe for.
        label = f"contrada-{secrets.token_hex(8)}"
        info = ServiceInfo(
            _SERVICE,
            f"{label}.{_SERVICE}",
            broker.address.port,
            properties=dict(zip(Found._fields, map(str, broker), strict=True)),
            server=f"{label}.local.",
            parsed_addresses=[host],
        )
        zeroconf.register_service(info, cooperating_responders=True)
        yield


def discover_urls() -> list[str]:
    """For a client: the brokers of the only cluster on this network."""
    with browsing() as browser:
        if found := browser.search(None):
            return [each.address.url for each in found]
    raise ConnectError(nobody_answers(None))


def nobody_answers(cluster: str | None) -> str:
    whose = f"no broker of cluster {cluster}" if cluster else "no broker"
    return f"{whose} is announced on this network: start one with --discover"


def own_host() -> str:
    """This host's first address beyond loopback."""
    from ifaddr import get_adapters

    hosts = (str(ip.ip) for adapter in get_adapters() for ip in adapter.ips if ip.is_IPv4)
    return next((each for each in hosts if not ipaddress.ip_address(each).is_loopback), "127.0.0.1")


@contextlib.contextmanager
def _responder(host: str | None) -> Iterator["Zeroconf"]:
    try:
        from zeroconf import InterfaceChoice, Zeroconf
    except ImportError:
        raise InputError("discovery needs the extra: pip install 'contrada[discover]'") from None
    interfaces = [host] if host and is_this_host(host) else InterfaceChoice.All
    with Zeroconf(interfaces) as zeroconf:
        yield zeroconf
