"""Which consumer has which event of a queue, and until when.

- An event waits, or is leased to one consumer, or has used up its tries and is to be dead-lettered.
- A lease lasts `ack_timeout` from the grant, and again from when the work is heard to have begun.
  Only then does it count as a try. It ends sooner if the consumer has gone and is not soon back.
- A consumer that *holds* is one that is pushed more than it works on. Its leases last for as long
  as it is there, and only a try that it says has failed can be an event's last.
- A webhook's failed event is delayed before it waits again. One that it gives back keeps its try.
- An acknowledgement counts however late it is. It is confirmed only once it is stored.
- An outcome counts only if none of its inputs is done yet. So one worker's outputs are published.
- A grant's serial is also the ticket of its leases. It starts from the last `Ask`'s serial, and so
  keeps rising through a restart of the dispatcher.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping

from contrada.covering.filter import EVERYTHING, Filter
from contrada.errors import Error
from contrada.gateways.queues.backlog import Backlog, Item, Wish
from contrada.gateways.queues.consumers import GRANTS_PER_ASK, Consumer, Consumers, Lease
from contrada.gateways.queues.delays import Delays
from contrada.protocol.event import Event
from contrada.protocol.federation import NOTHING
from contrada.protocol.frames import Ask, Grant, Job, Left, Outcome
from contrada.protocol.queues import DONE, FAILED, MAX_PREFETCH, WORKING
from contrada.topology.model import Queue, User

GRACE_SECONDS = 3.0
"""For a consumer that has lost its connection to come back with what it holds."""

_MAX_EARLY_REPORTS = 100_000
_LONG_SECONDS = 1e9

Publish = Callable[[Outcome, Filter], bool]
"""Takes the worker's permission too. It raises Error, or returns False if it has no room yet."""
_Receipt = tuple[Consumer, tuple[str, int, int] | tuple[int, str]]
"""A holding to confirm, or the answer to an outcome."""


