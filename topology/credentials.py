"""A broker's certificate, loaded and checked."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from contrada.errors import FileError, TlsError
from contrada.protocol.reasons import os_reason
from contrada.protocol.tls import Tls
from contrada.topology.model import Certificates


@dataclass(frozen=True, slots=True)
class Credentials:
    accepting: ssl.SSLContext
    dialling: ssl.SSLContext
    """It checks no host name: the router checks the broker's name instead."""
    serving_http: ssl.SSLContext
    """It asks for no certificate, which a browser would put to its user."""
    expires_at: float
    """In seconds since 1970."""


def load_credentials(files: Certificates, broker: str) -> Credentials:
    """Raises FileError for files that no other broker would accept."""
    accepting = _context(ssl.PROTOCOL_TLS_SERVER, files, broker)
    # Clients show no certificate. A broker that shows none is refused once it says what it is.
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
    expires_at = ssl.cert_time_to_seconds(seen.certificate["notAfter"])
    return Credentials(accepting, dialling, serving_http, expires_at)


def _context(protocol: int, files: Certificates, broker: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    with _reading(files.authority):
        context.load_verify_locations(files.authority)
    certificate, key = files.certificate(broker), files.key(broker)
    with _reading(certificate, key):
        # With no password given, OpenSSL would ask the terminal for one.
        context.load_cert_chain(certificate, key, password="")
    return context


@contextmanager
def _reading(*paths: Path) -> Iterator[None]:
    for path in paths:
        try:
            path.open("rb").close()
        except OSError as error:
            fix = ": run contrada certs FILE" if isinstance(error, FileNotFoundError) else ""
            raise FileError(f"{path} cannot be read ({os_reason(error)}){fix}") from None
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
