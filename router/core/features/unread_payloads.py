"""Messages whose fields did not all become attributes, so that content filters miss them."""

from itertools import islice
from typing import Any

from contrada.router.core.feature import Feature
from contrada.router.core.parts import Parts

_MAX_TOPICS = 1000
_MAX_LISTED = 10
_MAX_TEXT = 256


class UnreadPayloads(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._by_topic: dict[str, dict[str, Any]] = {}
        """The latest last."""

    def add(self, client: str, topic: str, reason: str) -> None:
        """A gateway calls this for each such message."""
        self.context.counters["payloads_unread"] += 1
        count = self._by_topic.pop(topic := topic[:_MAX_TEXT], {}).get("count", 0) + 1
        facts = {"topic": topic, "count": count, "client": client, "reason": reason[:_MAX_TEXT]}
        self._by_topic[topic] = facts
        if len(self._by_topic) > _MAX_TOPICS:
            del self._by_topic[next(iter(self._by_topic))]

    def status(self) -> dict[str, Any]:
        return {"unread_payloads": list(islice(reversed(self._by_topic.values()), _MAX_LISTED))}

    def explain(self, event: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(topic := event.get("topic"), str):
            return self.status()
        found = self._by_topic.get(topic[:_MAX_TEXT])
        return {"unread_payloads": [found] if found else []}
