"""When a link is not sent the live events that only conflating subscriptions want.

Such subscriptions have tagged filters (`covering/tags.py`). For each stream, link and tag:

1. The events cross as any others do, until this broker sends an `Interrupt` with the tag. From then
   on they are *withheld*, and the subscriptions fetch the newest of each key from the origin.
2. The fence that answers such a fetch ends that. The next event may start it again.
3. A busy link withholds for both tags, so that no queue of outdated values builds up.
4. Any link withholds for `min_interval` while that pays. Each byte that is sent or withheld earns
   credit, and each that is fetched costs more. So where few events replace another, most go live,
   and the links nearer the origin carry little twice.

An event that an untagged filter wants anyway starts nothing, and so costs nothing extra.
"""

from contrada.covering.tags import PACED
from contrada.protocol.frames import Fetch, Interrupt, Page
from contrada.protocol.limits import MIB
from contrada.router.core.context import Context
from contrada.router.core.transport.send_queue import SendQueue

# What a fetched byte costs, and by how much any debt is multiplied.
_PRICE, _PENALTY = 2, 4
_MOST_CREDIT = 16 * MIB
# About what these take on the wire.
_FRAME_SIZE, _RECENT_KEY_SIZE = 80, 10


class Withholding:
    """Of one stream, on one link."""

    def __init__(self, context: Context, stream: str, queue: SendQueue) -> None:
        self.tags: set[int] = set()
        """Those that are being withheld."""
        self._stream = stream
        self._queue = queue
        self._context = context
        self._credit = 0
        self._fetched = 0
        """Bytes since the last fence."""
        self._is_own_choice = False
        """Whether it was this broker that last began it. If not, it does not see the events."""

    def withholds(self, tag: int, size: int) -> bool:
        """Decide about so many bytes of live events, which only filters with this tag want."""
        queue, tuning, now = self._queue, self._context.tuning, self._context.now.steady
        if tag == PACED:
            self._credit = min(self._credit + size, _MOST_CREDIT)
        if tag not in self.tags and (
            (tag == PACED and self._credit > tuning.least_withheld_size)
            or queue.queued_bytes > tuning.busy_link_size
            or now - queue.waiting_since > tuning.busy_link_seconds
        ):
            self.begin(tag)
            self._is_own_choice |= tag == PACED
        return tag in self.tags

    def begin(self, tag: int) -> None:
        """Tell the subscriptions behind the link, ahead of any later event."""
        if tag not in self.tags:
            self.tags.add(tag)
            self._is_own_choice &= tag != PACED
            self._queue.enqueue(Interrupt([self._stream], tag=tag))

    def on_fetch(self, fetch: Fetch) -> None:
        """One with a `hold` has come over the link."""
        if fetch.hold and fetch.conflation and fetch.conflation.interval_seconds:
            texts = sum(map(len, fetch.filters or ()))
            self._fetched += _FRAME_SIZE + texts + _RECENT_KEY_SIZE * len(fetch.hold.recent)

    def on_page(self, page: Page) -> int:
        """A conflated one has been queued. Returns the bytes that it has spared the link."""
        has_carried_them = page.was_held and page.tag not in self.tags
        if page.was_held and page.tag == PACED:
            self._fetched += sum(len(part.body) + _FRAME_SIZE for part in page.parts)
        if page.fence:
            self.tags.discard(page.tag)
            cost, self._fetched = _PRICE * self._fetched * self._is_own_choice, 0
            covered = min(cost, max(0, self._credit))
            self._credit = max(self._credit - covered - _PENALTY * (cost - covered), -_MOST_CREDIT)
        return 0 if has_carried_them else page.spared_bytes
