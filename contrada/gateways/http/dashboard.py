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
from contrada.errors import RefusedError
from contrada.gateways.http import steering
from contrada.gateways.http.admission import Admission, Quota
from contrada.gateways.http.bodies import Stream, Write, json_response, read_object, text_in
from contrada.gateways.http.watching import watch, watch_view
from contrada.protocol.client_list import OPERATOR
from contrada.protocol.frames import RETIRING
from contrada.topology.model import Cluster

WATCHES = Quota("watches", 8)

_WATCHER_NAME = "dashboard"
_FILTERS_LISTED = 50
_MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}


def routes(admission: Admission) -> list[Route]:
    server = admission.server

    async def session(request: Request) -> Response:
        with admission.user(request) as user:
            await read_object(request)
            where = {"cluster": server.cluster.name, "broker": server.name}
            return json_response({**where, "user": user.name or None, "admin": user.admin})

    def asking(question: steering.Question) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            if not (user := admission.identify(request)).admin:
                raise RefusedError(f"this is for admins, and user {user.name} is not one")
            # Under this name it is not listed, and no ban keeps it from lifting that ban.
            async with admission.client(request, OPERATOR) as client:
                return json_response(await question(client, await read_object(request)))

        return answer

    async def status(client: Client, _: dict[str, Any]) -> object:
        return {**await client.status(), **_plan(server.cluster), "seconds": time.monotonic()}

    async def explain(request: Request) -> Response:
        # The body is the event, exactly as it was typed.
        return await asking(partial(_explain, request.query_params))(request)

    async def events(request: Request) -> Response:
        async def produce(write: Write) -> None:
            may_see = admission.permission_check(request)
            async with admission.client(request, _WATCHER_NAME, WATCHES) as client:
                body = await read_object(request)
                follow = watch_view if body.get("view") is True else watch
                await follow(client, text_in(body, "filter"), may_see, write)

        return Stream("application/x-ndjson", produce)

    private = {
        "session": session,
        "status": asking(status),
        "link": asking(_link),
        "explain": explain,
        "watch": events,
        **{name: asking(each) for name, each in steering.questions(server).items()},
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


def _plan(cluster: Cluster) -> dict[str, Any]:
    """What this broker knows of the users, and of brokers that may be down and so cannot say."""
    return {
        "planned_links": [[link.dialler, link.listener] for link in cluster.links],
        "joined": [name for name, broker in cluster.brokers.items() if broker.has_joined],
        "retiring": [name for name in cluster.brokers if cluster.retirement_of(name) == RETIRING],
        "users": [
            {"name": name, "admin": user.admin, "tokens": len(user.tokens)}
            for name, user in cluster.users.items()
        ],
    }


async def _link(client: Client, body: dict[str, Any]) -> object:
    """What each end has sent the other. None for an end that does not answer."""
    one, other = text_in(body, "one"), text_in(body, "other")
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
