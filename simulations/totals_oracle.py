"""The rows that a subscription to totals was owed, and how they compare with those that it got.

They are worked out here from the whole list of events, with none of the brokers' code.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from fractions import Fraction
from itertools import pairwise
from typing import Any

from contrada.covering.totals import Column, Totals
from contrada.simulations.broker_node import WALL_AT_START
from contrada.simulations.observed import Published, Subscribed, Verdict

_Row = tuple[int, Hashable]
"""A window, and the values of a row's columns."""

# How long after its window's end a row may be, besides the time that its frames take.
_SLACK_SECONDS = 1.0


def judge_rows(
    verdict: Verdict,
    subscription: Subscribed,
    totals: Totals,
    matching: Iterable[Published],
    longest_latency: float,
) -> None:
    """Add its rows to the verdict. A wrong row counts as one unwanted and one missed."""
    windows, doubtful = _by_window(subscription, totals, matching)
    complete: list[_Row] = []
    warned: set[int] = set()
    for row in subscription.rows:
        window = round(datetime.fromisoformat(row["window_start"]).timestamp() * 1000) * 1000
        if row["complete"]:
            complete.append((window, _frozen([_at(row, each.name) for each in totals.columns])))
        elif subscription.gaps or subscription.stranded_from:
            warned.add(window)
    verdict.delivered += len(subscription.rows)
    verdict.misordered += sum(b[0] < a[0] for a, b in pairwise(complete))
    received: dict[int, list[Hashable]] = defaultdict(list)
    for window, values in complete:
        received[window].append(values)
    first = totals.window_of(wall_microseconds(subscription.in_force_at))
    cut_off_at = subscription.closed_at - 4 * longest_latency - _SLACK_SECONDS
    owed_until = math.inf if subscription.closed_at == math.inf else wall_microseconds(cut_off_at)
    for window in windows.keys() | received.keys():
        if window in doubtful and subscription.gaps:
            continue
        end = window + totals.every_microseconds
        is_owed = (window >= first and end <= owed_until) or (
            window in received and window < complete[-1][0]
        )
        owed: dict[Hashable, list[list[Published]]] = defaultdict(list)
        for group in _groups(totals, windows.get(window, [])):
            owed[_frozen([_total(each, group) for each in totals.columns])].append(group)
        for values in received.get(window, ()):
            if owed.get(values):
                owed[values].pop()
            elif values in owed:
                verdict.duplicated += 1
            else:
                verdict.unwanted += 1
        for group in (group for groups in owed.values() for group in groups if is_owed):
            if window in warned or all(_is_reported(subscription, each) for each in group):
                verdict.missed_with_warning += 1
            else:
                verdict.missed += 1


def wall_microseconds(virtual_seconds: float) -> int:
    """What the brokers' clocks read then. Infinite times give some that no run reaches."""
    return round((WALL_AT_START + max(-1e9, min(virtual_seconds, 1e9))) * 1e6)


def _by_window(
    subscription: Subscribed, totals: Totals, matching: Iterable[Published]
) -> tuple[dict[int, list[Published]], set[int]]:
    """And the windows of events that were logged in two, if a lost log may decide which counts."""
    timed, doubtful = [], set[int]()
    for event in matching:
        if event.logged_microseconds:
            timed.append((min(event.logged_microseconds), event))
            is_lost = any(place.log.destroyed_at < math.inf for place in event.places)
            if is_lost and len(event.places) > 1:
                doubtful.update(map(totals.window_of, event.logged_microseconds))
        elif event.at > subscription.in_force_at and not event.is_stuck:
            # It was wanted, so it should be in a log.
            timed.append((wall_microseconds(event.at), event))
    windows = defaultdict(list)
    for time, event in sorted(timed, key=lambda each: (each[0], _place_of(each[1]))):
        windows[totals.window_of(time)].append(event)
    return windows, doubtful


def _place_of(event: Published) -> tuple[str, int]:
    """Of events with one time, LAST takes that of the origin whose name comes last."""
    logged = zip(event.logged_microseconds, event.places, strict=True)
    return min(((time, p.log.origin, p.sequence) for time, p in logged), default=(0, "", 0))[1:]


def _is_reported(subscription: Subscribed, event: Published) -> bool:
    # An event that was sent again counts where it was first logged, so only there in this window.
    if _place_of(event)[0] in subscription.stranded_from:
        return True
    return bool(event.places) and all(
        any(gap.covers(place) for gap in subscription.gaps)
        or place.log.origin in subscription.stranded_from
        for place in event.places
    )


def _groups(totals: Totals, events: list[Published]) -> Iterable[list[Published]]:
    groups = defaultdict(list)
    for each in events:
        groups[_frozen([_at(each.event, path) for path in totals.groups])].append(each)
    return groups.values()


def _total(column: Column, group: list[Published]) -> object:
    found = (_at(each.event, column.path) for each in group)
    values = [value for value in found if value is not None]
    numbers = [value for value in values if type(value) in (int, float)]
    texts = [value for value in values if type(value) is str]
    match column.function:
        case "COUNT":
            return len(values)
        case "SUM" | "AVG":
            return _exact_sum(numbers, column.function == "AVG") if numbers else None
        case "MIN":
            return min(numbers or texts, default=None)
        case "MAX":
            return max(texts or numbers, default=None)
    return values[-1] if values else None


def _exact_sum(numbers: list[float], as_mean: bool) -> float | None:
    if infinite := [each for each in numbers if math.isinf(each)]:
        return infinite[0] if len(set(infinite)) == 1 else None
    total = sum(map(Fraction, numbers), Fraction())
    if not as_mean and all(type(each) is int for each in numbers) and -(2**64) <= total < 2**64:
        return int(total)
    with contextlib.suppress(OverflowError):
        return float(total / len(numbers) if as_mean else total)
    return math.inf if total > 0 else -math.inf


def _at(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value if value == value else None


def _frozen(value: object) -> Hashable:
    """Equal values give equal results, and true is not 1."""
    if isinstance(value, Mapping):
        return frozenset((name, _frozen(each)) for name, each in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return (isinstance(value, bool), value if value == value else None)
