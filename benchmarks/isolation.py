"""Whether one thing's load stalls the rest, with real processes and default settings.

python -m benchmarks.isolation [--only link|replay]
"""

import argparse
import contextlib
import logging
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import contrada
from benchmarks.proxy import Proxy
from benchmarks.recovery import make_event
from tests.processes import IN_MEMORY, PATIENCE_SECONDS, Brokers, Running

BYTES_PER_SECOND = 20_000
BACKLOG_SIZE = 3_000_000
LONGEST_WAIT_SECONDS = 30
MATCHES = 200
PACE_SECONDS = 0.005
THIS_MODULE = (sys.executable, "-m", "benchmarks.isolation")


def local_work(url: str, fault: Callable[[], None]) -> str:
    """How long each of several new clients takes, side by side, after the fault."""

    def publish(client: contrada.SyncClient) -> None:
        client.publish({"kind": "local"})
        subscription.get()

    def request(client: contrada.SyncClient) -> None:
        client.request({"kind": "question"}, timeout=LONGEST_WAIT_SECONDS)

    def answer() -> None:
        with contextlib.suppress(contrada.Error):
            questions.get().reply({})

    def timed(work: Callable[[contrada.SyncClient], object]) -> None:
        started = time.perf_counter()
        with contextlib.suppress(contrada.Error), contrada.connect_sync(url) as client:
            work(client)
            seconds[work] = time.perf_counter() - started

    works: dict[str, Callable[[contrada.SyncClient], object]] = {
        "publish": publish,
        "request": request,
        "status": lambda client: client.status(),
        "subscribe": lambda client: client.subscribe("kind = 'new'", current=True),
    }
    seconds: dict[object, float] = {}
    with contrada.connect_sync(url) as old:
        subscription = old.subscribe("kind = 'local'")
        questions = old.subscribe("kind = 'question'")
        fault()
        threads = [threading.Thread(target=timed, args=[w], daemon=True) for w in works.values()]
        threads.append(threading.Thread(target=answer, daemon=True))
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        return ", ".join(
            f"{name} {seconds[work]:.1f} s" if work in seconds else f"{name} NOT DONE"
            for name, work in works.items()
        )


def beside_far_broker(event_size: int | None) -> str:
    """Events of this size are on their way from a to b. With None, a is frozen instead."""
    with contextlib.ExitStack() as stack:
        via = stack.enter_context(Proxy(lambda: brokers.urls["a"], BYTES_PER_SECOND)).url
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        brokers = stack.enter_context(Brokers(directory, [("b", "a", {"via": via})]))
        brokers.start()
        stack.callback(lambda: [brokers.kill(name) for name in brokers.urls])
        reader = stack.enter_context(contrada.connect_sync(brokers.urls["b"]))
        reader.subscribe("kind = 'bulk'")
        writer = stack.enter_context(contrada.connect_sync(brokers.urls["a"]))
        writer.advertise()

        def fault() -> None:
            if event_size is None:
                brokers.signal("a", signal.SIGSTOP)
                return
            for _ in range(BACKLOG_SIZE // event_size):
                writer.publish({"kind": "bulk"}, payload=os.urandom(event_size))
            writer.flush()
            time.sleep(1)

        return local_work(brokers.urls["b"], fault)


def replay(url: str) -> None:
    with contrada.connect_sync(url) as client:
        print("connected", file=sys.stderr, flush=True)
        sys.stdin.readline()
        subscription = client.subscribe("kind = 'rare'", since=timedelta(minutes=9))
        for _ in range(MATCHES):
            subscription.get(PATIENCE_SECONDS)
        print("replayed", file=sys.stderr, flush=True)


def beside_replay(count: int, settings: dict[str, Any], reader_at: str) -> str:
    """The latency of live events at a, before and while its log is replayed."""
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        links = [("b", "a")] if reader_at == "b" else []
        brokers = stack.enter_context(Brokers(directory, links, {"a": settings}))
        brokers.start()
        client = stack.enter_context(contrada.connect_sync(brokers.urls["a"]))
        for number in range(1, count + 1):
            is_rare = number % (count // MATCHES) == 0
            client.publish(make_event(number) | ({"kind": "rare"} if is_rare else {}))
        client.flush()
        live = client.subscribe("kind = 'live'")
        reader = Running("--replay", brokers.urls[reader_at], command=THIS_MODULE)
        stack.enter_context(reader).wait_for("connected")

        def latencies(goes_on: Callable[[float], bool]) -> tuple[list[float], float]:
            found, began, rng = [], time.perf_counter(), random.Random(0)
            while goes_on((sent := time.perf_counter()) - began):
                client.publish({"kind": "live"})
                live.get(PATIENCE_SECONDS)
                found.append(1000 * (time.perf_counter() - sent))
                # At random, so as not to fall into step with the replay.
                time.sleep(rng.uniform(0, 2 * PACE_SECONDS))
            return found, sent - began

        before, _ = latencies(lambda seconds: seconds < 5)
        print(file=reader.process.stdin, flush=True)
        during, seconds = latencies(
            lambda _: "replayed" not in reader.messages and reader.process.poll() is None
        )
        reader.wait_for("replayed")
    cuts = [statistics.quantiles(each, n=100, method="inclusive") for each in (before, during)]
    figures = (f"p{p} {cuts[0][p - 1]:.1f} to {cuts[1][p - 1]:.1f} ms" for p in (50, 99))
    return f"{', '.join(figures)}; the replay took {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure local work beside a heavy load.")
    parser.add_argument("--only", choices=["link", "replay"])
    parser.add_argument("--events", type=int, default=1_000_000, metavar="N", help="in the log")
    parser.add_argument("--replay", help=argparse.SUPPRESS)
    options = parser.parse_args()
    logging.getLogger("contrada").setLevel(logging.ERROR)
    if options.replay:
        replay(options.replay)
        return
    if options.only != "replay":
        print(f"New clients at b, whose link to a carries {BYTES_PER_SECOND:,} bytes/s:")
        for size in (1000, 1_000_000):
            print(f"  a backlog of {size:,}-byte events: {beside_far_broker(size)}", flush=True)
        print(f"  a is frozen: {beside_far_broker(None)}", flush=True)
    if options.only != "link":
        print(f"Live latency, before and during a replay of {MATCHES} of {options.events:,}:")
        for kind, settings in (("on disk", {}), ("in memory", IN_MEMORY)):
            for place, broker in (("the origin", "a"), ("another broker", "b")):
                result = beside_replay(options.events, settings, broker)
                print(f"  {kind}, read at {place}: {result} (target: double)", flush=True)


if __name__ == "__main__":
    main()
