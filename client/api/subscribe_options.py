"""The options of `subscribe`, and the spec that they come to."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from contrada.client.api import arguments
from contrada.client.api.arguments import Names, Seconds
from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.errors import InputError
from contrada.protocol.event import Event
from contrada.protocol.frames import Conflation
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import MAX_CONFLATION_ATTRIBUTES
from contrada.protocol.queues import dead_letter_mailbox

Since = timedelta | datetime | None
Ack = Literal["auto", "manual"]
Wait = Literal["cluster", "local"]


class SubscribeOptions(TypedDict, total=False):
    """The keyword arguments of `subscribe` and `subscribe_many`."""

    durable: str | None
    """A name under which its cursor is kept: in the client's state file, or else in the cluster."""
    ack: Ack
    """With "manual", an event of a durable subscription is done only at `event.ack()`."""
    since: Since
    """Replay first: from this long ago, or from this moment by the origins' clocks."""
    wait: Wait
    """With "local", do not wait for far brokers. They are caught up with when they answer."""
    on_gap: Callable[[Gap], object] | None
    """Told of each gap, in the client's event loop. It must not block or call the client."""
    current: bool
    """First the newest value of each retained key, and then what changes, removals too."""
    latest_by: Names
    """Of the unread events that agree on these attributes, keep only the newest."""
    min_interval: Seconds | None
    """The broker sends each of those no more often than this."""
    set_aside: str | None
    """Only the events that this work queue has given up on: first those that it still has."""
    accept: Callable[[Any], object] | None
    """Of what the filter lets through, keep only what this is true of."""
    on_unfit: Callable[[Event, Exception], object] | None
    """Told of each event that cannot be built into its class, or that `accept` raises for.
    Without it, a durable subscription stops at such an event."""


DEFAULTS: SubscribeOptions = {
    "durable": None,
    "ack": "auto",
    "since": None,
    "wait": "cluster",
    "on_gap": None,
    "current": False,
    "latest_by": None,
    "min_interval": None,
    "set_aside": None,
    "accept": None,
    "on_unfit": None,
}


def spec_of(given: SubscribeOptions) -> SubscriptionSpec:
    arguments.check_options("subscribe", given, SubscribeOptions)
    options = DEFAULTS | given
    arguments.callback("on_gap", options["on_gap"], "a Gap")
    arguments.callback("accept", options["accept"], "an event")
    arguments.callback("on_unfit", options["on_unfit"], "an Event and an exception")
    durable, since = options["durable"], options["since"]
    manual = arguments.choice("ack", options["ack"], Ack) == "manual"
    if manual and durable is None:
        raise InputError("ack='manual' is for a durable subscription: add durable=NAME")
    current, mailbox = arguments.flag("current", options["current"]), None
    if (queue := options["set_aside"]) is not None:
        mailbox, current = dead_letter_mailbox(arguments.name("set_aside", queue)), since is None
    if current and since is not None:
        raise InputError("current=True starts from the state as it is now: leave since= out")
    return SubscriptionSpec(
        None if durable is None else arguments.name("a durable name", durable),
        manual,
        *_since(since),
        local=arguments.choice("wait", options["wait"], Wait) == "local",
        current=current,
        removals=current and mailbox is None,
        on_gap=options["on_gap"],
        mailbox=mailbox,
        conflation=_conflation(options["latest_by"], options["min_interval"]),
    )


def _since(since: Since) -> tuple[float | None, int | None]:
    if isinstance(since, timedelta) and since >= timedelta(0):
        return since.total_seconds(), None
    if isinstance(since, datetime) and since.utcoffset() is not None:
        return None, microseconds(since.timestamp())
    if since is None:
        return None, None
    raise InputError(
        f"since is how long ago, as timedelta(minutes=10), or a datetime with a time zone, "
        f"not {arguments.shown(since)}"
    )


def _conflation(latest_by: Names, interval: Seconds | None) -> Conflation | None:
    names, seconds = arguments.key_names("latest_by", latest_by), 0.0
    if len(names) > MAX_CONFLATION_ATTRIBUTES:
        raise InputError(
            f"latest_by takes at most {MAX_CONFLATION_ATTRIBUTES} attributes, not {len(names):,}"
        )
    if interval is not None and arguments.seconds("min_interval", interval):
        seconds = arguments.period("min_interval", interval)
    # No names and no interval are how a program says "off", and must not cost it events.
    return Conflation(names, seconds) if names or seconds else None