class Leases:
    def __init__(self, queue: Queue, users: Mapping[str, User], tries: dict[str, int | None]):
        """`tries` becomes `earlier`."""
        self.queue, self.users = queue, users
        self.backlog = Backlog()
        self.delays = Delays()
        self.exhausted: dict[Item, None] = {}
        """They have had their tries, and are the dispatcher's to dead-letter."""
        self.acknowledged = self.expired = 0
        self.earlier = tries
        """From a file of release 0.1: the tries of events to be read again, or None if done."""
        self.consumers = Consumers()
        self._wanting: OrderedDict[Consumer, None] = OrderedDict()
        self._owed: dict[Consumer, None] = {}
        self._unsaved: dict[_Receipt, None] = {}
        self._saving: dict[_Receipt, None] = {}
        self._leases: dict[str, Lease] = {}
        # What consumers say of events that have yet to be read again after a restart.
        self._early_reports: OrderedDict[str, tuple[Consumer, int, int]] = OrderedDict()

    @property
    def leased(self) -> int:
        return len(self._leases)

    def facts(self, now: float) -> dict[str, int]:
        return {
            "waiting": self.backlog.waiting + len(self.delays.items),
            "leased": self.leased,
            "consumers": sum(consumer.is_present(now) for consumer in self.consumers),
            "acknowledged": self.acknowledged,
        }

    def restore(self, item: Item) -> None:
        """Let a stored event wait. If it was being dead-lettered, it gets one more try."""
        item.tries = min(item.tries, self.queue.max_tries - 1)
        self.backlog.put(item)

    def add(self, event: Event, now: float) -> None:
        # Its publisher may have sent it twice, around a gap.
        id = event._trusted_id
        if id in self.backlog.items or (tries := self.earlier.pop(id, 0)) is None:
            return
        item = self.backlog.add(event)
        item.tries = tries
        self.restore(item)
        if report := self._early_reports.pop(item.id, None):
            consumer, ticket, state = report
            if state == DONE or consumer.is_present(now):
                self._hear(consumer, item.id, ticket, state, now)

    def finish(self, item: Item) -> None:
        if lease := self._leases.get(item.id):
            self._drop(lease)
        self.exhausted.pop(item, None)
        self.delays.items.pop(item, None)
        self.backlog.finish(item)

    def recall(self, id: str) -> None:
        """End every lease of the consumer that has this event. It may still acknowledge them."""
        if lease := self._leases.get(id):
            lease.consumer.room = 0
            for each in list(lease.consumer.leases.values()):
                self._end(each)

    def on_ask(self, ask: Ask, now: float, publish: Publish) -> None:
        if (address := ask.address) is None or ask.serial >= 2**62 // GRANTS_PER_ASK:
            return
        consumer = self.consumers.find_or_add(ask.consumer, address)
        if consumer is None or ask.serial <= consumer.asked:
            return
        self.consumers.move(consumer, address)
        consumer.asked, consumer.heard_at = ask.serial, now
        consumer.left_at = now if ask.leaving else math.inf
        consumer.holds = ask.holds
        if ask.selector:
            consumer.refusal = self.consumers.select(consumer, ask.selector)
        for outcome in ask.outcomes:
            self._decide(consumer, outcome, now, publish)
        awaits_save = bool(ask.outcomes)
        for holding in ask.holdings:
            id, ticket, state = holding
            self._hear(consumer, id, ticket, state, now)
            if state in (DONE, FAILED):
                self._unsaved[consumer, holding], awaits_save = None, True
            elif state > DONE:
                consumer.confirmed.append(holding)
        if ask.whole:
            consumer.is_known = True
            listed = {(id, ticket) for id, ticket, _ in ask.holdings}
            for id, lease in list(consumer.leases.items()):
                if (ask.leaving or lease.ticket <= ask.seen) and (id, lease.ticket) not in listed:
                    self._end(lease)
        # A full link would drop the grant that follows the save, each time that it asked again.
        if (ask.whole and not awaits_save) or consumer.confirmed or not consumer.is_known:
            self._owed[consumer] = None
        is_served = consumer.is_known and not consumer.refusal
        consumer.room = min(ask.room, MAX_PREFETCH) if is_served else 0
        self._wanting[consumer] = None

    def begin_save(self) -> None:
        self._saving, self._unsaved = self._saving | self._unsaved, {}

    def on_saved(self) -> None:
        """Tell consumers of all that they had said when the save began."""
        for consumer, receipt in self._saving:
            if len(receipt) == 2:
                consumer.answers.append(receipt)
            else:
                consumer.confirmed.append(receipt)
            self._owed[consumer] = None
        self._saving = {}

    def on_left(self, left: Left, now: float) -> None:
        for consumer in self.consumers.at(left.address):
            consumer.left_at = min(consumer.left_at, now)

    def sweep(self, now: float) -> None:
        """End the leases that are over, and forget expired events and consumers that are gone."""
        for lease in list(self._leases.values()):
            if now >= min(lease.ends_at, lease.consumer.left_at + GRACE_SECONDS):
                if not lease.begun:
                    lease.consumer.room = 0  # It is not reading, so others get their turn.
                elif lease.consumer.holds and lease.consumer.is_present(now):
                    lease.ends_at = now + self.queue.ack_timeout
                    continue
                self._end(lease)
        for item in self.delays.take_due(now):
            self.backlog.put(item)
        for item in self.backlog.expired(now):
            self._expire(item)
        for consumer in self.consumers.forget_gone(now):
            self._wanting.pop(consumer, None)
        self.consumers.forget_selectors(now)
        self.backlog.keep_views(
            {
                Wish(self._permission(user), selector)
                for user in self.consumers.by_user
                for selector in (EVERYTHING, *self.consumers.selectors.get(user, ()))
            }
        )

    def hand_out(self, now: float) -> None:
        """Lease out what waits, one event to each consumer in rotation, so that work spreads."""
        unserved = []
        self.backlog.begin_turn()
        while self._wanting and self.backlog.waiting:
            consumer, _ = self._wanting.popitem(last=False)
            if not (consumer.wants_more and consumer.is_present(now)):
                continue
            permission = self._permission(consumer.address.user)
            if (item := self.backlog.first(permission, consumer.selector)) is None:
                unserved.append(consumer)
                continue
            self._wanting[consumer] = None
            if item.expires_at <= now:
                self._expire(item)
                continue
            self._lease(item, consumer, consumer.next_serial, now)
            good = min(item.expires_at - now, _LONG_SECONDS)
            consumer.jobs.append(Job(item.stamp, item.offset, item.body, item.tries + 1, good))
            self._owed[consumer] = None
        self._wanting.update(dict.fromkeys(unserved))

    def take_grants(self, is_durable: bool = False) -> Iterator[Grant]:
        owed, self._owed = self._owed, {}
        name, seconds = self.queue.name, float(self.queue.ack_timeout)
        for consumer in owed:
            previous, consumer.serial = consumer.serial, consumer.next_serial
            jobs, consumer.jobs = consumer.jobs, []
            confirmed, consumer.confirmed = consumer.confirmed, []
            answers, consumer.answers = consumer.answers, []
            yield Grant(
                name,
                consumer.name,
                consumer.address,
                consumer.serial,
                previous,
                seconds,
                confirmed,
                jobs,
                answers=answers,
                durable=is_durable,
                refusal=consumer.refusal,
            )

    def _decide(self, consumer: Consumer, outcome: Outcome, now: float, publish: Publish) -> None:
        """Publish its outputs and finish its inputs, or else count those as failed tries."""
        user, refusal = consumer.address.user, ""
        permission = self._permission(user)
        inputs = [self.backlog.items.get(id) for id, _ in outcome.inputs]
        is_first = bool(inputs) and all(item and item.is_allowed_by(permission) for item in inputs)
        try:
            # An input is allowed only to a user who is known.
            if is_first and not publish(outcome, self.users[user].publish if user else EVERYTHING):
                return
        except Error as error:
            is_first, refusal = False, str(error)[:400]
        for id, ticket in outcome.inputs:
            self._hear(consumer, id, ticket, DONE if is_first else FAILED, now)
        self._unsaved[consumer, (outcome.number, refusal)] = None

    def _hear(self, consumer: Consumer, id: str, ticket: int, state: int, now: float) -> None:
        if (item := self.backlog.items.get(id)) is None:
            if state in (WORKING, DONE):
                self._early_reports[id] = consumer, ticket, state
                if len(self._early_reports) > _MAX_EARLY_REPORTS:
                    self._early_reports.popitem(last=False)
            return
        lease = consumer.leases.get(id)
        if not (lease or item.is_allowed_by(self._permission(consumer.address.user))):
            return
        if state == DONE:
            self.acknowledged += 1
            self.finish(item)
            return
        if state == WORKING and not item.was_leased:
            # An earlier dispatcher granted it, and may have counted this try.
            self.backlog.set_tries(item, max(0, item.tries - 1))
            lease = self._lease(item, consumer, ticket, now)
        if lease and lease.ticket == ticket:
            if state in (WORKING, FAILED) and not lease.begun:
                self._count_unread(lease, -1)
                lease.begun, lease.ends_at = True, now + self.queue.ack_timeout
                self.backlog.set_tries(item, item.tries + 1)
            if state > DONE and self.queue.is_webhook:
                self._end_post(lease, state, now)
            elif state > DONE:
                self._end(lease, has_failed=state == FAILED)

    def _lease(self, item: Item, consumer: Consumer, ticket: int, now: float) -> Lease:
        self.backlog.take(item)
        item.was_leased = True
        lease = Lease(item, consumer, ticket, now + self.queue.ack_timeout)
        self._leases[item.id] = consumer.leases[item.id] = lease
        self._count_unread(lease, 1)
        return lease

    def _end(self, lease: Lease, has_failed: bool = False) -> None:
        self._drop(lease)
        has_failed = has_failed or (lease.begun and not lease.consumer.holds)
        if has_failed and lease.item.tries >= self.queue.max_tries:
            self.exhausted[lease.item] = None
        else:
            self.backlog.put(lease.item)

    def _end_post(self, lease: Lease, state: int, now: float) -> None:
        self._drop(lease)
        item = lease.item
        if state != FAILED:
            self.backlog.set_tries(item, item.tries - lease.begun)
            self.backlog.put(item)
        elif item.tries < self.queue.max_tries:
            self.delays.add(item, self.queue.retry_delay, now)
        else:
            self.exhausted[item] = None

    def _drop(self, lease: Lease) -> None:
        del self._leases[lease.item.id], lease.consumer.leases[lease.item.id]
        if not lease.begun:
            self._count_unread(lease, -1)
            self._wanting[lease.consumer] = None

    def _count_unread(self, lease: Lease, change: int) -> None:
        lease.consumer.unread += change
        lease.consumer.unread_bytes += change * len(lease.item.body)

    def _expire(self, item: Item) -> None:
        self.expired += 1
        self.finish(item)

    def _permission(self, user: str) -> Filter:
        if not user:
            return EVERYTHING
        known = self.users.get(user)
        return known.subscribe if known and not known.visible else NOTHING
