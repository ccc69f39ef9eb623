"""Real routers and sessions on wires in memory, where the test picks what arrives next.

Time stands still unless the test advances it. A client that loses its connection stays offline
until the test says where it goes.
"""

from collections import deque
from dataclasses import replace
from itertools import count, pairwise
from operator import itemgetter

from contrada.client.core.clock import Clock
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.session import Session
from contrada.protocol import frames, wire
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import HEARTBEAT_SECONDS, MEMORY_RETENTION, Limits
from contrada.protocol.priorities import NORMAL
from contrada.router.core import inputs
from contrada.router.core.effects import (
    Close,
    Copy,
    Dial,
    Load,
    Log,
    Restart,
    Saved,
    Send,
    Stop,
    Store,
)
from contrada.router.core.features import FEATURES
from contrada.router.core.router import Router
from contrada.router.core.storage import no_history
from contrada.router.core.tuning import DEFAULT_TUNING
from contrada.router.disks import Disks, failure_of
from contrada.topology.model import Broker, Cluster, Link

TREE_SECONDS = 0.03
"""Long enough for brokers to act on a change in their links, and too short to redial one."""
_FLOW = (frames.Events, frames.Deliver, frames.Checkpoint, frames.Ack)
_FIRST_WALL_SECONDS = 1_800_000_000.0


class Wire:
    """One direction of a connection. Frames cross it as bytes, in order; None closes it."""

    def __init__(self, sender, receiver, number):
        self.sender, self.receiver, self.number = sender, receiver, number
        self.frames = deque()
        self.reader = wire.FrameReader()
        self.paused = False
        self.stops_at = ()
        """A kind of frame that does not get through, and so holds up all behind it."""

    @property
    def ready(self):
        return self.frames and not self.paused and not isinstance(self.frames[0], self.stops_at)


class Disk:
    """A real log, whose commits and reads wait their turn."""

    def __init__(self, broker):
        self.broker = broker.name
        self.files = Disks.in_folder(broker.data_dir, broker)
        self.jobs = deque()
        self.paused = False
        self.failure = None
        """While set, commits fail with this reason."""


