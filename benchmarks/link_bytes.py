"""The bytes that cross a link from a site, beside a Mosquitto bridge and NATS leaf nodes.

    python -m benchmarks.link_bytes [WORD ...]

A proxy on the link counts both directions, from the first event until the subscriber has its last.
With words, only the cases whose names have them all are run.
To add a case, add a row to `CASES`.
"""

import json
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from queue import SimpleQueue
from statistics import mean
from typing import Any, NamedTuple

import anyio
import nats
from paho.mqtt import client as paho

import contrada
from benchmarks.compare import servers
from benchmarks.fleet import readings
from benchmarks.proxy import Proxy
from contrada.operations.ports import free_ports
from contrada.operations.tables import format_table
from tests.processes import PATIENCE_SECONDS, Brokers, wait_until

Event = dict[str, Any]
EVENTS = list(readings())
FIELDS = [{name: event[name] for name in ("id", "celsius", "fuel_percent")} for event in EVENTS]


class Case(NamedTuple):
    query: str
    needed: list[Event]
    """What the subscriber must get, worked out without Contrada."""
    vehicle: str | None = None
    """The others can select only by topic, and that names the vehicle."""
    pause_seconds: float = 0.005
    """Between events. With none, Contrada sends them in batches."""
    options: dict[str, Any] | None = None
    """For `subscribe`. With `since`, it comes after the events, which only Contrada can do."""

    @property
    def is_late(self) -> bool:
        return "since" in (self.options or ())


CASES = {
    "every event": Case("TRUE", EVENTS),
    "every event, in one burst": Case("TRUE", EVENTS, pause_seconds=0),
    "one vehicle of 20": Case(
        "id = 'truck-0007'", [e for e in EVENTS if e["id"] == "truck-0007"], "truck-0007"
    ),
    "the readings over 95 degrees": Case("celsius > 95", [e for e in EVENTS if e["celsius"] > 95]),
    "3 fields": Case("SELECT id, celsius, fuel_percent", FIELDS),
    "3 fields, in one burst": Case("SELECT id, celsius, fuel_percent", FIELDS, pause_seconds=0),
    "each vehicle's latest, once a minute": Case(
        "TRUE", EVENTS[:20] + EVENTS[-20:], options={"latest_by": "id", "min_interval": 60}
    ),
    "each vehicle's latest, catching up": Case(
        "TRUE", EVENTS[-20:], options={"latest_by": "id", "since": timedelta(hours=1)}
    ),
    "an average for each minute": Case(
        "SELECT AVG(celsius) AS mean EVERY 1m", [{"mean": mean(e["celsius"] for e in EVENTS)}]
    ),
    "an average for each minute and vehicle": Case(
        "SELECT id, AVG(celsius) AS mean GROUP BY id EVERY 1m",
        [
            {"id": id, "mean": mean(e["celsius"] for e in EVENTS if e["id"] == id)}
            for id in sorted({e["id"] for e in EVENTS})
        ],
    ),
}


def as_json(event: Event) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode()


def zlib_sizes(events: list[Event]) -> list[int]:
    """Of their JSON as one file, and as a stream that holds no event back for the next."""
    lines, stream = [as_json(event) + b"\n" for event in events], zlib.compressobj()
    flushed = sum(len(stream.compress(line) + stream.flush(zlib.Z_SYNC_FLUSH)) for line in lines)
    return [len(zlib.compress(b"".join(lines))), flushed]


def paced(case: Case) -> Iterator[Event]:
    for event in EVENTS:
        yield event
        if case.pause_seconds:
            time.sleep(case.pause_seconds)


def count_by_topic(case: Case) -> int:
    return sum(case.vehicle in (None, event["id"]) for event in EVENTS)


@contextmanager
def counting(proxy: Proxy, counts: list[int]) -> Iterator[None]:
    time.sleep(1)  # For the subscription to reach the site.
    before = proxy.bytes_carried
    yield
    counts.append(proxy.bytes_carried - before)


