"""What this host can listen on."""

import socket
from contextlib import ExitStack


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports for servers that are about to start.

    Each is left in TIME_WAIT. So the system gives it to nobody else, but a server can bind it.
    """
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        for listener in held:
            with socket.create_connection(listener.getsockname()):
                listener.accept()[0].close()
        return [listener.getsockname()[1] for listener in held]


def is_this_host(host: str) -> bool:
    """Whether the address can be bound, as only our own can. Nothing is sent to it."""
    try:
        candidates = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    for family, kind, _, _, address in candidates:
        try:
            with socket.socket(family, kind) as probe:
                probe.bind(address)
        except OSError:
            continue
        return True
    return False
