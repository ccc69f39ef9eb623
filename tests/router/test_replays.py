"""A replay reads the log in small steps, and leaves most of the time to live events."""

import pytest

from contrada.protocol import batch, frames
from contrada.protocol.limits import Retention
from contrada.router.core.tuning import Tuning
from tests.network import Publisher, Subscriber, chain

BATCHES = 60
SIZE = 40_000
STEP_SECONDS = 0.005


@pytest.fixture(params=["in memory", "on disk"])
def logged(request, tmp_path, tune):
    """Makes a network, and a publisher at a that has filled its log."""
    tune(tail_size=5 * SIZE, replay_step_seconds=STEP_SECONDS)

    def make(**settings):
        disks = {"a": tmp_path} if request.param == "on disk" else {}
        publisher = Publisher(network := chain("a", "b", disks=disks, **settings), "a")
        publisher.publish(*range(BATCHES), size=SIZE)
        made.append(network)
        return network, publisher

    made = []
    yield make
    made[0].crash("a")


def replay(network, broker, filter):
    return Subscriber(network, broker, filter, since_microseconds=frames.FROM_THE_OLDEST)


@pytest.mark.parametrize("broker", "ab")
def test_no_input_decodes_more_than_two_batches(logged, broker, monkeypatch):
    network, _ = logged()
    network.advance(2)
    decoded, check, take = [0], batch.decode_batch, network.give

    def counting(value):
        decoded[-1] += 1
        return check(value)

    def taking(*arguments, **keywords):
        decoded.append(0)
        take(*arguments, **keywords)

    monkeypatch.setattr(batch, "decode_batch", counting)
    monkeypatch.setattr(network, "give", taking)
    network.sent.clear()
    # With no live events, it needs no time.
    reader = replay(network, broker, "n IN (3, 50)")
    assert (sum(decoded) >= BATCHES, max(decoded) <= 2) == (True, True)
    assert reader.received == [3, 50]
    # A step costs no round trip.
    assert len(network.crossed("b", "a", frames.Fetch)) <= 3


@pytest.mark.parametrize("brokers", ["a", "b", "ab"])
def test_beside_live_events_all_replays_together_take_one_step_at_a_time(logged, brokers):
    network, publisher = logged()
    readers = [replay(network, broker, f"n = {BATCHES - 1}") for broker in brokers]
    steps = 0
    while not all(each.received for each in readers):
        if steps % 4 == 0:
            publisher.publish(-1)
        network.advance(STEP_SECONDS)
        steps += 1
    assert steps == pytest.approx(BATCHES * len(brokers), abs=4)


def test_a_lone_live_event_slows_a_replay_only_for_a_moment(logged):
    network, _ = logged()
    reader, began = replay(network, "a", f"n = {BATCHES - 1}"), network.seconds
    network.run_until(lambda: reader.received)
    assert (network.seconds - began) / STEP_SECONDS < BATCHES / 4


@pytest.mark.parametrize("broker", "ab")
def test_a_replay_gains_on_a_stream_that_is_faster_than_its_steps(logged, broker):
    network, publisher = logged()
    reader, n = replay(network, broker, "n >= 0"), BATCHES
    while reader.inbox.pending_streams:
        assert n < 3 * BATCHES
        publisher.publish(n, n + 1, size=SIZE)
        network.advance(STEP_SECONDS)
        n += 2
    assert (reader.received, reader.gaps) == (list(range(n)), [])


def test_so_it_does_where_the_broker_is_too_busy_ever_to_rest():
    network = chain("a")
    (publisher := Publisher(network, "a")).publish(*range(BATCHES), size=SIZE)
    session, n = network.client("a"), BATCHES
    inbox, request = network.subscribe(session, "n < 0", since_microseconds=frames.FROM_THE_OLDEST)
    while inbox.pending_streams or not request.answered:
        assert n < 3 * BATCHES
        for _ in range(3):
            publisher.session.publish({"n": (n := n + 1)}, bytes(SIZE))
        while wires := [each for each in network.ready() if each != "a"]:
            network.step(wires[0])
        network.step("a")


def test_a_step_waits_for_a_commit_but_not_for_good(tmp_path):
    network = chain("a", disks={"a": tmp_path}, tuning=Tuning(replay_step_seconds=STEP_SECONDS))
    (publisher := Publisher(network, "a")).publish(*range(BATCHES), size=SIZE)
    reader = replay(network, "a", "n >= 0")
    network.disks["a"].paused = True
    publisher.publish(BATCHES)
    network.advance(2 * STEP_SECONDS)
    assert reader.received == [0]
    network.advance(STEP_SECONDS)
    assert reader.received == [0, 1]
    network.crash("a")


def test_what_is_dropped_between_two_steps_is_a_gap_in_its_place(logged):
    network, publisher = logged(retention=Retention(600, BATCHES * (SIZE + 1000)))
    reader = replay(network, "b", f"n <= {BATCHES}")
    network.advance(1.5 * STEP_SECONDS)
    publisher.publish(*range(BATCHES, BATCHES + 20), size=SIZE)
    network.advance(2)
    [(_, start, end, reason)] = reader.gaps
    assert (0 < start < end <= 20, reason) == (True, "expired")
    assert reader.received == [*range(start), *range(end, BATCHES + 1)]
