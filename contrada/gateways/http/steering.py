"""What an admin asks and does on the dashboard's panels: clients, lag, queues and retiring.

Each gives the brokers the same command as its twin on the command line. It does so through a client
with the user's token and the browser's address, so the brokers decide, and log who it was.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from contrada.client.api import arguments, queue_reports
from contrada.client.api.asynchronous import Client
from contrada.client.api.client_list import Listing, outcome
from contrada.client.api.lag import merge_deletion, merge_lag
from contrada.client.api.retirement import at_stake
from contrada.errors import InputError
from contrada.gateways.http.bodies import text_in
from contrada.gateways.http.watching import Abridger
from contrada.protocol import commands
from contrada.protocol.client_list import Selector
from contrada.protocol.frames import IN_SERVICE, RETIRED, RETIRING
from contrada.protocol.limits import MAX_NAME_LENGTH
from contrada.router.server.broker import Server
from contrada.units import parse_duration

Body = dict[str, Any]
Question = Callable[[Client, Body], Awaitable[object]]

CLIENTS_PER_PAGE = 25
_ROWS_LISTED = 100
_EVENTS_PEEKED = 20
# The page gives up after 15 s.
_QUEUE_SECONDS = 10.0


def questions(server: Server) -> dict[str, Question]:
    """By route."""
    return {
        "clients": _clients,
        "kick": _kick,
        "lift": _lift,
        "lag": _lag,
        "delete-durable": _delete_durable,
        "peek": _peek,
        "purge": partial(_change_queue, commands.PurgeQueue),
        "retry": partial(_change_queue, commands.RetryDeadLetters),
        "delete-queue": _delete_queue,
        "at-stake": _at_stake,
        "retire": partial(_set_retirement, server, RETIRING),
        "unretire": partial(_set_retirement, server, IN_SERVICE),
    }


async def _clients(client: Client, body: Body) -> object:
    offset = arguments.count("offset", body.get("offset"), least=0)
    listing = Listing(
        text_in(body, "where"),
        sort=text_in(body, "sort"),
        reverse=body.get("reverse") is True,
        limit=CLIENTS_PER_PAGE,
        offset=offset,
    )
    while command := listing.command():
        listing.add(await client._give(command))
    return {**listing.report(), "offset": offset, "limit": CLIENTS_PER_PAGE}


async def _kick(client: Client, body: Body) -> object:
    seconds = parse_duration(text) if (text := _optional(body, "for")) else 0.0
    reason = (text := _optional(body, "reason")) and arguments.name("the reason", text)
    command = commands.Kick(_selector(body), _optional(body, "id"), seconds, reason)
    return outcome(await client._give(command))


async def _lift(client: Client, body: Body) -> object:
    return outcome(await client._give(commands.LiftBans(_selector(body))))


async def _lag(client: Client, body: Body) -> object:
    report = merge_lag(await client._give(commands.MeasureLag(_optional(body, "name"))))
    queues = [row for row in report["readers"] if row["kind"] == "queue"]
    readers = [row for row in report["readers"] if row["kind"] != "queue"]
    return {**report, "queues": queues, "readers": readers[:_ROWS_LISTED], "total": len(readers)}


async def _delete_durable(client: Client, body: Body) -> object:
    command = commands.DeleteDurable(_optional(body, "user"), _name(body, "name"))
    return merge_deletion(command, await client._give(command))


async def _peek(client: Client, body: Body) -> object:
    queue, dead_letters = _name(body, "queue"), body.get("dead_letters") is True
    command = commands.PeekQueue(queue, _EVENTS_PEEKED, dead_letters, _QUEUE_SECONDS)
    report = queue_reports.merge_answer(command, await client._give(command))
    for event in report["events"]:
        payload = event.pop("payload")
        event["payload_size"] = None if payload is None else len(payload)
        event["attributes"] = Abridger().pairs(event["attributes"])
    return {**report, "limit": _EVENTS_PEEKED}


async def _change_queue(
    kind: type[commands.PurgeQueue | commands.RetryDeadLetters], client: Client, body: Body
) -> object:
    command = kind(_name(body, "queue"), _QUEUE_SECONDS)
    return queue_reports.merge_answer(command, await client._give(command))


async def _delete_queue(client: Client, body: Body) -> object:
    is_dry_run = body.get("confirmed") is not True
    command = commands.DeleteQueue(_name(body, "queue"), is_dry_run, _QUEUE_SECONDS)
    return queue_reports.merge_deletion(command, await client._give(command))


async def _at_stake(client: Client, body: Body) -> object:
    name = _name(body, "broker")
    report = at_stake(name, await client._give(commands.MeasureLag()), await client.status())
    return {**report, "readers": report["readers"][:_ROWS_LISTED], "total": len(report["readers"])}


async def _set_retirement(server: Server, state: str, client: Client, body: Body) -> object:
    """Only the step that can be undone. `contrada retire` takes the last one."""
    name = _name(body, "broker")
    if name == server.name and state == RETIRING:
        raise InputError(f"{name} serves this page, and would send it away: use another broker's")
    if server.cluster.retirement_of(name) == RETIRED:
        raise InputError(f"{name} is already retired")
    if name not in server.cluster.brokers:
        raise InputError(f"there is no broker {name!r}")
    await client._give(commands.Retire(name, state))
    return {}


def _selector(body: Body) -> Selector:
    """An empty one would select everybody."""
    if not any(selector := Selector(*(_optional(body, field) for field in Selector._fields))):
        raise InputError("say whom: give a name, a user or a host")
    return selector


def _name(body: Body, key: str) -> str:
    """It need not be printable, as a client may call itself anything and must still be kicked."""
    if not 0 < len(text := text_in(body, key)) <= MAX_NAME_LENGTH:
        raise InputError(f"the {key} must be 1 to {MAX_NAME_LENGTH} characters, not {len(text):,}")
    return text.encode(errors="replace").decode()


def _optional(body: Body, key: str) -> str:
    return "" if body.get(key) in (None, "") else _name(body, key)
