"""What `pub` does with each event besides sending it: priority, lifetime, key and transaction."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import contrada
from contrada.client.api import arguments
from contrada.errors import InputError
from contrada.protocol.keys import Key
from contrada.protocol.priorities import Priority


@dataclass(frozen=True, slots=True)
class Handling:
    priority: Priority = "normal"
    ttl_seconds: float | None = None
    retain_key: str | None = None
    retain_by: str | None = None
    as_transaction: bool = False

    def __post_init__(self) -> None:
        if self.retain_key is not None and self.retain_by is not None:
            raise InputError("give --retain-key or --retain-by, not both")
        arguments.reserved(self.ttl_seconds, self.retain_key)

    def publish(self, client: contrada.SyncClient, events: Iterable[dict[str, Any]]) -> None:
        """Each event is taken only once the one before has been queued."""
        priority, ttl = self.priority, self.ttl_seconds
        if self.as_transaction:
            with client.transaction(priority=priority, ttl=ttl) as group:
                for event in events:
                    group.publish(event, retain_key=self._key_of(event))
        elif self.retain_key is None and self.retain_by is None:
            client.publish_many(events, priority=priority, ttl=ttl)
        else:
            for event in events:
                client.publish(event, priority=priority, ttl=ttl, retain_key=self._key_of(event))

    def _key_of(self, event: dict[str, Any]) -> str | None:
        if (name := self.retain_by) is None:
            return self.retain_key
        if type(value := Key([name]).value(event, name)) not in (str, int):
            found = "has none" if value is None else f"has {str(value)[:40]}"
            raise InputError(
                f"--retain-by takes text or a whole number from {name!r}, but the event {found}"
            )
        return str(value)
