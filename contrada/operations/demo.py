"""A real cluster, a stream of generated quotes, and an account of where they went."""

import random
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import trio

import contrada
from contrada.errors import Error
from contrada.operations.demo_queries import demonstrate_queries
from contrada.operations.ports import free_ports
from contrada.operations.service.assignment import Assignment
from contrada.operations.service.signals import Orders, run_service
from contrada.operations.service.supervisor import supervise
from contrada.operations.tables import format_table
from contrada.protocol.address import Address
from contrada.topology.cluster_file import load_cluster
from contrada.topology.model import Cluster
from contrada.topology.shape import behind, descend

Quote = dict[str, Any]

_QUOTE_COUNT = 10_000
_TIMEOUT_SECONDS = 60
_PUBLISHER = "exchange"
_ADVERTISEMENT = "kind = 'quote'"
_USUAL_PRICES = {"ACME": 100, "BOLT": 42, "CRUX": 250, "DYNA": 18, "ECHO": 75, "FLUX": 130}
_CLUSTER_FILE = """\
cluster: demo
data_dir: none
brokers:
  exchange: {{address: 127.0.0.1:{}}}
  hub:      {{address: 127.0.0.1:{}}}
  milan:    {{address: 127.0.0.1:{}}}
  denver:   {{address: 127.0.0.1:{}}}
links: [[exchange, hub], [milan, hub], [denver, hub]]
"""
_PICTURE = """\
                     +-- milan
  exchange --- hub --+
                     +-- denver"""


@dataclass
class _Subscriber:
    broker: str
    filter_text: str
    wants: Callable[[Quote], bool]
    """The filter again, in plain Python, so that the check does not rest on what it checks."""
    received: list[Quote] = field(default_factory=list)


def _subscribers() -> list[_Subscriber]:
    return [
        _Subscriber("milan", "symbol = 'ACME'", lambda quote: quote["symbol"] == "ACME"),
        _Subscriber(
            "milan",
            "symbol = 'ACME' AND price < 95",
            lambda quote: quote["symbol"] == "ACME" and quote["price"] < 95,
        ),
        _Subscriber(
            "denver",
            "symbol = 'ACME' AND volume >= 900",
            lambda quote: quote["symbol"] == "ACME" and quote["volume"] >= 900,
        ),
        _Subscriber("denver", "price BETWEEN 40 AND 42", lambda quote: 40 <= quote["price"] <= 42),
        _Subscriber("denver", "kind = 'weather'", lambda quote: quote["kind"] == "weather"),
    ]


def _quotes() -> list[Quote]:
    chance = random.Random(1)
    return [
        {
            "kind": "quote",
            "symbol": symbol,
            "price": round(_USUAL_PRICES[symbol] * chance.gauss(1, 0.05), 2),
            "volume": chance.randint(1, 1000),
        }
        for symbol in chance.choices(list(_USUAL_PRICES), k=_QUOTE_COUNT)
    ]


def run_demo(say: Callable[[str], None], show: Callable[[str], None]) -> None:
    async def work(orders: Orders) -> None:
        path, text = "demo.yaml", _CLUSTER_FILE.format(*free_ports(4))
        cluster = load_cluster(path, text=text)
        say("Starting four brokers, a process each...")
        with orders.until_stop, trio.move_on_after(_TIMEOUT_SECONDS):
            async with supervise(Assignment.check(path, text, cluster.brokers)) as supervisor:
                await _demonstrate(cluster, await supervisor.start(), show)
            return
        if orders.until_stop.cancel_called:
            raise KeyboardInterrupt
        raise Error(f"the demo did not finish within {_TIMEOUT_SECONDS}s")

    run_service(work)


