"""`latest_by` and `min_interval` before a link. The oracle is the last that was published."""

import random
from dataclasses import replace

import pytest

import contrada
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.covering.reserved import KEY, TO
from contrada.operations.reports.explanation import describe_explanation
from contrada.operations.reports.routes import describe_routes
from contrada.protocol import frames
from contrada.protocol.frames import Conflation
from contrada.protocol.priorities import NORMAL
from contrada.router.core import inputs
from contrada.router.core.sessions.tagging import MAX_TERMS
from contrada.router.core.tuning import DEFAULT_TUNING
from tests.chaos import run_trial
from tests.chaos.conflation import ConflationTrial
from tests.network import Network, Publisher, Subscriber, chain

EACH_MINUTE, LATEST = Conflation(["k"], 60.0), Conflation(["k"], 0.0)


class Fleet(Publisher):
    """It remembers the last event of each key, and when each event was published."""

    def __init__(self, network, broker="a"):
        super().__init__(network, broker)
        self.last, self.times = {}, []

    def report(self, keys, pause=0.0, size=500, marks=None, **attributes):
        for key in keys:
            n = self.last[key] = len(self.times)
            self.times.append(self.network.seconds)
            self.session.publish({"n": n, "k": key, **attributes}, bytes(size), NORMAL, marks)
            self.network.advance(pause)


class Table(Subscriber):
    def __init__(self, *arguments, conflation=EACH_MINUTE, **terms):
        super().__init__(*arguments, conflation=conflation, **terms)
        self._rows = {}

    @property
    def rows(self):
        for event in self.network.read(self.session, self.inbox):
            assert event["n"] > self._rows.get(event["k"], -1)
            self._rows[event["k"]] = event["n"]
        return self._rows


def rounds(count, keys=10):
    return [*range(keys)] * count


def sent(network, sender="a", receiver="b"):
    return network.link(sender, receiver)["events_sent"]


def test_a_link_carries_about_one_event_a_key_and_interval():
    network = chain("a", "b", "c")
    table, fleet = Table(network, "c"), Fleet(network)
    fleet.report(rounds(1), 0.2)
    assert table.rows == fleet.last
    for minute in range(3):
        before = sent(network), sent(network, "b", "c")
        fleet.report(rounds(30), 0.2)
        # Each minute's values are fresh, and not those of the minute before.
        assert all(network.seconds - fleet.times[n] < 5 for n in table.rows.values())
        assert not table.inbox.pending_origins
        if minute:
            assert (sent(network), sent(network, "b", "c")) == (before[0] + 10, before[1] + 10)
    network.advance(60)
    assert (table.rows, table.gaps) == (fleet.last, [])
    assert sent(network) < 70
    spared = network.link("a", "b")["bytes_spared_by_conflation"]
    assert spared / (len(fleet.times) - sent(network)) == pytest.approx(520, abs=20)
    assert network.link("a", "b")["bytes_spared_by_filters"] == 0


def test_a_new_or_quiet_key_is_not_held_at_the_origin():
    network = chain("a", "b")
    table, fleet = Table(network, "b"), Fleet(network)
    fleet.report(["quiet", *rounds(10)], 0.1)
    for pause, key in [(20, "new"), (40, "quiet")]:
        fleet.report(rounds(2), pause / 20)
        fleet.report([key])
        assert table.rows[key] == fleet.last[key]
    assert sent(network) < 80


def test_keys_that_keep_coming_do_not_take_the_others_with_them():
    network = chain("a", "b")
    table, fleet = Table(network, "b"), Fleet(network)
    for new in range(100, 130):
        fleet.report([*rounds(1), new], 0.1)
        assert table.rows[new] == fleet.last[new]
    network.advance(120)
    assert table.rows == fleet.last
    assert sent(network) < 30 + 2 * 10 + 5


def test_a_key_that_went_ahead_is_not_repeated_and_hides_nothing():
    network = Network([("a", "b"), ("a", "c")])
    table, fleet = withheld(network)
    fleet.report(["new"])
    assert table.rows["new"] == fleet.last["new"]
    network.crash("b")
    network.roam(table.session, "c")
    network.advance(0.1)
    assert (table.rows, table.gaps) == (fleet.last, [])


def test_a_new_key_at_two_origins_is_not_sent_twice_in_an_interval():
    network = Network([("a", "b"), ("c", "b")])
    table, fleet = withheld(network)
    (other := Fleet(network, "c")).times += fleet.times * 2
    other.report(rounds(5), 0.1)
    fleet.report(["new"])
    assert table.rows["new"] == fleet.last["new"]
    other.report(["new"], 1)
    assert table.rows["new"] == fleet.last["new"]
    network.advance(120)
    assert table.rows == other.last


