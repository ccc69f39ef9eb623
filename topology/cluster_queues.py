"""The cluster file's work queues."""

from collections.abc import Collection, Mapping

from contrada.files.yaml_document import Value, YamlDocument
from contrada.topology.cluster_schema import QueueSection, check_broker, check_name
from contrada.topology.model import Queue


def read_queues(
    document: YamlDocument, values: Mapping[str, Value], brokers: Collection[str]
) -> dict[str, Queue]:
    queues = {}
    for name, value in values.items():
        place = ("queues", name)
        check_name(document, place, name)
        if (section := document.validate(QueueSection, value or {}, place)) is None:
            continue
        check_broker(document, (*place, "broker"), home := section.broker, brokers)
        queues[name] = Queue(
            name, home, section.filter, section.ack_timeout, section.max_tries, section.max_size
        )
    return queues
