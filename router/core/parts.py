"""Making the parts of a router, from the lowest layer up. Each is given only earlier ones."""

from contrada.protocol.priorities import stream_name
from contrada.router.core.context import Context
from contrada.router.core.overlay.handshake import Handshake
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.overlay.neighbours import Neighbours
from contrada.router.core.overlay.surveys import Surveys
from contrada.router.core.routing.convergence import Convergence
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table
from contrada.router.core.sessions.advertisements import Advertisements
from contrada.router.core.sessions.catch_up import CatchUp
from contrada.router.core.sessions.clients import Clients
from contrada.router.core.sessions.delivery import Delivery
from contrada.router.core.sessions.grace_periods import GracePeriods
from contrada.router.core.sessions.publishing import Publishing
from contrada.router.core.sessions.readers import Readers
from contrada.router.core.sessions.removals import Removals
from contrada.router.core.sessions.resuming import Resuming
from contrada.router.core.sessions.subscriptions import Subscriptions
from contrada.router.core.sessions.waiting import Waiting
from contrada.router.core.storage import History
from contrada.router.core.streams.feeds import Feeds
from contrada.router.core.streams.holding import Holding
from contrada.router.core.streams.log import Log
from contrada.router.core.streams.pacing import Pacing
from contrada.router.core.streams.pages import Pages
from contrada.router.core.streams.repair import Repair
from contrada.router.core.streams.writer import Writer, max_held_bytes
from contrada.router.core.transport.connections import Connections


class Parts:
    def __init__(self, context: Context, histories: list[History]) -> None:
        self.context = context

        # Transport
        self.connections = connections = Connections(context)

        # Overlay
        self.membership = membership = Membership(context, histories)
        self.neighbours = neighbours = Neighbours(context, connections, membership)
        self.handshake = Handshake(context, connections, neighbours)
        self.surveys = Surveys(context, neighbours)

        # Routing
        self.table = table = Table()
        self.propagation = propagation = Propagation(context, connections, membership, table)
        self.convergence = Convergence(context, membership, neighbours, self.surveys, propagation)

        # Streams
        streams = {stream_name(context.name, at): each for at, each in enumerate(histories)}
        logs = {
            name: Log(name, each, max_held_bytes(context), context)
            for name, each in streams.items()
        }
        self.logs = logs
        self.feeds = feeds = Feeds(context, membership, neighbours, table, propagation, logs)
        self.writers = [Writer(context, feeds, log) for log in logs.values()]
        """By priority."""
        self.repair = Repair(context, membership, neighbours, propagation, feeds)
        self.holding = Holding(context)
        pacing = Pacing(context, propagation, feeds)
        self.pages = Pages(context, membership, feeds.logs, pacing, self.holding)

        # Sessions
        self.clients = clients = Clients(context, connections)
        self.publishing = Publishing(context, self.writers)
        self.advertisements = Advertisements(table, propagation, feeds, clients, self.publishing)
        self.delivery = delivery = Delivery(context, clients)
        self.readers = readers = Readers(context, clients, delivery)
        self.removals = Removals(context, membership, feeds, delivery, readers)
        self.resuming = Resuming(context, membership, neighbours, feeds, clients, delivery, readers)
        self.catch_up = CatchUp(context, feeds, self.repair, delivery, readers, self.resuming)
        self.waiting = Waiting(context, self.repair, delivery, readers, self.catch_up.numbers)
        self.subscriptions = Subscriptions(
            context, membership, table, propagation, clients, readers, self.resuming, self.removals
        )
        self.grace_periods = GracePeriods(context, table, propagation)
