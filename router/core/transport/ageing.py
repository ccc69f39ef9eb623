"""What waiting in a broker does to events that may expire."""

from collections import Counter
from dataclasses import replace
from typing import TypeVar

from contrada.protocol.expiry import later, unexpired
from contrada.protocol.frames import Deliver, Events, Frame, Page, Publish

F = TypeVar("F", bound=Frame)


def older(frame: F, seconds: float) -> F:
    """The same frame, unless it has events that may expire."""
    changes = {}
    if isinstance(frame, Page):
        changes["microseconds"] = later(frame.microseconds, seconds)
    elif isinstance(frame, Publish) and frame.sent_microseconds:
        changes["sent_microseconds"] = later(frame.sent_microseconds, seconds)
    elif isinstance(frame, Events | Deliver) and frame.stamp.sent_microseconds:
        changes["age_microseconds"] = later(frame.age_microseconds, seconds)
    return replace(frame, **changes) if changes else frame  # type: ignore[arg-type]


def aged(frame: Frame, seconds: float, counters: Counter[str]) -> Frame | None:
    """None if all its events have expired. Where only some have, their readers drop those."""
    frame = older(frame, seconds)
    if not (isinstance(frame, Events | Deliver) and frame.stamp.sent_microseconds):
        return frame
    if unexpired(frame.batch, frame.stamp.sent_microseconds + frame.age_microseconds):
        return frame
    counters["events_expired"] += len(frame.batch.contents.rows)
    return None
