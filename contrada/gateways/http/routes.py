"""Every route of a broker's HTTP side, and the application that they make."""

from functools import partial

import trio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute

from contrada.gateways.http import dashboard, event_stream, feed, publishing, websocket
from contrada.gateways.http.admission import Admission
from contrada.gateways.http.client_pool import ClientPool
from contrada.gateways.http.metrics import MEDIA_TYPE, exposition
from contrada.gateways.http.middleware import Middleware


def application(admission: Admission, nursery: trio.Nursery) -> Middleware:
    server, pool = admission.server, ClientPool(admission.server, nursery)

    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        if server.trouble:
            return PlainTextResponse("not ready\n", 503)
        return PlainTextResponse("ok\n")

    async def events(request: Request) -> Response:
        if request.method == "POST":
            return await publishing.publish(admission, pool, request)
        return await event_stream.subscribe(admission, request)

    async def metrics(request: Request) -> Response:
        # This takes no client, so that a broker that is full or draining can still be seen.
        with admission.user(request) as user:
            if not user.admin:
                raise HTTPException(403, f"metrics are for admins, and {user.name} is not one")
            lag, status = await server.lag(), server.status()
            text = exposition(server.cluster.name, server.name, status, admission.denied, lag)
        return Response(text, media_type=MEDIA_TYPE)

    routes = [
        Route("/events", events, methods=["GET", "POST"]),
        WebSocketRoute("/events", partial(websocket.converse, admission)),
        Route("/tickets", partial(event_stream.issue_ticket, admission), methods=["POST"]),
        Route("/feed", partial(feed.feed, admission)),
        Route("/metrics", metrics),
        *dashboard.routes(admission),
    ]
    probes = [Route("/healthz", alive), Route("/readyz", ready)]
    return Middleware(server, probes=probes, routes=routes)
