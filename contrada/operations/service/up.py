"""Running the brokers of a cluster file that live on this host."""

import os
from collections.abc import Callable

import trio

from contrada.errors import Error, InputError, StartupError
from contrada.operations.ports import is_this_host
from contrada.operations.service.assignment import Assignment
from contrada.operations.service.logs import log_refused, log_reloaded, logger
from contrada.operations.service.signals import Orders, run_service
from contrada.operations.service.supervisor import Supervisor, supervise
from contrada.operations.service.systemd import notify
from contrada.protocol.frames import RETIRED
from contrada.protocol.hosts import is_wildcard
from contrada.router.server.roster_file import read_roster
from contrada.topology.changes import check_reloadable
from contrada.topology.cluster_file import load_outline, read_cluster_text
from contrada.topology.model import Broker


def run_cluster(path: str, say: Callable[[str], None]) -> None:
    """Supervise this host's brokers until told to stop, and then drain them."""
    assignment = _assign(path, None)
    for name, broker in assignment.cluster.brokers.items():
        if name not in assignment.clusters:
            where = f"not on this host ({broker.address or broker.listen})"
            logger.info("broker %s is %s", name, "retired" if _is_retired(broker) else where)

    async def work(orders: Orders) -> None:
        async with supervise(assignment) as supervisor:
            with orders.until_stop:
                for name, address in (await supervisor.start()).items():
                    fields = {"url": address.url}
                    logger.info(
                        "broker %s listens on %s", name, address.url, extra={"fields": fields}
                    )
                say("ready")
                notify("READY=1")
                while True:
                    await orders.wait_for_reload()
                    await _reload(supervisor)
            notify("STOPPING=1")
            await supervisor.drain()

    run_service(work)


async def _reload(supervisor: Supervisor) -> None:
    old = supervisor.assignment
    try:
        new = await trio.to_thread.run_sync(_assign, old.path, old, abandon_on_cancel=True)
    except (Error, OSError) as error:
        log_refused(old.cluster, error)
    else:
        await supervisor.change_to(new)
        log_reloaded(new.cluster)


def _assign(path: str, old: Assignment | None) -> Assignment:
    """Whatever one broker would refuse is refused here, before any has heard of it."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"{path} is not a regular file, and a reload must be able to read it")
    text = read_cluster_text(path)
    running = {name: each.brokers[name] for name, each in old.clusters.items()} if old else {}
    brokers = load_outline(path, text=text).brokers
    names = [name for name, broker in brokers.items() if _lives_here(broker, running.get(name))]
    names = [name for name in names if not _is_retired(brokers[name])]
    if not names:
        fix = (
            "To stop them all, stop up"
            if old
            else f"If one is reached through NAT, start it with: contrada broker {path} --name NAME"
        )
        raise StartupError(f"no broker of {path} has an address on this host. {fix}")
    new = Assignment.check(path, text, names)
    for name in names:
        if old and name in running:
            check_reloadable(old.clusters[name], new.clusters[name], name)
    return new


def _is_retired(broker: Broker) -> bool:
    retirements = read_roster(broker.data_dir).retirements
    return any((each.name, each.state) == (broker.name, RETIRED) for each in retirements)


def _lives_here(broker: Broker, running: Broker | None) -> bool:
    """A wildcard can be bound anywhere, so it says nothing. With no evidence, assume here."""
    # A name that fails to resolve for a moment is no reason to stop a broker.
    if running and (running.listen, running.address) == (broker.listen, broker.address):
        return True
    for address in (broker.listen, broker.address):
        if address is not None and not is_wildcard(address.host):
            return is_this_host(address.host)
    return True
