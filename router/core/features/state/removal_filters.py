"""The filters of the subscriptions beyond each link that want removals.

Such a subscription goes live only through a fetch, which takes its own filters to the origin. Each
broker on the way adds those to the link's. So they are in place before the fence.

They are taken away lazily. Within a heartbeat of a subscription's closing, its broker sends each
link all the filters that are still wanted on this side, and a broker whose set changes does the
same. Such a list includes the filters of every fetch that was sent before it.
"""

from contrada.protocol.frames import Fetch, RemovalsWanted, Unsubscribe
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.neighbours import LinkLeft
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client, ClientLeft, Subscription
from contrada.router.core.sessions.resuming import Resumed
from contrada.router.core.sessions.subscriptions import FiltersSet
from contrada.router.core.streams.removals import MAX_FILTERS, MAX_TEXT, Asked


class RemovalFilters:
    def __init__(self, parts: Parts) -> None:
        self._by_link = parts.feeds.removals_wanted
        self._parts = parts
        self._local = parts.delivery.removal_readers
        self._changed_at: set[TreeLink | None] = set()
        """Where filters may have gone since the last lists were sent. None is this broker."""

    # From links

    def on_fetch(self, link: TreeLink, fetch: Fetch) -> None:
        if fetch.removals:
            self._by_link.setdefault(link, Asked()).add(fetch.filters)

    def on_wanted(self, link: TreeLink, wanted: RemovalsWanted) -> None:
        old = self._by_link.get(link)
        if old and (old.index is None or not old.texts <= set(wanted.filters)):
            del self._by_link[link]
            if wanted.filters:
                self._by_link.setdefault(link, Asked()).add(wanted.filters)
            self._note_change(link)

    def on_link_left(self, signal: LinkLeft) -> None:
        if self._by_link.pop(signal.link, None):
            self._note_change(signal.link)

    # From clients

    def on_resumed(self, signal: Resumed) -> None:
        if signal.subscription.resume.removals:
            self._local[signal.subscription] = None

    def on_filters_set(self, signal: FiltersSet) -> None:
        """It must fetch again, so that the brokers on the way learn its new filters."""
        if signal.subscription in self._local and signal.subscription.active:
            self._parts.readers.leave_behind([signal.subscription])
            self._note_change(None)

    def on_unsubscribe(self, client: Client, request: Unsubscribe) -> None:
        if client.subscriptions.get(request.subscription) in self._local:
            self._note_change(None)

    def on_client_left(self, signal: ClientLeft) -> None:
        if not self._local.keys().isdisjoint(signal.client.subscriptions.values()):
            self._note_change(None)

    # Taking filters away

    def _note_change(self, source: TreeLink | None) -> None:
        if not self._changed_at:
            self._parts.context.scheduler.after(HEARTBEAT_SECONDS, self._send_lists)
        self._changed_at.add(source)

    def _send_lists(self) -> None:
        changed_at, self._changed_at = self._changed_at, set()
        for closed in [each for each in self._local if not _is_open(each)]:
            del self._local[closed]
        own = {str(filter) for each in self._local for filter in each.all_filters}
        for link in self._parts.neighbours.tree_links():
            beyond = [asked for other, asked in self._by_link.items() if other is not link]
            if changed_at != {link} and all(asked.index is not None for asked in beyond):
                texts = own.union(*(asked.texts for asked in beyond))
                if len(texts) <= MAX_FILTERS and sum(map(len, texts)) <= MAX_TEXT:
                    link.send(RemovalsWanted(sorted(texts)))


def _is_open(subscription: Subscription) -> bool:
    client = subscription.client
    is_held = client.subscriptions.get(subscription.number) is subscription
    return is_held and not client.connection.closed
