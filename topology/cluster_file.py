"""From a cluster file to a Cluster, or to a list of all its mistakes."""

import dataclasses
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from contrada.errors import FileError
from contrada.files.spelling import suggest
from contrada.files.text import read_text
from contrada.files.yaml_document import MAX_LENGTH, Place, Value, YamlDocument, describe
from contrada.protocol.address import Address
from contrada.protocol.limits import DISK_RETENTION, MEMORY_RETENTION, Limits
from contrada.topology.cluster_peers import read_peers
from contrada.topology.cluster_queues import read_queues
from contrada.topology.cluster_schema import (
    VARIABLE,
    BrokerSection,
    ClusterSection,
    LimitsSection,
    LinkSection,
    RetentionSection,
    parse_name,
    resolve_directory,
)
from contrada.topology.cluster_security import SecurityReader, digest_of
from contrada.topology.hosts import canonical, is_loopback, is_wildcard
from contrada.topology.model import Broker, Cluster, Link
from contrada.topology.shape import islands, leaves_of, partitions


def read_cluster_text(path: str | os.PathLike[str]) -> str:
    """To pass as `text`, where several loads must see one version of the file."""
    return read_text(path, MAX_LENGTH)


def load_cluster(
    path: str | os.PathLike[str], *, broker: str | None = None, text: str | None = None
) -> Cluster:
    """Read and check a cluster file. Raises FileError with every mistake, a line each.

    With `broker`, only the variables that it needs must be set. Other brokers' values that name
    an unset variable are left out.
    """
    cluster = _Loader(path, lambda name: broker in (None, name), text).load()
    if broker is not None and broker not in cluster.brokers:
        raise FileError(f"{path} has no broker {broker!r}: {suggest(broker, cluster.brokers)}")
    return cluster


def load_outline(
    path: str | os.PathLike[str],
    *,
    on_unknown_host: Callable[[str], None] = lambda message: None,
    text: str | None = None,
) -> Cluster:
    """The same, for one who does not yet know which brokers will run: none needs its variables.

    A token whose variable is unset is "". `on_unknown_host` hears of each address left out.
    """
    loader = _Loader(path, lambda name: False, text)
    cluster = loader.load()
    for message in loader.unknown_hosts():
        on_unknown_host(message)
    return cluster


