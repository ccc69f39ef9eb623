"""What `check` says about peers."""

from collections.abc import Iterator

from contrada.errors import FileError
from contrada.operations.certificates.checks import read_certificates
from contrada.operations.check.security import describe_right
from contrada.operations.tables import format_table
from contrada.protocol.federation import NOTHING
from contrada.topology.model import Cluster


def describe_peers(cluster: Cluster) -> str:
    rows = [
        (
            name,
            peer.broker,
            str(peer.address or "-"),
            describe_right(peer.export, peer.visible),
            describe_right(peer.imports),
            "yes" if peer.transit else "no",
        )
        for name, peer in cluster.peers.items()
    ]
    table = format_table(("peer", "broker", "address", "export", "import", "transit"), rows)
    return "\n".join([table, *(f"warning: {each}" for each in _warnings(cluster))])


def _warnings(cluster: Cluster) -> Iterator[str]:
    for name, peer in cluster.peers.items():
        if peer.export == NOTHING:
            yield f"nothing goes to {name}: give it an export filter, or TRUE for everything"
        if peer.imports == NOTHING:
            yield f"nothing comes from {name}: give it an import filter, or TRUE for everything"
        elif not cluster.brokers[peer.broker].data_dir:
            yield f"{peer.broker} has data_dir: none, so its restart loses events from {name}"
        if peer.authority:
            try:
                read_certificates(peer.authority)
            except FileError as error:
                yield f"the ca of {name} must be a copy of its ca.pem: {error}"
    if not cluster.users:
        yield "with no users, a peer can also connect as a client, and so get past export"
