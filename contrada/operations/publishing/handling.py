"""What `pub` does with each event besides sending it: priority, lifetime, key and transaction."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import contrada
from contrada.client.api import arguments
from contrada.errors import InputError
from contrada.protocol.keys import Key
from contrada.protocol.priorities import Priority

Send = Callable[[dict[str, Any]], None]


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

    @contextlib.contextmanager
    def sender(self, client: contrada.SyncClient) -> Iterator[Send]:
        priority, ttl, key_of = self.priority, self.ttl_seconds, self._key_of
        if self.as_transaction:
            with client.transaction(priority=priority, ttl=ttl) as group:
                yield lambda event: group.publish(event, retain_key=key_of(event))
        elif self == Handling():
            yield client.publish
        else:
            yield lambda event: client.publish(
                event, priority=priority, ttl=ttl, retain_key=key_of(event)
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
