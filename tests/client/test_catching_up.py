"""Replay, origins that are away, gaps, and readers that fall behind."""

from datetime import timedelta

import contrada
import contrada.testing
from contrada.client.core.receiving import subscribing
from tests.client.helpers import Relay, numbers, publish_all, wait_until

MIB = 1024 * 1024


def test_since_replays_and_then_goes_on_live(tmp_path):
    with (
        contrada.testing.cluster("a", "b", data_dir=tmp_path) as brokers,
        contrada.connect_sync(brokers.url("a")) as publisher,
        contrada.connect_sync(brokers.url("b")) as subscriber,
    ):
        for n in range(4):
            publish_all(publisher, [n])
        brokers.stop("a")
        brokers.start("a")
        with subscriber.subscribe("n != 1", since=timedelta(hours=1)) as subscription:
            publish_all(publisher, [4])
            events = [subscription.get(30) for _ in range(4)]
        assert [event["n"] for event in events] == [0, 2, 3, 4]
        with subscriber.subscribe(since=events[1].published_at) as subscription:
            assert numbers(subscription, 3) == [2, 3, 4]
            assert subscription.gaps == []


def test_an_origin_that_is_away_is_pending_and_delays_no_other(tmp_path):
    with (
        contrada.testing.cluster("a", "b", data_dir=tmp_path) as brokers,
        contrada.connect_sync(brokers.url("b")) as client,
    ):
        with client.subscribe() as first, contrada.connect_sync(brokers.url("a")) as far:
            publish_all(far, [0])
            assert numbers(first, 1) == [0]
        brokers.stop("a")
        with client.subscribe("n > 0", wait="local") as subscription:
            assert subscription.pending_origins == {"test/a"}
            publish_all(client, [1])
            assert numbers(subscription, 1) == [1]
            brokers.start("a")
            with contrada.connect_sync(brokers.url("a")) as far:
                publish_all(far, [2])
            assert numbers(subscription, 1) == [2]
            wait_until(lambda: not subscription.pending_origins)
            assert subscription.gaps == []


def test_what_expired_meanwhile_is_a_gap_of_exactly_that(caplog):
    told = []
    with (
        contrada.testing.cluster(retention={"max_size": "16KiB"}) as brokers,
        Relay(brokers.url()) as relay,
        contrada.connect_sync(relay.url) as subscriber,
        subscriber.subscribe(on_gap=told.append) as subscription,
        contrada.connect_sync(brokers.url()) as publisher,
    ):
        publish_all(publisher, [0])
        assert numbers(subscription, 1) == [0]
        relay.cut()
        for n in range(1, 50):
            publish_all(publisher, [n], bytes(1000))
        relay.open()
        [first] = numbers(subscription, 1)
        assert numbers(subscription, 49 - first) == list(range(first + 1, 50))
        wait_until(lambda: told)
        assert told == subscription.gaps == [contrada.Gap("test/local", 1, first, "expired")]
    assert f"events 1 to {first - 1} of test/local may have been missed (expired)" in caplog.text


def test_a_restart_with_no_disk_is_an_open_gap_and_on_gap_may_fail(caplog):
    with (
        contrada.testing.cluster("a", "b") as brokers,
        contrada.connect_sync(brokers.url("b")) as subscriber,
        subscriber.subscribe(on_gap=lambda gap: 1 / 0) as subscription,
        contrada.connect_sync(brokers.url("a")) as publisher,
    ):
        publish_all(publisher, [0])
        assert numbers(subscription, 1) == [0]
        brokers.stop("a")
        brokers.start("a")
        publish_all(publisher, [1])
        assert numbers(subscription, 1) == [1]
        assert subscription.gaps == [contrada.Gap("test/a", 1, None, "restarted")]
    assert "on_gap failed" in caplog.text


def test_an_unread_subscription_does_not_block_its_sibling(brokers):
    count = (subscribing.MAX_UNREAD + 16 * MIB) // 50_000
    with (
        contrada.connect_sync(brokers.url("a")) as publisher,
        contrada.connect_sync(brokers.url("b")) as subscriber,
        subscriber.subscribe("n >= 0") as unread,
        subscriber.subscribe("n < 0") as sibling,
    ):
        publish_all(publisher, range(count), bytes(50_000))
        publish_all(publisher, [-1])
        assert numbers(sibling, 1) == [-1]
        assert numbers(unread, count) == list(range(count))
        assert unread.gaps == sibling.gaps == []


def test_a_reader_that_stalls_holds_up_nobody_and_loses_nothing():
    limits = {"max_queue_size": "256KiB", "stall_timeout": "200ms"}
    with (
        contrada.testing.cluster("a", "b", limits=limits) as brokers,
        contrada.connect_sync(brokers.url("a")) as publisher,
        contrada.connect_sync(brokers.url("b")) as slow,
        slow.subscribe() as late,
        contrada.connect_sync(brokers.url("b")) as quick,
        quick.subscribe() as prompt,
    ):
        for n in range(400):
            publisher.publish({"n": n}, bytes(125_000))
            assert numbers(prompt, 1) == [n]
        assert quick.status()["brokers"]["b"]["counters"]["clients_stalled"] >= 1
        assert numbers(late, 400) == list(range(400))
        assert late.gaps == []
        assert slow.connected
