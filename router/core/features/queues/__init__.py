"""Work queues: passing frames between a queue's consumers and its dispatcher, along the tree.

The dispatcher is a client of the queue's broker (`contrada/gateways/queues`). Nothing here is
logged or sent again. A frame with no next hop, or no room, is dropped: its sender repeats it.

A group is a queue that no file declares. `seats.py` knows where its dispatcher is.
"""

from dataclasses import replace
from itertools import count
from operator import itemgetter
from typing import Any, get_args

from contrada.errors import ProtocolError
from contrada.protocol.commands import DeleteQueue, PeekQueue, QueueCommand
from contrada.protocol.frames import (
    Ask,
    ConsumerAddress,
    Done,
    Grant,
    Join,
    Keep,
    Left,
    Subscribe,
    Survey,
)
from contrada.protocol.layouts import wire_name
from contrada.protocol.priorities import HIGH
from contrada.protocol.queues import (
    MAX_HOLDINGS,
    MAX_ID_LENGTH,
    is_group_of,
    no_such,
    queue_of_mailbox,
    size_of,
)
from contrada.router.core.effects import ManageQueue
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.queues.seats import SEATS, Seats
from contrada.router.core.inputs import QueueManaged
from contrada.router.core.overlay.membership import TreeChanged
from contrada.router.core.overlay.surveys import Facts, Reply
from contrada.router.core.parts import Parts
from contrada.router.core.queries.status import QueuesMeasured
from contrada.router.core.sessions.clients import Client, ClientLeft
from contrada.router.core.transport.access import ANYBODY, INSIDER

_ID = itemgetter(0)
# A connection from within the process has a negative number, and a frame can hold none.
_NUMBERS = 2**63
# A connection may go through any number of groups. It asks those that it is in at each heartbeat.
_MAX_GROUPS_ASKED = 1024
_NO_LAG = {"events_behind": 0, "seconds_behind": 0.0, "accuracy": "exact"}


