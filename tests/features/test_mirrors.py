"""Mirrors: an acknowledged event outlives its broker's disk."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import contrada
from contrada.covering.reserved import KEY
from contrada.protocol.frames import Events, Progress, Pull, Pulled
from contrada.protocol.limits import DISK_RETENTION, HEARTBEAT_SECONDS, Retention
from contrada.router.core.inputs import Reload
from contrada.router.core.tuning import Tuning
from contrada.topology.model import Mirror
from tests.chaos.mirrors import MirrorTrial
from tests.chaos.running import attempt
from tests.features.test_totals import Totals
from tests.forking import forked
from tests.network import Network, Publisher, Subscriber
from tests.processes import PATIENCE_SECONDS, Brokers, wait_until


class Mirrored(Network):
    """The origin a, its neighbours m and n, and c, which is linked to all of them."""

    def __init__(self, folder, *mirrors, retention=DISK_RETENTION, **settings):
        links = [("a", "m"), ("a", "n"), ("a", "c"), ("m", "c"), ("n", "c")]
        disks = {name: folder / name for name in "amn"}
        mirrors = {"a": [Mirror(each) if isinstance(each, str) else each for each in mirrors]}
        super().__init__(links, disks=disks, retention=retention, mirrors=mirrors, **settings)
        self.folder = folder

    def destroy(self, name):
        self.crash(name)
        shutil.rmtree(self.folder / name)
        self.advance(0.1)

    def bring_back(self, *names):
        for name in names:
            self.start(name)
        self.advance(2 * HEARTBEAT_SECONDS + 1)

    def set_mirrors(self, *names, wait=True):
        changed = replace(self.cluster.brokers["a"], mirrors=tuple(Mirror(n, wait) for n in names))
        self.cluster = replace(self.cluster, brokers={**self.cluster.brokers, "a": changed})
        for name in self.routers:
            self.give(name, Reload(self.cluster))

    def damage_copy(self, name, is_torn=False):
        """Its second event, or else the file's header."""
        self.crash(name)
        file = self.folder / name / "mirrors" / "a" / "log.sqlite"
        with closing(sqlite3.connect(file, isolation_level=None)) as database:
            database.execute("UPDATE batches SET body = x'00' WHERE end = 2")
        if is_torn:
            file.write_bytes(file.read_bytes()[100:])
        self.bring_back(name)

    def history(self):
        """What a new subscription at c reads of the past, and whether it was told of a gap."""
        reader = Subscriber(self, "c", replay_seconds=self.seconds - 0.01)
        self.advance(0.1)
        return reader.received, bool(reader.gaps)

    def state(self):
        self.advance(0.01)
        reader = Subscriber(self, "c", current=True)
        self.advance(0.1)
        return reader.received


def retain(writer, **numbers):
    for key, n in numbers.items():
        writer.session.publish({"n": n}, None, 1, {KEY: key})
        writer.network.settle()


def test_an_event_goes_nowhere_and_is_not_acknowledged_until_a_mirror_has_synced_it(tmp_path):
    network = Mirrored(tmp_path, "m", "n", tuning=Tuning(tail_size=1))
    reader, writer = Subscriber(network, "c"), Publisher(network, "a")
    writer.publish(1)
    network.disks["m"].paused = network.disks["n"].paused = True
    writer.publish(2)
    assert (reader.received, writer.lane.held, network.history()) == ([1], 1, ([1], False))
    network.disks["n"].paused = False
    network.settle()
    assert (reader.received, writer.lane.held) == ([1, 2], 0)
    assert [each["events_behind"] for each in network.status("a")["mirrors"].values()] == [1, 0]


