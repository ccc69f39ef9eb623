"""Asking every broker, and putting their reports together into one answer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from contrada.client.api import arguments
from contrada.client.core.requests import Request
from contrada.client.core.sending.rows import RowEncoder
from contrada.client.core.typed import Publishable, unwrap
from contrada.client.driving.driver import Driver
from contrada.errors import EventError, InputError, RefusedError
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.commands import Command
from contrada.protocol.frames import Welcome
from contrada.protocol.limits import MAX_EXPLAINED_SIZE

Report = dict[str, Any]


async def ask(
    driver: Driver, topic: str, limit: int = 0, event: bytes = b"", client: str = ""
) -> tuple[Welcome, dict[str, Report]]:
    """The broker that was asked, and each broker's report. Raises DisconnectedError."""
    limit = min(arguments.count("limit", limit, least=0), 2**32)
    return await _answers(driver, lambda: driver.session.survey(topic, limit, event, client))


async def give(driver: Driver, command: Command) -> Report:
    """What each broker reports of an admin's command, and which could not be reached."""
    return gather(*await _answers(driver, lambda: driver.session.requests.command(command)))


async def _answers(
    driver: Driver, begin: Callable[[], Request]
) -> tuple[Welcome, dict[str, Report]]:
    welcome, request = driver.call(lambda: (driver.session.welcome, begin()))
    await driver.answer(request)
    assert welcome
    return welcome, request.reports


def gather(welcome: Welcome, reports: dict[str, Report]) -> Report:
    brokers = dict(sorted(reports.items()))
    named = {name for facts in brokers.values() for name in facts.get("links", ())}
    named.update(*(facts.pop("members", ()) for facts in brokers.values()))
    unreachable = sorted(named - brokers.keys())
    return {"cluster": welcome.cluster, "unreachable": unreachable, "brokers": brokers}


def answers_with(key: str, report: Mapping[str, Any]) -> dict[str, Report]:
    """By broker. One that does not know the command lacks the key. Raises RefusedError."""
    for name, facts in report["brokers"].items():
        if "error" in facts:
            raise RefusedError(f"broker {name}: {facts['error']}")
    return {name: facts for name, facts in report["brokers"].items() if key in facts}


def silent(report: Mapping[str, Any], answered: Iterable[str]) -> list[str]:
    """Every other broker that is known."""
    return sorted({*report["unreachable"], *report["brokers"]}.difference(answered))


def encode_subject(event: Publishable) -> bytes:
    encoder = RowEncoder()
    row = encoder.plain_values(*unwrap(event, None))
    body = Batch(contents=Contents(encoder.names, [row], None)).body
    if len(body) > MAX_EXPLAINED_SIZE:
        raise EventError(
            f"explain takes an event of at most {MAX_EXPLAINED_SIZE:,} bytes, not {len(body):,}: "
            "leave its large attributes out"
        )
    return body


def trace(welcome: Welcome, reports: dict[str, Report], origin: str | None) -> Report:
    """Add each hop from the origin outward, with how many subscriptions match behind it."""
    origin, report = origin or welcome.broker, gather(welcome, reports)
    brokers = report["brokers"]
    if origin not in brokers:
        why = "cannot be reached" if origin in report["unreachable"] else "is not in this cluster"
        raise InputError(f"broker {origin} {why}, so nothing can be explained from there")
    hops: list[Report] = []
    unvisited = {name: facts.pop("onward", {}) for name, facts in brokers.items()}
    stack = [(origin, "", False)]
    while stack:
        name, parent, standing = stack.pop()
        if name not in unvisited:
            continue  # The tree changed while they answered.
        if parent:
            hops.append({"from": parent, "to": name, "standing": standing})
        onward = sorted(unvisited.pop(name).items(), reverse=True)
        stack += [(peer, name, wanted) for peer, wanted in onward if peer in unvisited]
    behind = {name: facts.get("matching", 0) for name, facts in brokers.items()}
    counting = {name: facts.get("counting", 0) for name, facts in brokers.items()}
    needs = {name: facts.pop("needs", []) for name, facts in brokers.items()}
    conflating = {name: facts.pop("conflating", 0) for name, facts in brokers.items()}
    flooded = {name: facts.pop("flooded", []) for name, facts in brokers.items()}
    for hop in reversed(hops):
        hop["carries"], here = needs[hop["to"]], needs[hop["from"]]
        needs[hop["from"]] = (
            None if None in (here, hop["carries"]) else sorted({*here, *hop["carries"]})
        )
        hop["matching"] = behind[hop["to"]]
        # A filter may not stand here yet, but a publisher's advertisement would pull it.
        hop["crosses"] = hop["standing"] or hop["matching"] > 0
        may_withhold = hop["to"] not in flooded[hop["from"]]
        hop["conflated"] = may_withhold and 0 < hop["matching"] == conflating[hop["to"]]
        behind[hop["from"]] += hop["matching"]
        conflating[hop["from"]] += conflating[hop["to"]]
        hop["counting"] = counting[hop["to"]]
        counting[hop["from"]] += hop["counting"]
    return {"origin": origin, "hops": hops, **report}
