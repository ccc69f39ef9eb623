"""A WebSocket (RFC 6455). It declines compression, as a message must be measured as it comes."""

import h11
from starlette.types import Message, Send
from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import RemoteProtocolError

from contrada.gateways.http.server.connection import Connection
from contrada.protocol.limits import MIB

MAX_MESSAGE_LENGTH = MIB


class WebSocket:
    def __init__(self, connection: Connection, send_response: Send) -> None:
        """`send_response` answers in plain HTTP, to refuse the handshake."""
        self._connection = connection
        self._send_response = send_response
        self._parser = WSConnection(ConnectionType.SERVER)
        self._early_data = b""

    async def serve(self, request: h11.Request, early_data: bytes) -> None:
        """`early_data` came behind the request."""
        self._early_data, headers = early_data, list(request.headers)
        try:
            self._parser.initiate_upgrade_connection(headers, request.target)
        except RemoteProtocolError as error:
            raise h11.RemoteProtocolError(str(error)) from None
        await self._connection.answer(
            "websocket", request.method, request.target, headers, self._receive, self._send
        )

    async def _receive(self) -> Message:
        # A list of tiny fragments would take many times the message's size.
        whole, length = bytearray(), 0
        while True:
            match event := next(self._parser.events(), None):
                case None if data := await self._connection.read():
                    self._parser.receive_data(data)
                case None:
                    return {"type": "websocket.disconnect", "code": CloseReason.ABNORMAL_CLOSURE}
                case events.Request():
                    return {"type": "websocket.connect"}
                case events.Ping():
                    await self._write(event.response())
                case events.CloseConnection():  # wsproto reports a bad frame in this way too.
                    return await self._close(event.code)
                case events.Message():
                    whole += event.data.encode() if isinstance(event.data, str) else event.data
                    if (length := length + len(event.data)) > MAX_MESSAGE_LENGTH:
                        return await self._close(CloseReason.MESSAGE_TOO_BIG)
                    if event.message_finished and isinstance(event.data, str):
                        return {"type": "websocket.receive", "text": whole.decode()}
                    if event.message_finished:
                        return {"type": "websocket.receive", "bytes": bytes(whole)}

    async def _send(self, message: Message) -> None:
        match message["type"]:
            case "websocket.accept":
                await self._connection.write(self._parser.send(events.AcceptConnection()))
                self._parser.receive_data(self._early_data)
            case "websocket.send":
                await self._write(events.TextMessage(message["text"]))
            case "websocket.close" if self._parser.state is ConnectionState.CONNECTING:
                await self._send_response({"status": 403, "headers": [(b"content-length", b"0")]})
                await self._send_response({"body": b""})
            case "websocket.close":
                await self._close(message["code"], message.get("reason"))
            case _:
                await self._send_response(message)

    async def _close(self, code: int, reason: str | None = None) -> Message:
        if self._parser.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            await self._connection.write(self._parser.send(events.CloseConnection(code, reason)))
        return {"type": "websocket.disconnect", "code": code}

    async def _write(self, event: events.Event) -> None:
        """Other tasks may still send while it closes."""
        is_open = self._parser.state is ConnectionState.OPEN
        await self._connection.write(self._parser.send(event) if is_open else b"")
