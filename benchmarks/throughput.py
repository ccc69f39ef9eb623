"""Events per second from a publisher to a subscriber, and the broker's CPU for each event.

Three processes take part, and each uses the public client. Every event has 10 attributes and is
published by a call of its own. The filters have the form `symbol = S AND price BETWEEN L AND H`,
ten to a symbol, in bands that do not overlap. So at every size each event matches exactly one, and
crosses the whole path. The subscriber checks that all arrive, in order.

    python -m benchmarks.throughput [--filters 100 100000] [--events 500000] [--runs 3]
"""

import argparse
import multiprocessing
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import trio

import contrada

BANDS = 10


@contextmanager
def broker_process():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cluster.yaml")
        file.write_text(f"cluster: bench\nbrokers:\n  solo: {{address: '{address}'}}\n")
        command = [sys.executable, "-m", "contrada", "broker", str(file), "--name", "solo"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                if not any(line.startswith("ready") for line in process.stderr):
                    sys.exit("the broker did not start")
                yield address, psutil.Process(process.pid)
            finally:
                process.terminate()


def filters(count):
    for number in range(count):
        symbol, band = divmod(number, BANDS)
        yield f"symbol = 'S{symbol}' AND price BETWEEN {band * 100} AND {band * 100 + 99.5}"


def publish(address, symbols, count, start):
    rng = random.Random(1)
    events = [
        {
            "n": n,
            "kind": "quote",
            "symbol": f"S{rng.randrange(symbols)}",
            "price": rng.randrange(BANDS * 100) + 0.25,
            "volume": rng.randrange(100_000),
            "bid": rng.random(),
            "ask": rng.random(),
            "exchange": "NYSE",
            "currency": "USD",
            "halted": False,
        }
        for n in range(count)
    ]

    async def main():
        async with contrada.connect(address) as client:
            start.wait()
            for event in events:
                await client.publish(event)

    trio.run(main)


async def measure(filter_count, event_count, runs):
    spawn = multiprocessing.get_context("spawn")
    rates, costs = [], []
    with broker_process() as (address, broker):
        async with contrada.connect(address) as client:
            began = time.perf_counter()
            subscription = await client.subscribe_many(filters(filter_count))
            subscribing = time.perf_counter() - began
            for _ in range(runs):
                start = spawn.Barrier(2)
                arguments = (address, max(1, filter_count // BANDS), event_count, start)
                publisher = spawn.Process(target=publish, args=arguments)
                publisher.start()
                await trio.to_thread.run_sync(start.wait)
                began, cpu = time.perf_counter(), sum(broker.cpu_times()[:2])
                for n in range(event_count):
                    if (await subscription.get(timeout=30))["n"] != n:
                        sys.exit(f"event {n} is missing")
                rates.append(event_count / (time.perf_counter() - began))
                costs.append((sum(broker.cpu_times()[:2]) - cpu) / event_count * 1e6)
                publisher.join()
            memory = broker.memory_info().rss / 2**20
    print(
        f"| {filter_count:,} | {statistics.median(rates):,.0f} | {statistics.median(costs):.1f} "
        f"| {subscribing:.1f} | {memory:,.0f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--filters", type=int, nargs="+", default=[100, 100_000])
    parser.add_argument("--events", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Filters | Events/s | Broker CPU, µs/event | Seconds to subscribe | Broker MiB |")
    print("|--:|--:|--:|--:|--:|")
    for count in options.filters:
        trio.run(measure, count, options.events, options.runs)


if __name__ == "__main__":
    main()
