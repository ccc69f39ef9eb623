"""Another user of a Contrada cluster, who repeats a step from one line of input to the next."""

import itertools
import select
import sys
import time

import contrada
from benchmarks.compare.checker import SILENCE_SECONDS
from benchmarks.compare.clients import hear, say
from benchmarks.compare.workload import BANDS

PING_PAUSE_SECONDS = 0.01


def pinging(near, far):
    """A step sends an event across the cluster."""
    near.advertise("ping >= 0", attributes=["ping"])
    pings = far.subscribe("ping >= 0")

    def step(number: int) -> None:
        near.publish({"ping": number})
        if (event := pings.get(SILENCE_SECONDS)) != {"ping": number}:
            sys.exit(f"{event} came when ping {number} was due")

    return step, PING_PAUSE_SECONDS


def churning(near, far):
    """A step adds a filter beside the workload's, above its highest band, and removes it."""

    def step(number: int) -> None:
        low = BANDS * 100 + number
        far.subscribe(f"symbol = 'S{number % 10}' AND price BETWEEN {low} AND {low + 1}").close()

    return step, 0


def main() -> None:
    setup, numbers = hear(), itertools.count()
    near, far = (contrada.connect_sync(f"127.0.0.1:{port}") for port in setup["ports"])
    with near as near, far as far:
        step, pause_seconds = {"ping": pinging, "churn": churning}[setup["role"]](near, far)
        step(next(numbers))
        say()
        while hear():
            say()
            seconds = []
            while not seconds or not select.select([sys.stdin], [], [], pause_seconds)[0]:
                began = time.monotonic()
                step(next(numbers))
                seconds.append(time.monotonic() - began)
            hear()
            say(seconds=seconds)


if __name__ == "__main__":
    main()
