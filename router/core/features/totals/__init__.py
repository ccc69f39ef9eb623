"""Totals: `COUNT`, `SUM` and the others over tumbling windows, worked out where the events are.

A subscription to totals attracts no events. Its broker asks each origin to fold its log, and merges
the answers into rows. An answer depends only on a stretch of one log, so it can be asked for again
after any fault, and shared by all who ask the same.

`folding.py` is the origin's part, and `relay.py` that of the brokers on the way. At the
subscriber's broker, `totalling.py` asks those in `origins.py`, `merging.py` and `resends.py` merge
the answers, and `rows.py` sends the rows.
"""

from contextlib import suppress
from itertools import islice
from typing import Any

from contrada.covering.filter import EVERYTHING
from contrada.covering.query import Query
from contrada.errors import FilterError
from contrada.protocol.frames import CancelFold, Fold, Folded, Position
from contrada.protocol.priorities import origin_of
from contrada.protocol.spans import Spans
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.totals.relay import Relay
from contrada.router.core.features.totals.totalling import Totalling
from contrada.router.core.overlay.membership import LogLost, ServersChanged
from contrada.router.core.overlay.neighbours import LinkLeft, NextHopsChanged
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.subscriptions import TotalsClosed, TotalsSet
from contrada.router.core.streams.pages import PageRead

_MAX_LISTED_TEXT = 1_000_000


class Totals(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._relay = Relay(parts)
        self._served: dict[Subscription, Totalling] = {}

    def handlers(self) -> Handlers:
        relay = self._relay
        return Handlers(
            from_link={Fold: relay.on_fold, CancelFold: relay.on_cancel, Folded: relay.on_folded},
            signals={
                TotalsSet: self._on_set,
                TotalsClosed: self._on_closed,
                # Quenching, which comes earlier among the features, has added its notices by now.
                PageRead: relay.on_page,
                LogLost: self._on_log_lost,
                LinkLeft: lambda signal: relay.on_link_left(signal.link),
                NextHopsChanged: lambda _: relay.follow_next_hops(),
                ServersChanged: lambda _: relay.follow_next_hops(),
            },
        )

    def status(self) -> dict[str, Any]:
        foldings = sum(bool(each.folding) for each in self._relay.by_request.values())
        folded = self.context.counters["events_folded"]
        facts = {"subscriptions": len(self._served), "foldings": foldings, "events_folded": folded}
        return {"totals": facts}

    def routes(self, limit: int) -> dict[str, Any]:
        """Each query that waits here for an answer, and the origins that it waits for."""
        origins: dict[tuple[str, tuple[str, ...], str | None], set[str]] = {}
        for pending in self._relay.by_request.values():
            if pending.link or pending.folding:
                stream, totals, filters = pending.question[:3]
                key = totals, tuple(filters), pending.link.neighbour if pending.link else None
                origins.setdefault(key, set()).add(origin_of(stream))
        listed, room = [], _MAX_LISTED_TEXT
        for (totals, where, via), names in islice(origins.items(), limit):
            if (room := room - len(totals) - sum(map(len, where))) < 0:
                break
            listed.append({"query": _whole(totals, where), "origins": sorted(names), "via": via})
        return {"totals": listed, "totals_total": len(origins)}

    def _on_set(self, signal: TotalsSet) -> None:
        subscription, resume = signal.subscription, signal.resume
        if resume:
            cursor = {stream: Position(epoch, at) for stream, epoch, at in resume.cursor}
            spans = Spans.of(resume.counted)
        elif subscription in self._served:
            cursor, spans = self._served[subscription].hand_over()
        else:
            return  # It has yet to start, and will then have this query.
        assert subscription.totals
        self._served[subscription] = Totalling(
            self.parts, self._relay, subscription, subscription.totals, cursor, spans
        )

    def _on_log_lost(self, signal: LogLost) -> None:
        for each in self._served.values():
            each.origins.on_log_lost(signal.record)

    def _on_closed(self, signal: TotalsClosed) -> None:
        if served := self._served.pop(signal.subscription, None):
            served.stop()


def _whole(totals: str, filters: tuple[str, ...]) -> str:
    """A question's query, with its condition back in place. One passed on has not been checked."""
    with suppress(FilterError):
        if str(EVERYTHING) not in filters and (asked := Query(totals)._totals):
            return asked.text(f" WHERE {' OR '.join(filters)}")
    return totals
