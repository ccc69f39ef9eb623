"""The options of `connect`, and the variables that stand in for some of them."""

import os
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypedDict

from contrada.client.api import arguments, tracing
from contrada.client.api.arguments import Seconds
from contrada.client.core.sending.outbox import MAX_BUFFERED, WhenFull
from contrada.client.driving.client_socket import ClientSocket
from contrada.client.driving.connection import Dial
from contrada.client.driving.itinerary import Learning
from contrada.errors import FileError, InputError
from contrada.protocol.address import DEFAULT_URL, Address
from contrada.protocol.hosts import is_loopback
from contrada.protocol.limits import MAX_TOKEN_LENGTH
from contrada.protocol.reasons import os_reason

Urls = str | Iterable[str] | None
Trust = str | os.PathLike[str] | bool | ssl.SSLContext | None


class ConnectOptions(TypedDict, total=False):
    """The keyword arguments of `connect` and `connect_sync`."""

    name: str | None
    """What the broker's log calls this client."""
    tls: Trust
    """The path of the cluster's ca.pem, True for the system's authorities, or a context.
    False does without, even if a token then crosses the network."""
    token: str | None
    """A user's token."""
    wait: bool
    """With False, start offline if need be, and connect in the background."""
    max_buffered: int
    """How many events of each priority may be unacknowledged."""
    when_full: WhenFull
    """What `publish` does when that many are."""
    state_file: str | os.PathLike[str] | None
    """Where unacknowledged events and durable subscriptions outlive the process."""
    close_timeout: Seconds
    """For how long leaving flushes."""
    compression: bool | None
    """Whether events are compressed, both ways. By default they are beyond loopback."""
    learn_brokers: bool | None
    """Whether it may move to brokers that it learns of. By default it may."""
    tracing: bool
    """Whether `publish` and `request` make OpenTelemetry spans, and pass the trace on."""


DEFAULTS: ConnectOptions = {
    "name": None,
    "tls": None,
    "token": None,
    "wait": True,
    "max_buffered": MAX_BUFFERED,
    "when_full": "wait",
    "state_file": None,
    "close_timeout": 10.0,
    "compression": None,
    "learn_brokers": None,
    "tracing": False,
}


@dataclass(frozen=True, slots=True, repr=False)
class Settings:
    """The options, once they are checked."""

    addresses: list[Address]
    dial: Dial
    name: str | None
    token: str
    wait: bool
    max_buffered: int
    when_full: WhenFull
    state_file: Path | None
    close_timeout: float
    compression: bool | None
    learns: Learning | None
    is_traced: bool


def settings_of(urls: Urls, dial: Dial | None, given: ConnectOptions) -> Settings:
    arguments.check_options("connect", given, ConnectOptions)
    options = DEFAULTS | given
    brokers, secret = addresses(urls), token(options["token"])
    name, path, compression = options["name"], options["state_file"], options["compression"]
    return Settings(
        brokers,
        dial or partial(ClientSocket.connect, context=tls_context(options["tls"], secret, brokers)),
        None if name is None else arguments.name("a client's name", name),
        secret,
        arguments.flag("wait", options["wait"]),
        arguments.count("max_buffered", options["max_buffered"], least=1),
        arguments.choice("when_full", options["when_full"], WhenFull),
        None if path is None else arguments.path("state_file", path),
        max(0.0, arguments.seconds("close_timeout", options["close_timeout"])),
        None if compression is None else arguments.flag("compression", compression),
        None if dial else _learning(options, secret),
        arguments.flag("tracing", options["tracing"]) and bool(tracing.opentelemetry()),
    )


def _learning(options: ConnectOptions, token: str) -> Learning | None:
    if (wanted := options["learn_brokers"]) is None:
        wanted = os.environ.get("CONTRADA_LEARN_BROKERS") != "0"
    if not arguments.flag("learn_brokers", wanted):
        return None
    has_chosen = options["tls"] is not None or os.environ.get("CONTRADA_CA")
    return "anywhere" if has_chosen or not token else "on this host"


def addresses(urls: Urls) -> list[Address]:
    if urls is None:
        urls = os.environ.get("CONTRADA_URL", "").replace(",", " ").split() or DEFAULT_URL
    listed = [urls] if isinstance(urls, str) or not isinstance(urls, Iterable) else list(urls)
    if not listed or not all(isinstance(url, str) for url in listed):
        raise InputError(
            f"name a broker as 'HOST:PORT', or give a list of those, not {arguments.shown(urls)}"
        )
    return [Address.parse(url) for url in listed]


def token(value: object) -> str:
    """No message shows it."""
    if value is None:
        value = os.environ.get("CONTRADA_TOKEN", "")
    # One read from a file ends in a line break, and no user's token does.
    if not (isinstance(value, str) and (text := value.strip()).isprintable()):
        raise InputError("a token is one line of printable text")
    if len(text) > MAX_TOKEN_LENGTH:
        raise InputError(f"a token is at most {MAX_TOKEN_LENGTH:,} characters, not {len(text):,}")
    return text


def authority(text: str | None) -> str | Literal[False] | None:
    """`--ca` or CONTRADA_CA, as `tls=` takes it."""
    return False if text == "none" else text


def tls_context(trust: Trust, token: str, brokers: list[Address]) -> ssl.SSLContext | None:
    if trust is None:
        trust = authority(os.environ.get("CONTRADA_CA") or None)
    if trust is None:
        _check_secrecy(token, brokers)
        return None
    if isinstance(trust, ssl.SSLContext):
        return trust
    if isinstance(trust, bool):
        return ssl.create_default_context() if trust else None
    path = arguments.path("tls", trust)
    try:
        return ssl.create_default_context(cafile=path)
    except ssl.SSLError:
        raise FileError(f"{path} holds no certificate: give the cluster's ca.pem") from None
    except OSError as error:
        raise FileError(f"{path} cannot be read: {os_reason(error)}") from None


def _check_secrecy(token: str, brokers: list[Address]) -> None:
    """The token is in the first frame, so a broker that needs TLS could refuse it only too late."""
    for address in brokers:
        if token and not is_loopback(address.host):
            raise InputError(
                f"the token would travel to {address} unencrypted, so it was not sent: give the "
                "cluster's ca.pem as tls=, --ca or CONTRADA_CA; or, if it has no TLS and you trust "
                "the network, say tls=False, --ca none or CONTRADA_CA=none"
            )
