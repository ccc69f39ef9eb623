"""Real routers and sessions on wires in memory, where the test picks what arrives next."""

from collections import deque
from itertools import count, pairwise

from contrada.client.session import Session
from contrada.protocol import wire
from contrada.protocol.limits import Limits
from contrada.router.core.effects import Close, Dial, Instant, Log, Send
from contrada.router.core.router import Router
from contrada.topology.model import Broker, Cluster, Link


class Wire:
    """One direction of a connection. Frames cross it as bytes, in order; None closes it."""

    def __init__(self, sender, receiver, number):
        self.sender, self.receiver, self.number = sender, receiver, number
        self.frames = deque()
        self.reader = wire.FrameReader()
        self.paused = False


class Network:
    def __init__(self, links, brokers=(), **limits):
        names = list(dict.fromkeys([*brokers, *(name for link in links for name in link[:2])]))
        members = {name: Broker(name, limits=Limits(**limits)) for name in names}
        self.cluster = Cluster("test", members, tuple(Link(*link) for link in links))
        self.now = Instant(0.0, 0.0)
        self.routers = {name: Router(self.cluster, name, 1, self.now) for name in names}
        self.sessions = {}
        self.wires = {}
        self.sent = []
        self.log = []
        self.refusing = set()
        self._numbers = count()
        self.settle()
        self.sent.clear()

    def client(self, broker, name=None):
        name = name or f"client{len(self.sessions)}"
        session = self.sessions[name] = Session(name, publisher=name)
        number = self._connect(name, broker)
        self._apply(broker, self.routers[broker].connected(number, name, self.now))
        while session.welcome is None and session.end is None:
            self._collect()
            for each in (self.wires[name, number], self.wires[broker, number]):
                while each.frames:
                    self.deliver(each)
        return session

    def wire(self, sender, receiver):
        """The newest wire from one to the other."""
        found = [w for w in self.wires.values() if (w.sender, w.receiver) == (sender, receiver)]
        return found[-1]

    def cut(self, first, second):
        """Reset a connection: what was on its way is lost."""
        for each in (self.wire(first, second), self.wire(second, first)):
            each.frames.clear()
            each.frames.append(None)

    def ready(self):
        """The wires on which something may arrive, and the routers that are due a tick."""
        self._collect()
        wires = [each for each in self.wires.values() if each.frames and not each.paused]
        due = [name for name, r in self.routers.items() if r.deadline <= self.now.steady]
        return [*wires, *due]

    def step(self, choice):
        if isinstance(choice, Wire):
            self.deliver(choice)
        else:
            self._apply(choice, self.routers[choice].tick(self.now))

    def settle(self):
        while choices := self.ready():
            for choice in choices:
                self.step(choice)

    def advance(self, seconds):
        for _ in range(round(seconds * 10)):
            self.now = Instant(self.now.steady + 0.1, self.now.wall + 0.1)
            self.settle()

    def deliver(self, each):
        frame = each.frames.popleft()
        arrived = None if frame is None else each.reader.feed(wire.encode(frame))
        if session := self.sessions.get(each.receiver):
            session.lose("reset") if arrived is None else session.receive(arrived)
        elif arrived is None:
            router = self.routers[each.receiver]
            self._apply(each.receiver, router.disconnected(each.number, "reset", self.now))
        else:
            router = self.routers[each.receiver]
            self._apply(each.receiver, router.received(each.number, arrived, self.now))

    def read(self, session, inbox):
        events = []
        while inbox.ready and (unpacked := session.read(inbox)):
            events += reversed(unpacked)
            unpacked.clear()
        return events

    def link(self, broker, peer):
        return self.routers[broker].status()["links"][peer]

    def _connect(self, dialler, listener):
        number = next(self._numbers)
        self.wires[dialler, number] = Wire(dialler, listener, number)
        self.wires[listener, number] = Wire(listener, dialler, number)
        return number

    def _collect(self):
        for each in self.wires.values():
            if session := self.sessions.get(each.sender):
                each.frames += session.take_frames()

    def _apply(self, broker, effects):
        for effect in effects:
            match effect:
                case Send():
                    each = self.wires[broker, effect.connection]
                    each.frames.append(effect.frame)
                    self.sent.append((broker, each.receiver, effect.frame))
                case Close():
                    self.wires[broker, effect.connection].frames.append(None)
                case Dial(peer) if peer in self.refusing:
                    self._apply(broker, self.routers[broker].dial_failed(peer, "refused", self.now))
                case Dial(peer):
                    number = self._connect(broker, peer)
                    self._apply(peer, self.routers[peer].connected(number, broker, self.now))
                    self._apply(
                        broker, self.routers[broker].connected(number, peer, self.now, peer)
                    )
                case Log():
                    self.log.append(f"{broker}: {effect.message}")


def chain(*names, **limits):
    return Network(list(pairwise(names)), names, **limits)
