"""Sizes, durations and times: what is accepted equals a plain reading in exact fractions."""

import contextlib
import itertools
import math
from fractions import Fraction

from contrada.errors import InputError
from contrada.units import parse_duration, parse_since, parse_size

SEEDS = [b"1.5 MiB", b"4096", b"2GB", b"1h30m", b".5 seconds", b"2026-01-31T09:00:00+01:00"]
WORDS = [b"ms", b"KiB", b"bytes", b"d", b"w", b"Ti", b"e9", b",", b"\xc2\xa0", b"0001-01-01"]
ROUNDS = 1000

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def terms(text):
    runs = ["".join(run).strip().lower() for _, run in itertools.groupby(text.strip(), str.isalpha)]
    return [(Fraction(n), unit) for n, unit in itertools.zip_longest(runs[::2], runs[1::2])]


def size_of(text):
    [(number, unit)] = terms(text)
    unit = unit or "b"
    return number * (1024 if "i" in unit else 1000) ** "bkmgt".index(unit[0])


def seconds_of(text):
    def scale(unit):
        return Fraction(1, 1000) if unit.startswith(("ms", "milli")) else SECONDS[unit[0]]

    return sum(number * scale(unit or "s") for number, unit in terms(text))


def check(data):
    text = data.decode(errors="replace")
    with contextlib.suppress(InputError):
        assert parse_size(text) == math.floor(size_of(text)) <= 2**50
    with contextlib.suppress(InputError):
        assert math.isclose(parse_duration(text), seconds_of(text))
    with contextlib.suppress(InputError):
        parse_since(text, "since")
