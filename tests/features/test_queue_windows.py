"""How many bytes a queue stores, and sends to a consumer that does not read."""

import pytest

import contrada
import contrada.testing
from contrada.protocol.limits import MIB
from tests.processes import PATIENCE_SECONDS, wait_until

SIZE, COUNT = 10_000, 12


@pytest.fixture
def client(request):
    jobs = {"filter": "n >= 0", "max_size": getattr(request, "param", "16MiB")}
    with (
        contrada.testing.cluster(queues={"jobs": jobs}) as brokers,
        contrada.connect_sync(brokers.url()) as client,
    ):
        yield client


def publish(client, numbers, priority="normal", size=SIZE):
    """Each as a batch of its own, since a queue reads a batch whole."""
    for n in numbers:
        client.publish({"n": n}, bytes(size), priority=priority)
        client.flush()


def wait_for(client, **facts):
    def shown():
        return client.status()["brokers"]["local"]["queues"]["jobs"]

    wait_until(lambda: facts.items() <= shown().items())


def finish(jobs, count):
    numbers = []
    for _ in range(count):
        (job := jobs.get(timeout=PATIENCE_SECONDS)).ack()
        numbers.append(job["n"])
    return numbers


def test_each_priority_has_its_own_room_and_the_rest_waits_in_the_logs(client):
    publish(client, range(5), size=16 * MIB // 3)
    wait_for(client, waiting=3, more_in_logs=True)
    publish(client, [99], "high")
    wait_for(client, waiting=4)
    with client.consume("jobs") as jobs:
        assert finish(jobs, 6) == [99, *range(5)]


@pytest.mark.parametrize("client", [5 * SIZE], indirect=True)
def test_what_consumers_hold_counts_toward_all_that_a_queue_may_hold(client):
    with client.consume("jobs", prefetch=COUNT) as jobs:
        publish(client, range(COUNT))
        wait_for(client, waiting=0, leased=5, more_in_logs=True)
        assert finish(jobs, COUNT) == list(range(COUNT))


def test_a_consumers_prefetch_is_bounded_in_bytes_too(client):
    with client.consume("jobs", prefetch=COUNT) as jobs:
        publish(client, range(4), size=2 * MIB)
        wait_for(client, waiting=2, leased=2)
        assert finish(jobs, 4) == list(range(4))
