"""The data path: stamp a published batch, and pass each part of it to where it is wanted."""

from collections.abc import Iterator, Sequence
from itertools import chain

from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Deliver, Events, Publish, Stamp
from contrada.router.core.channel import Channel
from contrada.router.core.clients import Client, Clients
from contrada.router.core.link import TreeLink
from contrada.router.core.table import Table

_Matches = list[tuple[int, list[int]]]

_MAX_PUBLISHER_LENGTH = 64
# Keeps a delivery within a frame, however many of one client's subscriptions match.
_MAX_MATCHES_PER_FRAME = 250_000
_BYTES_PER_MATCH = 8


class Forwarding:
    def __init__(
        self, origin: str, epoch: int, max_event_size: int, table: Table, clients: Clients
    ) -> None:
        self.events_published = 0
        self.events_delivered = 0
        self.events_routed = 0
        self._origin = origin
        self._epoch = epoch
        self._max_event_size = max_event_size
        self._table = table
        self._clients = clients

    def publish(self, client: Client, frame: Publish, wall_time: float) -> None:
        size = len(frame.batch.body)
        if size > self._max_event_size:
            raise ProtocolError(
                f"a batch of {size:,} bytes is over the limit of {self._max_event_size:,}"
            )
        if len(frame.publisher) > _MAX_PUBLISHER_LENGTH:
            raise ProtocolError(f"a publisher's id is at most {_MAX_PUBLISHER_LENGTH} characters")
        names, rows, _ = frame.batch.contents
        if not client.offers.admit(names, rows):
            raise ProtocolError("an event was published that no advertisement admits")
        microseconds = max(0, round(wall_time * 1e6))
        stamp = Stamp(
            self._origin,
            self._epoch,
            self.events_published,
            frame.publisher,
            frame.number,
            microseconds,
        )
        self.events_published += len(rows)
        self._route(Events(stamp, None, frame.batch), client.channel)

    def relay(self, link: TreeLink, events: Events) -> None:
        if events.offsets is not None and len(events.offsets) != len(events.batch.contents.rows):
            raise ProtocolError("Events must have one offset for each row")
        self._route(events, link.channel)

    def _route(self, events: Events, source: Channel) -> None:
        names, rows, _ = events.batch.contents
        source.on_events(len(events.batch.body))
        self.events_routed += len(rows)
        for link in self._table.links:
            if link.channel is source or link.channel.closed:
                continue
            positions: Sequence[int] = range(len(rows))
            if not link.takes_all_events:
                positions = link.wanted.select(names, rows)
            link.events_spared += len(rows) - len(positions)
            if positions:
                link.events_sent += len(positions)
                part = events
                if len(positions) < len(rows):
                    part = Events(events.stamp, *_part(events, list(positions)))
                link.channel.enqueue(part, len(part.batch.body), source)
        if self._clients.index:
            by_client: dict[Client, _Matches] = {}
            for subscription, matched in self._clients.index.match(names, rows).items():
                by_client.setdefault(subscription.client, []).append((subscription.number, matched))
            for client, matches in by_client.items():
                if not client.channel.closed:
                    for some, count in _split(matches):
                        self._deliver(events, some, count, client.channel, source)

    def _deliver(
        self, events: Events, matches: _Matches, count: int, channel: Channel, source: Channel
    ) -> None:
        targets: list[tuple[int, list[int] | None]]
        if len(matches) == 1:
            number, positions = matches[0]
            targets = [(number, None)]
        else:
            positions = sorted(set(chain.from_iterable(rows for _, rows in matches)))
            renumber = {old: new for new, old in enumerate(positions)}.__getitem__
            targets = [
                (number, None if len(rows) == len(positions) else list(map(renumber, rows)))
                for number, rows in matches
            ]
        offsets, batch = _part(events, positions)
        self.events_delivered += count
        size = len(batch.body) + count * _BYTES_PER_MATCH
        channel.enqueue(Deliver(events.stamp, offsets, batch, targets), size, source)


def _part(events: Events, positions: list[int]) -> tuple[list[int] | None, Batch]:
    batch = events.batch.part(positions)
    if batch is events.batch:
        return events.offsets, batch
    if events.offsets is None:
        return positions, batch
    return [events.offsets[position] for position in positions], batch


def _split(matches: _Matches) -> Iterator[tuple[_Matches, int]]:
    start = count = 0
    for end, (_, rows) in enumerate(matches, 1):
        count += len(rows)
        if count >= _MAX_MATCHES_PER_FRAME or end == len(matches):
            yield matches[start:end], count
            start, count = end, 0
