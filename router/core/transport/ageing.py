"""What waiting in a broker does to events that may expire."""

from collections import Counter
from dataclasses import replace

from contrada.protocol.expiry import later, unexpired
from contrada.protocol.frames import Deliver, Events, Frame, Page


def aged(frame: Frame, seconds: float, counters: Counter[str]) -> Frame | None:
    """None if all its events have expired. Where only some have, their readers drop those."""
    if isinstance(frame, Page):
        return replace(frame, microseconds=later(frame.microseconds, seconds))
    if not (isinstance(frame, Events | Deliver) and frame.stamp.sent_microseconds):
        return frame
    age = later(frame.age_microseconds, seconds)
    if unexpired(frame.batch, frame.stamp.sent_microseconds + age):
        return replace(frame, age_microseconds=age)
    counters["events_expired"] += len(frame.batch.contents.rows)
    return None
