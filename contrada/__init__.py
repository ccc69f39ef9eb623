"""Contrada: content-based publish/subscribe over a tree of brokers.

The names here, and those in `contrada.testing`, are the public ones.
"""

from contrada.client.advertisement import Advertisement
from contrada.client.asynchronous import Client, Transaction, connect
from contrada.client.blocking import (
    SyncAdvertisement,
    SyncAdvertisements,
    SyncClient,
    SyncCompositeSubscription,
    SyncConsumer,
    SyncSubscription,
    SyncTransaction,
    connect_sync,
)
from contrada.client.consumer import Consumer
from contrada.client.consuming import QueuedEvent
from contrada.client.cursor import Gap
from contrada.client.handles import Opening
from contrada.client.offered import Advertisements, Offered
from contrada.client.patterns import Match, Pattern, absence, all_of, sequence
from contrada.client.refined import CompositeSubscription
from contrada.client.selecting import Instances, instances
from contrada.client.subscription import Subscription
from contrada.client.typed import event_of, instance_of
from contrada.covering.filter import Filter
from contrada.errors import (
    BufferFullError,
    ClosedError,
    ConnectError,
    DisconnectedError,
    Error,
    EventError,
    FileError,
    FilterError,
    InputError,
    NoListenersError,
    RefusedError,
    StartupError,
    TimedOutError,
)
from contrada.protocol.event import Event

__all__ = [
    "Advertisement",
    "Advertisements",
    "BufferFullError",
    "Client",
    "ClosedError",
    "CompositeSubscription",
    "ConnectError",
    "Consumer",
    "DisconnectedError",
    "Error",
    "Event",
    "EventError",
    "FileError",
    "Filter",
    "FilterError",
    "Gap",
    "InputError",
    "Instances",
    "Match",
    "NoListenersError",
    "Offered",
    "Opening",
    "Pattern",
    "QueuedEvent",
    "RefusedError",
    "StartupError",
    "Subscription",
    "SyncAdvertisement",
    "SyncAdvertisements",
    "SyncClient",
    "SyncCompositeSubscription",
    "SyncConsumer",
    "SyncSubscription",
    "SyncTransaction",
    "TimedOutError",
    "Transaction",
    "absence",
    "all_of",
    "connect",
    "connect_sync",
    "event_of",
    "instance_of",
    "instances",
    "sequence",
]
