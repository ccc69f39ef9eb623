"""A storm whose publishers quench: an event that was held back is owed a gap.

python -m tests.chaos.quenching --seed 17
python -m tests.chaos.quenching --seeds 2000
"""

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import parse_shared
from contrada.protocol.aliases import publisher_alias
from contrada.protocol.priorities import NORMAL
from contrada.simulations.allowed_losses import Place
from tests.chaos.running import main
from tests.chaos.trial import VALUES, Trial, text_of


class QuenchTrial(Trial):
    command = "tests.chaos.quenching"

    def __init__(self, seed, tuning):
        super().__init__(seed, tuning)
        self.changes = [self.subscribe, self.subscribe, self.go_away]
        self.quenched = {}
        """For each such event: when, and the log of its publisher's broker."""

    def begin(self):
        super().begin()
        for writer in self.writers:
            writer.node.session.advertise(Advertisement(parse_shared(text_of(VALUES))), quench=True)

    def some_values(self):
        """Narrow, so that most values are wanted by nobody."""
        return range(low := self.rng.choice(VALUES), low + 1)

    def go_away(self):
        """A durable subscription is closed for a while."""
        reader = self.rng.choice(self.readers)
        if reader.terms.durable and reader.request.answered and not reader.inbox.end:
            reader.node.session.subscribing.unsubscribe(reader.inbox, cleanly=True)
            reader.node.wake_writer()
            reader.filters.append(reader.filters[-1])
            self.later(lambda: self.open(reader))

    def read(self, reader):
        if not reader.inbox.end:
            super().read(reader)

    def publish(self, writer=None):
        writer = writer or self.rng.choice(self.writers)
        session, x, number = writer.node.session, self.rng.choice(VALUES), len(self.events)
        lane, quenched = session.outbox.send_queues[NORMAL], session.publishing.quenched
        self.by_id[publisher_alias(lane.publisher), lane.published] = number
        self.note_event(writer, x)
        session.publish({"x": x, "n": number}, None)
        writer.node.wake_writer()
        if session.publishing.quenched > quenched:
            origin = session.welcome.broker, session.welcome.epoch
            self.quenched[number] = self.clock.now, self.losses.lives[origin]

    def on_logged(self, entry):
        if entry.is_notice:
            self.losses.note(entry)
        else:
            super().on_logged(entry)

    def on_change(self, key):
        for name, node in self.network.brokers.items():
            if node.router:
                self.losses.lives.setdefault((name, node.router.parts.context.epoch), node.log)
        super().on_change(key)

    def check(self):
        for index, reader in enumerate(self.readers):
            for number in reader.owed & self.quenched.keys():
                assert self.is_reported(number, reader), f"reader {index} missed {number} silently"
                self.notes["quenched though owed"] += 1
            reader.owed -= self.quenched.keys()
            reader.gaps = [each for each in reader.gaps if each.gap.reason != "quenched"]
        self.notes["quenched"] += len(self.quenched)
        self.check_deliveries()

    def is_reported(self, number, reader):
        """The notice may itself have expired, or been lost with its log."""
        at, log = self.quenched[number]
        gaps = [each for each in reader.gaps if each.gap.origin == f"chaos/{log.origin}"]
        if any(each.at >= min(at, log.destroyed_at) for each in gaps):
            return True
        # All that knew of the lease was destroyed before this reader began.
        if log.destroyed_at <= min(at, reader.opened_at):
            self.notes["unreportable"] += 1
            return True
        # For the other limits, it counts as an event that was logged at that time.
        place = Place(log, 10**6 + number)
        self.losses.batches[log, "normal"][place.sequence, place.sequence + 1] = at, 0
        return self.losses.is_excused(place, [], reader)


if __name__ == "__main__":
    main(QuenchTrial)
