import pytest

from contrada.errors import InputError
from contrada.files.units import parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "size"), [("4096", 4096), ("8MiB", 8 << 20), ("1.5 kb", 1500), ("2GB", 2 * 10**9)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"), [("30", 30), (".5", 0.5), ("500ms", 0.5), ("10 min", 600), ("1h30m", 5400)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("text", ["", "-1", "1,5", "nan", "5 parsecs", "1h30"])
def test_nonsense_is_refused_with_examples(parse, text):
    with pytest.raises(InputError, match="write it like"):
        parse(text)
