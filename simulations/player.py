"""Playing a script on a network, and noting all that its clients see."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.core.requests import Request
from contrada.client.core.session import Session
from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import parse_shared
from contrada.covering.totals import Totals
from contrada.errors import Error, InputError
from contrada.protocol.aliases import publisher_alias
from contrada.protocol.frames import EARLY_ROWS, ROWS
from contrada.protocol.priorities import NORMAL
from contrada.protocol.values import plain
from contrada.simulations.allowed_losses import Place, Reported
from contrada.simulations.client_node import ClientNode
from contrada.simulations.faults import (
    Crash,
    Cut,
    Destroy,
    Fault,
    Freeze,
    Roam,
    ends_at,
    loses_disk,
)
from contrada.simulations.mirrors import surviving_logs
from contrada.simulations.network import Network
from contrada.simulations.observed import Published, Subscribed
from contrada.simulations.script import Publication, Script, Subscriber, totals_of
from contrada.simulations.totals_oracle import wall_microseconds

# No run that is making progress comes near this much virtual time with nothing new to do.
_TIMEOUT_SECONDS = 100_000.0
_TOO_SLOW = "the links are too slow: this workload takes them over a day to carry"
# Long enough for every timeout and redial that the last fault sets off.
_AFTERMATH_SECONDS = 25.0
_LEAD_SECONDS = 2


class Player:
    def __init__(
        self,
        network: Network,
        script: Script,
        faults: Sequence[Fault],
        paths_from: Callable[[str], Sequence[Sequence[str]]],
    ) -> None:
        """`paths_from` gives the paths from a client's home to the brokers that may serve it."""
        self.published: list[Published] = []
        self.subscribed: list[Subscribed] = []
        self.latencies: list[float] = []
        self.healing_seconds: list[float] = []
        """For each start and end of a fault, how long repairs went on."""
        self._network = network
        self._clock = network.clock
        self._script = script
        self._faults = faults
        self._paths_from = paths_from
        self._clients: list[tuple[str, ClientNode]] = []
        self._publishers: list[ClientNode] = []
        self._readers: dict[str, ClientNode] = {}
        self._numbers: dict[str, int] = {}
        self._watched: dict[object, Subscribed] = {}
        self._totals: dict[Inbox, Totals] = {}
        self._last_fault_at: float | None = None
        self._crashes_in_force: Counter[str] = Counter()
        self._mirrors = {name: each.mirrors for name, each in network.cluster.brokers.items()}
        self._surviving = surviving_logs(self._mirrors, faults)

    def play(self) -> None:
        script = self._script
        self._network.form()
        self._publishers = [self._client(publisher.broker) for publisher in script.publishers]
        for broker in dict.fromkeys(each.broker for each in script.subscribers):
            self._readers[broker] = self._client(broker)
        self._settle()
        for node, publisher in zip(self._publishers, script.publishers, strict=True):
            advertisement = Advertisement(
                parse_shared(publisher.advertisement or ""), publisher.attributes
            )
            node.session.advertise(advertisement)
            node.wake_writer()
        self._settle()
        # So that every strategy puts the same events in a window, a run of totals starts on time.
        if has_totals := any(totals_of(each.filter) for each in script.subscribers):
            self._clock.run_to(
                math.ceil((self._clock.now + _LEAD_SECONDS) / 60) * 60 - _LEAD_SECONDS
            )
        early = [(each, self._subscribe(each)) for each in script.subscribers if _is_early(each)]
        self._settle()
        if has_totals:
            self._clock.run_to(math.ceil(self._clock.now / 60) * 60)

        start = self._clock.now
        for subscriber, inbox in early:
            self._close_later(subscriber, inbox, start)
        for subscriber in script.subscribers:
            if subscriber.start_seconds is not None:
                self._clock.at(start + subscriber.start_seconds, self._join, subscriber, start)
        for publication in script.publications:
            self._clock.at(start + publication.at_seconds, self._publish, publication)
        for fault in self._faults:
            self._schedule(fault, start)
        aftermath = [ends_at(fault) + _AFTERMATH_SECONDS for fault in self._faults]
        self._clock.run_to(start + max([_duration(script), *aftermath]))
        self._settle()
        self._apply_fault(lambda: None)
        if self._network.records_logs:
            self._note_places()
        self._finish_windows()
        if self._faults:
            self._note_lasting_faults()

    def _finish_windows(self) -> None:
        """Totals never come to rest, so run until the rows of the last event's window are in."""
        logged = (time for each in self.published for time in each.logged_microseconds)
        last = max(logged, default=wall_microseconds(0))
        for inbox, totals in self._totals.items():
            end = totals.window_of(last) + totals.every_microseconds
            if not self._clock.run_until(partial(self._has_rows, inbox, end), _TIMEOUT_SECONDS):
                raise InputError(_TOO_SLOW)

    def _has_rows(self, inbox: Inbox, until: int) -> bool:
        """Whether it has all before this time that the faults in force let it have."""
        node = self._readers[self._watched[inbox].broker]
        if not (welcome := node.session.welcome):
            return node.is_cut_off
        prefix, positions = f"{welcome.cluster}/", inbox.cursor.positions
        reached = {name.removeprefix(prefix) for name, at in positions.items() if at.epoch >= until}
        return ROWS in reached or (
            EARLY_ROWS in reached
            and self._network.reachable_from(welcome.broker) != set(self._network.brokers)
        )

    def _note_lasting_faults(self) -> None:
        brokers, reachable_from = set(self._network.brokers), cache(self._network.reachable_from)
        for key, record in self._watched.items():
            if not isinstance(key, Inbox):
                continue
            if welcome := (node := self._readers[record.broker]).session.welcome:
                pending = {origin.partition("/")[2] for origin in key.pending_origins}
                reached = reachable_from(welcome.broker)
                record.stranded_from = {
                    origin
                    for origin in pending
                    if not self._can_answer(origin, reached, key in self._totals)
                }
            elif node.is_cut_off:
                record.stranded_from = brokers
        for node in self._publishers:
            queue = node.session.outbox.send_queues[NORMAL]
            lacks_mirror = any(
                (theirs := self._mirrors_of(name)) and not theirs & reachable_from(name)
                for name in node.brokers
            )
            is_stuck = node.is_cut_off or lacks_mirror
            for number in range(queue.acknowledged, queue.published) if is_stuck else ():
                event = self._event(publisher_alias(queue.publisher), number)
                event.is_stuck = True
                event.is_held = lacks_mirror

    def _can_answer(self, origin: str, reached: set[str], is_for_totals: bool) -> bool:
        """An origin may need all its mirrors. They can stand in for it, except for totals."""
        may_be_served = origin in self._surviving and not is_for_totals
        return (origin in reached or may_be_served) and self._mirrors_of(origin) <= reached

    def _mirrors_of(self, origin: str) -> set[str]:
        return {each.broker for each in self._mirrors[origin] if each.wait}

    def _note_places(self) -> None:
        """Note where each event was logged, for the oracle to judge the gaps by."""
        for host in self._network.brokers.values():
            keepers = [self._network.brokers[n] for n in (host.name, *self._mirrors_of(host.name))]
            for log, entry in host.logged:
                # No mirror had it when the disk was lost, so its publisher still had to send it.
                if host.name in self._surviving and not any(
                    each.has_stored(host.name, entry) for each in keepers
                ):
                    continue
                stamp = entry.stamp
                for offset in range(entry.rows):
                    place = Place(log, stamp.sequence + offset)
                    event = self._event(stamp.publisher, stamp.number + offset)
                    event.places.append(place)
                    event.logged_microseconds.append(stamp.microseconds)

    def _event(self, publisher: str, number: int) -> Published:
        return self.published[self._numbers[f"{publisher}-{number}"]]

    def _schedule(self, fault: Fault, start: float) -> None:
        network = self._network
        begin: Callable[[], None]
        end: Callable[[], None]
        match fault:
            case Crash() | Destroy():
                begin, end = partial(self._crash, fault), partial(self._end_crash, fault)
            case Freeze():
                node = network.brokers[fault.broker]
                begin, end = node.freeze, node.thaw
            case Cut():
                begin = partial(network.cut, fault.first, fault.second, silently=False)
                end = partial(network.mend, fault.first, fault.second)
            case Roam():
                self._clock.at(
                    start + fault.at_seconds, self._apply_fault, partial(self._roam, fault)
                )
                return
        self._clock.at(start + fault.at_seconds, self._apply_fault, begin)
        if fault.for_seconds is not None:
            self._clock.at(start + ends_at(fault), self._apply_fault, end)

    def _apply_fault(self, change: Callable[[], None]) -> None:
        if self._last_fault_at is not None:
            self.healing_seconds.append(
                max(0, self._network.traffic.last_healing - self._last_fault_at)
            )
        self._last_fault_at = self._clock.now
        change()

    def _crash(self, fault: Crash | Destroy) -> None:
        self._crashes_in_force[fault.broker] += 1
        node = self._network.brokers[fault.broker]
        log = node.log
        node.crash(keeps_disk=not loses_disk(fault))
        if fault.broker in self._surviving:
            node.log, log.destroyed_at = log, math.inf

    def _end_crash(self, fault: Crash | Destroy) -> None:
        self._crashes_in_force[fault.broker] -= 1
        if not self._crashes_in_force[fault.broker]:
            self._network.brokers[fault.broker].start()

    def _roam(self, fault: Roam) -> None:
        for home, node in self._clients:
            if home == fault.broker:
                node.roam(self._paths_from(fault.to))
                node.start_from_first_path()

    def _settle(self) -> None:
        if not self._network.settle(_TIMEOUT_SECONDS):
            raise InputError(_TOO_SLOW)
        for _, node in self._clients:
            if node.session.end:
                raise Error(f"a simulated client was cut off: {node.session.end}")

    def _client(self, home: str) -> ClientNode:
        number = len(self._clients)
        # The nonce is as long as a random one, so that frames are their true size.
        name, nonce = f"client{number}", 2**61 + number * 2**32
        node = ClientNode(
            self._network,
            lambda clock: Session(name, nonce, clock=clock),
            self._paths_from(home),
            self._on_change,
        )
        self._clients.append((home, node))
        return node

    def _subscribe(self, subscriber: Subscriber) -> Inbox:
        node = self._readers[subscriber.broker]
        inbox, request = node.session.subscribe([subscriber.filter], SubscriptionSpec(), node.now)
        node.wake_writer()
        record = Subscribed(subscriber.filter, subscriber.broker, self._clock.now)
        self.subscribed.append(record)
        self._watched[inbox] = self._watched[request] = record
        if totals := totals_of(subscriber.filter):
            self._totals[inbox] = totals
        if request.answered:
            self._on_change(request)
        return inbox

    def _join(self, subscriber: Subscriber, start: float) -> None:
        self._close_later(subscriber, self._subscribe(subscriber), start)

    def _close_later(self, subscriber: Subscriber, inbox: Inbox, start: float) -> None:
        if subscriber.end_seconds is not None:
            self._clock.at(start + subscriber.end_seconds, self._close, inbox)

    def _close(self, inbox: Inbox) -> None:
        record = self._watched.pop(inbox)
        self._totals.pop(inbox, None)
        record.closed_at = self._clock.now
        node = self._readers[record.broker]
        node.session.subscribing.unsubscribe(inbox, cleanly=True)
        node.wake_writer()

    def _publish(self, publication: Publication) -> None:
        node = self._publishers[publication.publisher]
        number = (queue := node.session.outbox.send_queues[NORMAL]).published
        if not node.session.publish(publication.event, None):
            raise InputError(
                f"a publisher has {node.session.outbox.held:,} events waiting for its broker: "
                "lower the workload's rate, or shorten the outage"
            )
        node.wake_writer()
        self._numbers[f"{publisher_alias(queue.publisher)}-{number}"] = len(self.published)
        event = {name: plain(value, name) for name, value in publication.event.items()}
        self.published.append(Published(event, publication.publisher, self._clock.now))

    def _on_change(self, key: object) -> None:
        record = self._watched.get(key.inbox if isinstance(key, NewGap) else key)
        if record and isinstance(key, NewGap):
            record.gaps.append(Reported(key.gap, self._clock.now))
        elif record and isinstance(key, Request):
            del self._watched[key]
            if key.error:
                raise key.error
            record.in_force_at, record.owed_from = self._clock.now, len(self.published)
        elif record and isinstance(key, Inbox):
            session = self._readers[record.broker].session
            while events := session.subscribing.read(key, True, self._clock.now):
                if key in self._totals:
                    record.rows += [row.to_dict() for row in events]
                    continue
                for event in events:
                    number = self._numbers[event.id]
                    record.received.append(number)
                    self.latencies.append(self._clock.now - self.published[number].at)


def _is_early(subscriber: Subscriber) -> bool:
    return subscriber.start_seconds is None


def _duration(script: Script) -> float:
    times = [each.at_seconds for each in script.publications]
    times += [max(each.start_seconds or 0, each.end_seconds or 0) for each in script.subscribers]
    return max(times, default=0.0)
