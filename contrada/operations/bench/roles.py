"""The publisher and the subscriber. Each does what `run.py` asks over a pipe, and answers.

Both are on one host, so they can compare readings of `time.monotonic`.
"""

import time
from array import array
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import anyio

import contrada
from contrada.operations.bench.arrivals import Arrivals
from contrada.operations.bench.plan import Plan

_POLL_SECONDS = 0.05


class Sent(NamedTuple):
    """The publisher's account of a phase."""

    events: int
    began: float
    ended: float


class Received(NamedTuple):
    """A subscriber's account of a phase."""

    ended: float
    latencies_seconds: "array[float]"
    faults: list[str]


async def _ask(pipe: Connection, answer: object) -> Any:
    """Give an answer, and wait for the next order."""
    await anyio.to_thread.run_sync(pipe.send, answer)
    await anyio.wait_readable(pipe.fileno())
    return pipe.recv()


def _first_event(plan: Plan) -> dict[str, Any]:
    # Every name has the prefix, so that no filter on a user's own attributes is met by chance.
    return {
        "bench_run": plan.run,
        "bench_number": 0,
        "bench_slot": 0,
        "bench_sent": 0.0,
        "bench_kind": "quote",
        "bench_symbol": "ACME",
        "bench_venue": "north",
        "bench_price": 99.37,
        "bench_volume": 1200,
        "bench_open": True,
    }


async def publish(client: contrada.Client, plan: Plan, pipe: Connection) -> None:
    """Publish as fast as possible for the throughput phase, and then at a steady rate."""
    event, payload = _first_event(plan), bytes(plan.payload_bytes) or None
    await client.advertise(f"bench_run = '{plan.run}'", attributes=list(event))
    await _ask(pipe, client.broker)

    most, seconds = plan.throughput_limits
    began = time.monotonic()
    for number in range(most):
        event["bench_number"], event["bench_slot"] = number, number % plan.filters
        await client.publish(event, payload)
        if time.monotonic() - began >= seconds:
            break
    await client.flush()
    first = number + 1
    await _ask(pipe, Sent(first, began, time.monotonic()))

    began = time.monotonic()
    for step, number in enumerate(range(first, first + plan.latency_events), 1):
        await anyio.sleep(max(0, began + step / plan.latency_rate - time.monotonic()))
        event["bench_number"], event["bench_slot"] = number, number % plan.filters
        event["bench_sent"] = time.monotonic()
        await client.publish(event, payload)
    await client.flush()
    await _ask(pipe, Sent(plan.latency_events, began, time.monotonic()))


async def subscribe(client: contrada.Client, plan: Plan, pipe: Connection) -> None:
    """Receive events, and after each phase report their latencies and any faults."""
    subscription = await client.subscribe_many(
        f"bench_run = '{plan.run}' AND bench_slot = {slot}" for slot in range(plan.filters)
    )
    arrivals, latencies, last_arrival = Arrivals(), array("d"), 0.0

    async def read() -> None:
        nonlocal last_arrival
        async for event in subscription:
            last_arrival = time.monotonic()
            arrivals.add(event["bench_number"])
            if sent := event["bench_sent"]:
                latencies.append(last_arrival - sent)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        published = await _ask(pipe, client.broker)
        while True:
            asked = time.monotonic()
            while (
                arrivals.end < published
                and time.monotonic() < max(asked, last_arrival) + plan.timeout_seconds
            ):
                await anyio.sleep(_POLL_SECONDS)
            faults = [*arrivals.faults(published), *map(_describe_gap, subscription.gaps)]
            published = await _ask(pipe, Received(last_arrival, latencies, faults))


def _describe_gap(gap: contrada.Gap) -> str:
    span = f"from {gap.start} on" if gap.end is None else f"{gap.start} to {gap.end - 1}"
    return f"a gap in the log of {gap.origin}, at its events {span} ({gap.reason})"
