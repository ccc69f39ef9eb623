"""Starting a broker's HTTP side. This module loads without the `http` extra."""

from importlib.util import find_spec
from typing import NamedTuple

import trio

from contrada.errors import StartupError
from contrada.gateways.http.shutdown import Shutdown
from contrada.protocol.address import Address
from contrada.router.server.accepting import listen
from contrada.router.server.broker import Server

_EXTRA = ("h11", "h2", "prometheus_client", "starlette")


class Gateway(NamedTuple):
    address: Address
    shutdown: Shutdown


async def serve_http(
    server: Server, *, task_status: "trio.TaskStatus[Gateway]" = trio.TASK_STATUS_IGNORED
) -> None:
    """Serve the broker's `http` address until cancelled. It has started once it listens."""
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise StartupError(
            f"brokers.{server.name}.http needs {', '.join(missing)}: "
            'in a clone of Contrada, pip install ".[http]"'
        )
    from contrada.gateways.http.admission import Admission
    from contrada.gateways.http.routes import application
    from contrada.gateways.http.server.listening import serve_connections

    admission = Admission(server)
    address = server.cluster.brokers[server.name].http
    assert address is not None, "only a broker with an http address serves one"
    listeners = await listen(f"{server.name}'s HTTP server", address)
    address = Address(address.host, listeners[0].socket.getsockname()[1])
    task_status.started(Gateway(address, admission.shutdown))
    async with trio.open_nursery() as nursery:
        await serve_connections(server, application(admission, nursery), listeners)
