"""A durable subscription passes over no event unless it is told to."""

import contextlib
from dataclasses import make_dataclass

import pytest

import contrada

Sent = make_dataclass("Order", ["n", "total"])
Broken = make_dataclass("Order", [("n", int), ("total", int)])
Mended = make_dataclass("Order", [("n", int), ("total", int | str)])


@pytest.fixture
def opened(brokers, tmp_path):
    """Opens a durable subscription that has four orders waiting, of which the second is unfit."""

    @contextlib.contextmanager
    def open(kind, **options):
        with (
            contrada.connect_sync(brokers.url(), state_file=tmp_path / "state") as client,
            client.subscribe(kind, durable="orders", **options) as orders,
        ):
            yield orders

    with open(Mended):
        pass
    with contrada.connect_sync(brokers.url()) as shop:
        for n, total in enumerate([5, "free", 7, 8]):
            shop.publish(Sent(n, total))
    return open


def take(orders, count, many=False):
    taken = []
    while len(taken) < count:
        taken += orders.get_many(30) if many else [orders.get(30)]
    for order in taken:
        contrada.event_of(order).ack()
    return [order.n for order in taken]


@pytest.mark.parametrize("ack", ["auto", "manual"])
@pytest.mark.parametrize("many", [False, True])
@pytest.mark.parametrize("on_unfit", [None, lambda *_: 1 / 0])
def test_it_stops_there_until_the_class_is_mended(opened, ack, many, on_unfit):
    with opened(Broken, ack=ack, on_unfit=on_unfit) as orders:
        assert take(orders, 1, many) == [0]
        for _ in range(2):
            with pytest.raises(contrada.EventError, match=r"Order.total should be .* on_unfit="):
                take(orders, 1, many)
        assert orders.events_unfit == 1
    with opened(Mended) as orders:
        assert take(orders, 3) == [1, 2, 3]


@pytest.mark.parametrize(
    ("ack", "on_unfit", "again"),
    [
        ("auto", lambda *_: None, [3]),
        ("manual", lambda event, _: event.ack(), [3]),
        ("manual", lambda *_: None, [1, 2, 3]),
    ],
)
def test_what_on_unfit_takes_is_done_as_any_other_event(opened, ack, on_unfit, again):
    with opened(Broken, ack=ack, on_unfit=on_unfit) as orders:
        assert take(orders, 2) == [0, 2]
    with opened(Mended) as orders:
        assert take(orders, len(again)) == again
