"""What a crash and a freeze cost, with real processes and default settings.

python -m benchmarks.recovery [--burst N]
"""

import argparse
import itertools
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

import contrada
from tests.processes import IN_MEMORY, PATIENCE_SECONDS, Brokers, Running

# Events from a to c cross b, until the tree turns to d.
RING = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a", 2)]
PACE_SECONDS = 0.002
EVENTS_AROUND_A_FAULT = 500
THIS_MODULE = (sys.executable, "-m", "benchmarks.recovery")


def make_event(number: int) -> dict[str, object]:
    return {
        "n": number,
        "kind": "quote",
        "symbol": f"S{number % 500}",
        "exchange": "NYSE",
        "currency": "USD",
        "price": 100 + number % 997 / 8,
        "bid": 99.5,
        "ask": 100.25,
        "volume": number % 10_000,
        "open": True,
    }


def longest_pause(fault: signal.Signals) -> float:
    """The longest time between two deliveries, when the broker on their path gets this signal."""
    stop = threading.Event()

    def publish(url: str) -> None:
        with contrada.connect_sync(url) as client:
            for number in itertools.count():
                client.publish({"n": number})
                if stop.wait(PACE_SECONDS):
                    return

    settings = {name: IN_MEMORY for link in RING for name in link[:2]}
    with tempfile.TemporaryDirectory() as directory, Brokers(directory, RING, settings) as brokers:
        brokers.start()
        with contrada.connect_sync(brokers.urls["c"]) as client, ThreadPoolExecutor() as threads:
            subscription, times = client.subscribe(), []
            threads.submit(publish, brokers.urls["a"])
            try:
                for number in range(2 * EVENTS_AROUND_A_FAULT):
                    if subscription.get(PATIENCE_SECONDS)["n"] != number:
                        sys.exit(f"event {number} did not come in its turn")
                    times.append(time.perf_counter())
                    if number == EVENTS_AROUND_A_FAULT:
                        brokers.signal("b", fault)
            finally:
                stop.set()
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def publish_burst(url: str, count: int) -> None:
    with contrada.connect_sync(url) as client:
        print("publishing", file=sys.stderr, flush=True)
        for number in range(count):
            client.publish(make_event(number))
        client.flush()


def read_burst(url: str, count: int) -> None:
    with contrada.connect_sync(url) as client:
        subscription = client.subscribe()
        print("subscribed", file=sys.stderr, flush=True)
        received, last, in_order = 0, -1, True
        while last < count - 1:
            for event in subscription.get_many():
                received, last, in_order = received + 1, event["n"], in_order and event["n"] > last
        is_whole = received == count and in_order and not subscription.gaps
        verdict = "whole" if is_whole else f"NOT whole: {received:,} events, {subscription.gaps}"
        print(f"result: {verdict}", file=sys.stderr, flush=True)


def burst(count: int) -> str:
    """One broker, with the publisher and each subscriber in a process of its own."""
    settings = {"solo": IN_MEMORY}
    with tempfile.TemporaryDirectory() as directory, Brokers(directory, [], settings) as brokers:
        brokers.start()
        broker = psutil.Process(brokers.running["solo"].process.pid)

        def play(role: str, first_line: str) -> Running:
            arguments = (f"--{role}", brokers.urls["solo"], "--burst", count)
            running = brokers.enter_context(Running(*arguments, command=THIS_MODULE))
            running.wait_for(first_line)
            return running

        def outcome(reader: Running) -> tuple[str, float]:
            """Its verdict, and the seconds that it took from now."""
            nonlocal peak_bytes
            started = time.perf_counter()
            while reader.process.poll() is None and not reader.messages[-1].startswith("result"):
                if time.perf_counter() - started > PATIENCE_SECONDS + count / 2000:
                    return "NOT whole: the last event never came", time.perf_counter() - started
                peak_bytes = max(peak_bytes, broker.memory_info().rss)
                time.sleep(0.02)
            seconds = time.perf_counter() - started
            return reader.wait_for("result: ").removeprefix("result: "), seconds

        peak_bytes = 0
        reader = play("read", "subscribed")
        frozen = play("read", "subscribed")
        frozen.process.send_signal(signal.SIGSTOP)
        play("publish", "publishing")
        verdict, seconds = outcome(reader)
        report = f"{verdict}, {count / seconds:,.0f} events/s"
        frozen.process.send_signal(signal.SIGCONT)
        verdict, seconds = outcome(frozen)
        report += f"; the frozen one, {seconds:.1f} s after SIGCONT: {verdict}"
        return f"{report}; the broker's peak memory: {peak_bytes / 2**20:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure recovery from crashes and freezes.")
    parser.add_argument("--burst", type=int, default=1_000_000, metavar="N", help="past a freeze")
    parser.add_argument("--publish", help=argparse.SUPPRESS)
    parser.add_argument("--read", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.publish:
        publish_burst(options.publish, options.burst)
    elif options.read:
        read_burst(options.read, options.burst)
    else:
        print("The longest pause in delivery, on a ring of four:")
        print(f"  kill -9 on the path: {longest_pause(signal.SIGKILL):.2f} s (target: 1 s)")
        print(f"  SIGSTOP on the path: {longest_pause(signal.SIGSTOP):.2f} s (target: 10 s)")
        print(f"{options.burst:,} events of 10 attributes, with another subscriber frozen:")
        print(f"  {burst(options.burst)}")


if __name__ == "__main__":
    main()
