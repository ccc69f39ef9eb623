"""What a running broker warns of: an exposed address, and a certificate near its end."""

import time

import trio

from contrada.operations.service.logs import logger
from contrada.protocol.hosts import is_loopback
from contrada.router.core.queries.status import timestamp
from contrada.router.server.broker import Server

_DAY_SECONDS = 86_400
_NOTICE_DAYS = 30


def warn_of_risks(server: Server) -> None:
    _warn_if_exposed(server)
    _warn_if_expiring(server)


def _warn_if_exposed(server: Server) -> None:
    cluster, address = server.cluster, server.address
    if not cluster.insecure or is_loopback(address.host) or (cluster.tls and cluster.users):
        return
    if cluster.users:
        risk = "and see its traffic can read the events and tokens"
    else:
        risk = "can publish and subscribe" + ("" if cluster.tls else ", unencrypted")
    logger.warning("whoever can reach %s %s (insecure: true)", address, risk)


async def warn_daily(server: Server) -> None:
    while True:
        await trio.sleep(_DAY_SECONDS)
        _warn_if_expiring(server)


def _warn_if_expiring(server: Server) -> None:
    if server.credentials is None:
        return
    expires_at = server.credentials.expires_at
    if (days := (expires_at - time.time()) / _DAY_SECONDS) < _NOTICE_DAYS:
        logger.warning(
            "the certificate %s at %s: run contrada certs FILE --name %s, and reload",
            "expires" if days > 0 else "expired",
            timestamp(expires_at),
            server.name,
        )
