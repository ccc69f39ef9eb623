"""A broker's certificate, loaded and checked."""

import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from contrada.errors import FileError, TlsError
from contrada.protocol.federation import PEER
from contrada.protocol.reasons import os_reason
from contrada.protocol.tls import PeerContext, Tls, peer_server_name
from contrada.topology.model import Certificates, Cluster, PeerCluster

_RUN_CERTS = "run contrada certs FILE"


@dataclass(frozen=True, slots=True)
class Credentials:
    accepting: ssl.SSLContext
    dialling: ssl.SSLContext
    """It checks no host name: the router checks the broker's name instead."""
    serving_http: ssl.SSLContext
    """It asks for no certificate, which a browser would put to its user."""
    serving_mqtt: ssl.SSLContext
    """It asks for one only if some user may show one."""
    expires_at: float
    """In seconds since 1970."""
    dialling_peers: Mapping[str, ssl.SSLContext] = field(default_factory=dict)


def credentials_of(cluster: Cluster, broker: str) -> Credentials | None:
    peers = cluster.peers_of(broker).values()
    asks_devices = any(user.certificate for user in cluster.users.values())
    return load_credentials(cluster.tls, broker, peers, asks_devices) if cluster.tls else None


def load_credentials(
    files: Certificates, broker: str, peers: Iterable[PeerCluster] = (), asks_devices: bool = False
) -> Credentials:
    """Load a broker's certificate. Raises FileError if no other broker would accept it."""
    accepting = _context(ssl.PROTOCOL_TLS_SERVER, files, broker)
    # Clients need show no certificate. A broker that shows none is refused once it says what it is.
    accepting.verify_mode = ssl.CERT_OPTIONAL
    accepting.num_tickets = 0
    dialling = _context(ssl.PROTOCOL_TLS_CLIENT, files, broker)
    dialling.check_hostname = False
    path, fix = files.certificate(broker), f"run contrada certs FILE --renew --name {broker}"
    try:
        seen = _shake_hands(Tls(dialling, dials="localhost"), Tls(accepting))
    except TlsError as error:
        reason = str(error).removeprefix("TLS failed: ")
        raise FileError(f"{path} will not do, as {reason}: {fix}") from None
    if seen.certified_name != broker:
        raise FileError(f"{path} is for {seen.certified_name!r}, not for {broker!r}: {fix}")
    serving_http = _context(ssl.PROTOCOL_TLS_SERVER, files, broker)
    # Without HTTP/2, a browser opens at most six event streams to a host.
    serving_http.set_alpn_protocols(["h2", "http/1.1"])
    serving_mqtt = _context(ssl.PROTOCOL_TLS_SERVER, files, broker)
    if asks_devices:
        # A resumed session shows no certificate.
        serving_mqtt.verify_mode, serving_mqtt.num_tickets = ssl.CERT_OPTIONAL, 0
        serving_mqtt.options |= ssl.OP_NO_TICKET
    expires_at = ssl.cert_time_to_seconds(seen.certificate["notAfter"])
    dialling_peers = _trust_peers(accepting, files, broker, peers)
    return Credentials(accepting, dialling, serving_http, serving_mqtt, expires_at, dialling_peers)


def _trust_peers(
    accepting: ssl.SSLContext, files: Certificates, broker: str, peers: Iterable[PeerCluster]
) -> dict[str, ssl.SSLContext]:
    """Whoever says that it is a peer is judged by that peer's authority alone."""
    owners = dict.fromkeys(accepting.get_ca_certs(binary_form=True), "this cluster's own")
    guests, dialling = {}, {}
    for peer in peers:
        guest = _context(ssl.PROTOCOL_TLS_SERVER, files, broker, peer)
        guest.verify_mode, guest.num_tickets = ssl.CERT_OPTIONAL, 0
        for authority in guest.get_ca_certs(binary_form=True):
            if (owner := owners.setdefault(authority, peer.name)) != peer.name:
                raise FileError(
                    f"the ca of peer {peer.name} is also {owner}"
                    + ("" if owner.endswith(" own") else "'s")
                    + ": each cluster needs an authority of its own"
                )
        guests[peer_server_name(peer.name)] = guest
        dialling[peer.name] = _context(ssl.PROTOCOL_TLS_CLIENT, files, broker, peer)
        dialling[peer.name].check_hostname = False

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, asked_for: str | None, _: object) -> None:
        if asked_for in guests:
            connection.context = guests[asked_for]

    if guests:
        accepting.sni_callback = choose
    return dialling


def _context(
    protocol: int, files: Certificates, broker: str, peer: PeerCluster | None = None
) -> ssl.SSLContext:
    context, authority = ssl.SSLContext(protocol), files.authority
    if peer:
        assert peer.authority
        context, authority = PeerContext(protocol), peer.authority
        context.guest = PEER + peer.name
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    with _reading(authority, fix=f"copy the ca.pem of {peer.name} there" if peer else _RUN_CERTS):
        context.load_verify_locations(authority)
    certificate, key = files.certificate(broker), files.key(broker)
    with _reading(certificate, key):
        # With no password given, OpenSSL would ask the terminal for one.
        context.load_cert_chain(certificate, key, password="")
    return context


@contextmanager
def _reading(*paths: Path, fix: str = _RUN_CERTS) -> Iterator[None]:
    for path in paths:
        try:
            path.open("rb").close()
        except OSError as error:
            advice = f": {fix}" if isinstance(error, FileNotFoundError) else ""
            raise FileError(f"{path} cannot be read ({os_reason(error)}){advice}") from None
    try:
        yield
    except ssl.SSLError as error:
        names = " and ".join(map(str, paths))
        if error.reason == "KEY_VALUES_MISMATCH":
            raise FileError(f"{names} are not a pair") from None
        raise FileError(f"{names} must be in PEM format, with no password") from None


def _shake_hands(dialler: Tls, listener: Tls) -> Tls:
    """Showing the certificate to ourselves judges it exactly as others will."""
    while not (dialler.established and listener.established):
        listener.decrypt(dialler.encrypt(b""))
        dialler.decrypt(listener.encrypt(b""))
    return dialler
