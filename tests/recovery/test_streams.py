"""Brokers and links fail in mid-stream, and the subscriber still gets each event once, in order."""

import os
import signal
from contextlib import closing
from functools import partial

import pytest

import contrada
from tests.federation.hasty import redial_hastily
from tests.forking import forked
from tests.processes import Brokers, wait_until
from tests.recovery.proxy import Proxy
from tests.recovery.stream import streaming

CHAIN = [("a", "b"), ("c", "b")]


def link(brokers, near, far):
    return brokers.status(near)["links"][far]


def test_a_middle_broker_is_killed_and_restarted(tmp_path):
    with Brokers(tmp_path, CHAIN, launch=forked) as brokers:
        brokers.start()
        with streaming(brokers.urls["a"], brokers.urls["c"]) as stream:
            brokers.kill("b")
            stream.publish_a_while()
            brokers.start("b")
        assert link(brokers, "a", "b")["events_replayed"] > 0


def test_the_subscribers_broker_is_killed_and_it_moves_to_another(tmp_path):
    with Brokers(tmp_path, CHAIN, launch=forked) as brokers:
        brokers.start()
        with streaming(brokers.urls["a"], [brokers.urls["c"], brokers.urls["b"]]):
            assert brokers.status("b")["subscriptions"] == 0
            brokers.kill("c")


def test_the_origin_is_killed_and_restarted_with_its_data_dir(tmp_path):
    with Brokers(tmp_path, CHAIN, {"a": {"data_dir": "data"}}, launch=forked) as brokers:
        brokers.start()
        with streaming(brokers.urls["a"], brokers.urls["c"]) as stream:
            brokers.kill("a")
            stream.publish_a_while()
            brokers.start("a")
            stream.expect_to_flow()
            # And again, when its disk holds the only copy of some events.
            brokers.kill("b")
            stream.publish_a_while()
            stream.publisher.flush(durable=True)
            brokers.kill("a")
            brokers.start("a", "b")


def test_a_broker_of_a_ring_freezes_and_thaws(tmp_path):
    quick = {"heartbeat": "300ms"}
    ring = [("a", "b", quick), ("b", "c", quick), ("c", "d"), ("d", "a", 2)]
    with Brokers(tmp_path, ring, launch=forked) as brokers:
        brokers.start()
        with streaming(brokers.urls["a"], brokers.urls["c"]) as stream:
            assert link(brokers, "a", "b")["events_sent"] > 0
            brokers.signal("b", signal.SIGSTOP)
            stream.expect_to_flow()
            assert link(brokers, "a", "d")["state"] == "active"
            brokers.signal("b", signal.SIGCONT)
            wait_until(lambda: link(brokers, "a", "d")["state"] == "standby")


def test_a_compressed_link_through_a_proxy_is_reset_twenty_times(tmp_path):
    launch = partial(forked, prepare=redial_hastily)
    with (
        closing(Proxy()) as proxy,
        Brokers(tmp_path, [("a", "b", {"via": proxy.url})], None, launch) as brokers,
    ):
        proxy.target = brokers.urls["b"]
        brokers.start()
        with streaming(brokers.urls["a"], brokers.urls["b"]) as stream:
            for count in range(1, 21):
                proxy.reset()
                wait_until(lambda count=count: proxy.resets == count)
                stream.expect_to_flow()
        # `via` turns compression on. Without it, each batch would spell out its names.
        assert proxy.carried.count(b"wanted") < 100


def test_status_counts_the_bytes_that_a_proxy_sees(tmp_path):
    with (
        closing(Proxy()) as proxy,
        Brokers(tmp_path, [("a", "b", {"via": proxy.url})], None, forked) as brokers,
    ):
        proxy.target = brokers.urls["b"]
        brokers.start()
        with (
            contrada.connect_sync(brokers.urls["a"]) as near,
            contrada.connect_sync(brokers.urls["b"]) as far,
        ):
            subscription = far.subscribe()
            near.publish({}, os.urandom(100_000).hex().encode())
            subscription.get(30)
            carried, report = len(proxy.carried), near.status()["brokers"]
        out, back = report["a"]["links"]["b"], report["b"]["links"]["a"]
        assert out["bytes_sent"] + back["bytes_sent"] == pytest.approx(carried, rel=0.02)
        assert out["bytes_spared_by_compression"] == pytest.approx(200_000 - carried, rel=0.1)


def test_a_broker_without_transit_carries_nothing_even_as_the_only_way(tmp_path):
    links = [("leaf", "a"), ("leaf", "c"), ("a", "b", 10), ("c", "b", 10)]
    with Brokers(tmp_path, links, {"leaf": {"transit": False}}, launch=forked) as brokers:
        brokers.start()
        with streaming(brokers.urls["a"], brokers.urls["c"]) as stream:
            brokers.kill("b")
            stream.publish_a_while()
            brokers.start("b")
        for each in brokers.status("leaf")["links"].values():
            assert (each["events_sent"], each["events_replayed"]) == (0, 0)
