"""Senseless frames from a linked broker raise nothing, and cost others' clients no event."""

from contrada.protocol.frames import Records
from tests.protocol.tampering import SEEDS as SEEDS
from tests.protocol.tampering import tampered

ROUNDS = 2


def check(data):
    with tampered(data, "r", "a") as network:
        network.cut("r", "a")
        network.advance(0.1)
        network.be_busy("r")
        network.crash("r")
        network.advance(0.2)
        # A broker is believed on what it says of others, so with that it can part them.
        told = [
            each for frame in network.forged if type(frame) is Records for each in frame.records
        ]
        if not any(record.broker in ("a", "b") for record in told):
            network.check_the_well_behaved()
