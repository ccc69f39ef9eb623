"""Which broker to try next, and when."""

_FIRST_SECONDS = 0.05
_LONGEST_SECONDS = 5.0
# A connection that is accepted and then dropped must not start the backoff over.
_STEADY_SECONDS = 2.0


class Backoff:
    def __init__(self, brokers: int) -> None:
        self.broker = 0
        """A position in the client's list."""
        self.brokers = self.given = brokers
        """The list begins with those that the application gave, and the rest are learnt."""
        self._failures = 0

    def after_failure(self, lasted_seconds: float, jitter: float) -> float:
        """Move on to the next broker, and return how long to wait. `jitter` is from 0 to 1."""
        self._failures = 0 if lasted_seconds >= _STEADY_SECONDS else self._failures + 1
        # A move can reorder its events, so a lost connection alone is no reason to leave those.
        is_first_loss = lasted_seconds > 0 and self._failures <= 1
        self.broker = (self.broker + 1) % (self.given if is_first_loss else self.brokers)
        rounds = min(self._failures // self.brokers, 16)
        ceiling = min(_FIRST_SECONDS * 2.0**rounds, _LONGEST_SECONDS) / self.brokers
        return ceiling * (1 + jitter) / 2
