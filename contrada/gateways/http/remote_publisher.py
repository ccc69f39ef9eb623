"""A WebSocket's publisher that keeps its id and its numbers across connections and brokers.

It does what `send_queue.py` and `fencing.py` do for a native client, and the gateway's session only
passes that on. So brokers and subscribers drop what it sends again, at no cost to other events.

- After a refusal, the rest of its *attempt* is refused too. So no later event is logged until it
  has heard. Otherwise it might resend the refused one, have it taken, and see it dropped as old.
- Its retained values are fenced by the last clock reading that it has sent back, as a gateway that
  wakes from a freeze cannot tell how old the messages in its socket are.
"""

import re
from collections.abc import Callable

from contrada.client.core.sending.fencing import MARGIN_SECONDS, Fencing
from contrada.client.core.sending.outbox import Outbox
from contrada.errors import InputError
from contrada.gateways.http.options import Options
from contrada.protocol.expiry import later
from contrada.router.server.broker import Server

IDENTIFYING = ("publisher", "clock", "resends_values")

_ID = re.compile(r"[0-9a-f]{32}")
_CLOCK = re.compile(r"[0-9]{1,19}")


class RemotePublisher(Fencing):
    def __init__(
        self, server: Server, outbox: Outbox, hello: Options, ask_clock: Callable[[], object]
    ) -> None:
        """`ask_clock` has a heartbeat sent at once."""
        super().__init__(0)
        if not _ID.fullmatch(id := hello.text("publisher") or ""):
            raise InputError("publisher is 32 random hexadecimal digits, in lower case")
        self.refused_attempt: int | None = None
        self._outbox, self._ask_clock = outbox, ask_clock
        self._relogs = hello.flag("resends_values")
        if hello.text("clock") is not None:
            server.hear_time(later(_clock(hello), MARGIN_SECONDS if self._relogs else 0))
        self._heard = server.hybrid_time()
        """The latest reading that the publisher is sure to know, beginning with the welcome's."""
        outbox.take_identity(int(id, 16), self)

    def check_number(self, priority: int, number: int | None) -> int:
        least = self._outbox.send_queues[priority].published
        if number is None or number < least:
            raise InputError(f"a publisher's events need a number, and the next is {least} or more")
        return number

    def number_next(self, priority: int, number: int) -> None:
        """Call this just before each event is added."""
        self._outbox.number_next(priority, number, self._relogs)

    def on_heartbeat(self, heartbeat: Options) -> None:
        self._heard = _clock(heartbeat)

    def fence(self, priority: int, end: int, steady: float) -> int:
        return later(self._heard, MARGIN_SECONDS)

    def on_refused(self, clock: int, steady: float) -> None:
        """The events wait for a newer reading, which comes only if the publisher is still here."""
        for queue in self._outbox.send_queues:
            queue.suspended = True
        self._ask_clock()


def _clock(options: Options) -> int:
    if not _CLOCK.fullmatch(text := options.text("clock") or ""):
        raise InputError("clock is the text that a broker last sent under that name")
    return int(text)
