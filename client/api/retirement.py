"""What would be lost with a broker, from the brokers' reports."""

from collections.abc import Mapping
from typing import Any

from contrada.client.api.lag import merge_lag


def at_stake(name: str, measured: Mapping[str, Any], status: Mapping[str, Any]) -> dict[str, Any]:
    """`measured` is the answer to `MeasureLag`. docs/joining.md lists the keys."""
    lag, own = merge_lag(measured), status["brokers"].get(name)
    readers = [
        {key: row[key] for key in ("kind", "name", "client", "user", "broker", "state")}
        | {"events_unread": unread}
        for row in lag["readers"]
        if (unread := row["origins"].get(name, {}).get(_unread_key(row)))
    ]
    # A count that was cut short has not shown that there is nothing to read.
    unfinished = sum(
        not (counted["events_in_log"] or counted["is_counted"])
        if (counted := row["origins"].get(name))
        else name in row["unasked"] and name not in lag["unreachable"]
        for row in lag["readers"]
    )
    retained = own["retained"] if own else {"keys": 0, "dead_letters": 0}
    return {
        "broker": name,
        "readers": readers,
        "unmeasured": lag["unmeasured"] + unfinished,
        "unreachable": lag["unreachable"],
        "retained_keys": retained["keys"] - retained["dead_letters"],
        "dead_letters": retained["dead_letters"],
        "mqtt_sessions": measured["brokers"].get(name, {}).get("sessions", 0),
    }


def _unread_key(row: Mapping[str, Any]) -> str:
    """A group stores no event. Whichever broker serves it next needs even those that have come."""
    return "events_behind" if row.get("kind") == "group" else "events_in_log"
