"""Where readers are, and how far behind.

`places.py` hears from the clients, `counting.py` counts at each origin, and `lag.py` puts the two
together.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol.commands import MeasureLag
from contrada.protocol.frames import Reached, Survey
from contrada.protocol.queues import queue_of_dispatcher
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.cursors.counting import Counting
from contrada.router.core.features.cursors.lag import COUNT, Lag, Row, Subject
from contrada.router.core.features.cursors.places import MAX_PLACES, Places
from contrada.router.core.overlay.surveys import Facts, Reply
from contrada.router.core.parts import Parts
from contrada.router.core.queries.status import QueuesMeasured
from contrada.router.core.sessions.clients import Client, ClientLeft
from contrada.router.core.streams.pages import PageRead

_MAX_MEASURED_FOR_STATUS = 100
_COUNTING_SECONDS_FOR_STATUS = 0.7
_MAX_LAGGING = 20
# A busy reader always has a few events on their way.
_LAGGING_EVENTS, _LAGGING_SECONDS = 1000, 1.0
# A dashboard asks for the status every second, which must not keep the origins counting.
_COSTLY_SECONDS, _REST_PER_SECOND = 0.3, 5


class Cursors(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._places = Places(self.context)
        self._counting = Counting(parts)
        self._lag = Lag(parts, self._places, self._counting)
        self._lagging: list[Row] = []
        self._resting_until = -math.inf

    def handlers(self) -> Handlers:
        return Handlers(
            from_client={Reached: self._places.on_reached, Survey: _keep_to_brokers},
            from_link={Survey: self._lag.on_survey},
            signals={
                PageRead: self._counting.on_page,
                ClientLeft: lambda signal: self._places.on_client_left(signal.client),
            },
            commands={MeasureLag: lambda command, _: partial(self.measure, command)},
        )

    def measure(self, command: MeasureLag, reply: Reply) -> None:
        """Report the lag of this broker's own readers."""
        name, began = command.name, self.context.now.steady
        clients = list(dict.fromkeys([*self._lag.suspects(), *self.parts.clients]))
        clients = [
            each
            for each in clients
            if each.subscriptions and name in ("", each.name, queue_of_dispatcher(each.name))
        ]
        total = sum(len(each.subscriptions) for each in clients)

        def on_rows(rows: list[Row]) -> None:
            reply({"readers": rows, "unmeasured": max(0, total - len(rows))})

        def on_located(subjects: Iterator[Subject]) -> None:
            self._lag.count(islice(subjects, MAX_PLACES), began, command.seconds, on_rows)

        self._lag.locate(clients[:MAX_PLACES], MAX_PLACES, on_located)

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
            left = (each for each in islice(subjects, limit) if each.client in still)
            self._lag.count(left, began, _COUNTING_SECONDS_FOR_STATUS, on_rows)

        self._lag.locate(self._lag.suspects()[:limit], limit, on_located)


def _keep_to_brokers(client: Client, survey: Survey) -> None:
    if survey.topic == COUNT:
        raise ProtocolError(f"only a broker may make the survey {survey.topic!r}")


def _is_lagging(row: Row) -> bool:
    is_far = row["events_behind"] >= _LAGGING_EVENTS or row["seconds_behind"] >= _LAGGING_SECONDS
    return bool(is_far and row["kind"] != "queue")


def _for_status(row: Row) -> Row:
    keys = "client", "user", "name", "events_behind", "seconds_behind", "accuracy", "queued_bytes"
    origins = [origin for origin, each in row["origins"].items() if each["events_in_log"]]
    return {key: row[key] for key in keys} | {"catching_up_with": origins[:_MAX_LAGGING]}
