"""From a filter to a topic. An event is done only once every in-sync replica has its record."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from contrada.client.api.blocking_handles import SyncSubscription
from contrada.covering.filter import Filter
from contrada.covering.query import Query, query_text
from contrada.errors import Error
from contrada.gateways.messages import header_text, message_of
from contrada.operations.kafka import names
from contrada.operations.kafka.settings import Settings
from contrada.protocol.event import Event

_BATCH = 5000
_POLL_SECONDS = 0.2
_OF_ONE_RECORD = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD)


def wanted(query: Query, topic: str) -> Query:
    """All but what was imported from the very topic, which would go round for ever."""
    own = f"{names.OFFSET} IS NULL OR topic IS NULL OR topic <> :topic"
    return Query(query_text(query._asked, query.where & Filter(own, params={"topic": topic})))


class Exporter:
    def __init__(
        self,
        events: SyncSubscription[Event],
        producer: Producer,
        settings: Settings,
        cluster: str,
        warn: Callable[[str], None],
    ) -> None:
        self._events, self._producer, self._settings, self._warn = events, producer, settings, warn
        self._cluster = cluster
        self._failure: Error | None = None
        self._has_lacked_key = False

    def run(self, stopping: threading.Event) -> None:
        while not (stopping.is_set() or self._failure):
            batch: list[Event] = []
            with contextlib.suppress(TimeoutError):
                while len(batch) < _BATCH:
                    batch += self._events.get_many(0 if batch else _POLL_SECONDS)
            done: list[Event] = []
            for event in batch:
                self._send(event, done, stopping)
            while self._producer.flush(_POLL_SECONDS) and not stopping.is_set():
                pass
            # Last first, so that the cursor moves, and is saved, only once.
            for event in reversed(done):
                event.ack()
        if self._failure:
            raise self._failure

    def _send(self, event: Event, done: list[Event], stopping: threading.Event) -> None:
        report = partial(self._on_report, event, done)
        while not (self._failure or stopping.is_set()):
            try:
                self._producer.produce(**self._record_of(event), on_delivery=report)
            except BufferError:
                self._producer.poll(_POLL_SECONDS)
                continue
            except KafkaException as error:
                report(error.args[0])
            return

    def _on_report(self, event: Event, done: list[Event], error: Any, _: object = None) -> None:
        if error is None:
            done.append(event)
        elif error.code() in _OF_ONE_RECORD and self._settings.skips_refused:
            self._warn(f"event {event.id} is skipped: {error.str()}")
            done.append(event)
        elif not self._failure:
            self._failure = Error(f"{self._settings.to} refuses event {event.id}: {error.str()}")
            if error.code() in _OF_ONE_RECORD:
                self._failure.add_note("hint: mend the cause, or pass over it with --skip-refused")

    def _record_of(self, event: Event) -> dict[str, Any]:
        message, topic, name = message_of(event), self._settings.to, self._settings.key
        key = event.get(name) if name else event.get(names.KEY, event.retain_key)
        if name and key is None and not self._has_lacked_key:
            self._has_lacked_key = True
            self._warn(
                f"event {event.id} has no {name!r} for a key, so such records lose their order: "
                "check --key, and that a SELECT lists it"
            )
        headers = {
            **{
                name: each
                for name, each in message.headers.items()
                if name not in names.OWN_HEADERS
            },
            **({"content-type": "application/json"} if message.is_json else {}),
            **event.trace,
            names.ID: event.id,
            names.ORIGIN: event.origin,
            names.CLUSTER: self._cluster,
            names.TOPIC: topic,
            names.TYPE: event.event_type,
        }
        return {
            "topic": topic,
            "value": message.body,
            "key": None if key is None else _encoded(key),
            "headers": [(n, _encoded(value)) for n, value in headers.items() if value is not None],
            "timestamp": int(event.published_at.timestamp() * 1000),
        }


def _encoded(value: object) -> bytes:
    return value if isinstance(value, bytes) else header_text(value).encode()
