"""A work queue in a storm, with the real keeper and consumers.

    python -m tests.chaos.queues --seed 17
    python -m tests.chaos.queues --seeds 2000

In one trial of four nothing fails, and then each event must be worked on exactly once.
"""

import dataclasses
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from unittest import mock

from contrada.client.core.consuming import ConsumerState
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.covering.filter import Filter
from contrada.covering.reserved import TO
from contrada.errors import ClosedError
from contrada.gateways.cursors import CursorsInMemory
from contrada.gateways.queues import backlog
from contrada.gateways.queues.dispatcher import TICK_SECONDS, Dispatcher
from contrada.gateways.queues.leases import GRACE_SECONDS
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Grant
from contrada.protocol.instant import Instant
from contrada.protocol.priorities import PRIORITIES
from contrada.protocol.queues import dead_letter_mailbox
from contrada.router.core import inputs
from contrada.simulations.allowed_losses import Reported
from contrada.simulations.broker_node import WALL_AT_START
from contrada.simulations.client_node import ClientNode
from contrada.topology.model import Queue
from tests.chaos.running import main
from tests.chaos.storm import Storm

QUEUED = range(1, 6)


@dataclass(eq=False)
class Worker:
    node: ClientNode
    share: ConsumerState
    is_busy: bool = False
    is_dead: bool = False
    holds: dict = field(default_factory=dict)
    """What it has begun and not settled: by number, the grant's ticket."""
    dropped_at: list = field(default_factory=list)


class WatchedKeeper(Dispatcher):
    def take_frames(self, now):
        frames = super().take_frames(now)
        for frame in frames:
            if isinstance(frame, Grant):
                self.on_grant(frame)
        return frames


class KeeperNode(ClientNode):
    """It is in its broker's process, so it is frozen and dies with that."""

    is_dead = False

    def _feed(self, action, *arguments):
        if not self.is_dead:
            action(*arguments)

    def on_frames(self, wire, arrived):
        self._feed(super().on_frames, wire, arrived)

    def _write(self):
        self._feed(super()._write)

    def _beat(self, wire):
        self._feed(super()._beat, wire)

    def _dial(self):
        self._feed(super()._dial)


