"""Checking a worker's transaction, which the dispatcher publishes with rights that it may lack."""

from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.reserved import EXPIRES, GROUP, KEY, MQTT, PARTIAL, PREFIX, TRACE, TYPE
from contrada.errors import EventError
from contrada.protocol.batch import Batch
from contrada.protocol.bounds import MAX_COUNT
from contrada.protocol.frames import Outcome
from contrada.protocol.queues import KEYS_NEED_ALL_RIGHTS

_CARRIED = {KEY: str, TYPE: str, TRACE: str, PARTIAL: bool, MQTT: bytes}


def read_outputs(outcome: Outcome, permission: Filter, clock_lead: int) -> TransactionBuffer:
    """Our clock is `clock_lead` microseconds ahead of the worker's. Raises Error if it is unfit."""
    (batch := Batch(outcome.body)).check_new()
    names, rows, payloads = batch.contents
    buffer = TransactionBuffer(outcome.priority)
    for row, payload in zip(rows, payloads or [None] * len(rows), strict=True):
        event = {name: value for name, value in zip(names, row, strict=True) if value is not None}
        if permission != EVERYTHING:
            if not permission.matches(event):
                raise EventError(f"its user may publish only what matches {str(permission)[:200]}")
            # The value would count as the broker's, and so replace those of all other users.
            if KEY in event:
                raise EventError(KEYS_NEED_ALL_RIGHTS)
        event.pop(GROUP, None)
        if type(deadline := event.pop(EXPIRES, None)) is int:
            buffer.reserved[EXPIRES] = max(0, min(deadline + clock_lead, MAX_COUNT))
        reserved = {n: event.pop(n) for n, kind in _CARRIED.items() if type(event.get(n)) is kind}
        if any(name.startswith(PREFIX) for name in event):
            raise EventError("it has a reserved attribute that no transaction may have")
        buffer.add(event, payload, reserved)
    return buffer
