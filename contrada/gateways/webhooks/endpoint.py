"""One POST to a webhook's URL, and what its answer means.

httpcore follows no redirect, keeps no cookie and reads no proxy from the environment. Any part of a
URL may be a secret, so no reason here quotes it, or what the endpoint or a library says.
"""

import base64
import contextlib
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from urllib.parse import unquote_to_bytes, urlsplit

import httpcore
import trio

from contrada.gateways.webhooks.pacing import Answer, Verdict
from contrada.topology.model import Webhook

_MOST_READ = 64 * 1024
_IDLE_SECONDS = 2.0
_UNAVAILABLE = (410, 429, 503)
_FAILURES = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException, OSError)
# The broker does nothing else while it reads the system's authorities, so all webhooks share them.
_system_trust = cache(ssl.create_default_context)


def connection_pool() -> httpcore.AsyncConnectionPool:
    return httpcore.AsyncConnectionPool(
        _system_trust(), max_connections=None, keepalive_expiry=_IDLE_SECONDS
    )


async def post(
    pool: httpcore.AsyncConnectionPool, webhook: Webhook, headers: dict[str, str], body: bytes
) -> Answer:
    url, own = _target(webhook.url)
    answer = Answer(Verdict.FAILING, f"did not answer within {webhook.timeout:g} s")
    is_answered = False
    # Shorter than the whole, so that a host that is down is told from an event that takes long.
    extensions = {"timeout": {"connect": webhook.timeout / 2}}
    try:
        with trio.move_on_after(webhook.timeout):
            async with pool.stream(
                "POST", url, headers=[*(own | headers).items()], content=body, extensions=extensions
            ) as response:
                answer, is_answered = _judge(response), True
                # The connection can be used again only once the body is read.
                size = 0
                with contextlib.suppress(*_FAILURES):
                    async for piece in response.aiter_stream():
                        if (size := size + len(piece)) > _MOST_READ:
                            break
    except (httpcore.ConnectError, httpcore.ConnectTimeout) as error:
        return Answer(Verdict.UNAVAILABLE, _why_unreachable(error))
    except _FAILURES:
        if not is_answered:
            return Answer(Verdict.FAILING, "closed the connection, or did not answer in HTTP")
    return answer


def _target(text: str) -> tuple[httpcore.URL, dict[str, str]]:
    parts = urlsplit(text)
    credentials, _, host = parts.netloc.rpartition("@")
    headers = {"host": host, "user-agent": "contrada"}
    if credentials:
        pair = unquote_to_bytes(credentials if ":" in credentials else f"{credentials}:")
        headers["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    url = httpcore.URL(
        scheme=parts.scheme, host=parts.hostname or "", port=parts.port, target=target
    )
    return url, headers


def _judge(response: httpcore.Response) -> Answer:
    status, reason = response.status, f"answered {response.status}"
    if 200 <= status < 300:
        return Answer(Verdict.ACCEPTED)
    asked = next((value for key, value in response.headers if key.lower() == b"retry-after"), b"")
    seconds = _seconds_in(asked.decode("latin-1"))
    if 300 <= status < 400:
        return Answer(Verdict.UNAVAILABLE, f"{reason}, and no redirect is followed", seconds)
    if status in _UNAVAILABLE:
        return Answer(Verdict.UNAVAILABLE, reason, seconds)
    return Answer(Verdict.REFUSED if status < 500 else Verdict.FAILING, reason, seconds)


def _seconds_in(retry_after: str) -> float:
    """It is a number of seconds, or a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if retry_after.isdigit():
            return float(retry_after)
        if date := parsedate_tz(retry_after):
            return mktime_tz(date) - time.time()
    return 0.0


def _why_unreachable(error: BaseException | None) -> str:
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        # A mismatch goes on to name the host.
        return f"has a certificate that is not trusted ({error.verify_message.partition(',')[0]})"
    return "failed in the TLS handshake" if error else "cannot be reached"
