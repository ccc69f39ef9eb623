"""From a cluster file to a Cluster, or to a list of all its mistakes."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from contrada.errors import FileError
from contrada.files.spelling import suggest
from contrada.files.text import read_text
from contrada.files.yaml_document import MAX_LENGTH, Place, Value, YamlDocument, describe
from contrada.protocol.limits import DISK_RETENTION, MEMORY_RETENTION, Limits
from contrada.topology.cluster_data import chosen_folder, default_folder
from contrada.topology.cluster_layout import Layout
from contrada.topology.cluster_mirrors import check_mirrors, read_mirrors
from contrada.topology.cluster_peers import read_peers
from contrada.topology.cluster_queues import read_queues
from contrada.topology.cluster_schema import (
    BrokerSection,
    ClusterSection,
    LimitsSection,
    LinkSection,
    RetentionSection,
    check_broker,
    check_name,
)
from contrada.topology.cluster_security import SecurityReader, digest_of
from contrada.topology.cluster_variables import Variables
from contrada.topology.cluster_webhooks import WebhookReader
from contrada.topology.model import MAX_BROKERS, Broker, Cluster, Link

MAX_LINKS = 10_000


def read_cluster_text(path: str | os.PathLike[str]) -> str:
    """Read a file to pass as `text`, where several loads must see one version of it."""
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
    """Load a cluster file without needing the variables of any one broker.

    A token whose variable is unset is "". `on_unknown_host` hears of each address left out.
    """
    loader = _Loader(path, lambda name: False, text)
    cluster = loader.load()
    for message in loader.variables.unknown_hosts():
        on_unknown_host(message)
    return cluster


class _Loader:
    def __init__(
        self, path: str | os.PathLike[str], will_run: Callable[[str], bool], text: str | None = None
    ) -> None:
        self._document = YamlDocument(path, text)
        self._complain = self._document.complain
        self._path = path
        self._directory = Path(path).parent
        self._will_run = will_run
        self.variables = Variables(self._document)

    def load(self) -> Cluster:
        data = {} if self.variables.expanded is None else self.variables.expanded
        section = self._document.validate(ClusterSection, data, ()) or ClusterSection()
        self._check_counts(section)
        limits = self._settings(LimitsSection, section.limits, ("limits",))
        retention = self._settings(RetentionSection, section.retention, ("retention",))
        folder: Path | None = default_folder(self._path, section.cluster)
        if section.data_dir is not None:
            folder = chosen_folder(self._directory, section.data_dir)
        brokers = {
            name: self._broker(name, value, limits, retention, folder)
            for name, value in (section.brokers or {}).items()
        }
        links = self._links(section.links or [], brokers) if brokers else {}
        Layout(self._document, self.variables, brokers, links).check()
        check_mirrors(self._document, brokers, links.values())
        self.variables.check_needed(self._will_run, brokers, links)
        self._check_root(section, brokers)
        queues = read_queues(self._document, section.queues or {}, brokers)
        webhooks = WebhookReader(self._document, self.variables, self._directory)
        webhooks.read(section.webhooks, brokers, queues, self._will_run)
        peers = read_peers(self._document, section, brokers, self._directory)
        security = SecurityReader(self._document, self.variables, self._directory)
        tls = security.certificates(section.tls)
        users = security.users(section.users)
        security.check_file_names(brokers)
        security.check_exposure(brokers, insecure=section.insecure)
        self._document.raise_mistakes()
        cluster = Cluster(
            section.cluster,
            brokers,
            tuple(links.values()),
            section.strategy,
            section.root,
            tls=tls,
            users=users,
            insecure=section.insecure,
            digest=digest_of(self._document.data),
            queues=queues | webhooks.queues,
            webhooks=webhooks.webhooks,
            peers=peers,
            discover=section.discover,
            limits=Limits(**limits),
            retention=retention,
        )
        security.check_shared_secret(cluster)
        self._document.raise_mistakes()
        return cluster

    def _check_counts(self, section: ClusterSection) -> None:
        for key, most in (("brokers", MAX_BROKERS), ("links", MAX_LINKS)):
            if (count := len(getattr(section, key) or ())) > most:
                message = (
                    f"there are {count:,}, and the most is {most:,}: federate smaller clusters"
                )
                self._complain((key,), message)
                self._document.raise_mistakes()
        if not section.brokers and not self._document.has_mistake(("brokers",)):
            self._complain(("brokers",), "name at least one, as in hub: {address: 127.0.0.1:7470}")

    def _settings(
        self, model: type[LimitsSection | RetentionSection], value: Value, place: Place
    ) -> dict[str, Any]:
        """Only the keys that are given, so that the rest can be inherited."""
        section = None if value is None else self._document.validate(model, value, place)
        return {key: setting for key, setting in section or () if setting is not None}

    def _broker(
        self,
        name: str,
        value: Value,
        limits: dict[str, Any],
        retention: dict[str, Any],
        folder: Path | None,
    ) -> Broker:
        place = ("brokers", name)
        check_name(self._document, place, name)
        if isinstance(value, str):
            self._complain(place, f"write {name[:80]}: {{address: {' '.join(value[:80].split())}}}")
            return Broker(name)
        section = self._document.validate(BrokerSection, value or {}, place) or BrokerSection()
        keys = [place, (*place, "address"), (*place, "listen")]
        if not (section.address or section.listen or any(map(self.variables.is_unreadable, keys))):
            self._complain(place, "add address: HOST:PORT, or listen: HOST:PORT if it only dials")
        own_limits = self._settings(LimitsSection, section.limits, (*place, "limits"))
        own_retention = self._settings(RetentionSection, section.retention, (*place, "retention"))
        data_dir = folder / name if folder else None
        if section.data_dir is not None:
            data_dir = chosen_folder(self._directory, section.data_dir)
        usual_retention = DISK_RETENTION if data_dir else MEMORY_RETENTION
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
            stomp=section.stomp,
            mirrors=read_mirrors(self._document, section.mirrors, (*place, "mirrors")),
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
            known = [check_broker(self._document, place, end, brokers) for end in sorted(ends)]
            if not all(known):
                continue
            if len(ends) == 1:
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
        root = section.root
        if root is None or not check_broker(self._document, ("root",), root, brokers):
            return
        if not (section.strategy.hierarchical or self._document.has_mistake(("strategy",))):
            self._complain(("root",), "remove it, or add strategy: hierarchical, which has a root")
