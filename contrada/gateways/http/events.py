"""The routes for publishers and subscribers."""

from functools import partial

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute

from contrada.gateways.http import event_stream, publishing, websocket
from contrada.gateways.http.admission import Admission
from contrada.gateways.http.publishers import Publishers


def routes(admission: Admission, nursery: trio.Nursery) -> list[BaseRoute]:
    publishers = Publishers(admission.server, nursery)

    async def events(request: Request) -> Response:
        if request.method == "POST":
            return await publishing.publish(admission, publishers, request)
        return await event_stream.subscribe(admission, request)

    return [
        Route("/events", events, methods=["GET", "POST"]),
        WebSocketRoute("/events", partial(websocket.converse, admission)),
        Route("/tickets", partial(event_stream.issue_ticket, admission), methods=["POST"]),
    ]
