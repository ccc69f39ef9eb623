"""The routes for publishers and subscribers."""

from functools import partial

import trio
from starlette.routing import BaseRoute, Route, WebSocketRoute

from contrada.gateways.http import event_stream, publishing, websocket
from contrada.gateways.http.admission import Admission
from contrada.gateways.http.publishers import Publishers


def routes(admission: Admission, nursery: trio.Nursery) -> list[BaseRoute]:
    publishers = Publishers(admission.server, nursery)
    return [
        Route("/events", partial(publishing.publish, admission, publishers), methods=["POST"]),
        Route("/events", partial(event_stream.subscribe, admission), methods=["GET"]),
        WebSocketRoute("/events", partial(websocket.converse, admission)),
        Route("/tickets", partial(event_stream.issue_ticket, admission), methods=["POST"]),
    ]
