"""What a storm's faults may cost, judged from the faults and from the wire. No broker is asked."""

import math
from collections import defaultdict

from contrada.protocol.frames import Records
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.protocol.priorities import NAMES, origin_of, priority_of
from contrada.simulations.allowed_losses import Place

# For a link to be dialled, and for a record to cross it behind a backlog.
_REDIAL_SECONDS, _CROSSING_SECONDS = 4, 2


class Losses:
    def __init__(self, storm):
        self.storm, self.clock = storm, storm.clock
        self.lives = {}
        """The log of each origin and epoch."""
        self.batches = defaultdict(dict)
        """By log and priority: the time and size of each range of sequence numbers."""
        self.outages = defaultdict(list)
        """By broker or link: when each fault began and ended."""
        self.crashes = defaultdict(lambda: [-math.inf])
        self.steps = defaultdict(list)
        """By broker: when its clock was stepped, and by how much."""
        self.client_clock_went_forward = False
        self.told = defaultdict(dict)
        """By origin, epoch and priority: when each other broker was last sent word of it."""
        for node in storm.network.brokers.values():
            self._tap(node)

    def _tap(self, node):
        deliver = node.on_frames

        def on_frames(wire, arrived):
            for frame in arrived if node.is_running else ():
                for record in frame.records if type(frame) is Records else ():
                    for priority in record.streams if record.broker != node.name else ():
                        self.told[record.broker, record.epoch, priority][node.name] = self.clock.now
            deliver(wire, arrived)

        node.on_frames = on_frames

    def note(self, entry):
        """Returns the place of each of its events."""
        stamp, now = entry.stamp, self.clock.now
        origin, priority = origin_of(stamp.stream), NAMES[priority_of(stamp.stream)]
        log = self.lives[origin, stamp.epoch] = self.storm.network.brokers[origin].log
        self.batches[log, priority].setdefault((stamp.sequence, entry.end), (now, entry.size))
        return [Place(log, sequence, priority) for sequence in range(stamp.sequence, entry.end)]

    def log_of(self, event):
        return self.lives[event.origin.removeprefix("chaos/"), event._source.stamp.epoch]

    def unseen_steps(self, broker):
        """By how much a broker may misjudge the time that it was down.

        It finds a step at its next reading of the clock, and stores that with its next commit. So
        one can be hidden by a crash soon after it, or by a full disk.
        """
        downtimes = [span for span in self.outages[broker] if span[0] in self.crashes[broker]]
        return sum(
            abs(step)
            for at, step in self.steps[broker]
            if any(at <= restart for _, restart in downtimes)
        )

    def set_back_while_down(self, broker):
        """Or too shortly before its crash for the step to be stored."""
        downtimes = [span for span in self.outages[broker] if span[0] in self.crashes[broker]]
        return sum(
            max(0, -step)
            for at, step in self.steps[broker]
            if any(crash - HEARTBEAT_SECONDS <= at <= restart for crash, restart in downtimes)
        )

    # Gaps

    def check_is_true(self, reported):
        """A gap must have a cause."""
        gap, origin = reported.gap, reported.gap.origin.removeprefix("chaos/")
        if gap.reason == "expired":
            logs = [log for log, priority in self.batches if priority == gap.priority]
            assert any(self._has_expired(log, reported) for log in logs if log.origin == origin), (
                gap
            )
        else:
            assert gap.reason == "restarted", gap
            # By its client's clock, a durable subscription may seem older than a log in memory.
            seems_older = self.client_clock_went_forward and origin not in self.storm.disks
            assert seems_older or self.storm.first_logs[origin].destroyed_at <= reported.at, gap

    def _has_expired(self, log, reported):
        """Whether the gap's last event was past the retention by then."""
        retention = self.storm.cluster.brokers[log.origin].retention
        batches = self.batches[log, reported.gap.priority].items()
        kept = [each for (_, end), each in batches if end >= reported.gap.end]
        kept = [(at, size) for at, size in kept if at <= reported.at]
        if not kept:
            return False
        # A batch is stamped before it is stored, and the broker may be frozen in between.
        paused = sum(min(end, reported.at) - start for start, end in self.outages[log.origin])
        age = reported.at - kept[0][0] + max(0, paused) + 0.1 + self.unseen_steps(log.origin)
        return age > retention.max_age or sum(size for _, size in kept) > retention.max_size

    def is_excused(self, place, gaps, reader=None):
        if any(each.covers(place) for each in gaps):
            return True
        if reader and self._is_ordered_only_by_clocks(place, reader):
            self.storm.notes["hidden by a clock"] += 1
            return True
        if place.log.destroyed_at == math.inf or self._has_witness(place):
            return False
        self.storm.notes["unreportable"] += 1
        return True

    def _is_ordered_only_by_clocks(self, place, reader):
        """The origin restarted with its clock set forward, unmet by the reader as that began."""
        origin, batches = place.log.origin, self.batches[place.log, place.priority].items()
        logged_at = min(at for (start, end), (at, _) in batches if start <= place.sequence < end)
        restarts = [end for start, end in self.outages[origin] if start in self.crashes[origin]]
        steps = [at for at, step in self.steps[origin] if step > 0]
        if not any(logged_at <= step <= restart for step in steps for restart in restarts):
            return False
        # A replay begins in the past, where it could meet nobody.
        return bool(reader.terms.replay_seconds) or not self._was_calm(reader.opened_at)

    def _was_calm(self, time):
        outages = (each for party, spans in self.outages.items() if party for each in spans)
        return not any(_disturbs(*each, time) for each in outages)

    def _has_witness(self, place):
        """Whether a broker that still runs knew of the lost stream, or had the time to."""
        log, priority = place.log, NAMES.index(place.priority)
        for (origin, epoch), life in self.lives.items():
            told = self.told[origin, epoch, priority] if life is log else {}
            if any(self.crashes[name][-1] < at for name, at in told.items()):
                return True
        since = min(at for at, _ in self.batches[log, place.priority].values())
        return any(
            self.crashes[name][-1] < since and self._was_quiet(log.origin, name, since)
            for name in self.storm.graph[log.origin]
        )

    def _was_quiet(self, origin, neighbour, time):
        parties = origin, neighbour, frozenset([origin, neighbour])
        return not any(_disturbs(*each, time) for party in parties for each in self.outages[party])


def _disturbs(start, end, time):
    return start < time + _CROSSING_SECONDS and time - _REDIAL_SECONDS < end
