"""How a client's advertisements change the routing table.

One holds for the client's own events from the moment that it arrives, so that it keeps its place
among them. The rest is a job.

Its client sends no events until it is answered, which is once it has attracted every subscription
here. If that takes long, it is answered anyway, and those beyond the late links read from the log.

A withdrawal waits for the client's events that are on their way to the disk. Ahead of them, it
would release the subscriptions that they need, and a resend would be dropped as already logged.
"""

from collections.abc import Iterable
from functools import partial

from contrada.covering.advertisement import Advertisement
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.frames import Advertise, Done, Unadvertise
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.rounds import parse_advertisement
from contrada.router.core.routing.table import Table
from contrada.router.core.scheduler import Work
from contrada.router.core.sessions.clients import Client, Clients, narrowed
from contrada.router.core.sessions.publishing import Publishing
from contrada.router.core.streams.feeds import Feeds


class Advertisements:
    def __init__(
        self,
        table: Table,
        propagation: Propagation,
        feeds: Feeds,
        clients: Clients,
        publishing: Publishing,
    ) -> None:
        self._table = table
        self._propagation = propagation
        self._feeds = feeds
        self._clients = clients
        self._publishing = publishing

    def on_advertise(self, client: Client, request: Advertise) -> None:
        """Add it, narrowed to what the user may publish, or refuse it."""
        client.begin_request()
        held = client.advertisements
        if request.advertisement in held.by_number:
            raise ProtocolError(f"advertisement {request.advertisement} is already in use")
        try:
            asked = parse_advertisement(request.filter, request.attributes)
            # Every event is checked against the advertisements, and so against this too.
            allowed = Advertisement(narrowed(asked.filter, client.user.publish), asked.attributes)
        except FilterError as error:
            self._clients.refuse(client, request.request, str(error))
            return
        text = client.filter_text + _size(allowed)
        if reason := self._clients.over_limit("max_advertisements", len(held.by_number) + 1, text):
            self._clients.refuse(client, request.request, reason)
            return
        self._feeds.begin()
        held.add(request.advertisement, allowed)
        client.filter_text = text
        job = self._table.add_advertisement(allowed, None)
        self._propagation.submit(self._then_answer(job, client, request.request))

    def on_unadvertise(self, client: Client, request: Unadvertise) -> None:
        """Withdraw it, behind the client's events."""
        client.begin_request()
        job: Iterable[int] = ()
        if request.advertisement in client.advertisements.by_number:
            advertisement = client.advertisements.remove(request.advertisement)
            client.filter_text -= _size(advertisement)
            job = self._table.remove_advertisement(advertisement, None)
        self._submit_behind_events(client, self._then_answer(job, client, request.request))

    def on_client_left(self, client: Client) -> None:
        """Withdraw them all, behind its events."""
        if client.advertisements.by_number:
            self._submit_behind_events(client, self._remove_all(client))

    def _submit_behind_events(self, client: Client, job: Work) -> None:
        self._publishing.after_events_of(client, partial(self._propagation.submit, job))

    def _remove_all(self, client: Client) -> Work:
        for advertisement in client.advertisements.by_number.values():
            yield from self._table.remove_advertisement(advertisement, None)
            yield 1

    def _then_answer(self, job: Iterable[int], client: Client, request: int) -> Work:
        yield from job
        answer = partial(client.send, Done(request))

        def go_ahead() -> None:
            self._feeds.interrupt_late_links()
            answer()

        self._propagation.when_in_force(self._propagation.with_timeout(answer, go_ahead))


def _size(advertisement: Advertisement) -> int:
    return len(str(advertisement.filter)) + sum(map(len, advertisement.attributes or ()))
