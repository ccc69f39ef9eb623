"""The small machines that make a router, and who listens to whom."""

from collections import deque

from contrada.protocol.limits import MIB, Retention
from contrada.protocol.priorities import NORMAL, PRIORITIES, stream_name
from contrada.router.core.context import Context
from contrada.router.core.edge.absences import Absences
from contrada.router.core.edge.advertising import Advertising
from contrada.router.core.edge.border import Border
from contrada.router.core.edge.certainty import Certainty
from contrada.router.core.edge.clients import Client, Clients
from contrada.router.core.edge.delivery import Delivery
from contrada.router.core.edge.quenching import Quenching
from contrada.router.core.edge.relay import Relay
from contrada.router.core.edge.subscribing import Subscribing
from contrada.router.core.logs.claims import Claims
from contrada.router.core.logs.log import History, Log
from contrada.router.core.logs.origin import Origin
from contrada.router.core.logs.quenched import SPANS, QuenchLog
from contrada.router.core.logs.retained import Retained
from contrada.router.core.recovery.catch_up import CatchUp
from contrada.router.core.recovery.pacing import Pacing
from contrada.router.core.recovery.pages import Pages
from contrada.router.core.recovery.streams import Streams
from contrada.router.core.routing.forwarding import Forwarding
from contrada.router.core.routing.membership import Membership
from contrada.router.core.routing.peers import Peers
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table
from contrada.router.core.surveys.inquiries import Inquiries
from contrada.router.core.surveys.survey import Surveys
from contrada.router.core.surveys.unread import UnreadPayloads
from contrada.router.core.transport.connections import Connections
from contrada.router.core.transport.greeter import Greeter
from contrada.topology.model import Cluster

# A log on disk keeps this much in memory too. A fence can only be read from there while events
# keep coming, as the disk is always a moment behind.
TAIL_SIZE = 16 * MIB


class Parts:
    def __init__(self, context: Context, histories: list[History]) -> None:
        self.context = context
        self.unread_payloads = UnreadPayloads(context.counters)
        self.logs = logs = [
            Log(stream_name(context.name, priority), each, _in_memory(context, each))
            for priority, each in enumerate(histories)
        ]
        durable, stored = histories[NORMAL].durable, [v for h in histories for v in h.values]
        self.retained = retained = Retained(
            context, (v for v in stored if v.user != SPANS), durable
        )
        self.table = table = Table()
        self.surveys = surveys = Surveys(context)
        self.membership = membership = Membership(context, [p for p in PRIORITIES if logs[p].head])
        self.propagation = propagation = Propagation(context, table)
        self.peers = peers = Peers(context, membership, propagation)
        self.clients = clients = Clients(context)
        self.border = Border(context, clients)
        self.absences = absences = Absences(context, table, propagation)
        self.certainty = certainty = Certainty(context, membership, peers, propagation, surveys)
        self.inquiries = Inquiries(table, propagation, clients, absences, peers, surveys, certainty)
        self.connections = Connections(context, clients, peers)
        self.greeter = Greeter(context, self.connections, clients, peers, durable)
        claims = Claims(context, retained, membership, peers, surveys)
        pacing = Pacing(context, propagation)
        self.pages = pages = Pages(context, logs, retained, claims, membership, pacing)
        self.streams = streams = Streams(
            context, logs[NORMAL], pages, membership, peers, propagation
        )
        self.delivery = delivery = Delivery(context, clients, streams.feeds)
        self.catch_up = CatchUp(context, membership, streams, clients, delivery)
        self.subscribing = Subscribing(clients, table, propagation, membership, self.catch_up)
        self.forwarding = forwarding = Forwarding(context, table, streams, clients, delivery)
        self.origins = [Origin(context, log, forwarding, retained, claims) for log in logs]
        spans = [value for value in stored if value.user == SPANS]
        self.quench_log = QuenchLog(context, self.origins[NORMAL], spans)
        self.quenching = Quenching(context, table, propagation, certainty, self.quench_log)
        self.advertising = Advertising(clients, table, propagation, streams, self.origins)
        self.relay = Relay(context, clients, peers)
        self.committing: deque[Origin] = deque()
        """In the order in which the disk will answer."""
        self._introduce()
        if spans:
            # So that nobody starts live, ahead of the notices that these will leave.
            streams.own_feed(NORMAL)

    def _introduce(self) -> None:
        """Tell each part of those that were made after it."""
        membership, peers, streams = self.membership, self.peers, self.streams
        membership.on_links = self.certainty.doubt
        membership.log_spans = self.logs[NORMAL].spans
        membership.on_tree = peers.follow_tree
        membership.on_lost_log = self.catch_up.on_lost_log
        membership.on_stream = streams.feed
        self.propagation.on_fault = self.connections.on_fault
        self.propagation.before_sending = membership.flood
        peers.on_ways = streams.follow_ways
        peers.on_stall = streams.on_stall
        peers.on_expelled = lambda link: self.surveys.forget(link.channel)
        self.clients.on_stall = self.catch_up.on_stall
        self.clients.on_removed = self._forget
        self.subscribing.mailbox_guards = [self.border.guard_mailbox, self.relay.guard_mailbox]
        self.subscribing.implied_by = self.border.implied_by
        self.subscribing.on_durable = self.border.note
        self.subscribing.on_closed = self.absences.await_return
        streams.readers = self.catch_up
        self.pages.answer = streams.answer_own
        self.pages.quench_log = self.quench_log
        for origin, log in zip(self.origins, self.logs, strict=True):
            origin.on_commit = self.committing.append
            if log.head:
                streams.feed(log.stream)

    def reconfigure(self, cluster: Cluster) -> None:
        before = self.context.cluster
        self.context.configure(cluster)
        for log in self.logs:
            log.retention = _in_memory(self.context, log.history)
        self.membership.on_links()
        self.border.follow_file(before)
        self.connections.follow_file(before)

    def _forget(self, client: Client) -> None:
        self.absences.miss(client)
        self.relay.forget(client)
        self.quenching.forget(client)
        self.advertising.forget(client)
        self.subscribing.forget(client)


def _in_memory(context: Context, history: History) -> Retention:
    retention = context.broker.retention
    if history.durable:
        return Retention(retention.max_age, min(retention.max_size, TAIL_SIZE))
    return retention
