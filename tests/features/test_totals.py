"""Totals: the rows that a subscriber gets, what crosses a link for them, and after faults."""

import math
import random
import sqlite3
from dataclasses import replace
from datetime import datetime, timedelta
from fractions import Fraction

import pytest

import contrada
import contrada.testing
from contrada import FilterError, Query
from contrada.covering.reserved import EXPIRES
from contrada.protocol import wire
from contrada.protocol.compression import spans
from contrada.protocol.frames import Deliver, Events, Fold, Folded, Page
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import MIB, Retention
from contrada.protocol.priorities import HIGH, LOW
from contrada.router.core.inputs import Reload
from tests.chaos.running import attempt
from tests.chaos.totals import TotalsTrial
from tests.features.test_quenching_races import Quencher
from tests.network import Network, Publisher, Subscriber, chain
from tests.processes import PATIENCE_SECONDS

START = 1_800_000_000
"""The wall clock of a test network, at first."""
COUNT = "SELECT COUNT(*) AS n EVERY 10s"


class Totals(Subscriber):
    def rows(self):
        """Those since the last call, each with the second at which its window starts."""
        rows = [each.to_dict() for each in self.network.read(self.session, self.inbox)]
        for row in rows:
            del row["window_end"]
            row["at"] = datetime.fromisoformat(row.pop("window_start")).timestamp() - START
        return rows

    def counts(self):
        return [(row["at"], row["n"], row["complete"]) for row in self.rows()]


def run_to(network, seconds):
    network.advance(seconds - network.seconds)


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        (
            "select site,avg(c) as mean, count( * ) where c>:x group by site every 60 seconds",
            "SELECT site, AVG(c) AS mean, COUNT(*) WHERE c > 1 GROUP BY site EVERY 1m",
        ),
        ('SELECT max(a.b) AS "a b" EVERY 1h30m', 'SELECT MAX(a.b) AS "a b" EVERY 90m'),
        ("SELECT count WHERE every GROUP BY count EVERY .5s", None),
        ("SELECT group, LAST(as) WHERE group = 1 GROUP BY group, by EVERY 1d", None),
    ],
)
def test_a_query_has_one_text(text, canonical):
    canonical = canonical or text.replace(".5s", "500ms")
    assert str(Query(text, params={"x": 1})) == canonical == str(Query(canonical))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SELECT AVG(a)", "expected `EVERY`"),
        ("SELECT a GROUP BY a", "expected `EVERY`"),
        ("SELECT a, COUNT(*) EVERY 1m", r"GROUP BY a, or .* LAST\(a\)"),
        ("SELECT SUM(*) EVERY 1m", "takes one attribute"),
        ("SELECT SUM(a + 1) EVERY 1m", "takes one attribute"),
        ("SELECT MEDIAN(a) EVERY 1m", "the totals are COUNT"),
        ("SELECT * EVERY 1m", "cannot select"),
        ("SELECT a AS b", "AS is only for"),
        ("SELECT COUNT(*) AS complete EVERY 1m", "`complete` is taken"),
        ("SELECT p.a, COUNT(*) AS p GROUP BY p.a EVERY 1m", "`p` is taken"),
        ("SELECT LAST($contrada_mqtt) EVERY 1m", "reserved names"),
        ("SELECT COUNT(*) EVERY 1M", "not the length of a window"),
        ("SELECT COUNT(*) EVERY 10ms", "at least 100"),
        ("SELECT COUNT(*) EVERY 1m WHERE a = 1", "the query ends with"),
        (f"SELECT {', '.join(f'SUM(a{n})' for n in range(65))} EVERY 1m", "at most 64"),
    ],
)
def test_a_bad_query_is_explained(text, words):
    with pytest.raises(FilterError, match=f"(?s){words}"):
        Query(text)


