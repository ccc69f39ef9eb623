"""Putting the brokers' reports together, of lag and of deleting a durable subscription."""

from collections.abc import Mapping
from typing import Any

from contrada.client.api.surveys import silent
from contrada.errors import InputError
from contrada.protocol.commands import DeleteDurable


def merge_lag(report: Mapping[str, Any]) -> dict[str, Any]:
    """From the answer to `MeasureLag`. Whoever is furthest behind comes first."""
    # A broker that ran out of time may have said only who the members are.
    brokers = {name: facts for name, facts in report["brokers"].items() if "readers" in facts}
    readers = [row for facts in brokers.values() for row in facts["readers"]]
    readers.sort(key=lambda row: (-row["events_behind"], row["name"] or row["client"] or ""))
    return {
        "cluster": report["cluster"],
        "unreachable": silent(report, brokers),
        "unmeasured": sum(facts["unmeasured"] for facts in brokers.values()),
        "readers": readers,
    }


def merge_deletion(command: DeleteDurable, report: Mapping[str, Any]) -> dict[str, Any]:
    """Raises InputError if no broker had such a subscription."""
    answers = report["brokers"].values()
    deleted = {key: each for facts in answers for key, each in facts["deleted"].items()}
    if not deleted:
        users = sorted({user for facts in answers for user in facts["users"]})
        whose = f" of user {command.user!r}" if command.user else ""
        hint = "contrada lag lists them"
        if users:
            hint = f"give --user, as one of {', '.join(map(repr, users[:10]))}"
        elif report["unreachable"]:
            hint = f"{', '.join(report['unreachable'])} did not answer"
        raise InputError(f"there is no durable subscription {command.name!r}{whose}: {hint}")
    return {
        "name": command.name,
        "user": command.user or None,
        "deleted": list(deleted.values()),
        "unreachable": report["unreachable"],
    }
