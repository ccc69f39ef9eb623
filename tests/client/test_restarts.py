"""What a subscription is told when brokers restart while it is away."""

import pytest

import contrada
import contrada.testing
from contrada.client.core.sending.outbox import Outbox
from contrada.protocol.frames import Ack, Publish
from contrada.protocol.instant import Instant
from tests.processes import wait_until


@pytest.mark.parametrize("names", ["a", "abc"])
def test_a_stream_that_nobody_remembers_is_reported_lost(tmp_path, names):
    state = tmp_path / "state"
    with contrada.testing.cluster(*names) as brokers:
        with contrada.connect_sync(brokers.url(names[-1]), state_file=state) as client:
            client.subscribe(durable="all").close()
        with contrada.connect_sync(brokers.url("a")) as publisher:
            publisher.publish({"n": 1})
        for name in names:
            brokers.stop(name)
        for name in names:
            brokers.start(name)
        with contrada.connect_sync(brokers.url(names[-1]), state_file=state) as client:
            subscription = client.subscribe(durable="all")
            wait_until(lambda: contrada.Gap("test/a", 0, None, "restarted") in subscription.gaps)


def test_a_broker_that_is_remembered_to_have_had_no_stream_gives_no_gap():
    with (
        contrada.testing.cluster("a", "b") as brokers,
        contrada.connect_sync(brokers.url("a")) as publisher,
        contrada.connect_sync(brokers.url("b")) as subscriber,
        subscriber.subscribe() as subscription,
    ):
        brokers.stop("b")
        brokers.start("b")
        publisher.publish({"n": 1})
        assert subscription.get(timeout=30) == {"n": 1}
        wait_until(lambda: not subscription.pending_origins)
        assert subscription.gaps == []


def test_drop_oldest_keeps_the_newest_when_a_broker_takes_events_and_never_answers():
    outbox = Outbox(1, max_buffered=5, when_full="drop_oldest", state=None)
    for n in range(100):
        outbox.add({"n": n}, None, None)
        outbox.take_frames(Instant(0, 0))
    assert (outbox.held, outbox.dropped) == (5, 95)
    outbox.on_ack(Ack(10))
    assert outbox.dropped == 85
    outbox.start_over()
    [resent] = [frame for frame in outbox.take_frames(Instant(0, 0)) if isinstance(frame, Publish)]
    assert resent.batch.contents.rows == [[95], [96], [97], [98], [99]]
