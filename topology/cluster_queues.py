"""The cluster file's work queues."""

from collections.abc import Collection, Mapping

from contrada.files.spelling import suggest
from contrada.files.yaml_document import Value, YamlDocument
from contrada.topology.cluster_schema import QueueSection, parse_name
from contrada.topology.model import Queue


def read_queues(
    document: YamlDocument, values: Mapping[str, Value], brokers: Collection[str]
) -> dict[str, Queue]:
    queues = {}
    for name, value in values.items():
        place = ("queues", name)
        try:
            parse_name(name)
        except ValueError as error:
            document.complain(place, str(error))
        if (section := document.validate(QueueSection, value or {}, place)) is None:
            continue
        if (home := section.broker) not in brokers:
            message = f"there is no broker {home!r}: {suggest(home, brokers)}"
            document.complain((*place, "broker"), message)
        queues[name] = Queue(name, home, section.filter, section.ack_timeout, section.max_tries)
    return queues
