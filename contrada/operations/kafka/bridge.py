"""Running the two directions, each in a thread, until one fails or the bridge is told to stop."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaException, Producer

from contrada.client.api.blocking import connect_sync
from contrada.errors import ConnectError, Error, InputError
from contrada.files.spelling import suggest
from contrada.operations.access import Access
from contrada.operations.client_log import client_log_shown
from contrada.operations.kafka.exporting import Exporter, wanted
from contrada.operations.kafka.importing import Importer
from contrada.operations.kafka.settings import Settings

K = TypeVar("K", Consumer, Producer)

_CONNECT_SECONDS = 10.0
_STOP_SECONDS = 5.0

logger = logging.getLogger("contrada.client.kafka")
"""For librdkafka's own lines, which are shown with the client's."""
logger.setLevel(logging.WARNING)
# Both of our clients are given every property, and each would complain of the other's.
logger.addFilter(lambda record: "CONFWARN" not in record.getMessage())


def run_bridge(
    access: Access,
    settings: Settings,
    state_file: str | None,
    since: timedelta | datetime | None,
    say: Callable[[str], None],
) -> None:
    """Until KeyboardInterrupt."""
    options = access.options | {"name": settings.name, "state_file": state_file}
    directions: list[Importer | Exporter] = []

    def warn(message: str) -> None:
        say(f"warning: {message}")

    with contextlib.ExitStack() as stack:
        client = stack.enter_context(connect_sync(access.urls, **options))
        stack.enter_context(client_log_shown(say))
        cluster = str(client.broker).partition("/")[0]
        if settings.export is not None and settings.to:
            producer, _ = _open(Producer, settings.for_producer)
            query, name = wanted(settings.export, settings.to), f"{settings.name} to {settings.to}"
            events = client.subscribe(query, durable=name[:256], ack="manual", since=since)
            stack.enter_context(events)
            directions.append(Exporter(events, producer, settings, cluster, warn))
        if settings.imports:
            consumer, topics = _open(Consumer, settings.for_consumer)
            for topic in settings.imports:
                if topic not in topics:
                    raise InputError(f"Kafka has no topic {topic}: {suggest(topic, topics)}")
            consumer.subscribe(list(settings.imports))
            directions.append(Importer(client, consumer, settings, cluster, warn))
        say("ready")
        _run(directions)


def _open(kind: type[K], properties: dict[str, Any]) -> tuple[K, list[str]]:
    """A client that has reached Kafka, and the topics there."""
    try:
        client = kind({**properties, "logger": logger})
    except KafkaException as error:
        raise InputError(f"a Kafka property is wrong: {error.args[0].str()}") from None
    try:
        return client, list(client.list_topics(timeout=_CONNECT_SECONDS).topics)
    except KafkaException as error:
        client.poll(0)  # Its log says why.
        where = properties["bootstrap.servers"]
        raise ConnectError(f"cannot reach Kafka at {where}: {error.args[0].str()}") from None


def _run(directions: list[Importer | Exporter]) -> None:
    stopping, failures = threading.Event(), queue.SimpleQueue[BaseException]()

    def run(direction: Importer | Exporter) -> None:
        try:
            direction.run(stopping)
        except KafkaException as error:
            failures.put(Error(f"Kafka: {error.args[0].str()}"))
        except Exception as error:
            failures.put(error)

    # One that waits for a side that is down is abandoned. What it had not finished comes again.
    threads = [threading.Thread(target=run, args=(each,), daemon=True) for each in directions]
    try:
        for thread in threads:
            thread.start()
        raise failures.get()
    finally:
        stopping.set()
        for thread in threads:
            thread.join(_STOP_SECONDS)
