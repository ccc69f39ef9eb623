"""POST /events. Every event is checked before any is published, so a bad one costs nothing."""

from collections.abc import Callable, Iterable
from typing import Any

import trio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from contrada.client.api import arguments
from contrada.client.api.asynchronous import Client
from contrada.client.core.typed import unwrap
from contrada.errors import DisconnectedError, Error, InputError, RefusedError
from contrada.gateways.http.admission import Admission, token_of
from contrada.gateways.http.bodies import json_response, read_body
from contrada.gateways.http.client_pool import ClientPool, flush
from contrada.gateways.http.cloudevents import is_batch
from contrada.gateways.http.labels import Posted, labelled_events
from contrada.gateways.http.middleware import refusal
from contrada.gateways.http.options import LABELLING, PUBLISHING, Options
from contrada.gateways.http.posted import Body, check_values
from contrada.gateways.http.server.connection import ANSWER_SECONDS, Connection
from contrada.protocol.limits import MIB

MAX_BODY_SIZE = 16 * MIB
MAX_EVENTS = 100_000
MAX_CONTAINERS = 1_000_000
"""In all its events, which are kept decoded until the last is checked."""


async def publish(admission: Admission, pool: ClientPool, request: Request) -> Response:
    events: list[Posted] = []
    with admission.user(request):
        query = Options.of_query(request.scope["query_string"], (*PUBLISHING, "name", *LABELLING))
        options, name = query.for_publish(), query.client_name("http")
        body = Body(await read_body(request, MAX_BODY_SIZE))
        posted = labelled_events(request.headers, query, body)
        request.scope["note_progress"]()
        address = Connection.of(request.scope).address
        async with pool.lend(token_of(request), name, address) as client:
            try:
                await _check(client, posted, options, events)
            except (InputError, RefusedError) as error:
                failure = refusal(admission.server, error)
                where = {"line": body.line, "event": len(events) + 1 if body.is_text else None}
                answer = {"error": failure.detail, **where, "published": 0}
                return json_response(answer, failure.status_code)
            if not (events or is_batch(request.headers)):
                raise InputError('the body holds no event: send one, such as {"price": 5}')
            request.scope["note_progress"]()
            if reason := admission.server.lack_of_mirror:
                return json_response({"error": reason, "published": 0, "unconfirmed": 0}, 503)

            def is_worth_waiting() -> bool:
                request.scope["note_progress"]()
                return pool.was_slowed(client, ANSWER_SECONDS)

            return await _send(client, events, options, is_worth_waiting)


async def _check(
    client: Client, events: Iterable[Posted], options: dict[str, Any], good: list[Posted]
) -> None:
    """Add them to `good`, or raise what `client.publish` would for the first bad one."""
    driver = client._driver
    if driver.session.welcome is None:
        raise DisconnectedError("the broker is stopping or reloading: try again")
    reserved = arguments.reserved(options["ttl"], options["retain_key"])
    priority, containers = arguments.priority(options["priority"]), 0
    for count, (event, payload) in enumerate(events):
        if count == MAX_EVENTS:
            raise HTTPException(413, f"a request holds at most {MAX_EVENTS:,} events: split it")
        if driver.should_yield:
            await driver.yield_now()
        if (containers := containers + check_values(event)) > MAX_CONTAINERS:
            limit = f"{MAX_CONTAINERS:,} lists and objects"
            raise HTTPException(413, f"a request holds at most {limit}: split it")
        attributes, own = (event, reserved) if type(event) is dict else unwrap(event, reserved)
        driver.session.outbox.checked_row(attributes, payload, None, priority, own)
        good.append((event, payload))


async def _send(
    client: Client,
    events: list[Posted],
    options: dict[str, Any],
    is_worth_waiting: Callable[[], bool],
) -> Response:
    queued, dropped, reason = 0, client.events_dropped, None
    while reason is None:
        with trio.move_on_after(ANSWER_SECONDS):
            try:
                for event, payload in events[queued:]:
                    await client.publish(event, payload, **options)
                    queued += 1
                await flush(client)
                if client.events_dropped == dropped:
                    return json_response({"published": queued})
                reason = str(client._driver.session.outbox.refusal)
            except Error as error:
                reason = str(error)
        if not (reason or is_worth_waiting()):
            reason = f"the events were not acknowledged within {ANSWER_SECONDS:g} s"
    # A reload may have had some dropped from the middle.
    published = queued - client.events_unacknowledged if client.events_dropped == dropped else 0
    answer = {"error": reason, "published": published, "unconfirmed": queued - published}
    return json_response(answer, 503)