async def _demonstrate(
    cluster: Cluster, addresses: dict[str, Address], show: Callable[[str], None]
) -> None:
    quotes, subscribers = _quotes(), _subscribers()
    async with AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(
                contrada.connect(address.url, tls=False, token="")
            )
            for name, address in addresses.items()
        }
        publisher = clients[_PUBLISHER]
        await publisher.advertise(_ADVERTISEMENT)

        async def collect(subscriber: _Subscriber, subscription: contrada.Subscription) -> None:
            due = sum(map(subscriber.wants, quotes))
            while len(subscriber.received) < due:
                subscriber.received += [event.to_dict() for event in await subscription.get_many()]

        async with trio.open_nursery() as nursery:
            for subscriber in subscribers:
                subscription = await clients[subscriber.broker].subscribe(subscriber.filter_text)
                nursery.start_soon(collect, subscriber, subscription)
            for quote in quotes:
                await publisher.publish(quote)
            await publisher.flush()
        status, routes = await publisher.status(), await publisher.routes()
        answers = await demonstrate_queries(publisher, clients["milan"], _PUBLISHER, "hub")

    links = {
        (near, far): status["brokers"][near]["links"][far]
        for _, near, far in descend(cluster.links, _PUBLISHER)
    }
    show(_report(subscribers, links, routes["brokers"]))
    _verify(cluster, quotes, subscribers, links)
    show(
        "\nChecked: each subscriber got exactly its quotes, in order, and each link carried\n"
        "only what was wanted behind it."
    )
    show(answers)


def _report(
    subscribers: list[_Subscriber], links: dict[tuple[str, str], Any], routes: dict[str, Any]
) -> str:
    toward_publisher = {far: near for near, far in links}
    deliveries = [
        (
            each.broker,
            each.filter_text,
            len(each.received),
            _how_far(each, toward_publisher, routes),
        )
        for each in subscribers
    ]
    traffic = [
        (f"{near} -> {far}", link["events_sent"], link["events_spared"], link["filters_received"])
        for (near, far), link in links.items()
    ]
    carried = sum(link["events_sent"] for link in links.values())
    return "\n\n".join(
        [
            f"\n{_PICTURE}",
            f"A publisher at {_PUBLISHER} advertised {_ADVERTISEMENT} and sent "
            f"{_QUOTE_COUNT:,} generated quotes.",
            format_table(("subscriber", "filter", "received", "the filter was"), deliveries),
            format_table(("link", "carried", "spared", "filters"), traffic),
            f"Quotes crossed a link {carried:,} times. Flooding would have taken "
            f"{_QUOTE_COUNT * len(links):,}.",
        ]
    )


def _how_far(
    subscriber: _Subscriber, toward_publisher: dict[str, str], routes: dict[str, Any]
) -> str:
    """Follow a filter through the brokers' real tables, to where it stopped."""
    own, broker = contrada.Filter(subscriber.filter_text), subscriber.broker
    while broker != _PUBLISHER:
        following = toward_publisher[broker]
        standing = map(contrada.Filter, routes[broker]["links"][following]["subscriptions"])
        cover = next((other for other in standing if other.covers(own)), None)
        if cover is None:
            return f"held at {broker}: nobody advertises it"
        if not own.covers(cover):
            return f"held at {broker}: covered by {cover}"
        broker = following
    return f"sent on to {_PUBLISHER}"


def _verify(
    cluster: Cluster,
    quotes: list[Quote],
    subscribers: list[_Subscriber],
    links: dict[tuple[str, str], Any],
) -> None:
    for subscriber in subscribers:
        if subscriber.received != list(filter(subscriber.wants, quotes)):
            raise Error(f"the subscriber to {subscriber.filter_text} got the wrong quotes")
    for (near, far), link in links.items():
        beyond = behind(cluster.links, near, far)
        tests = [subscriber.wants for subscriber in subscribers if subscriber.broker in beyond]
        wanted = sum(any(wants(quote) for wants in tests) for quote in quotes)
        if link["events_sent"] != wanted:
            raise Error(f"{near} sent {far} {link['events_sent']} quotes, but {wanted} were wanted")
