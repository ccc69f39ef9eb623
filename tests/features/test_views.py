"""Removals of retained values, and live views."""

from dataclasses import dataclass

import pytest
import trio

import contrada
import contrada.testing
from contrada.covering.query import Query
from contrada.covering.reserved import EXPIRES, KEY
from contrada.protocol import frames, wire
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import Retention
from contrada.protocol.priorities import HIGH, NORMAL
from tests.chaos.running import run_trial
from tests.network import Publisher, Subscriber, chain


def retain(publisher, key, n, priority=NORMAL, marks=()):
    publisher.session.publish({"n": n}, None, priority, {KEY: key, **dict(marks)})
    publisher.network.advance(0.01)


def watch(network, broker, filter="n > 90", **terms):
    return Subscriber(network, broker, filter, current=True, removals=True, **terms)


def news(subscriber):
    events = subscriber.network.read(subscriber.session, subscriber.inbox)
    return [(event.retain_key, None if event.removed else event["n"]) for event in events]


def open_view(network, broker, **options):
    view = network.client(broker).view(Query("n > 90"), network.now, **options)
    network.advance(0.1)
    return view


def rows(view):
    return {key: event["n"] for key, event in view.rows.items()}


def removals_crossed(network, sender, receiver):
    sent = network.crossed(sender, receiver, frames.Events)
    return sum(len(each.batch.contents.rows) for each in sent if not each.stamp.publisher)


@pytest.mark.parametrize("home", "ac")
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_subscriber_is_told_of_each_way_that_a_value_goes(home, on_disk, tmp_path):
    network = chain("a", "b", "c", disks={"a": tmp_path} if on_disk else {})
    near, far, subscriber = Publisher(network, "a"), Publisher(network, "b"), watch(network, home)
    keys = ["cooled", "forgotten", "moved", "urgent", "hotter"]
    for key in keys:
        retain(near, key, 95)
    retain(near, "brief", 95, marks={EXPIRES: microseconds(network.now.wall + 1)})
    retain(near, "never", 10)
    assert news(subscriber) == [(key, 95) for key in [*keys, "brief"]]
    retain(near, "cooled", 20)
    near.session.forget("forgotten")
    near.session.forget("never")
    network.advance(0.1)
    retain(far, "moved", 20)
    retain(near, "urgent", 20, HIGH)
    retain(near, "hotter", 99)
    network.advance(2)
    gone = dict.fromkeys(["cooled", "forgotten", "moved", "urgent", "brief"])
    assert sorted(news(subscriber)) == sorted((gone | {"hotter": 99}).items())


def test_a_value_that_is_replaced_within_its_batch_is_removed():
    network = chain("a", "b")
    publisher, subscriber = Publisher(network, "a"), watch(network, "b")
    for n in (95, 96, 20):
        publisher.session.publish({"n": n}, None, NORMAL, {KEY: "k"})
    network.advance(0.1)
    assert news(subscriber) == [("k", 95), ("k", 96), ("k", None)]


def test_a_removal_crosses_only_to_those_who_need_it_though_their_filter_is_covered():
    network = chain("a", "b", "c", "d")
    publisher, plain = Publisher(network, "a"), Subscriber(network, "d")
    subscriber, other = watch(network, "c"), watch(network, "d", "n > 1000")
    for n in (10, 11, 95, 96, 97, 20, 21):
        retain(publisher, "k", n)
    assert news(subscriber) == [("k", 95), ("k", 96), ("k", 97), ("k", None)]
    assert (plain.received, news(other)) == ([10, 11, 95, 96, 97, 20, 21], [])
    assert [removals_crossed(network, *link) for link in ("ab", "bc", "cd")] == [1, 1, 0]


def test_removals_outlive_their_publisher_and_stop_when_nobody_wants_them():
    network = chain("a", "b", "c")
    publisher, near, far = (
        Publisher(network, "a"),
        watch(network, "b", "n = 1"),
        watch(network, "c"),
    )
    for n, seconds in [(95, 10), (96, 30), (1, 30)]:
        retain(publisher, str(n), n, marks={EXPIRES: microseconds(network.now.wall + seconds)})
    assert len(news(near) + news(far)) == 3
    network.leave(publisher.session)
    network.advance(15)
    assert news(far) == [("95", None)]
    far.session.subscribing.unsubscribe(far.inbox, cleanly=True)
    network.advance(20)
    assert news(near) == [("1", None)]
    assert [removals_crossed(network, *link) for link in ("ab", "bc")] == [2, 1]


