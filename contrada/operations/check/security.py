"""What `check` says about TLS, users and certificates. It never shows a token."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.language.selection import Selection
from contrada.covering.query import query_text
from contrada.covering.warnings import first_warning
from contrada.errors import FileError
from contrada.operations.certificates.checks import (
    expiry_of,
    fault_of_dates,
    find_fault,
    hosts_of,
    is_about_to_expire,
    read_certificates,
)
from contrada.operations.tables import format_table, list_some
from contrada.protocol.hosts import is_loopback
from contrada.topology.model import Certificates, Cluster

_SHORTEST_GOOD_TOKEN = 16


def describe_security(cluster: Cluster) -> list[str]:
    """Return a paragraph each on TLS, on users and on warnings."""
    tls = _describe_certificates(cluster, cluster.tls) if cluster.tls else "TLS: off"
    warnings = "\n".join(f"warning: {warning}" for warning in _warnings(cluster))
    return list(filter(None, (tls, _describe_users(cluster), warnings)))


def _describe_certificates(cluster: Cluster, files: Certificates) -> str:
    title = f"TLS: on, with certificates in {files.folder}"
    if not os.path.exists(files.folder):
        return f"{title}\n  That folder does not exist: contrada certs creates it."
    now = datetime.now(UTC)
    try:
        authorities = read_certificates(files.authority)
    except FileError as error:
        authorities, state = [], str(error)
    else:
        last = max(authorities, key=lambda each: each.not_valid_after_utc)
        good = "about to expire, on" if is_about_to_expire(last, now) else "valid until"
        state = fault_of_dates(last, now) or f"{good} {expiry_of(last)}"
    lines = [title, f"  authority: {state}"]
    faults = {
        name: find_fault(files, name, hosts_of(cluster, name), authorities, now)
        for name in cluster.brokers
    }
    for name, fault in faults.items():
        state = fault or f"valid until {expiry_of(read_certificates(files.certificate(name))[0])}"
        lines.append(f"  broker {name}: {state}")
    if any(faults.values()):
        lines.append("  contrada certs issues what is lacking. A host needs only its own brokers'.")
    return "\n".join(lines)


def _describe_users(cluster: Cluster) -> str:
    if not cluster.users:
        return "Users: none, so whoever connects may do anything"
    rows = [
        (
            name,
            describe_right(user.publish),
            describe_right(user.subscribe, user.visible),
            "yes" if user.admin else "no",
        )
        for name, user in cluster.users.items()
    ]
    quotas = [
        f"quota of {name}, at each broker: {', '.join(limits)}"
        for name, user in cluster.users.items()
        if (limits := [f"{key} {most:,}" for key, most in asdict(user.quota).items() if most])
    ]
    return "\n".join([format_table(("user", "may publish", "may receive", "admin"), rows), *quotas])


def describe_right(permission: Filter, visible: Selection | None = None) -> str:
    if permission == EVERYTHING and not visible:
        return "everything"
    return query_text(visible, permission) if permission.overlaps(EVERYTHING) else "nothing"


def _filter_warnings(cluster: Cluster) -> Iterator[str]:
    filters = {
        f"{'webhooks' if queue.is_webhook else 'queues'}.{name}.filter": queue.filter
        for name, queue in cluster.queues.items()
    }
    for name, user in cluster.users.items():
        filters[f"users.{name}.publish"] = user.publish
        filters[f"users.{name}.subscribe"] = user.subscribe
    for name, peer in cluster.peers.items():
        filters[f"peers.{name}.export"] = peer.export
        filters[f"peers.{name}.import"] = peer.imports
    for key, filter in filters.items():
        if warning := first_warning(str(filter), in_shell=False):
            yield f"{key}: {warning}"


def _warnings(cluster: Cluster) -> list[str]:
    warnings = list(_filter_warnings(cluster))
    if short := [
        name
        for name, user in cluster.users.items()
        if any(len(each) < _SHORTEST_GOOD_TOKEN for each in user.token.splitlines())
    ]:
        warnings.append(
            f"a token of under {_SHORTEST_GOOD_TOKEN} characters can be guessed "
            f"({list_some(short)}): make one with contrada token"
        )
    if cluster.users and not cluster.tls:
        warnings.append(
            "without TLS, tokens travel in the clear and brokers cannot prove who they are: "
            "add tls: {dir: certs}"
        )
    exposed = [
        name
        for name, broker in cluster.brokers.items()
        if not all(is_loopback(bound.host) for bound in broker.bound_addresses)
    ]
    protections = {"TLS": cluster.tls, "users": cluster.users}
    lacking = [what for what, setting in protections.items() if not setting]
    if exposed and lacking:
        warnings.append(
            f"insecure: true lets {list_some(exposed)} listen beyond loopback without "
            f"{' or '.join(lacking)}"
        )
    return warnings
