"""The events of a transaction, until it is over.

They become one batch. That is the unit of the log, of resending and of delivery, so nothing further
on has to know of transactions to keep them whole.
"""

from typing import Any

from contrada.client.core.sending.rows import RowEncoder
from contrada.client.core.typed import Publishable, unwrap
from contrada.covering.reserved import GROUP
from contrada.errors import ClosedError, EventError
from contrada.protocol import cbor, values
from contrada.protocol.event import Event
from contrada.protocol.limits import EVENT_SIZE_CEILING, MAX_BATCH_EVENTS
from contrada.protocol.values import Reserved


class TransactionBuffer:
    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.payloads: list[bytes | None] = []
        self.reserved: Reserved = {GROUP: True}
        """For all its events."""
        self.is_open = True
        self.inputs: dict[int, Event] = {}
        """The events that it acknowledges, by their identity as objects."""
        self.cursors: dict[str, bytes] = {}
        """Those to store with its events."""
        self._events: list[dict[str, Any]] = []
        self._names: dict[str, None] = {}
        self._size = 0
        self._encoder = RowEncoder()

    def add(self, event: Publishable, payload: bytes | None, reserved: Reserved | None) -> None:
        if not self.is_open:
            raise ClosedError("the transaction is over: publish inside its block")
        row = cbor.decode(encoded := self._encoder.encode(*unwrap(event, reserved)))
        payload = None if payload is None else values.payload(payload)
        plain = {n: v for n, v in zip(self._encoder.names, row, strict=True) if v is not None}
        names = self._names | dict.fromkeys(plain)
        size = self._size + len(encoded) + len(payload or b"")
        count = len(self._events) + 1
        if count > MAX_BATCH_EVENTS:
            raise EventError(f"a transaction holds at most {MAX_BATCH_EVENTS:,} events: split it")
        # Each event takes a byte for every name that only others have.
        if (least := max(size, count * len(names))) > EVENT_SIZE_CEILING:
            raise EventError(
                f"a transaction holds at most as many bytes as one event may, and no broker takes "
                f"{least:,}: split it"
            )
        self._events.append(plain)
        self.payloads.append(payload)
        self._names, self._size = names, size

    def table(self) -> tuple[tuple[str, ...], list[list[Any]]]:
        names = (*map(str.__str__, self._names), *self.reserved)
        return names, [list(map((event | self.reserved).get, names)) for event in self._events]
