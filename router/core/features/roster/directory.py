"""Telling the clients that ask which other brokers they may move to."""

from functools import cached_property

from contrada.protocol.frames import LEARNS_BROKERS, Brokers
from contrada.protocol.hosts import can_be_dialled
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Client

_MOST_LISTED = 16


class Directory:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def tell(self, client: Client) -> None:
        if LEARNS_BROKERS in client.capabilities:
            client.send(self._listing)

    def update(self) -> None:
        """Tell them again, if a reload has changed the answer."""
        if (before := vars(self).pop("_listing", None)) and before != self._listing:
            for client in self._parts.clients:
                self.tell(client)

    @cached_property
    def _listing(self) -> Brokers:
        """Neighbours first. A broker that carries no others' events is a device's own."""
        context = self._parts.context
        cluster, name = context.cluster, context.name
        near = {link.dialler for link in cluster.links if link.listener == name}
        near.update(link.listener for link in cluster.links if link.dialler == name)
        addresses = [
            str(each.address)
            for each in sorted(cluster.brokers.values(), key=lambda each: each.name not in near)
            if each.address and can_be_dialled(each.address)
            if each.transit and not cluster.retirement_of(each.name)
        ]
        return Brokers(str(context.broker.address or ""), addresses[:_MOST_LISTED])
