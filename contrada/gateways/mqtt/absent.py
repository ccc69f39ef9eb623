"""The persistent sessions that are away, for `contrada lag`. They cost nothing until it asks."""

import contextlib
from collections.abc import Iterator, Mapping
from heapq import nsmallest

from contrada.client.driving.clock import now
from contrada.errors import FilterError
from contrada.gateways.cursors import done_in
from contrada.gateways.mqtt.broker_client import client_name
from contrada.gateways.mqtt.session_state import Key, SessionState
from contrada.gateways.mqtt.totals import cursor_name
from contrada.router.core.features.cursors.absent import Absent, Absentees
from contrada.router.core.features.cursors.places import MAX_PLACES
from contrada.topology.model import Cluster


def absentees(sessions: Mapping[Key, SessionState], cluster: Cluster, name: str) -> Absentees:
    """Those that have been away longest come first. An empty name asks for all."""
    away = [
        key
        for key, state in sessions.items()
        if state.left_at is not None and state.subscriptions.lasting
        if not name or name == client_name(key[1])
    ]
    first = nsmallest(MAX_PLACES, away, key=lambda key: sessions[key].left_at or 0)
    return Absentees(
        sum(len(sessions[key].subscriptions.lasting) for key in away),
        (reader for key in first for reader in _readers(key, sessions[key], cluster)),
        len(sessions),
    )


def _readers(key: Key, state: SessionState, cluster: Cluster) -> Iterator[Absent]:
    instant, (user, client_id) = now(), key
    left_at = instant.wall - instant.steady + (state.left_at or 0)
    held = len(state.waiting) + sum(each is not None for each in state.in_flight.values())
    for together in state.subscriptions.lasting:
        one, filters = together[0], tuple(each.routed for each in together)
        if user in cluster.users:
            with contextlib.suppress(FilterError):  # Together they may be past a limit.
                filters = tuple(each & cluster.users[user].subscribe for each in filters)
        record = state.totals_cursors.get(cursor_name(one)) if one.totals else state.cursor
        done = done_in(record, cluster.name, instant)
        yield Absent("session", None, client_name(client_id), user, filters, done, held, left_at)
        held = 0
