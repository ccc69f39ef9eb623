"""The small machines that make a router, and who listens to whom.

connections   handshakes and heartbeats       membership   link records, and the tree
peers         dialling and admitting links    table        what is due over which link
clients       subscribing and advertising     propagation  spreading that along the tree
origin        logging what is published       forwarding   live events
streams       interruptions and their repair  catch_up     our subscriptions' part in that
delivery      all that goes to a subscriber   surveys      status and routes
"""

from collections.abc import Callable

from contrada.protocol.limits import MIB, Retention
from contrada.router.core.catch_up import CatchUp
from contrada.router.core.channel import Channel
from contrada.router.core.clients import Clients
from contrada.router.core.connections import Connections
from contrada.router.core.context import Context
from contrada.router.core.delivery import Delivery
from contrada.router.core.forwarding import Forwarding
from contrada.router.core.log import History, Log
from contrada.router.core.membership import Membership
from contrada.router.core.origin import Origin
from contrada.router.core.peers import Peers
from contrada.router.core.propagation import Propagation
from contrada.router.core.streams import Streams
from contrada.router.core.survey import Surveys
from contrada.router.core.table import Table
from contrada.topology.model import Cluster

# A log on disk keeps this much in memory too. A fence can only be read from there while events
# keep coming, as the disk is always a moment behind.
TAIL_SIZE = 16 * MIB


class Parts:
    def __init__(
        self, context: Context, history: History, on_fault: Callable[[Channel, str], None]
    ) -> None:
        self.context = context
        self.log = log = Log(history, _in_memory(context.broker.retention, history))
        self.table = table = Table()
        self.surveys = Surveys(context.name)
        self.membership = membership = Membership(context, has_stream=log.head > 0)
        self.propagation = propagation = Propagation(table, on_fault)
        self.peers = peers = Peers(context, membership, propagation)
        self.clients = clients = Clients(context, table, propagation)
        self.connections = Connections(context, clients, peers, history.durable)
        self.streams = streams = Streams(context, log, membership, peers, propagation)
        self.delivery = delivery = Delivery(context, clients, streams.feeds)
        self.catch_up = CatchUp(context, membership, streams, clients, delivery)
        self.forwarding = Forwarding(table, streams, clients, delivery)
        self.origin = Origin(context, log, self.forwarding)

        membership.on_tree = peers.follow_tree
        membership.on_stream = streams.feed
        peers.on_ways = streams.follow_ways
        peers.on_stall = streams.on_stall
        peers.on_expelled = lambda link: self.surveys.forget(link.channel)
        clients.before_advertising = streams.begin_own
        clients.young_epochs = membership.young_epochs
        clients.follower = streams.readers = self.catch_up
        if log.head:
            streams.feed(context.name)

    def reconfigure(self, cluster: Cluster) -> None:
        before = self.context.cluster
        self.context.configure(cluster)
        self.log.retention = _in_memory(self.context.broker.retention, self.log.history)
        self.connections.follow_file(before)


def _in_memory(retention: Retention, history: History) -> Retention:
    if history.durable:
        return Retention(retention.max_age, min(retention.max_size, TAIL_SIZE))
    return retention
