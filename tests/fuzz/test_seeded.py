"""Every fuzzing target, on its seeds and on a fixed series of mutations of them."""

import random

import pytest

from tests.fuzz import NAMES, load

DEFAULT_ROUNDS = 1500
EDGE_BYTES = [bytes([byte]) for byte in b"\x00\x01\x7f\x80\xff\n\r\t '\"-09"]


def mutate(chance, seeds, words):
    data = bytearray(chance.choice(seeds))
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        start = chance.randint(0, len(data))
        end = start + chance.choice([0, 1, 1, 2, 8, 64])
        other = chance.choice(seeds)
        data[start:end] = chance.choice(
            [
                b"",
                chance.randbytes(end - start),
                chance.choice(words),
                data[start:end] * chance.choice([2, 100]),
                other[chance.randint(0, len(other)) :][:32],
            ]
        )
    return bytes(data)


@pytest.mark.parametrize("name", NAMES)
def test_input_is_read_rightly_or_refused(name):
    target, chance = load(name), random.Random(name)
    words = [*getattr(target, "WORDS", ()), *EDGE_BYTES]
    rounds = getattr(target, "ROUNDS", DEFAULT_ROUNDS)
    for data in [*target.SEEDS, *(mutate(chance, target.SEEDS, words) for _ in range(rounds))]:
        try:
            target.check(data)
        except Exception as error:
            error.add_note(f"the input was {data!r}")
            raise
