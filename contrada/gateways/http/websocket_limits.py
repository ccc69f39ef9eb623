"""What hypercorn's settings leave out: bounds on a WebSocket, and close codes for bad frames."""

from collections.abc import Callable, Iterator
from typing import Any, cast

from hypercorn.protocol.ws_stream import FrameTooLargeError, WebsocketBuffer
from starlette.types import Send
from wsproto.connection import SERVER, Connection, ConnectionState
from wsproto.events import CloseConnection, Event

from contrada.protocol.limits import MIB

MAX_MESSAGE_LENGTH = MIB


class _Buffer(WebsocketBuffer):
    """hypercorn's own says 1009, and then goes on keeping whatever comes."""

    def __init__(self, on_overflow: Callable[[], None]) -> None:
        super().__init__(MAX_MESSAGE_LENGTH)
        self._on_overflow = on_overflow
        self._has_overflowed = False

    def extend(self, event: Any) -> None:
        if self._has_overflowed:
            return
        try:
            super().extend(event)
        except FrameTooLargeError:
            self._has_overflowed = True
            self.clear()
            self._on_overflow()
            raise


class _Connection(Connection):
    def events(self) -> Iterator[Event]:  # type: ignore[override]
        for event in super().events():
            # wsproto reports a bad frame so. hypercorn sends its code only in this state.
            if isinstance(event, CloseConnection) and self.state is ConnectionState.OPEN:
                self._state = ConnectionState.REMOTE_CLOSING
            yield event


def limit(send: Send, on_overflow: Callable[[], None]) -> None:
    """Call this before accepting, with the `send` that hypercorn gave."""
    stream = cast(Any, send).__self__
    stream.buffer = _Buffer(on_overflow)
    # Compression is declined, as a message is inflated before it is measured.
    stream.handshake.extensions = None
    accept = stream.handshake.accept
    stream.handshake.accept = lambda *offer: (*accept(*offer)[:2], _Connection(SERVER))
