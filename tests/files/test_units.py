import re

import pytest

from contrada.errors import InputError
from contrada.units import parse_duration, parse_size

SIZES = {
    "4096": 4096,
    "8MiB": 8 << 20,
    "8 mib": 8 << 20,
    "8Mi": 8 << 20,
    "1.5\xa0kb": 1500,
    "2GB": 2 * 10**9,
    "10 bytes": 10,
    "1024TiB": 2**50,
}
DURATIONS = {
    "30": 30,
    ".5": 0.5,
    "500ms": 0.5,
    "9 milliseconds": 0.009,
    "10 Min": 600,
    "1h30m": 5400,
    "1H 30M": 5400,
    "2 hrs": 7200,
    "1 week": 604_800,
    "36500d": 36_500 * 86_400,
}


def test_sizes():
    assert {text: parse_size(text) for text in SIZES} == SIZES


def test_durations():
    assert {text: parse_duration(text) for text in DURATIONS} == DURATIONS


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("text", ["", "-1", "1,5", "nan", "5 parsecs", "1h30", "1 000", "9" * 99])
def test_nonsense_is_refused_with_examples(parse, text):
    with pytest.raises(InputError, match="write it like"):
        parse(text)


@pytest.mark.parametrize(
    ("parse", "text", "fix"),
    [
        (parse_size, "8m", "write 8MB or 8MiB"),
        (parse_size, "1,500MB", "1.5 or 1500, with no comma"),
        (parse_size, "1024.001TiB", "above the largest size, 1024TiB"),
        (parse_duration, "1M", "minutes or months"),
        (parse_duration, "36500d1ms", "above the longest duration, 36500d"),
    ],
)
def test_what_is_ambiguous_or_huge_is_refused(parse, text, fix):
    with pytest.raises(InputError, match=re.escape(fix)):
        parse(text)
