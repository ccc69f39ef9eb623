"""From topics to events. An offset is committed only once the broker has acknowledged its event.

So a crash of either side repeats some records. Each has its place in the topic as its id, by which
the repeat is dropped. A retained value has none: its key ends up right only if all of a replay is
applied, and a tombstone cannot be told from its repeat.
"""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaException

from contrada.client.api.blocking import SyncClient
from contrada.client.core.typed import Marked, parse_lineage
from contrada.errors import Error, EventError, InputError, RefusedError
from contrada.gateways.messages import BODY_FOR_MQTT, Attributes, publish_message
from contrada.gateways.payloads import read_fields
from contrada.operations.kafka import names
from contrada.operations.kafka.settings import Settings
from contrada.protocol.values import Reserved

_BATCH = 1000
_POLL_SECONDS = 0.05


class Importer:
    def __init__(
        self,
        client: SyncClient,
        consumer: Consumer,
        settings: Settings,
        cluster: str,
        warn: Callable[[str], None],
    ) -> None:
        self._client, self._consumer, self._settings, self._warn = client, consumer, settings, warn
        self._cluster = cluster
        self._partial: set[str] = set()
        self._shared = {settings.to}
        """The topics that are known to have records of our own cluster."""

    def run(self, stopping: threading.Event) -> None:
        """Closing commits the last offsets, and hands the partitions to any other bridge."""
        with contextlib.closing(self._consumer):
            self._follow(stopping)

    def _follow(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            last = {}
            try:
                for record in self._consumer.consume(_BATCH, _POLL_SECONDS):
                    if (error := record.error()) is None:
                        self._take(record)
                        last[record.topic(), record.partition()] = record
                    elif error.fatal():
                        raise KafkaException(error)
                    else:
                        self._warn(f"Kafka: {error.str()}")
            finally:
                self._commit(list(last.values()))

    def _commit(self, records: list[Any]) -> None:
        if records:
            self._client.flush()
        if self._client.events_dropped:
            raise Error("a broker has refused events that an earlier one would have taken")
        for record in records:
            # If the partition has gone to another bridge meanwhile, that one repeats these.
            with contextlib.suppress(KafkaException):
                self._consumer.store_offsets(record)

    def _take(self, record: Any) -> None:
        try:
            self._publish(record)
        except (InputError, RefusedError) as error:
            if error is self._client._driver.session.outbox.refusal:
                raise  # The broker cannot log, which says nothing about this record.
            where = f"{record.topic()} [{record.partition()}] at offset {record.offset()}"
            if not self._settings.skips_refused:
                failure = EventError(f"the record of {where} is refused: {error}")
                failure.add_note("hint: mend the cause, or pass over it with --skip-refused")
                raise failure from None
            self._warn(f"the record of {where} is skipped: {error}")

    def _publish(self, record: Any) -> None:
        topic, key, body = record.topic(), _text(record.key()), record.value()
        headers = {name: _text(value) for name, value in record.headers() or ()}
        ours = {name: headers.pop(name, None) for name in names.OWN_HEADERS}
        if (ours[names.TOPIC], ours[names.CLUSTER]) == (topic, self._cluster):
            if topic not in self._shared:
                self._shared.add(topic)
                self._warn(
                    f"the records that cluster {self._cluster} exported to {topic} are not "
                    "imported: if that is another cluster, give the two different names"
                )
            return
        retain_key = None
        if self._settings.retains and key:
            retain_key = f"{topic}/{key if isinstance(key, str) else key.hex()}"
            if body is None:
                self._client.forget(retain_key)
                return
        id = None if retain_key else _id_of(record)
        kind, trace = _class_in(ours), {n: v for n, v in ours.items() if isinstance(v, str)}

        def publish(attributes: Attributes, reserved: Reserved) -> None:
            event = Marked(attributes, reserved | BODY_FOR_MQTT)
            self._client.publish(
                event, body, retain_key=retain_key, id=id, trace=trace, event_type=kind
            )

        own = {"topic": topic, names.PARTITION: record.partition(), names.OFFSET: record.offset()}
        _, fault = publish_message(
            publish, headers, read_fields(body or b""), {**own, names.KEY: key}
        )
        if fault and topic not in self._partial:
            self._partial.add(topic)
            self._warn(f"filters cannot see all the fields of some records of {topic}: {fault}")


def _id_of(record: Any) -> str:
    if len(topic := record.topic()) >= 200:
        topic = hashlib.sha256(topic.encode()).hexdigest()
    # The time tells it from a record in the same place of a topic that was made again.
    return f"{topic}-{record.partition()}-{record.offset()}-{record.timestamp()[1]}"


def _text(data: bytes | None) -> str | bytes | None:
    try:
        return data if data is None else data.decode()
    except UnicodeDecodeError:
        return data


def _class_in(headers: dict[str, Any]) -> str | None:
    try:
        return parse_lineage(headers[names.TYPE])
    except InputError:
        return None