def over_contrada(case: Case, counts: list[int], **keys: object) -> None:
    with (
        Proxy(lambda: brokers.urls["hub"]) as proxy,
        tempfile.TemporaryDirectory() as folder,
        Brokers(folder, [("site", "hub", {"via": proxy.url, **keys})]) as brokers,
    ):
        brokers.start()
        with (
            contrada.connect_sync(brokers.urls["hub"]) as reader,
            contrada.connect_sync(brokers.urls["site"]) as writer,
        ):
            subscribe = partial(reader.subscribe, case.query, **case.options or {})
            subscription = None if case.is_late else subscribe()
            writer.advertise()
            if is_totals := "EVERY" in case.query:
                # So that the events fall in one window, and all its heartbeats are counted.
                time.sleep(60 - time.time() % 60)
            with counting(proxy, counts):
                for event in paced(case):
                    writer.publish(event)
                if subscription is None:
                    writer.flush()
                    subscription = subscribe()
                got = [subscription.get(PATIENCE_SECONDS + 60).to_dict() for _ in case.needed]
            for row in got if is_totals else ():
                del row["window_start"], row["window_end"], row["complete"]
            assert got == case.needed


def over_mosquitto(case: Case, counts: list[int]) -> None:
    """A bridge sends all that its file names, so that has just the wanted topic. QoS is 1."""
    topic, arrived = f"fleet/{case.vehicle or '+'}", SimpleQueue[None]()
    with (
        servers.mosquitto() as hub,
        Proxy(lambda: f"127.0.0.1:{hub.ports[0]}") as proxy,
        servers.mosquitto(f"connection hub\naddress {proxy.url}\ntopic {topic} out 1\n") as site,
    ):
        reader, writer = clients = [paho.Client(paho.CallbackAPIVersion.VERSION2) for _ in "rw"]
        reader.on_message = lambda *_: arrived.put(None)
        for client, server in zip(clients, (hub, site), strict=True):
            client.connect("127.0.0.1", server.ports[0])
            client.loop_start()
        reader.subscribe(topic, 1)
        wait_until(lambda: proxy.bytes_carried)
        with counting(proxy, counts):
            for event in paced(case):
                writer.publish(f"fleet/{event['id']}", as_json(event), 1)
            for _ in range(count_by_topic(case)):
                arrived.get(timeout=PATIENCE_SECONDS)
        for client in clients:
            client.disconnect()
            client.loop_stop()


async def over_nats(case: Case, counts: list[int]) -> None:
    (port,) = free_ports(1)
    with (
        servers.nats(f"leafnodes {{{{ listen: 127.0.0.1:{port}, no_advertise: true }}}}") as hub,
        Proxy(lambda: f"127.0.0.1:{port}") as proxy,
        servers.nats(f'leafnodes {{{{ remotes: [{{{{url: "nats://{proxy.url}"}}}}] }}}}') as site,
    ):
        reader, writer = [await nats.connect(f"127.0.0.1:{each.ports[0]}") for each in (hub, site)]
        subscription = await reader.subscribe(f"fleet.{case.vehicle or '*'}")
        await reader.flush()
        wait_until(lambda: proxy.bytes_carried)
        with counting(proxy, counts):
            for event in paced(case):
                await writer.publish(f"fleet.{event['id']}", as_json(event))
                await writer.flush()
            for _ in range(count_by_topic(case)):
                await subscription.next_msg(PATIENCE_SECONDS)
        await reader.close()
        await writer.close()


SYSTEMS: dict[str, Callable[[Case, list[int]], None]] = {
    "Contrada": over_contrada,
    "uncompressed": partial(over_contrada, compression=False),
    "Mosquitto": over_mosquitto,
    "NATS": partial(anyio.run, over_nats),
}


def main() -> None:
    rows = []
    for name, case in CASES.items():
        if not all(word in name for word in sys.argv[1:]):
            continue
        counts = [len(case.needed), *zlib_sizes(case.needed)]
        left_out = ("Mosquitto", "NATS") if case.is_late else ()
        for system, measure in SYSTEMS.items():
            if system not in left_out:
                measure(case, counts)
        rows.append([name, *counts, *["-"] * len(left_out)])
    headings = ["the subscriber needs", "events", "their JSON, zlib", "flushed after each"]
    print(format_table([*headings, *SYSTEMS], rows))


if __name__ == "__main__":
    main()
