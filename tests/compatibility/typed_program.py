"""A user's program, with only public names. `mypy` checks it strictly, and a test runs it.

It returns the objects that it met. Each `type: ignore` marks a mistake that mypy must catch.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Unpack, assert_type

import anyio
import networkx

import contrada
import contrada.testing
from contrada import simulations

PATIENCE = timedelta(seconds=30)
PAIR = contrada.sequence("n = 1", {"n": 2}, within=60)


@dataclass
class Quote:
    symbol: str
    price: float


def follow(
    client: contrada.SyncClient, **options: Unpack[contrada.SubscribeOptions]
) -> contrada.SyncSubscription:
    return client.subscribe("n > 0", **options)


async def asynchronous(url: str) -> list[object]:
    cheap = contrada.instances(Quote, where="price < 100")
    async with (
        (connecting := contrada.connect(url, close_timeout=PATIENCE)) as client,
        (opening := client.subscribe(contrada.Filter("n > 0") & contrada.Filter("n < 9"))) as plain,
        client.subscribe(Quote, where={"symbol": "IBM"}) as quotes,
        client.subscribe_many([cheap]) as bargains,
        client.subscribe(PAIR) as pairs,
        client.consume("jobs") as jobs,
        client.advertise() as ad,
        client.view("n > 0") as view,
    ):
        assert_type(view.get("key"), contrada.Event | None)
        await client.publish(Quote("IBM", 99.5), b"signed", priority="high", ttl=60)
        async with client.transaction() as both:
            await both.publish({"n": 1})
            await both.publish({"n": 2})
        event = assert_type(await plain.get(PATIENCE), contrada.Event)
        assert_type(event.published_at, datetime)
        assert_type(await bargains.get_many(PATIENCE), list[Quote])
        async for quote in quotes:
            assert_type(contrada.event_of(assert_type(quote, Quote)).payload, bytes | None)
            break
        match = assert_type(await pairs.get(PATIENCE), contrada.Match)
        job = assert_type(await jobs.get(PATIENCE), contrada.QueuedEvent)
        await job.ack()
        offers = client.advertisements()
        offered = assert_type(await offers.get(PATIENCE), list[contrada.Offered])
    handles = [client, opening, plain, quotes, pairs, jobs, ad, both, offers, view, view.changes()]
    return [*handles, connecting, cheap, event, match, job, *offered]


def blocking(url: str) -> list[object]:
    options: contrada.ConnectOptions = {"when_full": "raise"}
    with (
        contrada.connect_sync([url], **options) as client,
        follow(client, wait="local") as plain,
        client.subscribe(Quote) as quotes,
        client.subscribe(PAIR) as pairs,
        client.consume("jobs") as jobs,
        client.advertise() as ad,
        client.view("n > 0") as view,
    ):
        assert_type(changes := view.changes(), contrada.SyncChanges)
        with client.transaction() as alone:
            alone.publish(Quote("IBM", 99.5))
        assert_type(next(quotes), Quote)
        assert_type(pairs.events_late, int)
        assert_type(plain.gaps, list[contrada.Gap])
        assert_type(client.status(), dict[str, Any])
        if TYPE_CHECKING:
            client.publish("n = 1")  # type: ignore[arg-type]
            client.publish({}, priority="urgent")  # type: ignore[arg-type]
            client.subscribe("n > 0", durabel="name")  # type: ignore[call-overload]
            contrada.connect_sync(url, when_full="drop")  # type: ignore[arg-type]
        return [
            client,
            plain,
            quotes,
            pairs,
            jobs,
            ad,
            alone,
            view,
            changes,
            client.advertisements(),
        ]


def simulated() -> list[object]:
    workload = simulations.Stocks(subscriptions=2, publishers=1, events=2)
    run = simulations.simulate(networkx.path_graph(2), workload, "covering", seed=1)
    assert_type(run.missed, int)
    return [workload, run, *run.links, *run.brokers]


def main() -> list[object]:
    with contrada.testing.cluster(queues={"jobs": {"filter": "n = 1"}}) as brokers:
        met = [brokers, *anyio.run(asynchronous, brokers.url()), *blocking(brokers.url())]
    with contrada.embedded(data_dir="none") as broker:
        assert_type(broker.url, str)
        met.append(broker)
    try:
        contrada.Filter("price <")
    except contrada.FilterError as error:
        assert_type(error.column, int | None)
        met.append(error)
    return [
        *met,
        *simulated(),
        PAIR,
        contrada.Filter(),
        contrada.Query(),
        contrada.Gap("a/b", 0, None, "gone"),
    ]
