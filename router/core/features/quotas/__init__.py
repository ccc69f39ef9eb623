"""Quotas: how much of this broker each user may take, over all its connections and protocols.

They are read from the cluster file at each use, so a reload changes them and closes nothing.
`throttle.py` has the rates. Retained bytes are kept in bounds where the values are, in `state`.
"""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

from contrada.protocol.frames import Checkpoint, Goodbye, Publish, Subscribe, Unadvertise
from contrada.router.core.context import Reloaded
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.quotas.throttle import Throttle
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client, ClientJoined, ClientLeft
from contrada.router.core.sessions.publishing import Published
from contrada.topology.model import NO_QUOTA


class Quotas(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._throttle = Throttle(self.context)
        self._connections = defaultdict[str, set[Client]](set)
        self._refusals = Counter[str]()
        parts.clients.entry_checks.append(self._check_connections)
        parts.subscriptions.checks.append(self._check_subscriptions)

    def handlers(self) -> Handlers:
        throttle = self._throttle
        return Handlers(
            from_client={
                Publish: throttle.on_publish,
                Checkpoint: throttle.on_checkpoint,
                Unadvertise: throttle.on_unadvertise,
            },
            signals={
                Published: throttle.on_published,
                Reloaded: lambda _: throttle.reload(),
                ClientJoined: self._on_joined,
                ClientLeft: self._on_left,
            },
        )

    def status(self) -> dict[str, Any]:
        quotas = {
            name: {
                **asdict(user.quota),
                **self._throttle.status(name),
                "refusals": self._refusals[name],
            }
            for name, user in self.context.cluster.users.items()
            if user.quota != NO_QUOTA
        }
        return {"quotas": quotas}

    def was_slowed(self, connection: int | None, seconds: float) -> bool:
        """Whether its events have waited for their quota in so long. A gateway then waits on."""
        client = None if connection is None else self.parts.clients.by_connection.get(connection)
        return client is not None and self._throttle.was_slowed(client, seconds)

    def _on_joined(self, signal: ClientJoined) -> None:
        if not signal.client.connection.is_own:
            self._connections[signal.client.user.name].add(signal.client)

    def _on_left(self, signal: ClientLeft) -> None:
        self._connections[signal.client.user.name].discard(signal.client)
        self._throttle.on_client_left(signal.client)

    def _check_connections(self, client: Client) -> Goodbye | None:
        most = self.context.cluster.quota_of(client.user.name).connections
        others = self._connections[client.user.name]
        if most is None or client.connection.is_own or len(others) < most:
            return None
        # A device that has lost its link must be able to take over from its old connection.
        if sum(_replaces(client, each) for each in others) == 1:
            return None
        return Goodbye(self._refusal(client, "connections", most))

    def _check_subscriptions(self, client: Client, request: Subscribe, more: int) -> str | None:
        most = self.context.cluster.quota_of(client.user.name).subscriptions
        if most is None or more <= 0:
            return None
        # Its last connection may not yet be known to be dead, and a refusal would end it for good.
        room = 2 * most if request.resume and request.resume.returning else most
        if self.parts.clients.filters_by_user[client.user.name] + more <= room:
            return None
        return self._refusal(client, "subscriptions", most)

    def _refusal(self, client: Client, key: str, most: int) -> str:
        self._refusals[user := client.user.name] += 1
        return (
            f"user {user!r} is at its quota of {key}, which is {most:,} at each broker: close "
            f"some, or raise users.{user}.quota.{key}"
        )


def _replaces(new: Client, old: Client) -> bool:
    return new.name == old.name and new.connection.protocol == old.connection.protocol == "mqtt"