def test_every_query_gives_the_rows_that_sqlite_does():
    rng, network, oracle = random.Random(1), chain("a", "b", "c"), sqlite3.connect(":memory:")
    oracle.execute("CREATE TABLE events (n, at, site, x, y, mixed)")
    columns = (
        "COUNT(*) AS a, COUNT(x) AS b, SUM(x) AS c, AVG(y) AS d, MIN(mixed) AS e, MAX(mixed) AS f"
    )
    queries = [(where, groups) for where in ("TRUE", "x > 3") for groups in ("", "site", "site, x")]
    readers = [
        Totals(
            network,
            rng.choice("abc"),
            f"SELECT {groups and f'{groups},'} {columns} WHERE {where} "
            f"{groups and f'GROUP BY {groups}'} EVERY 2s",
        )
        for where, groups in queries
    ]
    writers = [Publisher(network, name).session for name in "abc"]
    for n in range(300):
        event = {
            "site": rng.choice(["east", "west", 3, None]),
            "x": rng.choice([*range(8), None]),
            "y": rng.choice([rng.randint(-99, 99) / 4, None]),
            "mixed": rng.choice([rng.randint(0, 9), rng.random(), rng.choice("abc"), None]),
        }
        oracle.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)",
            [n, network.seconds // 2 * 2, *event.values()],
        )
        rng.choice(writers).publish(event, None, rng.choice([LOW, HIGH, 1, 1]))
        network.advance(rng.choice([0, 0, 0.0731]))
    network.advance(2.1)
    for reader, (where, groups) in zip(readers, queries, strict=True):
        keys = ", ".join(filter(None, ["at", groups]))
        cursor = oracle.execute(
            f"SELECT {keys}, {columns}, TRUE AS complete FROM events WHERE {where} "
            f"GROUP BY {keys} ORDER BY {keys}"
        )
        names = [each[0] for each in cursor.description]
        expected = [{k: v for k, v in zip(names, r, strict=True) if v is not None} for r in cursor]
        assert reader.rows() == expected
        assert len(expected) > 3
    assert not [frame for *_, frame in network.sent if isinstance(frame, Events | Page)]


@pytest.mark.parametrize(
    ("values", "total", "mean"),
    [
        ([1e16, 1, -1e16, 0.1, 0.2], float(1 + Fraction(0.1) + Fraction(0.2)), 0.26),
        ([2**63, 2**63 - 1, "text", True, [1]], 2**64 - 1, 2.0**63),
        ([2**63, 2**63], 2.0**64, 2.0**63),
        ([1e308, 1e308], math.inf, 1e308),
        ([math.inf, 1], math.inf, math.inf),
        ([math.inf, -math.inf], None, None),
        ([-5e-324, -5e-324], -1e-323, -5e-324),
        (["text"], None, None),
    ],
)
def test_sums_are_exact_whichever_origin_has_which_number(values, total, mean):
    network = chain("a", "b")
    reader = Totals(network, "b", "SELECT SUM(x), AVG(x) EVERY 1s")
    for at, x in enumerate(values):
        Publisher(network, "ab"[at % 2]).publish(0, x=x)
    network.advance(1.1)
    [row] = reader.rows()
    assert (repr(row.get("sum_x")), row.get("avg_x")) == (repr(total), mean)


def test_last_is_the_latest_of_any_origin_and_groups_may_be_any_value():
    network = chain("a", "b")
    reader = Totals(network, "b", "SELECT k.id, LAST(v.x) GROUP BY k.id EVERY 1s")
    for broker, key, x in [
        ("b", 1, "old"),
        ("a", 1.0, [2]),
        ("b", 1, None),
        ("a", True, 3),
        ("a", {"m": [1]}, 4),
    ]:
        Publisher(network, broker).publish(0, k={"id": key}, v={"x": x})
        network.advance(0.01)
    network.advance(1)
    found = [(row["k"]["id"], row["last_v_x"]) for row in reader.rows()]
    assert found == [(True, 3), (1, [2]), ({"m": [1]}, 4)]


def test_the_first_window_is_whole_and_counts_events_that_have_expired():
    network = chain("a", "b")
    writer = Publisher(network, "a")
    writer.session.publish({}, None, 1, {EXPIRES: microseconds(network.now.wall + 1)})
    run_to(network, 12)
    writer.session.publish({}, None, 1, {EXPIRES: microseconds(network.now.wall + 1)})
    run_to(network, 15)
    fresh, replay = Totals(network, "b", COUNT), Totals(network, "b", COUNT, replay_seconds=6)
    network.advance(0.1)
    assert (fresh.counts(), replay.counts()) == ([], [(0, 1, True)])
    assert not fresh.inbox.pending_origins | replay.inbox.pending_origins
    writer.publish(1)
    run_to(network, 20.1)
    assert fresh.counts() == replay.counts() == [(10, 2, True)]