def test_a_mirror_whose_disk_is_full_is_not_shown_as_in_sync(tmp_path):
    def shown():
        facts = network.status("a")["mirrors"]["m"]
        return facts["state"], facts["events_behind"]

    network = Mirrored(tmp_path, "m")
    (writer := Publisher(network, "a")).publish(1)
    network.advance(10)
    network.disks["m"].failure = "the disk is full"
    writer.publish(2)
    network.advance(6)
    assert shown() == ("lagging", 1)
    network.disks["m"].failure = None
    network.advance(3)
    assert (shown(), writer.lane.held) == (("in sync", 0), 0)


def test_with_no_mirror_in_reach_publishers_buffer_or_move_and_the_status_says_why(tmp_path):
    network = Mirrored(tmp_path, "m")
    reader, stays, moves = Subscriber(network, "c"), *(Publisher(network, "a") for _ in "sm")
    moves.session.has_other_brokers = True
    retain(stays, k=1)
    network.crash("m")
    stays.publish(2)
    moves.publish(3)
    network.advance(2)
    reason = "broker a takes no events until mirror m has all its log"
    assert network.status("a")["trouble"] == moves.session.lost == reason
    assert (stays.session.outbox.refusal, stays.session.lost, reader.received) == (None, None, [1])
    assert network.state() == [1]
    network.roam(moves.session, "c")
    network.bring_back("m")
    assert (sorted(reader.received), stays.lane.held) == ([1, 2, 3], 0)
    assert network.status("a")["trouble"] is None


def test_totals_come_incomplete_while_their_own_broker_waits_for_its_mirror(tmp_path):
    network = Mirrored(tmp_path, "m")
    reader = Totals(network, "a", "SELECT SUM(n) AS n EVERY 10s")
    network.crash("m")
    Publisher(network, "a").publish(1)
    Publisher(network, "c").publish(10)
    network.advance(22)
    assert reader.counts() == [(0, 10, False)]
    network.bring_back("m")
    assert reader.counts() == [(0, 11, True)]


def test_the_greatest_copy_is_served_and_one_that_is_behind_rewinds_nobody(tmp_path):
    network = Mirrored(tmp_path, "m", "n")
    ahead, writer = Subscriber(network, "c"), Publisher(network, "a")
    retain(writer, x=1, y=2)
    network.crash("m")
    network.advance(0.1)
    retain(writer, y=3)
    network.crash("n")
    network.destroy("a")
    network.bring_back("m")
    assert (ahead.received, ahead.gaps, ahead.inbox.pending_origins) == ([1, 2, 3], [], {"test/a"})
    assert (network.history(), network.state()) == (([1, 2], False), [1, 2])
    network.bring_back("n")
    assert (network.history(), network.state()) == (([1, 2, 3], False), [1, 3])
    assert (ahead.received, ahead.gaps, ahead.inbox.pending_origins) == ([1, 2, 3], [], set())


def test_one_that_has_read_from_a_mirror_what_the_origin_has_yet_to_release_gets_no_gap(tmp_path):
    network = Mirrored(tmp_path, "m")
    reader, writer = Subscriber(network, "m"), Publisher(network, "a")
    writer.publish(1)
    network.wire("m", "a").paused = True
    writer.publish(2)
    for other in "mnc":
        network.sever("a", other)
    assert reader.received == [1, 2]
    network.roam(reader.session, "a")
    network.advance(0.1)
    network.refusing.clear()
    network.advance(5)
    writer.publish(3)
    assert (reader.received, reader.gaps) == ([1, 2, 3], [])


def test_state_from_a_mirror_is_brought_up_to_date_for_one_that_leaves_amid_it(tmp_path):
    network = Mirrored(tmp_path, Mirror("m", wait=False))
    retain(writer := Publisher(network, "a"), x=1)
    for other in "mnc":
        network.sever("a", other)
    writer.session.forget("x")
    network.advance(1)
    session = network.client("c")
    network.wire("c", network.name_of(session)).stops_at = Progress
    inbox, _ = network.subscribe(session, "", current=True, removals=True)
    network.advance(0.1)
    assert [event["n"] for event in network.read(session, inbox)] == [1]
    network.disconnect(session)
    network.refusing.clear()
    network.advance(5)
    network.roam(session, "n")
    network.advance(0.1)
    assert [event.removed for event in network.read(session, inbox)] == [True]