@pytest.mark.parametrize("conflation", [EACH_MINUTE, LATEST])
@pytest.mark.parametrize("has_disk", [False, True])
def test_catching_up_costs_one_event_a_key(conflation, has_disk, tmp_path):
    tuning = replace(DEFAULT_TUNING, tail_size=100_000)
    network = chain("a", "b", "c", disks={"a": tmp_path} if has_disk else {}, tuning=tuning)
    table, fleet = Table(network, "c", "hot", conflation=conflation), Fleet(network)
    fleet.report(["first"], hot=True)
    network.sever("a", "b")
    fleet.report(rounds(15), size=20_000, hot=True)
    expected, before = dict(fleet.last), sent(network)
    # Neither of these is for this reader, so neither may replace what is.
    fleet.report(rounds(1), hot=False)
    fleet.report([0], marks={TO: "somebody"}, hot=True)
    network.heal("a", "b")
    assert (table.rows, table.gaps, sent(network) - before) == (expected, [], 11)
    assert network.link("b", "c")["bytes_spared_by_conflation"] > 140 * 20_000


def test_a_link_that_carries_the_events_anyway_carries_no_more():
    network = chain("a", "b")
    everything, table, fleet = Subscriber(network, "b"), Table(network, "b"), Fleet(network)
    fleet.report(rounds(20), 1)
    network.advance(60)
    assert (everything.received, table.rows) == (list(range(200)), fleet.last)
    assert sent(network) == 200
    network.leave(everything.session)
    fleet.report(rounds(20), 0.1)
    assert sent(network) < 240


@pytest.mark.parametrize(
    "keys", [rounds(150, keys=2), range(300)], ids=["few keys", "ever new keys"]
)
def test_nor_much_more_if_the_next_link_does_not(keys):
    network = chain("a", "b", "c")
    table = Table(network, "c", conflation=Conflation(["k"], 5.0))
    everything, fleet = Subscriber(network, "b"), Fleet(network)
    fleet.report(keys, 0.1)
    network.advance(120)
    assert (everything.received, table.rows) == (list(range(300)), fleet.last)
    assert sent(network) < 1.25 * 300
    assert sent(network, "b", "c") <= max(30, len(fleet.last))


def test_equal_subscriptions_share_the_bytes_whenever_they_began():
    network = chain("a", "b")
    tables, fleet = [], Fleet(network)
    for _ in range(4):
        tables.append(Table(network, "b"))
        fleet.report(rounds(1), 1)
        assert tables[-1].rows == fleet.last
    fleet.report(rounds(18), 1)
    before = sent(network)
    fleet.report(rounds(12), 1)
    assert sent(network) - before == 20
    network.advance(120)
    assert [each.rows for each in tables] == [fleet.last] * 4


def test_each_gets_the_newest_that_its_own_filter_matches():
    network, rng = chain("a", "b"), random.Random(0)
    limits = range(MAX_TERMS + 2)
    tables = [Table(network, "b", f"SELECT k, n WHERE x <= {each}") for each in limits]
    fleet, log = Fleet(network), []
    for key in rounds(12, keys=3):
        log.append((key, x := rng.choice(limits)))
        fleet.report([key], 1, x=x, text="words " * 100)
    network.advance(120)
    for limit, table in zip(limits, tables, strict=True):
        assert table.rows == {key: n for n, (key, x) in enumerate(log) if x <= limit}


def test_a_slow_interval_is_kept_beside_faster_readers_of_other_events():
    network = chain("a", "b")
    slow = Table(network, "b", "k < 10")
    live = Table(network, "b", "k = 10", conflation=LATEST)
    fast = Table(network, "b", "k = 11", conflation=Conflation(["k"], 1.0))
    fleet = Fleet(network)
    for _ in range(20):
        fleet.report([*rounds(2), 11, 10], 0.1)
        assert (live.rows, fast.rows) == ({10: fleet.last[10]}, {11: fleet.last[11]})
    network.advance(120)
    assert slow.rows == {key: fleet.last[key] for key in range(10)}
    assert sent(network) < 130


def test_latest_by_stays_live_until_the_link_is_busy():
    network = chain("a", "b")
    table, fleet = Table(network, "b", conflation=LATEST), Fleet(network)
    fleet.report(rounds(3), size=20_000)
    assert (table.rows, len(network.crossed("a", "b", frames.Interrupt))) == (fleet.last, 0)
    assert (sent(network), network.link("a", "b")["events_replayed"]) == (30, 0)
    network.wire("a", "b").paused = True
    fleet.report(rounds(30), size=20_000)
    assert network.link("a", "b")["queued_bytes"] < 100_000
    network.release("a", "b")
    network.advance(0.1)
    assert (table.rows, table.gaps) == (fleet.last, [])
    assert (before := sent(network)) < 30 + 70
    fleet.report(rounds(1))
    assert (table.rows, sent(network) - before) == (fleet.last, 10)


def withheld(network, broker="b", *filters, **terms):
    """A table, and a fleet whose newest values wait at their origin."""
    table, fleet = Table(network, broker, *filters, **terms), Fleet(network)
    fleet.report(rounds(10), 0.1)
    assert sent(network) < 40
    return table, fleet


def test_what_waits_at_the_origin_survives_the_loss_of_the_readers_broker():
    network = Network([("a", "b"), ("a", "c")])
    table, fleet = withheld(network)
    network.advance(10)
    network.crash("b")
    network.roam(table.session, "c")
    network.advance(0.1)
    assert (table.rows, table.gaps) == (fleet.last, [])


