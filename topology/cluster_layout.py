"""Whether a cluster file's brokers fit together: their ports, directories and links."""

import itertools
from collections.abc import Mapping
from pathlib import Path

from contrada.files.yaml_document import Place, YamlDocument
from contrada.protocol.address import Address
from contrada.protocol.hosts import can_be_dialled, canonical, is_loopback, is_wildcard
from contrada.topology.cluster_variables import Variables
from contrada.topology.model import GATEWAYS, Broker, Link
from contrada.topology.shape import components, leaves_of, partitions


class Layout:
    """Notes its mistakes in `document`, but none that may only follow from an earlier one."""

    def __init__(
        self,
        document: YamlDocument,
        variables: Variables,
        brokers: Mapping[str, Broker],
        links: Mapping[Place, Link],
    ) -> None:
        self._document = document
        self._complain = document.complain
        self._variables = variables
        self._is_unreadable = variables.is_unreadable
        self._brokers = brokers
        self._placed_links = links
        self._links = list(links.values())

    def check(self) -> None:
        self._check_addresses()
        machines = self._machines()
        self._check_gateways(machines)
        self._check_data_dirs(machines)
        self._check_dialling()
        self._check_reach()

    def _check_addresses(self) -> None:
        # Brokers on different hosts may well have the same `listen`, so only `address` counts.
        owners: dict[Address, str] = {}
        for name, broker in self._brokers.items():
            if broker.address is None or broker.address.port == 0:
                continue
            address = Address(canonical(broker.address.host), broker.address.port)
            if (owner := owners.setdefault(address, name)) != name:
                self._complain(
                    ("brokers", name, "address"),
                    f"{broker.address} is also the address of {owner}: give each its own port",
                )

    def _machines(self) -> dict[str, str]:
        """A label for each broker, shared only where the file shows that they share a host."""
        hosts = {name: each.address.host for name, each in self._brokers.items() if each.address}
        is_one_host = (
            all(map(is_loopback, hosts.values()))
            and not any(link.via for link in self._links)
            and not any(place[-1:] in (("address",), ("via",)) for place in self._variables.unset)
        )
        if is_one_host:
            return dict.fromkeys(self._brokers, "localhost")
        return {name: f"host of {name}" for name in self._brokers} | {
            name: "localhost" if is_loopback(host) else canonical(host)
            for name, host in hosts.items()
        }

    def _check_gateways(self, machines: dict[str, str]) -> None:
        taken: dict[int, list[tuple[str, str, str]]] = {}
        for name, broker in self._brokers.items():
            key = "listen" if broker.listen else "address"
            bound = broker.listen or broker.address
            if bound and (broker.listen or not self._is_unreadable(("brokers", name, "listen"))):
                taken.setdefault(bound.port, []).append((name, key, canonical(bound.host)))
        for name, gateway in itertools.product(self._brokers, GATEWAYS):
            if (bound := getattr(self._brokers[name], gateway)) is None or bound.port == 0:
                continue
            host, rivals = canonical(bound.host), taken.setdefault(bound.port, [])
            for owner, key, other in rivals:
                if (
                    machines[owner] == machines[name]
                    and not self._are_apart(owner, name)
                    and (host == other or is_wildcard(host) or is_wildcard(other))
                ):
                    self._complain(
                        ("brokers", name, gateway),
                        f"{bound} is also the {key} of {owner}: give each its own port",
                    )
                    break
            rivals.append((name, gateway, host))

    def _are_apart(self, one: str, other: str) -> bool:
        """Two that listen alike can share a host only in containers, each with its own ports."""
        listen = self._brokers[one].listen
        is_alike = listen is not None and listen.port != 0 and listen == self._brokers[other].listen
        return is_alike and one != other

    def _check_data_dirs(self, machines: dict[str, str]) -> None:
        """Where the file does not show who shares a host, the log's own lock must do."""
        owners: dict[tuple[str, Path], str] = {}
        for name, broker in self._brokers.items():
            if broker.data_dir is None:
                continue
            if (owner := owners.setdefault((machines[name], broker.data_dir), name)) != name:
                self._complain(
                    ("brokers", name, "data_dir"),
                    f"{owner} is on the same host and has the same one: give each its own",
                )

    def _check_dialling(self) -> None:
        for place, link in self._placed_links.items():
            listener = self._brokers[link.listener]
            address_place = ("brokers", link.listener, "address")
            if link.via or self._is_unreadable((*place, "via")):
                if link.via and not can_be_dialled(link.via):
                    self._complain(
                        (*place, "via"), f"{link.via} cannot be dialled: give a real host and port"
                    )
            elif listener.address is None:
                if listener.listen and not self._is_unreadable(address_place):
                    self._complain(
                        place,
                        f"{link.dialler} dials {link.listener}, which has no address: give it one, "
                        f"or write [{link.listener}, {link.dialler}] so that it dials",
                    )
            elif not can_be_dialled(listener.address):
                self._complain(
                    address_place,
                    f"others cannot dial {listener.address}: give a real host and port here, and "
                    "put what to bind under listen",
                )

    def _check_reach(self) -> None:
        groups = components(self._brokers, self._links)
        # Each link that was refused may have been meant to join one group.
        refused = self._count_refused_links()
        if len(groups) == 1 and not refused:
            self._check_transit()
        if len(groups) <= 1 + refused:
            return
        main, *others = groups
        for group in others:
            self._complain(
                ("brokers", group[0]),
                f"no link joins {_some(group)} to the rest: add [{group[0]}, {main[0]}] "
                "under links",
            )

    def _check_transit(self) -> None:
        leaves = leaves_of(self._brokers.values())
        _, *others = partitions(self._brokers.values(), self._links)
        for group in others:
            crossing = (
                end
                for link in self._links
                if (link.dialler in group) != (link.listener in group)
                for end in (link.dialler, link.listener)
            )
            leaf = min((end for end in crossing if end in leaves), key=lambda end: end in group)
            stranded = _some([name for name in group if name != leaf])
            self._complain(
                ("brokers", leaf, "transit"),
                f"{leaf} carries nobody else's events, so nothing joins {stranded} to the rest: "
                f"add a link that avoids {leaf}, or remove transit: false",
            )

    def _count_refused_links(self) -> int:
        data = self._document.data
        written = data.get("links") if isinstance(data, dict) else None
        return len(written) - len(self._links) if isinstance(written, list) else 0


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
