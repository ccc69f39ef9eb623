"""Which of two events about one key is the newer.

Versions are times on the brokers' hybrid logical clock, so a value is newer than all that its
origin had seen. They follow each publisher's order too, through a failover: see `Publish.fence`.
"""

from typing import NamedTuple


class Version(NamedTuple):
    microseconds: int
    stream: str
    publisher: str
    number: int

    def outdates(self, other: "Version") -> bool:
        """A total order, so that all brokers agree on each key."""
        return self > other

    def is_passed_by(self, other: "Version") -> bool:
        """Whether its publisher had got as far by then."""
        return self.publisher == other.publisher and self.number <= other.number

    def conflates(self, other: "Version") -> bool:
        """As `outdates`, for events that may have no fence, and so may be logged late."""
        if self.publisher == other.publisher and self.number != other.number:
            return self.number > other.number
        # Of two copies of a retained value, the earlier may be removed.
        return self >= other
