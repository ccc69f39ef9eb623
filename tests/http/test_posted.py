"""Counting a body's punctuation never refuses an event that is within the limit."""

import json
import random

import pytest

from contrada.errors import EventError, FileError
from contrada.gateways.http import posted


def value(chance, budget):
    """One that comes to exactly `budget` values, with itself."""
    if budget == 1:
        return chance.choice([1, [], {}, "".join(chance.choices('[]{},"\\é', k=40))])
    sizes = [1] * chance.randint(1, budget - 1)
    sizes[chance.randrange(len(sizes))] += budget - 1 - len(sizes)
    inner = [value(chance, size) for size in sizes]
    return inner if chance.random() < 0.5 else {f'{n}\\",{{': v for n, v in enumerate(inner)}


@pytest.mark.parametrize("piece_length", [1, 2, 7, 64])
@pytest.mark.parametrize(
    "write",
    [json.dumps, lambda events: "\n".join(map(json.dumps, events))],
    ids=["array", "lines"],
)
def test_wherever_the_text_is_cut_only_a_crowded_event_is_refused(monkeypatch, write, piece_length):
    monkeypatch.setattr(posted, "MAX_VALUES", 8)
    monkeypatch.setattr(posted, "_PIECE_LENGTH", piece_length)
    chance = random.Random(piece_length)
    for _ in range(20):
        good = [{"a": value(chance, 8)} for _ in range(3)]
        assert list(posted.Body(write(good).encode()).events()) == good
        events = posted.Body(write([*good, {"a": [1] * 100}, {}]).encode()).events()
        assert [next(events) for _ in good] == good
        with pytest.raises(EventError, match="values"):
            next(events)


def test_a_fault_after_millions_of_blank_lines_has_its_line():
    body = posted.Body(b"{}\n" + b"\n" * 4_000_000 + b"{,}\n")
    with pytest.raises(FileError, match="not valid JSON"):
        list(body.events())
    assert body.line == 4_000_002
