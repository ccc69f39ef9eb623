"""Playing a script on a network, and noting all that its clients see."""

from collections.abc import Callable, Sequence

from contrada.client.inbox import Inbox
from contrada.client.session import Request
from contrada.covering.advertisement import Offer
from contrada.covering.filter import parse_shared
from contrada.errors import Error, InputError
from contrada.protocol.values import plain
from contrada.simulations.network import ClientNode, Network
from contrada.simulations.oracle import Published, Subscribed
from contrada.simulations.script import Publication, Script, Subscriber

# No run that is making progress comes near this much virtual time with nothing new to do.
_PATIENCE_SECONDS = 100_000.0


class Player:
    def __init__(
        self, network: Network, script: Script, path_from: Callable[[str], Sequence[str]]
    ) -> None:
        """`path_from` gives the way from a client's place to the broker that serves it."""
        self.published: list[Published] = []
        self.subscribed: list[Subscribed] = []
        self.latencies: list[float] = []
        self._network = network
        self._clock = network.clock
        self._script = script
        self._path_from = path_from
        self._publishers: list[ClientNode] = []
        self._readers: dict[str, ClientNode] = {}
        self._numbers: dict[str, int] = {}
        self._watched: dict[object, Subscribed] = {}

    def play(self) -> None:
        script = self._script
        self._settle()
        for index, publisher in enumerate(script.publishers):
            node = self._client(f"publisher{index}", publisher.broker)
            offer = Offer(parse_shared(publisher.advertisement or ""), publisher.attributes)
            node.session.advertise(offer)
            self._publishers.append(node)
        for broker in dict.fromkeys(each.broker for each in script.subscribers):
            self._readers[broker] = self._client(f"subscribers at {broker}", broker)
        self._settle()
        early = [(each, self._subscribe(each)) for each in script.subscribers if _is_early(each)]
        self._settle()

        start = self._clock.now
        for subscriber, inbox in early:
            self._close_later(subscriber, inbox, start)
        for subscriber in script.subscribers:
            if subscriber.start_seconds is not None:
                self._clock.at(start + subscriber.start_seconds, self._join, subscriber, start)
        for publication in script.publications:
            self._clock.at(start + publication.at_seconds, self._publish, publication)
        self._clock.run_to(start + _duration(script))
        self._settle()

    def _settle(self) -> None:
        if not self._network.settle(_PATIENCE_SECONDS):
            raise InputError("the links are too slow: this workload takes them over a day to carry")
        for node in (*self._publishers, *self._readers.values()):
            if node.session.end:
                raise Error(f"a simulated client was cut off: {node.session.end}")

    def _client(self, name: str, broker: str) -> ClientNode:
        if broker not in self._network.brokers:
            raise InputError(f"the workload puts a client at {broker!r}, which is not in the graph")
        return ClientNode(self._network, name, self._path_from(broker), self._on_change)

    def _subscribe(self, subscriber: Subscriber) -> Inbox:
        node = self._readers[subscriber.broker]
        inbox, request = node.session.subscribe([parse_shared(subscriber.filter)])
        node.wake_writer()
        record = Subscribed(subscriber.filter, subscriber.broker, self._clock.now)
        self.subscribed.append(record)
        self._watched[inbox] = self._watched[request] = record
        return inbox

    def _join(self, subscriber: Subscriber, start: float) -> None:
        self._close_later(subscriber, self._subscribe(subscriber), start)

    def _close_later(self, subscriber: Subscriber, inbox: Inbox, start: float) -> None:
        if subscriber.end_seconds is not None:
            self._clock.at(start + subscriber.end_seconds, self._close, inbox)

    def _close(self, inbox: Inbox) -> None:
        record = self._watched.pop(inbox)
        record.closed_at = self._clock.now
        node = self._readers[record.broker]
        node.session.unsubscribe(inbox)
        node.wake_writer()

    def _publish(self, publication: Publication) -> None:
        node = self._publishers[publication.publisher]
        event_id = f"publisher{publication.publisher}-{node.session.outbox.published}"
        node.session.publish(publication.event, None)
        node.wake_writer()
        self._numbers[event_id] = len(self.published)
        event = {name: plain(value, name) for name, value in publication.event.items()}
        self.published.append(Published(event, publication.publisher, self._clock.now))

    def _on_change(self, key: object) -> None:
        record = self._watched.get(key)
        if record and isinstance(key, Request):
            del self._watched[key]
            if key.error:
                raise key.error
            record.in_force_at, record.owed_from = self._clock.now, len(self.published)
        elif record and isinstance(key, Inbox):
            session = self._readers[record.broker].session
            while key.ready and (events := session.read(key)):
                while events:
                    number = self._numbers[events.pop().id]
                    record.received.append(number)
                    self.latencies.append(self._clock.now - self.published[number].at)


def _is_early(subscriber: Subscriber) -> bool:
    return subscriber.start_seconds is None


def _duration(script: Script) -> float:
    times = [each.at_seconds for each in script.publications]
    times += [max(each.start_seconds or 0, each.end_seconds or 0) for each in script.subscribers]
    return max(times, default=0.0)
