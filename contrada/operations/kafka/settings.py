"""What the bridge is to do, and librdkafka's properties for it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from contrada.covering.query import Query
from contrada.errors import InputError
from contrada.files.text import read_text

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_MAX_FILE_LENGTH = 256 * 1024

# At least once rests on these, so they cannot be changed.
_CONSUMER = {"enable.auto.commit": True, "enable.auto.offset.store": False}
_PRODUCER = {"acks": "all", "enable.idempotence": True, "message.timeout.ms": 0}
_FIXED = {**_CONSUMER, **_PRODUCER, "request.required.acks": "all", "delivery.timeout.ms": 0}


@dataclass(frozen=True, slots=True)
class Settings:
    name: str
    """Of its consumer group, and part of its durable subscription's."""
    properties: dict[str, str] = field(repr=False)
    imports: Sequence[str] = ()
    retains: bool = False
    export: Query | None = None
    to: str | None = None
    key: str | None = None
    skips_refused: bool = False

    def __post_init__(self) -> None:
        if (self.export is None) != (self.to is None):
            raise InputError('--export and --to go together, as in --export "price < 9" --to deals')
        if not (self.imports or self.to):
            raise InputError("give --import TOPIC, or --export FILTER --to TOPIC, or both")
        if "bootstrap.servers" not in self.properties:
            raise InputError("name a Kafka broker with --bootstrap HOST:PORT")
        for topic in (*self.imports, *([] if self.to is None else [self.to])):
            if not _TOPIC.fullmatch(topic):
                advice = "use letters, digits, '.', '_' and '-', and an --import for each"
                raise InputError(f"{topic!r:.80} is not the name of a topic: {advice}")
        if self.properties.get("group.id", self.name) != self.name:
            raise InputError("the consumer group is the bridge's --name: leave group.id out")
        for key, value in _FIXED.items():
            if self.properties.get(key, str(value)).lower() != str(value).lower():
                raise InputError(f"the bridge sets {key} itself, so that it loses nothing")

    @property
    def for_consumer(self) -> dict[str, Any]:
        usual = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 1000}
        return {**usual, **self.properties, **_CONSUMER, "group.id": self.name}

    @property
    def for_producer(self) -> dict[str, Any]:
        # So that a key goes to the same partition as from a Java producer.
        return {"partitioner": "murmur2_random", **self.properties, **_PRODUCER}


def read_properties(path: str | None, given: Iterable[str]) -> dict[str, str]:
    """Those of a file, and then those of the command line. No error quotes one."""
    lines = read_text(path, _MAX_FILE_LENGTH).split("\n") if path else []
    placed = [(f"{path}:{number}", line) for number, line in enumerate(lines, 1)]
    properties = {}
    for where, line in (*placed, *(("-X", each) for each in given)):
        if (line := line.strip()) and not line.startswith(("#", "!")):
            key, equals, value = map(str.strip, line.partition("="))
            if not (equals and re.fullmatch(r"[\w.-]+", key)):
                raise InputError(f"{where}: write each property as NAME=VALUE, on one line")
            properties[key] = value
    return properties
