"""Senseless frames from its broker cost a client that connection, and it can use the next."""

from tests.protocol.tampering import SEEDS as SEEDS
from tests.protocol.tampering import examine, tampered

ROUNDS = 2


def check(data):
    with tampered(data, "a", "busy") as network:
        session = network.be_busy("a")
        network.check_the_well_behaved()
        if session.end:  # Its advertisement was refused.
            return
        network.roam(session, "b")
        inbox, _ = network.subscribe(session, "good >= 0")
        network.settle()
        network.publish_one()
        assert session.welcome, session.lost
        events = map(examine, network.read(session, inbox))
        assert [event["good"] for event in events] == [network.published - 1]