def test_a_mirror_does_not_serve_a_value_that_another_origin_has_replaced(tmp_path):
    network = Mirrored(tmp_path, "m")
    retain(Publisher(network, "a"), x=1, y=2, z=3)
    network.destroy("a")
    Publisher(network, "m").session.forget("x")
    Publisher(network, "c").session.forget("y")
    network.settle()
    assert network.state() == [3]


def test_an_empty_origin_waits_for_every_mirror_and_takes_the_greatest_copy(tmp_path):
    network = Mirrored(tmp_path, "m", "n")
    reader, writer = Subscriber(network, "c"), Publisher(network, "a")
    retain(writer, x=1)
    network.crash("m")
    network.advance(0.1)
    network.wire("a", writer.name).paused = True
    retain(writer, y=2)
    network.crash("n")
    network.destroy("a")
    network.skews["a"] = -3600
    network.bring_back("a", "m")
    assert "until mirror n has said what it has" in network.status("a")["trouble"]
    network.bring_back("n")
    # The copy has the publisher's numbers too, so what it sends again is dropped.
    network.roam(writer.session, "a")
    writer.publish(3)
    assert (reader.received, reader.gaps) == ([1, 2, 3], [])
    assert (network.history(), network.state()) == (([1, 2, 3], False), [1, 2])
    assert network.status("a")["log"]["events"] == 3


@pytest.mark.parametrize("is_noticed", [True, False], ids=["a copied folder", "a snapshot"])
def test_an_origin_with_an_older_disk_takes_the_rest_from_its_mirror(tmp_path, is_noticed):
    network = Mirrored(tmp_path, "m")
    reader, log = Subscriber(network, "c"), tmp_path / "a" / "log.sqlite"
    Publisher(network, "a").publish(1)
    network.crash("a")
    older = log.read_bytes()
    network.bring_back("a")
    Publisher(network, "a").publish(2)
    network.crash("a")
    log.write_bytes(older)
    if not is_noticed:
        (tmp_path / "a" / "log.count.2").rename(tmp_path / "a" / "log.count.1")
    network.bring_back("a")
    Publisher(network, "a").publish(3)
    assert (reader.received, reader.gaps, network.history()) == ([1, 2, 3], [], ([1, 2, 3], False))


def test_a_folder_that_was_only_moved_costs_no_gap(tmp_path):
    network = Mirrored(tmp_path, "m")
    reader = Subscriber(network, "c")
    Publisher(network, "a").publish(1)
    network.crash("a")
    (tmp_path / "a" / "log.marker").unlink()
    network.bring_back("a")
    assert (reader.gaps, network.history()) == ([], ([1], False))
    assert not list(tmp_path.rglob("*replaced*"))


@pytest.mark.parametrize("survivor", ["", "m"], ids=["every copy", "the only copy that had it"])
def test_losing_more_than_one_disk_is_a_gap(tmp_path, survivor):
    network = Mirrored(tmp_path, "m", "n")
    away, writer = Subscriber(network, "c"), Publisher(network, "a")
    writer.publish(1)
    network.disconnect(away.session)
    network.crash("m")
    network.advance(0.1)
    writer.publish(2)
    network.destroy("a")
    network.destroy("n")
    if not survivor:
        shutil.rmtree(tmp_path / "m")
    network.bring_back("a", "m", "n")
    network.roam(away.session, "c")
    Publisher(network, "a").publish(3)
    assert away.received == [1, 3]
    assert {reason for *_, reason in away.gaps} == {"restarted"}