class QueueTrial(Storm):
    command = "tests.chaos.queues"

    def __init__(self, seed, tuning):
        super().__init__(seed, tuning)
        rng = self.rng
        self.is_calm = seed % 4 == 0
        timeout = 60 if self.is_calm else rng.choice([1, 4, 15])
        self.queue = Queue("q", rng.choice(self.names), Filter("x > 0"), timeout, rng.randint(1, 4))
        self.cluster = dataclasses.replace(self.cluster, queues={"q": self.queue})
        for node in self.network.brokers.values():
            node._cluster = self.cluster
            node.step(inputs.Reload(self.cluster))
        self.home = self.network.brokers[self.queue.broker]
        self.changes = [self.hire, self.retire]
        self.faults = [self.hire] if self.is_calm else [*self.faults, self.kill, self.crash_home]
        self.events, self.workers, self.gaps = [], [], []
        self.by_id, self.granted, self.logged = {}, {}, defaultdict(list)
        self.begun, self.done, self.set_aside = Counter(), set(), set()
        self.keeper = self.keeper_router = self.state = self.state_log = None
        self.keeper_runs = 0

    def skew(self):
        return self.rng.uniform(-0.5, 0.5)

    def run(self):
        with mock.patch.object(backlog, "WINDOW_EVENTS", self.rng.choice([1, 5, 1000])):
            super().run()

    def begin(self):
        self.writers = [self.client() for _ in range(self.rng.randint(1, 3))]
        self.hire()
        self.tick()

    # The keeper

    def tick(self):
        if self.home.router is not self.keeper_router:
            self.stop_keeper()
            if self.home.router:
                self.start_keeper()
        if self.keeper and not self.home._freezes:
            self.keeper.wake_writer()
        for worker in self.workers:
            if not worker.node.session.welcome or worker.node.wire.broken:
                worker.dropped_at.append(self.clock.now)
        self.clock.at(self.clock.now + TICK_SECONDS, self.tick)

    def start_keeper(self):
        if self.state_log is not self.home.log:
            self.state, self.state_log = CursorsInMemory(), self.home.log
        now = Instant(self.clock.now, WALL_AT_START + self.clock.now)
        has_lost_log = self.home.router.parts.membership.has_lost_log
        nonce = self.rng.getrandbits(62)
        session = WatchedKeeper(self.queue, {}, self.state, nonce, now, str, has_lost_log)
        session.on_grant, session._note = self.on_grant, self.on_gap
        self.keeper = KeeperNode(
            self.network, lambda _: session, [[self.home.name]], lambda key: None
        )
        self.keeper_router = self.home.router
        self.keeper_runs += 1

    def stop_keeper(self):
        if self.keeper:
            self.keeper.is_dead = True
        self.keeper = self.keeper_router = None

    def crash(self):
        before = {name: node.router for name, node in self.network.brokers.items()}
        super().crash()
        if not self.home.router:
            self.stop_keeper()
        self.note_drops(name for name, node in self.network.brokers.items() if before[name])

    def note_drops(self, names):
        dead = {name for name in names if not self.network.brokers[name].router}
        for worker in self.workers:
            if (welcome := worker.node.session.welcome) and welcome.broker in dead:
                worker.dropped_at.append(self.clock.now)

    def crash_home(self):
        with mock.patch.object(self, "names", [self.home.name]):
            self.crash()

    def on_gap(self, gap):
        self.gaps.append(Reported(gap, self.clock.now))

    def on_grant(self, grant):
        now = self.clock.now
        for job in grant.jobs:
            [number] = Batch(job.body).column("n")
            assert self.events[number] in QUEUED
            assert job.tries <= self.queue.max_tries
            self.granted[grant.consumer, grant.serial] = now, self.keeper_runs
            for worker in self.workers:
                if (ticket := worker.holds.get(number)) and not worker.is_dead:
                    at, run = self.granted[worker.share.name, ticket]
                    was_away = any(time <= now - GRACE_SECONDS + 0.2 for time in worker.dropped_at)
                    is_over = now >= at + self.queue.ack_timeout or run != self.keeper_runs
                    assert is_over or was_away, f"event {number} is out with two consumers"

    # The clients

    def publish(self):
        writer = self.rng.choice(self.writers)
        for _ in range(self.rng.choice([1, 1, 2, 6])):
            self.events.append(x := self.rng.randrange(6))
            event = {"x": x, "n": len(self.events) - 1}
            writer.session.publish(event, None, self.rng.choice(PRIORITIES))
        writer.wake_writer()

    def hire(self):
        node = self.client()
        share, _ = node.session.consume("q", self.rng.choice([1, 4, 50]))
        self.workers.append(Worker(node, share))
        node.wake_writer()

    def retire(self):
        worker = self.rng.choice(self.workers)
        if not (self.is_calm and worker.holds):
            worker.share.leave(ClosedError())
            worker.holds.clear()
            worker.node.wake_writer()

    def kill(self):
        worker = self.rng.choice(self.workers)
        if not worker.is_dead:
            worker.is_dead, node = True, worker.node
            self.nodes.remove(node)
            node.session.finish(ClosedError())
            if node.wire:
                self.network.sever(node.wire.connection, silently=self.rng.random() < 0.3)

    def roam(self):
        super().roam()
        for worker in self.workers:
            if not worker.node.session.welcome:
                worker.dropped_at.append(self.clock.now)

    def on_change(self, key):
        for worker in self.workers:
            if worker.share is key:
                self.take(worker)

    def take(self, worker):
        if worker.is_busy or worker.share.end:
            return
        if event := worker.share.read(self.clock.now):
            worker.is_busy, worker.holds[event["n"]] = True, event._ticket
            self.begun[event["n"]] += 1
            seconds = self.rng.choice([0, 0, 0.01, 0.01, 0.1, 0.1, 0.3, 2.5])
            self.clock.at(self.clock.now + seconds, self.settle, worker, event)
        worker.node.wake_writer()

    def settle(self, worker, event):
        worker.is_busy = False
        if worker.share.end:
            return
        fate = "ack" if self.is_calm else self.rng.choice(["ack"] * 6 + ["release", "forget"])
        if fate != "forget":
            getattr(event, fate)()
            del worker.holds[event["n"]]
        if fate == "ack":
            self.done.add(event["n"])
        self.take(worker)

    def on_logged(self, entry):
        batch, places = Batch(entry.body), self.losses.note(entry)
        for number, to, place in zip(batch.column("n"), batch.column(TO), places, strict=True):
            if to:
                assert self.begun[number], f"event {number} was set aside untried"
                self.set_aside.add(number)
            else:
                self.logged[number].append(place)

    # The calm

    def heal(self):
        self.hire()
        calm = 0
        for _ in range(1000):
            self.clock.run_to(self.clock.now + 0.5)
            calm = 0 if (trouble := self.trouble()) else calm + 1
            if calm == 20:
                return
        raise AssertionError(f"it never healed: {trouble}")

    def trouble(self):
        if any(not node.session.welcome or node.session.outbox.held for node in self.nodes):
            return "a client is offline, or has unacknowledged events"
        statuses = [broker.router.status() for broker in self.network.brokers.values()]
        if any(link["state"] == "down" for s in statuses for link in s["links"].values()):
            return "a link is down"
        facts = self.home.router.status()["queues"].get("q")
        if not facts or facts["waiting"] or facts["leased"] or facts["more_in_logs"]:
            return f"the queue is not empty: {facts}"
        if self.keeper.session._tracker.steps:
            return "the keeper's cursor is behind"
        return None

    def check(self):
        queued = {number for number, x in enumerate(self.events) if x in QUEUED}
        for number in queued - self.done - self.set_aside:
            assert self.logged[number], f"event {number} was acknowledged and never logged"
            for place in self.logged[number]:
                assert self.losses.is_excused(place, self.gaps), f"{number} at {place} was lost"
        if self.is_calm:
            assert set(self.begun.values()) <= {1}, "an event was worked on twice"
            assert not self.set_aside
            assert all(gap.reason == "expired" for gap, _ in self.gaps)
        if self.home.log.is_first:
            assert self.read_set_aside() == self.set_aside
        for node in self.network.brokers.values():
            assert not node.router.status()["counters"]["protocol_errors"], node.messages
        repeats = self.begun.total() - len(self.begun)
        self.notes.update(
            done=len(self.done), set_aside=len(self.set_aside), repeats=repeats, gaps=len(self.gaps)
        )

    def read_set_aside(self):
        node, found = self.client(), set()
        self.clock.run_to(self.clock.now + 5)
        terms = SubscriptionSpec(current=True, mailbox=dead_letter_mailbox("q"))
        inbox, request = node.session.subscribe(["TRUE"], terms, node.now)
        for _ in range(1000):
            node.wake_writer()
            self.clock.run_to(self.clock.now + 0.5)
            while events := node.session.subscribing.read(inbox, True, self.clock.now):
                found.update(event["n"] for event in events)
            if request.answered and not inbox.pending_origins:
                break
        return found


if __name__ == "__main__":
    main(QueueTrial)
