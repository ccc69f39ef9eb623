"""Contrada: content-based publish/subscribe over a tree of brokers.

The names here, and those in `contrada.testing`, are the public ones.
"""

from contrada.client.advertisement import Advertisement
from contrada.client.asynchronous import Client, Transaction, connect
from contrada.client.blocking import (
    SyncAdvertisement,
    SyncClient,
    SyncSubscription,
    SyncTransaction,
    connect_sync,
)
from contrada.client.cursor import Gap
from contrada.client.subscription import Subscription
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
    RefusedError,
    StartupError,
    TimedOutError,
)
from contrada.protocol.event import Event

__all__ = [
    "Advertisement",
    "BufferFullError",
    "Client",
    "ClosedError",
    "ConnectError",
    "DisconnectedError",
    "Error",
    "Event",
    "EventError",
    "FileError",
    "Filter",
    "FilterError",
    "Gap",
    "InputError",
    "RefusedError",
    "StartupError",
    "Subscription",
    "SyncAdvertisement",
    "SyncClient",
    "SyncSubscription",
    "SyncTransaction",
    "TimedOutError",
    "Transaction",
    "connect",
    "connect_sync",
]
