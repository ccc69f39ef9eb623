"""Quenching, as a publisher sees it: which of its events anybody wants.

- For a *watched* advertisement, the broker sends the filters that overlap it, as they change.
- Those count only while the broker's lease runs. Whenever the client is unsure, all is wanted.
- A client that has held events back says so before it takes in a change, so that a later reader
  can be told of the gap.
- An advertisement is watched on trial from its start, so that the first question already has an
  exact answer. If nobody asks, the trial soon ends, and from then on it costs nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from contrada.client.core.clock import Clock
from contrada.client.core.requests import Request, Requests
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.errors import FilterError, InputError, ProtocolError
from contrada.protocol import frames
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import LEASE_SECONDS, MAX_WATCHES

TRIAL_BEATS = 3
TRIAL_CHANGES = 32
_MAX_TRIALS = 16
# For clocks that run at slightly different rates.
_MARGIN_SECONDS = 0.05


@dataclass(eq=False, slots=True)
class _Watch:
    serial: int
    asked: bool
    beats: int = 0
    changes: int = 0
    quenches: bool = False
    quenched_at: float | None = None
    """Unless the broker has been told."""
    request: Request | None = None
    filters: dict[str, Filter] = field(default_factory=dict)
    index: MatchIndex[None] = field(default_factory=MatchIndex)

    def start_over(self) -> None:
        self.quenched_at = None
        self.filters, self.index = {str(EVERYTHING): EVERYTHING}, MatchIndex()
        self.index.add(EVERYTHING, None)


class Interest:
    def __init__(self, requests: Requests, clock: Clock | None) -> None:
        """With no `clock` it cannot tell when a lease ends, and so everything is wanted."""
        self._clock = clock
        self._requests = requests
        self._watches: dict[int, _Watch] = {}
        self._unsent: list[frames.Frame] = []
        self._serials = count()
        self._heard = 0
        self._lease_ends = Instant(-math.inf, -math.inf)
        self.has_frames = False

    def try_out(self, number: int) -> Request | None:
        """Watch an advertisement on trial, unless too many are watched."""
        if watch := self._watches.get(number):
            return watch.request
        if len(self._watches) < _MAX_TRIALS:
            return self._open(number, asked=False)
        return None

    def ask(self, number: int, quenches: bool = False) -> Request | None:
        """Watch it for good. Once the request is answered, so is any question."""
        watch = self._watches.get(number)
        if watch is None:
            self.check_room()
            return self._open(number, asked=True, quenches=quenches)
        if not watch.asked:
            watch.asked, watch.quenches = True, quenches
            self._request(number, watch)
        return watch.request

    def check_room(self) -> None:
        if len(self._watches) >= MAX_WATCHES:
            raise InputError(
                f"a client can ask who wants at most {MAX_WATCHES:,} of its advertisements: "
                "close some, or use fewer and wider ones"
            )

    def close(self, number: int) -> None:
        self._report()
        if self._watches.pop(number, None) and not self._requests.offline:
            self._unsent.append(frames.Unwatch(number))
            self.has_frames = True

    def wants(self, number: int, names: tuple[str, ...], row: Sequence[Any]) -> bool:
        """False only if it is certain that nobody wants this event."""
        return not self._is_leased() or bool(self._watches[number].index.select(names, [row]))

    def quenches(self, number: int, names: tuple[str, ...], row: Sequence[Any]) -> bool:
        """As `not wants`, for an event that will then be held back."""
        if self.wants(number, names, row):
            return False
        self._watches[number].quenched_at = self._now().steady
        return True

    def wants_any(self, number: int) -> bool:
        watch = self._watches[number]
        return bool(watch.filters) or not self._is_leased()

    def _is_leased(self) -> bool:
        # The steady clock stands still while a machine sleeps, and the other may be set back.
        now, ends = self._now(), self._lease_ends
        return now.steady < ends.steady and now.wall < ends.wall

    def _now(self) -> Instant:
        return self._clock.now() if self._clock else Instant(math.inf, math.inf)

    # The connection

    def restore(self) -> None:
        """The advertisements have been sent ahead."""
        for number, watch in list(self._watches.items()):
            if watch.asked:
                self._request(number, watch)
            else:
                del self._watches[number]

    def lose(self) -> None:
        self._lease_ends = Instant(-math.inf, -math.inf)
        self._heard, self._unsent, self.has_frames = 0, [], False
        for watch in self._watches.values():
            watch.start_over()

    def beat(self) -> None:
        for number, watch in list(self._watches.items()):
            watch.beats += 1
            if not watch.asked and watch.beats > TRIAL_BEATS:
                self.close(number)
        self.has_frames |= bool(self._watches)

    def take_frames(self, now: Instant) -> list[frames.Frame]:
        ready, self._unsent, self.has_frames = self._unsent, [], False
        return [*ready, self._heard_at(now.steady)]

    def last_frames(self) -> list[frames.Frame]:
        """What must go before a goodbye."""
        self._report()
        return self._unsent

    def _report(self) -> None:
        if any(watch.quenched_at is not None for watch in self._watches.values()):
            self._unsent.append(self._heard_at(self._now().steady))
            self.has_frames = True

    def _heard_at(self, steady: float) -> frames.Heard:
        heard = frames.Heard(self._heard, microseconds(steady))
        for number, watch in self._watches.items():
            if watch.quenched_at is not None:
                heard.quenched.append((number, microseconds(steady - watch.quenched_at)))
                watch.quenched_at = None
        return heard

    def receive(self, frame: frames.Wanted | frames.Lease, now: Instant) -> None:
        if isinstance(frame, frames.Lease):
            left = frame.microseconds / 1e6 + LEASE_SECONDS - _MARGIN_SECONDS - now.steady
            self._lease_ends = Instant(now.steady + left, now.wall + left)
            return
        self._report()
        self.has_frames |= frame.round > self._heard
        self._heard = frame.round
        if (watch := self._watches.get(frame.advertisement)) and watch.serial == frame.serial:
            _apply(watch, frame)
            watch.changes += 1
            if not watch.asked and watch.changes > TRIAL_CHANGES:
                self.close(frame.advertisement)

    def _open(self, number: int, asked: bool, quenches: bool = False) -> Request | None:
        watch = self._watches[number] = _Watch(next(self._serials), asked, quenches=quenches)
        watch.start_over()
        self._request(number, watch)
        return watch.request

    def _request(self, number: int, watch: _Watch) -> None:
        spec = number, watch.serial, not watch.asked, watch.quenches
        watch.request = self._requests.make(lambda n: [frames.Watch(n, *spec)])
        self.has_frames = not self._requests.offline


def _apply(watch: _Watch, wanted: frames.Wanted) -> None:
    try:
        for text in wanted.removed:
            if known := watch.filters.pop(text, None):
                watch.index.remove(known, None)
        for text in wanted.added:
            if text not in watch.filters:
                watch.filters[text] = Filter(text)
                watch.index.add(watch.filters[text], None)
    except FilterError as error:
        raise ProtocolError(f"the broker wants what is no filter: {error}") from None
