"""A work queue in a storm, with the real keeper and consumers.

    python -m tests.chaos.queues --seed 17
    python -m tests.chaos.queues --seeds 2000

In one trial of four nothing fails, and then each event must be worked on exactly once. In another
every broker has mirrors, disks are destroyed one at a time, and no gap is allowed.

Workers also acknowledge in transactions, and so does a durable subscriber that keeps being killed.
Their outputs are counted in the logs, by id: there must be one for each input.
"""

import dataclasses
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from unittest import mock

from contrada.client.core import acknowledging
from contrada.client.core.consuming import ConsumerState
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.client.core.session import Session
from contrada.covering.filter import Filter
from contrada.covering.reserved import TO
from contrada.errors import ClosedError
from contrada.gateways.queues.dispatcher import TICK_SECONDS, Dispatcher
from contrada.gateways.queues.leases import GRACE_SECONDS
from contrada.gateways.queues.store import QueueStore
from contrada.protocol.batch import Batch
from contrada.protocol.frames import FROM_THE_OLDEST, Grant
from contrada.protocol.instant import Instant
from contrada.protocol.priorities import PRIORITIES
from contrada.protocol.queues import dead_letter_mailbox
from contrada.router.core import inputs
from contrada.router.core.effects import Saved
from contrada.simulations.allowed_losses import Reported
from contrada.simulations.broker_node import WALL_AT_START
from contrada.simulations.client_node import ClientNode
from contrada.topology.model import Queue
from tests.chaos.mirrors import MirrorTrial
from tests.chaos.record import Memory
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
    kept: list = field(default_factory=list)
    """What it will acknowledge in its next transaction, however late that is."""


class WatchedKeeper(Dispatcher):
    def take_frames(self, now):
        frames = super().take_frames(now)
        for frame in frames:
            if isinstance(frame, Grant):
                self.on_grant(frame)
        return frames


