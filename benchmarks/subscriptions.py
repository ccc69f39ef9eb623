"""Seconds until many filters are in force across a chain of three broker processes.

The filters are those of the throughput benchmark, so none covers another and all must cross both
links. They are subscribed at one end, and a publisher's advertisement then pulls them to the other.
A second subscriber counts the longest wait between its own events meanwhile.

    python -m benchmarks.subscriptions [--filters 100000]
"""

import argparse
import tempfile
import threading
import time

import psutil

import contrada
from benchmarks.throughput import filters
from tests.processes import cluster_up


def watch_pauses(urls, stop, pauses):
    with (
        contrada.connect_sync(urls["a"]) as publisher,
        contrada.connect_sync(urls["c"]) as subscriber,
        publisher.advertise("ping", attributes=["ping"]),
        subscriber.subscribe("ping") as pings,
    ):
        while not stop.wait(0.05):
            began = time.perf_counter()
            publisher.publish({"ping": True})
            pings.get(timeout=60)
            pauses.append(time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--filters", type=int, default=100_000)
    count = parser.parse_args().filters
    stop, pauses = threading.Event(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster_up(folder, [("a", "b"), ("b", "c")]) as cluster,
        contrada.connect_sync(cluster.urls["a"]) as publisher,
        contrada.connect_sync(cluster.urls["c"]) as subscriber,
    ):
        watcher = threading.Thread(target=watch_pauses, args=(cluster.urls, stop, pauses))
        watcher.start()
        began = time.perf_counter()
        subscription = subscriber.subscribe_many(filters(count))
        subscribed = time.perf_counter()
        publisher.advertise("price >= 0")
        pulled = time.perf_counter()
        publisher.publish({"symbol": "S0", "price": 1})
        assert subscription.get(timeout=60) == {"symbol": "S0", "price": 1}
        stop.set()
        watcher.join()
        brokers = psutil.Process(cluster.up.process.pid).children()
        memory = max(broker.memory_info().rss for broker in brokers) / 2**20
        assert not [line for line in cluster.up.messages if "is down" in line]
    print("| Filters | Subscribe, s | Pull, s | Longest pause, s | Largest broker, MiB |")
    print("|--:|--:|--:|--:|--:|")
    print(
        f"| {count:,} | {subscribed - began:.1f} | {pulled - subscribed:.1f} "
        f"| {max(pauses):.2f} | {memory:,.0f} |"
    )


if __name__ == "__main__":
    main()
