"""Current state: each key's last retained event, kept at its origin beyond the life of the log.

`retained.py` holds the values, `snapshots.py` gives them to a new subscription, and
`read_repair.py` settles which origin has a key's newest value. `removals.py` logs that a value is
gone, and `removal_filters.py` keeps track of who wants to hear of that.
"""

from typing import Any

from contrada.protocol.frames import (
    IN_STATE,
    Fetch,
    Nack,
    Publish,
    RemovalsWanted,
    Survey,
    Unsubscribe,
)
from contrada.protocol.priorities import origin_of
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.state.read_repair import ReadRepair
from contrada.router.core.features.state.removal_filters import RemovalFilters
from contrada.router.core.features.state.removals import Removals
from contrada.router.core.features.state.retained import Retained, values_in
from contrada.router.core.features.state.snapshots import Snapshots
from contrada.router.core.overlay.neighbours import LinkLeft
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client, ClientLeft
from contrada.router.core.sessions.publishing import Published
from contrada.router.core.sessions.resuming import Resumed
from contrada.router.core.sessions.subscriptions import FiltersSet
from contrada.router.core.streams.feeds import CopyServed
from contrada.router.core.streams.repair import FetchArrived


class State(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._removals = Removals(self.context, parts.writers)
        self._retained = Retained(
            self.context, [*parts.logs.values()], parts.writers, self._removals
        )
        self._filters = RemovalFilters(parts)
        self._read_repair = ReadRepair(parts, self._retained)
        self._snapshots = {self.context.name: Snapshots(parts, self._retained, self._read_repair)}
        """By origin, as this broker may serve a mirror's copy too."""

    def handlers(self) -> Handlers:
        filters = self._filters
        return Handlers(
            from_client={Publish: self._check_deadline, Unsubscribe: filters.on_unsubscribe},
            from_link={
                Survey: self._read_repair.on_survey,
                Fetch: filters.on_fetch,
                RemovalsWanted: filters.on_wanted,
            },
            signals={
                Published: self._retain,
                FetchArrived: self._on_fetch,
                CopyServed: self._on_copy_served,
                Resumed: filters.on_resumed,
                FiltersSet: filters.on_filters_set,
                ClientLeft: filters.on_client_left,
                LinkLeft: filters.on_link_left,
            },
        )

    def status(self) -> dict[str, Any]:
        return {
            "retained": {
                "keys": len(self._retained),
                "bytes": self._retained.size,
                "dead_letters": self._retained.dead_letters,
            },
            "retained_bytes_by_user": self._retained.sizes_by_user,
        }

    def _check_deadline(self, client: Client, frame: Publish) -> None:
        """Refuse a batch that is late: its publisher may have put newer values elsewhere."""
        if frame.fence and not self.context.draining:
            client.connection.queue(frame.priority).tells_time = True
            if (time := self.context.hybrid_time()) >= frame.fence:
                nack = Nack(frame.attempt, "its fence has passed", frame.priority, time)
                self.parts.publishing.refuse(client, nack)

    def _retain(self, published: Published) -> None:
        """Values are committed with their events, and count only from then on."""
        user, cluster = published.client.user, self.context.cluster
        if not (values := values_in(published.batch, published.stamp, user, cluster)):
            return

        def put(has_worked: bool) -> None:
            for value in values:
                self._retained.on_commit_ended(value)
                if has_worked:
                    self._retained.put(value)
            if has_worked:
                self._read_repair.on_put(values)

        replaced = [(old, new) for new in values for old in self._retained.replaced_by(new)]
        self._removals.on_published(published.writer, published.stamp, published.batch, replaced)
        published.writer.save(values, [], put)

    def _on_fetch(self, signal: FetchArrived) -> bool:
        position = signal.fetch.position
        if wants_snapshot := position is not None and position.epoch == IN_STATE:
            snapshots = self._snapshots[origin_of(signal.fetch.stream)]
            snapshots.read(self.parts.pages.with_exact_start(signal.fetch))
        return wants_snapshot

    def _on_copy_served(self, signal: CopyServed) -> None:
        self._snapshots.pop(signal.origin, None)
        if signal.logs:
            retained = Retained(self.context, signal.logs, [], Removals(self.context, []))
            self._snapshots[signal.origin] = Snapshots(self.parts, retained, self._read_repair)