def test_a_new_mirror_catches_up_in_the_background_and_a_removed_one_is_not_waited_for(tmp_path):
    network = Mirrored(tmp_path, tuning=Tuning(page_size=1000))
    reader, writer = Subscriber(network, "c"), Publisher(network, "a")
    writer.publish(*range(20), size=500)
    retain(writer, x=20)
    network.wire("a", "m").stops_at = Pulled
    network.set_mirrors("m")
    writer.publish(21)
    assert (len(reader.received), writer.lane.held) == (22, 0)
    assert network.status("a")["mirrors"]["m"]["is_awaited"] is False
    network.release("a", "m")
    assert len(network.crossed("m", "a", Pull)) > 10
    network.crash("m")
    writer.publish(22)
    assert writer.lane.held == 1
    network.set_mirrors("n")
    network.settle()
    assert writer.lane.held == 0
    network.destroy("a")
    assert (network.history(), network.state()) == ((list(range(23)), False), [20])


def test_a_copy_drops_what_its_origin_has(tmp_path, monkeypatch):
    monkeypatch.setattr("contrada.router.disk_log.RECENT_DROPS", 1)
    network = Mirrored(tmp_path, "m", "n", retention=Retention(5.0, 10**6))
    retain(Publisher(network, "a"), **{f"k{n}": n for n in range(6)})
    network.crash("m")
    network.advance(0.1)
    retain(Publisher(network, "n"), **{f"k{n}": 10 for n in range(5)})
    network.advance(10)
    Publisher(network, "a").publish(6)
    network.start("m")
    network.advance(2.1)
    network.crash("n")
    network.destroy("a")
    assert (network.history(), network.state()) == (([6], True), [5])


def test_a_site_works_while_cut_off_and_its_uncopied_tail_is_a_gap(tmp_path):
    network = Mirrored(tmp_path, Mirror("m", wait=False))
    reader, writer = Subscriber(network, "c"), Publisher(network, "a")
    retain(writer, x=1)
    for other in "mnc":
        network.sever("a", other)
    retain(writer, x=2)
    assert (writer.lane.held, network.status("a")["trouble"]) == (0, None)
    assert (network.state(), reader.inbox.pending_origins) == ([1], {"test/a"})
    network.destroy("a")
    network.refusing.clear()
    network.bring_back("a")
    Publisher(network, "a").publish(3)
    assert (reader.received, reader.gaps) == ([1, 3], [("test/a", 1, None, "restarted")])
    assert network.state() == [1]


def test_a_site_that_lost_its_disk_does_not_wait_long_for_its_hub_which_keeps_the_old_copy(
    tmp_path,
):
    network = Mirrored(tmp_path, Mirror("m", wait=False))
    Publisher(network, "a").publish(1)
    network.crash("m")
    network.destroy("a")
    network.bring_back("a")
    (writer := Publisher(network, "a")).publish(2)
    network.advance(10)
    assert writer.lane.held == 0
    network.bring_back("m")
    network.crash("a")
    network.advance(0.1)
    assert network.history() == ([2], True)
    assert len(list((tmp_path / "m").rglob("log.replaced-*.sqlite"))) == 1


def test_a_mirror_that_is_not_waited_for_gets_only_what_is_confirmed(tmp_path):
    network = Mirrored(tmp_path, "m", Mirror("n", wait=False))
    writer = Publisher(network, "a")
    writer.publish(1)
    network.crash("m")
    writer.publish(2)
    network.destroy("a")
    assert network.history() == ([1], False)
    assert not network.crossed("a", "c", Events)


def test_the_storms_oracle_notices_an_origin_that_does_not_wait(monkeypatch, capsys):
    shipping = "contrada.router.core.features.mirrors.shipping.Shipping"
    monkeypatch.setattr(f"{shipping}._choose_awaited", lambda _: None)
    assert any(attempt(seed, MirrorTrial)["failed"] for seed in range(5))


