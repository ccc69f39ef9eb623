"""The routes for machines: /healthz, /readyz and /metrics."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from contrada.gateways.http.admission import Admission
from contrada.gateways.http.metrics import MEDIA_TYPE, exposition
from contrada.router.server.broker import Server


def probes(server: Server) -> list[Route]:
    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        if server.trouble:
            return PlainTextResponse("not ready\n", 503)
        return PlainTextResponse("ok\n")

    return [Route("/healthz", alive), Route("/readyz", ready)]


def metrics(admission: Admission) -> Route:
    server = admission.server

    async def scrape(request: Request) -> Response:
        # This takes no client, so that a broker that is full or draining can still be seen.
        with admission.user(request) as user:
            if not user.admin:
                raise HTTPException(403, f"metrics are for admins, and {user.name} is not one")
            text = exposition(server.cluster.name, server.name, server.status(), admission.denied)
        return Response(text, media_type=MEDIA_TYPE)

    return Route("/metrics", scrape)