def test_a_client_is_sent_nothing_of_either_value():
    network = chain("a", "b")
    publisher, subscriber = Publisher(network, "a"), watch(network, "b", "colour = 'red'")
    for colour in ("red", "secret"):
        publisher.session.publish({"colour": colour}, b"secret"[: len(colour)], NORMAL, {KEY: "k"})
        network.advance(0.1)
    _, removal = network.crossed("b", subscriber.name, frames.Deliver)
    assert not any(word in removal.batch.body for word in (b"colour", b"red", b"sec"))


def test_removals_are_caught_up_with_from_a_log_on_disk(tmp_path):
    network = chain("a", "b", disks={"a": tmp_path})
    publisher, subscriber = Publisher(network, "a"), watch(network, "b")
    plain, old = (
        Subscriber(network, "b", "n > 90"),
        Subscriber(network, "b", "n > 90", current=True),
    )
    retain(publisher, "k", 95)
    network.sever("a", "b")
    retain(publisher, "k", 96)
    retain(publisher, "k", 20)
    network.restart("a")
    network.heal("a", "b")
    assert news(subscriber) == [("k", 95), ("k", 96), ("k", None)]
    assert plain.received == old.received == [95, 96]


def test_a_key_that_moves_during_a_partition_is_removed_when_it_heals():
    network = chain("a", "b")
    west, east, view = Publisher(network, "a"), Publisher(network, "b"), open_view(network, "a")
    retain(west, "k", 95)
    retain(east, "other", 0)
    network.sever("a", "b")
    retain(east, "k", 20)
    assert (rows(view), view.has_caught_up) == ({"k": 95}, False)
    network.heal("a", "b")
    network.advance(6)
    assert (rows(view), view.has_caught_up) == ({}, True)


def test_updates_of_a_settled_key_are_not_announced():
    network = chain("a", "b")
    west, east = Publisher(network, "a"), Publisher(network, "b")
    retain(east, "other", 0)
    retain(west, "k", 0)
    network.advance(6)
    network.sent.clear()
    for n in range(5):
        retain(west, "k", n)
    network.advance(6)
    assert network.crossed("a", "b", frames.Survey) == []


def test_a_view_reloads_after_a_gap_and_reports_only_what_differs():
    network = chain("a", "b", retention=Retention(5.0, 10**9))
    publisher, view = Publisher(network, "a"), open_view(network, "b")
    retain(publisher, "cooled", 95)
    retain(publisher, "same", 95)
    (changes := view.follow()).take(2)
    network.sever("a", "b")
    retain(publisher, "cooled", 20)
    retain(publisher, "new", 99)
    network.advance(10)
    network.heal("a", "b")
    assert (rows(view), view.has_caught_up) == ({"same": 95, "new": 99}, True)
    told = {(event.retain_key, event.removed) for event in changes.take(9)}
    assert told == {("cooled", True), ("new", False)}


@pytest.mark.parametrize("home", "ab")
def test_a_view_completes_though_its_start_errs_early_by_more_than_a_busy_log_holds(home):
    network = chain("a", "b", retention=Retention(60.0, 2000))
    publisher, session = Publisher(network, "a"), network.client(home)
    # As after a slow Welcome, or weeks in which the two clocks have drifted apart.
    session.subscribing._welcomed_at += 30
    for n in range(100):
        retain(publisher, "k", n)
    view, loads = session.view(Query("n > 90"), network.now), set()
    for n in range(100, 300):
        retain(publisher, "k", n)
        loads.add(view.inbox)
    assert (rows(view), view.has_caught_up) == ({"k": 299}, True)
    assert len(loads) == 1


def test_an_evicted_value_leaves_a_view():
    network = chain("a", "b", max_retained_size=1500)
    publisher, view = Publisher(network, "a"), open_view(network, "b")
    for key in "xyz":
        retain(publisher, key, 95)
    assert rows(view) == {"y": 95, "z": 95}


def test_a_view_that_outgrows_its_limit_ends():
    network = chain("a", "b")
    publisher, view = Publisher(network, "a"), open_view(network, "b", max_size=5000)
    for n in range(91, 120):
        retain(publisher, "k", n)
    assert view.has_caught_up
    for key in "uvwxyz":
        retain(publisher, key, 95)
    assert "narrow its filter" in str(view.inbox.end)


