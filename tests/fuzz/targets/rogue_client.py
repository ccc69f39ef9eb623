"""Senseless frames from a client cost nobody else an event, a connection or a link."""

from tests.protocol.tampering import SEEDS as SEEDS
from tests.protocol.tampering import tampered

ROUNDS = 2


def check(data):
    with tampered(data, "busy", "a") as network:
        network.be_busy("a")
        network.check_the_well_behaved()
        assert [line for line in network.log if " is down" in line] == []
