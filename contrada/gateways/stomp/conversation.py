"""What a client's frames do, once it is connected.

- Frames are carried out one at a time, in order. So a SUBSCRIBE is in force for the next SEND.
- Receipts go out in order too, each once all before it is logged. Later frames do not wait for it.
- An ERROR ends the connection. The exceptions are races that a sound program can lose, such as an
  ACK just after UNSUBSCRIBE. ActiveMQ carries on after those, and programs count on it.
- However it ends, what the client has sent is published, and what it holds is given back.
"""

import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import trio

from contrada.client.api.asynchronous import Client
from contrada.client.core.consuming import QueuedEvent
from contrada.errors import Error
from contrada.gateways.stomp.destinations import Destination, resolve
from contrada.gateways.stomp.frames import Frame, StompError
from contrada.gateways.stomp.line import Line
from contrada.gateways.stomp.messages import read_send
from contrada.gateways.stomp.sending import Sender, Transaction
from contrada.gateways.stomp.subscribing import Subscriptions
from contrada.gateways.warning_log import WarningLog
from contrada.protocol.limits import EVENT_SIZE_CEILING, MAX_BATCH_EVENTS
from contrada.protocol.reasons import first_error
from contrada.router.core.features.unread_payloads import UnreadPayloads
from contrada.router.server.broker import Server
from contrada.topology.model import User

MAX_TRANSACTIONS = 64

_MAX_UNANSWERED = 256
_MAX_IN_TRANSACTIONS = 2 * EVENT_SIZE_CEILING


class _Answer(NamedTuple):
    receipt: str | None
    settled: list[QueuedEvent]
    """It waits until their queues have confirmed these."""
    objection: str | None = None
    """Makes it an ERROR."""


class _SlipError(StompError):
    """The frame has done nothing, and the connection goes on."""