def test_every_acknowledged_event_outlives_a_killed_origin_and_its_folder(tmp_path):
    settings = {name: {"data_dir": name} for name in ("east", "east2", "hub")}
    settings["east"]["mirrors"] = ["east2"]
    links, state = [("east", "east2"), ("east", "hub"), ("east2", "hub")], tmp_path / "state"
    with Brokers(tmp_path, links, settings, launch=forked) as brokers:
        brokers.start()
        with contrada.connect_sync(brokers.urls["hub"], state_file=state) as client:
            client.subscribe("n >= 0", durable="all")
        with contrada.connect_sync(brokers.urls["east"]) as writer:
            for n in range(5000):
                writer.publish({"n": n}, retain_key="last" if n == 4321 else None)
            writer.flush()
            brokers.kill("east")
            shutil.rmtree(tmp_path / "east")
            with contrada.connect_sync(brokers.urls["hub"], state_file=state) as client:
                events = client.subscribe("n >= 0", durable="all")
                assert [events.get(PATIENCE_SECONDS)["n"] for _ in range(5000)] == [*range(5000)]
                assert client.subscribe(current=True).get(PATIENCE_SECONDS)["n"] == 4321
                wait_until(lambda: not events.pending_origins)
                brokers.start("east")
                writer.publish({"n": 5000})
                assert (events.get(PATIENCE_SECONDS)["n"], events.gaps) == (5000, [])
        assert brokers.status("east")["log"]["events"] == 5001


def test_adding_a_first_mirror_turns_no_publisher_away(tmp_path):
    network = Mirrored(tmp_path)
    network.advance(5)
    network.disks["m"].paused = True
    network.set_mirrors("m")
    network.advance(0.5)
    assert network.routers["a"].status()["trouble"] is None
    network.advance(1)
    assert "takes no events" in network.routers["a"].status()["trouble"]


@pytest.mark.parametrize("how", ["wait: false", "removed", "removed while down"])
def test_a_copy_that_its_origin_went_on_without_does_not_pass_for_complete(tmp_path, how):
    network = Mirrored(tmp_path, "m")
    away, writer = Subscriber(network, "c"), Publisher(network, "a")
    writer.publish(1)
    assert away.received == [1]
    network.disconnect(away.session)
    if how != "removed":
        network.crash("m")
    network.set_mirrors(*["m"] * (how == "wait: false"), wait=False)
    writer.publish(2)
    assert writer.lane.held == 0
    network.destroy("a")
    if how != "removed":
        network.start("m")
    network.set_mirrors("m", wait=how != "wait: false")
    network.advance(5)
    network.roam(away.session, "c")
    network.advance(0.1)
    assert away.inbox.pending_origins == {"test/a"}
    network.bring_back("a")
    assert (away.gaps, network.history()) == ([("test/a", 1, None, "restarted")], ([1], True))


def test_a_mirror_that_is_added_again_does_not_write_to_the_file_that_was_deleted(tmp_path):
    network = Mirrored(tmp_path, "m")
    (writer := Publisher(network, "a")).publish(1)
    network.set_mirrors()
    network.settle()
    shutil.rmtree(tmp_path / "m" / "mirrors")
    network.set_mirrors("m")
    writer.publish(2)
    network.destroy("a")
    network.crash("m")
    network.bring_back("m")
    assert network.history() == ([1, 2], False)


@pytest.mark.parametrize("damaged", "mn")
@pytest.mark.parametrize("is_origin_back", [False, True])
def test_a_damaged_copy_stops_no_broker_and_the_other_is_used(tmp_path, damaged, is_origin_back):
    network = Mirrored(tmp_path, "m", "n")
    Publisher(network, "a").publish(1, 2, 3)
    network.damage_copy(damaged)
    network.destroy("a")
    if is_origin_back:
        network.bring_back("a")
        assert network.status("a")["trouble"] is None
    assert network.history()[0] == [1, 2, 3]


