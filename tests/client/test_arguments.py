"""A mistake in an argument is an InputError that names it."""

import math
from datetime import UTC, datetime, timedelta

import pytest

import contrada
from tests.client.helpers import numbers, publish_all


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"urls": ("127.0.0.1", 1)}, "name a broker as 'HOST:PORT'"),
        ({"urls": []}, "name a broker as 'HOST:PORT'"),
        ({"close_timeout": "10"}, "close_timeout is a number of seconds"),
        ({"max_buffered": 0}, "max_buffered must be a whole number from 1 up"),
        ({"when_full": "drop"}, "when_full is one of 'wait', 'drop_oldest', 'raise'"),
        ({"wait": "local"}, "wait is True or False"),
        ({"state_file": 3}, "state_file is a path"),
        ({"state_file": ""}, "state_file is a path"),
        ({"name": "a\nb"}, "printable"),
        ({"name": ""}, "printable characters, not ''"),
        ({"max_buffered": True}, "max_buffered must be a whole number"),
        ({"timeout": 1}, "connect has no option 'timeout'"),
    ],
)
def test_connect(brokers, options, reason):
    with (
        pytest.raises(contrada.InputError, match=reason),
        contrada.connect_sync(**{"urls": brokers.url(), **options}),
    ):
        pass


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"ack": "manual"}, "add durable=NAME"),
        ({"since": 60}, "since is how long ago"),
        ({"since": timedelta(seconds=-1)}, "since is how long ago"),
        ({"since": datetime(2026, 1, 1)}, "a datetime with a time zone"),
        ({"wait": False}, "wait is one of 'cluster', 'local'"),
        ({"on_gap": "warn"}, "on_gap must be a plain function"),
        ({"replay": True}, "subscribe has no option 'replay'"),
    ],
)
def test_subscribe(brokers, options, reason):
    with (
        contrada.connect_sync(brokers.url()) as client,
        pytest.raises(contrada.InputError, match=reason),
    ):
        client.subscribe(**options)


@pytest.mark.parametrize("filters", [{"symbol": "IBM"}, "x = 1", None])
def test_subscribe_many_takes_only_a_list(brokers, filters):
    with (
        contrada.connect_sync(brokers.url()) as client,
        pytest.raises(contrada.InputError, match="takes a list of filters"),
    ):
        client.subscribe_many(filters)


ODD_VALUES = [
    *(None, True, -1, 0, 1.5, 10**5000, math.nan, math.inf),
    *("", "x\0", "\ud800", "?" * 5000, b"x", [1], {1: 2}, object(), int),
    *(timedelta.max, timedelta.min, datetime.min.replace(tzinfo=UTC)),
]


def connect_with(client, **options):
    with contrada.connect_sync(client.url, **options):
        pass


def transact(client, **options):
    with client.transaction(**options) as group:
        group.publish({})


def get(client, timeout):
    with client.subscribe("n = 1") as events:
        client.publish({"n": 1})
        events.get(timeout)


def subscribe_to_pattern(client, **options):
    client.subscribe(contrada.sequence("a = 1", "a = 2", **{"within": 1, **options})).close()


CALLS = [
    (connect_with, contrada.ConnectOptions.__annotations__),
    (
        lambda client, **options: client.subscribe(**options).close(),
        ["filter", "where", *contrada.SubscribeOptions.__annotations__],
    ),
    (lambda client, filters: client.subscribe_many(filters).close(), ["filters"]),
    (subscribe_to_pattern, ["within", "same", "patience", "max_held"]),
    (get, ["timeout"]),
    (
        lambda client, event=(), **options: client.publish(event or {}, **options),
        ["event", "payload", "priority", "ttl", "retain_key"],
    ),
    (transact, ["priority", "ttl"]),
    (
        lambda client, **options: client.advertise(**options).close(),
        ["filter", "attributes", "quench"],
    ),
    (lambda client, **options: client.request({"nobody": 1}, **options), ["payload", "timeout"]),
    (
        lambda client, queue="none", **options: client.consume(queue, **options),
        ["queue", "prefetch"],
    ),
    (
        lambda client, event=(), **options: client.explain(event or {}, **options),
        ["event", "limit"],
    ),
    (contrada.SyncClient.forget, ["retain_key"]),
    (contrada.SyncClient.delete_durable, ["name"]),
    (contrada.SyncClient.flush, ["durable"]),
    (contrada.SyncClient.routes, ["limit"]),
]


@pytest.mark.parametrize(
    ("call", "name"), [pytest.param(call, name, id=name) for call, names in CALLS for name in names]
)
def test_any_value_works_or_is_refused_briefly_and_the_connection_stands(
    brokers, call, name, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with contrada.connect_sync(brokers.url()) as client:
        client.url, connection = brokers.url(), client._driver.sock
        messages = []
        for value in ODD_VALUES:
            try:
                call(client, **{name: value})
            except contrada.Error as error:
                messages.append(str(error))
        client.status()
        assert client._driver.sock is connection
    assert 0 < max(map(len, messages)) < 400


@pytest.mark.parametrize(
    "off", [{"min_interval": 0}, {"latest_by": []}, {"min_interval": timedelta()}]
)
def test_conflation_by_nothing_costs_no_event(brokers, off):
    with (
        contrada.connect_sync(brokers.url()) as client,
        client.subscribe("n >= 0", **off) as events,
    ):
        publish_all(client, range(50))
        assert numbers(events, 50) == list(range(50))


async def test_connecting_without_the_right_block_says_what_to_write():
    url = "127.0.0.1:1"  # It is never dialled.
    with pytest.raises(AttributeError, match=r"no publish: write `with contrada\.connect_sync"):
        contrada.connect_sync(url).publish({})
    with pytest.raises(TypeError, match=r"write `with contrada\.connect_sync"):
        async with contrada.connect_sync(url):
            pass
    with pytest.raises(AttributeError, match=r"write `async with contrada\.connect.*await it"):
        contrada.connect(url).publish({})
    with pytest.raises(TypeError, match="or use connect_sync"), contrada.connect(url):
        pass
