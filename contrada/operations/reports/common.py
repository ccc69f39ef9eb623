"""What several reports say alike."""

from collections.abc import Iterable, Mapping
from typing import Any

from contrada.operations.tables import count_of


def heading(report: Mapping[str, Any]) -> str:
    line = f"cluster {report['cluster']}: {count_of(len(report['brokers']), 'broker')} answered"
    if report["unreachable"]:
        line += f"; unreachable: {', '.join(sorted(report['unreachable']))}"
    return line


def describe_client(facts: Mapping[str, Any]) -> str:
    return f"client {facts['client']!r}" + (f" (user {facts['user']})" if facts["user"] else "")


def join_lines(lines: Iterable[str]) -> str:
    """A line break in somebody's filter or value must not pass for a line of the report."""
    return "\n".join(line.replace("\n", "\\u000a") for line in lines)


def describe_unread(broker: Mapping[str, Any]) -> list[str]:
    return [
        f"filters could not see all the fields of {count_of(each['count'], 'message')} on "
        f"{each['topic']!r}. The last was from {each['client']!r}: {each['reason']}"
        for each in broker["unread_payloads"]
    ]
