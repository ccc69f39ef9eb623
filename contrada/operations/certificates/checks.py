"""What a broker's certificate must say, and whether the one on disk does."""

import contextlib
import ipaddress
import re
from datetime import datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from contrada.errors import FileError, InputError
from contrada.protocol.hosts import is_wildcard
from contrada.protocol.limits import MIB
from contrada.topology.model import Certificates, Cluster

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

_LONGEST_NOTICE = timedelta(days=30)
_MAX_FILE_SIZE = MIB
_MAX_HOST_LENGTH = 253
# Containers' names often have underscores, which clients accept though DNS does not.
_HOST = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", re.IGNORECASE | re.ASCII)


def parse_host(text: str) -> str:
    """A host as a certificate spells it."""
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(text.strip("[]").partition("%")[0]))
    if len(text.removesuffix(".")) > _MAX_HOST_LENGTH:
        raise InputError(
            f"the host {text[:40]!r}... has {len(text):,} characters, and a name in a certificate "
            f"has at most {_MAX_HOST_LENGTH} characters"
        )
    with contextlib.suppress(UnicodeError):
        host = text.removesuffix(".").encode("idna").decode().lower()
        if _HOST.fullmatch(host) and len(host) <= _MAX_HOST_LENGTH:
            return host
    raise InputError(
        f"{text!r} is not a host: write a name or an IP address with no port, such as hub.example"
    )


def hosts_of(cluster: Cluster, name: str) -> list[str]:
    """Every name by which the file lets a client reach this broker. Loopback's come last."""
    broker = cluster.brokers[name]
    tunnels = (link.via for link in cluster.links if link.listener == name)
    addresses = filter(None, (broker.address, broker.listen, *broker.gateways.values(), *tunnels))
    hosts = [parse_host(address.host) for address in addresses if not is_wildcard(address.host)]
    labels = name.split(".")
    if all(map(_DNS_LABEL.fullmatch, labels)) and not labels[-1].isdigit():
        hosts.append(name.lower())
    return [*(host for host in dict.fromkeys(hosts) if host not in LOOPBACK_HOSTS), *LOOPBACK_HOSTS]


def hosts_in(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (x509.ExtensionNotFound, x509.DuplicateExtension, ValueError):
        return []
    return [str(name.value) for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]


def read_certificates(path: Path) -> list[x509.Certificate]:
    data = _read(path)
    try:
        return x509.load_pem_x509_certificates(data)
    except (ValueError, x509.InvalidVersion):
        raise FileError(f"{path.name} is not a PEM certificate") from None


def read_key(path: Path) -> PrivateKeyTypes:
    data = _read(path)
    try:
        return load_pem_private_key(data, password=None)
    except TypeError:
        raise FileError(f"{path.name} is locked with a passphrase") from None
    except (ValueError, UnsupportedAlgorithm):
        raise FileError(f"{path.name} is not a PEM private key") from None


def fault_of_dates(certificate: x509.Certificate, now: datetime) -> str | None:
    if now > certificate.not_valid_after_utc:
        return f"expired on {expiry_of(certificate)}"
    if now < certificate.not_valid_before_utc:
        return f"not valid before {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC"
    return None


def is_about_to_expire(certificate: x509.Certificate, now: datetime) -> bool:
    end = certificate.not_valid_after_utc
    return end - now < min(_LONGEST_NOTICE, (end - certificate.not_valid_before_utc) / 3)


def expiry_of(certificate: x509.Certificate) -> str:
    return f"{certificate.not_valid_after_utc:%Y-%m-%d}"


def find_fault(
    files: Certificates,
    name: str,
    hosts: list[str],
    authorities: list[x509.Certificate],
    now: datetime,
) -> str | None:
    """Why this broker needs a new certificate, if it does."""
    try:
        certificate, *intermediates = read_certificates(files.certificate(name))
        key = read_key(files.key(name))
    except FileError as error:
        return str(error)
    names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    if [each.value for each in names] != [name]:
        return f"wrong name: made out to {certificate.subject.rfc4514_string() or 'nobody'}"
    if key.public_key() != certificate.public_key():
        return f"{files.key(name).name} is the key of another certificate"
    topmost = intermediates[-1] if intermediates else certificate
    issuer = next((each for each in authorities if _is_signed_by(topmost, each)), None)
    if authorities and issuer is None:
        return f"not signed by {files.authority.name}"
    if fault := fault_of_dates(certificate, now):
        return fault
    present = hosts_in(certificate)
    if missing := [host for host in hosts if host not in present]:
        return f"not valid for {', '.join(missing)}"
    can_last_longer = not issuer or issuer.not_valid_after_utc > certificate.not_valid_after_utc
    if can_last_longer and is_about_to_expire(certificate, now):
        return f"about to expire, on {expiry_of(certificate)}"
    return None


def _is_signed_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_FILE_SIZE)
    except FileNotFoundError:
        raise FileError(f"{path.name} is missing") from None
    except OSError as error:
        raise FileError(f"cannot read {path.name}: {error.strerror}") from None
