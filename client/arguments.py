"""Checking what the application passes, so that a mistake is named where it is made."""

import os
import ssl
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, TypeVar, get_args

from contrada.client.outbox import WhenFull
from contrada.client.subscribing import Terms
from contrada.covering.filter import Filter
from contrada.errors import FileError, InputError
from contrada.protocol import values
from contrada.protocol.address import DEFAULT_URL, Address
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import MAX_ATTRIBUTES_TEXT, MAX_NAME_LENGTH, MAX_TOKEN_LENGTH
from contrada.protocol.reasons import os_reason

T = TypeVar("T")

Urls = str | Iterable[str] | None
Trust = str | os.PathLike[str] | bool | ssl.SSLContext | None
FilterLike = Filter | str | None
Since = timedelta | datetime | None
Ack = Literal["auto", "manual"]
Wait = Literal["cluster", "local"]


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


def as_filter(filter: FilterLike) -> Filter:
    return filter if isinstance(filter, Filter) else Filter(filter)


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


def terms(durable: str | None, ack: Ack, since: Since, wait: Wait) -> Terms:
    manual = choice("ack", ack, Ack) == "manual"
    if manual and durable is None:
        raise InputError("ack='manual' is for a durable subscription: add durable=NAME")
    replay, moment = None, None
    if isinstance(since, timedelta) and since >= timedelta(0):
        replay = since.total_seconds()
    elif isinstance(since, datetime) and since.utcoffset() is not None:
        moment = microseconds(since.timestamp())
    elif since is not None:
        raise InputError(
            f"since is how long ago, as timedelta(minutes=10), or a datetime with a time zone, "
            f"not {since!r}"
        )
    label = None if durable is None else name("a durable name", durable)
    return Terms(label, manual, replay, moment, choice("wait", wait, Wait) == "local")
