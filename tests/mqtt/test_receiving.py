"""When a device's message is answered. The test plays the broker, and so chooses the moment."""

import pytest

from contrada.client.core.session import Session
from contrada.gateways.mqtt.receiving import Receiving
from contrada.gateways.mqtt.replies import Replies
from contrada.gateways.mqtt.session_state import SessionState
from contrada.protocol import frames
from contrada.protocol.instant import Instant
from contrada.protocol.priorities import NORMAL

NOW = Instant(0.0, 1e9)


def connect(state):
    session = Session("device", 1)
    session.connected()
    session.receive([frames.Welcome(frames.NEWEST_VERSION, [], "c", "a", 2.0, 2**20, 1, True)], NOW)
    return session, Receiving(session, state, Replies(), bytes(8), print)


def hand_over(session):
    """The number of events that the broker is sent, and has yet to acknowledge."""
    asked = [f for f in session.take_frames(NOW) if isinstance(f, frames.Advertise)]
    session.receive([frames.Done(f.request, []) for f in asked], NOW)
    sent = [f for f in session.take_frames(NOW) if isinstance(f, frames.Publish)]
    return sum(len(f.batch.contents.rows) for f in sent)


@pytest.mark.parametrize(("first", "answer"), [(0x32, b"\x40\2\0\x09"), (0x34, b"\x50\2\0\x09")])
def test_a_message_is_answered_only_once_the_broker_has_it(first, answer):
    session, receiving = connect(SessionState())
    receiving.on_publish(first, b"\0\1t\0\x09", NOW.wall)
    assert (hand_over(session), receiving.take_answers()) == (1, [])
    session.receive([frames.Ack(1, NORMAL)], NOW)
    assert receiving.take_answers() == [answer]


@pytest.mark.parametrize("was_taken", [True, False])
def test_a_resent_qos_2_message_is_published_unless_the_broker_took_it(was_taken):
    session, receiving = connect(state := SessionState())
    receiving.on_publish(0x34, b"\0\1t\0\x09", NOW.wall)
    hand_over(session)
    state.settle(logged=int(was_taken))
    session, receiving = connect(state)
    receiving.on_publish(0x3C, b"\0\1t\0\x09", NOW.wall)
    assert hand_over(session) == (0 if was_taken else 1)
