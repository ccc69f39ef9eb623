"""MQTT messages whose fields did not all become attributes, so that content filters miss them."""

from collections import Counter
from itertools import islice
from typing import Any

_MAX_TOPICS = 1000
_MAX_LISTED = 10
_MAX_TEXT = 256


class UnreadPayloads:
    def __init__(self, counters: Counter[str]) -> None:
        self._counters = counters
        self._by_topic: dict[str, dict[str, Any]] = {}
        """The latest last."""

    def add(self, client: str, topic: str, reason: str) -> None:
        self._counters["payloads_unread"] += 1
        count = self._by_topic.pop(topic := topic[:_MAX_TEXT], {}).get("count", 0) + 1
        facts = {"topic": topic, "count": count, "client": client, "reason": reason[:_MAX_TEXT]}
        self._by_topic[topic] = facts
        if len(self._by_topic) > _MAX_TOPICS:
            del self._by_topic[next(iter(self._by_topic))]

    def report(self, topic: object = None) -> list[dict[str, Any]]:
        """Of that topic, or with none of the latest few."""
        if not isinstance(topic, str):
            return list(islice(reversed(self._by_topic.values()), _MAX_LISTED))
        return [found] if (found := self._by_topic.get(topic[:_MAX_TEXT])) else []
