"""The keys of the cluster file, and what each may hold. One model describes one level."""

import ipaddress
import re
import unicodedata
from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.query import Query, as_permission
from contrada.errors import FilterError
from contrada.files.spelling import suggest
from contrada.files.yaml_document import Place, YamlDocument, describe
from contrada.files.yaml_values import (
    Section,
    Switch,
    from_text,
    parse_number,
    parse_switch,
    parse_whole_number,
    path_like,
)
from contrada.protocol.address import Address
from contrada.protocol.federation import NOTHING
from contrada.protocol.limits import EVENT_SIZE_CEILING, HEARTBEAT_SECONDS, MAX_TOKEN_LENGTH
from contrada.protocol.queues import ACK_TIMEOUT_SECONDS, MAX_QUEUE_SIZE, MAX_TRIES
from contrada.topology.model import NAME
from contrada.topology.strategy import DEFAULT_STRATEGY, Strategy, parse_strategy
from contrada.topology.tokens import MAX_TOKENS, Token
from contrada.units import format_size, parse_duration, parse_size

_WEB_ORIGIN = re.compile(r"(http(s?)://(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)/?")
_SERIAL_NUMBER = re.compile(r"(?:serial=|0x)?((?:[0-9a-f]:?){1,40})", re.IGNORECASE)
_SMALLEST_SIZE = 1024
_LARGEST_COUNT = 1_000_000_000
_LEAST_COST, _MOST_COST = 1e-9, 1e9
_SHORTEST_HEARTBEAT_SECONDS, _LONGEST_HEARTBEAT_SECONDS = 0.01, 3600
_LONGEST_ADDRESS = 300
_MOST_CONCURRENCY = 64
_WEBHOOK_FORMATS = ("envelope", "attributes", "cloudevents")


def parse_name(text: str) -> str:
    if not NAME.fullmatch(text) and NAME.fullmatch(unicodedata.normalize("NFC", text)):
        raise ValueError(f"{describe(text)} has its accents as separate characters: type it again")
    if not NAME.fullmatch(text):
        raise ValueError(
            f"{describe(text)} is not a name: use up to 63 letters, digits, '_', '-' and '.', "
            "and start with a letter or digit"
        )
    return text


def check_name(document: YamlDocument, place: Place, name: str) -> bool:
    try:
        parse_name(name)
    except ValueError as error:
        document.complain(place, str(error))
        return False
    return True


def check_broker(document: YamlDocument, place: Place, name: str, brokers: Collection[str]) -> bool:
    if name not in brokers:
        document.complain(place, f"there is no broker {describe(name)}: {suggest(name, brokers)}")
    return name in brokers


def _shown(quantity: str) -> str:
    return " ".join(quantity.split())[:80]


def _count(text: str) -> int:
    if not 1 <= (count := parse_whole_number(text)) <= _LARGEST_COUNT:
        raise ValueError(f"must be from 1 to {_LARGEST_COUNT:,}, not {count}")
    return count


def _cost(text: str) -> float:
    return parse_number(text, _LEAST_COST, _MOST_COST)


def _size(text: str) -> int:
    if (size := parse_size(text)) < _SMALLEST_SIZE:
        raise ValueError(f"{_shown(text)} is below the least, 1KiB: a bare number counts bytes")
    return size


def _event_size(text: str) -> int:
    if (size := _size(text)) > EVENT_SIZE_CEILING:
        raise ValueError(f"{_shown(text)} is above the most, {format_size(EVENT_SIZE_CEILING)}")
    return size