class Network:
    tuning = DEFAULT_TUNING
    features = FEATURES

    def __init__(
        self,
        links,
        brokers=(),
        disks=(),
        skews=(),
        retention=MEMORY_RETENTION,
        tuning=None,
        mirrors=(),
        **limits,
    ):
        """`disks` gives some brokers a folder, and `skews` puts some clocks ahead by seconds."""
        names = list(dict.fromkeys([*brokers, *(name for link in links for name in link[:2])]))
        members = {
            name: Broker(
                name,
                limits=Limits(**limits),
                data_dir=dict(disks).get(name),
                retention=retention,
                mirrors=tuple(dict(mirrors).get(name, ())),
            )
            for name in names
        }
        self.cluster = Cluster("test", members, tuple(Link(*link) for link in links))
        self.tuning = tuning or self.tuning
        self.seconds = 0.0
        self.skews = dict(skews)
        self.routers = {}
        self.disks = {}
        self.sessions = {}
        self.wires = {}
        self.sent = []
        self.log = []
        self.saved = {}
        """For each `Save` that has been answered, its error or None."""
        self.refusing = set()
        """Brokers, or pairs of a dialler and a listener, for which dialling fails."""
        self._client_wires = {}
        self._next_beat = HEARTBEAT_SECONDS
        self._numbers = count()
        for name in names:
            self.start(name)
        self.advance(TREE_SECONDS)
        self.sent.clear()

    @property
    def now(self):
        return self.now_at(None)

    def now_at(self, name):
        return Instant(self.seconds, _FIRST_WALL_SECONDS + self.seconds + self.skews.get(name, 0))

    # Brokers and links

    def start(self, name):
        broker, now = self.cluster.brokers[name], self.now_at(name)
        history = no_history(microseconds(now.wall))
        if broker.data_dir:
            disk = self.disks[name] = self.disks.get(name) or Disk(broker)
            history = disk.files.begin_epoch(self.cluster, microseconds(now.wall))
        self.routers[name] = Router(self.cluster, name, history, now, self.tuning, self.features)

    def crash(self, name):
        """Its connections are reset, and it keeps only what it had committed."""
        del self.routers[name]
        if disk := self.disks.pop(name, None):
            disk.files.close()
        for each in self.wires.values():
            if name in (each.sender, each.receiver):
                _reset(each)

    def restart(self, name):
        self.crash(name)
        self.advance(0.1)
        self.start(name)
        self.advance(0.5)

    def reload(self, **changes):
        self.cluster = replace(self.cluster, **changes)
        for name in self.routers:
            self.give(name, inputs.Reload(self.cluster))
        self.settle()

    def wire(self, sender, receiver):
        """The newest wire from one to the other."""
        found = [w for w in self.wires.values() if (w.sender, w.receiver) == (sender, receiver)]
        return found[-1]

    def cut(self, first, second):
        """Reset a connection: what was on its way is lost."""
        _reset(self.wire(first, second))
        _reset(self.wire(second, first))

    def sever(self, first, second):
        """Cut a link, and keep it down until `mend`."""
        self.refusing |= {(first, second), (second, first)}
        self.cut(first, second)
        self.advance(TREE_SECONDS)

    def mend(self, first, second):
        """Returns as soon as the link is redialled, with nothing yet sent over it."""
        self.refusing -= {(first, second), (second, first)}
        old = self.wire(first, second)
        self.run_until(lambda: self.wire(first, second) is not old)

    def heal(self, first, second):
        self.mend(first, second)
        self.advance(TREE_SECONDS)

    def release(self, sender, receiver):
        each = self.wire(sender, receiver)
        each.paused, each.stops_at = False, ()
        self.settle()

    def status(self, broker):
        return self.routers[broker].status()

    def link(self, broker, neighbour):
        return self.status(broker)["links"][neighbour]

    def crossed(self, sender, receiver, kind):
        """The frames of a kind that a broker has sent to another."""
        return [f for *hop, f in self.sent if hop == [sender, receiver] and isinstance(f, kind)]

    # Clients

    @property
    def client_clock(self):
        return Clock(lambda: self.now, lambda: Instant(self.now.wall, self.now.wall))

    def client(self, broker, name=None, state=None, token=""):
        name = name or f"client{len(self.sessions)}"
        session = self.sessions[name] = Session(
            name, len(self.sessions) << 32, state, token=token, clock=self.client_clock
        )
        self.roam(session, broker)
        return session

    def name_of(self, session):
        return next(name for name, each in self.sessions.items() if each is session)

    def disconnect(self, session):
        self._hang_up(self.name_of(session))

    def leave(self, session):
        """As a client that is closed does, unlike one that has only lost its connection."""
        each = self._client_wires[self.name_of(session)]
        last = [*session.interest.last_frames(), frames.Goodbye("")]
        self.disconnect(session)
        each.frames.extendleft(reversed(last))

    def roam(self, session, broker):
        """Drop any connection, and shake hands with this broker."""
        self._hang_up(name := self.name_of(session))
        number = self._connect(name, broker)
        self._client_wires[name] = self.wires[name, number]
        session.connected()
        self.give(broker, inputs.Connected(number, name))
        while not (session.welcome or session.lost):
            self._collect()
            for each in (self.wires[name, number], self.wires[broker, number]):
                while each.frames:
                    self.deliver(each)

    def subscribe(self, session, *filters, **terms):
        return session.subscribe(list(filters), SubscriptionSpec(**terms), self.now)

    def read(self, session, inbox):
        events = []
        while inbox.ready and (unpacked := session.subscribing.read(inbox, True, self.seconds)):
            events += unpacked
        return events

    # Running

    def ready(self):
        """The wires on which something may arrive, disks with work, and routers due a tick."""
        self._collect()
        wires = [each for each in self.wires.values() if each.ready]
        disks = [each for each in self.disks.values() if each.jobs and not each.paused]
        due = [name for name, router in self.routers.items() if router.deadline <= self.seconds]
        return [*wires, *disks, *due]

    def step(self, choice):
        if isinstance(choice, Wire):
            self.deliver(choice)
        elif isinstance(choice, Disk):
            self._work(choice)
        else:
            self.give(choice, inputs.Tick())

    def settle(self):
        for _ in range(100_000):
            if not (choices := self.ready()):
                return
            for choice in choices:
                self.step(choice)
        raise AssertionError("the network never comes to rest")

    def advance(self, seconds):
        end = self.seconds + seconds
        self.settle()
        while self.seconds < end:
            self._wait(end)
            self.settle()

    def pass_time(self, seconds):
        """With nothing arriving meanwhile."""
        self.seconds += seconds
        self._beat()

    def run_until(self, condition, within_seconds=5):
        """Go one step at a time, letting time pass whenever nothing else can happen."""
        end = self.seconds + within_seconds
        while not condition():
            assert self.seconds < end, f"it did not happen within {within_seconds} s"
            if choices := self.ready():
                self.step(choices[0])
            else:
                self._wait(end)

    def deliver(self, each):
        frame = each.frames.popleft()
        arrived = None if frame is None else each.reader.feed(wire.encode(frame))
        if session := self.sessions.get(each.receiver):
            if self._client_wires.get(each.receiver) is self.wires[each.receiver, each.number]:
                session.lose("reset") if arrived is None else session.receive(arrived, self.now)
        elif each.receiver not in self.routers:
            return
        elif arrived is None:
            self.give(each.receiver, inputs.Disconnected(each.number, "reset"))
        else:
            self.give(each.receiver, inputs.Received(each.number, arrived))

    def deliver_together(self, each):
        """All that is on its way to a broker, in one read."""
        self._collect()
        arrived = each.reader.feed(b"".join(map(wire.encode, each.frames)))
        each.frames.clear()
        self.give(each.receiver, inputs.Received(each.number, arrived))

    def _wait(self, end):
        self.seconds = min(end, self._next_beat, *(r.deadline for r in self.routers.values()))
        self._beat()

    def _beat(self):
        if self.seconds >= self._next_beat:
            self._next_beat += HEARTBEAT_SECONDS
            for session in self.sessions.values():
                if session.welcome:
                    session.beat()

    def _connect(self, dialler, listener):
        number = next(self._numbers)
        self.wires[dialler, number] = Wire(dialler, listener, number)
        self.wires[listener, number] = Wire(listener, dialler, number)
        return number

    def _hang_up(self, name):
        self.sessions[name].lose("it was closed")
        if each := self._client_wires.pop(name, None):
            each.frames.clear()
            each.frames.append(None)

    def _collect(self):
        for name, each in list(self._client_wires.items()):
            each.frames += self.sessions[name].take_frames(self.now)
            if self.sessions[name].lost:
                self._hang_up(name)

    def _work(self, disk):
        job = disk.jobs.popleft()
        fails = disk.failure and not isinstance(job, Load)
        self.give(disk.broker, failure_of(job, disk.failure) if fails else disk.files.perform(job))

    def _dial(self, broker, neighbour):
        if neighbour not in self.routers or self.refusing & {neighbour, (broker, neighbour)}:
            self.give(broker, inputs.DialFailed(neighbour, "refused"))
            return
        number = self._connect(broker, neighbour)
        self.give(neighbour, inputs.Connected(number, broker))
        self.give(broker, inputs.Connected(number, neighbour, dialled=neighbour))

    def give(self, broker, input):
        """Step one router, and carry out its effects."""
        for effect in self.routers[broker].step(input, self.now_at(broker)):
            match effect:
                case Send():
                    each = self.wires[broker, effect.connection]
                    each.frames.append(effect.frame)
                    self.sent.append((broker, each.receiver, effect.frame))
                case Close():
                    self.wires[broker, effect.connection].frames.append(None)
                case Dial(neighbour):
                    self._dial(broker, neighbour)
                case Store() | Load() | Copy():
                    self.disks[broker].jobs.append(effect)
                case Saved(request, error):
                    self.saved[request] = error
                case Restart():
                    self.disks[broker].jobs.clear()
                    self.start(broker)
                case Log():
                    self.log.append(f"{broker}: {effect.message}")
                case Stop():
                    raise AssertionError(f"{broker} stopped: {effect.reason}")


