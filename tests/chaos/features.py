"""A storm with priorities, expiry, transactions, state and conflation. Clients crash too."""

import copy
import random
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.covering.reserved import EXPIRES, KEY
from contrada.errors import ClosedError
from contrada.protocol.aliases import publisher_alias
from contrada.protocol.frames import Conflation
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import NAMES, NORMAL, PRIORITIES
from tests.chaos.promises import Promises
from tests.chaos.record import Copy, Got, Memory, Watcher, Write, newest
from tests.chaos.trial import VALUES, Trial

_LONGEST_INTERVAL_SECONDS = 2


class FeatureTrial(Trial):
    def __init__(self, seed, tuning):
        rng = random.Random(f"conflation {seed}")
        tuning = replace(
            tuning,
            conflated_page_size=rng.choice([1, 2000, 10**6, 10**6]),
            least_withheld_size=rng.choice([-(10**9), -(10**9), 0, 2048]),
            busy_link_size=rng.choice([-1, 0, 10**5]),
        )
        super().__init__(seed, tuning)
        self.conflating = rng.choice([0.3, 0.3, 0.9])
        self.faults += [self.crash_client] * 3
        self.changes.append(self.subscribe_alike)
        self.writes, self.dead_readers, self.freezes = [], [], []
        self.states = {}
        self.is_calm = False
        self.shared_keys = [f"key{n}" for n in range(self.rng.choice([1, 4, 20]))]

    def skew(self):
        return self.rng.uniform(-1, 1) * self.rng.choice([0, 0.01, 2, 3600])

    def client(self, state=None, skew=0.0):
        state = state if isinstance(state, Memory) else Memory()
        self.states[node := super().client(state, skew)] = state
        return node

    # Faults

    def freeze(self):
        node = self.network.brokers[self.rng.choice(self.names)]
        node.freeze()
        self.freezes.append(span := [self.clock.now, None])

        def thaw():
            span[1] = self.clock.now
            node.thaw()

        self.later(thaw, node.name)

    def crash_client(self):
        """Its successor has what was in the state file at that moment."""
        rng, old = self.rng, self.rng.choice(self.nodes)
        readers = [each for each in self.readers if each.node is old]
        for reader in readers:
            self.glimpse(reader)
        keeps_state = old in self.homes or rng.random() < 0.8
        # It has seen any step of its clock by now.
        old.session.outbox.clocks.save()
        new = self.client(copy.deepcopy(self.states[old]) if keeps_state else None, old.skew)
        old.session.finish(ClosedError("it crashed"))
        old.roam(self.paths(), silently=rng.random() < 0.3)
        self.nodes.remove(old)
        self.homes = [new if each is old else each for each in self.homes]
        for writer in (each for each in self.writers if each.node is old):
            writer.node, writer.values, writer.advertisement = new, VALUES, None
            for write in self.writes:
                write.abandoned |= not keeps_state and self.events[write.n][0] is writer
        for reader in readers:
            self.revive(reader, new)
        self.notes["clients crashed"] += 1
        self.later(self.subscribe)

    def glimpse(self, reader):
        """It may stop anywhere in a batch, or in a transaction."""
        for _ in range(self.rng.choice([0, 1, 2, 5])):
            events = reader.node.session.subscribing.read(reader.inbox, False, self.clock.now)
            reader.glimpsed.update(self.writes[event["n"]] for event in events)
        if self.rng.random() < 0.7:
            # As it does at each heartbeat.
            reader.node.session.subscribing.save()

    def revive(self, reader, node):
        if reader.terms.durable:
            if reader.request.answered or len(reader.filters) > 1:
                reader.filters.append(reader.filters[-1])
            reader.node = node
            self.open(reader)
        else:
            self.readers.remove(reader)
            self.dead_readers.append(reader)
            if not self.readers:
                self.subscribe_at(node, SubscriptionSpec())

    # Subscribers

    def subscribe(self):
        rng, home = self.rng, self.rng.choice(self.homes)
        interval = rng.choice([0.0, 0.1, _LONGEST_INTERVAL_SECONDS])
        terms = SubscriptionSpec(
            f"d{rng.getrandbits(32)}" if rng.random() < 0.5 else None,
            local=rng.random() < 0.3,
            current=rng.random() < 0.4,
            conflation=Conflation(["k"], interval) if rng.random() < self.conflating else None,
        )
        terms = replace(terms, asks_clocks=bool(terms.durable))
        if (
            (terms.current or terms.durable)
            and not terms.local
            and home.session.welcome
            and self.readers
        ):
            self.subscribe_with_clocks(home, terms, home.session.survey("clock", 0))
            home.wake_writer()
        else:
            self.subscribe_at(home, terms)

    def subscribe_alike(self):
        """Those with the same terms share their fetches."""
        model = self.rng.choice(self.readers)
        terms = SubscriptionSpec(conflation=model.terms.conflation)
        self.subscribe_at(model.node, terms, model.filters[-1])

    def subscribe_with_clocks(self, home, terms, survey):
        """As the application's client does it."""
        if home not in self.homes or self.is_calm:
            return
        if not survey.answered:
            self.clock.at(self.clock.now + 0.05, self.subscribe_with_clocks, home, terms, survey)
            return
        self.subscribe_at(home, terms if survey.error else terms.with_clocks(survey.reports))

    def subscribe_at(self, home, terms, values=None):
        slow = not self.is_calm and self.rng.random() < 0.3
        self.readers.append(reader := Watcher(home, terms, slow, [values or self.some_values()]))
        self.open(reader)
        return reader

    def open(self, reader):
        reader.openings += 1
        super().open(reader)

    def read(self, reader):
        now = self.clock.now
        while events := reader.node.session.subscribing.read(reader.inbox, True, now):
            reader.reads.append([])
            for event in events:
                write = self.writes[event["n"]]
                assert event.priority == NAMES[write.priority]
                assert event.retain_key == (write.key if write.retains else None)
                assert bool(event.transaction) == bool(write.group)
                log = self.losses.log_of(event)
                reader.reads[-1].append(Got.of(event, write, log, now, reader.openings))
            self.notes["deliveries"] += len(events)
            reader.node.wake_writer()

    # Publishers

    def publish(self, writer=None):
        rng, writer = self.rng, writer or self.rng.choice(self.writers)
        session, count = writer.node.session, rng.choice([1, 1, 2, 6])
        priority, ttl = rng.choice(PRIORITIES), rng.choice([None] * 5 + [0.05, 1, 10**4])
        if self.is_calm:
            priority, ttl = NORMAL, None
        deadline = {EXPIRES: microseconds(writer.node.unstepped.steady + ttl)} if ttl else {}
        is_group = rng.random() < 0.3 and not self.is_calm
        group, members = TransactionBuffer(priority) if is_group else None, []
        for _ in range(count):
            retains = rng.random() < 0.5
            forgets = retains and not (group or self.is_calm) and rng.random() < 0.2
            x = None if forgets else rng.choice(writer.values)
            write = self.note(writer, x, priority, retains, None if forgets else ttl, members)
            event, marks = (
                {"x": x, "n": write.n, "k": write.key},
                {KEY: write.key} if retains else {},
            )
            if group:
                members.append(write)
                group.add(event, None, marks or None)
            elif forgets:
                session.forget(write.key, priority)
            else:
                session.publish(event, None, priority, marks | deadline or None)
        if group:
            group.reserved |= deadline
            session.commit(group)
        writer.node.wake_writer()

    def note(self, writer, x, priority, retains, ttl, group):
        lane, n = writer.node.session.outbox.send_queues[priority], len(self.writes)
        key = self.rng.choice([self.rng.choice(self.shared_keys), lane.publisher])
        key += "" if retains else " in passing"
        write = Write(n, x, priority, lane.publisher, self.clock.now, key, retains, ttl, group)
        self.writes.append(write)
        self.by_id[publisher_alias(lane.publisher), lane.published + len(group)] = n
        self.note_event(writer, x)
        return write

    def on_logged(self, entry):
        stamp = entry.stamp
        places = self.losses.note(entry)
        for number, place in enumerate(() if entry.is_notice else places, stamp.number):
            write = self.writes[self.by_id[stamp.publisher, number]]
            version = (stamp.microseconds + stamp.lead_microseconds, stamp.stream, number)
            logged = Copy(write, place.log.origin, stamp.microseconds, place, version)
            if logged not in write.copies:
                write.copies.append(logged)

    # The calm

    def heal(self):
        self.is_calm = True
        super().heal()
        self.clock.run_to(self.clock.now + _LONGEST_INTERVAL_SECONDS)
        super().heal()

    def check(self):
        # The events that test the tree would cover up how the storm left each key.
        self.check_deliveries()
        self.check_versions()
        self.check_state()
        self.notes["bytes spared by conflation"] += sum(
            link["bytes_spared_by_conflation"] for link in self.links().values()
        )
        super().check()

    def check_versions(self):
        """They follow each log's order, and each publisher's."""
        by_log, highest = defaultdict(list), {}
        for write in self.writes:
            for each in write.copies:
                by_log[each.place.log].append(each)
            if write.retains and (last := newest([write])):
                earlier = highest.get(write.publisher)
                # One that was never sent again may lose to an earlier one that was.
                if earlier and not (write.abandoned or write.is_brief):
                    assert last.version > earlier.version, f"{earlier} outdates {last}"
                highest[write.publisher] = newest([write, *([earlier.write] if earlier else [])])
        for copies in by_log.values():
            copies.sort(key=lambda each: (each.microseconds, each.place.sequence))
            assert all(first.version < second.version for first, second in pairwise(copies))

    def check_state(self):
        latecomers = [
            self.subscribe_at(self.rng.choice(self.homes), SubscriptionSpec(current=True), values)
            for values in (self.some_values(), VALUES)
        ]
        self.heal()
        for reader in latecomers:
            Promises(self, reader).check_final_state()

    def check_deliveries(self):
        for write in self.writes:
            assert write.copies or write.is_brief or write.abandoned, f"{write} was never logged"
            places = {tuple(c[1:3] for c in member.copies) for member in write.group}
            assert len(places) <= 1, f"the transaction of {write} was logged in pieces"
        for reader in self.dead_readers:
            Promises(self, reader).check_what_came()
        for reader in self.readers:
            promises = Promises(self, reader)
            promises.check_what_came()
            promises.check_what_did_not()
