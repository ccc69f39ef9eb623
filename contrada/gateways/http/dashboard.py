"""The dashboard's files, and the routes under /dashboard/ that only its own page relies on."""

import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib.resources import files
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from contrada.client.api.asynchronous import Client
from contrada.covering.language.syntax import render_scalar
from contrada.errors import InputError
from contrada.gateways.http.admission import Admission, Quota
from contrada.gateways.http.bodies import Stream, Write, json_response, read_object
from contrada.gateways.http.watching import watch, watch_view

WATCHES = Quota("watches", 8)

_CLIENT_NAME = "dashboard"
_FILTERS_LISTED = 50
_MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}

_Question = Callable[[Client, dict[str, Any]], Awaitable[object]]


def routes(admission: Admission) -> list[Route]:
    server = admission.server

    async def session(request: Request) -> Response:
        with admission.user(request) as user:
            await read_object(request)
            where = {"cluster": server.cluster.name, "broker": server.name}
            return json_response({**where, "user": user.name or None, "admin": user.admin})

    def asking(question: _Question) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            async with admission.client(request, _CLIENT_NAME) as client:
                return json_response(await question(client, await read_object(request)))

        return answer

    async def status(client: Client, _: dict[str, Any]) -> object:
        # A broker that is down cannot report its links, so those of the file go along.
        links = [[link.dialler, link.listener] for link in server.cluster.links]
        return {**await client.status(), "planned_links": links, "seconds": time.monotonic()}

    async def explain(request: Request) -> Response:
        # The body is the event, exactly as it was typed.
        return await asking(partial(_explain, request.query_params))(request)

    async def events(request: Request) -> Response:
        async def produce(write: Write) -> None:
            may_see = admission.permission_check(request)
            async with admission.client(request, _CLIENT_NAME, WATCHES) as client:
                body = await read_object(request)
                follow = watch_view if body.get("view") is True else watch
                await follow(client, _text(body, "filter"), may_see, write)

        return Stream("application/x-ndjson", produce)

    private = {
        "session": session,
        "status": asking(status),
        "link": asking(_link),
        "explain": explain,
        "watch": events,
    }
    return [
        *(Route(f"/dashboard/{name}", each, methods=["POST"]) for name, each in private.items()),
        *(
            _file(each.name, each.read_bytes())
            for each in (files(__package__) / "static").iterdir()
            if each.name.rpartition(".")[2] in _MEDIA_TYPES
        ),
    ]


def _file(name: str, content: bytes) -> Route:
    async def serve(_: Request) -> Response:
        return Response(content, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    return Route("/" if name == "index.html" else f"/dashboard/{name}", serve)


async def _link(client: Client, body: dict[str, Any]) -> object:
    """What each end has sent the other. None for an end that does not answer."""
    one, other = _text(body, "one"), _text(body, "other")
    brokers = (await client.routes(limit=_FILTERS_LISTED))["brokers"]

    def sent(name: str, peer: str) -> object:
        if (link := brokers.get(name, {}).get("links", {}).get(peer)) is None:
            return None
        return {**link, "totals": [each for each in brokers[name]["totals"] if each["via"] == peer]}

    return [sent(one, other), sent(other, one)]


async def _explain(options: Mapping[str, str], client: Client, event: dict[str, Any]) -> object:
    name, origin = options.get("client") or None, options.get("origin") or None
    report = await client.explain(event, client=name, origin=origin)
    # As text, since JavaScript would round large integers.
    for facts in report["brokers"].values():
        for fail in (fail for miss in facts["misses"] for fail in miss["fails"]):
            found = fail["found"].items()
            fail["found"] = [[name, v if v is None else render_scalar(v)] for name, v in found]
    return report


def _text(body: dict[str, Any], key: str) -> str:
    if not isinstance(text := body.get(key), str):
        raise InputError(f"the request needs {key!r}, as a string")
    return text
