"""What hypercorn's HTTP/2 lacks, for a browser's many requests to share a connection safely."""

from typing import Any

import h2.events
import hypercorn.protocol
from h2.settings import SettingCodes, Settings
from hypercorn.protocol.events import Body, Event
from hypercorn.protocol.h2 import BUFFER_HIGH_WATER, H2Protocol


class _Protocol(H2Protocol):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A WebSocket then gets a connection to itself, which its limits may end.
        settings: dict[Any, int] = {
            **self.connection.local_settings,
            SettingCodes.ENABLE_CONNECT_PROTOCOL: 0,
        }
        self.connection.local_settings = Settings(client=False, initial_values=settings)

    async def stream_send(self, event: Event) -> None:
        """hypercorn's own buffers without end for a reader whose window stays shut."""
        await super().stream_send(event)
        unsent = self.stream_buffers.get(event.stream_id)
        if isinstance(event, Body) and unsent and len(unsent.buffer) >= BUFFER_HIGH_WATER:
            await unsent.drain()

    async def _handle_events(self, events: list[h2.events.Event]) -> None:
        """hypercorn's own ends the connection at the rest of a body that was answered early."""
        for event in events:
            if isinstance(event, h2.events.DataReceived) and event.stream_id not in self.streams:
                size = event.flow_controlled_length
                self.connection.acknowledge_received_data(size, event.stream_id)
            else:
                await super()._handle_events([event])
        await self._flush()


def install() -> None:
    """hypercorn has no setting for the class that it uses."""
    vars(hypercorn.protocol)["H2Protocol"] = _Protocol