def test_equal_queries_share_the_work_and_the_bytes():
    network = Network([("site", "hub"), ("hub", "x"), ("hub", "y")])
    readers = []
    for broker in ("hub", "x", "x", "y"):
        readers.append(Totals(network, broker, COUNT))
        network.advance(1)
    run_to(network, 10.5)
    network.sent.clear()
    Publisher(network, "site").publish(*range(7))
    run_to(network, 20.5)
    assert [each.counts() for each in readers] == [[(10, 7, True)]] * 4
    assert (
        len(network.crossed("hub", "site", Fold))
        == len(network.crossed("site", "hub", Folded))
        == 1
    )
    assert network.status("site")["totals"]["events_folded"] == 7
    for reader in readers:
        reader.session.subscribing.unsubscribe(reader.inbox, cleanly=True)
    network.settle()
    assert [network.status(name)["totals"]["foldings"] for name in network.routers] == [0] * 4


def test_a_row_comes_incomplete_while_an_origin_is_away_and_then_whole():
    network = chain("a", "b")
    reader, near = Totals(network, "b", COUNT), Publisher(network, "b")
    network.sever("a", "b")
    # It takes its first event ever while it is cut off.
    Publisher(network, "a").publish(1, 2)
    near.publish(3)
    run_to(network, 13)
    assert (reader.counts(), reader.inbox.pending_origins) == ([(0, 1, False)], {"test/a"})
    near.publish(4)
    run_to(network, 20.1)
    assert reader.counts() == [(10, 1, False)]
    network.roam(reader.session, "b")
    run_to(network, 25)
    network.heal("a", "b")
    network.advance(1)
    assert reader.counts() == [(0, 3, True), (10, 1, True)]
    assert (reader.gaps, reader.inbox.pending_origins) == ([], set())


@pytest.mark.parametrize("moves", [False, True], ids=["stays", "moves"])
@pytest.mark.parametrize(("first", "second"), ["ab", "ba"])
@pytest.mark.parametrize("resent_at", [5, 35])
def test_an_event_that_two_origins_logged_counts_once(first, second, resent_at, moves):
    network = chain("a", "b", "c")
    reader, writer = Totals(network, "c", "SELECT SUM(n) AS n EVERY 10s"), Publisher(network, first)
    writer.publish(1)
    network.wire(first, writer.name).paused = True
    writer.publish(10, 100)
    network.disconnect(writer.session)
    run_to(network, resent_at)
    if moves:
        network.roam(reader.session, "a")
    network.roam(writer.session, second)
    writer.publish(1000)
    run_to(network, 41)
    assert sum(network.status(name)["events_published"] for name in "ab") == 6
    assert reader.counts() == (
        [(0, 1111, True)] if resent_at < 10 else [(0, 111, True), (30, 1000, True)]
    )


def test_a_long_window_is_folded_before_its_events_leave_the_log():
    network = chain("a", "b", retention=Retention(5.0, MIB))
    reader, writer = Totals(network, "b", "SELECT COUNT(*) AS n EVERY 5m"), Publisher(network, "a")
    for _ in range(10):
        writer.publish(1)
        network.advance(30.01)
    assert (reader.counts(), reader.gaps) == ([(0, 10, True)], [])
    assert len(network.crossed("a", "b", Folded)) == 6


def test_a_window_that_lost_events_is_incomplete_and_the_next_is_not():
    network = chain("a", "b")
    reader, near = Totals(network, "b", COUNT), Publisher(network, "b")
    Publisher(network, "a").publish(1)
    near.publish(2)
    network.restart("a")
    run_to(network, 11)
    near.publish(3)
    run_to(network, 21)
    assert reader.counts() == [(0, 1, False), (10, 1, True)]
    assert reader.gaps == [("test/a", 0, None, "restarted")]


def test_an_event_for_a_window_that_has_closed_is_a_gap(tmp_path):
    network = chain("a", "b", disks={"a": tmp_path})
    reader = Totals(network, "b", COUNT)
    run_to(network, 11)
    network.skews["a"] = -5
    network.restart("a")
    Publisher(network, "a").publish(1)
    run_to(network, 26)
    assert (reader.counts(), reader.gaps) == ([], [("test/a", 0, 1, "late")])