def _reset(each):
    each.frames.clear()
    each.frames.append(None)
    each.paused, each.stops_at = False, ()


def chain(*names, **settings):
    return Network(list(pairwise(names)), names, **settings)


class Publisher:
    """A client whose events are numbered, in the attribute `n`."""

    def __init__(self, network, broker, **options):
        self.network = network
        self.session = network.client(broker, **options)
        self.name = network.name_of(self.session)
        self.lane = self.session.outbox.send_queues[NORMAL]

    def publish(self, *numbers, size=0, **attributes):
        """Each goes in a batch of its own, if the broker is taking them."""
        for n in numbers:
            self.session.publish({"n": n, **attributes}, bytes(size) or None)
            self.network.settle()

    def publish_at_every_step(self, choose=itemgetter(0), **attributes):
        """Until the network is at rest, so that no moment is missed. Returns the numbers."""
        network, numbers = self.network, []
        broker = self.session.welcome.broker
        own = [network.wire(self.name, broker), network.wire(broker, self.name)]
        while others := [c for c in network.ready() if c not in own]:
            choice = choose(others)
            # The steps that our own events lead to must not lead to more events.
            brings_events = isinstance(choice, Wire) and isinstance(choice.frames[0], _FLOW)
            network.step(choice)
            if not brings_events:
                numbers.append(self.lane.published)
                self.session.publish({"n": numbers[-1], **attributes}, None)
                while ready := [c for c in network.ready() if c in own]:
                    network.step(ready[0])
        return numbers


class Subscriber:
    """A client with one subscription, to such events."""

    def __init__(self, network, broker, *filters, token="", **terms):
        self.network = network
        self.session = network.client(broker, token=token)
        self.name = network.name_of(self.session)
        self.inbox, self.request = network.subscribe(self.session, *filters or [""], **terms)
        self._numbers = []
        network.settle()

    @property
    def received(self):
        """The numbers of all the events that have come so far."""
        self._numbers += [event["n"] for event in self.network.read(self.session, self.inbox)]
        return self._numbers

    @property
    def gaps(self):
        return [(gap.origin, gap.start, gap.end, gap.reason) for gap in self.inbox.gaps]
