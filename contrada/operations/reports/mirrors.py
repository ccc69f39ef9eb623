"""What `status` says of mirrors."""

from collections.abc import Iterator, Mapping
from typing import Any

from contrada.operations.tables import count_of, format_table

_COLUMNS = ("origin", "mirror", "state", "waited for", "events behind", "seconds behind")


def describe_mirrors(report: Mapping[str, Any]) -> str:
    rows = [
        [
            origin,
            name,
            facts["state"],
            "yes" if facts["is_awaited"] else "not yet" if facts["wait"] else "no",
            "-" if facts["events_behind"] is None else facts["events_behind"],
            round(facts["seconds_behind"]),
        ]
        for origin, broker in sorted(report["brokers"].items())
        for name, facts in broker["mirrors"].items()
    ]
    return format_table(_COLUMNS, rows) if rows else ""


def mirror_problems(report: Mapping[str, Any]) -> Iterator[str]:
    for name, broker in sorted(report["brokers"].items()):
        mirrors = broker["mirrors"]
        for mirror, facts in mirrors.items():
            if facts["state"] != "in sync":
                behind = facts["events_behind"]
                lack = f", and lacks {count_of(behind, 'event')}" if behind else ""
                yield f"{name}: mirror {mirror} is {facts['state']}{lack}"
        waited = [mirror for mirror, facts in mirrors.items() if facts["wait"]]
        if waited and not any(facts["is_awaited"] for facts in mirrors.values()):
            yield f"{name}: its events have one copy until {' or '.join(waited)} has caught up"
        for origin, copy in sorted(broker["copies"].items()):
            if copy["is_served"]:
                state = "is getting its log back" if origin in report["brokers"] else "is away"
                doubt = "" if copy["is_complete"] else ", which may lack its last events"
                yield f"{origin} {state}: {name} serves its copy of that log{doubt}"