def test_a_broker_that_is_removed_is_waited_for_no_longer():
    network = chain("a", "b")
    reader, near = Totals(network, "b", COUNT), Publisher(network, "b")
    Publisher(network, "a").publish(1)
    network.crash("a")
    alone = replace(network.cluster, brokers={"b": network.cluster.brokers["b"]}, links=())
    network.give("b", Reload(alone))
    near.publish(2)
    run_to(network, 11)
    near.publish(3)
    run_to(network, 21)
    assert reader.counts() == [(0, 1, False), (10, 1, True)]
    assert (reader.gaps, reader.inbox.pending_origins) == ([("test/a", 0, None, "gone")], set())


def test_a_quenching_publisher_sends_what_totals_count_and_what_it_quenched_before_is_a_gap():
    network = chain("a", "b")
    writer = Quencher(network, "a")
    network.advance(1)
    writer.publish(1)
    reader = Totals(network, "b", "SELECT COUNT(*) AS n WHERE n > 0 EVERY 10s")
    writer.publish(2)
    run_to(network, 11)
    writer.publish(0, 3)
    run_to(network, 21)
    assert writer.session.publishing.quenched == 2
    assert reader.counts() == [(0, 1, False), (10, 1, True)]
    assert [reason for *_, reason in reader.gaps] == ["quenched"]


def test_too_many_groups_end_that_subscription_with_the_reason(monkeypatch):
    monkeypatch.setattr("contrada.router.core.features.totals.groups.MAX_GROUPS", 1500)
    network = chain("a", "b")
    wide, narrow = (
        Totals(network, "b", "SELECT k GROUP BY k EVERY 10s"),
        Totals(network, "b", COUNT),
    )
    writer = Publisher(network, "a")
    for k in range(1501):
        writer.session.publish({"k": k}, None)
    run_to(network, 10.1)
    assert narrow.counts() == [(0, 1501, True)]
    with pytest.raises(contrada.RefusedError, match="over the limit of 1,500 groups: group by"):
        wide.rows()


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("LAST(x)", ["\N{GRINNING FACE}" * 100]),
        ("MAX(x)", ["\N{GRINNING FACE}" * 100]),
        ("LAST(x)", [["\N{GRINNING FACE}" * 100]]),
        ("SUM(x)", [1e300, 1e-300]),
        ("x", ["a" * 400]),
    ],
    ids=["last", "max", "list", "sum", "group"],
)
def test_the_limit_of_a_window_counts_the_bytes_that_would_travel(monkeypatch, column, values):
    # An answer that was over the size of a frame would cut its link, each time that it was asked.
    monkeypatch.setattr("contrada.router.core.features.totals.groups.MAX_WINDOW_SIZE", 2000)
    network = chain("a", "b")
    columns = ", ".join(f"{column} AS c{n}" for n in range(10))
    reader = Totals(network, "b", f"SELECT {columns} {'GROUP BY x' * (column == 'x')} EVERY 1s")
    writer = Publisher(network, "a")
    for value in values:
        writer.publish(0, x=value)
    network.advance(1.1)
    with pytest.raises(contrada.RefusedError, match="a window is over the limit"):
        reader.rows()


def test_the_windows_before_one_that_is_too_large_still_come_in_a_replay(monkeypatch):
    monkeypatch.setattr("contrada.router.core.features.totals.groups.MAX_GROUPS", 2)
    network = chain("a", "b")
    Publisher(network, "a").publish(1)
    run_to(network, 11)
    Publisher(network, "a").publish(2, 3, 4)
    run_to(network, 21)
    reader = Totals(network, "b", "SELECT n GROUP BY n EVERY 10s", replay_seconds=20)
    network.advance(1)
    assert reader.session.subscribing.read(reader.inbox, True, 0)[0]["n"] == 1
    with pytest.raises(contrada.RefusedError, match="over the limit of 2 groups"):
        reader.rows()


