"""How `ack` and `reply` get from an event back into its client. Any thread may call them."""

from collections.abc import Callable
from operator import call
from typing import NamedTuple

from contrada.protocol.event import Replier


class Backchannel(NamedTuple):
    call: Callable[..., object]
    """Calls a function with its arguments, when it is safe to touch the session."""
    reply: Replier | None


DIRECT = Backchannel(call, None)
"""For a session that one thread has to itself, and that answers no requests."""
