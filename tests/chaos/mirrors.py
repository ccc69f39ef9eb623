"""The storm of features and views, with mirrors, and disks that are destroyed one at a time.

python -m tests.chaos.mirrors --seed 17
python -m tests.chaos.mirrors --seeds 10000

No gap is allowed. The oracle reads each origin's file at the end. A batch that is not there was
lost with a disk, so nobody may have been sent it, and its publisher must have sent it again.
"""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from contrada.protocol.limits import DISK_RETENTION
from contrada.topology.model import Mirror
from tests.chaos.views import ViewTrial


class MirrorTrial(ViewTrial):
    command = "tests.chaos.mirrors"
    steps_clocks = False

    def __init__(self, seed, tuning):
        super().__init__(seed, tuning)
        self.faults += [self.destroy] * 8
        self.destroyed = None

    def shape(self, broker):
        """One neighbour or two are waited for. A second may instead copy in the background."""
        neighbours = sorted(self.graph[broker.name])
        first, *others = self.rng.sample(neighbours, min(len(neighbours), self.rng.randint(1, 2)))
        mirrors = Mirror(first), *(Mirror(each, self.rng.random() < 0.7) for each in others)
        return replace(broker, mirrors=mirrors, retention=DISK_RETENTION)

    def has_disk(self, name):
        return True

    def keeps_disk(self, name):
        return True

    def destroy(self):
        """Its own log goes, and its copies of others'. So all must have been made good since."""
        if not self.is_made_good():
            return
        node = self.network.brokers[self.rng.choice(self.names)]
        self.losses.crashes[node.name].append(self.clock.now)
        log = node.log
        node.crash(keeps_disk=False, silently=self.rng.random() < 0.3)
        node.log, log.destroyed_at, self.destroyed = log, math.inf, node.name
        self.notes["disks destroyed"] += 1
        self.later(node.start, node.name)

    def is_made_good(self):
        """Whether the last disk that was destroyed has its log and its copies again."""
        if self.destroyed is None:
            return True
        statuses = {n: b.router and b.router.status() for n, b in self.network.brokers.items()}
        return all(
            statuses[origin] and statuses[origin]["mirrors"][each.broker]["state"] == "in sync"
            for origin, broker in self.cluster.brokers.items()
            for each in broker.mirrors
            if each.wait and self.destroyed in (origin, each.broker)
        )

    def read(self, reader):
        before = len(reader.reads)
        super().read(reader)
        for got in (got for read in reader.reads[before:] for got in read):
            self.notes["read with the origin down"] += not self.network.brokers[
                got.copy.origin
            ].router

    def trouble(self):
        for node in self.network.brokers.values():
            status = node.router.status()
            if any(
                (m["state"], m["events_behind"]) != ("in sync", 0)
                for m in status["mirrors"].values()
            ):
                return f"a mirror of {node.name} is behind: {status['mirrors']}"
        return super().trouble()

    def check(self):
        logs = {name: self.rows(name, name, "batches") for name in self.names}
        for name, broker in self.cluster.brokers.items():
            for mirror in broker.mirrors:
                for table in ("batches", "publishers", "retained", "epochs"):
                    ours, theirs = (self.rows(at, name, table) for at in (name, mirror.broker))
                    assert ours == theirs, f"{mirror.broker}'s copy of {name} differs in {table}"
        times = {name: {row[7] for row in rows} for name, rows in logs.items()}
        for write in self.writes:
            kept = [each for each in write.copies if each.microseconds in times[each.origin]]
            self.notes["lost unacknowledged"] += len(write.copies) - len(kept)
            write.copies = kept
        for reader in [*self.readers, *self.dead_readers]:
            assert not reader.gaps, reader.gaps
            self.check_agreement(reader)
        assert not any(each.inbox and each.inbox.gaps for each in self.tables)
        super().check()

    def check_agreement(self, reader):
        """All see what each origin's log has in the end, and in its order."""
        by_stream = defaultdict(list)
        for got in reader.got:
            assert got.copy in got.copy.write.copies, f"{got} was rolled back"
            if not (got.retained or reader.terms.conflation):
                by_stream[got.copy.origin, got.copy.place.priority].append(got.copy.place.sequence)
        for sequences in by_stream.values():
            assert all(first < second for first, second in pairwise(sequences)), sequences

    def rows(self, broker, origin, table):
        database = self.network.brokers[broker]._disk._log(origin)._database
        return sorted(database.execute(f"SELECT * FROM {table}"))


if __name__ == "__main__":
    from tests.chaos.running import main

    main(MirrorTrial)