class KeeperNode(ClientNode):
    """One that can die at a stroke. The keeper does so with its broker, whose process it shares."""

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
        self.is_mirrored, self.destroyed = seed % 4 == 2, None
        super().__init__(seed, tuning)
        rng = self.rng
        self.is_calm = seed % 4 == 0
        timeout = 60 if self.is_calm else rng.choice([1, 4, 15])
        tries, size = rng.randint(1, 4), rng.choice([1, 2500, 10**6])
        self.queue = Queue("q", rng.choice(self.names), Filter("x > 0"), timeout, tries, size)
        self.cluster = dataclasses.replace(self.cluster, queues={"q": self.queue})
        for node in self.network.brokers.values():
            node._cluster = self.cluster
            node.step(inputs.Reload(self.cluster))
        self.home = self.network.brokers[self.queue.broker]
        self.changes = [self.hire, self.retire, self.restart_copier]
        self.faults = [self.hire] if self.is_calm else [*self.faults, self.kill, self.crash_home]
        self.events, self.workers, self.gaps = [], [], []
        self.by_id, self.granted, self.logged = {}, {}, defaultdict(list)
        self.begun, self.done, self.set_aside = Counter(), set(), set()
        self.keeper = self.keeper_router = None
        self.keeper_runs = 0
        self.outputs = {"out": defaultdict(set), "copy": defaultdict(set)}
        """The ids of the workers' outputs and the durable subscriber's, by their input."""
        self.copied = None
        self.copier, self.copier_state, self.copier_has_gap = None, Memory(), False
        if self.is_mirrored:
            self.faults += [self.destroy, self.destroy_home] * 3
        carry_out = self.home._carry_out
        self.home._carry_out = lambda router, effect: (
            self.clock.at(self.clock.now, self.on_saved, router, effect)
            if isinstance(effect, Saved)
            else carry_out(router, effect)
        )

    destroy, is_made_good = MirrorTrial.destroy, MirrorTrial.is_made_good

    def shape(self, broker):
        return MirrorTrial.shape(self, broker) if self.is_mirrored else broker

    def has_disk(self, name):
        return self.is_mirrored or super().has_disk(name)

    def keeps_disk(self, name):
        return self.is_mirrored or super().keeps_disk(name)

    def destroy_home(self):
        with mock.patch.object(self, "names", [self.home.name]):
            self.destroy()

    def skew(self):
        return self.rng.uniform(-0.5, 0.5)

    def begin(self):
        self.writers = [self.client() for _ in range(self.rng.randint(1, 3))]
        self.hire()
        self.restart_copier()
        self.tick()

    # The keeper

    def tick(self):
        if self.home.router is not self.keeper_router:
            self.stop_keeper()
            if self.home.router and not self.home.router.parts.membership.own.is_syncing:
                self.start_keeper()
        if self.keeper and not self.home._freezes:
            self.keeper.wake_writer()
            self.save()
        for worker in self.workers:
            if not worker.node.session.welcome or worker.node.wire.broken:
                worker.dropped_at.append(self.clock.now)
        self.clock.at(self.clock.now + TICK_SECONDS, self.tick)

    def start_keeper(self):
        store = QueueStore(self.home._disk.own.rows("q") if self.home._disk else {})
        now = Instant(self.clock.now, WALL_AT_START + self.clock.now)
        has_lost_log = self.home.router.parts.membership.has_lost_log
        nonce = self.rng.getrandbits(62)
        session = WatchedKeeper(self.queue, {}, store, nonce, now, str, has_lost_log)
        session.on_grant, session._note = self.on_grant, self.on_gap
        self.keeper = KeeperNode(
            self.network, lambda _: session, [[self.home.name]], self.on_change
        )
        self.keeper_router = self.home.router
        self.keeper_runs += 1

    def save(self):
        keeper = self.keeper
        if keeper and self.home.router is self.keeper_router and not keeper.session._save:
            if rows := keeper.session.take_changes(keeper.now):
                # A late save lets a crash fall between it and whatever should have waited for it.
                delay, save = self.rng.choice([0, 0, 0.05, 0.6]), inputs.Save(0, "q", rows)
                self.home._later(self.keeper_router, delay, lambda: self.home.step(save))
            else:
                self.on_saved(self.keeper_router, Saved(0, None))

    def on_saved(self, router, saved):
        if router is self.keeper_router is self.home.router:
            keeper = self.keeper.session
            keeper.on_save_failed(saved.error) if saved.error else keeper.on_saved()
            self.keeper.wake_writer()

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
        if self.keeper and key is self.keeper.session:
            self.clock.at(self.clock.now, self.save)
        if key is self.copied:
            self.copy()
        self.copier_has_gap |= isinstance(key, NewGap)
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
        fates = ["ack", "transact", "transact"] * 2
        # A queue with room for one batch waits out each timeout in turn, so those must end.
        if not self.is_calm and self.clock.now < 100:
            fates += ["release", "forget", "keep"]
        fate = self.rng.choice(fates)
        if fate == "transact":
            events, worker.kept = [*worker.kept, event], []
            self.transact(worker.node, "out", {each["n"]: each for each in events}.values())
            for each in events:
                worker.holds.pop(each["n"], None)
        elif fate == "keep":
            worker.kept.append(event)
        elif fate != "forget":
            getattr(event, fate)()
            del worker.holds[event["n"]]
        if fate == "ack":
            self.done.add(event["n"])
        self.take(worker)

    def transact(self, node, name, events):
        buffer = TransactionBuffer(self.rng.choice(PRIORITIES))
        for event in events:
            buffer.add({name: event["n"]}, None, None)
            acknowledging.add(buffer, event)
        assert node.session.commit(buffer)
        node.wake_writer()

    def restart_copier(self):
        """It is killed, and so stores nothing more."""
        if old := self.copier:
            self.nodes.remove(old)
            old.is_dead = True
            if old.wire:
                self.network.sever(old.wire.connection, silently=self.rng.random() < 0.3)

        def session(clock):
            return Session("copier", self.rng.getrandbits(62), self.copier_state, clock=clock)

        self.copier = node = KeeperNode(self.network, session, self.paths(), self.on_change)
        self.nodes.append(node)
        terms = SubscriptionSpec("copier", manual_ack=True, since_microseconds=FROM_THE_OLDEST)
        self.copied, _ = node.session.subscribe(["x > 0"], terms, node.now)
        self.copying = 0
        node.wake_writer()

    def copy(self):
        """Each event takes its own time, so that they are acknowledged out of order."""

        def finish(node, event):
            if not node.is_dead:
                self.transact(node, "copy", [event])
                self.copying -= 1

        node = self.copier
        while events := node.session.subscribing.read(self.copied, False, self.clock.now):
            self.copying += 1
            seconds = self.rng.choice([0, 0.01, 0.3, 4])
            self.clock.at(self.clock.now + seconds, finish, node, events[0])

    def on_logged(self, entry):
        batch, places = Batch(entry.body), self.losses.note(entry)
        for name, outputs in self.outputs.items():
            if name in batch.contents.names:
                for offset, number in enumerate(batch.column(name)):
                    outputs[number].add((entry.stamp.publisher, entry.stamp.number + offset))
                return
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
        if not self.keeper or self.keeper.session.outbox.held:
            return "the keeper has events to publish"
        if self.copying or self.copied.pending_streams:
            return "the durable subscriber is behind"
        if any(w.share.outcomes.unanswered for w in self.workers if not w.is_dead):
            return "a transaction has no answer"
        return None

    def check(self):
        queued = {number for number, x in enumerate(self.events) if x in QUEUED}
        outputs, copies = self.outputs.values()
        assert all(len(ids) == 1 for ids in copies.values()), f"an input was copied twice: {copies}"
        if not self.copier_has_gap and all(b.log.is_first for b in self.network.brokers.values()):
            assert copies.keys() == queued, "the durable subscriber lost an input"
        if self.home.log.is_first:
            assert all(len(ids) == 1 for ids in outputs.values()), f"two outputs: {outputs}"
        if self.is_mirrored:
            assert (self.gaps, self.copier_has_gap) == ([], False)
        self.done |= outputs.keys()
        self.notes.update(outputs=len(outputs), copies=len(copies))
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
