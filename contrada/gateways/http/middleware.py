"""What every request passes through: which sites may ask, and how failures are answered.

There are no cookies, and CORS headers only for the sites in `http_origins`. So any other site's
page has no credential to ride on, and reads no answer. That leaves a cluster with no users, which
the Host and Origin checks protect.
"""

import logging
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import Message, Receive, Scope, Send

from contrada.errors import Error, InputError, RefusedError
from contrada.gateways.http.bodies import json_response
from contrada.gateways.origins import host_refusal, is_foreign
from contrada.protocol.reasons import first_error
from contrada.router.server.broker import Server

logger = logging.getLogger("contrada.http")

_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
_ENCODED_HEADERS = Headers(_HEADERS).raw
_SHARED_PATHS = ("/events", "/tickets")
_PREFLIGHT_HEADERS = {
    # The names of a CloudEvent's headers are its sender's to choose.
    "access-control-allow-headers": "authorization, content-type, last-event-id, *",
    "access-control-allow-methods": "GET, POST",
    "access-control-max-age": "600",
}


class Middleware:
    """The ASGI application. `probes` reveal nothing, so they answer under any host name."""

    def __init__(
        self, server: Server, *, probes: Sequence[Route], routes: Sequence[BaseRoute]
    ) -> None:
        self._server = server
        self._probes = {route.path for route in probes}
        self._router = Router([*probes, *routes], redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, answered = Headers(scope=scope), False
        cors = self._cors_headers(scope["path"], headers.get("origin", ""))

        async def send_guarded(message: Message) -> None:
            nonlocal answered
            answered = True
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ENCODED_HEADERS, *cors]
            await send(message)

        scope["app"] = self  # So the router raises its 404 and 405, which are then told as JSON.
        try:
            if scope["path"] not in self._probes:
                self._check_host(headers.get("host", ""))
                if not cors:
                    _check_origin(scope["path"], headers)
            if cors and scope.get("method") == "OPTIONS":
                await Response(None, 204, _PREFLIGHT_HEADERS)(scope, receive, send_guarded)
            else:
                await self._router(scope, receive, send_guarded)
        except Exception as error:
            failure = refusal(self._server, error)
            if not answered:  # Or else the server breaks the answer off.
                response = json_response({"error": failure.detail}, failure.status_code)
                # Its body may be unread.
                response.headers.update({**(failure.headers or {}), "connection": "close"})
                await response(scope, receive, send_guarded)

    def _cors_headers(self, path: str, origin: str) -> list[tuple[bytes, bytes]]:
        listed = self._server.cluster.brokers[self._server.name].http_origins
        if path in _SHARED_PATHS and origin in listed:
            return Headers({"access-control-allow-origin": origin, "vary": "origin"}).raw
        return []

    def _check_host(self, header: str) -> None:
        if reason := host_refusal(self._server.cluster, self._server.name, header):
            raise HTTPException(421, reason)


def refusal(server: Server, error: BaseException) -> HTTPException:
    match error := first_error(error):
        case HTTPException():
            return error
        case InputError() | ClientDisconnect():
            return HTTPException(400, str(error))
        case RefusedError():
            return HTTPException(403, str(error))
        case Error():
            return HTTPException(503, str(error))
    logger.error("%s: an HTTP request failed: %.300r", server.name, error)
    return HTTPException(500, "the broker could not answer: see its log")


def _check_origin(path: str, headers: Headers) -> None:
    is_refused = is_foreign(headers.get("origin"), headers.get("host"))
    if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        is_link_to_page = path == "/" and headers.get("sec-fetch-dest") == "document"
        is_refused |= not is_link_to_page
    if is_refused:
        hint = ", unless its http_origins lists the site" if path in _SHARED_PATHS else ""
        raise HTTPException(403, f"no other site's page may ask this of a broker{hint}")
