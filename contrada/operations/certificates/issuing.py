"""Issuing a cluster's certificates: one authority, and a pair of files for each broker.

Brokers check each other's common name, which is the broker's name. Clients check the alternative
names, which are hosts: the file's, then loopback's, then those that were asked for besides. That
order is how a later run tells the last kind apart, and carries them over.

A user's certificate has a user id and no common name, so no broker takes it for a broker's.
"""

import contextlib
import fcntl
import ipaddress
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from contrada.errors import FileError, InputError
from contrada.files.atomic import write_atomically
from contrada.files.spelling import suggest
from contrada.operations.certificates.checks import (
    LOOPBACK_HOSTS,
    expiry_of,
    fault_of_dates,
    find_fault,
    hosts_in,
    hosts_of,
    is_about_to_expire,
    parse_host,
    read_certificates,
    read_key,
)
from contrada.protocol.hosts import is_wildcard
from contrada.topology.cluster_security import MAX_COMMON_NAME_SIZE
from contrada.topology.model import NAME, Broker, Certificates, Cluster

_AUTHORITY_DAYS = 3650
_BACKDATING = timedelta(hours=1)
"""For hosts whose clocks are behind."""
_START_AFRESH = "or move the folder away to start afresh, and give every host and client new files"


@dataclass(frozen=True, slots=True)
class _Authority:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def issue_certificates(
    cluster: Cluster,
    *,
    renew: bool = False,
    names: Sequence[str] = (),
    days: int = 365,
    hosts: Sequence[str] = (),
    now: datetime | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> list[Path]:
    """Write what is missing or unfit into `cluster.tls`, and return the files written.

    `renew` reissues every broker's pair. `names` reissues those brokers' and touches no others.
    `hosts` are further names for clients to dial.
    """
    files = _files_of(cluster)
    _check_request(cluster, names, days)
    extra_hosts = [_parse_extra_host(host) for host in hosts]
    wanted = {name: hosts_of(cluster, name) for name in names or cluster.brokers}
    written: list[Path] = []
    with _locked(files.folder):
        now = now or datetime.now(UTC)
        written += _create_authority_if_none(files, cluster.name, now)
        authority = _read_authority(files, now)
        say(_describe_authority(authority.certificate, now, is_new=bool(written)))
        for name, own_hosts in wanted.items():
            fault = find_fault(files, name, own_hosts + extra_hosts, [authority.certificate], now)
            if not (fault or renew or names):
                until = expiry_of(read_certificates(files.certificate(name))[0])
                say(f"kept {name}.pem and {name}.key, valid until {until}")
                continue
            all_hosts = list(dict.fromkeys(own_hosts + _added_earlier(files, name) + extra_hosts))
            reason = f" ({fault})" if fault and files.certificate(name).exists() else ""
            key = ec.generate_private_key(ec.SECP256R1())
            certificate = _sign_broker(authority, name, all_hosts, key, now, days)
            written += _write_pair(files.certificate(name), certificate, files.key(name), key)
            say(
                f"wrote {name}.pem and {name}.key{reason}, valid until {expiry_of(certificate)} "
                f"for {', '.join(all_hosts)}"
            )
    return written


def issue_to_users(
    cluster: Cluster, names: Sequence[str], days: int, say: Callable[[str], None]
) -> None:
    """Write a new pair for each. Earlier pairs are kept, as they hold until revoked."""
    files, now = _files_of(cluster), datetime.now(UTC)
    _check_request(cluster, (), days)
    for name in names:
        if name not in cluster.users:
            raise InputError(f"there is no user {name!r}: add it to the cluster file's users")
        if not cluster.users[name].certificate:
            raise InputError(f"brokers would refuse it: first give {name} certificate: true")
    with _locked(files.folder), _locked((own := files.of_users).folder):
        is_new = bool(_create_authority_if_none(files, cluster.name, now))
        authority = _read_authority(files, now)
        say(_describe_authority(authority.certificate, now, is_new=is_new))
        for name in dict.fromkeys(names):
            if (path := own.certificate(name)).exists():
                serial = f"{read_certificates(path)[0].serial_number:X}"
                path.rename(kept := own.certificate(f"{name}.{serial}"))
                # It may not have been copied to its device yet.
                with contextlib.suppress(FileNotFoundError):
                    own.key(name).rename(own.key(f"{name}.{serial}"))
                say(f"kept users/{kept.name}: it holds until it expires, or is listed in revoked")
            key = ec.generate_private_key(ec.SECP256R1())
            subject = x509.Name([x509.NameAttribute(x509.NameOID.USER_ID, name)])
            purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
            unsigned = _begin_under(authority, subject, purposes, key, now, days)
            certificate = unsigned.sign(authority.key, hashes.SHA256())
            _write_pair(path, certificate, own.key(name), key)
            say(
                f"wrote users/{name}.pem and users/{name}.key, valid until "
                f"{expiry_of(certificate)}, with the serial number {certificate.serial_number:X}"
            )


def with_members(cluster: Cluster, names: Sequence[str]) -> Cluster:
    """As if the file had these brokers, which will join."""
    taken = {"ca": "the certificate authority"} | {n.casefold(): n for n in cluster.brokers}
    for name in names:
        if not NAME.fullmatch(name) or len(name.encode()) > MAX_COMMON_NAME_SIZE:
            raise InputError(f"{name!r} is not a name: use up to 63 letters, digits, _, - and .")
        if owner := taken.get(name.casefold()):
            raise InputError(f"the files of {name} would collide with those of {owner}: rename it")
    return replace(cluster, brokers={**cluster.brokers, **{name: Broker(name) for name in names}})


def describe_distribution(files: Certificates) -> str:
    return (
        f"The files are in {files.folder}\n"
        "  The host of each broker NAME needs ca.pem, NAME.pem and NAME.key.\n"
        "  Clients need ca.pem.\n"
        "  Keep ca.key off the brokers' hosts: whoever has it can pose as any broker."
    )


def _files_of(cluster: Cluster) -> Certificates:
    if cluster.tls is None:
        raise InputError("the cluster file has no folder for certificates: add tls: {dir: certs}")
    return cluster.tls


def _check_request(cluster: Cluster, names: Sequence[str], days: int) -> None:
    for name in names:
        if name not in cluster.brokers:
            raise InputError(f"there is no broker {name!r}: {suggest(name, cluster.brokers)}")
    if not 1 <= days <= _AUTHORITY_DAYS:
        raise InputError(f"a certificate lasts from 1 to {_AUTHORITY_DAYS} days, not {days}")


def _parse_extra_host(text: str) -> str:
    if is_wildcard(host := parse_host(text)):
        raise InputError(f"nobody can dial {text}: give the host that clients use")
    return host


def _added_earlier(files: Certificates, name: str) -> list[str]:
    try:
        certificate = read_certificates(files.certificate(name))[0]
        hosts = hosts_in(certificate)
        added = [parse_host(host) for host in hosts[hosts.index(LOOPBACK_HOSTS[-1]) + 1 :]]
    except ValueError:
        return []
    return added if certificate.subject == _named(name) else []


def _authority_key(files: Certificates) -> Path:
    return files.authority.with_suffix(".key")


def _create_authority_if_none(files: Certificates, cluster: str, now: datetime) -> list[Path]:
    if any(map(os.path.lexists, (files.authority, _authority_key(files)))):
        return []
    key = ec.generate_private_key(ec.SECP256R1())
    # No broker's name has a space, and the random part tells two clusters' authorities apart.
    name = _named(f"{cluster.encode()[:40].decode(errors='ignore')} CA {secrets.token_hex(4)}")
    certificate = (
        _begin(name, key, now, now + timedelta(days=_AUTHORITY_DAYS), is_authority=True)
        .issuer_name(name)
        .sign(key, hashes.SHA256())
    )
    return _write_pair(files.authority, certificate, _authority_key(files), key)


def _read_authority(files: Certificates, now: datetime) -> _Authority:
    def refuse(problem: object, fix: str = "restore ca.pem and ca.key as a pair") -> FileError:
        return FileError(f"{files.folder}: {problem}: {fix}, {_START_AFRESH}")

    if not os.path.lexists(_authority_key(files)):
        raise refuse("ca.pem has no ca.key to sign with", "run this where ca.key is kept")
    try:
        certificates, key = read_certificates(files.authority), read_key(_authority_key(files))
    except FileError as error:
        raise refuse(error) from None
    # While one authority takes over from another, ca.pem holds both.
    certificate = next((c for c in certificates if c.public_key() == key.public_key()), None)
    if certificate is None:
        raise refuse("ca.key is not the key of ca.pem")
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise refuse("browsers do not accept ca.key's kind", "use an ECDSA or RSA authority")
    if not any(
        isinstance(each.value, x509.BasicConstraints) and each.value.ca
        for each in certificate.extensions
    ):
        raise refuse("ca.pem is not an authority's certificate")
    if fault := fault_of_dates(certificate, now):
        raise refuse(f"ca.pem: {fault}", "check this host's clock")
    return _Authority(certificate, key)


def _describe_authority(certificate: x509.Certificate, now: datetime, *, is_new: bool) -> str:
    line = (
        f"{'wrote' if is_new else 'kept'} ca.pem and ca.key, valid until {expiry_of(certificate)}"
    )
    if is_about_to_expire(certificate, now):
        line += "\nwarning: no certificate outlasts ca.pem: move the folder away to start afresh"
    return line


def _sign_broker(
    authority: _Authority,
    name: str,
    hosts: list[str],
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    days: int,
) -> x509.Certificate:
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return (
        _begin_under(authority, _named(name), purposes, key, now, days)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .sign(authority.key, hashes.SHA256())
    )


def _begin_under(
    authority: _Authority,
    subject: x509.Name,
    purposes: list[x509.ObjectIdentifier],
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    days: int,
) -> x509.CertificateBuilder:
    end = min(now + timedelta(days=days), authority.certificate.not_valid_after_utc)
    return (
        _begin(subject, key, now, end, is_authority=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(_identifier_of(authority), critical=False)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    )


def _begin(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    end: datetime,
    *,
    is_authority: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    constraints = x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATING)
        .not_valid_after(end)
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _identifier_of(authority: _Authority) -> x509.AuthorityKeyIdentifier:
    """An authority made by another tool may have derived its identifier in its own way."""
    for each in authority.certificate.extensions:
        if isinstance(each.value, x509.SubjectKeyIdentifier):
            return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(each.value)
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two runs at once would otherwise make two authorities."""
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise FileError(f"cannot use {folder} as tls.dir: {error.strerror}") from None
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)


def _write_pair(
    path: Path, certificate: x509.Certificate, key_path: Path, key: ec.EllipticCurvePrivateKey
) -> list[Path]:
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    try:
        write_atomically((key_path, secret, 0o600), (path, certificate.public_bytes(pem), 0o644))
    except OSError as error:
        raise FileError(f"cannot write {error.filename}: {error.strerror}") from None
    return [path, key_path]
