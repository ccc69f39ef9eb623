"""Running the brokers of a cluster file that live on this host."""

import os
from collections.abc import Callable

import trio

from contrada.errors import InputError, StartupError
from contrada.operations.ports import is_this_host
from contrada.operations.signals import until_signalled
from contrada.operations.supervisor import supervise
from contrada.topology.cluster_file import load_cluster, load_outline
from contrada.topology.hosts import is_wildcard
from contrada.topology.model import Broker


def run_cluster(path: str, say: Callable[[str], None]) -> None:
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"{path} is not a regular file, and each broker must read it for itself")
    cluster = load_outline(path)
    names = [name for name, broker in cluster.brokers.items() if _lives_here(broker)]
    if not names:
        raise StartupError(
            f"no broker of {path} has an address on this host. If one is reached through NAT, "
            f"start it with: contrada broker {path} --name NAME"
        )
    # An unset variable should stop us before anything has started.
    for name in names:
        load_cluster(path, broker=name)
    for name, broker in cluster.brokers.items():
        if name not in names:
            say(f"broker {name} is not on this host ({broker.address or broker.listen})")

    async def work() -> None:
        async with supervise(path, cluster, names, say) as addresses:
            for name, address in addresses.items():
                say(f"broker {name} listens on {address.url}")
            say("ready")
            await trio.sleep_forever()

    trio.run(until_signalled, work)


def _lives_here(broker: Broker) -> bool:
    """A wildcard can be bound anywhere, so it says nothing. With no evidence, assume here."""
    for address in (broker.listen, broker.address):
        if address is not None and not is_wildcard(address.host):
            return is_this_host(address.host)
    return True
