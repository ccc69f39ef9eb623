"""How a client's advertisements change the routing table.

One holds for the client's own events from the moment that it arrives, so that it keeps its place
among them. The rest is a job.

Its client sends no events until it is answered, which is once it has pulled every filter here. If
that takes long, it is answered anyway, and those beyond the late links read from the log.

A withdrawal waits for the client's events that are on their way to the disk. Ahead of them, it
would release the subscriptions that they need, and a resend would be dropped as already logged.
"""

from collections.abc import Callable, Iterable
from functools import partial

from contrada.covering.advertisement import Advertisement
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.frames import Advertise, Done, Unadvertise
from contrada.router.core.edge.clients import Client, Clients, narrowed
from contrada.router.core.logs.origin import Origin
from contrada.router.core.recovery.streams import Streams
from contrada.router.core.routing.propagation import Propagation, parse_offer
from contrada.router.core.routing.table import Table, Work


class Advertising:
    def __init__(
        self,
        clients: Clients,
        table: Table,
        propagation: Propagation,
        streams: Streams,
        origins: list[Origin],
    ) -> None:
        self._clients = clients
        self._table = table
        self._propagation = propagation
        self._streams = streams
        self._origins = origins

    def advertise(self, client: Client, request: Advertise) -> None:
        client.begin_request()
        if request.advertisement in client.offers.by_number:
            raise ProtocolError(f"advertisement {request.advertisement} already stands")
        try:
            offer = parse_offer(request.filter, request.attributes)
            # Every event is checked against the advertisements, and so against this too.
            offer = Advertisement(narrowed(offer.filter, client.user.publish), offer.attributes)
        except FilterError as error:
            self._clients.refuse(client, request.request, str(error))
            return
        held, text = len(client.offers.by_number) + 1, client.filter_text + _size(offer)
        if reason := self._clients.over_limit("max_advertisements", held, text):
            self._clients.refuse(client, request.request, reason)
            return
        self._streams.begin_own()
        client.offers.add(request.advertisement, offer)
        client.filter_text = text
        job = self._table.add_offer(offer, None)
        self._propagation.submit(self._then_answer(job, client, request.request))

    def unadvertise(self, client: Client, request: Unadvertise) -> None:
        client.begin_request()
        job: Iterable[int] = ()
        if request.advertisement in client.offers.by_number:
            offer = client.offers.remove(request.advertisement)
            client.filter_text -= _size(offer)
            job = self._table.remove_offer(offer, None)
        self._submit_behind_events(client, self._then_answer(job, client, request.request))

    def forget(self, client: Client) -> None:
        if client.offers.by_number:
            self._submit_behind_events(client, self._remove_all(client))

    def _submit_behind_events(self, client: Client, job: Work) -> None:
        action: Callable[[], None] = partial(self._propagation.submit, job)
        for origin in self._origins:
            action = partial(origin.after_events_of, client, action)
        action()

    def _remove_all(self, client: Client) -> Work:
        for offer in client.offers.by_number.values():
            yield from self._table.remove_offer(offer, None)
            yield 1

    def _then_answer(self, job: Iterable[int], client: Client, request: int) -> Work:
        yield from job
        answer = partial(client.answer, Done(request))

        def go_ahead() -> None:
            self._streams.doubt_own()
            answer()

        self._propagation.when_in_force(self._propagation.limit_wait(answer, go_ahead))


def _size(offer: Advertisement) -> int:
    return len(str(offer.filter)) + sum(map(len, offer.attributes or ()))
