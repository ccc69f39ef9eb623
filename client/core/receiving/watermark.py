"""A subscription's watermark: the moment up to which it has read every event, from any origin.

- A stream's events come in the order of their times, so each vouches for those before it.
- For a silent stream, the brokers are asked for their clocks. Their answers travel behind their
  events, and count for a stream that is not catching up and has nothing unread.
- This machine's own clock decides only when to ask. So a dead connection or a backlog cannot pass
  for silence.
"""

import math

from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.receiving.detector import BEGINNING, Moment
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.requests import Request, Requests
from contrada.protocol.frames import REMOVED, WATERMARK
from contrada.protocol.priorities import origin_of

_SHORTEST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0


class Watermark:
    def __init__(self, requests: Requests, inbox: Inbox, patience_seconds: float | None) -> None:
        self.request: Request | None = None
        self.ask_at = math.inf
        self.uncertain_microseconds = -math.inf
        """Events up to this time may have been missed."""
        self._requests = requests
        self._inbox = inbox
        self._patience = math.inf if patience_seconds is None else patience_seconds
        self._read_to: dict[str, Moment] = {}
        self._clocks: dict[str, int] = {}
        """The latest answer, by broker."""
        self._answered_at = -math.inf
        self._pause = _SHORTEST_PAUSE_SECONDS
        self._silent_since: dict[str, float] = {}
        self._last_gap: Gap | None = None
        self._asked_since_gap = False

    def observe(self, moment: Moment) -> None:
        """An event has been read."""
        self._read_to[moment.stream] = max(moment, self._read_to.get(moment.stream, BEGINNING))

    def locate(self, is_idle: bool, steady: float) -> Moment:
        """The watermark now. This and `plan` need the driver's lock."""
        inbox = self._inbox
        followed = inbox.cursor.positions.items()
        streams = inbox.pending_streams | {s for s, at in followed if at.sequence < REMOVED}
        if inbox.gaps and inbox.gaps[-1] is not self._last_gap:
            self._last_gap, self._asked_since_gap = inbox.gaps[-1], False
            self.uncertain_microseconds = math.inf
        has_news = self._collect_answer(streams, steady)
        if has_news or is_idle:
            unread = inbox.unread_streams
            for stream in streams - inbox.pending_streams - unread:
                if (clock := self._clocks.get(_broker(stream))) is not None:
                    self.observe(Moment(clock, stream, -1))
            self._read_to = {s: self._read_to[s] for s in (streams | unread) & self._read_to.keys()}
        # One that has caught up is waited for again, whatever the last answer said.
        silent = {s: since for s, since in self._silent_since.items() if s in inbox.pending_streams}
        self._silent_since = silent
        given_up = {s for s, since in silent.items() if self._answered_at - since > self._patience}
        awaited = (streams | self._read_to.keys()) - given_up
        latest = Moment(max(self._clocks.values(), default=BEGINNING.microseconds))
        reached = min((self._read_to.get(stream, BEGINNING) for stream in awaited), default=latest)
        if given_up:
            self.uncertain_microseconds = max(self.uncertain_microseconds, reached.microseconds)
        return reached

    def plan(self, due_microseconds: int | None, steady: float) -> None:
        """Ask the brokers if it is time to: once their clocks should have passed what is due."""
        self.ask_at = math.inf
        if self.request or self._inbox.end:
            return
        if self.uncertain_microseconds == math.inf:
            self.ask_at = self._answered_at + self._pause
        elif due_microseconds is not None:
            ahead = (due_microseconds - max(self._clocks.values(), default=due_microseconds)) / 1e6
            # A clock may be stepped, so no estimate is trusted for long.
            self.ask_at = self._answered_at + max(self._pause, min(ahead, 60))
        if self.ask_at <= steady:
            self.request, self.ask_at = self._requests.survey(WATERMARK, 0), math.inf
            self._asked_since_gap = True

    def _collect_answer(self, streams: set[str], steady: float) -> bool:
        request = self.request
        if not (request and request.answered):
            return False
        self.request, self._answered_at = None, steady
        reports = {} if request.error else request.reports
        clocks = {name: facts["clock"] for name, facts in reports.items()}
        # Patience is for origins that others cannot reach, and not for our own lost connection.
        silent = [stream for stream in streams if clocks and _broker(stream) not in clocks]
        self._silent_since = {stream: self._silent_since.get(stream, steady) for stream in silent}
        if clocks and not silent:
            self._pause = _SHORTEST_PAUSE_SECONDS
        else:
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        if clocks and self._asked_since_gap and self.uncertain_microseconds == math.inf:
            self.uncertain_microseconds = max(clocks.values())
        self._clocks = clocks
        return True


def _broker(stream: str) -> str:
    return origin_of(stream).partition("/")[2]
