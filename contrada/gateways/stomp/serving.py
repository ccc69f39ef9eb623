"""A broker's STOMP side: listening, admitting clients, and stopping in good order."""

import logging
from importlib.metadata import version

import trio

from contrada.errors import Error
from contrada.gateways.local import connect_locally, named_user
from contrada.gateways.stomp.conversation import Conversation
from contrada.gateways.stomp.frames import VERSIONS, Frame, StompError
from contrada.gateways.stomp.line import Line
from contrada.gateways.warning_log import WarningLog
from contrada.protocol.address import Address
from contrada.protocol.tls import Tls
from contrada.router.core.transport.connections import STOPPING
from contrada.router.server.accepting import accept_forever, far_end, listen
from contrada.router.server.broker import Server
from contrada.router.server.descriptors import Inbound
from contrada.router.server.lines import Caller

logger = logging.getLogger("contrada.stomp")

HANDSHAKE_SECONDS = 10.0

_CLOSING_SECONDS = 2.0
# The broker's own drain follows, and supervisors wait only a little longer than that may take.
_LONGEST_DRAIN_SECONDS = 8.0


class Gateway:
    def __init__(self, server: Server, address: Address) -> None:
        self.address = address
        self._server = server
        self._product = f"Contrada/{version('contrada')}"
        self._log = WarningLog(logger, server.name, "STOMP")
        self._open: dict[Conversation, trio.Event] = {}
        self._stopping: StompError | None = None

    async def drain(self) -> None:
        """Call this before the broker drains, while it still takes messages."""
        self._stopping, server = StompError(STOPPING), self._server
        for conversation in self._open:
            conversation.stop(self._stopping)
        limit = server.cluster.brokers[server.name].limits.drain_timeout
        with trio.move_on_after(min(limit, _LONGEST_DRAIN_SECONDS)):
            for ended in list(self._open.values()):
                await ended.wait()

    async def converse(self, inbound: Inbound) -> None:
        credentials, address = self._server.credentials, far_end(inbound.socket)
        line = Line(inbound.socket, Tls(credentials.serving_http) if credentials else None)
        failure: object = None
        try:
            async with trio.open_nursery() as nursery:
                await nursery.start(line.socket.run)
                try:
                    failure = await self._serve(line, inbound, address)
                except Error as error:
                    line.send_error(failure := error)
                except Exception:
                    # A fault of ours with one client must not take the broker from all the others.
                    logger.exception("%s: failed to serve a STOMP client", self._server.name)
                    line.send_error("the broker failed: see its log")
                line.socket.close_soon()
        finally:
            failure = inbound.eviction or line.socket.failure or failure
            if failure and failure is not self._stopping:
                host, cause = address.rpartition(":")[0], str(failure).partition("\n")[0]
                self._log.warn("connections", f"cut off a STOMP client at {host}: {cause}")

    async def _serve(self, line: Line, inbound: Inbound, address: str) -> BaseException | None:
        connect, server = None, self._server
        with trio.move_on_after(HANDSHAKE_SECONDS):
            connect = await line.receive()
        if connect is None:
            return None
        chosen = _version_for(connect)
        token = connect.headers.get("passcode", "") if server.cluster.users else ""
        if not (user := named_user(server.cluster, connect.headers.get("login", ""), token)):
            raise StompError("give a user's name as login, and its token as passcode")
        if refusal := self._stopping or inbound.admit():
            raise self._stopping or StompError(refusal)
        client_id, caller = connect.headers.get("client-id", ""), Caller("stomp", address)
        name = f"stomp:{client_id}" if client_id else "stomp"
        async with connect_locally(
            server, caller, name=name, token=token, close_timeout=_CLOSING_SECONDS
        ) as client:
            conversation = Conversation(server, line, client, user, client_id, self._log)
            max_size = server.cluster.brokers[server.name].limits.max_event_size
            line.accept(chosen, connect, max_size, session=conversation.id, server=self._product)
            if self._stopping:
                conversation.stop(self._stopping)
            self._open[conversation] = trio.Event()
            try:
                failure = await conversation.run()
                line.socket.close_soon()
            finally:
                self._open.pop(conversation).set()
            if left := client.events_unacknowledged:
                text = f"the last {left:,} messages of {name!r} may not have been logged: {failure}"
                self._log.warn("losses", text)
        return failure


def _version_for(connect: Frame) -> str:
    if connect.command not in ("CONNECT", "STOMP"):
        raise StompError("the first frame must be CONNECT or STOMP")
    accepted = connect.headers.get("accept-version", "1.0").replace(" ", "").split(",")
    if not (shared := [each for each in VERSIONS if each in accepted]):
        raise StompError(f"the versions of STOMP that this speaks are {', '.join(VERSIONS)}")
    return shared[0]


async def serve_stomp(
    server: Server, *, task_status: "trio.TaskStatus[Gateway]" = trio.TASK_STATUS_IGNORED
) -> None:
    """Serve the broker's `stomp` address until cancelled. It has started once it listens."""
    bound = server.cluster.brokers[server.name].stomp
    assert bound is not None, "only a broker with a stomp address serves one"
    listeners = await listen(f"{server.name}'s STOMP server", bound)
    gateway = Gateway(server, Address(bound.host, listeners[0].socket.getsockname()[1]))
    task_status.started(gateway)
    await accept_forever(server.descriptors, listeners, gateway.converse)
