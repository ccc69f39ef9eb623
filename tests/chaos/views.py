"""The storm of features, with live views and with subscribers that keep tables from removals.

The oracle works out each key's value from what was published and what each log took in.
"""

from dataclasses import dataclass, field

from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.covering.query import Query
from contrada.protocol.frames import Conflation
from tests.chaos.features import FeatureTrial
from tests.chaos.record import newest
from tests.chaos.trial import text_of


@dataclass(eq=False)
class Table:
    """What an application makes of a view's changes, or of a subscription's events."""

    node: object
    values: range
    view: object = None
    changes: object = None
    inbox: object = None
    rows: dict = field(default_factory=dict)

    def read(self, now):
        subscribing = self.node.session.subscribing
        while events := (
            self.changes.take(5) if self.view else subscribing.read(self.inbox, True, now)
        ):
            for event in events:
                if event.removed:
                    assert (dict(event), event.payload) == ({}, None)
                    assert not self.view or event.retain_key in self.rows
                    self.rows.pop(event.retain_key, None)
                elif event.retain_key:
                    self.rows[event.retain_key] = event["n"]
        self.node.wake_writer()


class ViewTrial(FeatureTrial):
    def __init__(self, seed, tuning):
        super().__init__(seed, tuning)
        self.tables = []
        self.changes += [self.open_view, self.open_table, self.update_view, self.read_tables]

    def begin(self):
        super().begin()
        self.open_view()
        self.open_table()

    def open_view(self):
        table = Table(home := self.rng.choice(self.homes), self.some_values())
        table.view = home.session.view(Query(text_of(table.values)), home.now)
        table.changes = table.view.follow()
        self.tables.append(table)
        home.wake_writer()

    def open_table(self):
        table = Table(home := self.rng.choice(self.homes), self.some_values())
        conflation = self.rng.choice([None, None, Conflation(["k"], 0.0), Conflation(["k"], 0.5)])
        spec = SubscriptionSpec(current=True, removals=True, conflation=conflation)
        table.inbox, _ = home.session.subscribe([text_of(table.values)], spec, home.now)
        self.tables.append(table)
        home.wake_writer()

    def update_view(self):
        if views := [each for each in self.tables if each.view]:
            table = self.rng.choice(views)
            table.values = self.some_values()
            table.view.update(Query(text_of(table.values)), table.node.now)
            assert all(event["x"] in table.values for event in table.view.rows.values())
            table.node.wake_writer()

    def read_tables(self):
        for table in self.tables:
            table.read(self.clock.now)

    def on_change(self, key):
        super().on_change(key)
        # As other readers do. A slow one is paused again and again, which a tiny window drags out.
        for table in self.tables if self.is_calm else ():
            if table.inbox is key:
                table.read(self.clock.now)

    def crash_client(self):
        super().crash_client()
        self.tables = [each for each in self.tables if each.node in self.homes]
        if not self.tables:
            self.open_view()

    def trouble(self):
        self.read_tables()
        for table in self.tables:
            inbox = table.view.inbox if table.view else table.inbox
            is_reloading = table.view and not table.view.has_caught_up
            if is_reloading or not inbox.is_served or inbox.pending_origins:
                return "a table is not complete"
        return super().trouble()

    def check(self):
        # Origins compare their keys once the tree has stood for a heartbeat or two.
        self.clock.run_to(self.clock.now + 6)
        self.heal()
        loads = [table.view.inbox for table in self.tables if table.view]
        self.clock.run_to(self.clock.now + 3)
        assert loads == [table.view.inbox for table in self.tables if table.view], "a view reloaded"
        self.heal()
        # This comes first, as a new subscription would have the origins compare them anyway.
        for table in self.tables:
            self.check_table(table)
            if table.view:
                table.node.session.close_view(table.view)
            else:
                table.node.session.subscribing.unsubscribe(table.inbox, cleanly=True)
            table.node.wake_writer()
        self.tables = []
        super().check()

    def check_table(self, table):
        if table.view:
            assert table.view.has_caught_up
            assert table.rows == {key: event["n"] for key, event in table.view.rows.items()}
        elif table.inbox.gaps or self.has_resent_value:
            return
        for key in {write.key for write in self.writes if write.retains}:
            allowed = {
                write.n if write and write.x in table.values else None
                for write in self.possible_values(key)
            }
            row, kind = table.rows.get(key), "view" if table.view else "table"
            assert row in allowed, f"a {kind} of {table.values} has {key} = {row}, not {allowed}"
            self.notes[f"{kind} rows checked"] += 1

    @property
    def has_resent_value(self):
        """A copy may outdate a later value that is not sent again. Only a view then goes back."""
        return any(
            first.version < other.version < last.version
            for write in self.writes
            if write.retains and len(write.copies) > 1
            for first, last in [(min(write.copies, key=lambda c: c.version), newest([write]))]
            for rival in self.writes
            if rival.key == write.key and (rival.is_brief or rival.abandoned)
            for other in rival.copies
        )

    def possible_values(self, key):
        """The newest. If its log was lost, the values that it outdated may have heard so or not."""
        copies = [c for write in self.writes if write.key == key for c in write.copies]
        for copy in sorted(copies, key=lambda each: each.version, reverse=True):
            if copy.place.log.destroyed_at <= self.clock.now:
                yield None
                # If they have, its origin's next log may have started from an earlier time.
                later = (c for c in copies if c.origin == copy.origin)
                if survivors := [c for c in later if c.place.log.destroyed_at > self.clock.now]:
                    yield max(survivors, key=lambda each: each.version).write
                continue
            if copy.write.is_brief:
                yield None
            if not copy.write.is_brief or self.losses.set_back_while_down(copy.origin):
                yield copy.write
            return
        yield None
