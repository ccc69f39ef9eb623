"""Which of two events about one key is the newer.

After a failover, the broker that a publisher left may still log its earlier events, and at a later
time. So one publisher's events go by their numbers, and only different publishers' by the clocks.
"""

from typing import NamedTuple


class Version(NamedTuple):
    microseconds: int
    origin: str
    publisher: str
    number: int

    def outdates(self, other: "Version") -> bool:
        if self.publisher == other.publisher and self.number != other.number:
            return self.number > other.number
        return self[:2] > other[:2]

    def is_passed_by(self, other: "Version") -> bool:
        """Whether its publisher had got as far by then, which no clock can put in doubt."""
        return self.publisher == other.publisher and self.number <= other.number
