"""The keys of the cluster file, and what each may hold. One model describes one level."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from contrada.covering.filter import EVERYTHING, Filter
from contrada.errors import FilterError
from contrada.files.units import format_size, parse_duration, parse_size
from contrada.files.yaml_document import describe
from contrada.protocol.address import Address
from contrada.protocol.federation import NOTHING
from contrada.protocol.limits import EVENT_SIZE_CEILING, HEARTBEAT_SECONDS
from contrada.protocol.queues import ACK_TIMEOUT_SECONDS, MAX_TRIES
from contrada.topology.strategy import DEFAULT_STRATEGY, Strategy, parse_strategy

Parsed = TypeVar("Parsed")

VARIABLE = re.compile(r"\$\{([^}]*)(\}?)")
MAX_TOKEN_LENGTH = 1024

_NAME = re.compile(r"\w[\w.-]{0,62}")
_WEB_ORIGIN = re.compile(r"(http(s?)://(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)/?")
_SMALLEST_SIZE = 1024
_SHORTEST_HEARTBEAT_SECONDS = 0.01
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def parse_name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(
            f"{describe(text)} is not a name: use up to 63 letters, digits, '_', '-' and '.', "
            "and start with a letter or digit"
        )
    return text


def resolve_directory(base: Path, text: str) -> Path:
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def _from_text(parse: Callable[[str], Parsed], example: str) -> PlainValidator:
    def validate(value: object) -> Parsed:
        if not isinstance(value, str):
            raise ValueError(f"expected a value such as {example}, but found {describe(value)}")
        return parse(value)

    return PlainValidator(validate)


def _size(text: str) -> int:
    if (size := parse_size(text)) < _SMALLEST_SIZE:
        raise ValueError(f"{text} is below the least, 1KiB: a bare number counts bytes")
    return size


def _event_size(text: str) -> int:
    if (size := _size(text)) > EVENT_SIZE_CEILING:
        raise ValueError(f"{text} is above the most, {format_size(EVENT_SIZE_CEILING)}")
    return size


def _duration(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError("must be longer than 0s")
    return seconds


def _heartbeat(text: str) -> float:
    if (seconds := parse_duration(text)) < _SHORTEST_HEARTBEAT_SECONDS:
        raise ValueError(f"{text} is below the least, 10ms")
    return seconds


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise ValueError(f"write true or false, not {describe(text)}")
    return _SWITCHES[text.lower()]


def _file(text: str) -> str:
    if not (text.strip() and text.isprintable()):
        raise ValueError(f"{describe(text)} is not a file: write a path, such as peers/depot.pem")
    return text


def _directory(text: str) -> str:
    if not (text.strip() and text.isprintable()):
        raise ValueError(f"{describe(text)} is not a directory: write a path, such as data/east")
    return text


def _with_port(text: str, example: str) -> Address:
    address = Address.parse(text)
    if not re.search(r":[0-9]+/?$", text.strip()):
        raise ValueError(f"{describe(text)} has no port: write HOST:PORT, such as {example}")
    return address


def _gateway_address(example: str) -> PlainValidator:
    return _from_text(lambda text: _with_port(text, example), example)


def _web_origins(value: object) -> frozenset[str]:
    """As a browser writes them: in lower case, and with no default port."""
    if not isinstance(value, list):
        raise ValueError(f"expected a list such as [https://example.com], not {describe(value)}")
    origins = set()
    for each in value:
        if not (found := isinstance(each, str) and _WEB_ORIGIN.fullmatch(each.lower())):
            raise ValueError(
                f"{describe(each)} is not an origin: write a scheme, a host and any port, with no "
                "path or *, such as https://example.com"
            )
        origins.add(found[1].removesuffix(":443" if found[2] else ":80"))
    return frozenset(origins)


def _token(value: object) -> str:
    if not (isinstance(value, str) and value):
        raise ValueError('write the token in quotes, or "${VARIABLE}"')
    if len(value) > MAX_TOKEN_LENGTH:
        raise ValueError(f"longer than the most, {MAX_TOKEN_LENGTH:,} characters")
    if value != value.strip():
        raise ValueError("remove the space or line break at its start or end")
    if not value.isprintable():
        raise ValueError("use only printable characters, on one line")
    return value


def _admin(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        # It is not quoted, as a misindented token may have run into it.
        raise ValueError("write true or false, and check the next line's indentation")
    return _switch(text)


def _permission(value: object) -> Filter:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError("write a filter, or TRUE to allow everything, or FALSE to allow nothing")
    try:
        return Filter(value)
    except FilterError as error:
        if re.search(r"\btoken(\s*:|\s+\S+$)", value):
            raise ValueError("the token has run into this filter: check the indentation") from None
        # The excerpt and caret go, so that a mistake takes one line.
        problem = str(error).partition("\n")[0]
        has_hint = error.hint is None or error.hint in problem
        raise ValueError(problem if has_hint else f"{problem}; {error.hint}") from None


def _two_names(value: object) -> object:
    if not (isinstance(value, list) and len(value) == 2 and all(isinstance(v, str) for v in value)):
        raise ValueError("a link joins two brokers: write [a, b], with a link for each pair")
    return value


_Address = Annotated[Address | None, _from_text(Address.parse, "127.0.0.1:7470")]
_Count = Annotated[int, Field(ge=1)]
_Duration = Annotated[float | None, _from_text(_duration, "30s")]
_Permission = Annotated[Filter, PlainValidator(_permission)]
_Size = Annotated[int | None, _from_text(_size, "8MiB")]
_Switch = Annotated[bool, _from_text(_switch, "false")]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)


class ClusterSection(_Section):
    cluster: Annotated[str, _from_text(parse_name, "shop")] = "contrada"
    brokers: dict[str, Any] | None = None
    links: list[Any] | None = None
    limits: Any = None
    retention: Any = None
    strategy: Annotated[Strategy, _from_text(parse_strategy, "covering")] = DEFAULT_STRATEGY
    root: str | None = None
    tls: Any = None
    users: Any = Field(default=None, repr=False)
    insecure: _Switch = False
    queues: dict[str, Any] | None = None
    peers: dict[str, Any] | None = None


class BrokerSection(_Section):
    address: _Address = None
    listen: _Address = None
    http: Annotated[Address | None, _gateway_address("127.0.0.1:8470")] = None
    mqtt: Annotated[Address | None, _gateway_address("127.0.0.1:1883")] = None
    http_origins: Annotated[frozenset[str], PlainValidator(_web_origins)] = frozenset()
    limits: Any = None
    transit: _Switch = True
    data_dir: Annotated[str | None, _from_text(_directory, "data/east")] = None
    retention: Any = None


class LinkSection(_Section):
    between: Annotated[list[str], BeforeValidator(_two_names), Field(description="between: [a, b]")]
    cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    via: _Address = None
    heartbeat: Annotated[float, _from_text(_heartbeat, "2s")] = HEARTBEAT_SECONDS
    compression: _Switch = False


class TlsSection(_Section):
    dir: Annotated[str, _from_text(_directory, "certs"), Field(description="dir: certs")]


class UserSection(_Section):
    token: Annotated[str, PlainValidator(_token), Field(repr=False)] = ""
    publish: _Permission = EVERYTHING
    subscribe: _Permission = EVERYTHING
    admin: Annotated[bool, _from_text(_admin, "false")] = False


class QueueSection(_Section):
    broker: Annotated[str, _from_text(parse_name, "hub"), Field(description="broker: hub")]
    filter: Annotated[_Permission, Field(description="filter: kind = 'job'")]
    ack_timeout: Annotated[float, _from_text(_duration, "30s")] = ACK_TIMEOUT_SECONDS
    max_tries: _Count = MAX_TRIES


class PeerSection(_Section):
    broker: Annotated[str, _from_text(parse_name, "hub"), Field(description="broker: hub")]
    address: _Address = None
    ca: Annotated[str | None, _from_text(_file, "peers/depot.pem")] = None
    export: _Permission = NOTHING
    imports: Annotated[_Permission, Field(alias="import")] = NOTHING
    transit: _Switch = False


class LimitsSection(_Section):
    max_event_size: Annotated[int | None, _from_text(_event_size, "8MiB")] = None
    max_subscriptions: _Count | None = None
    max_advertisements: _Count | None = None
    max_connections: _Count | None = None
    max_handshakes: _Count | None = None
    max_queue_size: _Size = None
    max_retained_size: _Size = None
    stall_timeout: _Duration = None
    drain_timeout: _Duration = None
    forget_after: _Duration = None


class RetentionSection(_Section):
    max_age: _Duration = None
    max_size: _Size = None
