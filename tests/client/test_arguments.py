"""A mistake in an argument is an InputError that names it."""

from datetime import datetime, timedelta

import pytest

import contrada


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
        ({"durable": "d"}, "connect with state_file="),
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
