"""Outages and crashes lose nothing and repeat nothing, or else say so."""

import itertools
import socket
import threading
import time
from contextlib import closing, contextmanager

from contrada.gateways.federation.interest import LINGER_SECONDS
from tests.federation.world import OPEN, World, read
from tests.processes import PATIENCE_SECONDS, wait_until
from tests.recovery.proxy import Proxy


@contextmanager
def load_from(client):
    """Publishes 0, 1, 2 and so on, with others between, and at the end -1."""
    done = threading.Event()

    def publish():
        for n in itertools.count():
            client.publish({"n": n})
            client.publish({"unwanted": n})
            if n % 20 == 0:
                time.sleep(0.01)
            if done.is_set():
                client.publish({"n": -1, "count": n + 1})
                return

    (thread := threading.Thread(target=publish)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_an_outage_and_a_crash_of_either_border_lose_and_repeat_nothing(tmp_path):
    with closing(Proxy()) as proxy:
        peers = {"shop": {"depot": {"export": "TRUE"}}, "depot": {"shop": {"import": "TRUE"}}}
        peers["depot"]["shop"]["address"] = proxy.url
        with World(tmp_path, peers, brokers={"shop": {"till": {}}}) as world:
            proxy.target = world.urls["shop", "hub"]
            world.start()
            world.wait_until_connected()
            with world.connect("shop", "till") as till, world.connect("depot") as depot:
                numbers = depot.subscribe("n IS NOT NULL")
                with load_from(till):
                    seen = read(numbers, 300)
                    proxy.reset()
                    wait_until(lambda: proxy.resets)
                    for border in ("shop", "depot"):
                        before = world.status("depot")["shop"]["events_imported"]
                        wait_until(
                            lambda n=before: world.status("depot")["shop"]["events_imported"] > n
                        )
                        world.kill(border)
                        world.start((border, "hub"))
                while (last := numbers.get(timeout=PATIENCE_SECONDS))["n"] >= 0:
                    seen.append(last["n"])
                assert seen == list(range(last["count"]))
                assert numbers.gaps == []
                # A subscriber could have dropped repeats, but the log has none.
                assert depot.status()["brokers"]["hub"]["log"]["events"] == len(seen) + 1


def test_a_gap_at_the_peer_reaches_open_and_closed_subscriptions(tmp_path):
    peers = {"shop": {"depot": {"export": "TRUE"}}, "depot": {"shop": {"import": "TRUE"}}}
    with World(tmp_path, peers, tls=False) as world:
        world.start()
        world.wait_until_connected()
        with world.connect("depot", state_file=tmp_path / "state") as depot:
            depot.subscribe("n > 0", durable="closed").close()
            numbers = depot.subscribe("n > 0")
            with world.connect("shop") as shop:
                shop.publish({"n": 1})
            assert read(numbers, 1) == [1]
            world.kill("shop")
            world.brokers["shop"]["hub"]["data_dir"] = "another-disk"
            world.write("shop")
            world.start(("shop", "hub"))
            with world.connect("shop") as shop:
                shop.publish({"n": 2})
            assert read(numbers, 1) == [2]
            closed = depot.subscribe("n > 0", durable="closed")
            assert read(closed, 2) == [1, 2]
            for each in (numbers, closed):
                assert {(gap.origin, gap.reason) for gap in each.gaps} == {
                    ("shop/hub", "restarted")
                }


def test_subscribers_who_are_cut_off_within_their_cluster_are_still_served(tmp_path):
    peers = {"shop": {"depot": OPEN}, "depot": {"shop": OPEN}}
    with World(tmp_path, peers, tls=False, brokers={"depot": {"yard": {}}}) as world:
        world.start()
        world.wait_until_connected()

        def publish_after_a_while(n):
            time.sleep(1.5 * LINGER_SECONDS)
            with world.connect("shop") as shop:
                shop.publish({"n": n})

        with closing(Proxy()) as proxy, socket.socket() as dead_end:
            dead_end.bind(("127.0.0.1", 0))
            proxy.target, world.urls["depot", "proxy"] = world.urls["depot", "yard"], proxy.url
            with world.connect("depot", "proxy") as yard, yard.subscribe("n > 0") as numbers:
                # First its own connection is lost, and then its broker.
                proxy.target = f"127.0.0.1:{dead_end.getsockname()[1]}"
                proxy.reset()
                wait_until(lambda: not yard.connected)
                publish_after_a_while(1)
                world.wait_for("depot", "shop", events_imported=1)
                world.kill("depot", "yard")
                publish_after_a_while(2)
                world.start(("depot", "yard"))
                proxy.target = world.urls["depot", "yard"]
                assert read(numbers, 2) == [1, 2]


def test_one_who_subscribes_while_the_border_is_down_is_served(tmp_path):
    peers = {"shop": {"depot": OPEN}, "depot": {"shop": OPEN}}
    with World(tmp_path, peers, tls=False, brokers={"depot": {"yard": {}}}) as world:
        world.start()
        world.wait_until_connected()
        world.wait_for("depot", "shop", filters_sent=0)
        world.kill("depot")
        with world.connect("depot", "yard") as yard, yard.subscribe("n > 0") as numbers:
            with world.connect("shop") as shop:
                shop.publish({"n": 0})
                shop.publish({"n": 1})
            world.start(("depot", "hub"))
            assert read(numbers, 1) == [1]
        assert world.status("shop")["depot"]["events_exported"] == 1