class _Loader:
    def __init__(
        self, path: str | os.PathLike[str], will_run: Callable[[str], bool], text: str | None = None
    ) -> None:
        self._document = YamlDocument(path, text)
        self._complain = self._document.complain
        self._directory = Path(path).parent
        self._will_run = will_run
        self._unset: dict[Place, str] = {}

    def load(self) -> Cluster:
        data = self._expand(self._document.data, ())
        section = self._document.validate(ClusterSection, {} if data is None else data, ())
        section = section or ClusterSection()
        if not section.brokers and not self._document.has_mistake(("brokers",)):
            self._complain(("brokers",), "name at least one, as in hub: {address: 127.0.0.1:7470}")
        limits = self._settings(LimitsSection, section.limits, ("limits",))
        retention = self._settings(RetentionSection, section.retention, ("retention",))
        brokers = {
            name: self._broker(name, value, limits, retention)
            for name, value in (section.brokers or {}).items()
        }
        links = self._links(section.links or [], brokers) if brokers else {}
        self._check_addresses(brokers)
        machines = self._machines(brokers, list(links.values()))
        self._check_gateways(brokers, machines)
        self._check_data_dirs(brokers, machines)
        self._check_dialling(links, brokers)
        self._check_reach(brokers, list(links.values()))
        self._check_variables(brokers, links)
        self._check_root(section, brokers)
        queues = read_queues(self._document, section.queues or {}, brokers)
        peers = read_peers(self._document, section, brokers, self._directory)
        security = SecurityReader(self._document, self._unset)
        tls = security.certificates(section.tls, self._directory)
        users = security.users(section.users)
        security.check_file_names(brokers)
        security.check_exposure(brokers, insecure=section.insecure)
        self._document.raise_mistakes()
        return Cluster(
            section.cluster,
            brokers,
            tuple(links.values()),
            section.strategy,
            section.root,
            tls=tls,
            users=users,
            insecure=section.insecure,
            digest=digest_of(self._document.data),
            queues=queues,
            peers=peers,
        )

    def unknown_hosts(self) -> list[str]:
        return [
            f"{self._document.name}:{self._document.line(place)}: {place[-1]}: {message}"
            for place, message in self._unset.items()
            if place[-1] in ("address", "listen", "http", "mqtt", "via")
        ]

    def _expand(self, value: Value, place: Place) -> Value:
        """Fill in `${NAME}`. A key whose variable is unset is dropped, and judged later."""
        if isinstance(value, list):
            return [self._expand(item, (*place, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            expanded = {key: self._expand(item, (*place, key)) for key, item in value.items()}
            return {key: item for key, item in expanded.items() if (*place, key) not in self._unset}
        if value is None:
            return None
        is_of_user = place[:1] == ("users",)
        for name, closing in VARIABLE.findall(value):
            if not (closing and name.isidentifier()):
                shown = "it" if is_of_user else describe(value)
                self._unset[place] = f"{shown} has a bad variable: write ${{NAME}}"
                self._complain(place, self._unset[place])
            elif name not in os.environ:
                self._unset[place] = f"the environment variable {name} is not set: export it"
            elif is_of_user and not os.environ[name].strip():
                # It would shorten a token, or widen a filter such as team <> '${TEAM}'.
                self._unset[place] = f"the environment variable {name} is empty: give it a value"
        if place in self._unset:
            return value
        return VARIABLE.sub(lambda found: os.environ[found[1]], value)

    def _is_doubtful(self, place: Place) -> bool:
        return place in self._unset or self._document.has_mistake(place)

    def _settings(
        self, model: type[LimitsSection | RetentionSection], value: Value, place: Place
    ) -> dict[str, Any]:
        """Only the keys that are given, so that the rest can be inherited."""
        section = None if value is None else self._document.validate(model, value, place)
        return {key: setting for key, setting in section or () if setting is not None}

    def _broker(
        self, name: str, value: Value, limits: dict[str, Any], retention: dict[str, Any]
    ) -> Broker:
        place = ("brokers", name)
        try:
            parse_name(name)
        except ValueError as error:
            self._complain(place, str(error))
        if isinstance(value, str):
            self._complain(place, f"write {name}: {{address: {value}}}")
            return Broker(name)
        section = self._document.validate(BrokerSection, value or {}, place) or BrokerSection()
        keys = [place, (*place, "address"), (*place, "listen")]
        if not (section.address or section.listen or any(map(self._is_doubtful, keys))):
            self._complain(place, "add address: HOST:PORT, or listen: HOST:PORT if it only dials")
        own_limits = self._settings(LimitsSection, section.limits, (*place, "limits"))
        own_retention = self._settings(RetentionSection, section.retention, (*place, "retention"))
        data_dir, usual_retention = None, MEMORY_RETENTION
        if section.data_dir is not None:
            data_dir = resolve_directory(self._directory, section.data_dir)
            usual_retention = DISK_RETENTION
        return Broker(
            name,
            section.address,
            section.listen,
            Limits(**limits | own_limits),
            section.transit,
            data_dir,
            dataclasses.replace(usual_retention, **retention | own_retention),
            section.http,
            section.http_origins,
            mqtt=section.mqtt,
        )

    def _links(self, values: list[Value], brokers: dict[str, Broker]) -> dict[Place, Link]:
        links: dict[Place, Link] = {}
        seen: dict[frozenset[str], Place] = {}
        for index, value in enumerate(values):
            place = ("links", index)
            if not isinstance(value, list | dict):
                self._complain(
                    place, f"write [a, b] or {{between: [a, b], cost: 2}}, not {describe(value)}"
                )
                continue
            long_form = {"between": value} if isinstance(value, list) else value
            section = self._document.validate(LinkSection, long_form, place)
            if section is None:
                continue
            ends = frozenset(section.between)
            if unknown := sorted(ends - brokers.keys()):
                for name in unknown:
                    self._complain(place, f"there is no broker {name!r}: {suggest(name, brokers)}")
            elif len(ends) == 1:
                self._complain(place, f"{section.between[0]} is linked to itself: remove the link")
            elif ends in seen:
                self._complain(
                    place,
                    f"{' and '.join(section.between)} are also linked on line "
                    f"{self._document.line(seen[ends])}: keep one, as a link carries both ways",
                )
            else:
                seen[ends] = place
                links[place] = Link(
                    section.between[0],
                    section.between[1],
                    section.cost,
                    section.via,
                    section.heartbeat,
                    section.compression,
                )
        return links

    def _check_root(self, section: ClusterSection, brokers: dict[str, Broker]) -> None:
        if (root := section.root) is None:
            return
        if root not in brokers:
            self._complain(("root",), f"there is no broker {root!r}: {suggest(root, brokers)}")
        elif not (section.strategy.hierarchical or self._document.has_mistake(("strategy",))):
            self._complain(("root",), "remove it, or add strategy: hierarchical, which has a root")

    def _check_addresses(self, brokers: dict[str, Broker]) -> None:
        # Brokers on different hosts may well have the same `listen`, so only `address` counts.
        owners: dict[Address, str] = {}
        for name, broker in brokers.items():
            if broker.address is None or broker.address.port == 0:
                continue
            address = Address(canonical(broker.address.host), broker.address.port)
            if (owner := owners.setdefault(address, name)) != name:
                self._complain(
                    ("brokers", name, "address"),
                    f"{broker.address} is also the address of {owner}: give each its own port",
                )

    def _machines(self, brokers: dict[str, Broker], links: list[Link]) -> dict[str, str]:
        """A label for each broker, shared only where the file shows that they share a host."""
        hosts = {name: each.address.host for name, each in brokers.items() if each.address}
        is_one_host = (
            all(map(is_loopback, hosts.values()))
            and not any(link.via for link in links)
            and not any(place[-1:] in (("address",), ("via",)) for place in self._unset)
        )
        if is_one_host:
            return dict.fromkeys(brokers, "localhost")
        return {name: f"host of {name}" for name in brokers} | {
            name: "localhost" if is_loopback(host) else canonical(host)
            for name, host in hosts.items()
        }

    def _check_gateways(self, brokers: dict[str, Broker], machines: dict[str, str]) -> None:
        taken: dict[int, list[tuple[str, str, str]]] = {}
        for name, broker in brokers.items():
            key = "listen" if broker.listen else "address"
            bound = broker.listen or broker.address
            if bound and (broker.listen or not self._is_doubtful(("brokers", name, "listen"))):
                taken.setdefault(bound.port, []).append((name, key, canonical(bound.host)))
        for name, gateway in itertools.product(brokers, ("http", "mqtt")):
            if (bound := getattr(brokers[name], gateway)) is None or bound.port == 0:
                continue
            host, rivals = canonical(bound.host), taken.setdefault(bound.port, [])
            for owner, key, other in rivals:
                if machines[owner] == machines[name] and (
                    host == other or is_wildcard(host) or is_wildcard(other)
                ):
                    self._complain(
                        ("brokers", name, gateway),
                        f"{bound} is also the {key} of {owner}: give each its own port",
                    )
                    break
            rivals.append((name, gateway, host))

    def _check_data_dirs(self, brokers: dict[str, Broker], machines: dict[str, str]) -> None:
        """Where the file does not show who shares a host, the log's own lock must do."""
        owners: dict[tuple[str, Path], str] = {}
        for name, broker in brokers.items():
            if broker.data_dir is None:
                continue
            if (owner := owners.setdefault((machines[name], broker.data_dir), name)) != name:
                self._complain(
                    ("brokers", name, "data_dir"),
                    f"{owner} is on the same host and has the same one: give each its own",
                )

    def _check_dialling(self, links: dict[Place, Link], brokers: dict[str, Broker]) -> None:
        for place, link in links.items():
            listener = brokers[link.listener]
            address_place = ("brokers", link.listener, "address")
            if link.via or self._is_doubtful((*place, "via")):
                if link.via and not _can_be_dialled(link.via):
                    self._complain(
                        (*place, "via"), f"{link.via} cannot be dialled: give a real host and port"
                    )
            elif listener.address is None:
                if listener.listen and not self._is_doubtful(address_place):
                    self._complain(
                        place,
                        f"{link.dialler} dials {link.listener}, which has no address: give it one, "
                        f"or write [{link.listener}, {link.dialler}] so that it dials",
                    )
            elif not _can_be_dialled(listener.address):
                self._complain(
                    address_place,
                    f"others cannot dial {listener.address}: give a real host and port here, and "
                    "put what to bind under listen",
                )

    def _check_reach(self, brokers: dict[str, Broker], links: list[Link]) -> None:
        groups = islands(brokers, links)
        # Each link that was refused may have been meant to join one group.
        refused = self._count_refused_links(len(links))
        if len(groups) == 1 and not refused:
            self._check_transit(brokers, links)
        if len(groups) <= 1 + refused:
            return
        main, *others = groups
        for group in others:
            self._complain(
                ("brokers", group[0]),
                f"no link joins {', '.join(group)} to the rest: add [{group[0]}, {main[0]}] "
                "under links",
            )

    def _check_transit(self, brokers: dict[str, Broker], links: list[Link]) -> None:
        leaves = leaves_of(brokers.values())
        _, *others = partitions(brokers.values(), links)
        for group in others:
            crossing = (
                end
                for link in links
                if (link.dialler in group) != (link.listener in group)
                for end in (link.dialler, link.listener)
            )
            leaf = min((end for end in crossing if end in leaves), key=lambda end: end in group)
            stranded = ", ".join(name for name in group if name != leaf)
            self._complain(
                ("brokers", leaf, "transit"),
                f"{leaf} carries nobody else's events, so nothing joins {stranded} to the rest: "
                f"add a link that avoids {leaf}, or remove transit: false",
            )

    def _count_refused_links(self, accepted: int) -> int:
        data = self._document.data
        written = data.get("links") if isinstance(data, dict) else None
        return len(written) - accepted if isinstance(written, list) else 0

    def _check_variables(self, brokers: dict[str, Broker], links: dict[Place, Link]) -> None:
        needs_tokens = any(map(self._will_run, brokers))
        ours = {place: link for place, link in links.items() if self._will_run(link.dialler)}
        dialled = {link.listener for link in ours.values() if not link.via}
        for place, message in self._unset.items():
            match place:
                case ("brokers", str(name), "address") if name in dialled:
                    self._complain(place, message)
                case ("brokers", str(name), _, *_) if not self._will_run(name):
                    pass
                case ("links", _, "via") if place[:2] not in ours:
                    pass
                case ("users", _, "token") if not needs_tokens:
                    pass
                case _:
                    self._complain(place, message)


def _can_be_dialled(address: Address) -> bool:
    return address.port != 0 and not is_wildcard(address.host)
