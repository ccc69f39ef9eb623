"""Mirrors: neighbours that keep a copy of a broker's log, so that its events outlive its disk.

This is primary-backup replication with a primary that never changes. Only the origin numbers its
events, so nothing is elected, and a copy is always a beginning of the origin's log.

`shipping.py` is the origin's side, and `copies.py` a mirror's. `recovery.py` takes a lost log back.
`transfer.py` moves the changes for all three.
"""

from functools import partial
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol.frames import Page, Pull, Pulled
from contrada.protocol.priorities import origin_of
from contrada.router.core.context import Reloaded
from contrada.router.core.effects import RetireCopy
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.mirrors.copies import Copy
from contrada.router.core.features.mirrors.shipping import Shipping
from contrada.router.core.features.mirrors.transfer import RETRY_SECONDS, DiskTasks
from contrada.router.core.inputs import Copied, CopyClosed, Stored
from contrada.router.core.overlay.membership import LinksChanged, ServersChanged, TreeChanged
from contrada.router.core.overlay.neighbours import LinkLeft, Neighbour
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client
from contrada.router.core.streams.pages import PageRead
from contrada.router.core.streams.repair import FetchArrived
from contrada.router.core.transport.access import DeniedError


class Mirrors(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._disk = DiskTasks(self.context)
        self._shipping = Shipping(parts, self._disk)
        self._copies: dict[str, Copy] = {}
        self._read_cluster()

    def handlers(self) -> Handlers:
        return Handlers(
            from_client={Pull: self._on_backup},
            from_neighbour={Pull: self._on_pull, Pulled: self._on_pulled},
            signals={
                Stored: self._shipping.on_stored,
                Copied: self._disk.on_copied,
                CopyClosed: self._on_copy_closed,
                # A neighbour that comes or goes changes this broker's own links.
                LinksChanged: self._advance_copies,
                TreeChanged: self._advance_copies,
                ServersChanged: self._advance_copies,
                LinkLeft: self._on_link_left,
                FetchArrived: self._on_fetch,
                PageRead: self._on_page,
                Reloaded: self._on_reloaded,
            },
        )

    def status(self) -> dict[str, Any]:
        copies = {
            name: {"is_served": each.is_served, "is_complete": each.is_complete}
            for name, each in self._copies.items()
        }
        return {"mirrors": self._shipping.status(), "copies": copies}

    def _on_reloaded(self, _: Reloaded) -> None:
        self._shipping.on_reloaded()
        self._read_cluster()
        self._advance_copies(None)
        self.context.emit(ServersChanged())

    def _read_cluster(self) -> None:
        context = self.context
        origins = [
            name
            for name, broker in context.cluster.brokers.items()
            if broker.mirrors and any(each.broker == context.name for each in broker.mirrors)
        ]
        for name in self._copies.keys() - origins:
            self._copies.pop(name).close()
            self._retire(name)
        for name in origins if context.is_durable else ():
            if name not in self._copies:
                self._copies[name] = Copy(self.parts, self._disk, name)

    def _retire(self, origin: str) -> None:
        if origin not in self._copies:
            self._disk.run(origin, RetireCopy(), lambda _: None, partial(self._retire, origin))

    def _on_copy_closed(self, signal: CopyClosed) -> None:
        """This broker goes on without that copy, and opens it anew in a moment."""

        def reopen() -> None:
            if self._copies.get(signal.origin) is copy:
                self._copies[signal.origin] = Copy(self.parts, self._disk, signal.origin)
                self._advance_copies(None)

        (self.parts.pages if signal.is_load else self._disk).forget(signal.request)
        if signal.reason:
            self.context.warn_once(signal.reason, signal.reason)
        if copy := self._copies.get(signal.origin):
            copy.close()
            self.context.scheduler.after(RETRY_SECONDS, reopen)

    def _advance_copies(self, _: object) -> None:
        for each in self._copies.values():
            each.advance()

    def _on_backup(self, client: Client, pull: Pull) -> None:
        if not client.user.admin or client.user.peer:
            raise DeniedError(f"a backup is for admins, and user {client.user.name} is not one")
        if pull.owner != self.context.name or not self.context.is_durable:
            raise ProtocolError(f"broker {self.context.name} has no log of {pull.owner} on disk")
        self._shipping.on_pull(client.connection, client.connection, pull)

    def _on_pull(self, neighbour: Neighbour, pull: Pull) -> None:
        assert neighbour.connection
        if pull.owner == self.context.name and self.context.is_durable:
            self._shipping.on_pull(neighbour.name, neighbour.connection, pull)
        elif pull.owner == neighbour.name and (copy := self._copies.get(pull.owner)):
            copy.on_pull(neighbour.connection, pull)

    def _on_pulled(self, neighbour: Neighbour, piece: Pulled) -> None:
        assert neighbour.connection
        is_ours = piece.owner == self.context.name
        if taker := self._shipping.recovery if is_ours else self._copies.get(piece.owner):
            taker.puller.on_pulled(neighbour.connection, piece)

    def _on_link_left(self, signal: LinkLeft) -> None:
        """The connection may outlive its place in the tree, but what was queued on it does not."""
        self._shipping.on_queues_cleared(signal.link.connection)
        for each in self._copies.values():
            each.on_queues_cleared(signal.link.connection)

    def _on_fetch(self, signal: FetchArrived) -> bool:
        """A reader that is ahead of the log here is told "nothing yet", and keeps its place."""
        fetch, origin = signal.fetch, origin_of(signal.fetch.stream)
        if origin == self.context.name:
            is_ahead = self._shipping.is_ahead(fetch)
        elif (copy := self._copies.get(origin)) and copy.is_served:
            is_ahead = copy.is_ahead(fetch)
        else:
            return True
        if is_ahead:
            page = Page(fetch.request, fetch.path, fetch.stream, [], [], None, False, is_last=True)
            self.parts.repair.answer(page)
        return is_ahead

    def _on_page(self, signal: PageRead) -> None:
        page = signal.page
        if page.fence and (copy := self._copies.get(origin_of(page.stream))):
            page.fence, page.is_last = copy.is_complete, not copy.is_complete
