"""How long urgent work waits behind low-priority events on a thin link, with default settings.

python -m benchmarks.urgency
"""

import contextlib
import logging
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import contrada
from benchmarks.proxy import Proxy
from contrada.operations.tables import format_table
from tests.processes import Brokers

BYTES_PER_SECOND = 20_000
DELAY_SECONDS = 0.3
LONGEST_WAIT_SECONDS = 30
TRIES = 8

PLACES = ("between brokers", "from the publisher", "to the subscriber")
LOADS = {"3 MB of 1 kB events": (3000, 1000), "one 8 MB event": (1, 8_000_000)}


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(place: str, load: str) -> list[str]:
    """The first high-priority event of a broker, the slowest later one, and `subscribe()`."""
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        thin = enter(Proxy(lambda: brokers.urls["a"], BYTES_PER_SECOND, DELAY_SECONDS)).url
        links = [("b", "a", {"via": thin})] if place == "between brokers" else []
        brokers = enter(Brokers(enter(tempfile.TemporaryDirectory()), links, {"a": {}}))
        brokers.start()
        stack.callback(lambda: [brokers.kill(name) for name in brokers.urls])
        stack.enter_context(contextlib.suppress(contrada.TimedOutError))
        a = brokers.urls["a"]
        writer_url = thin if place == "from the publisher" else a
        reader_url = thin if place == "to the subscriber" else brokers.urls.get("b", a)
        writer = enter(contrada.connect_sync(writer_url, close_timeout=0))
        reader = enter(contrada.connect_sync(reader_url))
        reader.subscribe("kind = 'bulk'")
        alarms = reader.subscribe("kind = 'alarm'")
        writer.advertise()
        count, size = LOADS[load]
        for _ in range(count):
            writer.publish({"kind": "bulk"}, payload=os.urandom(size), priority="low")

        def alarm() -> None:
            writer.publish({"kind": "alarm"}, priority="high")
            alarms.get(LONGEST_WAIT_SECONDS)

        far = writer if place == "from the publisher" else reader
        time.sleep(3)
        row = [place, load, "not done", "not done", "not done"]
        row[2] = f"{seconds_of(alarm):.1f}"
        row[3] = f"{max(seconds_of(alarm) for _ in range(TRIES)):.1f}"
        waits = (seconds_of(lambda n=n: far.subscribe(f"other = {n}")) for n in range(TRIES))
        row[4] = f"{max(waits):.1f}"
    return row


def main() -> None:
    logging.getLogger("contrada").setLevel(logging.ERROR)
    # They mostly wait, so they can run side by side.
    with ThreadPoolExecutor(len(PLACES) * len(LOADS)) as pool:
        rows = [pool.submit(measure, place, load) for place in PLACES for load in LOADS]
    columns = ["thin link", "behind", "first high event (s)", "later ones (s)", "subscribe (s)"]
    print(format_table(columns, [row.result() for row in rows]))


if __name__ == "__main__":
    main()
