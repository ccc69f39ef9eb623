"""Putting together what the brokers say of their clients. It does no I/O, so any client can use it.

listing = Listing("events_published > 100", limit=20)
while command := listing.command():
    listing.add(await client._give(command))
listing.report()
"""

from operator import itemgetter
from typing import Any

from contrada.client.api.surveys import Report, answers_with, silent
from contrada.covering.filter import Filter
from contrada.errors import InputError
from contrada.files.spelling import suggest
from contrada.protocol.client_list import FIELDS, MAX_LISTED, SortKey, fields_in
from contrada.protocol.commands import ListClients

DEFAULT_SORT = "published_per_second"
DEFAULT_LIMIT = 50


class Listing:
    """One page of the cluster's clients. A long or far one takes several rounds of asking."""

    def __init__(
        self,
        where: str = "",
        *,
        sort: str = DEFAULT_SORT,
        reverse: bool = False,
        limit: int = DEFAULT_LIMIT,
        offset: int = 0,
        **equal: str | None,
    ) -> None:
        """`equal` gives values that fields must have. Raises InputError."""
        wanted = Filter(where)
        for field, value in equal.items():
            if value:
                wanted &= Filter(f'"{field}" = :value', params={"value": value})
        for field in (sort, *fields_in(str(wanted))):
            if field not in FIELDS:
                raise InputError(
                    f"a client has no field {field[:40]!r}: {suggest(field, FIELDS)} "
                    "(text needs single quotes, as in user = 'till')"
                )
        self._command: ListClients | None = ListClients(
            str(wanted), sort, reverse, min(offset + limit, MAX_LISTED), None
        )
        self._offset, self._end = offset, offset + limit
        self._rows: dict[str, dict[str, Any]] = {}
        """By id, as a client whose place changes between two rounds may be in both."""
        self._first: Report = {}
        self._unreachable: set[str] = set()

    def command(self) -> ListClients | None:
        """What to give the brokers next, or None once the page is complete."""
        return self._command

    def add(self, answer: Report) -> None:
        """Take the brokers' answer to the last command."""
        asked, reports = self._command, answers_with("clients", answer)
        assert asked
        self._unreachable.update(silent(answer, reports))
        self._first = self._first or {
            "cluster": answer["cluster"],
            "brokers": list(reports),
            "matching": sum(each["matching"] for each in reports.values()),
            "bans": _bans(reports),
        }
        found = [(SortKey(*key), row) for each in reports.values() for key, row in each["clients"]]
        # Beyond the limit, a broker may have left out some that belong in between.
        found = sorted(found, key=itemgetter(0), reverse=asked.reverse)[: asked.limit]
        self._rows.update((row["id"], row) for _, row in found)
        self._command = None
        if len(found) == asked.limit and (lacking := self._end - len(self._rows)):
            self._command = asked._replace(limit=min(lacking, MAX_LISTED), after=found[-1][0])

    def report(self) -> Report:
        """docs/clients.md lists its keys."""
        clients = list(self._rows.values())[self._offset :]
        return {**self._first, "unreachable": sorted(self._unreachable), "clients": clients}


def outcome(answer: Report) -> Report:
    """What came of a `Kick` or of `LiftBans`. Raises RefusedError if a broker would not do it."""
    reports = answers_with("bans", answer)
    return {
        "cluster": answer["cluster"],
        "unreachable": silent(answer, reports),
        "kicked": sum(each.get("kicked", 0) for each in reports.values()),
        "clients": [row for each in reports.values() for row in each.get("clients", ())],
        "bans": _bans(reports),
    }


def _bans(reports: dict[str, Report]) -> list[Report]:
    selector = itemgetter("name", "user", "host")
    return list({selector(ban): ban for each in reports.values() for ban in each["bans"]}.values())
