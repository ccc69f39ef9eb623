"""Checking what the application passes, so that a mistake is named where it is made."""

import os
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, get_args

from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.receiving.terms import Terms
from contrada.client.core.sending.outbox import WhenFull
from contrada.client.core.sending.rows import Marks
from contrada.client.core.sending.transaction import Group
from contrada.client.faces.selecting import FilterLike as FilterLike
from contrada.client.faces.selecting import as_filter as as_filter
from contrada.covering.marks import EXPIRES, KEY
from contrada.errors import FileError, InputError
from contrada.protocol import values
from contrada.protocol.address import DEFAULT_URL, Address
from contrada.protocol.event import Event
from contrada.protocol.frames import Thinning
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import (
    MAX_ATTRIBUTES_TEXT,
    MAX_KEY_LENGTH,
    MAX_NAME_LENGTH,
    MAX_THINNING_ATTRIBUTES,
    MAX_TOKEN_LENGTH,
)
from contrada.protocol.priorities import NAMES, Priority
from contrada.protocol.queues import set_aside_mailbox
from contrada.protocol.reasons import os_reason

T = TypeVar("T")

Urls = str | Iterable[str] | None
Trust = str | os.PathLike[str] | bool | ssl.SSLContext | None
Since = timedelta | datetime | None
Ack = Literal["auto", "manual"]
Wait = Literal["cluster", "local"]
Seconds = float | timedelta

_LONGEST_SECONDS = 100 * 365 * 86400


class SubscribeOptions(TypedDict, total=False):
    durable: str | None
    """A name under which its cursor is kept in the client's state file."""
    ack: Ack
    """With "manual", an event of a durable subscription is done only at `event.ack()`."""
    since: Since
    """Replay first: from this long ago, or from this moment by the origins' clocks."""
    wait: Wait
    """With "local", do not wait for far brokers. They are caught up with when they answer."""
    on_gap: Callable[[Gap], object] | None
    current: bool
    """First the newest value of each retained key, and then what changes."""
    latest_by: str | Iterable[str] | None
    """Of the unread events that agree on these attributes, keep only the newest."""
    min_interval: Seconds | None
    """The broker sends each of those no more often than this."""
    set_aside: str | None
    """Only the events that this work queue has given up on: first those that it still has."""
    accept: Callable[[Any], object] | None
    """Of what the filter lets through, keep only what this is true of."""
    on_unfit: Callable[[Event, Exception], object] | None
    """Told of each event that cannot be built into its class, or that `accept` raises for."""


def check_options(function: str, given: Mapping[str, object], allowed: type) -> None:
    if unknown := given.keys() - allowed.__annotations__.keys():
        known = ", ".join(allowed.__annotations__)
        raise InputError(f"{function} has no option {min(unknown)!r}: it takes {known}")


def addresses(urls: Urls) -> list[Address]:
    if urls is None:
        urls = os.environ.get("CONTRADA_URL", "").replace(",", " ").split() or DEFAULT_URL
    listed = [urls] if isinstance(urls, str) or not isinstance(urls, Iterable) else list(urls)
    if not listed or not all(isinstance(url, str) for url in listed):
        raise InputError(f"name a broker as 'HOST:PORT', or give a list of those, not {urls!r}")
    return [Address.parse(url) for url in listed]


def tls_context(trust: Trust) -> ssl.SSLContext | None:
    if trust is None:
        trust = os.environ.get("CONTRADA_CA") or False
    if isinstance(trust, ssl.SSLContext):
        return trust
    if isinstance(trust, bool):
        return ssl.create_default_context() if trust else None
    authority = path("tls", trust)
    try:
        return ssl.create_default_context(cafile=authority)
    except ssl.SSLError:
        raise FileError(f"{authority} holds no certificate: give the cluster's ca.pem") from None
    except OSError as error:
        raise FileError(f"{authority} cannot be read: {os_reason(error)}") from None


def token(value: object) -> str:
    if value is None:
        value = os.environ.get("CONTRADA_TOKEN", "")
    # One read from a file ends in a line break, and no user's token does.
    if not (isinstance(value, str) and (text := value.strip()).isprintable()):
        raise InputError("a token is one line of printable text")
    if len(text) > MAX_TOKEN_LENGTH:
        raise InputError(f"a token is at most {MAX_TOKEN_LENGTH:,} characters")
    return text