class Conversation:
    def __init__(
        self,
        server: Server,
        line: Line,
        client: Client,
        user: User,
        client_id: str,
        log: WarningLog,
    ) -> None:
        self.id, self._user = secrets.token_hex(12), user
        self._server, self._line, self._driver = server, line, client._driver
        on_partial = partial(server.feature(UnreadPayloads).add, f"stomp:{client_id}")
        self._sender = Sender(client, on_partial)
        self._subscriptions = Subscriptions(line, client, user, client_id, self.id, log)
        self._transactions: dict[str, Transaction] = {}
        self._owed, self._answers = trio.open_memory_channel[_Answer](_MAX_UNANSWERED)
        self._listening = trio.CancelScope()
        self._receipt: str | None = None
        """That of the frame which ends the conversation."""
        self._failure: BaseException | None = None

    def stop(self, reason: Error) -> None:
        self._failure = self._failure or reason
        self._listening.cancel()

    async def run(self) -> BaseException | None:
        """Returns why it was cut off, which the client has been told."""
        try:
            async with trio.open_nursery() as background:
                background.start_soon(self._line.keep_beating)
                background.start_soon(self._watch_broker)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._answer)
                    with self._owed:
                        await self._converse()
                    nursery.start_soon(self._subscriptions.close_all)
                    await self._sender.flush()
                background.cancel_scope.cancel()
        except* Error as errors:
            self._failure = self._failure or first_error(errors)
        if self._failure:
            self._line.send_error(self._failure, self._receipt)
        elif self._receipt is not None:
            self._line.send("RECEIPT", {"receipt-id": self._receipt})
        return self._failure

    async def _converse(self) -> None:
        try:
            with self._listening:
                async with trio.open_nursery() as self._subscriptions.nursery:
                    while frame := await self._line.receive():
                        self._receipt = frame.headers.get("receipt")
                        if frame.command == "DISCONNECT":
                            break
                        await self._carry_out(frame)
                        self._receipt = None
                        if self._driver.should_yield:
                            await self._driver.yield_now()
                    self._listening.cancel()
        except* Error as errors:
            self._failure = self._failure or first_error(errors)

    async def _watch_broker(self) -> None:
        """After a kick, or a reload that changes its user, it is for the client to come back."""
        session = self._driver.session
        welcome = session.welcome
        await self._driver.until(
            session.interest, lambda: session.lost or session.end or session.welcome is not welcome
        )
        raise StompError(session.lost or str(session.end or "the broker closed the connection"))

    async def _answer(self) -> None:
        async for first in self._answers:
            waiting = self._answers.statistics().current_buffer_used
            answers = [first, *(self._answers.receive_nowait() for _ in range(waiting))]
            await self._sender.flush()
            for receipt, settled, objection in answers:
                for job in settled:
                    await self._confirmed(job)
                await self._line.room()
                if objection:
                    self._line.send_error(objection, receipt)
                elif receipt is not None:
                    self._line.send("RECEIPT", {"receipt-id": receipt})

    async def _confirmed(self, job: QueuedEvent) -> None:
        consumer, socket = job._consumer, self._line.socket
        while not (consumer.is_confirmed(job) or socket.has_ended):
            with trio.move_on_after(1):
                await self._driver.until(consumer, partial(consumer.is_confirmed, job))

    async def _carry_out(self, frame: Frame) -> None:
        handlers: dict[str, Callable[[Frame], Awaitable[list[QueuedEvent] | None]]] = {
            "SEND": self._send,
            "SUBSCRIBE": self._subscribe,
            "UNSUBSCRIBE": self._unsubscribe,
            "ACK": self._settle,
            "NACK": self._settle,
            "BEGIN": self._begin,
            "COMMIT": self._end,
            "ABORT": self._end,
        }
        if frame.command not in handlers:
            raise StompError(f"{frame.command[:40]!r} is no command of a client that is connected")
        try:
            answer = _Answer(self._receipt, await handlers[frame.command](frame) or [])
        except _SlipError as slip:
            answer = _Answer(self._receipt, [], str(slip))
        if answer.receipt is not None or answer.objection:
            await self._owed.send(answer)

    async def _send(self, frame: Frame) -> None:
        server, transaction = self._server, self._transaction_of(frame)
        if frame.flag("persistent") and not server.cluster.brokers[server.name].data_dir:
            raise StompError(f"broker {server.name} has no data_dir, so no message is persistent")
        destinations = self._resolve(frame, "destination")
        sends = [read_send(frame, each, self.id, self._user.publish) for each in destinations]
        if frame.headers.get("reply-to", "").startswith("/temp-"):
            self._resolve(frame, "reply-to")
            await self._subscriptions.temporary_queues()
        for sent in sends:
            if sent.destination.attribute == "topic" or sent.destination.keeper:
                continue
            if self._subscriptions.owns(sent.destination):
                await self._subscriptions.temporary_queues()
            elif await self._sender.is_gone(sent):
                raise _SlipError("that temporary queue has ended with its connection")
        if transaction:
            transaction.sends += sends
            self._count(transaction, sum(sent.size for sent in sends))
        elif len(sends) > 1:
            await self._sender.commit(Transaction(sends, sum(sent.size for sent in sends)))
        else:
            await self._sender.send(sends[0])

    async def _subscribe(self, frame: Frame) -> None:
        await self._sender.flush()  # Or it could get what was sent before it.
        await self._subscriptions.open(frame, self._resolve(frame, "destination"))

    async def _unsubscribe(self, frame: Frame) -> None:
        if not await self._subscriptions.close(frame):
            raise _SlipError("there is no such subscription")

    async def _settle(self, frame: Frame) -> list[QueuedEvent]:
        transaction, is_ack = self._transaction_of(frame), frame.command == "ACK"
        if not (found := self._subscriptions.find(frame)):
            kind = StompError if transaction else _SlipError
            raise kind(f"the message in this {frame.command} waits for no acknowledgement")
        subscription, id = found
        claims = subscription.withdraw(id)
        if transaction:
            (transaction.acks if is_ack else transaction.nacks).append((subscription, claims))
            self._count(transaction, 500 * len(claims))
            return []
        for claim in claims.values():
            (claim.ack if is_ack else claim.nack)()
        return [claim.job for claim in claims.values() if claim.job]

    async def _begin(self, frame: Frame) -> None:
        if (name := frame.need("transaction")) in self._transactions:
            raise StompError(f"the transaction {name[:80]!r} has begun already")
        if len(self._transactions) >= MAX_TRANSACTIONS:
            raise StompError(f"a connection has at most {MAX_TRANSACTIONS} open transactions")
        self._transactions[name] = Transaction()

    async def _end(self, frame: Frame) -> list[QueuedEvent]:
        name, transaction = frame.need("transaction"), self._transaction_of(frame)
        assert transaction
        del self._transactions[name]
        if frame.command == "COMMIT":
            return await self._sender.commit(transaction)
        transaction.abort()
        return []

    def _transaction_of(self, frame: Frame) -> Transaction | None:
        if (name := frame.headers.get("transaction")) is None:
            return None
        if name not in self._transactions:
            raise StompError(f"there is no open transaction {name[:80]!r}: send BEGIN first")
        return self._transactions[name]

    def _count(self, transaction: Transaction, size: int) -> None:
        transaction.size += size
        if len(transaction.sends) > MAX_BATCH_EVENTS:
            raise StompError(f"a transaction sends at most {MAX_BATCH_EVENTS:,} messages")
        if sum(each.size for each in self._transactions.values()) > _MAX_IN_TRANSACTIONS:
            limit = f"{_MAX_IN_TRANSACTIONS:,} bytes"
            raise StompError(f"a connection's open transactions hold at most {limit}")

    def _resolve(self, frame: Frame, header: str) -> list[Destination]:
        return resolve(frame.need(header), self._server.cluster.queues, self.id)
