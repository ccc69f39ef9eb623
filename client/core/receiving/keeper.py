"""Saving durable subscriptions' cursors to the cluster: as they open and close, and at heartbeats.

For one that is in a state file, that is only so that `contrada lag` can list it while it is away.
A save that is lost can only make events come again, except for the first.
"""

from collections.abc import Callable
from dataclasses import dataclass

from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.places import on_wire
from contrada.client.core.requests import Request, Requests
from contrada.protocol.frames import Claim, Frame, Resume, SaveCursor
from contrada.protocol.priorities import Counts

# An idle one is saved this often, so that the cluster does not take it for abandoned.
_IDLE_SECONDS = 3600


@dataclass(slots=True)
class _Saved:
    serial: int = 0
    what: object = None
    request: Request | None = None


class Keeper:
    def __init__(self, requests: Requests, published: Callable[[], Counts]) -> None:
        self.last_closing: Request | None = None
        """The latest last save of a cursor that the cluster keeps."""
        self._requests = requests
        self._published = published
        self._saved: dict[Inbox, _Saved] = {}
        self._prefix, self._welcomed_at = "", 0.0

    def restore(self, prefix: str, welcomed_at: float) -> None:
        self._prefix, self._welcomed_at = prefix, welcomed_at

    def request_of(self, inbox: Inbox) -> Request | None:
        """Its latest save, if it has been served."""
        return self._saved[inbox].request if inbox in self._saved else None

    def on_opened(self, inbox: Inbox) -> None:
        if inbox.spec.is_listed and inbox.tracker:
            self._save(inbox, self._saved.setdefault(inbox, _Saved()))

    def beat(self) -> None:
        for inbox, saved in self._saved.items():
            is_free = inbox.is_served and saved.request and saved.request.answered
            if is_free and saved.what != _progress_of(inbox):
                self._save(inbox, saved)

    def close(self, inbox: Inbox) -> None:
        if saved := self._saved.pop(inbox, None):
            self._save(inbox, saved, is_closed=True)
            if inbox.spec.store:
                self.last_closing = saved.request

    def close_all(self) -> None:
        for inbox in list(self._saved):
            self.close(inbox)

    def forget(self, inbox: Inbox) -> None:
        self._saved.pop(inbox, None)

    def _save(self, inbox: Inbox, saved: _Saved, is_closed: bool = False) -> None:
        if not (tracker := inbox.tracker):
            return
        store, start = inbox.spec.store, tracker.start
        done = Resume(
            on_wire(tracker.cursor.positions, self._prefix),
            float(self._welcomed_at - start.steady),
            start.since_microseconds,
            clocks=start.clocks,
        )

        def build(number: int) -> list[Frame]:
            save = SaveCursor(number, inbox.number, tracker.name, tracker.identity, done, is_closed)
            if store:
                save.claim = Claim(store.generation, store.holder, saved.serial)
                save.record = store.record or b""
            return [save]

        # What the program published for an event is only in memory, until it is acknowledged.
        outputs = self._published() if store and saved.serial else ()
        saved.serial, saved.what = saved.serial + 1, _progress_of(inbox)
        saved.request = self._requests.make(build, after_events=outputs, needs_broker=True)


def _progress_of(inbox: Inbox) -> object:
    if inbox.spec.store or not (tracker := inbox.tracker):
        return inbox.spec.store and inbox.spec.store.record
    return dict(tracker.cursor.positions), tracker.served_wall // _IDLE_SECONDS