def test_an_origin_that_stops_sends_it_first():
    network = chain("a", "b")
    table, fleet = withheld(network)
    network.give("a", inputs.Drain())
    network.advance(2)
    network.crash("a")
    network.advance(120)
    assert table.rows == fleet.last


def test_an_origin_that_loses_it_is_a_gap():
    network = chain("a", "b")
    table, _ = withheld(network)
    network.restart("a")
    network.advance(3)
    assert [reason for *_, reason in table.gaps] == ["restarted"]


@pytest.mark.parametrize("is_cut", [False, True])
def test_nothing_crosses_for_a_subscription_that_has_closed(is_cut):
    network = chain("a", "b")
    Subscriber(network, "b", "other")
    table, fleet = withheld(network)
    if is_cut:
        network.sever("a", "b")
    network.leave(table.session)
    if is_cut:
        network.heal("a", "b")
    network.settle()
    before = sent(network)
    fleet.report([*rounds(1), "new"], 10)
    assert sent(network) == before


@pytest.mark.parametrize("seed", range(2))
def test_the_timing_of_min_interval_holds_for_any_traffic(seed):
    rng, interval, tick = random.Random(seed), 2.0, 0.05
    network = Network([("a", "b"), ("b", "c"), ("d", "c")])
    subscriber = Subscriber(network, "c", conflation=Conflation(["k"], interval))
    publishers = [Publisher(network, name) for name in "adc"]
    weights = [rng.choice([0.02, 0.1, 1, 5]) for _ in range(20)]
    unsent, sent_at = {}, {}
    for n in range(400):
        [key], now = rng.choices(range(20), weights), network.seconds
        has_waiting = any(each == key for each, _ in unsent.values())
        is_quiet = not has_waiting and sent_at.get(key, -99) < now - interval - tick
        unsent[n] = key, now
        publishers[key % 3].publish(n, k=key, size=500)
        network.advance(tick)
        for event in network.read(subscriber.session, subscriber.inbox):
            sent_at[event["k"]] = now
            unsent = {m: x for m, x in unsent.items() if m > event["n"] or x[0] != event["k"]}
        assert not (is_quiet and n in unsent)
        assert all(now - at <= 2 * interval for _, at in unsent.values())
    assert network.link("b", "c")["bytes_spared_by_conflation"]


def test_an_update_applies_to_what_waits():
    network = chain("a", "b")
    table, fleet = withheld(network, "b", "k < 10")
    table.session.update(table.inbox, ["k > 4"])
    network.settle()
    fleet.report([10])
    assert table.rows[10] == fleet.last[10]
    network.advance(120)
    assert all(table.rows[key] == fleet.last[key] for key in range(5, 11))


def test_a_key_that_comes_and_goes_costs_one_value_and_one_removal():
    network = chain("a", "b")
    session, fleet = network.client("b"), Fleet(network)
    spec = SubscriptionSpec(current=True, removals=True, conflation=LATEST)
    inbox, _ = session.subscribe(["hot"], spec, network.now)
    fleet.report([0], marks={KEY: "truck"}, hot=True)
    assert [event.removed for event in network.read(session, inbox)] == [False]
    network.sever("a", "b")
    for hot in [False, True] * 20 + [False]:
        fleet.report([0], marks={KEY: "truck"}, hot=hot)
    before = sent(network)
    network.heal("a", "b")
    assert network.read(session, inbox)[-1].removed
    assert sent(network) - before == 2


@pytest.mark.parametrize("interval", [1e-300, 1e308])
def test_any_interval_from_a_foreign_client_harms_no_link(interval):
    network = chain("a", "b")
    table, fleet = Table(network, "b", conflation=Conflation(["k"], interval)), Fleet(network)
    fleet.report([*rounds(3), "new"], 0.1)
    assert table.rows["new"] == fleet.last["new"]
    assert not network.status("a")["counters"]["protocol_errors"]


def test_storms():
    assert sum(run_trial(seed, ConflationTrial)["bytes spared by conflation"] for seed in range(2))


def test_explain_and_routes_say_so_and_quenching_knows_the_demand():
    with (
        contrada.testing.cluster("a", "b") as brokers,
        contrada.connect_sync(brokers.url("a")) as writer,
        contrada.connect_sync(brokers.url("b")) as reader,
    ):
        advertisement = writer.advertise(quench=True)
        reader.subscribe("x > 1", latest_by="k", min_interval=60)
        reader.subscribe("x > 5")
        assert [advertisement.wanted({"x": x}) for x in (0, 3)] == [False, True]
        hops = [writer.explain({"x": x})["hops"][0]["conflated"] for x in (0, 3, 7)]
        assert hops == [False, True, False]
        assert "replaces it at the origin" in describe_explanation(writer.explain({"x": 3}))
        assert "x > 1  (conflated at the origin)" in describe_routes(writer.routes())
        with pytest.raises(contrada.RefusedError, match="for brokers"):
            reader.subscribe('"$contrada_paced" IS NULL')
