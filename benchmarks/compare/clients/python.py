"""The publisher and the subscriber for every Python library, so that all are timed alike."""

import asyncio
import itertools
import os
import time
import traceback

from benchmarks.compare.checker import Checker
from benchmarks.compare.clients import hear, say
from benchmarks.compare.clients.libraries import LIBRARIES
from benchmarks.compare.workload import Plan, Workload

GROUP_SIZE = 50


async def in_groups(steps) -> None:
    """One at a time is slow for thousands, and all at once would overflow a listener's backlog."""
    while group := list(itertools.islice(steps, GROUP_SIZE)):
        await asyncio.gather(*group)


async def publish(clients, workload: Workload) -> None:
    (client,) = clients
    plan, payload = Plan(workload), workload.payload()
    if workload.advertised:
        await client.advertise()
    say()
    while order := await asyncio.to_thread(hear):
        events = [event for event, _ in plan.first(order["count"])]
        say()
        await asyncio.to_thread(hear)
        began, departures = time.monotonic(), []
        if workload.pace == "burst":
            await client.send(events, payload)
        elif workload.pace == "lone":
            for event in events:
                await client.send([event], payload)
                await client.flush()
        else:
            for number, event in enumerate(events):
                await asyncio.sleep(began + number / workload.paced_per_second - time.monotonic())
                departures.append(time.monotonic())
                await client.send([event], payload)
        if workload.flushed:
            await client.flush()
        finished = time.monotonic()
        # Reporting waits until it is asked for, so as not to delay the last events.
        await asyncio.to_thread(hear)
        say(began=began, finished=finished, departures=departures)


async def subscribe(clients, workload: Workload) -> None:
    plan, texts = Plan(workload), workload.filter_texts()
    checker = Checker(workload.payload(), is_timing_each=workload.pace == "paced")

    def take_for(connection: int):
        if not connection:
            return checker.take
        return lambda _, event, payload=None: checker.take(connection, event, payload)

    if workload.covered:
        await clients[0].cover()
    began = time.monotonic()
    await in_groups(
        client.listen(workload, texts, take_for(connection))
        for connection, client in enumerate(clients)
    )
    say(seconds=time.monotonic() - began)
    while order := await asyncio.to_thread(hear):
        if "uncover" in order:
            await clients[0].uncover()
            say()
            continue
        planned = plan.first(order["count"])
        checker.expect(planned)
        for connection in range(1, len(clients)):
            checker.expect((event, connection) for event, _ in planned)
        say()
        await asyncio.to_thread(hear)
        fault = await asyncio.to_thread(checker.wait)
        say(fault=fault, finished=checker.finished, arrivals=checker.arrivals)


async def main() -> None:
    setup = hear()
    workload, is_publisher = Workload(**setup["workload"]), setup["role"] == "publisher"
    count = 1 if is_publisher else workload.connections
    clients = [LIBRARIES[setup["client"]]() for _ in range(count)]
    try:
        await in_groups(client.connect(setup["port"]) for client in clients)
        await (publish if is_publisher else subscribe)(clients, workload)
    except Exception:
        say(fault=traceback.format_exc())
    finally:
        # The clients' tasks and threads would keep an orphan alive.
        os._exit(1)


if __name__ == "__main__":
    asyncio.run(main())
