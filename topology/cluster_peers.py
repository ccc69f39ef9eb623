"""The cluster file's peers: other organisations' clusters."""

from collections.abc import Collection, Mapping
from pathlib import Path

from contrada.errors import FilterError
from contrada.files.yaml_document import Place, YamlDocument
from contrada.files.yaml_values import resolve_path
from contrada.protocol.federation import NOTHING
from contrada.protocol.hosts import can_be_dialled, is_loopback
from contrada.topology.cluster_schema import ClusterSection, PeerSection, check_broker, check_name
from contrada.topology.model import PeerCluster


def read_peers(
    document: YamlDocument, cluster: ClusterSection, brokers: Collection[str], directory: Path
) -> Mapping[str, PeerCluster]:
    peers = {}
    for name, value in (cluster.peers or {}).items():
        place = ("peers", name)
        if not check_name(document, place, name):
            continue
        if name == cluster.cluster:
            document.complain(place, "that is this cluster's name: give the peer's own")
        section = document.validate(PeerSection, value or {}, place)
        if section is None:
            continue
        check_broker(document, (*place, "broker"), section.broker, brokers)
        _check_address(document, place, section, cluster)
        _check_trust(document, place, section, cluster)
        authority = resolve_path(directory, section.ca) if section.ca else None
        peer = peers[name] = PeerCluster(
            name,
            section.broker,
            section.address,
            authority,
            section.export.where,
            section.imports,
            section.transit,
            section.export._selection,
        )
        try:
            peer.as_user()
        except FilterError as error:
            document.complain((*place, "export"), str(error).partition("\n")[0])
    return peers


def _check_address(
    document: YamlDocument, place: Place, section: PeerSection, cluster: ClusterSection
) -> None:
    address, key = section.address, (*place, "address")
    if address is None:
        if section.imports != NOTHING and not document.has_mistake(key):
            document.complain(place, "add address: HOST:PORT, where its border broker listens")
    elif not can_be_dialled(address):
        document.complain(key, f"{address} cannot be dialled: give a real host and port")
    elif not (cluster.tls or cluster.insecure or is_loopback(address.host)):
        document.complain(
            key,
            f"{address} is beyond loopback: add tls: {{dir: certs}} and the peer's ca, or, on a "
            "network that you trust, insecure: true",
        )


def _check_trust(
    document: YamlDocument, place: Place, section: PeerSection, cluster: ClusterSection
) -> None:
    if cluster.tls:
        if not (section.ca or document.has_mistake((*place, "ca"))):
            document.complain(place, "add ca: FILE, a copy of the peer's ca.pem")
    elif section.ca:
        document.complain(
            (*place, "ca"), "it takes TLS to use this: add tls: {dir: certs}, or remove it"
        )
    elif cluster.users:
        document.complain(
            place,
            "without TLS a peer cannot prove who it is, and this cluster has users: "
            "add tls: {dir: certs} and the peer's ca",
        )