def test_a_mirror_moves_a_copy_that_it_cannot_open_aside_and_starts_over(tmp_path):
    network = Mirrored(tmp_path, "m")
    (writer := Publisher(network, "a")).publish(1, 2)
    network.damage_copy("m", is_torn=True)
    writer.publish(3)
    network.destroy("a")
    assert network.history() == ([1, 2, 3], False)
    aside = tmp_path / "m" / "mirrors" / "a.damaged-1"
    assert (aside / "log.sqlite").exists()
    assert f"m: the copy of a is damaged: it has been moved to {aside}" in " ".join(network.log)


def test_an_origin_does_not_wait_for_a_copy_that_is_lost_as_it_is_taken_back(tmp_path):
    network = Mirrored(tmp_path, "m")
    Publisher(network, "a").publish(1)
    network.destroy("a")
    network.start("a")
    network.run_until(lambda: network.crossed("a", "m", Pull))
    network.destroy("m")
    network.bring_back("m")
    Publisher(network, "a").publish(2)
    assert network.history() == ([2], True)


def test_after_a_partial_copy_is_taken_back_an_old_cursor_skips_no_new_event(tmp_path):
    network = Mirrored(tmp_path, Mirror("m", wait=False), tuning=Tuning(page_size=1000))
    network.crash("m")
    away = Subscriber(network, "c")
    Publisher(network, "a").publish(*range(10), size=500)
    assert len(away.received) == 10
    network.disconnect(away.session)
    network.restart("a")
    network.start("m")
    network.run_until(lambda: len(network.crossed("m", "a", Pull)) == 2)
    network.destroy("a")
    network.bring_back("a")
    Publisher(network, "a").publish(*range(10, 30))
    network.roam(away.session, "c")
    network.advance(1)
    assert away.received == [*range(30)]


def test_a_site_with_two_mirrors_takes_the_greater_copy_though_the_lesser_answers_first(tmp_path):
    network = Mirrored(tmp_path, Mirror("m", wait=False), Mirror("n", wait=False))
    (writer := Publisher(network, "a")).publish(1)
    network.crash("m")
    writer.publish(2)
    network.crash("n")
    network.destroy("a")
    network.bring_back("a", "m")
    network.bring_back("n")
    assert network.history() == ([1, 2], True)


@pytest.mark.parametrize("then", ["goes on", "restarts", "is lost"])
def test_a_rollback_that_a_mirror_shows_only_after_the_start_is_a_gap(tmp_path, then):
    network = Mirrored(tmp_path, Mirror("m", wait=False))
    away, log = Subscriber(network, "c"), tmp_path / "a" / "log.sqlite"
    Publisher(network, "a").publish(1)
    assert away.received == [1]
    network.disconnect(away.session)
    network.crash("a")
    snapshot = log.read_bytes()
    network.bring_back("a")
    Publisher(network, "a").publish(2)
    network.crash("a")
    log.write_bytes(snapshot)
    (tmp_path / "a" / "log.count.2").rename(tmp_path / "a" / "log.count.1")
    network.bring_back("a")
    Publisher(network, "a").publish(3)
    if then == "restarts":
        network.restart("a")
    elif then == "is lost":
        network.destroy("a")
    network.roam(away.session, "c")
    network.advance(3)
    assert (away.received, away.gaps) == ([1, 3], [("test/a", 1, None, "restarted")])


def test_an_epoch_that_only_a_partial_copy_heard_of_is_no_rollback(tmp_path):
    network = Mirrored(tmp_path, "m", "n", tuning=Tuning(page_size=1000))
    network.crash("n")
    Publisher(network, "a").publish(*range(10), size=500)
    network.crash("m")
    network.restart("a")
    network.sent.clear()
    network.start("n")
    network.run_until(lambda: len(network.crossed("n", "a", Pull)) == 2)
    network.destroy("a")
    network.bring_back("m", "a")
    assert "mirror n has a copy of another history" in " ".join(network.log)
    assert network.history() == ([*range(10)], False)