def name(what: str, text: object) -> str:
    if not (isinstance(text, str) and text.isprintable() and 0 < len(text) <= MAX_NAME_LENGTH):
        raise InputError(f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters")
    return text


def seconds(what: str, value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, int | float) or value != value:
        raise InputError(f"{what} is a number of seconds, not {value!r}")
    return value


def flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{what} is True or False, not {value!r}")
    return value


def path(what: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "" or "\0" in str(value):
        raise InputError(f"{what} is a path, not {value!r}")
    return Path(value)


def count(what: str, value: object, least: int) -> int:
    if not isinstance(value, int) or value < least:
        raise InputError(f"{what} must be a whole number from {least} up, not {value!r}")
    return value


def choice(what: str, value: T, choices: object) -> T:
    if value not in get_args(choices):
        raise InputError(
            f"{what} is one of {', '.join(map(repr, get_args(choices)))}, not {value!r}"
        )
    return value


def when_full(value: WhenFull) -> WhenFull:
    return choice("when_full", value, WhenFull)


def callback(what: str, value: object, argument: str) -> None:
    if value is not None and (not callable(value) or iscoroutinefunction(value)):
        raise InputError(f"{what} must be a plain function that takes {argument}")


def several_filters(filters: Iterable[FilterLike]) -> Iterable[FilterLike]:
    if isinstance(filters, str | bytes | Mapping) or not isinstance(filters, Iterable):
        raise InputError("subscribe_many takes a list of filters: for one, use subscribe")
    return filters


def attribute_names(attributes: Iterable[str]) -> frozenset[str]:
    if isinstance(attributes, str) or not isinstance(attributes, Iterable):
        raise InputError(f"attributes is a list of names: write attributes=[{attributes!r}]")
    names = list(attributes)
    for each in names:
        values.check_name(each)
    if sum(map(len, names)) + len(names) > MAX_ATTRIBUTES_TEXT:
        raise InputError(f"the attributes' names are over {MAX_ATTRIBUTES_TEXT:,} characters")
    return frozenset(names)


def priority(value: Priority) -> int:
    return NAMES.index(choice("priority", value, Priority))


def key(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_KEY_LENGTH:
        found = f"{len(value):,}" if isinstance(value, str) else f"a {type(value).__name__}"
        raise InputError(f"a retain_key is text of 1 to {MAX_KEY_LENGTH:,} characters, not {found}")
    return str(values.plain(value, "retain_key"))


def period(what: str, value: object) -> float:
    if not 0 < (length := seconds(what, value)) <= _LONGEST_SECONDS:
        raise InputError(f"{what} must be over 0 s and at most 100 years, not {value!r}")
    return float(length)


def marks(ttl: Seconds | None, retain_key: str | None) -> Marks:
    found: Marks = {} if retain_key is None else {KEY: key(retain_key)}
    if ttl is not None:
        found[EXPIRES] = microseconds(time.time() + period("ttl", ttl))
    return found


@contextmanager
def group(urgency: Priority, ttl: Seconds | None) -> Iterator[Group]:
    """A transaction's events. Its time to live counts from its end."""
    gathered, lifetime = Group(priority(urgency)), None if ttl is None else period("ttl", ttl)
    try:
        yield gathered
    finally:
        gathered.is_open = False
    gathered.marks |= marks(lifetime, None)


def terms(options: SubscribeOptions) -> Terms:
    callback("on_gap", options.get("on_gap"), "a Gap")
    callback("accept", options.get("accept"), "an event")
    callback("on_unfit", options.get("on_unfit"), "an Event and an exception")
    durable, since = options.get("durable"), options.get("since")
    manual = choice("ack", options.get("ack", "auto"), Ack) == "manual"
    if manual and durable is None:
        raise InputError("ack='manual' is for a durable subscription: add durable=NAME")
    current = flag("current", options.get("current", False))
    mailbox = None
    if (queue := options.get("set_aside")) is not None:
        mailbox, current = set_aside_mailbox(name("set_aside", queue)), since is None
    if current and since is not None:
        raise InputError("current=True starts from the state as it is now: leave since= out")
    return Terms(
        None if durable is None else name("a durable name", durable),
        manual,
        *_since(since),
        local=choice("wait", options.get("wait", "cluster"), Wait) == "local",
        current=current,
        mailbox=mailbox,
        thinning=_thinning(options.get("latest_by"), options.get("min_interval")),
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
        f"not {since!r}"
    )


def _thinning(latest_by: str | Iterable[str] | None, interval: Seconds | None) -> Thinning | None:
    if latest_by is None and interval is None:
        return None
    if not isinstance(latest_by, str | list | tuple | None):
        raise InputError(f"latest_by is an attribute's name, or a list of them, not {latest_by!r}")
    names = sorted(attribute_names([latest_by] if isinstance(latest_by, str) else latest_by or ()))
    if len(names) > MAX_THINNING_ATTRIBUTES:
        raise InputError(f"latest_by takes at most {MAX_THINNING_ATTRIBUTES} attributes")
    return Thinning(names, 0.0 if interval in (None, 0) else period("min_interval", interval))