def _duration(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError("must be longer than 0s")
    return seconds


def _heartbeat(text: str) -> float:
    if (seconds := parse_duration(text)) < _SHORTEST_HEARTBEAT_SECONDS:
        raise ValueError(f"{_shown(text)} is below the least, 10ms")
    if seconds > _LONGEST_HEARTBEAT_SECONDS:
        raise ValueError(f"{_shown(text)} is above the most, 1h")
    return seconds


def _address(text: str) -> Address:
    if len(text) > _LONGEST_ADDRESS:
        raise ValueError(f"{describe(text)} is longer than the most, {_LONGEST_ADDRESS} characters")
    address = Address.parse(text)
    # A resolver would read 127.0.0.010 as octal, and 0.0 as every interface.
    if re.fullmatch(r"[0-9.]+", address.host):
        try:
            ipaddress.IPv4Address(address.host)
        except ValueError:
            raise ValueError(
                f"{describe(address.host)} is not an IP address: write four numbers from 0 to 255, "
                "with no leading zeros"
            ) from None
    return address


def _with_port(text: str, example: str) -> Address:
    address = _address(text)
    if not re.search(r":[0-9]+/?$", text.strip()):
        raise ValueError(f"{describe(text)} has no port: write HOST:PORT, such as {example}")
    return address


def _gateway_address(example: str) -> PlainValidator:
    return from_text(lambda text: _with_port(text, example), example)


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


def parse_tokens(value: object) -> str:
    """One token or a list of them, as lines."""
    tokens = list(map(_token, value if isinstance(value, list) and value else [value]))
    if len(tokens) > MAX_TOKENS:
        raise ValueError(f"a user has at most {MAX_TOKENS} tokens, the old and the new")
    return "\n".join(tokens)


def _token(value: object) -> str:
    if not (isinstance(value, str) and value):
        raise ValueError('write the token in quotes, or "${VARIABLE}"')
    if len(value) > MAX_TOKEN_LENGTH:
        raise ValueError(f"longer than the most, {MAX_TOKEN_LENGTH:,} characters")
    if value != value.strip():
        raise ValueError("remove the space or line break at its start or end")
    if not value.isprintable():
        raise ValueError("use only printable characters, on one line")
    Token.parse(value)
    return value


def _serial_numbers(value: object) -> frozenset[str]:
    """As `contrada certs` or OpenSSL prints them."""
    listed = value if isinstance(value, list) else [value]
    found = [_SERIAL_NUMBER.fullmatch(each) if isinstance(each, str) else None for each in listed]
    if not all(found):
        raise ValueError("list serial numbers, in hexadecimal, as contrada certs prints them")
    return frozenset(f"{int(each[1].replace(':', ''), 16):X}" for each in found if each)


def _right(text: str) -> bool:
    try:
        return parse_switch(text)
    except ValueError:
        # It is not quoted, as a misindented token may have run into it.
        raise ValueError("write true or false, and check the next line's indentation") from None


def _unquoted(parse: Callable[[str], int], wanted: str) -> PlainValidator:
    """Under `users`, where a misindented token may have run into any value."""

    def validate(value: object) -> int:
        try:
            return parse(value if isinstance(value, str) else "")
        except ValueError:
            raise ValueError(f"write {wanted}, or leave the key out for no limit") from None

    return PlainValidator(validate)


def _filter(value: object, kind: Callable[[str], object] = Filter) -> object:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError("write a filter, or TRUE to allow everything, or FALSE to allow nothing")
    if value.strip().isidentifier() and value.strip().upper() not in ("TRUE", "FALSE"):
        # As a filter, `no` would pass each event that has an attribute `no` set to true.
        raise ValueError(
            "one word is taken for an attribute: write TRUE to allow everything, FALSE to allow "
            "nothing, or NAME = TRUE"
        )
    try:
        return kind(value)
    except FilterError as error:
        if re.search(r"\btoken(\s*:|\s+\S+$)", value):
            raise ValueError("the token has run into this filter: check the indentation") from None
        # The excerpt and caret go, so that a mistake takes one line.
        problem = str(error).partition("\n")[0]
        has_hint = error.hint is None or error.hint in problem
        raise ValueError(problem if has_hint else f"{problem}; {error.hint}") from None


def _permission(text: str) -> Query:
    return as_permission(Query(text))


def _data_dir(value: object) -> object:
    if isinstance(value, str) and value.lower() in ("false", "no", "off"):
        raise ValueError(f"write none for memory, or ./{value} for a folder of that name")
    return value


def _secret(value: object) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError('write it in quotes, or "${VARIABLE}"')
    return value.strip()


def _webhook_format(text: str) -> str:
    if text.lower() not in _WEBHOOK_FORMATS:
        raise ValueError(f"write one of {', '.join(_WEBHOOK_FORMATS)}, not {describe(text)}")
    return text.lower()


def _concurrency(text: str) -> int:
    if not 1 <= (count := parse_whole_number(text)) <= _MOST_CONCURRENCY:
        raise ValueError(f"must be from 1 to {_MOST_CONCURRENCY}, not {count}")
    return count


def _two_names(value: object) -> object:
    if not (isinstance(value, list) and len(value) == 2 and all(isinstance(v, str) for v in value)):
        raise ValueError("a link joins two brokers: write [a, b], with a link for each pair")
    return value


_Address = Annotated[Address | None, from_text(_address, "127.0.0.1:7470")]
_Count = Annotated[int | None, from_text(_count, "1000")]
_DataDir = Annotated[str | None, path_like("data/east"), BeforeValidator(_data_dir)]
_Duration = Annotated[float | None, from_text(_duration, "30s")]
_Filter = Annotated[Filter, PlainValidator(_filter)]
_Query = Annotated[Query, PlainValidator(lambda value: _filter(value, _permission))]
_QuotaCount = Annotated[
    int | None, _unquoted(_count, f"a bare whole number from 1 to {_LARGEST_COUNT}, with no commas")
]
_QuotaSize = Annotated[int | None, _unquoted(_size, "a size of at least 1KiB, such as 8MiB")]
_Secret = Annotated[str, PlainValidator(_secret), Field(repr=False)]
_Size = Annotated[int | None, from_text(_size, "8MiB")]


class ClusterSection(Section):
    cluster: Annotated[str, from_text(parse_name, "shop")] = "contrada"
    brokers: dict[str, Any] | None = None
    links: list[Any] | None = None
    limits: Any = None
    data_dir: _DataDir = None
    retention: Any = None
    strategy: Annotated[Strategy, from_text(parse_strategy, "covering")] = DEFAULT_STRATEGY
    root: str | None = None
    tls: Any = None
    users: Any = Field(default=None, repr=False)
    insecure: Switch = False
    discover: Switch = False
    queues: dict[str, Any] | None = None
    webhooks: Any = Field(default=None, repr=False)
    peers: dict[str, Any] | None = None


class BrokerSection(Section):
    address: _Address = None
    listen: _Address = None
    http: Annotated[Address | None, _gateway_address("127.0.0.1:8470")] = None
    mqtt: Annotated[Address | None, _gateway_address("127.0.0.1:1883")] = None
    stomp: Annotated[Address | None, _gateway_address("127.0.0.1:61613")] = None
    http_origins: Annotated[frozenset[str], PlainValidator(_web_origins)] = frozenset()
    limits: Any = None
    transit: Switch = True
    data_dir: _DataDir = None
    retention: Any = None
    mirrors: Any = None


class MirrorSection(Section):
    broker: Annotated[str, from_text(parse_name, "hub"), Field(description="broker: hub")]
    wait: Switch = True


class LinkSection(Section):
    between: Annotated[list[str], BeforeValidator(_two_names), Field(description="between: [a, b]")]
    cost: Annotated[float, from_text(_cost, "10")] = 1.0
    via: _Address = None
    heartbeat: Annotated[float, from_text(_heartbeat, "2s")] = HEARTBEAT_SECONDS
    compression: Switch | None = None


class TlsSection(Section):
    dir: Annotated[str, path_like("certs"), Field(description="dir: certs")]


class UserSection(Section):
    token: Annotated[str, PlainValidator(parse_tokens), Field(repr=False)] = ""
    token_file: Annotated[str, path_like("secrets/ops.token")] = ""
    publish: _Filter = EVERYTHING
    subscribe: _Query = Query()
    admin: Annotated[bool, from_text(_right, "false")] = False
    quota: Any = None
    certificate: Annotated[bool, from_text(_right, "false")] = False
    revoked: Annotated[frozenset[str], PlainValidator(_serial_numbers)] = frozenset()


class QuotaSection(Section):
    connections: _QuotaCount = None
    subscriptions: _QuotaCount = None
    events_per_second: _QuotaCount = None
    bytes_per_second: _QuotaSize = None
    retained_bytes: _QuotaSize = None


class QueueSection(Section):
    broker: Annotated[str, from_text(parse_name, "hub"), Field(description="broker: hub")]
    filter: Annotated[_Filter, Field(description="filter: kind = 'job'")]
    ack_timeout: Annotated[float, from_text(_duration, "30s")] = ACK_TIMEOUT_SECONDS
    max_tries: Annotated[int, from_text(_count, "5")] = MAX_TRIES
    max_size: Annotated[int, from_text(_size, "128MiB")] = MAX_QUEUE_SIZE


class WebhookSection(Section):
    broker: Annotated[str, from_text(parse_name, "hub"), Field(description="broker: hub")]
    filter: Annotated[_Filter, Field(description="filter: kind = 'order'")]
    url: _Secret = ""
    secret: _Secret = ""
    secret_file: Annotated[str, path_like("secrets/orders.secret")] = ""
    insecure: Switch = False
    format: Annotated[str, from_text(_webhook_format, "envelope")] = "envelope"
    timeout: Annotated[float, from_text(_duration, "30s")] = 30.0
    concurrency: Annotated[int, from_text(_concurrency, "8")] = 8
    retry_delay: Annotated[float, from_text(_duration, "1s")] = 1.0
    max_tries: Annotated[int, from_text(_count, "10")] = 10
    max_size: Annotated[int, from_text(_size, "128MiB")] = MAX_QUEUE_SIZE


class PeerSection(Section):
    broker: Annotated[str, from_text(parse_name, "hub"), Field(description="broker: hub")]
    address: _Address = None
    ca: Annotated[str | None, path_like("peers/depot.pem")] = None
    export: _Query = Query(str(NOTHING))
    imports: Annotated[_Filter, Field(alias="import")] = NOTHING
    transit: Switch = False


class LimitsSection(Section):
    max_event_size: Annotated[int | None, from_text(_event_size, "8MiB")] = None
    max_subscriptions: _Count = None
    max_advertisements: _Count = None
    max_connections: _Count = None
    max_handshakes: _Count = None
    max_queue_size: _Size = None
    max_retained_size: _Size = None
    stall_timeout: _Duration = None
    drain_timeout: _Duration = None
    forget_after: _Duration = None


class RetentionSection(Section):
    max_age: _Duration = None
    max_size: _Size = None
