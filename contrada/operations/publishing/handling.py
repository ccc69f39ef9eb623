"""What `pub` does with each event besides sending it: priority, lifetime, key, id and so on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import contrada
from contrada.client.api import arguments
from contrada.errors import InputError
from contrada.protocol.given_ids import numbered_id
from contrada.protocol.keys import Key
from contrada.protocol.priorities import Priority


@dataclass(frozen=True, slots=True)
class Handling:
    priority: Priority = "normal"
    ttl_seconds: float | None = None
    retain_key: str | None = None
    retain_by: str | None = None
    as_transaction: bool = False
    id: str | None = None
    event_type: str | None = None

    def __post_init__(self) -> None:
        if self.retain_key is not None and self.retain_by is not None:
            raise InputError("give --retain-key or --retain-by, not both")
        if self.as_transaction and (self.id, self.event_type) != (None, None):
            raise InputError("--transaction takes neither --id nor --type")
        arguments.reserved(self.ttl_seconds, self.retain_key, self.id, None, self.event_type)

    def publish(self, client: contrada.SyncClient, events: Iterable[dict[str, Any]]) -> None:
        """Each event is taken only once the one before has been queued."""
        priority, ttl = self.priority, self.ttl_seconds
        if self.as_transaction:
            with client.transaction(priority=priority, ttl=ttl) as group:
                for event in events:
                    group.publish(event, retain_key=self._key_of(event))
        elif self == Handling(priority, ttl):
            client.publish_many(events, priority=priority, ttl=ttl)
        else:
            for number, event in enumerate(events, 1):
                client.publish(
                    event,
                    priority=priority,
                    ttl=ttl,
                    retain_key=self._key_of(event),
                    id=self.id and numbered_id(self.id, number),
                    event_type=self.event_type,
                )

    def _key_of(self, event: dict[str, Any]) -> str | None:
        if (name := self.retain_by) is None:
            return self.retain_key
        if type(value := Key([name]).value(event, name)) not in (str, int):
            found = "has none" if value is None else f"has {str(value)[:40]}"
            raise InputError(
                f"--retain-by takes text or a whole number from {name!r}, but the event {found}"
            )
        return str(value)
