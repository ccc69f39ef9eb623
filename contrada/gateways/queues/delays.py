"""The events of a webhook's queue that have failed, and wait for their next try."""

import heapq
from collections.abc import Iterator

from contrada.gateways.queues.backlog import Item

# As multiples of `retry_delay`, after the first try, the second and so on.
_STEPS = (1, 4, 16, 64, 256, 1024, 3600)


class Delays:
    def __init__(self) -> None:
        self.items: dict[Item, None] = {}
        """One that is finished is taken out of here, and its time is then passed over."""
        self._times: list[tuple[float, tuple[int, int], Item]] = []

    def add(self, item: Item, retry_delay: float, now: float) -> None:
        seconds = retry_delay * _STEPS[min(item.tries, len(_STEPS)) - 1]
        self.items[item] = None
        heapq.heappush(self._times, (min(now + seconds, item.expires_at), item.place, item))

    def take_due(self, now: float) -> Iterator[Item]:
        while self._times and not (self.items and self._times[0][0] > now):
            if (item := heapq.heappop(self._times)[2]) in self.items:
                del self.items[item]
                yield item
