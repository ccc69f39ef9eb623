"""Publishing a client's messages, alone or as a transaction."""

from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from contrada.client.api.asynchronous import Client
from contrada.client.api.request_reply import nobody_listens
from contrada.client.core import acknowledging
from contrada.client.core.consuming import QueuedEvent
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.gateways.messages import Attributes
from contrada.gateways.stomp.feeds import Claim
from contrada.gateways.stomp.frames import StompError
from contrada.gateways.stomp.messages import Sent, deadline
from contrada.gateways.stomp.subscription import Subscription
from contrada.protocol.limits import MIB
from contrada.protocol.values import Reserved

_MAX_AHEAD_SIZE = 2 * MIB
_CHECK_SECONDS = 1.0


@dataclass(slots=True)
class Transaction:
    sends: list[Sent] = field(default_factory=list)
    size: int = 0
    acks: list[tuple[Subscription, dict[str, Claim]]] = field(default_factory=list)
    nacks: list[tuple[Subscription, dict[str, Claim]]] = field(default_factory=list)

    def abort(self) -> None:
        for subscription, claims in reversed(self.acks + self.nacks):
            subscription.put_back(claims)


class Sender:
    def __init__(self, client: Client, on_partial: Callable[[str, str], None]) -> None:
        """`on_partial` is given a destination's name, and why some fields are not attributes."""
        self._client, self._on_partial = client, on_partial
        self._driver, self._outbox = client._driver, client._driver.session.outbox
        self._size_ahead = 0
        self._found: tuple[str, float] = ("", 0.0)
        """A temporary queue's owner that was seen to be there, and until when that holds."""

    async def send(self, sent: Sent) -> None:
        def publish(attributes: Attributes, reserved: Reserved) -> None:
            reserved = reserved | deadline(sent.expires)
            was_taken = self._driver.publish(attributes, sent.body, sent.priority, reserved)
            assert was_taken, "the outbox holds more than we let ourselves get ahead by"

        self._note(sent, sent.publish(publish)[1])
        await self._keep_up(sent.size)

    async def commit(self, transaction: Transaction) -> list[QueuedEvent]:
        """Returns the events of queues that it has settled."""
        acks = [claim for _, claims in transaction.acks for claim in claims.values()]
        nacks = [claim for _, claims in transaction.nacks for claim in claims.values()]
        sources = {subscription for subscription, _ in transaction.acks}
        if any(each.scope.cancel_called for each in sources):
            raise StompError("the transaction acknowledges a message of a subscription that ended")
        if transaction.sends:
            buffer = self._buffer_of(transaction.sends)
            # Only a queue can store acknowledgements and messages as one step.
            for job in (claim.job for claim in acks if claim.job and len(sources) == 1):
                acknowledging.add(buffer, job)
            if buffer.inputs:
                await self.flush()  # It would overtake what was sent before.
            await self._client._commit(buffer)
            await (self.flush() if acks or nacks else self._keep_up(transaction.size))
        for claim in acks:
            claim.ack()
        for claim in nacks:
            claim.nack()
        return [claim.job for claim in acks + nacks if claim.job]

    async def flush(self) -> None:
        """Wait until the broker has logged all so far, however long a quota makes that."""
        while True:
            with trio.move_on_after(_CHECK_SECONDS):
                await self._client.flush()
                break
            if reason := self._outbox.obstacle:
                raise StompError(reason)
        if self._outbox.refusal:
            raise StompError(str(self._outbox.refusal))

    async def is_gone(self, sent: Sent) -> bool:
        """Whether it is for a temporary queue whose connection has surely ended."""
        owner, (found, until) = sent.destination.value.split("/")[1], self._found
        if owner == found and trio.current_time() < until:
            return False
        subject, _ = sent.publish(self._driver.session.prepare_request)
        if await nobody_listens(self._driver, subject):
            return True
        self._found = owner, trio.current_time() + _CHECK_SECONDS
        return False

    def _buffer_of(self, sends: list[Sent]) -> TransactionBuffer:
        """It is one batch, and so has one priority and one deadline."""
        buffer = TransactionBuffer(max(sent.priority for sent in sends))
        if all(sent.expires for sent in sends):
            buffer.reserved |= deadline(max(sent.expires for sent in sends))
        for sent in sends:

            def add(attributes: Attributes, reserved: Reserved, body: bytes = sent.body) -> None:
                buffer.add(attributes, body, reserved)

            self._note(sent, sent.publish(add)[1])
        return buffer

    async def _keep_up(self, size: int) -> None:
        self._size_ahead += size
        if self._size_ahead > _MAX_AHEAD_SIZE:
            await self.flush()
            self._size_ahead = 0

    def _note(self, sent: Sent, fault: str | None) -> None:
        if fault:
            self._on_partial(sent.destination.value, fault)
