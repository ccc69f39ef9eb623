"""Contrada: content-based publish/subscribe over a tree of brokers.

The names here, in `contrada.testing` and in `contrada.simulations` are the public ones. Every other
module is private. docs/api.md lists all that later versions keep.
"""

from contrada.client.api.advertisements import Advertisement, Advertisements, Offered
from contrada.client.api.asynchronous import Client, Connecting, Transaction, connect
from contrada.client.api.blocking import SyncClient, SyncTransaction, connect_sync
from contrada.client.api.blocking_handles import (
    SyncAdvertisement,
    SyncAdvertisements,
    SyncChanges,
    SyncCompositeSubscription,
    SyncConsumer,
    SyncSubscription,
    SyncView,
)
from contrada.client.api.composite import CompositeSubscription
from contrada.client.api.connect_options import ConnectOptions
from contrada.client.api.consumer import Consumer
from contrada.client.api.handles import Opening
from contrada.client.api.patterns import Match, Pattern, absence, all_of, sequence
from contrada.client.api.selecting import Instances, instances
from contrada.client.api.subscribe_options import SubscribeOptions
from contrada.client.api.subscription import Subscription
from contrada.client.api.tracing import processing
from contrada.client.api.view import Changes, View
from contrada.client.core.consuming import QueuedEvent
from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.typed import event_of, instance_of
from contrada.covering.filter import Filter
from contrada.covering.query import Query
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
    ProtocolError,
    RefusedError,
    StartupError,
    StorageError,
    TimedOutError,
)
from contrada.operations.embedded import EmbeddedBroker, embedded
from contrada.protocol.event import Event

__all__ = [
    "Advertisement",
    "Advertisements",
    "BufferFullError",
    "Changes",
    "Client",
    "ClosedError",
    "CompositeSubscription",
    "ConnectError",
    "ConnectOptions",
    "Connecting",
    "Consumer",
    "DisconnectedError",
    "EmbeddedBroker",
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
    "ProtocolError",
    "Query",
    "QueuedEvent",
    "RefusedError",
    "StartupError",
    "StorageError",
    "SubscribeOptions",
    "Subscription",
    "SyncAdvertisement",
    "SyncAdvertisements",
    "SyncChanges",
    "SyncClient",
    "SyncCompositeSubscription",
    "SyncConsumer",
    "SyncSubscription",
    "SyncTransaction",
    "SyncView",
    "TimedOutError",
    "Transaction",
    "View",
    "absence",
    "all_of",
    "connect",
    "connect_sync",
    "embedded",
    "event_of",
    "instance_of",
    "instances",
    "processing",
    "sequence",
]
