"""The detector of composite events, against trying every combination."""

import random
from itertools import permutations

import pytest

from contrada.client.core.receiving.detector import Candidate, Detector, Moment

WINDOW = 8
END = Moment(10**6)


def stream(rng, parts):
    """In order. Each stands for itself by its index, and may match several parts."""
    times = sorted(rng.randrange(60) for _ in range(40))
    moments = sorted(Moment(time, rng.choice("abc"), n) for n, time in enumerate(times))
    choose = lambda: rng.sample(range(parts), rng.choice([1, 1, 2]))  # noqa: E731
    return [
        Candidate(m, rng.randrange(2), dict.fromkeys(choose(), n)) for n, m in enumerate(moments)
    ]


def is_near(one, later):
    return one.key == later.key and later.moment[0] - one.moment[0] <= WINDOW


def brute_force(shape, parts, events):
    if shape == "absence":
        return [
            (n,)
            for n, event in enumerate(events)
            if 0 in event.parts
            and not any(1 in later.parts and is_near(event, later) for later in events[n + 1 :])
        ]
    found, used = [], set()
    for last, event in enumerate(events):
        unused = [n for n in range(last + 1) if n not in used and is_near(events[n], event)]
        fitting = [
            choice
            for choice in permutations(unused, parts)
            if all(part in events[n].parts for part, n in enumerate(choice))
            and (shape == "all_of" or list(choice) == sorted(choice))
        ]
        if fitting:
            found.append(min(fitting))
            used.update(found[-1])
    return found


@pytest.mark.parametrize(
    ("shape", "parts"),
    [("absence", 2), *((shape, n) for shape in ("sequence", "all_of") for n in (2, 3, 4))],
)
def test_any_order_of_arrival_finds_what_brute_force_does(shape, parts):
    total = 0
    for seed in range(150):
        rng = random.Random(seed)
        events = stream(rng, parts)
        spread = rng.choice([0, 10, 1000])
        coming = sorted(events, key=lambda each: -each.moment[0] - rng.uniform(0, spread))
        detector, found = Detector(shape, parts, WINDOW, 1000), []
        while coming:
            detector.add(coming.pop())
            if coming and rng.random() < 0.5:
                found += detector.advance(Moment(min(coming).moment.microseconds))
        found += detector.advance(END)
        assert [each.values for each in found] == brute_force(shape, parts, events), seed
        assert (detector.late, detector.evicted, detector.held, detector._queues) == (0, 0, 0, {})
        total += len(found)
    assert total > 100


@pytest.mark.parametrize("seed", range(30))
def test_too_little_room_is_counted_and_never_fires_a_false_absence(seed):
    rng = random.Random(seed)
    events = stream(rng, 2)
    detector = Detector("absence", 2, WINDOW, 3)
    for event in sorted(events, key=lambda each: each.moment[0] + rng.uniform(0, 20)):
        detector.add(event)
        assert detector.held <= 6
    found, true = [each.values for each in detector.advance(END)], brute_force("absence", 2, events)
    assert set(found) <= set(true)
    assert len(found) + detector.late + detector.evicted >= len(true)


def test_a_late_event_starts_nothing_but_still_cancels():
    detector = Detector("absence", 2, WINDOW, 10)
    for time, key in [(1, "x"), (2, "y")]:
        detector.add(Candidate(Moment(time), key, {0: key}))
    assert (detector.advance(Moment(5)), detector.due_microseconds) == ([], 1 + WINDOW)
    detector.add(Candidate(Moment(3), "x", {1: "x"}))
    detector.add(Candidate(Moment(4), "z", {0: "z"}))
    assert (detector.advance(END), detector.late) == ([(("y",), 2, 2 + WINDOW)], 2)
