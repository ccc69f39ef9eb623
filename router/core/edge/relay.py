"""Passing frames between work queues' consumers and their keepers, along the tree.

Nothing is logged or sent again. A frame with no way on, or no room, is dropped: its sender repeats.
"""

from dataclasses import replace
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol.frames import Ask, ConsumerAddress, Done, Grant, Join, Keep, Left, Subscribe
from contrada.protocol.priorities import HIGH
from contrada.protocol.queues import MAX_HOLDINGS, MAX_ID_LENGTH, no_such, queue_of_mailbox
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Client, Clients
from contrada.router.core.routing.peers import Peers
from contrada.router.core.transport.access import ANYBODY, INSIDER


class Relay:
    def __init__(self, context: Context, clients: Clients, peers: Peers) -> None:
        self._context = context
        self._clients = clients
        self._peers = peers
        self._keepers: dict[str, tuple[Client, dict[str, Any]]] = {}
        self._consumers: dict[int, tuple[Client, set[str]]] = {}
        """By connection, with the queues that each has asked."""

    def status(self) -> dict[str, dict[str, Any]]:
        return {queue: facts for queue, (_, facts) in self._keepers.items()}

    def guard_mailbox(self, client: Client, request: Subscribe) -> str | None:
        if request.resume and request.resume.returning:
            return None
        queue = queue_of_mailbox(request.mailbox or "")
        return None if queue is None or queue in self._context.cluster.queues else no_such(queue)

    def from_client(self, client: Client, frame: Join | Ask | Keep | Grant) -> None:
        queue = self._context.cluster.queues.get(frame.queue)
        if isinstance(frame, Join):
            client.begin_request()
            if reason := client.read_refusal if queue else no_such(frame.queue):
                self._clients.refuse(client, frame.request, reason)
            else:
                client.answer(Done(frame.request))
        elif isinstance(frame, Ask):
            ids = [frame.consumer, *(each[0] for each in frame.holdings)]
            if len(frame.holdings) > MAX_HOLDINGS or max(map(len, ids)) > MAX_ID_LENGTH:
                raise ProtocolError(f"an Ask lists at most {MAX_HOLDINGS:,} events, by their ids")
            if queue and not client.read_refusal:
                seat = self._seat(client)
                self._consumers.setdefault(seat.connection, (client, set()))[1].add(queue.name)
                self.pass_on(replace(frame, address=seat, hops=0))
        elif not _is_trusted(client):
            raise ProtocolError(f"only a queue's keeper may send {type(frame).__name__}")
        elif isinstance(frame, Grant):
            self.pass_on(frame)
        elif queue and queue.broker == self._context.name:
            self._keepers[queue.name] = client, frame.facts

    def forget(self, client: Client) -> None:
        self._keepers = {q: each for q, each in self._keepers.items() if each[0] is not client}
        _, queues = self._consumers.pop(client.channel.connection, (client, ()))
        for queue in sorted(queues):
            self.pass_on(Left(queue, self._seat(client)))

    def pass_on(self, frame: Ask | Left | Grant) -> None:
        cluster = self._context.cluster
        if isinstance(frame, Grant):
            broker = frame.address.broker
        elif queue := cluster.queues.get(frame.queue):
            broker = queue.broker
        else:
            return
        if broker == self._context.name:
            # Ahead of its events, which it may not take until it has had this.
            if client := self._addressee(frame):
                client.channel.send(frame)
        elif frame.hops < len(cluster.brokers) and (link := self._peers.way_to(broker)):
            # An acknowledgement that waited behind a backlog would come too late.
            lane = link.channel.lane(HIGH)
            if lane.has_room:
                lane.enqueue(replace(frame, hops=frame.hops + 1), _size(frame))

    def _addressee(self, frame: Ask | Left | Grant) -> Client | None:
        if not isinstance(frame, Grant):
            return self._keepers[frame.queue][0] if frame.queue in self._keepers else None
        client, _ = self._consumers.get(frame.address.connection, (None, ()))
        # After a restart, another user's connection may have that number.
        return client if client and self._seat(client) == frame.address else None

    def _seat(self, client: Client) -> ConsumerAddress:
        user = "" if _is_trusted(client) else client.user.name
        return ConsumerAddress(self._context.name, client.channel.connection, user)


def _is_trusted(client: Client) -> bool:
    return client.user is INSIDER or client.user is ANYBODY


def _size(frame: Ask | Left | Grant) -> int:
    if isinstance(frame, Grant):
        events = sum(len(job.body) for job in frame.jobs)
        return events + MAX_ID_LENGTH * (len(frame.jobs) + len(frame.confirmed))
    return MAX_ID_LENGTH * len(frame.holdings) if isinstance(frame, Ask) else 0
