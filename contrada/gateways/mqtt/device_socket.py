"""A device's socket, which carries its packets as they are, or in a WebSocket (section 6).

One address serves both, since a WebSocket begins with GET, and no MQTT packet begins with G.
Messages are passed on as they come, in pieces, so only the limits on packets apply.
"""

import socket
from collections.abc import Callable
from http import HTTPStatus

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import RemoteProtocolError

from contrada.gateways.caller_socket import CallerSocket
from contrada.gateways.mqtt.reasons import violation
from contrada.gateways.origins import host_refusal, is_foreign
from contrada.gateways.wording import one_line
from contrada.protocol.tls import Tls
from contrada.router.server.broker import Server

_SUBPROTOCOL = "mqtt"
_LONGEST_REFUSAL = 500


class DeviceSocket(CallerSocket):
    def __init__(
        self,
        sock: socket.socket,
        server: Server,
        on_bytes: Callable[[bytes], None],
        on_change: Callable[[], None],
    ) -> None:
        tls = Tls(server.credentials.serving_mqtt) if server.credentials else None
        super().__init__(sock, tls, self._on_first_bytes, on_change)
        self._server = server
        self._on_packets = on_bytes
        self._websocket: WSConnection | None = None

    @property
    def certified_name(self) -> str | None:
        return self._tls.certified_name if self._tls else None

    def send(self, data: bytes) -> None:
        if self._websocket is None:
            super().send(data)
        elif data:
            self._send_event(self._websocket, events.BytesMessage(data))

    def close_soon(self, code: int = CloseReason.NORMAL_CLOSURE) -> None:
        websocket, states = self._websocket, (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING)
        if websocket and websocket.state in states:
            super().send(websocket.send(events.CloseConnection(code)))
        super().close_soon()

    def _send_event(self, websocket: WSConnection, event: events.Event) -> None:
        if websocket.state is ConnectionState.OPEN:
            super().send(websocket.send(event))

    def _on_first_bytes(self, data: bytes) -> None:
        if data.startswith(b"G"):
            self._websocket, self._on_bytes = WSConnection(ConnectionType.SERVER), self._on_frames
        else:
            self._on_bytes = self._on_packets
        self._on_bytes(data)

    def _on_frames(self, data: bytes) -> None:
        websocket, pieces, code = self._websocket, [], None
        assert websocket
        try:
            websocket.receive_data(data)
            if websocket.state is ConnectionState.CONNECTING:
                self._shake_hands(websocket)
        except (RemoteProtocolError, ValueError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, f"this address serves only MQTT: {error}")
        if self._is_closing:
            return
        for event in websocket.events():
            if isinstance(event, events.BytesMessage):
                pieces.append(event.data)
            elif isinstance(event, events.Ping) and self.room > 0:
                self._send_event(websocket, event.response())
            elif isinstance(event, events.CloseConnection):  # Or a frame is malformed.
                code = event.code
                break
            elif isinstance(event, events.TextMessage):
                code = CloseReason.UNSUPPORTED_DATA
                self.failure = violation("a WebSocket's messages must be binary")
                break
        if packets := b"".join(pieces):
            self._on_packets(packets)
        if code is not None:
            self.close_soon(code)

    def _shake_hands(self, websocket: WSConnection) -> None:
        if not isinstance(request := next(websocket.events(), None), events.Request):
            return
        cluster, name = self._server.cluster, self._server.name
        origins = [value.decode() for key, value in request.extra_headers if key == b"origin"]
        listed = cluster.brokers[name].http_origins
        if refusal := host_refusal(cluster, name, request.host):
            self._refuse(HTTPStatus.MISDIRECTED_REQUEST, refusal)
        elif foreign := [o for o in origins if o not in listed and is_foreign(o, request.host)]:
            text = f"a page of {foreign[0]} may connect only if the broker's http_origins lists it"
            self._refuse(HTTPStatus.FORBIDDEN, text)
        elif _SUBPROTOCOL not in request.subprotocols:
            self._refuse(HTTPStatus.BAD_REQUEST, f"ask for the subprotocol {_SUBPROTOCOL}")
        else:
            super().send(websocket.send(events.AcceptConnection(_SUBPROTOCOL)))

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self.failure, body = violation(reason), one_line(reason, _LONGEST_REFUSAL).encode()
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nconnection: close\r\n"
            "content-type: text/plain; charset=utf-8\r\nx-content-type-options: nosniff\r\n"
            f"content-length: {len(body)}\r\n\r\n"
        )
        super().send(head.encode() + body)
        self.close_soon()
