"""When a webhook may post next. The wait of a single event between its tries is its queue's."""

import math
from enum import Enum, auto
from typing import NamedTuple

_MOST_DOUBLINGS = 5
_LONGEST_ASKED_SECONDS = 3600.0


class Verdict(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    """The endpoint works, but does not want this event. That costs the event a try."""
    FAILING = auto()
    """Either may be at fault. It costs a try, and also slows the webhook."""
    UNAVAILABLE = auto()
    """The endpoint takes no event for now. It slows the webhook, and costs no try."""


class Answer(NamedTuple):
    verdict: Verdict
    reason: str = ""
    """Follows "its endpoint"."""
    retry_after_seconds: float = 0.0


class Pacing:
    def __init__(self) -> None:
        self.setbacks = 0
        """Since the last success. While there are any, events go one at a time."""
        self.trouble: str | None = None
        self._failed_events = 0
        self._backs_off_until = self._asked_until = -math.inf

    @property
    def resumes_at(self) -> float:
        return max(self._backs_off_until, self._asked_until)

    def note(self, answer: Answer, tries: int, setbacks: int, now: float, delay: float) -> None:
        """`setbacks` were those when the request began, so that one outage counts once."""
        if answer.verdict is Verdict.ACCEPTED:
            self.setbacks, self.trouble, self._backs_off_until = 0, None, -math.inf
            self._failed_events = 0
            return
        self._failed_events += tries == 1
        asked = min(answer.retry_after_seconds, _LONGEST_ASKED_SECONDS)
        self._asked_until = max(self._asked_until, now + asked)
        is_unavailable = answer.verdict is Verdict.UNAVAILABLE
        # An event that fails again says nothing new of the endpoint, and must not hold others up.
        is_setback = is_unavailable or (answer.verdict is Verdict.FAILING and tries == 1)
        if is_setback and setbacks == self.setbacks:
            self._backs_off_until = now + delay * 2 ** min(setbacks, _MOST_DOUBLINGS)
            self.setbacks += 1
        # One event may be bad. If the next fails too, so may be the URL or the secret.
        if is_unavailable or asked > 0 or self._failed_events > 1:
            self.trouble = f"its endpoint {answer.reason}"
