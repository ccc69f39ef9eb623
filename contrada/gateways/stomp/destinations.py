"""What a destination is: a value of the attribute `topic`, or of `queue`.

| Destination                   | Attribute                                                 |
| /topic/NAME                   | topic = NAME                                              |
| /queue/NAME, in the file      | queue = NAME                                              |
| any other /queue/NAME         | queue = stomp/NAME, all kept by the one queue named stomp |
| /temp-queue/NAME              | queue = temp/OWNER/NAME, where OWNER is the connection's  |
| /remote-temp-queue/OWNER/NAME | the same, as other connections see it                     |
"""

import re
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Literal, NamedTuple

from contrada.covering.filter import EVERYTHING, Filter
from contrada.gateways.stomp.frames import StompError
from contrada.topology.model import Queue

SHARED_QUEUE = "stomp"
TEMPORARY = "temp/"
REMOTE = "/remote-temp-queue/"

_MAX_LENGTH = 1024
_MAX_COMPOSED = 64
_OWN = "/temp-queue/"
_SHARED = SHARED_QUEUE + "/"
_VIRTUAL = re.compile(r"Consumer\.[^.]+\.(VirtualTopic\..+)")


class Destination(NamedTuple):
    attribute: Literal["topic", "queue"]
    value: str
    keeper: Queue | None = None
    """The queue that stores its messages. A topic and a temporary queue have none."""

    @property
    def filter(self) -> Filter:
        """Which events a subscription gets, among those of any keeper."""
        if self.attribute == "topic":
            return _topic_filter(self.value)
        if self.keeper and self.keeper.name == self.value:
            return EVERYTHING
        return Filter("queue = :name", params={"name": self.value})


def resolve(text: str, queues: Mapping[str, Queue], owner: str) -> list[Destination]:
    """Commas make one destination of several."""
    if len(parts := text.split(",")) > _MAX_COMPOSED:
        raise StompError(f"a destination is composed of at most {_MAX_COMPOSED}")
    return [_resolve(part.strip(), queues, owner) for part in dict.fromkeys(parts)]


def for_others(text: str, owner: str) -> str:
    return f"{REMOTE}{owner}/{text.removeprefix(_OWN)}" if text.startswith(_OWN) else text


def for_owner(text: str, owner: str) -> str:
    remote = f"{REMOTE}{owner}/"
    return _OWN + text.removeprefix(remote) if text.startswith(remote) else text


def _resolve(text: str, queues: Mapping[str, Queue], owner: str) -> Destination:
    if len(text) > _MAX_LENGTH:
        raise StompError(f"a destination has at most {_MAX_LENGTH:,} characters")
    text = for_others(text, owner)
    kind, _, name = text[1:].partition("/") if text[:1] == "/" else ("queue", "", text)
    if not name or kind not in ("topic", "queue", "remote-temp-queue"):
        raise StompError(f"{text!r} is not /topic/NAME, /queue/NAME or /temp-queue/NAME")
    if kind == "remote-temp-queue":
        return Destination("queue", TEMPORARY + name)
    if kind == "queue":
        return _queue(name, queues)
    if name.startswith("ActiveMQ.Advisory."):
        raise StompError("there are no advisory topics: see contrada clients, and the metrics")
    return Destination("topic", name)


def _queue(name: str, queues: Mapping[str, Queue]) -> Destination:
    if name in queues and name != SHARED_QUEUE:
        return Destination("queue", name, queues[name])
    if "?" in name or {"*", ">"} & set(name.split(".")):
        raise StompError(f"a queue's name has no wildcards or options, and {name!r} does")
    if name == "ActiveMQ.DLQ":
        raise StompError("dead letters stay with their queue: see contrada queue peek and retry")
    if virtual := _VIRTUAL.fullmatch(name):
        raise StompError(
            f"for a virtual topic, add {name} to the cluster file's queues, with the filter "
            f"{_topic_filter(virtual[1])}"
        )
    if SHARED_QUEUE not in queues:
        raise StompError(
            f"there is no queue {name!r}: add it to the cluster file, or for any name add the "
            f"queue {SHARED_QUEUE}, with the filter queue LIKE '{_SHARED}%'"
        )
    return Destination("queue", _SHARED + name, queues[SHARED_QUEUE])


def _topic_filter(name: str) -> Filter:
    """Between dots, `*` is any one part. A last `>` is any number of them, or none."""
    parts = name.split(".")
    if is_open := parts[-1] == ">":
        parts.pop()
    if ">" in parts:
        raise StompError(f"a > must be the last part of a topic, and in {name!r} it is not")
    if not parts:
        return _starting_with("")
    if "*" not in parts:
        exact = Filter("topic = :name", params={"name": (start := ".".join(parts))})
        return exact | _starting_with(start + ".") if is_open else exact
    pattern = r"\.".join("[^.]*" if part == "*" else _quoted(part) for part in parts)
    pattern = rf"(?s)^{pattern}(\..*)?$" if is_open else f"^{pattern}$"
    # Brokers can index and cover a prefix.
    start = "".join(part + "." for part in parts[: parts.index("*")])
    return _starting_with(start) & Filter("topic REGEXP :pattern", params={"pattern": pattern})


def any_of(topics: list[Destination]) -> Filter:
    return reduce(or_, (topic.filter for topic in topics))


def _starting_with(start: str) -> Filter:
    pattern = re.sub("[!%_]", r"!\g<0>", start) + "%"
    return Filter("topic LIKE :pattern ESCAPE '!'", params={"pattern": pattern})


def _quoted(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)
