"""Transactions that acknowledge events: consuming and publishing as one step.

- For durable subscriptions, the new cursors are stored in the state file together with the events
  to publish. The next process sends those events under the same ids, so brokers drop any repeat.
- For a queue, the acknowledgements and the events go to the queue as one `Outcome`. It takes the
  first that it gets for an event, and publishes for the worker.
- No one store holds both kinds, or two queues. So a transaction cannot mix them.
"""

from collections import Counter
from typing import cast

from contrada.client.core.consuming import Consuming, QueuedEvent
from contrada.client.core.receiving.inbox import Receipt
from contrada.client.core.receiving.subscribing import Subscribing
from contrada.client.core.receiving.tracker import AckTracker, Step
from contrada.client.core.sending.publishing import Publishing
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.errors import ClosedError, InputError
from contrada.protocol.event import Event
from contrada.protocol.limits import MAX_BATCH_EVENTS
from contrada.protocol.queues import DONE, WORKING

_NOT_OPEN = "that is closed, or is another client's: the transaction has published nothing"


def add(buffer: TransactionBuffer, event: object) -> None:
    """Make an event's acknowledgement part of a transaction."""
    if not buffer.is_open:
        raise ClosedError("the transaction is over: call ack inside its block")
    if not isinstance(event, Event):
        raise InputError(
            f"ack takes an Event, not a {type(event).__name__}: subscribe with a filter, and "
            "build any class with contrada.instance_of"
        )
    if not (isinstance(event, QueuedEvent) or isinstance(event._source.acknowledge, Receipt)):
        raise InputError(
            "only an event of a durable subscription or a queue can be acknowledged: "
            "subscribe with durable=, or use consume"
        )
    if isinstance(receipt := event._source.acknowledge, Receipt) and receipt.inbox.spec.store:
        raise InputError(
            "a transaction and a cursor that is kept in the cluster cannot be stored as one step: "
            "connect with state_file=, use a queue, or call the event's ack() after publishing"
        )
    if _consumer_of(event) is not _consumer_of(next(iter(buffer.inputs.values()), event)):
        raise InputError(
            "a transaction acknowledges the events of one consumer, or else of durable "
            "subscriptions: use one transaction for each"
        )
    if len(buffer.inputs) == MAX_BATCH_EVENTS and id(event) not in buffer.inputs:
        raise InputError(
            f"a transaction acknowledges at most {MAX_BATCH_EVENTS:,} events: split it"
        )
    buffer.inputs[id(event)] = event


def commit(
    buffer: TransactionBuffer, publishing: Publishing, durables: Subscribing, queues: Consuming
) -> bool:
    """Do all of it, or raise, or return False to wait for room."""
    events = list(buffer.inputs.values())
    if not isinstance(events[0], QueuedEvent):
        return _commit_to_file(buffer, publishing, durables)
    consumer, jobs = events[0]._consumer, cast(list[QueuedEvent], events)
    if consumer.end or queues.consumers.get(consumer.name) is not consumer:
        raise ClosedError(f"event {jobs[0].id} is from a consumer {_NOT_OPEN}")
    for job in jobs:
        if job._outcome != WORKING:
            raise InputError(
                f"event {job.id} has been acknowledged or released already, so the transaction "
                "has published nothing: leave that to the transaction's ack"
            )
    if buffer.payloads:
        [(id, count)] = Counter(job._trusted_id for job in jobs).most_common(1)
        if count > 1:
            raise InputError(
                f"the transaction has event {id} twice, as it was handed out again, and so has "
                "published nothing: end each transaction within the queue's ack_timeout"
            )
        consumer.commit(jobs, buffer.priority, publishing.prepare_for_queue(buffer))
    else:
        for job in jobs:
            consumer.settle(job, DONE)
    return True


def _commit_to_file(
    buffer: TransactionBuffer, publishing: Publishing, durables: Subscribing
) -> bool:
    steps: dict[AckTracker, list[tuple[Step, str]]] = {}
    for event in buffer.inputs.values():
        inbox = (receipt := cast(Receipt, event._source.acknowledge)).inbox
        if not (inbox.tracker and durables.is_open(inbox)):
            raise ClosedError(f"event {event.id} is from a subscription {_NOT_OPEN}")
        if (step := receipt.steps[event._offset]).done:
            advice = "leave that to the transaction's ack"
            if not inbox.spec.manual_ack:
                advice = 'reading on acknowledges an event, unless you subscribe with ack="manual"'
            raise InputError(
                f"event {event.id} has been acknowledged already, so the transaction has "
                f"published nothing: {advice}"
            )
        steps.setdefault(inbox.tracker, []).append((step, event._trusted_id))
    for tracker, own in steps.items():
        tracker.advance()
        buffer.cursors[tracker.name] = tracker.record(id for _, id in own)
    if not publishing.commit(buffer):
        return False
    for tracker, own in steps.items():
        for step, id in own:
            tracker.note_committed(step, id)
    return True


def _consumer_of(event: Event) -> object:
    return event._consumer if isinstance(event, QueuedEvent) else None
