"""The demo's second part: the bytes that a link carries for fields, for totals and for a view."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import contrada
from contrada.errors import Error
from contrada.operations.tables import format_table

Reading = dict[str, Any]

_READING_COUNT = 2000
_VAN_COUNT = 20
_ALL = "kind = 'van'"
_FIELDS = "SELECT van, celsius WHERE kind = 'van'"
_TOTALS = "SELECT depot, COUNT(*), MAX(celsius) WHERE kind = 'van' GROUP BY depot EVERY 1s"
_HOT = "kind = 'van' AND celsius > 90"


def _readings() -> list[Reading]:
    chance = random.Random(1)
    gauges = ("speed", "fuel", "volts", "load", "latitude", "longitude", "heading", "odometer")
    return [
        {
            "kind": "van",
            "van": f"van-{number % _VAN_COUNT}",
            "depot": ("north", "south")[number % 2],
            "celsius": round(chance.gauss(85, 8), 1),
            **{name: round(chance.uniform(0, 100), 2) for name in gauges},
        }
        for number in range(_READING_COUNT)
    ]


async def demonstrate_queries(
    publisher: contrada.Client, subscriber: contrada.Client, near: str, far: str
) -> str:
    """`near` is the publisher's broker, and `far` the next one toward the subscriber."""
    readings = _readings()
    await publisher.advertise(_ALL)

    async def publish() -> None:
        for reading in readings:
            await publisher.publish(reading, retain_key=reading["van"])
        await publisher.flush()

    async def take_events(query: str, expected: list[Reading]) -> str:
        received: list[Reading] = []
        async with await subscriber.subscribe(query) as subscription:
            await publish()
            while len(received) < len(expected):
                received += [event.to_dict() for event in await subscription.get_many()]
        _check(query, received == expected)
        return f"{len(received):,} events"

    async def take_totals() -> str:
        rows: list[contrada.Event] = []
        async with await subscriber.subscribe(_TOTALS) as subscription:
            await publish()
            while sum(row["count"] for row in rows) < len(readings):
                rows += [row for row in await subscription.get_many() if row["complete"]]
        for depot, count in Counter(each["depot"] for each in readings).items():
            own = [row for row in rows if row["depot"] == depot]
            hottest = max(each["celsius"] for each in readings if each["depot"] == depot)
            _check(_TOTALS, sum(row["count"] for row in own) == count)
            _check(_TOTALS, max(row["max_celsius"] for row in own) == hottest)
        return f"{len(rows)} rows"

    async def take_view() -> str:
        hot = {each["van"]: each for each in readings[-_VAN_COUNT:] if each["celsius"] > 90}
        async with await subscriber.view(_HOT) as view:
            await view.wait_until_complete()
            _check(_HOT, {van: event.to_dict() for van, event in view.items()} == hot)
        return f"{len(hot)} hot vans"

    async def bytes_sent() -> int:
        return int((await publisher.status())["brokers"][near]["links"][far]["bytes_sent"])

    async def measure(taking: Callable[[], Awaitable[str]]) -> tuple[str, int]:
        before = await bytes_sent()
        return await taking(), await bytes_sent() - before

    # The first window of totals would count the other rounds' readings too.
    totals = await measure(take_totals)
    fields = [{"van": each["van"], "celsius": each["celsius"]} for each in readings]
    results = {
        _ALL: await measure(lambda: take_events(_ALL, readings)),
        _FIELDS: await measure(lambda: take_events(_FIELDS, fields)),
        _TOTALS: totals,
        f"a live view of {_HOT}, opened afterwards": await measure(take_view),
    }
    whole = results[_ALL][1]
    table = [
        (asked, got, size, f"{1 - size / whole:.1%}") for asked, (got, size) in results.items()
    ]
    return (
        f"\nOnly the answer needs to cross. {_VAN_COUNT} vans then sent {len(readings):,} readings "
        f"of {len(readings[0])} attributes,\nand these are the bytes that {near} sent {far}.\n\n"
        + format_table(("subscription", "received", "bytes", "spared"), table)
    )


def _check(query: str, is_right: bool) -> None:
    if not is_right:
        raise Error(f"the subscriber to {query} got the wrong answer")