def test_rows_mix_publishers_and_so_are_never_compressed():
    network = chain("a")
    reader = Totals(network, "a", COUNT)
    Publisher(network, "a").publish(1)
    run_to(network, 10.1)
    [rows] = network.crossed("a", reader.name, Deliver)
    assert [span.publisher for span in spans(rows, wire.encode(rows))] == [None]


def test_a_full_link_does_not_hold_rows_up_for_the_totals_of_low_events():
    assert attempt(2980, TotalsTrial)["totalled"] > 100


def test_the_storms_oracle_notices_an_event_that_is_counted_twice(monkeypatch, capsys):
    monkeypatch.setattr("contrada.router.core.features.totals.resends._overlap", lambda *_: ())
    assert any(attempt(seed, TotalsTrial)["failed"] for seed in range(10))
    assert "twice" in capsys.readouterr().out.replace("two complete", "twice")


def test_a_durable_subscription_goes_on_from_the_next_row_at_another_broker(brokers, tmp_path):
    query, state = "SELECT k, SUM(x) WHERE x > 0 GROUP BY k EVERY 200ms", tmp_path / "state"
    with contrada.connect_sync(brokers.url("a")) as writer:
        with contrada.connect_sync(brokers.url("c"), state_file=state) as reader:
            with reader.subscribe(query, durable="sums") as sums:
                with writer.transaction() as batch:
                    for k in "pqr":
                        batch.publish({"k": k, "x": 2})
                row = sums.get(timeout=PATIENCE_SECONDS)
            with pytest.raises(contrada.RefusedError, match="has been for totals"):
                reader.subscribe("x > 0", durable="sums")
        assert (row["k"], row["sum_x"], row["complete"], row.origin[-2:]) == ("p", 2, True, "/*")
        bounds = [datetime.fromisoformat(row[name]) for name in ("window_start", "window_end")]
        assert bounds == [row.published_at - timedelta(seconds=0.2), row.published_at]
        writer.publish({"k": "s", "x": 1})
    with (
        contrada.connect_sync(brokers.url("b"), state_file=state) as reader,
        reader.subscribe(query, durable="sums") as sums,
    ):
        assert [sums.get(timeout=PATIENCE_SECONDS)["k"] for _ in "qrs"] == list("qrs")
        sums.update("SELECT MAX(x) EVERY 100ms")
        reader.publish({"x": -4})
        assert any(sums.get(timeout=PATIENCE_SECONDS).get("max_x") == -4 for _ in range(3))
        for refused, words in [
            (lambda: sums.update("x > 0"), "has been for totals"),
            (lambda: reader.subscribe("x > 0").update(query), "has been for events"),
            (lambda: reader.subscribe(query, current=True), "count every event"),
            (lambda: reader.subscribe(query, latest_by="k"), "count every event"),
            (lambda: reader.subscribe_many([query, COUNT]), "must all select the same"),
            (lambda: reader.view(query), "cannot hold totals"),
        ]:
            with pytest.raises(contrada.Error, match=words):
                refused()


def test_totals_count_only_what_the_user_may_see():
    users = {
        "van": {"token": "van"},
        "guest": {"token": "guest", "subscribe": "SELECT id, pos.lat WHERE secret IS NULL"},
    }
    with (
        contrada.testing.cluster("a", "b", users=users) as brokers,
        contrada.connect_sync(brokers.url("a"), token="van") as van,
        contrada.connect_sync(brokers.url("b"), token="guest") as guest,
        guest.subscribe("SELECT COUNT(*), MAX(pos.lat) EVERY 100ms") as totals,
    ):
        with van.transaction() as batch:
            batch.publish({"pos": {"lat": 9}, "secret": True})
            batch.publish({"pos": {"lat": 1}})
        row = totals.get(timeout=PATIENCE_SECONDS)
        assert (row["count"], row["max_pos_lat"]) == (1, 1)
        for text in ("LAST(pos)", "COUNT(driver)", "COUNT(*) GROUP BY driver", "COUNT(*) WHERE a"):
            with pytest.raises(contrada.RefusedError, match=r"may see only id, pos\.lat"):
                guest.subscribe(f"SELECT {text} EVERY 1s")
    with pytest.raises(FilterError, match="cannot have totals"):
        contrada.testing.cluster("a", users={"u": {"token": "u", "subscribe": COUNT}}).__enter__()
