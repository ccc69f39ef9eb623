"""What a subscription to state costs beside many retained values that it does not want.

python -m benchmarks.state [--devices N] [--retained N] [--keys N]
"""

import argparse
import resource
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS

FILTERS = ["n = {n}", "topic MATCHES '+/{n}/state'", "level >= {n} AND level < {next}"]


def retain(site: MqttSite, count: int) -> None:
    with site.client() as client:
        for n in range(count):
            topic = f"devices/{n}/state"
            client.publish({"topic": topic, "n": n, "level": n + 0.5}, retain_key=topic)
        client.flush()


def commands(devices: int, retained: int) -> str:
    """From the first SUBSCRIBE until every device has had a command on its own topic."""
    with tempfile.TemporaryDirectory() as directory:
        site = MqttSite(Path(directory))
        with site.broker(), site.client() as client:
            retain(site, retained)
            fleet = [site.device().connect() for _ in range(devices)]
            started = time.perf_counter()
            with suppress(TimeoutError):
                for n, device in enumerate(fleet):
                    device.socket.sendall(device.subscribing({f"devices/{n}/command": 0}))
                for device in fleet:
                    device.read()
                for n in range(devices):
                    client.publish({"topic": f"devices/{n}/command"})
                for device in fleet:
                    device.get()
                return f"{time.perf_counter() - started:.1f} s"
            return f"over {PATIENCE_SECONDS} s"


def lookups(keys: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        site = MqttSite(Path(directory))
        with site.broker() as broker, site.client() as client:
            process = psutil.Process(broker.process.pid)
            retain(site, keys)
            live = client.subscribe("live")

            def cpu_seconds() -> float:
                return sum(process.cpu_times()[:2])

            def look_up(text: str, n: int) -> float:
                """Returns the longest that a live event took meanwhile."""
                longest = 0.0
                with client.subscribe(text.format(n=n, next=n + 1), current=True) as state:
                    while True:
                        with suppress(TimeoutError):
                            assert state.get(0.02)["n"] == n
                            return longest
                        sent = time.perf_counter()
                        client.publish({"live": True})
                        live.get(PATIENCE_SECONDS)
                        longest = max(longest, time.perf_counter() - sent)

            for text in FILTERS:
                before = cpu_seconds()
                longest = look_up(text, keys - 1)
                first, before, rounds = cpu_seconds() - before, cpu_seconds(), 0
                while rounds < 200 and cpu_seconds() < before + 3:
                    look_up(text, keys - 1 - (rounds := rounds + 1))
                print(
                    f"one key of {keys:,} by {text.format(n='N', next='N+1')}: "
                    f"{first * 1000:,.0f} ms of the broker's CPU at first, with live events "
                    f"taking up to {longest * 1000:.0f} ms, "
                    f"and then {(cpu_seconds() - before) / rounds * 1000:,.1f} ms"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--retained", type=int, default=10_000)
    parser.add_argument("--keys", type=int, default=200_000)
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2 * options.devices + 1024), most))
    for retained in (0, options.retained):
        took = commands(options.devices, retained)
        print(f"{options.devices:,} MQTT devices beside {retained:,} retained messages: {took}")
    lookups(options.keys)


if __name__ == "__main__":
    main()
