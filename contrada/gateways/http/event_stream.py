"""GET /events, as Server-Sent Events, and the tickets for it."""

import dataclasses
import math
import time

import trio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from contrada.errors import InputError
from contrada.gateways.http import tickets
from contrada.gateways.http.admission import Admission, PermissionCheck, Quota
from contrada.gateways.http.bodies import Stream, Write, json_line, json_response, read_object
from contrada.gateways.http.middleware import refusal
from contrada.gateways.http.options import FILTERING, SUBSCRIBING, Options
from contrada.gateways.http.remote_view import Remote, remote_for
from contrada.router.core.transport.connections import STOPPING

STREAMS = Quota("streams and WebSockets", 1024)

_MEDIA_TYPE = "text/event-stream"
_RETRY_MILLISECONDS = 1000
_PASSING = (429, 503)


async def subscribe(admission: Admission, request: Request) -> Response:
    server = admission.server
    options = Options.of_query(request.scope["query_string"], (*SUBSCRIBING, "ticket", "name"))
    name = options.client_name("http")
    token, seconds = None, math.inf
    if (ticket := options.text("ticket")) is not None:
        try:
            token, seconds = tickets.redeem(server.cluster, ticket, options.filter())
        except HTTPException:
            admission.denied += 1
            raise
    # An EventSource keeps its first URL, and so the header is the newer.
    last_event_id = request.headers.get("last-event-id") or options.text("last_event_id")

    async def produce(write: Write) -> None:
        until_stop = response.until_sent.enter_context(admission.shutdown.stream())
        may_see = admission.permission_check(request, token)
        subscription, has_begun = remote_for(server, options, last_event_id), False
        try:
            async with (
                admission.client(request, name, STREAMS, token, protocol="sse") as client,
                subscription.subscribed(client),
            ):
                has_begun = True
                await write(_opening(subscription))
                with until_stop, trio.move_on_after(seconds):
                    await _relay(subscription, may_see, write)
            reason = STOPPING if until_stop.cancelled_caught else "the ticket has expired"
        except Exception as error:
            failure = refusal(server, error)
            if not has_begun:
                # An EventSource that is told anything but 200 never tries again.
                is_event_source = _MEDIA_TYPE in request.headers.get("accept", "")
                if not (is_event_source and failure.status_code in _PASSING):
                    raise failure from None
                await write(_opening(subscription))
            reason = failure.detail
        await write(_message("end", {"error": reason}))

    response = Stream(_MEDIA_TYPE, produce)
    return response


def _opening(subscription: Remote) -> bytes:
    return f"retry: {_RETRY_MILLISECONDS}\nid: {subscription.first_bookmark}\n\n".encode()


async def _relay(subscription: Remote, may_see: PermissionCheck, write: Write) -> None:
    while True:
        gaps, pieces, progress, news, _ = await subscription.next_update(may_see)
        if gaps:
            await write(b"".join(_message("gap", dataclasses.asdict(gap)) for gap in gaps))
        piece = None
        for piece in pieces:
            # JSON escapes line breaks, so no event can pass for a field.
            await write("".join([f"id: {at}\ndata: {text}\n\n" for text, at in piece]).encode())
        if news:
            await write(_message(*news))
        elif piece is None:
            await write(f"id: {progress}\n\n".encode() if progress else b":\n\n")


def _message(kind: str, data: object) -> bytes:
    return b"event: %b\ndata: %b\n" % (kind.encode(), json_line(data))


async def issue_ticket(admission: Admission, request: Request) -> Response:
    with admission.user(request) as user:
        options = Options(await read_object(request), (*FILTERING, "ttl"))
        if (seconds := options.seconds("ttl") or tickets.USUAL_SECONDS) > tickets.LONGEST_SECONDS:
            raise InputError(f"a ticket's ttl is at most {tickets.LONGEST_SECONDS // 86400} days")
        expires_at = math.ceil(time.time() + seconds)
        ticket = tickets.issue(admission.server.cluster, user, options.filter(), expires_at)
        return json_response({"ticket": ticket, "expires_at": expires_at})
