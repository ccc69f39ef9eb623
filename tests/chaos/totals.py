"""A storm with subscribers to totals. The oracle is the time at which each log took each event.

python -m tests.chaos.totals --seed 17
python -m tests.chaos.totals --seeds 2000

Each event has a bit of its own, so a row's SUM says exactly which events it has counted.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime

from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import NewGap
from contrada.protocol.priorities import NAMES, NORMAL, PRIORITIES
from contrada.simulations.allowed_losses import Reported
from tests.chaos.trial import Trial, text_of

BITS = 50


@dataclass(eq=False)
class Counter:
    node: object
    terms: SubscriptionSpec
    values: range
    milliseconds: int
    is_slow: bool
    opened_at: float
    inbox: object = None
    request: object = None
    first_window: int = None
    rows: list = field(default_factory=list)
    gaps: list = field(default_factory=list)

    def window_of(self, microseconds):
        return microseconds - microseconds % (self.milliseconds * 1000)


class TotalsTrial(Trial):
    command = "tests.chaos.totals"

    def __init__(self, seed, tuning):
        super().__init__(seed, tuning)
        self.counters = []
        self.times = {}
        """Of each place in a log."""
        self.changes += [self.open_counter] * 2 + [self.reopen_counter] * 3
        self.faults += [self.roam_writer] * 4

    def skew(self):
        return self.rng.uniform(-1, 1) * self.rng.choice([0, 0.01, 2])

    def some_step(self):
        return self.rng.choice([-1, 1]) * self.rng.choice([0.05, 3])

    def begin(self):
        super().begin()
        self.first_wall = self.homes[0].now.wall - self.clock.now
        for writer in self.writers:
            writer.priority = self.rng.choice([NORMAL, *PRIORITIES])
        self.open_counter()

    def attributes(self, x, number):
        return {"x": x, "n": number, "block": number // BITS, "bit": 1 << number % BITS}

    def roam_writer(self):
        """With events on their way, which it then sends to a second origin."""
        self.publish(writer := self.rng.choice(self.writers))
        delay = self.rng.choice([0.0001, 0.002, 0.03, 0.16])
        self.clock.at(self.clock.now + delay, writer.node.roam, self.paths())
        self.later(lambda: None)

    def open_counter(self):
        rng = self.rng
        durable = f"c{len(self.counters)}" if rng.random() < 0.5 else None
        replay = rng.uniform(0, self.clock.now - 1.5) if rng.random() < 0.2 else None
        terms = SubscriptionSpec(durable, replay_seconds=replay, local=rng.random() < 0.3)
        values, milliseconds = self.some_values(), rng.choice([300, 1000, 4000])
        if self.counters and rng.random() < 0.5:
            values, milliseconds = self.counters[0].values, self.counters[0].milliseconds
        home, is_slow = rng.choice(self.homes), rng.random() < 0.3
        self.counters.append(Counter(home, terms, values, milliseconds, is_slow, self.clock.now))
        self.resume(self.counters[-1])

    def resume(self, counter):
        node = counter.node
        query = (
            f"SELECT x, block, COUNT(*) AS n, SUM(bit) AS bits WHERE {text_of(counter.values)} "
            f"GROUP BY x, block EVERY {counter.milliseconds}ms"
        )
        counter.inbox, counter.request = node.session.subscribe([query], counter.terms, node.now)
        node.wake_writer()

    def reopen_counter(self):
        """A durable one closes amid the rows of a window, and resumes."""
        counter = self.rng.choice(self.counters)
        if counter.terms.durable and counter.request.answered:
            self.read_rows(counter, self.rng.randint(0, 3))
            counter.node.session.subscribing.unsubscribe(counter.inbox, cleanly=True)
            self.resume(counter)

    def may_step_back(self, node):
        return super().may_step_back(node) and all(c.node is not node for c in self.counters)

    def on_logged(self, entry):
        super().on_logged(entry)
        for place in self.losses.note(entry):
            self.times[place] = entry.stamp.microseconds

    def on_change(self, key):
        super().on_change(key)
        for counter in self.counters:
            if isinstance(key, NewGap) and counter.inbox is key.inbox:
                priorities = NAMES if key.gap.reason == "restarted" else [key.gap.priority]
                gaps = (replace(key.gap, priority=each) for each in priorities)
                counter.gaps += (Reported(each, self.clock.now) for each in gaps)
            if counter.inbox is key and not counter.first_window:
                counter.first_window = key.cursor.positions.get("chaos/*", (None,))[0]
                if not counter.terms.replay_seconds:
                    counter.opened_at = self.clock.now
            if counter.inbox is key and not counter.is_slow:
                self.read_rows(counter)

    def read_rows(self, counter, most=math.inf):
        read = counter.node.session.subscribing.read
        while most > 0 and (rows := read(counter.inbox, False, self.clock.now)):
            counter.rows += rows
            most -= 1
        counter.node.wake_writer()

    # The calm

    def heal(self):
        """Totals are never at rest, so they are checked and closed first."""
        for _ in range(300 * bool(self.counters)):
            self.clock.run_to(self.clock.now + 0.5)
            for reader in self.readers:
                self.read(reader)
            for counter in self.counters:
                self.read_rows(counter)
            if all(map(self.has_counted_all, self.counters)):
                break
        else:
            assert not self.counters, "some totals never caught up"
        for counter in self.counters:
            self.check_counter(counter)
            counter.node.session.subscribing.unsubscribe(counter.inbox, cleanly=True)
            counter.node.wake_writer()
        self.counters = []
        super().heal()

    def has_counted_all(self, counter):
        closed_until = counter.inbox.cursor.positions.get("chaos/*", (0, 0))[0]
        is_logged = not any(node.session.outbox.held for node in self.nodes)
        return is_logged and closed_until > max(self.times.values(), default=0)

    def check_counter(self, counter):
        self.check_start(counter)
        counted, complete, incomplete = {}, defaultdict(set), set()
        for row in counter.rows:
            start, end = (_microseconds(row[name]) for name in ("window_start", "window_end"))
            assert (start, end) == (counter.window_of(start), start + counter.milliseconds * 1000)
            numbers = [row["block"] * BITS + bit for bit in range(BITS) if row["bits"] >> bit & 1]
            assert len(numbers) == row["n"], f"{row} has counted an event twice"
            for n in numbers:
                assert self.events[n][1] == row["x"] in counter.values
                assert start in {counter.window_of(self.times[at]) for at in self.logged[n]}
            if not row["complete"]:
                assert counter.gaps or start not in complete, f"{row} follows a complete row"
                incomplete.update(numbers)
                continue
            for n in numbers:
                assert n not in counted, f"event {n} is in two complete rows"
                counted[n] = start
            complete[start].add((row["x"], row["block"]))
        for reported in counter.gaps:
            self.check_gap(reported)
        for n in range(len(self.events)):
            if self.events[n][1] in counter.values:
                self.check_event_counted(counter, n, counted, complete, incomplete)
        self.notes.update(totalled=len(counted), gaps=len(counter.gaps))
        self.notes["totalled early"] += len(incomplete)
        self.notes["totalled once, logged twice"] += sum(len(self.logged[n]) > 1 for n in counted)

    def check_start(self, counter):
        """Its first window is no later than its start, by the clock that is furthest ahead."""
        steps = sum(abs(step) for each in self.losses.steps.values() for _, step in each)
        began = counter.opened_at - (counter.terms.replay_seconds or 0) + self.first_wall
        assert counter.first_window / 1e6 <= began + steps + 2

    def check_gap(self, reported):
        if reported.gap.reason == "late":
            origin = reported.gap.origin.removeprefix("chaos/")
            set_back = (at for at, step in self.losses.steps[origin] if step < 0)
            assert any(at <= end for at in set_back for _, end in self.losses.outages[origin])
        else:
            self.losses.check_is_true(reported)

    def check_event_counted(self, counter, n, counted, complete, incomplete):
        places = sorted(self.logged[n], key=self.times.get)
        windows = [counter.window_of(self.times[each]) for each in places]
        if windows[0] < counter.first_window or counted.get(n) == windows[0]:
            return
        has_row = (self.events[n][1], n // BITS) in complete.get(windows[0], ())
        if not counter.gaps:
            assert self.losses.is_excused(places[0], []), f"event {n} is not in its window"
        elif has_row and not any(each.gap.reason == "late" for each in counter.gaps):
            assert self.losses.is_excused(places[0], []), f"a complete row lacks event {n}"
        elif n not in incomplete and n not in counted:
            assert any(self.losses.is_excused(each, counter.gaps) for each in places), n

    def check_tables_empty(self):
        super().check_tables_empty()
        for node in self.network.brokers.values():
            totals = node.router.status()["totals"]
            assert (totals["subscriptions"], totals["foldings"]) == (0, 0)


def _microseconds(text):
    return round(datetime.fromisoformat(text).timestamp() * 1e6)


if __name__ == "__main__":
    from tests.chaos.running import main

    main(TotalsTrial)