class Queues(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.seats = Seats(parts)
        self._dispatchers: dict[str, tuple[Client, dict[str, Any]]] = {}
        """By queue, with its status."""
        self._consumers: dict[Client, dict[str, str]] = {}
        """With the queues that each has asked. A group has its home, as that outlasts our seat."""
        self._lag: dict[str, dict[str, Any]] = {}
        self.endpoint_troubles: dict[str, str | None] = {}
        """By webhook, for their gateway to set."""
        self._replies: dict[int, Reply] = {}
        self._requests = count(self.context.epoch)

    def handlers(self) -> Handlers:
        return Handlers(
            from_client={
                Subscribe: self._guard_mailbox,
                Survey: self._guard_survey,
                Join: self._on_join,
                Ask: self._on_ask,
                Keep: self._from_dispatcher,
                Grant: self._from_dispatcher,
            },
            from_link={Survey: self.seats.on_survey},
            from_neighbour=dict.fromkeys((Ask, Left, Grant), lambda _, frame: self._pass_on(frame)),
            signals={
                ClientLeft: self._on_client_left,
                TreeChanged: lambda _: self.seats.on_tree_changed(),
                QueuesMeasured: self._on_measured,
                QueueManaged: self._on_managed,
            },
            commands=dict.fromkeys(get_args(QueueCommand), self._on_command),
        )

    def status(self) -> dict[str, Any]:
        known = self._dispatchers.items()
        queues = {q: facts | self._lag.get(q, _NO_LAG) for q, (_, facts) in known}
        for name in queues.keys() & self.context.cluster.webhooks.keys():
            queues[name]["endpoint_trouble"] = self.endpoint_troubles.get(name)
        return {"queues": queues}

    def has_dispatcher(self, queue: str) -> bool:
        return queue in self._dispatchers

    def _on_measured(self, signal: QueuesMeasured) -> None:
        self._lag = {q: {key: row[key] for key in _NO_LAG} for q, row in signal.rows.items()}

    def _guard_mailbox(self, client: Client, request: Subscribe) -> bool:
        """Refuse a subscription to the dead letters of a queue that does not exist."""
        queue = queue_of_mailbox(request.mailbox or "")
        is_returning = request.resume and request.resume.returning
        if (
            queue is None
            or queue in self.context.cluster.queues
            or is_returning
            or client.is_insider
        ):
            return False
        self.parts.subscriptions.on_subscribe(client, request, no_such(queue))
        return True

    def _guard_survey(self, client: Client, survey: Survey) -> bool:
        if survey.topic == SEATS:
            raise ProtocolError(f"only a broker may make the survey {SEATS!r}")
        if is_barred := survey.topic == wire_name(PeekQueue) and client.is_restricted:
            client.begin_request()
            reason = (
                f"this is for admins who may see every event, and user {client.user.name} may not"
            )
            self.parts.clients.refuse(client, survey.request, reason)
        return is_barred

    def _on_command(self, command: QueueCommand, by: str) -> Facts:
        """What is left of a queue may be at any broker. All else is for the queue's own."""
        queue = self.context.cluster.queues.get(command.queue)
        home = {"home": queue and queue.broker}
        if (home["home"] == self.context.name) == isinstance(command, DeleteQueue):
            return home

        def hand_on(reply: Reply) -> None:
            self._replies[request := next(self._requests)] = lambda facts: reply(home | facts)
            self.context.effects.append(ManageQueue(request, command, by))

        return hand_on

    def _on_managed(self, signal: QueueManaged) -> None:
        if reply := self._replies.pop(signal.request, None):
            reply(signal.facts)

    def _on_join(self, client: Client, join: Join) -> None:
        client.begin_request()
        if reason := self._refusal(client, join.queue):
            self.parts.clients.refuse(client, join.request, reason)
        else:
            client.send(Done(join.request))

    def _on_ask(self, client: Client, ask: Ask) -> None:
        ids = [ask.consumer, *map(_ID, ask.holdings)]
        for outcome in ask.outcomes:
            if not outcome.inputs:
                raise ProtocolError("an outcome must acknowledge at least one event")
            ids += map(_ID, outcome.inputs)
        most = max(len(ask.holdings), len(ids) - len(ask.holdings) - 1)
        if most > MAX_HOLDINGS or max(map(len, ids)) > MAX_ID_LENGTH:
            raise ProtocolError(f"an Ask lists at most {MAX_HOLDINGS:,} events, by their ids")
        asked = self._consumers.get(client, {})
        home = self._home_of(ask.queue) or asked.get(ask.queue, "")
        is_served = home or ask.queue in self.context.cluster.queues
        if is_served and not self._refusal(client, ask.queue):
            asked.pop(ask.queue, None)
            self._consumers.setdefault(client, asked)[ask.queue] = home
            if len(asked) > len(self.context.cluster.queues) + _MAX_GROUPS_ASKED:
                del asked[next(iter(asked))]
            ask.address, ask.hops, ask.home = self._address_of(client), 0, home
            self._pass_on(ask)

    def _refusal(self, client: Client, queue: str) -> str | None:
        if is_group_of(client.user.name, queue):
            return client.read_refusal
        if queue not in self.context.cluster.queues:
            return no_such(queue)
        if self.context.cluster.queues[queue].is_webhook and not client.is_insider:
            return f"{queue} is a webhook, whose events go only to its URL: subscribe instead"
        if client.user.visible:
            return (
                f"a queue gives whole events, and user {client.user.name!r} may see only a SELECT"
            )
        return client.read_refusal

    def _home_of(self, group: str) -> str:
        return self.seats.home_of(seat) if (seat := self.seats.by_queue.get(group)) else ""

    def _dispatcher_of(self, queue: str) -> Client | None:
        if (seat := self.seats.by_queue.get(queue)) and seat.dispatcher is not None:
            return self.parts.clients.by_connection.get(seat.dispatcher)
        return self._dispatchers[queue][0] if queue in self._dispatchers else None

    def _from_dispatcher(self, client: Client, frame: Keep | Grant) -> None:
        queue = self.context.cluster.queues.get(frame.queue)
        if not (_is_trusted(client) or client is self._dispatcher_of(frame.queue)):
            raise ProtocolError(f"only a queue's dispatcher may send {wire_name(type(frame))}")
        if isinstance(frame, Grant):
            self._pass_on(frame)
        elif queue and queue.broker == self.context.name:
            self._dispatchers[queue.name] = client, frame.facts

    def _on_client_left(self, signal: ClientLeft) -> None:
        client = signal.client
        self._dispatchers = {q: d for q, d in self._dispatchers.items() if d[0] is not client}
        for queue, home in sorted(self._consumers.pop(client, {}).items()):
            self._pass_on(Left(queue, self._address_of(client), home=home))

    def _pass_on(self, frame: Ask | Left | Grant) -> None:
        cluster = self.context.cluster
        if isinstance(frame, Grant):
            broker = frame.address.broker
        # An `Ask` for a webhook may come from a broker whose file still has a plain queue.
        elif (queue := cluster.queues.get(frame.queue)) and not (queue.is_webhook and frame.hops):
            broker = queue.broker
        elif not (broker := frame.home):
            return
        if broker == self.context.name:
            # Ahead of its events, which it may not take until it has had this.
            if client := self._addressee(frame):
                client.send(frame)
        elif frame.hops < len(cluster.brokers) and (link := self.parts.neighbours.next_hop(broker)):
            # An acknowledgement that waited behind a backlog would come too late.
            urgent = link.connection.queue(HIGH)
            if urgent.has_room:
                urgent.enqueue(replace(frame, hops=frame.hops + 1), _size(frame))

    def _addressee(self, frame: Ask | Left | Grant) -> Client | None:
        if not isinstance(frame, Grant):
            return self._dispatcher_of(frame.queue)
        number, clients = frame.address.connection, self.parts.clients.by_connection
        client = clients.get(number) or clients.get(number - _NUMBERS)
        # After a restart, another user's connection may have that number.
        is_consumer = client in self._consumers and self._address_of(client) == frame.address
        return client if is_consumer else None

    def _address_of(self, client: Client) -> ConsumerAddress:
        user = "" if _is_trusted(client) else client.user.name
        return ConsumerAddress(self.context.name, client.connection.number % _NUMBERS, user)


def _is_trusted(client: Client) -> bool:
    return client.user is INSIDER or client.user is ANYBODY


def _size(frame: Ask | Left | Grant) -> int:
    if isinstance(frame, Grant):
        events = sum(len(job.body) for job in frame.jobs)
        return events + MAX_ID_LENGTH * (
            len(frame.jobs) + len(frame.confirmed) + len(frame.answers)
        )
    if isinstance(frame, Ask):
        return MAX_ID_LENGTH * len(frame.holdings) + sum(map(size_of, frame.outcomes))
    return 0
