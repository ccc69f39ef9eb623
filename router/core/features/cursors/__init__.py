"""Where readers are, and how far behind.

`places.py` hears from the clients, `counting.py` counts at each origin, and `lag.py` puts the two
together. `durables.py` keeps the cursors of durable subscriptions, in `table.py`. `absent.py` takes
those that gateways keep.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol.commands import DeleteDurable, MeasureLag
from contrada.protocol.frames import LoadCursor, Reached, SaveCursor, Survey, Unsubscribe
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.cursors.absent import Absentees, subject_of
from contrada.router.core.features.cursors.counting import Counting
from contrada.router.core.features.cursors.durables import LOAD, Durables
from contrada.router.core.features.cursors.lag import COUNT, Lag, Row, Subject, dispatched_by
from contrada.router.core.features.cursors.places import MAX_PLACES, Places
from contrada.router.core.features.cursors.table import SPREAD
from contrada.router.core.overlay.neighbours import LinkJoined
from contrada.router.core.overlay.surveys import Facts, Reply
from contrada.router.core.parts import Parts
from contrada.router.core.queries.status import QueuesMeasured
from contrada.router.core.sessions.clients import Client, ClientLeft
from contrada.router.core.streams.pages import PageRead

_MAX_MEASURED_FOR_STATUS = 100
_PATIENCE_SECONDS = 1.0
# For clients to answer, for origins to count, and for their answers to come: under a second in all.
_SECONDS_FOR_STATUS = 0.3
_MAX_LAGGING = 20
# A busy reader always has a few events on their way.
_LAGGING_EVENTS, _LAGGING_SECONDS = 1000, 1.0
# A dashboard asks for the status every second, which must not keep the origins counting.
_COSTLY_SECONDS, _REST_PER_SECOND = 0.2, 5


class Cursors(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.gateways: list[Callable[[str], Absentees]] = []
        """Each gives its readers of a name that are away, or with none all."""
        self._places = Places(self.context)
        self._counting = Counting(parts)
        self._lag = Lag(parts, self._places, self._counting)
        self._durables = Durables(parts)
        self._lagging: list[Row] = []
        self._resting_until = -math.inf

    def handlers(self) -> Handlers:
        durables = self._durables
        return Handlers(
            from_client={
                Reached: self._places.on_reached,
                LoadCursor: durables.on_load,
                SaveCursor: durables.on_save,
                Unsubscribe: durables.on_unsubscribe,
                Survey: _keep_to_brokers,
            },
            from_link={Survey: lambda *it: self._lag.on_survey(*it) or durables.on_survey(*it)},
            signals={
                PageRead: self._counting.on_page,
                LinkJoined: lambda signal: durables.on_link_joined(signal.link),
                ClientLeft: self._on_client_left,
            },
            commands={
                MeasureLag: lambda command, _: partial(self.measure, command),
                DeleteDurable: durables.on_delete,
            },
        )

    def measure(self, command: MeasureLag, reply: Reply, lists_absent: bool = True) -> None:
        """Report the lag of this broker's own readers."""
        name, began = command.name, self.context.now.steady
        named = [
            each for each, row in self._durables.open_here().items() if name in ("", row["name"])
        ]
        everyone = dict.fromkeys([*self._lag.suspects(), *self.parts.clients])
        clients = [c for c in everyone if name in ("", c.name, dispatched_by(c)[1])]
        away = self._durables.away(name)
        total = len(away) + sum(len(each.subscriptions) for each in clients)
        total += sum(bool(name) and each.client.name != name for each in named)

        def on_located(subjects: Iterator[Subject]) -> None:
            # Only now, so that one who has left meanwhile is among them.
            kept = [each(name) for each in self.gateways if lists_absent]
            absent = (subject_of(one, self.context) for each in kept for one in each.first)

            def on_rows(rows: list[Row]) -> None:
                unmeasured = max(0, total + sum(each.total for each in kept) - len(rows))
                sessions = sum(each.sessions for each in kept)
                reply({"readers": rows, "unmeasured": unmeasured, "sessions": sessions})

            wanted = (
                s for s in self._named(subjects) if name in ("", s.row["name"], s.row["client"])
            )
            lists = away, wanted, absent
            measured = chain.from_iterable(islice(each, MAX_PLACES) for each in lists)
            self._lag.count(measured, began, command.seconds, on_rows)

        asked = dict.fromkeys([*(each.client for each in named), *clients])
        self._lag.locate(
            [c for c in asked if c.subscriptions][:MAX_PLACES],
            MAX_PLACES,
            _PATIENCE_SECONDS,
            on_located,
        )

    def before_status(self) -> Facts:
        return {} if self.context.now.steady < self._resting_until else self._find_lagging

    def status(self) -> dict[str, Any]:
        return {"lagging": self._lagging}

    def _find_lagging(self, reply: Reply) -> None:
        """It costs nothing while no client has been sent anything."""
        context, limit = self.context, _MAX_MEASURED_FOR_STATUS
        began = counted_from = context.now.steady

        def on_rows(rows: list[Row]) -> None:
            if (took := context.now.steady - counted_from) > _COSTLY_SECONDS:
                self._resting_until = context.now.steady + _REST_PER_SECOND * took
            rows.sort(key=lambda row: -row["events_behind"])
            context.emit(QueuesMeasured({r["name"]: r for r in rows if r["kind"] == "queue"}))
            self._lagging = list(map(_for_status, filter(_is_lagging, rows)))[:_MAX_LAGGING]
            context.scheduler.after_signals(partial(reply, {}))

        def on_located(subjects: Iterator[Subject]) -> None:
            nonlocal counted_from
            counted_from = context.now.steady
            still = set(self._lag.suspects())
            found = islice(self._named(subjects), limit)
            left = (s for s in found if s.subscription and s.subscription.client in still)
            self._lag.count(left, began, _SECONDS_FOR_STATUS, on_rows)

        self._lag.locate(self._lag.suspects()[:limit], limit, _SECONDS_FOR_STATUS, on_located)

    def _named(self, subjects: Iterator[Subject]) -> Iterator[Subject]:
        durables = self._durables.open_here()
        for each in subjects:
            if each.subscription in durables:
                each.row |= durables[each.subscription]
            yield each

    def _on_client_left(self, signal: ClientLeft) -> None:
        self._places.on_client_left(signal.client)
        self._durables.on_client_left(signal.client)


def _keep_to_brokers(client: Client, survey: Survey) -> None:
    """Even an admin must not read or write cursors this way."""
    if survey.topic in (COUNT, LOAD, SPREAD):
        raise ProtocolError(f"only a broker may make the survey {survey.topic!r}")


def _is_lagging(row: Row) -> bool:
    is_far = row["events_behind"] >= _LAGGING_EVENTS or row["seconds_behind"] >= _LAGGING_SECONDS
    return bool(is_far and row["kind"] != "queue")


def _for_status(row: Row) -> Row:
    keys = "client", "user", "name", "events_behind", "seconds_behind", "accuracy", "queued_bytes"
    origins = [origin for origin, each in row["origins"].items() if each["events_in_log"]]
    return {key: row[key] for key in keys} | {"catching_up_with": origins[:_MAX_LAGGING]}
