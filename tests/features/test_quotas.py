"""A user's quota, in virtual time. Rates are judged by what a subscriber receives, and when."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.covering.filter import Filter
from contrada.covering.reserved import KEY
from contrada.errors import FileError, RefusedError
from contrada.protocol import frames
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.priorities import HIGH, NORMAL, PRIORITIES
from contrada.router.core import inputs
from contrada.router.core.tuning import DEFAULT_TUNING
from contrada.topology.cluster_file import load_cluster
from contrada.topology.model import Quota, User
from contrada.topology.shared_settings import decode_settings, encode_settings
from tests.network import Publisher, Subscriber, chain


def set_quota(network, **quota):
    users = [User("ops", "ops", admin=True), User("till", "till", quota=Quota(**quota))]
    network.reload(users={each.name: each for each in users})


def limited(brokers="a", disks=(), **quota):
    set_quota(network := chain(*brokers, disks=disks), **quota)
    return network


def flood(network, count, broker="a", token="till", size=0, **attributes):
    publisher = Publisher(network, broker, token=token)
    for n in range(count):
        publisher.session.publish({"n": n, **attributes}, bytes(size) or None)
    network.settle()
    return publisher


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_user_over_its_rate_is_slowed_and_loses_nothing(on_disk, tmp_path):
    network = limited("ab", {"a": tmp_path} if on_disk else (), events_per_second=20)
    reader = Subscriber(network, "b", token="ops")
    publisher = flood(network, 200)
    for second in range(1, 8):
        network.advance(1)
        assert len(reader.received) == pytest.approx(20 + 20 * second, abs=2)
        assert publisher.lane.acknowledged <= len(reader.received)
    network.advance(2.2)
    assert (reader.received, reader.gaps, publisher.lane.held) == (list(range(200)), [], 0)
    facts = network.status("a")["quotas"]["till"]
    assert (facts["slowed_seconds"], facts["held_bytes"]) == (pytest.approx(9, abs=0.2), 0)
    assert sum("over its rate" in line for line in network.log) == 1
    if on_disk:
        network.crash("a")


def test_one_within_its_rate_never_waits():
    network = limited(events_per_second=10)
    publisher = Publisher(network, "a", token="till")
    for n in range(0, 30, 5):
        publisher.publish(*range(n, n + 5))
        assert publisher.lane.held == 0
        network.advance(0.5)
    assert network.status("a")["quotas"]["till"]["slowed_seconds"] == 0


def test_bytes_count_and_a_long_wait_is_not_taken_for_silence():
    network = limited(bytes_per_second=10_000)
    reader, publisher = Subscriber(network, "a", token="ops"), flood(network, 3, size=1_000_000)
    network.advance(95)
    assert (reader.received, publisher.session.lost) == ([0], None)
    network.advance(110)
    assert (reader.received, publisher.session.lost, publisher.lane.held) == ([0, 1, 2], None, 0)


def test_nobody_else_is_slowed_and_each_broker_counts_by_itself():
    network = limited("ab", events_per_second=10)
    noisy = flood(network, 1000)
    assert flood(network, 1000, token="ops").lane.held == 0
    assert flood(network, 10, broker="b").lane.held == 0
    # Nor is the rest of what it does.
    inbox, request = network.subscribe(noisy.session, "mine")
    network.settle()
    flood(network, 1, token="ops", mine=True)
    assert (request.answered, len(network.read(noisy.session, inbox))) == (True, 1)


def test_connections_share_the_rate_however_they_batch():
    network = limited(events_per_second=100)
    readers = [Subscriber(network, "a", f"k = {k}", token="ops") for k in range(3)]
    flood(network, 5000, k=0)
    Publisher(network, "a", token="till").publish(*range(300), k=1)
    session = network.client("a", token="till")
    for _ in range(20):
        session.commit(transaction(25, k=2))
    network.advance(6)
    shares = [len(each.received) for each in readers]
    assert shares == pytest.approx([100 + 200, 200, 200], abs=25)


def transaction(count, **attributes):
    buffer = TransactionBuffer(NORMAL)
    for n in range(count):
        buffer.add({"n": n, **attributes}, None, None)
    return buffer


def test_a_transaction_of_many_seconds_goes_whole_and_is_paid_for_afterwards():
    network = limited(events_per_second=10)
    reader, publisher = Subscriber(network, "a", token="ops"), flood(network, 0)
    publisher.session.commit(transaction(100))
    network.settle()
    publisher.publish(100)
    assert (reader.received, publisher.lane.held) == (list(range(100)), 1)
    network.advance(8.9)
    assert len(reader.received) == 100
    network.advance(0.2)
    assert len(reader.received) == 101


def test_an_urgent_event_overtakes_what_is_held():
    network = limited(events_per_second=10)
    reader, publisher = Subscriber(network, "a", "n < 0", token="ops"), flood(network, 1000)
    publisher.session.publish({"n": -1}, None, HIGH)
    network.advance(0.2)
    assert (reader.received, publisher.session.outbox.send_queues[HIGH].held) == ([-1], 0)


def test_reconnecting_gains_nothing_and_repeats_nothing():
    network = limited(events_per_second=10)
    reader, publisher = Subscriber(network, "a", token="ops"), flood(network, 60)
    for _ in range(4):
        network.advance(1)
        network.roam(publisher.session, "a")
    assert len(reader.received) == pytest.approx(50, abs=2)
    network.advance(1.2)
    assert (reader.received, publisher.lane.held) == (list(range(60)), 0)


def test_a_reload_changes_the_rate_and_drops_nobody():
    network = limited()
    reader, publisher = Subscriber(network, "a", token="ops"), flood(network, 0)
    set_quota(network, events_per_second=10)
    for n in range(1000):
        publisher.session.publish({"n": n}, None)
    network.advance(1)
    set_quota(network, events_per_second=100)
    network.advance(1)
    assert len(reader.received) == pytest.approx(120, abs=4)
    set_quota(network)
    assert (reader.received, publisher.lane.held) == (list(range(1000)), 0)
    assert not network.crossed("a", publisher.name, frames.Goodbye)


def test_a_withdrawal_waits_for_the_events_before_it():
    network = limited("ab", events_per_second=10)
    reader, publisher = Subscriber(network, "b", token="ops"), flood(network, 30)
    request = publisher.session.requests.make(lambda n: [frames.Unadvertise(n, 0)])
    network.advance(3)
    assert (reader.received, request.answered) == (list(range(30)), True)


def test_a_publisher_that_ignores_its_window_is_cut_off():
    network = limited(events_per_second=1)
    publisher = flood(network, 5)
    batch = Batch(contents=Contents(("n",), [[0]], [bytes(1_000_000)]))
    arrived = [frames.Publish("p", 1, n, batch) for n in range(25)]
    network.give("a", inputs.Received(network.wire(publisher.name, "a").number, arrived))
    network.settle()
    assert "past the window" in publisher.session.lost


def test_connections():
    network = limited("ab", connections=2)
    first, second, third = (network.client("a", token="till") for _ in range(3))
    assert "users.till.quota.connections" in third.lost
    assert not third.denied
    assert network.client("b", token="till").welcome
    network.leave(first)
    network.settle()
    network.roam(third, "a")
    set_quota(network, connections=1)
    assert (second.lost, third.lost) == (None, None)
    assert network.status("a")["quotas"]["till"]["refusals"] == 1


def test_subscriptions_count_over_all_connections():
    network = limited(subscriptions=3)
    first = Subscriber(network, "a", "n = 1", "n = 2", token="till")
    refused = Subscriber(network, "a", "n = 3", "n = 4", token="till")
    assert isinstance(refused.request.error, RefusedError)
    assert "users.till.quota.subscriptions" in str(refused.request.error)
    set_quota(network, subscriptions=1)
    first.session.update(first.inbox, ["n = 0", "n = 1"])
    network.settle()
    flood(network, 3, token="ops")
    assert first.received == [0, 1]


def test_a_subscription_resumes_though_its_old_connection_still_counts():
    network = limited(subscriptions=1)
    reader = Subscriber(network, "a", token="till")
    (old := network.wire(reader.name, "a")).paused = True
    network.roam(reader.session, "a")
    flood(network, 3, token="ops")
    assert reader.received == [0, 1, 2]
    old.paused = False
    network.leave(reader.session)
    network.settle()
    assert Subscriber(network, "a", token="till").request.error is None


def test_retained_bytes_cost_only_the_users_own_oldest_keys(tmp_path):
    def retain(token, keys):
        session = network.client("a", token=token)
        for n in keys:
            session.publish({"n": n}, bytes(10_000), NORMAL, {KEY: str(n)})
            network.settle()

    network = limited(disks={"a": tmp_path}, retained_bytes=35_000)
    retain("ops", range(5))
    retain("till", range(5, 10))
    network.restart("a")
    retain("till", [10])
    assert sorted(Subscriber(network, "a", token="ops", current=True).received) == [
        *range(5),
        *(8, 9, 10),
    ]
    assert 30_000 < network.status("a")["retained_bytes_by_user"]["till"] <= 35_000
    network.crash("a")


def test_an_eviction_is_a_gap_only_for_those_who_could_want_that_users_values():
    network = chain("a", "b")
    till = User("till", "till", Filter("kind = 'sale'"), quota=Quota(retained_bytes=2000))
    network.reload(users={"ops": User("ops", "ops"), "till": till})
    session = network.client("a", token="till")
    for n in range(5):
        session.publish({"kind": "sale", "n": n}, None, NORMAL, {KEY: str(n)})
    network.advance(1)
    filters = ["kind = 'room'", "kind = 'sale'", "n > 0"]
    readers = [Subscriber(network, "b", each, token="ops", current=True) for each in filters]
    assert [each.received for each in readers] == [[], [2, 3, 4], [2, 3, 4]]
    assert [[gap[-1] for gap in each.gaps] for each in readers] == [[], ["evicted"], ["evicted"]]


def test_values_that_wait_past_their_fence_are_sent_again_and_logged_once():
    network = limited(events_per_second=1)
    reader, publisher = Subscriber(network, "a", token="ops"), flood(network, 0)
    for n in range(150):
        publisher.session.publish({"n": n}, None, NORMAL, {KEY: str(n)})
    network.advance(152)
    assert network.crossed("a", publisher.name, frames.Nack)
    assert (reader.received, publisher.lane.held) == (list(range(150)), 0)


def test_a_failed_commit_amid_held_events_loses_none(tmp_path):
    network = limited(disks={"a": tmp_path}, events_per_second=5)
    reader, publisher = Subscriber(network, "a", token="ops"), flood(network, 30)
    network.advance(1)
    network.disks["a"].failure = "the disk is full"
    network.advance(1)
    network.disks["a"].failure = None
    network.advance(8)
    assert network.crossed("a", publisher.name, frames.Nack)
    assert (reader.received, publisher.lane.held) == (list(range(30)), 0)
    network.crash("a")


@pytest.mark.parametrize("seed", range(10))
def test_whatever_happens_meanwhile_each_event_comes_once_and_in_order(seed):
    chance = random.Random(seed)
    # Matching takes many slices, so the router is often busy when a piece is due.
    network = chain("a", "b", tuning=replace(DEFAULT_TUNING, matching_slice=5))
    set_quota(network, events_per_second=30)
    reader = Subscriber(network, chance.choice("ab"), "n >= 0", token="ops")
    sessions = [network.client("a", token="till") for _ in range(3)]
    sent = Counter()
    for _ in range(40):
        k, priority, roll = chance.randrange(3), chance.choice(PRIORITIES), chance.random()
        if roll < 0.1:
            network.roam(sessions[k], chance.choice("ab" if k == 0 else "a"))
        elif roll < 0.2:
            set_quota(network, events_per_second=chance.choice([None, 10, 300]))
        else:
            buffer = TransactionBuffer(priority)
            for _ in range(chance.randrange(1, 15)):
                event = {"k": k, "p": priority, "n": sent[k, priority]}
                sent[k, priority] += 1
                if roll < 0.4:
                    buffer.add(event, None, None)
                else:
                    sessions[k].publish(event, None, priority)
            if roll < 0.4:
                sessions[k].commit(buffer)
        for _ in range(chance.randrange(30)):
            if choices := network.ready():
                network.step(chance.choice(choices))
        network.pass_time(chance.random() / 10)
    network.run_until(lambda: not any(each.outbox.held for each in sessions), 60)
    network.advance(1)
    received = {key: [] for key in sent}
    for event in network.read(reader.session, reader.inbox):
        received[event["k"], event["p"]].append(event["n"])
    # No order is promised to a publisher that moves.
    received |= {key: sorted(numbers) for key, numbers in received.items() if key[0] == 0}
    assert (received, reader.gaps) == ({key: list(range(n)) for key, n in sent.items()}, [])
    assert network.status("a")["counters"]["protocol_errors"] == 0


def test_a_broker_that_joins_is_given_the_quotas():
    cluster = limited(connections=2, bytes_per_second=5000).cluster
    assert decode_settings(encode_settings(cluster)).quota_of("till") == Quota(2, None, None, 5000)


def read_quota(tmp_path, quota):
    text = (
        f"brokers: {{a: {{address: 127.0.0.1:1}}}}\nusers:\n  u:\n    token: t\n    quota: {quota}"
    )
    return load_cluster(tmp_path / "c.yaml", text=text).users["u"].quota


def test_the_cluster_file(tmp_path):
    text = "{connections: 2, subscriptions: 1_000, bytes_per_second: 1MiB, retained_bytes: 2kB}"
    assert read_quota(tmp_path, text) == Quota(2, 1000, None, 2**20, 2000)


@pytest.mark.parametrize(
    ("quota", "complaint"),
    [
        ("100", "write quota: {"),
        ("", "write quota: {"),
        ("{connections: 0}", "whole number from 1"),
        ("{connections: }", "whole number from 1"),
        ("{events_per_second: 1,000}", "comma"),
        ("{events_per_second: 5 secret}", "whole number"),
        ("{bytes_per_second: 10}", "at least 1KiB"),
        ("{event_per_second: 10}", "did you mean 'events_per_second'"),
        ("{token:secret}", "space after each colon"),
    ],
)
def test_mistakes_in_the_cluster_file(tmp_path, quota, complaint):
    with pytest.raises(FileError) as caught:
        read_quota(tmp_path, quota)
    message = str(caught.value).replace(str(tmp_path), "")
    assert complaint in message
    assert "secret" not in message
