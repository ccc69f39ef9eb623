"""Retiring a broker: sending its clients away, waiting for its readers, and then forgetting it."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

from contrada.client.api.blocking import SyncClient
from contrada.client.api.retirement import at_stake
from contrada.client.api.surveys import Report
from contrada.errors import DisconnectedError
from contrada.operations.access import Access
from contrada.operations.tables import count_of
from contrada.protocol.commands import MeasureLag, Retire
from contrada.protocol.frames import IN_SERVICE, RETIRED, RETIRING

_POLL_SECONDS = 0.2
_STOPPING_SECONDS = 30.0
_MOST_LISTED = 50


def retire(access: Access, name: str, *, wait_seconds: float, force: bool) -> Report:
    """Its `state` is `retiring` if something would still be lost, which the other keys then say."""
    with access.as_operator() as client:
        if _set_state(client, name, RETIRING)["was"] == RETIRED:
            return {"broker": name, "state": RETIRED}
        deadline = time.monotonic() + wait_seconds
        while True:
            report = _at_stake(client, name)
            is_late = time.monotonic() >= deadline
            if not any(describe_losses(report)) or (force and is_late):
                report["stranded"] = _set_state(client, name, RETIRED)["stranded"]
                if not report["stranded"]:
                    _await_stop(client, name)
                    return report | {"state": RETIRED}
            if is_late:
                return report
            time.sleep(_POLL_SECONDS)


def undo_retirement(access: Access, name: str) -> Report:
    with access.as_operator() as client:
        _set_state(client, name, IN_SERVICE)
    return {"broker": name, "state": "in service"}


def describe_retirement(report: Mapping[str, Any]) -> str:
    name, lines = report["broker"], list(describe_losses(report))
    if report["state"] != RETIRING:
        return "\n".join([f"{name} is {report['state']}", *lines])
    if stranded := report["stranded"]:
        lines.append(f"only {name} links {', '.join(stranded)} to the others at the moment")
    return "\n".join(
        [
            f"{name} is retiring: it takes no clients, and still serves its log",
            *lines,
            "Run this again later, or with --force to accept the loss, or with --undo.",
        ]
    )


def describe_losses(report: Mapping[str, Any]) -> Iterator[str]:
    readers = report.get("readers", [])
    for each in readers[:_MOST_LISTED]:
        who = f"{each['kind']} {each['name'] or each['client']!r}"
        yield f"{who} has yet to read {count_of(each['events_unread'], 'event')} of its log"
    if more := len(readers[_MOST_LISTED:]):
        yield f"and so have {more:,} more readers"
    if unmeasured := report.get("unmeasured"):
        yield f"{count_of(unmeasured, 'subscription')} could not be measured"
    for other in report.get("unreachable", []):
        what = "who has read its log" if other == report["broker"] else "what its readers lack"
        yield f"{other} cannot be reached, so it is not known {what}"
    if keys := report.get("retained_keys"):
        yield f"it holds {count_of(keys, 'retained value')}, unless they are published elsewhere"
    if letters := report.get("dead_letters"):
        yield f"it holds {count_of(letters, 'dead letter')}, of queues that it no longer keeps"
    if sessions := report.get("mqtt_sessions"):
        yield f"it keeps {count_of(sessions, 'persistent MQTT session')}, which would leave with it"


def _at_stake(client: SyncClient, name: str) -> Report:
    stake = at_stake(name, client._give(MeasureLag()), client.status())
    return {**stake, "state": RETIRING, "stranded": []}


def _set_state(client: SyncClient, name: str, state: str) -> Report:
    [facts] = client._give(Retire(name, state))["brokers"].values()
    return dict(facts)


def _await_stop(client: SyncClient, name: str) -> None:
    deadline = time.monotonic() + _STOPPING_SECONDS
    # It may be connected to the very broker.
    with contextlib.suppress(DisconnectedError):
        while name in client.status()["brokers"] and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
