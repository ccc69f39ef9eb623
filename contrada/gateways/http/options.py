"""The options of publishing and subscribing, from a URL's query or from a JSON object."""

import json
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import parse_qsl

from contrada.client.api import arguments
from contrada.client.api.subscribe_options import SubscribeOptions
from contrada.client.core.typed import of_class
from contrada.covering.query import Query
from contrada.errors import InputError
from contrada.protocol.traces import valid_trace
from contrada.units import parse_duration, parse_since

PUBLISHING = ("priority", "ttl", "retain_key")
LABELLING = ("event_id", "event_type", "traceparent", "tracestate")
FILTERING = ("filter", "params", "event_type")
SUBSCRIBING = (
    *FILTERING,
    "since",
    "current",
    "latest_by",
    "envelope",
    "last_event_id",
    "view",
)

_JSON_IN_QUERY = ("params", "current", "envelope", "view")
_MAX_COUNT = 2**53 - 1


class Options:
    def __init__(self, given: Mapping[str, Any], allowed: Collection[str]) -> None:
        # A misspelt filter would otherwise subscribe to everything.
        if unknown := given.keys() - set(allowed):
            raise InputError(f"there is no option {min(unknown)[:40]!r}: use {', '.join(allowed)}")
        self._given = given

    @classmethod
    def of_query(cls, query: bytes, allowed: Collection[str]) -> "Options":
        try:
            # Starlette's own would put U+FFFD for a bad byte, and so change a filter in silence.
            pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
        except UnicodeDecodeError:
            raise InputError("the query is not UTF-8: write é as %C3%A9") from None
        given: dict[str, Any] = {}
        for key, text in pairs:
            if key in given:
                raise InputError(f"the option {key[:40]!r} is given twice")
            try:
                given[key] = json.loads(text) if key in _JSON_IN_QUERY else text
            except (ValueError, RecursionError):
                example = '{"limit": 5}' if key == "params" else "true"
                raise InputError(f"{key} is JSON, such as {example}") from None
        return cls(given, allowed)

    def text(self, key: str) -> str | None:
        if not isinstance(value := self._given.get(key), str | None):
            raise InputError(f"{key} is a string")
        return value

    def client_name(self, default: str) -> str:
        return default if (name := self.text("name")) is None else arguments.name("name", name)

    def flag(self, key: str) -> bool:
        if not isinstance(value := self._given.get(key, False), bool):
            raise InputError(f"{key} is true or false")
        return value

    def count(self, key: str) -> int | None:
        value = self._given.get(key)
        return None if value is None else arguments.count(key, value, 0, _MAX_COUNT)

    def seconds(self, key: str) -> float | None:
        if (value := self._given.get(key)) is None:
            return None
        return arguments.period(key, parse_duration(value) if isinstance(value, str) else value)

    def filter(self) -> Query:
        if not isinstance(params := self._given.get("params"), dict | None):
            raise InputError('params is an object, such as {"limit": 5}')
        return of_class(Query(self.text("filter"), params=params), self.text("event_type"))

    def labels(self) -> dict[str, Any]:
        """The options of `LABELLING`, as keyword arguments of `publish`."""
        trace = valid_trace({key: self.text(key) for key in ("traceparent", "tracestate")})
        return {"id": self.text("event_id"), "trace": trace, "event_type": self.text("event_type")}

    def for_publish(self) -> dict[str, Any]:
        priority, key = self._given.get("priority", "normal"), self.text("retain_key")
        arguments.priority(priority)
        arguments.reserved(None, key)
        return {"priority": priority, "ttl": self.seconds("ttl"), "retain_key": key}

    def for_subscribe(self) -> SubscribeOptions:
        since, latest_by = self.text("since"), self.text("latest_by")
        return {
            "since": None if since is None else parse_since(since, "since"),
            "current": self.flag("current"),
            "latest_by": None if latest_by is None else latest_by.split(","),
        }
