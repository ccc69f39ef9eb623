"""Delta encoding of stamps, for a link that compresses.

A stamp's counters and times differ in every batch, so they compress badly. Their differences from
the same publisher's last stamp mostly repeat. Both sides remember the same stamps, because each
notes a frame at its last fragment. Priorities overtake each other, so each has its own.
"""

from collections import defaultdict

from contrada.errors import ProtocolError
from contrada.protocol.frames import Events, Frame, NextEvents, Stamp
from contrada.protocol.layouts import reader

REMEMBERED_PUBLISHERS = 1024

_checked = reader(Stamp)


class LastStamps:
    """Those of one direction of a connection."""

    def __init__(self) -> None:
        self._by_priority: defaultdict[int, dict[str, Stamp]] = defaultdict(dict)

    def note(self, frame: Frame, priority: int) -> None:
        if type(frame) is Events:
            stamps, stamp = self._by_priority[priority], frame.stamp
            stamps.pop(stamp.publisher, None)
            stamps[stamp.publisher] = stamp
            if len(stamps) > REMEMBERED_PUBLISHERS:
                del stamps[next(iter(stamps))]

    def shorten(self, frame: Frame, priority: int) -> Frame:
        """The frame as `NextEvents`, if it can be."""
        if type(frame) is not Events:
            return frame
        new = frame.stamp
        old = self._by_priority[priority].get(new.publisher)
        if not old or (old.stream, old.epoch, old.attempt) != (new.stream, new.epoch, new.attempt):
            return frame
        sent = new.sent_microseconds - old.sent_microseconds
        number, sequence = new.number - old.number, new.sequence - old.sequence
        time = new.microseconds - old.microseconds
        if min(sent, number, sequence, time) < 0:
            return frame
        unchanged = new.publisher, frame.offsets, frame.batch, frame.age_microseconds
        return NextEvents(*unchanged, sent, number, sequence, new.lead_microseconds, time)

    def restore(self, frame: Frame, priority: int) -> Frame:
        """The inverse of `shorten`. Raises ProtocolError if it gives no sound stamp."""
        if type(frame) is not NextEvents:
            return frame
        if not (old := self._by_priority[priority].get(frame.publisher)):
            raise ProtocolError("NextEvents came with no earlier stamp of its publisher")
        fields = [
            old.stream,
            old.epoch,
            old.sequence + frame.sequence_step,
            old.publisher,
            old.attempt,
            old.number + frame.number_step,
            old.microseconds + frame.microseconds_step,
            old.sent_microseconds + frame.sent_step,
            frame.lead_microseconds,
        ]
        return Events(_checked(fields), frame.offsets, frame.batch, frame.age_microseconds)