@dataclass
class Oven:
    heat: int


@pytest.fixture(scope="module")
def url():
    with contrada.testing.cluster() as cluster:
        yield cluster.url()


def test_a_blocking_view_is_a_mapping_that_follows_its_filter(url):
    with contrada.connect_sync(url) as client:
        for n in (1, 2, 3):
            client.publish({"level": n}, retain_key=f"tank-{n}")
        client.publish({"level": 3})
        client.flush()
        with client.view("level >= 2") as view:
            view.wait_until_complete(5)
            assert view.complete
            assert {key: event["level"] for key, event in view.items()} == {
                "tank-2": 2,
                "tank-3": 3,
            }
            changes = view.changes()
            assert len(changes.get_many(5)) == 2
            view.update("level <= 2")
            assert "tank-3" not in view
            view.wait_until_complete(5)
            told = [(event.retain_key, event.removed) for event in changes.get_many(5)]
            assert (told, sorted(view)) == (
                [("tank-3", True), ("tank-1", False)],
                ["tank-1", "tank-2"],
            )
            with pytest.raises(TimeoutError):
                changes.get(0)
        assert (list(changes), view.complete) == ([], False)
        with pytest.raises(contrada.InputError, match="cannot build Oven"):
            client.view(Oven)


def test_a_view_outlives_an_update_that_is_refused():
    token = "t" * 32
    users = {"few": {"token": token, "publish": "TRUE", "subscribe": "SELECT heat"}}
    with (
        contrada.testing.cluster(users=users) as cluster,
        contrada.connect_sync(cluster.url(), token=token) as client,
    ):
        for heat in (10, 95):
            client.publish({"heat": heat, "pin": 1}, retain_key=str(heat))
        client.flush()
        view = client.view("heat < 90")
        view.update("heat > 90")
        with pytest.raises(contrada.RefusedError, match="not pin"):
            view.update("pin = 1")
        view.wait_until_complete(5)
        assert view.copy() == {"95": {"heat": 95}}


def test_an_async_view_ends_its_changes_when_it_closes(url):
    async def main():
        async with contrada.connect(url) as client, client.view({"door": "open"}) as view:
            await client.publish({"door": "open"}, retain_key="door")
            seen = []
            async for event in view.changes():
                seen.append((event.removed, len(view)))
                await (view.close() if event.removed else client.forget("door"))
            return seen

    assert trio.run(main) == [(False, 1), (True, 0)]


def test_removals_pass_accept_and_skip_classes_and_reach_a_reopened_durable(url, tmp_path):
    with contrada.connect_sync(url, state_file=tmp_path / "state") as client:
        client.publish(Oven(95), retain_key="oven")
        client.flush()
        typed = client.subscribe(Oven, current=True)
        picky = client.subscribe("heat > 90", current=True, accept=lambda event: event["heat"])
        with client.subscribe("heat > 90", current=True, durable="d") as durable:
            assert durable.get(5)["heat"] == picky.get(5)["heat"] == typed.get(5).heat == 95
        client.forget("oven")
        client.publish(Oven(99), retain_key="next")
        assert (picky.get(5).removed, typed.get(5), typed.events_unfit) == (True, Oven(99), 0)
        with client.subscribe("heat > 90", current=True, durable="d") as durable:
            assert durable.get(5).removed
        with client.subscribe("heat > 90", current=True, durable="d") as durable:
            assert durable.get(5).retain_key == "next"


def test_a_large_value_is_not_logged_again_for_each_that_it_replaces_in_its_batch():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    retain(publisher, "other", 0)
    view, reader = open_view(network, "b"), watch(network, "b")
    for n in [*range(50, 150), 0]:
        publisher.session.publish(
            {"n": n, "text": "x" * 20_000 * (not n)}, None, NORMAL, {KEY: "k"}
        )
    network.advance(0.1)
    assert news(reader)[-2:] == [("k", 149), ("k", None)]
    assert rows(view) == {}
    assert sum(len(wire.encode(each)) for each in network.crossed("a", "b", object)) < 50_000


@pytest.mark.parametrize("seed", [2051, 2903])
def test_a_view_comes_to_rest_with_no_pause_between_its_reloads(seed, monkeypatch):
    monkeypatch.setattr("contrada.client.core.receiving.view._RELOAD_PAUSE_SECONDS", 0)
    assert run_trial(seed)["view rows checked"]
